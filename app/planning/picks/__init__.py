"""Which models suit this computer."""
