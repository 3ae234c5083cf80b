"""Reads prompts from a table, as spreadsheets save it."""

import csv
import io
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from elbowroom.app.batch.prompts import (
    NUMBERS,
    WHOLE_NUMBERS,
    PromptEntry,
    is_remark,
    meaning_of,
    mistyped_setting,
    slip_advice,
)
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.text import one_line

_DELIMITERS = ",;\t|"
_ONE_COLUMN = "\x1f"  # No text contains this delimiter, so a comma stays in its cell.
_HEADER_ROWS = 20  # a title and notes may stand above the header
_SAMPLE = 1 << 16  # characters
_READ = ("prompt", "id", "system", *NUMBERS)
_OTHER_HEADINGS = ("question", "questions", "text", "input", "query", "instruction", "message")
_WHOLE = re.compile(r"([+-]?\d{1,18})(?:[.,]0{1,2})?")  # 1,000 and 1.000 could each be one or a thousand
_FRACTION = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,2})?")
_ADD_HEADER = 'Add a first row that names the column of prompts "prompt".'


def read_table(text: str, path: Path) -> list[PromptEntry] | None:
    """Return the table's entries, or None if the text is not a table.

    Rows are numbered as the spreadsheet shows them.
    """
    is_named = path.suffix.lower() in (".csv", ".tsv")
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    text = re.sub(r'\A"?sep=."?\n', "", text).rstrip("\x1a")
    if text.startswith("```"):  # The table was copied from a chat.
        text = "\n" + text.partition("\n")[2].rstrip().removesuffix("```")
    samples = {each: list(islice(_reader(text[:_SAMPLE], each), _HEADER_ROWS)) for each in _DELIMITERS}
    if not (found := _find_header(samples, is_named)):
        if not is_named:
            return None
        _require_one_column(samples, path)
    delimiter, header_row, names = found or (_ONE_COLUMN, 0, ["prompt"])
    if not is_named and len(names) == 1 and text.lstrip().startswith('"'):
        return None  # These lines are JSON strings, and the first happens to be "prompt".
    if twice := next((each for each in _READ if names.count(each) > 1), None):
        raise Problem(f'{path} has more than one column for "{twice}".', "Rename all but one.")
    for name in names:
        if (meant := mistyped_setting(name)) in _READ:
            raise Problem(f"{path} has the column {slip_advice(name, str(meant))}.", "Then run the command again.")
    unused = tuple(name for name in names if name and name not in _READ and not is_remark(name))
    rows = list(_rows(text, delimiter, path))
    header = rows[header_row - 1] if header_row else None
    return [
        _entry(number, names, cells, unused)
        for number, cells in enumerate(rows, 1)
        if number > header_row and "".join(cells).strip() and cells != header
    ]


def _reader(text: str, delimiter: str, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)


def _rows(text: str, delimiter: str, path: Path) -> Iterator[list[str]]:
    """Parse the rows strictly, since one open quote would otherwise join all later rows into a single prompt."""
    count = 0
    try:
        for row in _reader(text, delimiter, strict=True):
            count += 1
            yield row
    except csv.Error as error:
        what = f"Row {count + 1} of {path} has a quote that is not closed, or text after a closing quote."
        raise Problem(what, 'Put the whole cell in quotes, and write each quote inside it twice ("").') from error


@dataclass(frozen=True)
class _Header:
    """Describes a row that may be the header, if the file has this delimiter."""

    delimiter: str
    row: int
    names: list[str]
    place: int  # This counts only the rows that are not empty.
    is_exact: bool  # a cell says just "prompt"
    heads_columns: bool  # most rows below it are as wide

    @property
    def width(self) -> int:
        return sum(map(bool, self.names))

    def is_title_of(self, later: "_Header") -> bool:
        if self.is_exact or later.row == self.row:
            return False
        is_next = later.place == self.place + 1
        return (is_next and later.is_exact) or (
            self.width == 1 and later.width > 1 and (is_next or later.heads_columns)
        )


def _find_header(samples: dict[str, list[list[str]]], is_named: bool) -> tuple[str, int, list[str]] | None:
    """Return the delimiter, the header's row and the columns' names. A title or a later cell may say "prompts" too."""
    found = (each for delimiter, rows in samples.items() for each in _headers_in(rows, delimiter, is_named))
    if not (headers := sorted(found, key=lambda each: (each.row, -len(each.names)))):
        return None
    header = next(filter(headers[0].is_title_of, headers), headers[0])
    return header.delimiter if len(header.names) > 1 else _ONE_COLUMN, header.row, header.names


def _headers_in(rows: list[list[str]], delimiter: str, is_named: bool) -> Iterator[_Header]:
    filled = [(number, row) for number, row in enumerate(rows, 1) if "".join(row).strip()]
    for place, (number, row) in enumerate(filled):
        typed = [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in row]
        names = list(map(_column_name, typed))
        others = [name for name in names if name in _OTHER_HEADINGS]
        if "prompt" not in names and is_named and place == 0 and len(others) == 1:
            names[names.index(others[0])] = "prompt"
        # In a file of plain text, a sentence may list the word.
        is_regular = place == 0 and all(len(each) == len(row) for _, each in filled[:2])
        is_short = all(len(cell.split()) <= 2 for cell in row)
        if "prompt" in names and (is_named or (is_regular and is_short)):
            below = [len(each) >= len(row) for _, each in filled[place + 1 :]]
            yield _Header(delimiter, number, names, place, "prompt" in typed, 2 * sum(below) > len(below))


def _column_name(typed: str) -> str:
    name = meaning_of(typed)
    return "id" if name == "custom_id" else name if name and name in _READ else typed


def _require_one_column(samples: dict[str, list[list[str]]], path: Path) -> None:
    for rows in samples.values():
        filled = [row for row in rows if "".join(row).strip()]
        for width, count in Counter(map(len, filled)).most_common(1):
            if width > 1 and 2 * count > len(filled):
                first = one_line(", ".join(next(row for row in filled if len(row) == width)), 80)
                raise Problem(f'{path} has {width} columns ({first}), and none is named "prompt".', _ADD_HEADER)


def _entry(number: int, names: Sequence[str], cells: Sequence[str], unused: tuple[str, ...]) -> PromptEntry:
    content: dict[str, Any] = {}
    error = ""
    for name, cell in zip(names, map(str.strip, cells), strict=False):
        if cell and name in ("id", "prompt", "system"):
            content[name] = cell
        elif cell and name in NUMBERS:
            content[name] = _number(name, cell)
            if content[name] is None:
                error = f'needs a plain number for "{name}", not {one_line(cell, 40)}'
    if "prompt" not in content:
        error = 'has nothing in the column "prompt"'
    if "".join(cells[len(names) :]).strip():
        error = "has more cells than the header: put its prompt in quotes"
    if error:  # A broken row is identified by all its cells, so that it never takes the answer of a row that is whole.
        return PromptEntry(number, json.dumps(cells), content, error)
    # A row with only a prompt gets the same identity as that prompt would on a line of JSON.
    known_by = content if len(content) > 1 else content["prompt"]
    return PromptEntry(number, json.dumps(known_by, ensure_ascii=False, sort_keys=True), content, unused_keys=unused)


def _number(name: str, cell: str) -> float | None:
    cell = re.sub(r"(?<=\d)[ '](?=\d{3}\b)", "", unicodedata.normalize("NFKC", cell))
    if name in WHOLE_NUMBERS:
        return int(found[1]) if (found := _WHOLE.fullmatch(cell)) else None
    return float(cell.replace(",", ".")) if len(cell) < 40 and _FRACTION.fullmatch(cell) else None
