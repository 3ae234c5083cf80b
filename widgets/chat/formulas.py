"""Has formulas set off the UI thread, and draws them among the words of a text."""

import math
import time
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from functools import cache, partial
from html import unescape
from itertools import chain, zip_longest
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from PySide6.QtCore import QObject, QPointF, QRect, QRectF, QSizeF, Qt, Signal
from PySide6.QtGui import (
    QColor,
    QFont,
    QFontMetrics,
    QPainter,
    QPixmap,
    QPixmapCache,
    QPyTextObject,
    QTextCharFormat,
    QTextCursor,
    QTextDocument,
    QTextDocumentFragment,
    QTextFormat,
    QTextLength,
    QTextTable,
)
from PySide6.QtWidgets import QApplication, QTextEdit

from elbowroom.app.chat.formulas import is_display
from elbowroom.app.chat.markdown import FORMULA, GrowingMarkdown, formulas_in
from elbowroom.app.common.jobs import Job
from elbowroom.widgets.common.theme import color
from elbowroom.widgets.common.worker import Worker

if TYPE_CHECKING:
    from elbowroom.app.chat.typesetting import Drawing

Drawings = dict[str, "Drawing | None"]  # by source, with None for a formula that cannot be set

CACHE_BYTES = 4 << 20
MOST_FORMULAS = 400  # in one paragraph, list or table. Any more show as their source.
_BATCH_SECONDS = 0.04  # What has been set is handed over this often.
_SIZE = 1.15  # The maths font's letters are smaller than the text's, at the same size.
_LEAST_SHRINK = 0.75
_CELL_PADDING, _NARROWEST_COLUMN = 16, 90  # pixels
_OBJECT = "\ufffc"
_FORMULA_TYPE = QTextFormat.ObjectTypes.UserObject.value + 1
_SOURCE, _SVG, _WIDTH, _ASCENT, _DESCENT, _RESERVED = (QTextFormat.Property.UserProperty.value + n for n in range(6))


class Typesetter(QObject):
    """Sets what the texts in sight are waiting for, and then what will soon be scrolled to."""

    finished = Signal(object)  # Drawings

    def __init__(self, parent: QObject | None) -> None:
        super().__init__(parent)
        self.worker = Worker(self, self._on_finished, self._on_failed)
        self.cached_bytes = 0
        self._cache: OrderedDict[str, Drawing | None] = OrderedDict()
        self._wanted: WeakKeyDictionary[QObject, list[str]] = WeakKeyDictionary()
        self._nearby: Sequence[str] = ()
        self._unread: list[str] = []
        self._soon: list[str] = []
        self._batch: list[str] = []

    def ask(self, asker: QObject, sources: list[str], known: Drawings) -> Drawings:
        """Return the drawings that exist, and start on the others, in place of what `asker` wanted before."""
        for source in self._cache.keys() & sources:
            self._cache.move_to_end(source)
        drawings = {each: known[each] for each in sources if each in known}
        drawings |= {each: self._cache[each] for each in sources if each in self._cache}
        self._wanted.pop(asker, None)
        if missing := [each for each in sources if each not in drawings]:
            self._wanted[asker] = missing
            self._work()
        return drawings

    def prepare(self, answers: Sequence[str]) -> None:
        """Set these answers' formulas when there is nothing else to do, so that they scroll into sight whole."""
        if answers != self._nearby:
            self._nearby, self._unread, self._soon = answers, list(answers), []
            self._work()

    def _work(self) -> None:
        if self.worker.busy:
            return
        wanted = [each for sources in self._wanted.values() for each in sources]
        self._soon = [each for each in self._soon if each not in self._cache]
        self._batch = list(dict.fromkeys(wanted or self._soon))
        if self._batch:
            self.worker.run(partial(_set_some, self._batch))
        elif self._unread:
            self.worker.run(partial(_find_formulas, self._unread.pop(0)))

    def _on_finished(self, result: Drawings | list[str]) -> None:
        if isinstance(result, list):
            self._soon = result
        else:
            self._keep(result)
            self._soon = [each for each in self._soon if each not in result]
            for sources in self._wanted.values():
                sources[:] = [each for each in sources if each not in result]
            self.finished.emit(result)
        self._work()

    def _on_failed(self) -> None:
        self._on_finished(dict.fromkeys(self._batch))

    def _keep(self, drawings: Drawings) -> None:
        for source, drawing in drawings.items():
            self.cached_bytes += 0 if source in self._cache else _weight(source, drawing)
            self._cache[source] = drawing
        while self.cached_bytes > CACHE_BYTES:
            self.cached_bytes -= _weight(*self._cache.popitem(last=False))


