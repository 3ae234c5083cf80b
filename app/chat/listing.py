"""Arranges the list of chats: its groups by date, and the words that a search has found."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import accumulate, groupby

from elbowroom.app.common.text import one_line

_MOST_WORDS = 20
_LEAD, _EXCERPT_LENGTH = 16, 160  # characters
PINNED, TODAY, YESTERDAY = "Pinned", "Today", "Yesterday"


@dataclass(frozen=True)
class ChatSummary:
    id: str
    title: str
    updated: float
    pinned: bool = False
    excerpt: str = ""  # This is the passage that a search has found.

    @property
    def day(self) -> date:
        """Return the local day of the last answer."""
        return date.fromtimestamp(self.updated)


def grouped(chats: Iterable[ChatSummary], today: date) -> list[tuple[str, ChatSummary]]:
    """Return each chat after its group's name, the pinned ones first and then the newest."""
    ordered = sorted(chats, key=lambda chat: (not chat.pinned, -chat.updated))
    return [(PINNED if chat.pinned else _period(chat.day, today), chat) for chat in ordered]


def _period(day: date, today: date) -> str:
    days = (today - day).days
    if days <= 1:
        return YESTERDAY if days == 1 else TODAY
    if days <= 30:
        return "Previous 7 days" if days <= 7 else "Previous 30 days"
    return f"{day:%B %Y}"


def search_words(search: str) -> list[str]:
    return search.casefold().split()[:_MOST_WORDS]


def excerpt(text: str, words: Sequence[str]) -> str:
    """Return one line of the text, from just before the first of the words."""
    folded = text.casefold()
    found = min((place for word in words if (place := folded.find(word)) >= 0), default=0)
    if len(folded) != len(text):
        found = bisect_right(_folded_starts(text[: found + 1]), found) - 1
    start = max(found - _LEAD, 0)
    if start:  # It begins with a whole word, in a script that has spaces.
        start = next((place for place in range(start, found + 1) if text[place - 1].isspace()), start)
    return ("…" if start else "") + one_line(text[start : start + 4 * _EXCERPT_LENGTH], _EXCERPT_LENGTH)


def marked(line: str, words: Sequence[str]) -> list[tuple[str, bool]]:
    """Split a line into runs, and tell for each whether it is one of the words."""
    folded, starts, hits = line.casefold(), _folded_starts(line), set[int]()
    for word in words:
        place = -1
        while (place := folded.find(word, place + 1)) >= 0:
            hits.update(range(bisect_right(starts, place) - 1, bisect_left(starts, place + len(word))))
    runs = groupby(enumerate(line), lambda each: each[0] in hits)
    return [("".join(character for _, character in run), is_hit) for is_hit, run in runs]


def _folded_starts(text: str) -> list[int]:
    """Return where each character begins in the folded text. Folding makes some longer, as with ß."""
    return [0, *accumulate(map(len, map(str.casefold, text)))]
