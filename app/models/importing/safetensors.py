"""Reads tensors out of safetensors files, a piece at a time."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy
from numpy.typing import NDArray

from elbowroom.app.common.errors import Problem, using_file
from elbowroom.app.common.units import MIB
from elbowroom.app.models.foreign_files import foreign_file_problem, is_safetensors

STORAGE = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_LONGEST_HEADER = 16 * MIB
_PIECE = 1 << 20  # weights


@dataclass(frozen=True)
class StoredTensor:
    path: Path
    dtype: str
    shape: tuple[int, ...]  # ends with the length of a row
    offset: int

    def load(self, kind: numpy.dtype[Any]) -> NDArray[Any]:
        """Load the tensor as the type that is asked for, holding only one copy."""
        values, start = numpy.empty(math.prod(self.shape), kind), 0
        for piece in self._pieces():
            if not numpy.abs(piece).max() <= numpy.finfo(kind).max:
                what = f"{self.path.name} holds weights that are not numbers, or are far too large."
                raise Problem(what, "Training may have diverged: choose an earlier checkpoint, or download it again.")
            values[start : start + piece.size] = piece
            start += piece.size
        return values.reshape(self.shape)

    def equals(self, other: "StoredTensor") -> bool:
        return self.shape == other.shape and all(map(numpy.array_equal, self._pieces(), other._pieces()))

    def _pieces(self) -> Iterator[NDArray[Any]]:
        storage, count = numpy.dtype(STORAGE[self.dtype]), math.prod(self.shape)
        for start in range(0, count, _PIECE):
            wanted = min(_PIECE, count - start)
            with using_file(self.path):
                piece = numpy.fromfile(self.path, storage, wanted, offset=self.offset + start * storage.itemsize)
            if piece.size < wanted:
                raise _cut_short(self.path)
            # BF16 is the upper half of a float32.
            yield (piece.astype(numpy.uint32) << 16).view(numpy.float32) if self.dtype == "BF16" else piece


def list_tensors(path: Path) -> dict[str, StoredTensor]:
    with using_file(path), path.open("rb") as file:
        size, start = path.stat().st_size, file.read(512)
        if not is_safetensors(start):
            raise foreign_file_problem(start, str(path), _damaged(path))
        if (length := int.from_bytes(start[:8], "little")) > _LONGEST_HEADER:
            raise _damaged(path)
        if 8 + length > size:
            raise _cut_short(path)
        file.seek(8)
        try:
            entries = json.loads(file.read(length)).items()
            return {name: _tensor(path, entry, 8 + length, size) for name, entry in entries if name != "__metadata__"}
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise _damaged(path) from error


def _tensor(path: Path, entry: dict[str, Any], data_start: int, file_size: int) -> StoredTensor:
    (start, end), shape, dtype = entry["data_offsets"], tuple(entry["shape"]), str(entry["dtype"])
    if len(shape) > 8 or any(type(number) is not int or number < 0 for number in (start, end, *shape)):
        raise ValueError
    if dtype in STORAGE and end - start != math.prod(shape) * numpy.dtype(STORAGE[dtype]).itemsize:
        raise ValueError
    if data_start + end > file_size:
        raise _cut_short(path)
    return StoredTensor(path, dtype, shape, data_start + start)


def _cut_short(path: Path) -> Problem:
    return Problem(f"{path} is cut short, like an unfinished download.", "Download or save it again.")


def _damaged(path: Path) -> Problem:
    return Problem(f"{path} is damaged, or is not a safetensors file.", "Download or save it again.")
