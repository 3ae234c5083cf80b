"""Shows each model's speeds by day, to answer "Was it faster yesterday?"."""

import math
from collections.abc import Sequence

from PySide6.QtCore import QPointF, QRectF, Qt, QTimer
from PySide6.QtGui import QHideEvent, QMouseEvent, QPainter, QPaintEvent, QPen, QShowEvent
from PySide6.QtWidgets import QComboBox, QWidget

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import rate_text
from elbowroom.app.history.wording import NO_HISTORY, DayView, HistoryReader, ModelHistoryView, model_to_show
from elbowroom.widgets.common.controls import Banner, Card, button, drop_down
from elbowroom.widgets.common.layouts import row
from elbowroom.widgets.common.text import Label, explain
from elbowroom.widgets.common.theme import color
from elbowroom.widgets.common.worker import Worker
from elbowroom.widgets.supervisor_link import SupervisorLink

_AXIS_WIDTH, _MARKS, _TITLE, _BARS, _DATES = 44, 18, 38, 58, 20
_WIDEST_BAR = 44
_CENTRE = Qt.AlignmentFlag.AlignCenter
_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter

_REFRESH_MS = 2000  # requests are written in the background, by other instances too


class DayChart(QWidget):
    """Draws both speeds by day. Each has its own scale, since reading is often a hundred times faster."""

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Speed by day")
        self.setStyleSheet("font-size: 11px")
        self.setMouseTracking(True)
        self.set((), writes=True)

    def set(self, days: Sequence[DayView], writes: bool) -> None:
        self.days = days
        writing = [("Writing, tokens/s", "decode", [day.writing for day in days])] if writes else []
        self.panels = [*writing, ("Reading, tokens/s", "prefill", [day.reading for day in days])]
        self.setFixedHeight(len(self.panels) * (_TITLE + _BARS) + _DATES + _MARKS + 4)
        self.setAccessibleDescription(" ".join(day.summary for day in reversed(days)))
        self.update()

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self.days:
            index = int((event.position().x() - _AXIS_WIDTH) / self._step)
            day = self.days[min(max(index, 0), len(self.days) - 1)]
            explain(self, f"{day.summary} Changed: {day.changes}" if day.changes else day.summary)

    def paintEvent(self, event: QPaintEvent) -> None:
        if not self.days:
            return
        with QPainter(self) as painter:
            for place, panel in enumerate(self.panels):
                self._draw_panel(painter, place, *panel)
            self._draw_marks(painter, len(self.panels) * (_TITLE + _BARS) + 3)
            self._draw_dates(painter)

    @property
    def _step(self) -> float:
        return max(self.width() - _AXIS_WIDTH - 4, 1) / len(self.days)

    def _x(self, index: int) -> float:
        return _AXIS_WIDTH + (index + 0.5) * self._step

    def _draw_panel(self, painter: QPainter, place: int, title: str, kind: str, speeds: list[float | None]) -> None:
        start = place * (_TITLE + _BARS)
        floor, top = start + _TITLE + _BARS, _round_up(max(filter(None, speeds), default=1))
        painter.setPen(color("muted"))
        painter.drawText(QRectF(0, start + 8, self.width(), 16), Qt.AlignmentFlag.AlignVCenter, title)
        widest = max((self.fontMetrics().horizontalAdvance(rate_text(each)) for each in speeds if each), default=0)
        # The figures go on the bars, where the scale's line would strike them through.
        has_figures = widest + 6 <= self._step
        for y, tick in ((floor, "0"), (floor - _BARS, f"{top:,.7g}"))[: 1 if has_figures else 2]:
            painter.setPen(color("border"))
            painter.drawLine(_AXIS_WIDTH, y, self.width() - 4, y)
            painter.setPen(color("muted"))
            painter.drawText(QRectF(0, y - 8, _AXIS_WIDTH - 6, 16), _RIGHT, tick)
        width = round(min(self._step * 0.7, _WIDEST_BAR))
        painter.setPen(color("text"))
        for index, speed in enumerate(speeds):
            if speed:
                height, x = max(round(_BARS * speed / top), 2), self._x(index)
                painter.fillRect(round(x - width / 2), floor - height, width, height, color(kind))
                if has_figures:
                    painter.drawText(QRectF(x - 40, floor - height - 14, 80, 14), _CENTRE, rate_text(speed))

    def _draw_marks(self, painter: QPainter, top: float) -> None:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        is_wide_enough = self._step >= _MARKS - 2
        marked = [index for index, day in enumerate(self.days) if day.changes]
        for index in marked:
            centre = QPointF(self._x(index), top + _MARKS / 2)
            is_crowded = not is_wide_enough and (index - 1 in marked or index + 1 in marked)
            painter.setPen(QPen(color("warning"), 1))
            painter.setBrush(color("warning" if is_crowded else "warning_soft"))
            painter.drawEllipse(centre, *((3, 3) if is_crowded else (7.5, 7.5)))
            if not is_crowded:
                painter.drawText(QRectF(centre.x() - 8, top, 16, _MARKS), _CENTRE, str(self.days[index].mark))

    def _draw_dates(self, painter: QPainter) -> None:
        """Draw the dates from the newest back, leaving out those that would touch a neighbour."""
        painter.setPen(color("muted"))
        taken_from = math.inf
        for index, day in reversed(list(enumerate(self.days))):
            width = self.fontMetrics().horizontalAdvance(day.label) + 2
            left = min(self._x(index) - width / 2, self.width() - width)
            if left + width + 10 <= taken_from:
                painter.drawText(QRectF(left, self.height() - _DATES, width, _DATES), _CENTRE, day.label)
                taken_from = left


