"""Cleans a log, and searches it quickly for hundreds of patterns, whatever its size.

Cleaning removes colour codes, escapes and repeated lines. A pattern is tried only on the chunks that contain its words.
"""

import html
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain

from elbowroom.app.common.jobs import Job
from elbowroom.app.common.text import one_line
from elbowroom.app.diagnosis.logs.privacy import redacted, without_prompts

NUMBER = r"(\d{1,15}(?:[.,]\d{1,9}){0,4})"
SIZE = NUMBER + r" ?([kmgt]i?b|bytes|b)\b"
_MOST_HITS = 400  # Only this many of a pattern's latest matches are kept.
_EVIDENCE_LENGTH = 420
_UNITS = {"k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40, "b": 1}
_CHUNK_STRIDE = 1 << 32

# These find the words that a pattern needs.
_LETTERS_ONLY = bytes(byte if ord("a") <= byte <= ord("z") else ord(" ") for byte in range(256))
_SHORTEST = 3  # letters
_ANYTHING = "\0"
_INNER_GROUP = re.compile(r"\((\?<?[=!]|\?:)?([^()]*)\)([?*]|\{0,\d*\})?")

# These cut the log into chunks and clean them.
_CHUNK = 1 << 18  # characters
_LONGEST_LINE = 6000
_OVERLAP = 600
# Terminals, journals and web pages each spell the escape character in their own way, or lose it.
_COLOUR_CODE = re.compile(r"\[(?:[0-9;]{1,20}m|[012]K|\?[0-9]{2,4}[hl])")
_ESCAPES = ("\\u001b", "\\u001B", "\\x1b", "\\033", "#033", "^[", "␛", "←", "\ufffd")
_ESCAPED_COLOUR_CODE = re.compile(r"\x1b\[[0-9;?]{0,20}[A-Za-z]")
_PLAIN_WINDOWS_PATH = re.compile(r":\\(?<=\b[A-Za-z]:\\)[A-Za-z]")
# These are the escapes of JSON and of Markdown, by the character after the backslash.
_BACKSLASHED = {"n": "\n", "r": "", "t": " "} | {character: character for character in "\"'/_[]"}
_AFTER_BACKSLASH = re.compile(r"\\(.)")
_NUMBERED = {f"\\u{ord(character):04x}": character for character in "<>&'\"="}
_ESCAPED_LETTERS = re.compile(r"\\u(?!00[0-9ab]|20)\d[0-9a-f]{3}(?:\\u[1-9][0-9a-f]{3}|\\u04[0-9a-f]{2})*", re.ASCII)
_LOOK_ALIKES = {
    "\u00a0": " ",
    "\u202f": " ",
    "\t": " ",
    "\u2018": "'",
    "\u2019": "'",
    "“": '"',
    "”": '"',
} | dict.fromkeys(("\u200b", "\ufeff", "\0", "**"), "")
_DIGITS = b"0123456789"


@dataclass(frozen=True)
class Hit:
    place: int  # This is the position of its line, and a larger one is later.
    line: str  # as it was printed
    before: str  # the line up to the match, in lower case
    after: str
    groups: tuple[str, ...]

    @property
    def evidence(self) -> str:
        """Return the line in a form that is safe to post.

        It is redacted before it is cut, as a cut can part a secret from its label.
        """
        matched = self.line[len(self.before) : len(self.line) - len(self.after)]
        line = redacted(self.line).lstrip("> ")
        if (at := line.find(matched[:24])) < 0:
            line, at = f"{one_line(line, 120)} … {redacted(matched)}", 0
        start = at - 60 if len(line) > _EVIDENCE_LENGTH and at > _EVIDENCE_LENGTH // 2 else 0
        return ("…" if start else "") + one_line(line[start:], _EVIDENCE_LENGTH)

    def number(self, group: int = 0) -> float:
        """Read a group as a number, which may have a decimal point or a decimal comma."""
        *whole, last = re.split("[.,]", self.groups[group])
        return float(f"{''.join(whole)}.{last}" if whole else last)

    def size(self, group: int = 0) -> int:
        """Read a group and the unit after it as bytes. These programs mean MiB by MB."""
        return int(self.number(group) * _UNITS[self.groups[group + 1][0]])


class Log:
    """Searches a cleaned log. Patterns must be in lower case, stay within a line, and expect single spaces only."""

    def __init__(self, text: str, job: Job | None = None) -> None:
        self._job = job or Job()
        self._chunks: list[tuple[str, str]] = []
        self._vocabularies: list[WordSet] = []
        self._found: dict[str, list[Hit]] = {}
        for chunk in plain_chunks(text):
            self._job.check()
            lowered = chunk.replace("İ", "I").lower()  # the one letter whose lower case is longer
            self._chunks.append((chunk, lowered))
            self._vocabularies.append(WordSet(words_of(lowered)))
        self._vocabulary = WordSet(chain.from_iterable(each.words for each in self._vocabularies))

    def find(self, *patterns: str, since: int = 0) -> list[Hit]:
        """Return the matches from the place `since` on, in the order of the log."""
        for pattern in patterns:
            if pattern not in self._found:
                self._job.check()
                self._found[pattern] = list(self._latest(pattern))[::-1]
        hits = (hit for pattern in patterns for hit in self._found[pattern] if hit.place >= since)
        return sorted(hits, key=lambda hit: hit.place)

    def last(self, *patterns: str, since: int = 0) -> Hit | None:
        return next(reversed(self.find(*patterns, since=since)), None)

    def _latest(self, pattern: str) -> Iterator[Hit]:
        cues, hits_left = cues_of(pattern), _MOST_HITS
        if not cues.are_in(self._vocabulary):
            return
        for index in reversed(range(len(self._chunks))):
            if hits_left and cues.are_in(self._vocabularies[index]):
                chunk, lowered = self._chunks[index]
                for match in reversed(deque(_compiled(pattern).finditer(lowered), maxlen=hits_left)):
                    hits_left -= 1
                    start = lowered.rfind("\n", 0, match.start()) + 1
                    end = found if (found := lowered.find("\n", match.end())) >= 0 else len(lowered)
                    sides = lowered[start : match.start()], lowered[match.end() : end]
                    yield Hit(index * _CHUNK_STRIDE + start, chunk[start:end], *sides, match.groups(""))


def patterns_in(block: str) -> list[str]:
    """Split a block that has one pattern on each line."""
    return [line.strip() for line in block.strip().splitlines()]


def evidence_of(*hits: Hit | None) -> tuple[str, ...]:
    lines = {hit.place: hit for hit in reversed(hits) if hit}
    return tuple(dict.fromkeys(lines[place].evidence for place in sorted(lines)))


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.MULTILINE)


