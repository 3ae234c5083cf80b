"""Tries several models on the same prompts, and lets the user pick among their answers blind."""
