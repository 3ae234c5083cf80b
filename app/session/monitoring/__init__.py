"""Measures a running engine, and turns the measurements into findings."""
