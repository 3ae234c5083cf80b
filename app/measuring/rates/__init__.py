"""Measures the rates of this computer on the real engine, with models of our own making."""
