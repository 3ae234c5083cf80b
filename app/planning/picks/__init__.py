"""Decides which models suit this computer."""
