"""Loads all JSON that was stored or typed. A dataclass's annotations say what each value may be."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, fields, is_dataclass
from difflib import get_close_matches
from enum import StrEnum
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin, get_type_hints

from elbowroom.app.common.text import one_line

Value = TypeVar("Value")
_Reader = Callable[[Any], Any]
_WANTED = {bool: "true or false", str: "text in quotes", dict: "an object in braces", list: "a list in square brackets"}


@dataclass(frozen=True)
class Range:
    """Limits a number inside Annotated.

    Any other annotation is a function that converts a value, or raises BadValue.
    """

    least: float
    most: float


class BadValue(ValueError):
    def __init__(self, value: object, wanted: str, path: str = "") -> None:
        self.value, self.wanted, self.path = value, wanted, path

    def __str__(self) -> str:
        found = "missing" if self.value is MISSING else one_line(json.dumps(self.value), 40)
        return f"{self.path.removeprefix('.') or 'the whole'} is {found}, and must be {self.wanted}"


def refuse_unknown_keys(kind: Any, content: object, path: str = "") -> None:
    """Raise ValueError for an unknown key in a file that a person typed, since skipping it would lose a value.

    JSON has no comments, so a key that is like no known one is let through if it holds text or is marked as a comment.
    """
    if is_dataclass(kind) and isinstance(content, dict):
        hints = get_type_hints(kind)
        for key, value in content.items():
            if key in hints:
                refuse_unknown_keys(hints[key], value, f"{path}{key}.")
            elif (nearest := _nearest(key, [*hints])) or not _is_remark(key, value):
                advice = f"did you mean {nearest}?" if nearest else f"those there are {', '.join(hints)}"
                raise ValueError(f"{path}{one_line(key, 60)} is not a known key ({advice})")
    elif get_origin(kind) in (tuple, list) and isinstance(content, list):
        for index, item in enumerate(content):
            refuse_unknown_keys(get_args(kind)[0], item, f"{path.removesuffix('.')}[{index}].")
    elif get_origin(kind) in (Union, UnionType):
        for part in get_args(kind):
            refuse_unknown_keys(part, content, path)


def _is_remark(key: str, value: object) -> bool:
    return isinstance(value, str) or re.match(r"[_$#/]|comment", key, re.IGNORECASE) is not None


def _nearest(key: str, known: list[str]) -> str | None:
    folded = key[:60].strip().lower()
    longer = [name for name in known if folded and name.startswith(folded)]
    return next(iter(get_close_matches(folded, longer or known, 1, 0 if longer else 0.6)), None)


def load(kind: type[Value], content: object) -> Value:
    """Return `content` as a `kind`. Raises BadValue, which names the first key that is wrong."""
    return _reader(kind, False)(content)  # type: ignore[no-any-return, arg-type]


def salvage(kind: type[Value], content: object) -> Value:
    """Load `content` as `load` does, but survive wrong values: a field takes its default, and a collection skips the
    item.
    """
    return _reader(kind, True)(content)  # type: ignore[no-any-return, arg-type]


def json_object(text: str) -> dict[str, Any] | None:
    """Parse a JSON object. Return None for any other text."""
    try:
        content = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return content if isinstance(content, dict) else None


@cache
def _reader(kind: Any, lenient: bool) -> _Reader:
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        (present,) = (_reader(part, lenient) for part in parts if part is not NoneType)
        return lambda value: None if value is None else present(value)
    if origin is Annotated and isinstance(parts[1], Range):
        return lambda value: _number(value, parts[0], parts[1])
    if origin is Annotated:
        return lambda value: parts[1](_reader(parts[0], lenient)(value))
    if origin in (tuple, list):
        item = _reader(parts[0], lenient)
        return lambda value: origin(_items(enumerate(_exactly(list, value)), item, lenient, "[{}]").values())
    if origin in (dict, Mapping):
        item, key = _reader(parts[1], lenient), _index if parts[0] is int else str
        return lambda value: {
            name: each
            for text, each in _items(_exactly(dict, value).items(), item, lenient, ".{}").items()
            if (name := key(text)) is not None
        }
    if is_dataclass(kind):
        return _dataclass_reader(kind, lenient)
    if kind in (int, float):
        return lambda value: _number(value, kind, Range(-1e300, 1e300))
    if kind is Path:
        return _path
    if issubclass(kind, StrEnum):
        return lambda value: _choice(kind, value)
    return (lambda value: value) if kind is Any else lambda value: _exactly(kind, value)


def _dataclass_reader(kind: Any, lenient: bool) -> _Reader:
    hints = get_type_hints(kind, include_extras=True)
    members = [
        (each.name, _reader(hints[each.name], lenient), (each.default, each.default_factory) != (MISSING, MISSING))
        for each in fields(kind)
    ]

    def read(content: Any) -> Any:
        values, content = {}, _exactly(dict, content)
        for name, reader, has_default in members:
            try:
                if content.get(name) is not None or not has_default:  # null stands for a key that is left out
                    values[name] = reader(content.get(name, MISSING))
            except BadValue as bad:
                if not (lenient and has_default):
                    raise BadValue(bad.value, bad.wanted, f".{name}{bad.path}") from None
        return kind(**values)

    return read


def _items(pairs: Any, reader: _Reader, lenient: bool, step: str) -> dict[Any, Any]:
    items = {}
    for key, value in pairs:
        try:
            items[key] = _at(step.format(key), reader, value)
        except BadValue:
            if not lenient:
                raise
    return items


def _at(step: str, reader: _Reader, value: object) -> Any:
    try:
        return reader(value)
    except BadValue as bad:
        raise BadValue(bad.value, bad.wanted, step + bad.path) from None


def _exactly(kind: type, value: object) -> Any:
    if not isinstance(value, kind):
        raise BadValue(value, _WANTED[kind])
    return value


def _number(value: Any, kind: type, allowed: Range) -> float:
    span = f" from {allowed.least:.10g} to {allowed.most:.10g}" if allowed.most < 1e300 else ""
    if type(value) not in (int, float) or not allowed.least <= value <= allowed.most:
        raise BadValue(value, f"a number{span}")
    if kind is int and value != int(value):
        raise BadValue(value, f"a whole number{span}")
    return int(value) if kind is int else value


def _index(key: str) -> int | None:
    """Read a key as a whole number, since JSON turns the numbers that are keys into text."""
    return int(key) if key.removeprefix("-").isdecimal() else None


def _path(value: object) -> Path:
    if not isinstance(value, str) or not value or "\0" in value:
        raise BadValue(value, "a path in quotes")
    return Path(value)


def _choice(choices: type[StrEnum], value: object) -> StrEnum:
    if not (choice := next((each for each in choices if each.lower() == str(value).strip().lower()), None)):
        raise BadValue(value, f"one of {', '.join(choices)}")
    return choice