def words_of(text: str) -> list[bytes]:
    return text.encode("ascii", "replace").translate(_LETTERS_ONLY).split()


class WordSet:
    """Holds the distinct words of some text in lower case, which are far quicker to search than the text."""

    def __init__(self, words: Iterable[bytes]) -> None:
        self.words = frozenset(words)
        joined = b" ".join(self.words)
        self.has_part = cache(lambda part: part in joined)


@dataclass(frozen=True)
class Cues:
    words: frozenset[bytes]  # A matching text has all of these as whole words.
    choices: tuple[tuple[bytes, ...], ...]  # It also has one from each of these groups, as part of a word.

    def are_in(self, vocabulary: WordSet) -> bool:
        return self.words <= vocabulary.words and all(any(map(vocabulary.has_part, each)) for each in self.choices)


@cache
def cues_of(pattern: str) -> Cues:
    """Work out which words a text must contain to match the pattern.

    The pattern's own ends count as the ends of words.
    """
    rest = re.sub(r"\\[dbs]|\\[^A-Za-z]", " ", pattern)
    rest = re.sub(r"\\[A-Za-z]|\[[^\]]*\]", _ANYTHING, rest)
    rest = re.sub(r"[^()](?:[?*+]|\{[\d,]+\})|\.", _ANYTHING, rest)
    choices = []
    while group := _INNER_GROUP.search(rest):
        looks_around = group[1] not in (None, "?:")
        is_outermost = rest.count("(", 0, group.start()) == 0
        if is_outermost and not looks_around and not group[3]:
            choices.append(tuple(max(_runs(each), key=len, default=b"") for each in group[2].split("|")))
        rest = rest[: group.start()] + (" " if looks_around else _ANYTHING) + rest[group.end() :]
    if "|" in rest:
        raise ValueError(f"Write each alternative as a pattern of its own: {pattern}")
    pieces = re.findall(f"[a-z{_ANYTHING}]+", rest)
    words = frozenset(piece.encode() for piece in pieces if _ANYTHING not in piece and len(piece) >= _SHORTEST)
    choices += [(run,) for piece in pieces if _ANYTHING in piece for run in _runs(piece)]
    return Cues(words, tuple(each for each in choices if all(each)))


