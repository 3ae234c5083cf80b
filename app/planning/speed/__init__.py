"""Predicts how fast a placement reads and writes."""