def _round_up(value: float) -> float:
    power = 10.0 ** math.floor(math.log10(value))
    return next(step * power for step in (1, 1.5, 2, 3, 4, 5, 6, 8, 10, 20) if step * power >= value)


class HistoryCard(Card):
    """Shows the history, which it reads only while it is visible."""

    def __init__(self, link: SupervisorLink) -> None:
        self.picker = drop_down("Model whose history is shown", {}, self._on_pick)
        self.clear_button = button("Clear…", self._ask, "quiet", "Clear the history")
        self.confirm_button = button("Clear", self._clear, name="Yes, clear the history")
        self.keep_button = button("Keep", self._end_question, name="Keep the history")
        self.question, self.problem = Banner(self.confirm_button, self.keep_button), Banner()
        self.headline, self.changes = Label("Reading the history…", wrap=True), Label(role="small", wrap=True)
        self.chart = DayChart()
        top = row(Label("History", "heading"), (self.picker, 100), None, self.clear_button)
        super().__init__(top, self.question, self.problem, self.headline, self.chart, self.changes, None, spacing=8)
        # A long name must not widen the page.
        self.picker.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.picker.setMaximumWidth(380)
        self._link, self._reader = link, HistoryReader(link.client.home)
        self._models: Sequence[ModelHistoryView] = ()
        self._chosen: str | None = None
        self._loading = Worker(self, self._on_loaded, self._on_failure)
        self._clearing = Worker(self, self._on_loaded, self.problem.report)
        self._refresh = QTimer(self, interval=_REFRESH_MS)
        self._refresh.timeout.connect(self._load)
        link.status_changed.connect(self._draw)
        self._draw()

    def showEvent(self, event: QShowEvent) -> None:
        self._load()
        self._refresh.start()

    def hideEvent(self, event: QHideEvent) -> None:
        self._refresh.stop()
        self._loading.cancel()
        self.question.say("")

    def _load(self) -> None:
        if not self._clearing.busy:
            self._loading.follow(self._reader.models)

    def _on_loaded(self, models: Sequence[ModelHistoryView]) -> None:
        if not models:
            self.headline.setText(NO_HISTORY)
        elif models != self._models:  # the news of a damaged file stays until there is a new history
            self.problem.report(None)
        if [(each.key, each.name) for each in models] != [(each.key, each.name) for each in self._models]:
            self.picker.clear()
            for model in models:
                self.picker.addItem(model.name, model.key)
        if models != self._models:
            self._models = models
            self._draw()

    def _on_failure(self, problem: Problem) -> None:
        self._on_loaded(())
        self.headline.setText("")
        self.problem.report(problem)

    def _on_pick(self) -> None:
        self._chosen = self.picker.currentData()
        self._draw()

    def _draw(self) -> None:
        for widget in (self.picker, self.clear_button, self.chart, self.changes):
            widget.setVisible(bool(self._models))
        if self._models:
            model = model_to_show(self._models, self._chosen, self._link.status.plan)
            self.picker.setCurrentIndex(self.picker.findData(model.key))
            self.headline.setText(model.headline)
            self.chart.set(model.days, model.writes)
            self.changes.setText(model.changes)

    def _ask(self) -> None:
        self.question.say("Clear the history of every model? This cannot be undone.")
        self.keep_button.setFocus(Qt.FocusReason.OtherFocusReason)

    def _end_question(self) -> None:
        self.clear_button.setFocus(Qt.FocusReason.OtherFocusReason)
        self.question.say("")

    def _clear(self) -> None:
        def work(job: Job) -> list[ModelHistoryView]:
            self._reader.clear()
            return self._reader.models(job)

        self._end_question()
        self._loading.cancel()
        self._clearing.run(work)
