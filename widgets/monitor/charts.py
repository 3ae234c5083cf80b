"""Draws the monitor's cards: the current activity, the speeds, the charts and the list of requests."""

from collections.abc import Callable, Sequence

from PySide6.QtWidgets import QBoxLayout

from elbowroom.app.common.units import size_text
from elbowroom.app.engine.reading import Phase, Reading
from elbowroom.app.planning.plan import Plan
from elbowroom.app.session.monitoring import figures
from elbowroom.app.session.monitoring.breakdown import context_breakdown
from elbowroom.app.session.monitoring.figures import Point, Timeline
from elbowroom.app.session.monitoring.wording import SpeedText
from elbowroom.widgets.common.chart import Chart, Series
from elbowroom.widgets.common.controls import Card, ProgressView
from elbowroom.widgets.common.layouts import column, row
from elbowroom.widgets.common.share_bar import Legend, ShareBar
from elbowroom.widgets.common.speed_figure import SpeedFigure
from elbowroom.widgets.common.table import Table
from elbowroom.widgets.common.text import Label, Line, explain, restyle

_FIGURE_WIDTH = 256


class ActivityCard(Card):
    """Shows what the loaded model is doing, and how full its context is."""

    def __init__(self) -> None:
        self.state, self.progress = Label(wrap=True), ProgressView()
        self.context, title = ShareBar(6, lambda tokens: f"{tokens:,.0f}"), Label("Context", "muted")
        explain(title, "The context is how much of a conversation the model can keep in mind, in tokens.")
        now = column(self.state, self.progress, spacing=0)
        super().__init__(row((now, 1), (row(title, (self.context, 1)), 1), spacing=48))
        self.body.setContentsMargins(18, 10, 18, 8)
        self.state.setMinimumHeight(34)  # as tall as the progress bar, so that nothing below jumps

    def set(self, plan: Plan, reading: Reading | None, now: float) -> None:
        reads = reading is not None and reading.phase is Phase.PREFILL
        self.progress.set(figures.prefill_progress(plan, reading, now) if reading and reads else None)
        self.state.setVisible(not reads)
        self.state.setText(figures.activity(reading))
        self.context.set(context_breakdown(plan, reading))


class RequestsCard(Card):
    def __init__(self) -> None:
        self.table = Table("Requests", figures.REQUEST_HEADINGS, 3, 8)
        key = Label("Yours and other programs'. Prompt, cached and answer are in tokens.", "small")
        super().__init__(Label("Requests", "heading"), self.table, key, spacing=4)
        self.hide()

    def set(self, timeline: Timeline) -> None:
        self.table.fill([figures.request_row(reading) for reading in reversed(timeline.requests.values())])
        self.setVisible(bool(timeline.requests))


class SpeedCard(Card):
    """Shows one speed, what limits it, and its chart, in which the prediction is a dashed line."""

    def __init__(self, phase: Phase) -> None:
        self._phase, self.figure, self.limit = phase, SpeedFigure(phase), Label(wrap=True)
        name = "Reading" if phase is Phase.PREFILL else "Writing"
        self.chart = Chart(
            f"{name} speed over time", lambda rate: f"{rate:,.7g}" if rate < 1e6 else f"{rate / 1e6:g} M"
        )
        explain(self.chart, "Tokens a second. The dashed line is the prediction.")
        self.figure.setFixedWidth(_FIGURE_WIDTH)
        self._top = row(column(self.figure, None, spacing=0), (self.chart, 1), spacing=0)
        super().__init__((self._top, 1), self.limit, spacing=4)
        self.body.setContentsMargins(18, 12, 18, 12)

    def stack(self, is_stacked: bool) -> None:
        self._top.setDirection(QBoxLayout.Direction.TopToBottom if is_stacked else QBoxLayout.Direction.LeftToRight)

    def set(self, speed: SpeedText, limit: str) -> None:
        self.figure.set(speed.value, speed.source, speed.is_rate)
        restyle(self.figure.value, "past", str(speed.is_past).lower())
        self.limit.setText(limit)
        self.limit.setVisible(bool(limit))

    def draw(self, timeline: Timeline, predicted: float | None, now: float) -> None:
        points = timeline.prefill if self._phase is Phase.PREFILL else timeline.decode
        recent = [each for each in points if now - each.time <= figures.SPAN]
        spans = [each for each in timeline.phases(now) if each.phase is self._phase]
        since = min((each.start for each in timeline.phases(now)), default=now)
        self.chart.set([Series(self._phase, recent, expected=predicted)], spans, since, now, None)


class ChartCard(Card):
    def __init__(self, title: str, unit: Callable[[float], str]) -> None:
        self.title, self.chart, self.legend = Line(title, "heading"), Chart(title, unit), Legend()
        super().__init__(self.title, (self.chart, 1), self.legend, spacing=6)

    def draw(self, series: Sequence[Series], timeline: Timeline, now: float, top: float | None = None) -> None:
        self.chart.set(series, timeline.phases(now), timeline.samples[0].time if timeline.samples else now, now, top)


class MemoryChart(ChartCard):
    def __init__(self) -> None:
        super().__init__("Memory over time", size_text)
        self.legend.set([("weights", "Model", ""), ("desktop", "All else", "")])

    def set(self, timeline: Timeline, now: float) -> None:
        if not (sample := timeline.sample):
            self.draw((), timeline, now, 1)
            return
        # After making room, the model may have moved from a card to RAM.
        pools = [(each.time, each.pool) for each in timeline.samples if each.pool.total == sample.pool.total]
        series = (
            Series("weights", [Point(time, each.desktop + each.engine) for time, each in pools], filled=True),
            Series("desktop", [Point(time, each.desktop) for time, each in pools], filled=True),
        )
        self.draw(series, timeline, now, sample.pool.total)
        self.title.setText(f"{sample.pool.name} over time")


class LoadChart(ChartCard):
    def __init__(self) -> None:
        super().__init__("Load", lambda share: f"{share:.0%}")

    def set(self, timeline: Timeline, now: float) -> None:
        gpu = [Point(each.time, each.gpu_load) for each in timeline.samples if each.gpu_load is not None]
        cpu = [Point(each.time, each.cpu_load) for each in timeline.samples]
        lines = [
            (kind, name, points)
            for kind, name, points in (("gpu_weights", "GPU", gpu), ("ram_weights", "CPU", cpu))
            if points
        ]
        self.draw([Series(kind, points) for kind, _, points in lines], timeline, now, 1)
        self.legend.set([(kind, name, f"{points[-1].value:.0%}") for kind, name, points in lines])
