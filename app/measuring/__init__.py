"""Measures this computer, by racing settings against each other on the real engine."""
