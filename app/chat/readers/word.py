"""Reads a Word document as Markdown, with its tracked changes accepted.

python-docx opens the file. Its paragraphs leave out insertions, text boxes, notes and the numbers of lists, so the
elements are walked here. ECMA-376, part 1, chapter 17 describes them.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from string import ascii_letters
from typing import Any

from docx.opc.constants import RELATIONSHIP_TYPE
from docx.oxml.ns import qn
from docx.oxml.parser import parse_xml
from docx.package import Package

from elbowroom.app.chat.readers.process import table_text

Element = Any  # lxml has no types.
# A fallback repeats its text box for older programs.
_UNSEEN = {"del", "moveFrom", "Fallback", "pPr", "rPr", "sdtPr", "rt"}
_CHARACTERS = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
_NOTES = {"footnoteReference": "footnotes", "endnoteReference": "endnotes"}
_EQUATIONS = {"num": "({})/", "den": "({})", "sup": "^({})", "sub": "_({})", "rad": "√({})", "d": "({})"}
_EQUATIONS |= {"deg": "[root {}] "}
_AS_USUAL = " !#%&()+,-./0123456789:;<=>?[]°±"
# These fonts draw other signs in the places of Latin ones, so that "5 μm" is stored as "5 mm".
_SYMBOL_FONTS = {
    "Symbol": str.maketrans(
        f"{_AS_USUAL}{ascii_letters}¢£¥¬®²³´¶·¸¹º»ÖÞåò",  # noqa: RUF001
        f"{_AS_USUAL}αβχδεφγηιϕκλμνοπθρστυϖωξψζΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ′≤∞←→″≥×∂•÷≠≡≈√⇒∑∫",  # noqa: RUF001
    ),
    "Wingdings": str.maketrans("JL¨ßàèûüýþ", "☺☹☐←→→✗✓☒☑"),
}
_PRIVATE_PAGE = 0xF000  # Word often adds this to such a sign's code.
_ROMAN = {1000: "m", 900: "cm", 500: "d", 400: "cd", 100: "c", 90: "xc", 50: "l", 40: "xl", 10: "x", 9: "ix", 5: "v"}


def read(path: Path) -> Iterator[str]:
    yield _Document(Package.open(str(path)).main_document_part).text()


def _name(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def _find(element: Element, path: str) -> Element:
    return None if element is None else element.find("/".join(qn(f"w:{step}") for step in path.split("/")))


def _value(element: Element, path: str) -> str | None:
    return None if (found := _find(element, path)) is None else found.get(qn("w:val"), "true")


def _as_drawn(text: str, font: str | None) -> str:
    if not (signs := _SYMBOL_FONTS.get(font or "")):
        return text
    return text.translate(signs | {_PRIVATE_PAGE + code: sign for code, sign in signs.items()})


def _within(element: Element, *names: str) -> Iterator[Element]:
    """Yield the nearest elements of these names, looking through wrappers such as content controls."""
    for child in element:
        if _name(child) in names:
            yield child
        elif _name(child) not in _UNSEEN:
            yield from _within(child, *names)


class _Document:
    def __init__(self, part: Any) -> None:
        self._part = part
        self._styles = self._by_id("styles", "style", "styleId")
        self._lists = self._by_id("numbering", "num", "numId")
        self._definitions = self._by_id("numbering", "abstractNum", "abstractNumId")
        self._notes = {kind: self._by_id(kind, kind[:-1], "id") for kind in _NOTES.values()}
        self._cited: list[Element] = []
        self._counts: dict[str | None, dict[int, int]] = {}
        self._begun: set[tuple[str, int]] = set()

    def text(self) -> str:
        headers, footers = ([self._blocks(each) for each in self._related(kind)] for kind in ("header", "footer"))
        body = self._blocks(parse_xml(self._part.blob))
        notes = [f"[^{number}]: {self._blocks(note).strip()}" for number, note in enumerate(self._cited[:], 1)]
        # A footer that has only the page's number says nothing.
        margins = [[each for each in dict.fromkeys(texts) if not each.isdigit()] for texts in (headers, footers)]
        return "\n\n".join(filter(None, [*margins[0], body, *notes, *margins[1]]))

    def _related(self, kind: str) -> list[Element]:
        wanted, links = getattr(RELATIONSHIP_TYPE, kind.upper()), self._part.rels.values()
        return [parse_xml(each.target_part.blob) for each in links if each.reltype == wanted and not each.is_external]

    def _by_id(self, kind: str, tag: str, key: str) -> dict[str | None, Element]:
        return {each.get(qn(f"w:{key}")): each for root in self._related(kind) for each in root.findall(qn(f"w:{tag}"))}

    def _blocks(self, parent: Element) -> str:
        texts, carried = [], ""
        for block in _within(parent, "p", "tbl"):
            if _name(block) == "tbl":
                rows = (row for row in _within(block, "tr") if _find(row, "trPr/del") is None)
                texts += [carried, table_text(map(self._cells, rows))]
                carried = ""
                continue
            carried += self._inline(block)
            # A paragraph whose mark was deleted runs on into the next.
            if _find(block, "pPr/rPr/del") is None and _find(block, "pPr/rPr/moveFrom") is None:
                opening = self._opening(block)
                texts.append(carried.strip() and opening + carried.strip())
                carried = ""
        return "\n\n".join(filter(None, [*texts, carried]))

    def _cells(self, row: Element) -> list[str]:
        cells = [""] * int(_value(row, "trPr/gridBefore") or 0)
        for cell in _within(row, "tc"):
            cells += [self._blocks(cell), *[""] * (int(_value(cell, "tcPr/gridSpan") or 1) - 1)]
        return cells

    def _inline(self, element: Element) -> str:
        name = _name(element)
        if name in _UNSEEN or (name == "r" and _value(element, "rPr/vanish") in ("true", "1", "on")):
            return ""
        if name == "t":
            return element.text or ""
        if name in ("sym", "symEx"):  # Word stores an inserted symbol, and an emoji, by its code.
            sign = {key.rpartition("}")[2]: value for key, value in element.items()}
            return _as_drawn(chr(int(sign["char"], 16)), sign.get("font")) if sign.get("char") else ""
        if name == "naryPr":  # This holds the sign of a sum or a product. Without one, it is an integral.
            return next((each.get(qn("m:val"), "") for each in _within(element, "chr")), "∫")
        if name == "txbxContent":
            return f"\n{self._blocks(element)}\n"
        if name in _NOTES and (note := self._notes[_NOTES[name]].get(element.get(qn("w:id")))) is not None:
            self._cited.append(note)
            return f"[^{len(self._cited)}]"
        text = _CHARACTERS.get(name) or "".join(map(self._inline, element))
        if name == "r" and (fonts := _find(element, "rPr/rFonts")) is not None and _find(element, "t") is not None:
            text = _as_drawn(text, fonts.get(qn("w:ascii")))
        if name == "r" and text.isdigit() and _value(element, "rPr/vertAlign") == "superscript":
            return f"^{text}"  # Otherwise ten squared would read as 102.
        return text and _EQUATIONS.get(name, "{}").format(text)

    def _setting(self, paragraph: Element, path: str) -> str | None:
        """Return a paragraph's own setting, or else that of the nearest style that it is based on."""
        holder, style = paragraph, _value(paragraph, "pPr/pStyle")
        for _ in range(len(self._styles) + 1):
            if holder is None or (value := _value(holder, path)) is not None:
                return None if holder is None else value
            holder = self._styles.get(style)
            style = _value(holder, "basedOn")
        return None

    def _opening(self, paragraph: Element) -> str:
        # The names of the built-in styles are stored in English, whatever the language of Word.
        style = (self._setting(paragraph, "name") or "").lower()
        named = re.fullmatch(r"heading (\d)", style)
        depth = int(named[1]) if named else int(self._setting(paragraph, "pPr/outlineLvl") or 9) + 1
        heading = "# " if style == "title" else f"{'#' * min(depth, 6)} " if depth < 10 else ""
        level = int(self._setting(paragraph, "pPr/numPr/ilvl") or 0)
        label = self._label(self._setting(paragraph, "pPr/numPr/numId") or "0", level)
        return (heading or ("  " * level if label else "")) + (label and f"{label} ")

    def _label(self, list_id: str, level: int) -> str:
        """Count an item of a list, and return its bullet or number as Word shows it."""
        if (listed := self._lists.get(list_id)) is None:
            return ""
        shared = _value(listed, "abstractNumId")
        overrides = {int(each.get(qn("w:ilvl"))): each for each in _within(listed, "lvlOverride")}
        defined = [*_within(self._definitions.get(shared, ()), "lvl"), *_within(listed, "lvl")]
        levels = {int(each.get(qn("w:ilvl"))): each for each in defined}
        if _value(levels.get(level), "numFmt") == "bullet" or level not in levels:
            return "-"

        def start(at: int) -> int:
            return int(_value(overrides.get(at), "startOverride") or _value(levels.get(at), "start") or 1)

        counts = {at: count for at, count in self._counts.get(shared, {}).items() if at <= level}
        restarts = (list_id, level) not in self._begun and _value(overrides.get(level), "startOverride")
        counts[level] = counts[level] + 1 if level in counts and not restarts else start(level)
        self._counts[shared] = counts
        self._begun.add((list_id, level))

        def number(place: re.Match[str]) -> str:
            at = int(place[1]) - 1
            return _numeral(counts.setdefault(at, start(at)), _value(levels.get(at), "numFmt") or "")

        return re.sub(r"%(\d)", number, _value(levels[level], "lvlText") or "")


def _numeral(number: int, form: str) -> str:
    text = "" if form == "none" else str(number)
    if form.endswith("Letter"):
        text = chr(ord("a") + (number - 1) % 26) * ((number + 25) // 26)
    elif form.endswith("Roman"):
        text = ""
        for worth, letters in (_ROMAN | {4: "iv", 1: "i"}).items():
            times, number = divmod(number, worth)
            text += letters * times
    return text.upper() if form.startswith("upper") else text
