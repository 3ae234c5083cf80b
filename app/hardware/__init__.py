"""Reads this computer's hardware, and describes it as a Machine."""
