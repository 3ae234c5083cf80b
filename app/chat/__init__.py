"""Asks the running model questions, and keeps the conversations."""
