"""Holds all that a plan depends on, apart from the model."""
