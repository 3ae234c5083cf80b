"""Reads a GGUF header from a stream, without touching the weights.

The `gguf` package's reader needs a whole file on disk and takes seconds over a large vocabulary.
"""

import math
import re
import struct
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.units import MIB, size_text
from elbowroom.app.models.foreign_files import foreign_file_problem
from elbowroom.app.models.tensor_types import TYPES, TYPES_BY_ID

Scalar = bool | int | float | str
Value = Scalar | tuple[Scalar, ...]

Read = Callable[[int], bytes]  # gives up to so many bytes, and none at the end

HAS_INFILL_TOKENS = "tokenizer.ggml.tokens.infill"  # our own key, since llama.cpp finds them by their text

_INFILL_TOKEN = re.compile("<(?:[|]fim_|fim[_-]|\uff5cfim|PRE>|SUF>)".encode())
_CODES = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9
_LENGTH = struct.Struct("<Q")
_CHUNK = 256 * 1024
# Far above any real model, and low enough to refuse a damaged file at once.
_LONGEST_HEADER = 256 * MIB
_MOST_ENTRIES = 1 << 16
_MOST_STRINGS = 1 << 21  # in all arrays together
_MOST_NUMBERS = 1 << 23  # in one array
_LONGEST_STRING = 64 * MIB  # a whole tokenizer.json is sometimes kept in one
_LONGEST_NAME = 1024
_MOST_KEPT = 8 * MIB
_KEPT_NUMBER = 32  # what Python takes for one
_LONGEST_KEPT_STRING = 1 << 16
_LONGEST_KEPT_ARRAY = 1024  # some settings have a value for each layer
_FETCH_AGAIN = "Download it again."


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]  # starts with the length of a row
    type: str
    size: int

    @property
    def weights(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Header:
    keys: Mapping[str, Value]  # a long array is kept as its length, under its key plus ".length"
    tensors: tuple[Tensor, ...]
    length: int = 0  # bytes before the weights


class _Damaged(Exception):
    pass


class _Cut(Exception):
    pass


def read_header(read: Read, file_size: int, name: str) -> Header:
    """Read a header, and raise Problem for a file that is foreign, damaged or shorter than its header says."""
    stream = _Stream(read, file_size)
    start = stream.peek(512)
    if not start.startswith(b"GGUF"):
        raise foreign_file_problem(start, name)
    try:
        stream.skip(4)
        _check_version(int(stream.number("I")), name)
        tensor_count, key_count = stream.count(_MOST_ENTRIES), stream.count(_MOST_ENTRIES)
        keys = dict(_read_key(stream) for _ in range(key_count))
        keys |= {HAS_INFILL_TOKENS: True} if stream.saw_infill_token else {}
        entries = [_read_tensor_entry(stream) for _ in range(tensor_count)]
        alignment = keys.get("general.alignment", 32)
        if not isinstance(alignment, int) or alignment <= 0 or alignment & (alignment - 1):
            raise _Damaged("its alignment is not a power of two")
    except _Cut:
        raise Problem(
            f"{name} is cut short, like an unfinished download: it ends inside its header.", _FETCH_AGAIN
        ) from None
    except _Damaged as damage:
        raise Problem(f"{name} is damaged: {damage}.", _FETCH_AGAIN) from None
    length = -(-stream.position // alignment) * alignment
    tensors = _sized(entries, file_size - length)
    if kind := _repacked_type(entries, tensors, alignment):
        what = f"{name} is not supported: its {kind} weights are packed for a fork of llama.cpp."
        raise Problem(what, "Choose another quant, or use that fork. Downloading it again does not help.")
    needed = max((length + entry[3] + tensor.size for entry, tensor in zip(entries, tensors, strict=True)), default=0)
    if needed > file_size:
        what = f"{name} is cut short, like an unfinished download: it has {size_text(file_size)} of {size_text(needed)}"
        raise Problem(f"{what} ({needed - file_size:,} bytes are missing).", "Finish the download, or start it again.")
    if tensors and length + sum(tensor.size for tensor in tensors if tensor.type in TYPES) > file_size:
        raise Problem(f"{name} is damaged: its tensors overlap.", _FETCH_AGAIN)
    return Header(keys, tensors, length)


def _check_version(version: int, name: str) -> None:
    if version == 1:
        raise Problem(f"{name} is in GGUF version 1, which llama.cpp no longer reads.", "Download a newer file.")
    if version in (2 << 24, 3 << 24):
        raise Problem(f"{name} was made for big-endian computers.", "Download the ordinary GGUF file instead.")
    if version not in (2, 3):
        what = f"{name} is damaged or too new: it claims GGUF version {version}, and Elbowroom reads 2 and 3."
        raise Problem(what, "Download it again, or update Elbowroom.")


def _read_key(stream: "_Stream") -> tuple[str, Value]:
    key, kind = stream.string(_LONGEST_NAME), int(stream.number("I"))
    if not key:
        raise _Damaged("a setting has no name")
    if kind != _ARRAY:
        return key, _read_scalar(stream, kind)
    kind = int(stream.number("I"))
    count = stream.count(_MOST_STRINGS if kind == _STRING else _MOST_NUMBERS)
    if kind == _STRING:
        stream.skip_strings(count, is_vocabulary=key == "tokenizer.ggml.tokens")
    elif count > _LONGEST_KEPT_ARRAY:
        stream.skip(count * struct.calcsize(_code(kind)))
    else:
        stream.keep(count * _KEPT_NUMBER)
        return key, tuple(_read_scalar(stream, kind) for _ in range(count))
    return f"{key}.length", count


def _read_scalar(stream: "_Stream", kind: int) -> Scalar:
    return stream.string(_LONGEST_STRING) if kind == _STRING else stream.number(_code(kind))


def _code(kind: int) -> str:
    if kind not in _CODES:
        raise _Damaged(f"a setting has the unknown type {kind}")
    return _CODES[kind]


_Entry = tuple[str, tuple[int, ...], int, int]  # name, shape, type, offset


def _read_tensor_entry(stream: "_Stream") -> _Entry:
    name, dimensions = stream.string(_LONGEST_NAME), int(stream.number("I"))
    if not name or dimensions > 5:  # language models stop at 4, and video models must be read to be named
        raise _Damaged("its list of tensors makes no sense")
    shape = tuple(stream.count(1 << 40) for _ in range(dimensions)) or (1,)
    if math.prod(shape) > 1 << 48:
        raise _Damaged("a tensor is impossibly large")
    return name, shape, int(stream.number("I")), stream.count(1 << 50)


def _sized(entries: list[_Entry], data_size: int) -> tuple[Tensor, ...]:
    """Give each tensor its size. One of an unknown type takes the gap before the next tensor."""
    offsets = sorted({offset for *_, offset in entries})
    ends = dict(zip(offsets, [*offsets[1:], data_size], strict=False))
    return tuple(
        Tensor(name, shape, kind.name, kind.size_of(math.prod(shape)))
        if (kind := TYPES_BY_ID.get(type_id))
        else Tensor(name, shape, f"type {type_id}", max(ends[offset] - offset, 1))
        for name, shape, type_id, offset in entries
    )


def _repacked_type(entries: list[_Entry], tensors: tuple[Tensor, ...], alignment: int) -> str | None:
    """Name a type that a fork has given another block size. Unlike damage, that puts all its tensors off alike."""
    placed = sorted(zip((entry[3] for entry in entries), tensors, strict=True), key=lambda pair: pair[0])
    gaps: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for (offset, tensor), (following, _) in pairwise(placed):
        gaps[tensor.type].append((following - offset, tensor.size))
    for kind, pairs in gaps.items():
        gap, size = max(pairs, key=lambda pair: pair[1])
        if kind in TYPES and TYPES[kind].block > 1 and len(pairs) > 1 and gap and size:
            is_alike = all(abs(each - due * gap / size) <= 2 * alignment for each, due in pairs)
            if is_alike and not 0 <= gap - size < alignment:
                return kind
    return None


class _Stream:
    """Holds one chunk at a time, however long the header is."""

    def __init__(self, read: Read, size: int) -> None:
        self._read = read
        self._size = size
        self._buffer = b""
        self._at = 0  # may lie past the buffer's end, after a skip
        self._dropped = 0
        self._kept = 0
        self._strings = 0
        self.saw_infill_token = False

    @property
    def position(self) -> int:
        return self._dropped + self._at

    def peek(self, size: int) -> bytes:
        while len(self._buffer) < size and (more := self._read(_CHUNK)):
            self._buffer += more
        return self._buffer[:size]

    def skip(self, size: int) -> None:
        self._at += size
        self._check_end(0)

    def number(self, code: str) -> int | float:
        size = struct.calcsize(code)
        self._hold(size)
        value: int | float = struct.unpack_from(f"<{code}", self._buffer, self._at)[0]
        self._at += size
        return value

    def count(self, most: int) -> int:
        if (count := int(self.number("Q"))) > most:
            raise _Damaged(f"its header holds an impossible count ({count:,})")
        return count

    def keep(self, size: int) -> None:
        """Entries that are each believable must not add up to all of the memory."""
        self._kept += size
        if self._kept > _MOST_KEPT:
            raise _Damaged("its header is impossibly long")

    def string(self, longest: int) -> str:
        size = self.count(longest)
        kept = min(size, _LONGEST_KEPT_STRING)
        self.keep(kept)
        self._hold(kept)
        text = self._buffer[self._at : self._at + kept].decode("utf-8", "replace")
        self.skip(size)
        return text

    def skip_strings(self, count: int, is_vocabulary: bool) -> None:
        """Skip strings as cheaply as possible, since a vocabulary has hundreds of thousands."""
        self._strings += count
        if self._strings > _MOST_STRINGS:
            raise _Damaged(f"its header holds an impossible count ({self._strings:,})")
        unpack = _LENGTH.unpack_from
        while count:
            self._hold(8)
            buffer, at = self._buffer, self._at
            last = len(buffer) - 8
            while count and at <= last:
                at += unpack(buffer, at)[0] + 8
                count -= 1
            if at - last > _LONGEST_KEPT_STRING + _CHUNK:
                raise _Damaged("one of its tokens is impossibly long")
            if is_vocabulary and _INFILL_TOKEN.search(buffer, self._at, at):
                self.saw_infill_token = True
            self.skip(at - self._at)

    def _check_end(self, size: int) -> None:
        if self.position + size > _LONGEST_HEADER:
            raise _Damaged("its header is impossibly long")
        if self.position + size > self._size:
            raise _Cut

    def _hold(self, size: int) -> None:
        while self._at + size > len(self._buffer):
            self._check_end(size)
            if not (more := self._read(_CHUNK)):
                raise _Cut
            done = min(self._at, len(self._buffer))
            self._buffer = self._buffer[done:] + more
            self._dropped += done
            self._at -= done
