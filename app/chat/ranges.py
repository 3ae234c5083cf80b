"""Divides a document that is too long into pages or parts, and takes a range of them."""

from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Self

from elbowroom.app.chat.store import Attachment

_PART = 2000  # characters, or most of a page


@dataclass(frozen=True)
class Division:
    """Holds a document and where each of its units begins. Units are numbered from 1."""

    whole: Attachment
    unit: str
    starts: tuple[int, ...]
    room: int  # About this many bytes of the text fit the context.

    @classmethod
    def of(cls, whole: Attachment, room: int) -> Self:
        """Divide a document by its own pages, or into parts if it has none or one of them alone would not fit."""
        by_page = cls(whole, whole.unit, whole.starts, room)
        if whole.starts and all(end - start <= room for start, end in pairwise(by_page._bytes)):
            return by_page
        text, starts = whole.text, [0]
        size = max(min(_PART, room * len(text) // by_page._size(0, len(text))), 40)
        while (end := starts[-1] + size) < len(text):
            breaks = (text.rfind(mark, end - size // 2, end) + 1 for mark in ("\n", " "))
            starts.append(next(filter(None, breaks), end))
        return cls(whole, "part", tuple(starts), room)

    @property
    def count(self) -> int:
        return len(self.starts)

    def last_that_fits(self, first: int) -> int:
        return max(bisect_right(self._bytes, self._bytes[first - 1] + self.room) - 1, first)

    def range_text(self, first: int, last: int) -> str:
        return f"{self.unit} {first:,}" if first == last else f"{self.unit}s {first:,} to {last:,}"

    def take(self, first: int, last: int) -> Attachment:
        """Return a range. Its name says which, so that neither the model nor a reader takes it for the whole."""
        end = self.starts[last] if last < self.count else None
        name = f"{self.whole.name} ({self.range_text(first, last)} of {self.count:,})"
        text = self.whole.text[self.starts[first - 1] : end].strip("\n")
        return replace(self.whole, name=name, text=text, pages=None, blank_pages=0, starts=())

    @cached_property
    def _bytes(self) -> list[int]:
        """List how many bytes come before each unit, and at the end how many there are in all."""
        bounds = pairwise([*self.starts, len(self.whole.text)])
        return list(accumulate((self._size(start, end) for start, end in bounds), initial=0))

    def _size(self, start: int, end: int) -> int:
        return len(self.whole.text[start:end].encode(errors="replace"))