@cache
def typesetter() -> Typesetter:
    return Typesetter(QApplication.instance())


def _weight(source: str, drawing: "Drawing | None") -> int:
    return 400 + len(source) + (len(drawing.packed) if drawing else 0)


def _find_formulas(answer: str, job: Job) -> list[str]:
    parts = GrowingMarkdown().parts(answer)
    return [source for part in parts if part.language is None for source in formulas_in(part.content)][:MOST_FORMULAS]


def _set_some(sources: list[str], job: Job) -> Drawings:
    from elbowroom.app.chat.typesetting import typeset

    drawings, end = {}, time.monotonic() + _BATCH_SECONDS
    for source in sources:
        drawings[source] = typeset(source)
        if time.monotonic() > end:
            break
    return drawings


def set_html(text: QTextEdit, html: str, drawings: Drawings) -> None:
    """Show an answer's HTML. A formula that is not in `drawings` yet is a gap of about its size.

    Qt gives a screen reader no text for a formula, so the description repeats the words with each one's source.
    """
    sources: list[str] = []
    pieces = FORMULA.split(html)
    for index in range(1, len(pieces), 2):
        if index < 2 * MOST_FORMULAS and drawings.get(source := unescape(pieces[index]), True):
            sources.append(source)
            pieces[index] = _OBJECT
        else:
            pieces[index] = f'<code style="white-space: pre-wrap">{pieces[index].replace(chr(10), "<br>")}</code>'
    text.setHtml("".join(pieces))
    words = text.toPlainText().split(_OBJECT) if sources else []
    text.setAccessibleDescription("".join(chain.from_iterable(zip_longest(words, sources, fillvalue=""))))
    if not sources:
        return
    document = text.document()
    document.documentLayout().registerHandler(_FORMULA_TYPE, _painter())
    edit = QTextCursor(document)
    edit.beginEditBlock()
    for source, place in zip(sources, _objects(document), strict=False):
        place.setCharFormat(_format(place.charFormat(), document.defaultFont(), source, drawings.get(source)))
    edit.endEditBlock()


def fit_tables(document: QTextDocument, width: int) -> None:
    """Give each column of a crowded table the width of its formulas. Qt would let them run into the next one."""
    needs: dict[QTextTable, list[float]] = {}
    for place in _objects(document):
        if table := place.currentTable():
            columns, column = needs.setdefault(table, [0] * table.columns()), table.cellAt(place).column()
            columns[column] = max(columns[column], place.charFormat().doubleProperty(_WIDTH) + _CELL_PADDING)
    for table, columns in needs.items():
        style, lengths = table.format(), []
        if max(columns) * len(columns) > width:  # Otherwise an even share is enough for any formula.
            columns = [max(each, _NARROWEST_COLUMN) for each in columns]
            extra = max(width - 4 - sum(columns), 0) / len(columns)
            lengths = [QTextLength(QTextLength.Type.FixedLength, each + extra) for each in columns]
        if lengths != style.columnWidthConstraints():
            style.setColumnWidthConstraints(lengths)
            style.setWidth(sum(each.rawValue() for each in lengths) + 2 if lengths else QTextLength())
            table.setFormat(style)


def as_source(selection: QTextDocumentFragment) -> QTextDocument:
    """Return a selection with each formula's source in its place."""
    document = QTextDocument()
    QTextCursor(document).insertFragment(selection)
    for place in _objects(document):
        place.insertText(place.charFormat().stringProperty(_SOURCE), QTextCharFormat())
    return document


def _objects(document: QTextDocument) -> Iterator[QTextCursor]:
    place = QTextCursor(document)
    while not (place := document.find(_OBJECT, place, QTextDocument.FindFlag.FindCaseSensitively)).isNull():
        yield place


