"""Keeps the conversation that an engine has read, so that the next engine need not read it again."""
