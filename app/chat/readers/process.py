"""Prints a document's text as JSON. This runs as its own process, which the app can end at any moment."""

import json
import os
import threading
from collections.abc import Iterable, Sequence
from importlib import import_module
from pathlib import Path

from elbowroom.app.common.long_paths import allow_long_paths

READER_ARGUMENT = "_read"  # As a bundle's first argument, this makes `elbowroom` run this module.
MOST_CHARACTERS = 16 << 20
MOST_CELLS = 500_000
LONGEST_SECONDS = 120.0


class Unreadable(Exception):
    """Carries the name of the failure, which the app puts into words."""


def main(arguments: Sequence[str]) -> int:
    """Take the name of a reader in this package, and a path."""
    # The app ends this program sooner, unless the app itself was killed.
    deadline = threading.Timer(LONGEST_SECONDS + 10, os._exit, [1])
    deadline.daemon = True
    deadline.start()
    allow_long_paths()
    read = import_module(f"elbowroom.app.chat.readers.{arguments[0]}").read
    pages, length = [], 0
    try:
        for page in read(Path(arguments[1])):
            pages.append(page)
            if (length := length + len(page)) > MOST_CHARACTERS:
                raise Unreadable("long")
        outcome: dict[str, object] = {"pages": pages}
    except Unreadable as failure:
        outcome = {"failure": str(failure)}
    except MemoryError:
        outcome = {"failure": "memory"}
    except Exception:  # a damaged file raises errors of every kind
        outcome = {"failure": "damaged"}
    print(json.dumps(outcome))
    return 0


def table_text(rows: Iterable[Sequence[str]]) -> str:
    """Write a table as Markdown does, without its empty rows."""
    lines = []
    for cells in rows:
        if any(map(str.strip, cells)):
            lines.append("| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |")
    return "\n".join(lines)
