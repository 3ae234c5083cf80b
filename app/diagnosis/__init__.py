"""Turns readings or log text into findings, with pure functions."""
