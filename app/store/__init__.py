"""Provides the ways to keep things between runs: versioned, written atomically, and safe from two instances."""