def _format(around: QTextCharFormat, font: QFont, source: str, drawing: "Drawing | None") -> QTextCharFormat:
    heading = {1: 1.2, 2: 1.5}.get(around.intProperty(QTextFormat.Property.FontSizeAdjustment), 1)
    em = font.pixelSize() * _SIZE * heading
    if drawing:
        lengths = drawing.width, drawing.ascent, drawing.descent
        around.setProperty(_SVG, drawing.svg)
    else:
        lengths = min(len(source) / 4, 12), *((1.4, 0.8) if is_display(source) else (0.7, 0.2))
    for name, length in zip((_WIDTH, _ASCENT, _DESCENT), lengths, strict=True):
        around.setProperty(name, float(length * em))
    # Qt lets an object hang below the baseline by its font's descent and by nothing else, so the font is sized for it.
    font, descent = _font_that_descends(font.family(), 0 if lengths[2] > 4 else math.ceil(lengths[2] * em))
    around.clearProperty(QTextFormat.Property.FontSizeAdjustment)
    around.setFont(font)
    around.setProperty(_RESERVED, descent)
    around.setProperty(_SOURCE, source)
    around.setObjectType(_FORMULA_TYPE)
    around.setVerticalAlignment(QTextCharFormat.VerticalAlignment.AlignBaseline)
    return around


@cache
def _font_that_descends(family: str, pixels: int) -> tuple[QFont, int]:
    font = QFont(family)
    font.setPixelSize(100)
    # Few sizes are used, since Qt keeps a font engine for each.
    font.setPixelSize(max(math.ceil((pixels + pixels % 2) * 100 / max(QFontMetrics(font).descent(), 10)), 8))
    return font, QFontMetrics(font).descent()


class _Painter(QPyTextObject):
    def intrinsicSize(self, document: QTextDocument, position: int, style: QTextFormat) -> QSizeF:
        width, ascent, descent = map(style.doubleProperty, (_WIDTH, _ASCENT, _DESCENT))
        shrink = 1.0
        if 2 * width > (room := document.textWidth()) > 0:
            block = document.findBlock(position)
            indents = block.blockFormat().indent() + (block.textList().format().indent() if block.textList() else 0)
            room -= indents * document.indentWidth() + block.blockFormat().leftMargin() + 8
            shrink = room / width if _LEAST_SHRINK * width <= room < width else 1.0
        return QSizeF(width * shrink, math.ceil(ascent * shrink + max(descent * shrink, style.intProperty(_RESERVED))))

    def drawObject(
        self, painter: QPainter, place: QRectF | QRect, document: QTextDocument, position: int, style: QTextFormat
    ) -> None:
        if not style.hasProperty(_SVG):
            return
        ratio, shrink = painter.device().devicePixelRatio(), place.width() / style.doubleProperty(_WIDTH)
        ascent, descent = style.doubleProperty(_ASCENT) * shrink, style.doubleProperty(_DESCENT) * shrink
        ink = style.foreground().color() if style.hasProperty(QTextFormat.Property.ForegroundBrush) else color("text")
        # The baseline lies on a whole pixel of the screen, and so does the picture.
        above = math.ceil(ascent * ratio)
        box = QRectF(0, above - ascent * ratio, place.width() * ratio, (ascent + descent) * ratio)
        key = f"{style.stringProperty(_SOURCE)} {ink.name()} {box.width():.1f} {ratio}"
        if not QPixmapCache.find(key, picture := QPixmap()):
            picture = _picture(style.stringProperty(_SVG), ink, box)
            picture.setDevicePixelRatio(ratio)
            QPixmapCache.insert(key, picture)
        baseline = place.bottom() - max(descent, style.intProperty(_RESERVED))
        painter.drawPixmap(QPointF(place.left(), baseline - above / ratio), picture)


@cache
def _painter() -> _Painter:
    return _Painter(QApplication.instance())


def _picture(svg: str, ink: QColor, box: QRectF) -> QPixmap:
    from PySide6.QtSvg import QSvgRenderer

    from elbowroom.app.chat.typesetting import INK

    picture = QPixmap(math.ceil(box.right()), math.ceil(box.bottom()))
    picture.fill(Qt.GlobalColor.transparent)
    with QPainter(picture) as painter:
        QSvgRenderer(svg.replace(INK, ink.name()).encode()).render(painter, box)
    return picture
