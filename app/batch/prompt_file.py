"""Reads a file of prompts: JSON Lines, JSON, a table or plain text."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from elbowroom.app.batch.prompt_table import read_table
from elbowroom.app.batch.prompts import Prompt, PromptEntry, prompt_of
from elbowroom.app.common.errors import Problem, using_file
from elbowroom.app.common.text import SavedText, UnreadableText, read_saved
from elbowroom.app.common.units import MIB

LARGEST_PROMPT_FILE = 256 * MIB
MOST_LINES = 1_000_000  # Lines have a limit of their own, since short ones cost far more memory than their bytes.
_JSON_SUFFIXES = (".jsonl", ".json", ".ndjson")
_REMARKS = ("#", "//", "```")
_TEXT_REMARK = re.compile(r"(#+|//)(\s|$)|```")  # "#1 or #2?" is a question
_OBJECT = re.compile(r"""\{\s*(["']|$)""")
# This matches a question that begins with a quote, such as: "Yesterday" is by whom?
_QUOTATION = re.compile(r'"[^"\\]*"[,:]?\s+\w')
_DOCUMENTS = ("PK\x03\x04", "%PDF-", "{\\rtf")
_CONTROL = re.compile(r"[\0-\x08\x0e-\x1a]")
_ARRAY_START, _COMMA = re.compile(r"\s*\[\s*"), re.compile(r"\s*,\s*")


@dataclass(frozen=True)
class PromptLimits:
    size: int = LARGEST_PROMPT_FILE
    lines: int = MOST_LINES
    advice: str = "Split it into several files, and run a batch for each."


_FOR_A_BATCH = PromptLimits()


class PromptFile(list[Prompt]):
    """Holds a file's prompts, and what the user should be told about how the file was read."""

    def __init__(self, prompts: Sequence[Prompt], encoding: str | None) -> None:
        super().__init__(prompts)
        self.encoding = encoding  # None for Unicode

    @property
    def unused_keys(self) -> list[str]:
        """Return the keys and columns that are no setting, in the order in which they first appear."""
        return list(dict.fromkeys(key for prompt in self for key in prompt.unused_keys))


def read_prompts(path: Path, limits: PromptLimits = _FOR_A_BATCH) -> PromptFile:
    prompts, seen, saved = [], Counter[str](), _read(path, limits)
    for entry in _entries(saved.text, path, limits):
        seen[digest := hashlib.sha256(entry.text.encode(errors="replace")).hexdigest()[:16]] += 1
        prompts.append(prompt_of(entry, f"{digest}-{seen[digest]}"))
    if not any(prompt.request for prompt in prompts):
        why = f": line {prompts[0].line} {prompts[0].error}" if prompts else ""
        how = 'Write one on each line: as {"prompt": "Hello"}, or as plain text in a .txt file.'
        raise Problem(f"{path} holds no prompts{why}.", how)
    return PromptFile(prompts, saved.encoding)


def _read(path: Path, limits: PromptLimits) -> SavedText:
    raw = bytearray()
    with using_file(path), path.open("rb") as file:
        size = path.stat().st_size  # A pipe has no size, so its bytes are counted as they are read.
        while size <= limits.size and (piece := file.read(MIB)):
            raw += piece
            size = max(size, len(raw))
    if size > limits.size:
        raise Problem(f"{path} is larger than {limits.size // MIB} MiB, the limit for prompts.", limits.advice)
    try:
        return read_saved(bytes(raw))
    except UnreadableText as error:
        raise (_not_text(path) if _is_binary(error.rough_text) else error.problem(path)) from None


def _not_text(path: Path) -> Problem:
    return Problem(f"{path} is not plain text.", "Save it as CSV or as plain text, in UTF-8.")


def _entries(text: str, path: Path, limits: PromptLimits) -> Sequence[PromptEntry]:
    _require_few_items(text, path, limits)
    whole = None
    with suppress(ValueError, RecursionError):
        whole = json.loads(text, strict=False)
    if isinstance(whole, list):
        return [PromptEntry(number, json.dumps(item), item) for number, item in enumerate(whole, 1)]
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if isinstance(whole, dict) and "\n" in text.strip():
        return [PromptEntry(text.count("\n", 0, text.index("{")) + 1, json.dumps(whole), whole)]
    _require_few(text.count("\n") + (not text.endswith("\n")), path, limits)
    lines = text.split("\n")
    entries = list(_json_entries(lines))
    said = [each for each in entries if not each.text.startswith(_REMARKS)]
    objects = sum(isinstance(each.content, dict) or bool(_OBJECT.match(each.text)) for each in said)
    is_mostly_json = objects and 2 * (objects + sum(isinstance(each.content, str) for each in said)) >= len(said)
    if path.suffix.lower() in _JSON_SUFFIXES or (is_mostly_json and not _is_table(text, path)):
        return said
    if _is_binary(text):
        raise _not_text(path)
    if (rows := read_table(text.replace("\0", ""), path)) is not None:
        return rows
    looks_like_json = (each.text.startswith(('"', "{", "[")) and not _QUOTATION.match(each.text) for each in said)
    if any(not each.error for each in said) and all(looks_like_json):
        return said
    return [_as_text(each) for each in entries if not _is_remark_in_text(each)]


def _is_table(text: str, path: Path) -> bool:
    """Tell a table by its suffix and its start, since a cell further down may hold lines of JSON."""
    return path.suffix.lower() in (".csv", ".tsv") and not text.lstrip().startswith(("{", *_REMARKS))


def _is_binary(text: str) -> bool:
    """Tell binary data from text. A few control characters are allowed, since some exports leave a stray null."""
    sample = text.rstrip("\0\n")[:8192]
    return text.startswith(_DOCUMENTS) or len(_CONTROL.findall(sample)) > max(len(sample) // 50, 2)


def _require_few(lines: int, path: Path, limits: PromptLimits) -> None:
    if lines > limits.lines:
        raise Problem(f"{path} has more than {limits.lines:,} lines, the limit for prompts.", limits.advice)


def _require_few_items(text: str, path: Path, limits: PromptLimits) -> None:
    """Count an array's items without keeping them, since millions of small ones take gigabytes once parsed."""
    if text.count(",") < limits.lines or not (between := _ARRAY_START.match(text)):
        return
    decoder = json.JSONDecoder(strict=False)
    with suppress(ValueError, RecursionError):  # it is not one array after all
        for _ in range(limits.lines):
            if not (between := _COMMA.match(text, decoder.raw_decode(text, between.end())[1])):
                return
        raise Problem(f"{path} has more than {limits.lines:,} items, the limit for prompts.", limits.advice)


def _is_remark_in_text(entry: PromptEntry) -> bool:
    return bool(_TEXT_REMARK.match(entry.text)) or not entry.text.strip("\0\x1a")


def _as_text(entry: PromptEntry) -> PromptEntry:
    """Read a line as a plain prompt, unless it is JSON.

    A broken JSON object stays an error, and is never taken for a question.
    """
    is_json = isinstance(entry.content, str | dict) or _OBJECT.match(entry.text)
    return entry if is_json else PromptEntry(entry.line, entry.text, entry.text.replace("\0", ""))


def _json_entries(lines: Sequence[str]) -> Iterator[PromptEntry]:
    at = searched = 0
    while at < len(lines):
        if not (line := lines[at].strip().lstrip("\ufeff")):
            at += 1
            continue
        entry, length = PromptEntry.of_json(at + 1, line), 1
        if entry.error and line.startswith("{") and at >= searched:  # no stretch is searched twice
            searched = _next_object(lines, at)
            entry, length = _spread_object(entry, lines[at:searched])
        yield entry
        at += length


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _next_object(lines: Sequence[str], start: int) -> int:
    depth = _indent(lines[start])
    opening = (at for at in range(start + 1, len(lines)) if lines[at].lstrip().startswith("{"))
    return next((at for at in opening if _indent(lines[at]) <= depth), len(lines))


def _spread_object(first: PromptEntry, lines: Sequence[str]) -> tuple[PromptEntry, int]:
    """Return the JSON object that begins on the first line, and how many lines it takes.

    A broken one fails as a whole, or a text inside it would be taken for a prompt.
    """
    text = "\n".join([first.text, *lines[1:]])
    try:
        content, end = json.JSONDecoder(strict=False).raw_decode(text)
    except (ValueError, RecursionError):
        depth = _indent(lines[0])
        closing = (n for n, line in enumerate(lines, 1) if line.strip() in ("}", "},") and _indent(line) <= depth)
        length = next(closing, len(lines) if first.text == "{" else 1)
        return PromptEntry.of_json(first.line, "\n".join([first.text, *lines[1:length]])), length
    length = text.count("\n", 0, end) + 1
    if length == 1 or text[end:].partition("\n")[0].strip() not in ("", ","):
        return PromptEntry(first.line, first.text, error="is not valid JSON (Extra data)"), length
    return PromptEntry(first.line, json.dumps(content), content), length
