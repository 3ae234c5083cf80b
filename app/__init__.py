"""Everything but the window. These modules are internal: see docs/command-line.md for what is offered."""

VERSION = "0.2.0"