def _runs(text: str) -> list[bytes]:
    return [run.encode() for run in re.findall("[a-z]+", text) if len(run) >= _SHORTEST]


def plain_chunks(text: str) -> Iterator[str]:
    """Yield the cleaned log in chunks of whole lines.

    Far from the end, a line that comes again with other numbers is left out.
    """
    for chunk in _condensed(text):
        if chunk:
            yield _plain(chunk)


def _condensed(text: str) -> list[str]:
    kept: list[str] = []
    seen: set[bytes] = set()
    # These join `seen` one chunk late, so that a block which straddles two chunks stays whole.
    neighbours: set[bytes] = set()
    for chunk in reversed(list(_chunks(text.replace("\r\n", "\n").replace("\r", "\n")))):
        shapes = chunk.encode("utf-8", "replace").translate(None, _DIGITS).split(b"\n")
        fresh = set(shapes) - seen
        lines = zip(chunk.split("\n"), shapes, strict=True) if fresh else ()
        kept.append("\n".join([line for line, shape in lines if shape in fresh]))
        seen |= neighbours
        neighbours = fresh
    return kept[::-1]


def _chunks(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = text.find("\n", start + _CHUNK, start + 2 * _CHUNK)
        if end >= 0:
            yield text[start:end]
            start = end + 1
        else:  # This is the end of the text, or one endless line.
            yield text[start : start + 2 * _CHUNK + _OVERLAP]
            start += 2 * _CHUNK if start + 2 * _CHUNK + _OVERLAP < len(text) else len(text)


def _plain(chunk: str) -> str:
    if "[" in chunk:
        chunk = _replaced(chunk, {f"{escape}[": "\x1b[" for escape in _ESCAPES})
        chunk = _COLOUR_CODE.sub("", _ESCAPED_COLOUR_CODE.sub("", chunk))
    if "&" in chunk and any(entity in chunk for entity in ("&quot;", "&gt;", "&#39;", "&#x27;", "&nbsp;")):
        chunk = html.unescape(chunk)
    chunk = without_prompts(_replaced(chunk, _LOOK_ALIKES))
    if "\\" in chunk:
        chunk = _unescaped(chunk)
    while "  " in chunk:
        chunk = chunk.replace("    ", " ").replace("  ", " ")
    lines = chunk.split("\n")
    if max(map(len, lines)) <= _LONGEST_LINE:
        return chunk
    step = _LONGEST_LINE - _OVERLAP
    pieces = (line[at : at + _LONGEST_LINE] for line in lines for at in range(0, len(line), step))
    # A long piece without spaces is only data.
    return "\n".join(piece for piece in pieces if " " in piece or len(piece) < _LONGEST_LINE)


def _unescaped(chunk: str) -> str:
    """Undo the escapes of JSON and Markdown by replacement, since wrapped lines are often cut short or not
    valid JSON.
    """
    if _PLAIN_WINDOWS_PATH.search(chunk):  # C:\new is no line break
        lines = chunk.split("\n")
        chunk = "\n".join(line.replace("\\", "\0") if _PLAIN_WINDOWS_PATH.search(line) else line for line in lines)
    chunk = chunk.replace("\\\\", "\0")
    present = set(_AFTER_BACKSLASH.findall(chunk))
    escapes = {f"\\{old}": new for old, new in _BACKSLASHED.items() if old in present}
    if "u" in present:
        chunk = _ESCAPED_LETTERS.sub(lambda run: run[0].encode().decode("unicode_escape"), _replaced(chunk, _NUMBERED))
    return _replaced(chunk, escapes).replace("\0", "\\")


def _replaced(text: str, replacements: dict[str, str]) -> str:
    for old, new in replacements.items():
        if all(character in text for character in old):  # one character is found far faster than several
            text = text.replace(old, new)
    return text
