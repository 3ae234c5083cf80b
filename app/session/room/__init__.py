"""Gives the GPU to another program that needs it, and takes it back afterwards."""
