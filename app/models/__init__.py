"""Describes GGUF files, on disk or on the Hub, as a Model."""
