"""Holds the supervisor, which owns the GPU. It takes commands, and publishes states and events."""
