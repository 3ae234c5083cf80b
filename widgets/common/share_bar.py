"""Draws a bar that shows shares of a whole, and the legend that names their colours."""

from collections.abc import Callable, Sequence

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPainterPath, QPaintEvent, QPen, QResizeEvent
from PySide6.QtWidgets import QWidget

from elbowroom.app.common.text import one_line
from elbowroom.app.common.units import size_text
from elbowroom.app.session.monitoring.breakdown import Breakdown, Segment
from elbowroom.widgets.common.layouts import column
from elbowroom.widgets.common.theme import color

_DOT, _GAP, _LINE = 14, 14, 19
_LONGEST_NAME = 26


def shade(kind: str, repeat: int) -> QColor:
    """Return a lighter step of a kind's colour, so that neighbours of one kind, such as desktop programs, can be told
    apart.
    """
    shaded = color(kind)
    shaded.setAlphaF((1.0, 0.72, 0.5, 0.86, 0.6, 0.38)[repeat % 6])
    return shaded


class Legend(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.setStyleSheet("font-size: 12px")
        self._entries: list[tuple[str, str, str]] = []

    def set(self, entries: Sequence[tuple[str, str, str]]) -> None:
        """Show these entries, each of which is a colour's name, a label and a figure."""
        entries = [(kind, one_line(name, _LONGEST_NAME), figure) for kind, name, figure in entries]
        if entries == self._entries and entries:
            return
        self._entries = entries
        self.setAccessibleName(", ".join(f"{name} {figure}".strip() for _, name, figure in self._entries))
        self._fit()
        self.update()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._fit()

    def paintEvent(self, event: QPaintEvent) -> None:
        kinds = [kind for kind, _, _ in self._entries]
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            for index, ((kind, name, figure), (x, y)) in enumerate(zip(self._entries, self._positions(), strict=True)):
                painter.setPen(color("outline") if kind == "free" else Qt.PenStyle.NoPen)
                painter.setBrush(shade(kind, kinds[:index].count(kind)))
                painter.drawEllipse(QPointF(x + 5, y + _LINE / 2), 4.5, 4.5)
                baseline = y + (_LINE + self.fontMetrics().capHeight()) // 2
                painter.setPen(color("muted"))
                painter.drawText(x + _DOT, baseline, name)
                painter.setPen(color("text"))
                painter.drawText(x + _DOT + self.fontMetrics().horizontalAdvance(f"{name} "), baseline, figure)

    def _fit(self) -> None:
        self.setFixedHeight(max((y for _, y in self._positions()), default=0) + _LINE)

    def _positions(self) -> list[tuple[int, int]]:
        positions, x, y = [], 0, 0
        for _, name, figure in self._entries:
            width = _DOT + self.fontMetrics().horizontalAdvance(f"{name} {figure}")
            if x and x + width > self.width():
                x, y = 0, y + _LINE
            positions.append((x, y))
            x += width + _GAP
        return positions


class ShareBar(QWidget):
    def __init__(self, height: int = 16, unit: Callable[[float], str] = size_text) -> None:
        super().__init__()
        self._bar, self.legend, self._unit = _Bar(height), Legend(), unit
        self.setLayout(column(self._bar, self.legend, spacing=6))

    def set(self, breakdown: Breakdown) -> None:
        if (self._bar.segments, self._bar.capacity) != (breakdown.segments, breakdown.capacity):
            self._bar.segments, self._bar.capacity = breakdown.segments, breakdown.capacity
            self._bar.update()
        self.legend.set([(each.kind, each.label, self._unit(each.size)) for each in breakdown.segments])


class _Bar(QWidget):
    def __init__(self, height: int) -> None:
        super().__init__()
        self.setFixedHeight(height)
        self.segments: Sequence[Segment] = ()
        self.capacity = 0.0

    def paintEvent(self, event: QPaintEvent) -> None:
        total = sum(segment.size for segment in self.segments)
        scale = self.width() / (max(total, self.capacity) or 1)
        outline, kinds = QPainterPath(), [segment.kind for segment in self.segments]
        outline.addRoundedRect(QRectF(self.rect()), min(self.height() / 2, 6), min(self.height() / 2, 6))
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            left = 0.0
            for index, segment in enumerate(self.segments):
                piece, width = QPainterPath(), segment.size * scale
                piece.addRect(left, -1, max(width - 1.5, 1), self.height() + 2)
                painter.fillPath(outline.intersected(piece), shade(segment.kind, kinds[:index].count(segment.kind)))
                left += width
            if (total - self.capacity) * scale > 0.5:  # This marks what does not fit.
                painter.setPen(QPen(color("bad"), 2))
                painter.drawRoundedRect(QRectF(self.rect()).adjusted(self.capacity * scale, 1, -1, -1), 3, 3)
