"""Decodes and cleans text that comes from outside: files that people saved, model names, logs and answers."""

import json
import locale
import re
from dataclasses import dataclass
from itertools import islice

from elbowroom.app.common.errors import Problem

# Control characters drive a terminal, and direction overrides disguise what stands beside them.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")

# The code pages in which Notepad and Excel save text, with the names that their users know.
_CODE_PAGES = {
    **{f"cp{number}": f"Windows-{number}" for number in (874, *range(1250, 1259))},
    "cp932": "Shift-JIS",
    "cp949": "Windows-949",
    "cp950": "Big5",
    "gb18030": "GB18030",
}
_SAME_PAGE = {"big5hkscs": "cp950", "cp936": "gb18030"}
_SAMPLE_PASSAGES, _SAMPLE_BYTES, _CONTEXT = 2000, 100_000, 16
_BEYOND_ASCII = re.compile(rb"[\x80-\xff]+(?>[^\n\x80-\xff]{1,%d}[\x80-\xff]+)*+" % (2 * _CONTEXT))
# These weigh chardet's scores. docs/developing/accuracy.md says how often they give the right reading.
_OWN_PAGE_WEIGHT, _CLEAR_LEAD, _LEAST_SCORE = 1.5, 1.35, 0.025


@dataclass(frozen=True)
class SavedText:
    text: str
    encoding: str | None = None  # None for Unicode, which needs no guess


class UnreadableText(ValueError):
    """The bytes cannot be read without garbling them. The message is a clause that gives the cause and the place."""

    def __init__(self, cause: str, raw: bytes, before: str) -> None:
        # This start of the file is enough to tell damaged text from a picture or an archive.
        self.rough_text = raw[:_SAMPLE_BYTES].decode(json.detect_encoding(raw), "ignore")
        line, column = before.count("\n") + 1, len(before) - before.rfind("\n")
        super().__init__(f"{cause} (line {line:,}, column {column:,})")

    def problem(self, name: object) -> Problem:
        how = "Open it in Notepad or Excel, check the text at that place, and save it as UTF-8."
        return Problem(f"{name} cannot be read as text: {self}.", how)


def printable(text: str) -> str:
    """Keep line breaks and tabs, and drop whatever would act instead of being read."""
    return _UNPRINTABLE.sub("", _COLOUR_CODE.sub("", text))


def one_line(text: str, limit: int = 300) -> str:
    line = " ".join(printable(text).split())
    return line if len(line) <= limit else f"{line[: limit - 1]}…"


def decode_saved(raw: bytes) -> str:
    """Return only the text, for files whose encoding nobody is told about. Raises UnreadableText."""
    return read_saved(raw).text


def read_saved(raw: bytes) -> SavedText:
    """Decode a file that a person saved, in Unicode or in one of Windows's code pages. Raises UnreadableText."""
    unicode = json.detect_encoding(raw)
    try:
        return SavedText(raw.decode(unicode))
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(unicode, "replace")
    sample = _passages_beyond_ascii(raw)
    if unicode != "utf-8" or _is_largely_utf8(sample):
        raise UnreadableText(f"it is {unicode[:6].upper().removesuffix('-')}, but a byte is damaged", raw, before)
    if not (page := _code_page(sample)):
        raise UnreadableText("it is not UTF-8, and its encoding cannot be told for certain", raw, before)
    try:
        return SavedText(raw.decode(page), _CODE_PAGES[page])
    except UnicodeDecodeError as error:
        cause = f"it is {_CODE_PAGES[page]}, but a byte is damaged"
        raise UnreadableText(cause, raw, raw[: error.start].decode(page)) from None


def _passages_beyond_ascii(raw: bytes) -> bytes:
    """Return the bytes beyond ASCII and the words around them.

    Only they tell encodings apart, and a page of English would outvote them.
    """
    passages = []
    for found in islice(_BEYOND_ASCII.finditer(raw), _SAMPLE_PASSAGES):
        before = raw[max(found.start() - _CONTEXT, 0) : found.start()].rpartition(b"\n")[2]
        passages.append(before + found[0] + raw[found.end() : found.end() + _CONTEXT].partition(b"\n")[0])
    return b"\n".join(passages)


def _is_largely_utf8(sample: bytes) -> bool:
    """Tell damaged UTF-8 from a code page.

    Any bytes make sense in some code page, but a code page's letters are seldom valid UTF-8 by chance.
    """
    text = sample[:_SAMPLE_BYTES].decode(errors="replace")
    damaged, passages = text.count("\ufffd"), text.split("\n")
    whole = len(text) - len(text.encode("ascii", "ignore")) - damaged
    return whole >= damaged or 3 * sum("\ufffd" not in each for each in passages) >= len(passages)


def _code_page(sample: bytes) -> str | None:
    """Return the code page whose reading is clearly the likeliest, if there is one."""
    import chardet

    guesses = chardet.detect_all(
        sample,
        ignore_threshold=True,
        max_bytes=_SAMPLE_BYTES,
        include_encodings=_CODE_PAGES,
        compat_names=False,
        no_match_encoding=None,
    )
    own = _SAME_PAGE.get(system := locale.getencoding(), system)
    own = own if own in _CODE_PAGES else "cp1252"
    scores = {_SAME_PAGE.get(name, name): each["confidence"] for each in guesses if (name := each["encoding"])}
    scores = {page: score * (_OWN_PAGE_WEIGHT if page == own else 1) for page, score in scores.items()}
    if (best := max(scores, key=scores.__getitem__, default=None)) is None:
        return None
    readings = {page: sample[:_SAMPLE_BYTES].decode(page, "replace") for page in scores}
    if readings.get(own) == readings[best]:
        best, scores[own] = own, scores[best]
    rival = max((score for page, score in scores.items() if readings[page] != readings[best]), default=0)
    # Only the computer's own code page is believed on slight evidence, such as a single accent.
    is_slight = scores[best] < _LEAST_SCORE or sum(byte > 127 for byte in sample[:_SAMPLE_BYTES]) < 2
    return best if scores[best] > _CLEAR_LEAD * rival and (best == own or not is_slight) else None
