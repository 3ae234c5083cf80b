"""Answers a file of prompts, and carries on after an interruption."""
