"""Speaks Ollama's API, by translating it to and from the routes that the address has anyway."""
