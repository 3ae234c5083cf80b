"""Lists each model on this computer, with its profile and how it would run at present."""
