"""Shows the chat."""
