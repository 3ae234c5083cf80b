"""Shows a comparison of models: setting it up, its progress, the blind picking and the tally."""
