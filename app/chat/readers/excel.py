"""Reads the visible sheets of a workbook as tables, with openpyxl. Formulas are not calculated."""

import re
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from openpyxl import load_workbook
from openpyxl.utils.escape import unescape

from elbowroom.app.chat.readers.process import MOST_CELLS, Unreadable, table_text

# A number format has quoted text, escaped characters, paddings, brackets, and the places for digits.
_TOKEN = re.compile(r'"[^"]*"|\\.|[_*].|\[[^\]]*\]|[#0?.,]*[#0?][#0?.,]*|.')


def read(path: Path) -> Iterator[str]:
    with ZipFile(path) as archive:
        sheets = [archive.read(name) for name in archive.namelist() if re.search(r"sheets/[^/]+\.xml$", name)]
    # Counting takes a moment, where parsing a million rows would take a minute.
    if sum(each.count(end) for each in sheets for end in (b"</v>", b"</is>", b"</x:v>")) > MOST_CELLS:
        raise Unreadable("cells")
    has_formulas = any(b"</f>" in each or b":f>" in each for each in sheets)
    del sheets
    with path.open("rb") as first, path.open("rb") as second:  # Given a path, openpyxl would judge it by its suffix.
        values = load_workbook(first, read_only=True, data_only=True, keep_links=False)
        formulas = load_workbook(second, read_only=True, keep_links=False) if has_formulas else None
        for sheet in values.worksheets:
            if sheet.sheet_state == "visible":
                table = _table(sheet, formulas[sheet.title] if formulas else None)
                yield table and f"## Sheet: {sheet.title}\n\n{table}"


def _table(values: Any, formulas: Any) -> str:
    for sheet in filter(None, (values, formulas)):
        sheet.reset_dimensions()  # Some programs state a size that is too small.
    pairs = zip(values.rows, formulas.rows, strict=True) if formulas else ((row, row) for row in values.rows)
    rows = []
    for shown, written in pairs:
        if row := {at: text for at, cell in enumerate(shown) if (text := _cell_text(cell, written[at]))}:
            rows.append(row)
    columns = sorted({at for row in rows for at in row})
    return table_text([row.get(at, "") for at in columns] for row in rows)


def _cell_text(cell: Any, written: Any) -> str:
    match value := cell.value:
        case None:  # A formula whose saved value is an empty text has the type "str".
            is_unsaved = written.data_type == "f" and cell.data_type != "str"
            return str(getattr(written.value, "text", written.value)) if is_unsaved else ""
        case bool():
            return str(value).upper()
        case datetime() if not re.search("[hs]", re.sub(r'"[^"]*"|\[[^\]]*\]|\\.', "", cell.number_format.lower())):
            return value.date().isoformat()
        case datetime():
            return value.isoformat(" ", "seconds" if value.second else "minutes")
        case time():
            return value.isoformat("seconds" if value.second else "minutes")
        case date():
            return value.isoformat()
        case timedelta():
            minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
            return f"{'-' * (value.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        case int() | float():
            return number_text(value, cell.number_format)
    return unescape(str(value)).strip()


def number_text(value: float, number_format: str) -> str:
    """Write a number with its format's decimals, percent sign and currency. Any rarer format gives the plain number."""
    plain, sections = f"{value:.15g}" if isinstance(value, float) else str(value), number_format.split(";")
    own_sign = value < 0 and len(sections) > 1
    tokens = _TOKEN.findall(sections[own_sign])
    places = [each for each in tokens if each[0] in "#0?.," and each.strip(".,")]
    if len(places) != 1 or places[0].endswith(",") or re.search(r"\[[<>=]", number_format):
        return plain
    whole, _, fraction = places[0].partition(".")
    size = abs(Decimal(plain)) * 100 ** tokens.count("%")
    size = size.quantize(Decimal(10) ** -len(fraction), ROUND_HALF_UP, Context(prec=400))
    before, _, after = format(size, ",f" if "," in whole else "f").partition(".")
    digits = f"{before.zfill(whole.count('0'))}.{after.rstrip('0').ljust(fraction.count('0'), '0')}".rstrip(".")
    text = "".join(digits if each == places[0] else _literal(each) for each in tokens).strip()
    # A format may mark a loss only by its colour.
    return f"-{text}" if value < 0 and not (own_sign and re.search(r"[-(]", text)) else text


def _literal(token: str) -> str:
    if token.startswith("[$"):
        return token[2:-1].partition("-")[0]
    return "" if token[0] in "[_*" else token[1:] if token[0] == "\\" else token.strip('"')
