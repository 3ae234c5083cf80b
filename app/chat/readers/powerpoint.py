"""Reads each slide's title, text, tables, charts and notes, with python-pptx."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pptx.oxml import parse_xml
from pptx.oxml.ns import qn
from pptx.package import Package
from pptx.shapes.group import GroupShape

from elbowroom.app.chat.readers.process import table_text

_DIAGRAM = "{http://schemas.openxmlformats.org/drawingml/2006/diagram}relIds"
_ALTERNATIVES = "{http://schemas.openxmlformats.org/markup-compatibility/2006}Choice"
_SAME_LINE = 180_000  # Shapes whose tops are within about this many EMU, or 5 mm, are read from left to right.


def read(path: Path) -> Iterator[str]:
    # pptx.Presentation would refuse a slide show or a template.
    deck: Any = Package.open(str(path)).main_document_part
    for number, slide in enumerate(deck.presentation.slides, 1):
        for choice in list(slide.element.iter(_ALTERNATIVES)):  # A shape with an equation is wrapped in one.
            for shape in choice.findall(qn("p:sp")):
                choice.getparent().addprevious(shape)
        title = slide.shapes.title
        texts = list(_texts(shape for shape in slide.shapes if shape != title))
        if slide.has_notes_slide and (notes := _notes(slide.notes_slide)):
            texts.append(f"Notes: {notes}")
        name = " ".join(title.text_frame.text.split()) if title is not None and title.has_text_frame else ""
        hidden = " (hidden)" if slide.element.get("show") in ("0", "false") else ""
        heading = f"## Slide {number}{hidden}" + (name and f": {name}")
        yield "\n\n".join([heading, *filter(None, texts)]) if name or any(texts) else ""


def _notes(page: Any) -> str:
    frame = page.notes_text_frame
    return str(frame.text).strip() if frame is not None else ""


def _texts(shapes: Iterable[Any]) -> Iterator[str]:
    for shape in sorted(shapes, key=lambda each: (round((each.top or 0) / _SAME_LINE), each.left or 0)):
        if shape.element.xpath("./*/p:cNvPr[@hidden='1' or @hidden='true']"):
            continue
        if isinstance(shape, GroupShape):
            yield from _texts(shape.shapes)
        elif shape.has_text_frame:
            lines = (("  " * each.level, _line(each._element)) for each in shape.text_frame.paragraphs)
            yield "\n".join(indent + line for indent, line in lines if line)
        elif getattr(shape, "has_table", False):
            yield table_text([cell.text * (not cell.is_spanned) for cell in row.cells] for row in shape.table.rows)
        elif getattr(shape, "has_chart", False):
            yield _chart_text(shape.chart.element)
        else:
            for diagram in shape.element.iter(_DIAGRAM):  # SmartArt keeps its words in a part of its own.
                words = parse_xml(shape.part.related_part(diagram.get(qn("r:dm"))).blob)
                yield "\n".join(filter(None, map(_line, words.iter(qn("a:p")))))


def _line(paragraph: Any) -> str:
    """Join a paragraph's runs, with those of its equations."""
    runs = paragraph.iter("{*}t", qn("a:br"))
    return "".join("\n" if each.tag == qn("a:br") else each.text or "" for each in runs).strip()


def _chart_text(chart: Any) -> str:
    """List the values that are saved with a chart. python-pptx has objects for only some kinds of chart."""
    rows = []
    for series in chart.iter(qn("c:ser")):
        name, labels, values = (
            {point.get("idx"): point.findtext(qn("c:v"), "") for point in series.xpath(path)}
            for path in ("c:tx//c:pt", "c:cat//c:pt | c:xVal//c:pt", "c:val//c:pt | c:yVal//c:pt")
        )
        rows.append([*name.values(), *(f"{labels.get(at, '')}: {value}".lstrip(": ") for at, value in values.items())])
    title = " ".join(map(_line, chart.xpath("c:chart/c:title//a:p")))
    return f"Chart: {title}".rstrip() + f"\n{table_text(rows)}"
