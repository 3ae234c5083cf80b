"""Writes a batch's answers as they come, so that a kill loses none."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from elbowroom.app.batch.prompts import FORMAT, Prompt, Record
from elbowroom.app.common.errors import Problem, using_file
from elbowroom.app.common.text import UnreadableText, decode_saved
from elbowroom.app.store.files import read_file, remove_drafts, write_atomically
from elbowroom.app.store.schema import json_object


def read_answers(path: Path) -> dict[str, Record]:
    """Return the records by their prompts' keys. The file is left as it is, so a batch may be writing to it."""
    records: dict[str, Record] = {}
    with using_file(path):
        if path.exists() and not path.is_file():
            raise Problem(f"{path} is not a file, so a batch could not resume from it.", "Name a file with -o.")
        raw = read_file(path) if path.exists() else b""
    try:
        *lines, torn = decode_saved(raw).split("\n")
    except UnreadableText as error:
        raise Problem(f"{path} cannot be read as answers: {error}.", "Mend it, or name another with -o.") from None
    for line in (*lines, torn):
        record = json_object(line) or {}
        if record.get("format") == FORMAT and isinstance(record.get("key"), str):
            records[record["key"]] = record
        elif line.strip() and not (line is torn and _is_cut_short(line)):
            raise Problem(f"{path} holds something other than this Elbowroom's answers.", "Name another with -o.")
    return records


class Answers:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.records = read_answers(path)
        remove_drafts(path)
        self.tidy(())

    def is_answered(self, prompt: Prompt) -> bool:
        return "text" in self.records.get(prompt.key, {})

    def add(self, record: Record) -> None:
        self.records[record["key"]] = record
        with using_file(self.path), self.path.open("ab") as file:
            file.write(_line(record))
            file.flush()
            os.fsync(file.fileno())

    def tidy(self, prompts: Sequence[Prompt]) -> None:
        """Rewrite the file in the prompts' order.

        Answers to lines that were removed stay at the end, but their errors are dropped.
        """
        current = {
            each.key: self.records[each.key] | {"line": each.line} for each in prompts if each.key in self.records
        }
        self.records = current | {key: old for key, old in self.records.items() if key not in current and "text" in old}
        write_atomically(self.path, b"".join(map(_line, self.records.values())))


def _line(record: Record) -> bytes:
    return f"{json.dumps(record)}\n".encode()


def _is_cut_short(line: str) -> bool:
    """Tell whether a kill cut this line off. A whole record that we cannot read was written by a later release."""
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return '{"line": '.startswith(line[:9])
    return False
