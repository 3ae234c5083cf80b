"""Stores a JSON object that carries its format's version (Document), and values by key inside one (Records)."""

import json
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Generic

from elbowroom.app.common.errors import Problem, using_file
from elbowroom.app.common.text import decode_saved
from elbowroom.app.store.files import locked, read_file, remove_drafts, replace_file, write_atomically
from elbowroom.app.store.schema import Value, salvage

Content = dict[str, Any]


class _Damaged(Problem):
    """The file is in a form that no release can have written."""


@dataclass(frozen=True)
class Document:
    path: Path
    version: int = 1

    def read(self) -> Content:
        """Return the content, which is empty if the file is missing, damaged or from a later release."""
        try:
            return self.require()
        except Problem:
            return {}

    def require(self) -> Content:
        """Return the content, which is empty if the file is missing.

        Raises the Problem that makes `read` ignore a file.
        """
        with using_file(self.path):
            if not self.path.exists():
                return {}
            raw = read_file(self.path)
        try:
            content = _parse(raw)
        except ValueError as error:
            what = f"{self.path} is damaged ({error}), so it is not used."
            raise _Damaged(what, "Correct it, or go on: the next save keeps it aside and starts anew.") from error
        if content["format"] > self.version:
            raise Problem(
                f"{self.path} was written by a newer Elbowroom, so it was left as it is.",
                "Update Elbowroom, or set ELBOWROOM_HOME to another folder.",
            )
        return content

    def load(self, kind: type[Value]) -> Value:
        """Return the content as a dataclass. A wrong value takes its default, and the others are kept."""
        return salvage(kind, self.read())

    def change(self, kind: type[Value], change: Callable[[Value], Content]) -> None:
        """Update the content with a `change` that reads it as a dataclass."""
        self.update(lambda content: change(salvage(kind, content)))

    def write(self, content: Content) -> None:
        """Replace the whole content."""
        self._make_way()
        self._save(content)

    def update(self, change: Callable[[Content], Content]) -> None:
        """Merge in what `change` returns. Other keys stay, so two instances do not undo each other."""
        with locked(self.path.with_name(f".{self.path.name}.lock")), using_file(self.path):
            remove_drafts(self.path)
            content = self._make_way()
            self._save(content | change(content))

    def refuse_if_newer(self) -> Content | None:
        """Raise a Problem if a later release wrote the file.

        Otherwise return the content, or None where it is damaged.
        """
        try:
            return self.require()
        except _Damaged:
            return None

    def _make_way(self) -> Content:
        """Return the content that a save would replace, and set a damaged file aside."""
        if (content := self.refuse_if_newer()) is None:
            with using_file(self.path):
                replace_file(self.path, self.path.with_name(f"{self.path.name}.damaged-{time.time_ns()}"))
        return content or {}

    def _save(self, content: Content) -> None:
        write_atomically(self.path, json.dumps({**content, "format": self.version}, indent=1, default=_plain).encode())


def _plain(value: Any) -> object:
    return str(value) if isinstance(value, Path) else asdict(value)


def _parse(raw: bytes) -> Content:
    try:
        content = json.loads(decode_saved(raw))
    except json.JSONDecodeError as error:
        raise ValueError(f"line {error.lineno}, column {error.colno}: {error.msg}") from error
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error
    if not isinstance(content, dict):
        raise ValueError("it is not a JSON object")
    if not isinstance(content.setdefault("format", 1), int):  # a file typed by hand may leave it out
        raise ValueError('"format" is not a whole number')
    return content


class Records(Generic[Value]):
    """Keeps values by key in one section of a Document.

    The latest come last, and the oldest beyond `most` are dropped.
    """

    def __init__(self, document: Document, section: str, kind: type[Value], most: int = 1000) -> None:
        self._document, self._section, self._most = document, section, most
        self._kind: Any = dict[str, kind]  # type: ignore[valid-type]

    def load(self) -> dict[str, Value]:
        return salvage(self._kind, self._stored(self._document.read()))  # type: ignore[no-any-return]

    def save(self, key: str, value: Value) -> None:
        self._merge(lambda _: {key: value})

    def learn(self, change: Callable[[dict[str, Value]], Mapping[str, Value]]) -> None:
        """Merge in what `change` makes of the records. It can be learned again, so a failed save is no error."""
        with suppress(Problem):
            self._merge(change)

    def forget(self, matches: Callable[[str], bool]) -> int:
        """Remove the records whose keys match. Return how many there were."""
        if count := sum(map(matches, self._stored(self._document.read()))):
            self._document.update(
                lambda content: {self._section: {k: v for k, v in self._stored(content).items() if not matches(k)}}
            )
        return count

    def _merge(self, change: Callable[[dict[str, Value]], Mapping[str, Value]]) -> None:
        def merged(content: Content) -> Content:
            new = change(salvage(self._kind, old := self._stored(content)))
            kept = [(key, value) for key, value in old.items() if key not in new]
            return {self._section: dict([*kept, *new.items()][-self._most :])}

        self._document.update(merged)

    def _stored(self, content: Content) -> Content:
        return section if isinstance(section := content.get(self._section), dict) else {}
