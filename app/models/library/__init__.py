"""Finds the models that are already on this computer, wherever another tool or the user put them."""
