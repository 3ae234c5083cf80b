"""Calculates what a model takes of each memory."""
