"""Turns a LoadRequest into a Plan that this computer can start, and learns from the result."""
