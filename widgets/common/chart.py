"""Draws a chart over time, shaded by phase.

It is painted by hand, since a plotting library would double the app's memory.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QPen, QPolygonF
from PySide6.QtWidgets import QWidget

from elbowroom.app.session.monitoring.figures import SPAN, Point, Span
from elbowroom.widgets.common.theme import color

_AXIS_WIDTH, _AXIS_HEIGHT = 58, 18
_SPANS = (30.0, 60.0, SPAN)


@dataclass(frozen=True)
class Series:
    kind: str  # its colour
    points: Sequence[Point]
    filled: bool = False
    expected: float | None = None  # drawn as a dashed line


class Chart(QWidget):
    def __init__(self, name: str, unit: Callable[[float], str]) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.setStyleSheet("font-size: 11px")
        self.setMinimumHeight(112)
        self.series: Sequence[Series] = ()
        self._unit = unit
        self._phases: Sequence[Span] = ()
        self._now, self._span = 0.0, _SPANS[0]
        self._ticks: list[float] = [0, 1]

    def set(
        self, series: Sequence[Series], phases: Sequence[Span], since: float, now: float, top: float | None
    ) -> None:
        """Show these series. Without a `top`, the scale ends at a round number above them."""
        self.series, self._phases, self._now = series, phases, now
        self._span = next((span for span in _SPANS if now - since <= span), SPAN)
        top = top or _round_top(series)
        self._ticks = [0, top / 2, top]
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        area = QRectF(self.rect()).adjusted(_AXIS_WIDTH, 7, -4, -_AXIS_HEIGHT)
        with QPainter(self) as painter:
            self._draw_axes(painter, area)
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setClipRect(area.adjusted(0, -4, 4, 4))
            for series in self.series:
                self._draw_series(painter, area, series)
            for span in self._phases:
                left, right = self._x(area, span.start), self._x(area, span.end)
                painter.fillRect(QRectF(left, area.top(), right - left, area.height()), _faded(span.phase, 0.12))

    def _draw_axes(self, painter: QPainter, area: QRectF) -> None:
        right = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
        for tick in self._ticks if self.series else [0]:
            y = round(self._y(area, tick))
            painter.setPen(color("border"))
            painter.drawLine(QPointF(area.left(), y), QPointF(area.right(), y))
            painter.setPen(color("muted"))
            painter.drawText(QRectF(0, y - 8, _AXIS_WIDTH - 6, 16), right, self._unit(tick) if tick else "0")
        below = QRectF(area.left(), area.bottom() + 3, area.width(), _AXIS_HEIGHT - 3)
        painter.drawText(below, Qt.AlignmentFlag.AlignVCenter, f"{self._span:.0f} s ago")
        painter.drawText(below, right, "now")

    def _draw_series(self, painter: QPainter, area: QRectF, series: Series) -> None:
        if series.expected:
            y = self._y(area, series.expected)
            painter.setPen(QPen(_faded(series.kind, 0.7), 1, Qt.PenStyle.DashLine))
            painter.drawLine(QPointF(area.left(), y), QPointF(area.right(), y))
        for _, run in groupby(sorted(series.points, key=lambda point: point.run), lambda point: point.run):
            line = [QPointF(self._x(area, point.time), self._y(area, point.value)) for point in run]
            painter.setBrush(color(series.kind))
            if series.filled:
                painter.setPen(Qt.PenStyle.NoPen)
                floor = [QPointF(line[-1].x(), area.bottom()), QPointF(line[0].x(), area.bottom())]
                painter.drawPolygon(QPolygonF([*line, *floor]))
            else:
                painter.setPen(QPen(color(series.kind), 2, j=Qt.PenJoinStyle.RoundJoin))
                painter.drawPolyline(line)
                painter.drawEllipse(line[-1], 2, 2)

    def _x(self, area: QRectF, time: float) -> float:
        return area.right() - area.width() * (self._now - time) / self._span

    def _y(self, area: QRectF, value: float) -> float:
        return area.bottom() - area.height() * min(value / self._ticks[-1], 1)


def _round_top(series: Sequence[Series]) -> float:
    values = [value for each in series for value in (each.expected, *(point.value for point in each.points)) if value]
    most = 1.05 * max(values, default=1)
    decade = 10.0 ** math.floor(math.log10(most))
    return next((step * decade for step in (1, 2, 3, 4, 6, 8) if step * decade >= most), 10 * decade)


def _faded(kind: str, opacity: float) -> QColor:
    faded = color(kind)
    faded.setAlphaF(opacity)
    return faded
