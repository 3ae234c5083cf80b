"""The Settings page, and the cards on it."""
