"""Draws the monitor's cards: the current activity, the speeds, the charts and the list of requests."""

from collections.abc import Callable, Sequence

from PySide6.QtCore import Qt

from elbowroom.app.common.units import rate_text, size_text
from elbowroom.app.diagnosis.speeds import Comparison
from elbowroom.app.engine.reading import Phase, Reading
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.wording.limits import Explanation
from elbowroom.app.session.monitoring import figures
from elbowroom.app.session.monitoring.breakdown import context_breakdown, merged, owner_breakdowns
from elbowroom.app.session.monitoring.figures import Point, Timeline
from elbowroom.app.session.status import State
from elbowroom.widgets.common.chart import Chart, Series
from elbowroom.widgets.common.controls import Card, ProgressView
from elbowroom.widgets.common.layouts import column, row
from elbowroom.widgets.common.share_bar import Legend, ShareBar
from elbowroom.widgets.common.speed_figure import SpeedFigure
from elbowroom.widgets.common.table import Table
from elbowroom.widgets.common.text import Label, Line, explain

_RESTING = {
    State.ASLEEP: "Asleep, with its memory given back. The next request wakes it.",
    State.PAUSED: "Paused, with its memory given back. Other programs are told why.",
    State.TUNING: "Being tuned. Other programs are told when to try again.",
    State.STOPPED: "Stopped, with its memory given back.",
}


class ActivityCard(Card):
    def __init__(self) -> None:
        self.state, self.progress = Label(wrap=True), ProgressView()
        self.context, title = ShareBar(6, lambda tokens: f"{tokens:,.0f}"), Label("Context, in tokens", "muted")
        explain(title, "The context is how much of a conversation the model can keep in mind.")
        now = column(Label("Now", "muted"), self.state, self.progress, None, spacing=4)
        super().__init__(row((now, 1), (column(title, self.context, None, spacing=8), 1), spacing=24))
        self.state.setMinimumHeight(34)  # as tall as the progress bar, so that nothing below jumps
        self.state.setAlignment(Qt.AlignmentFlag.AlignTop)

    def set(self, plan: Plan, reading: Reading | None, now: float, state: State) -> None:
        reads = reading is not None and reading.phase is Phase.PREFILL
        self.progress.set(figures.prefill_progress(plan, reading, now) if reading and reads else None)
        self.state.setVisible(not reads)
        self.state.setText(_RESTING.get(state) or figures.activity(reading))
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
    def __init__(self, phase: str) -> None:
        self.figure = SpeedFigure(phase)
        self.limit, self._detail = Label(role="strong", wrap=True), Label(role="small", wrap=True)
        self.guessing = Label(wrap=True)
        self.guessing.hide()
        super().__init__(self.figure, self.guessing, self.limit, self._detail, None, spacing=6)

    def set(self, speed: Comparison, limit: Explanation, cached: bool = False, guessing: str = "") -> None:
        predicted = f"predicted {rate_text(speed.predicted)} tokens/s"
        if cached:
            self.figure.set("Cached", "the model had already read this prompt", is_rate=False)
        elif speed.measured is None:
            self.figure.set("—", f"not measured yet · {predicted}")
        else:
            self.figure.set(rate_text(speed.measured), f"measured · {predicted}")
        self.guessing.setText(guessing)
        self.guessing.setVisible(bool(guessing))
        self.limit.setText(limit.headline)
        self._detail.setText(limit.detail)


class ChartCard(Card):
    def __init__(self, title: str, unit: Callable[[float], str]) -> None:
        self.title, self.chart, self.legend = Line(title, "heading"), Chart(title, unit), Legend()
        super().__init__(self.title, (self.chart, 1), self.legend, spacing=6)

    def draw(self, series: Sequence[Series], timeline: Timeline, now: float, top: float | None = None) -> None:
        self.chart.set(series, timeline.phases(now), timeline.samples[0].time if timeline.samples else now, now, top)


class ThroughputChart(ChartCard):
    def __init__(self) -> None:
        super().__init__("Tokens per second", lambda rate: f"{rate:,.7g}" if rate < 1e6 else f"{rate / 1e6:g} M")
        self.legend.set([("prefill", "Reading", ""), ("decode", "Writing", ""), ("faint", "Predicted (dashed)", "")])

    def set(self, timeline: Timeline, prefill: Comparison, decode: Comparison, now: float) -> None:
        series = (
            Series("prefill", list(timeline.prefill), expected=prefill.predicted),
            Series("decode", list(timeline.decode), expected=decode.predicted),
        )
        self.draw(series, timeline, now)


class MemoryChart(ChartCard):
    def __init__(self) -> None:
        super().__init__("Memory by owner", size_text)

    def set(self, timeline: Timeline, plan: Plan, now: float) -> None:
        if not timeline.samples:
            total = plan.used_gpus[0].total if plan.used_gpus else plan.situation.machine.ram.total
            self.draw((), timeline, now, total)
            self.legend.set([])
            return
        pools = [(sample.time, sample.pool) for sample in timeline.samples]
        series = (
            Series("weights", [Point(time, each.desktop + each.engine) for time, each in pools], filled=True),
            Series("desktop", [Point(time, each.desktop) for time, each in pools], filled=True),
        )
        self.draw(series, timeline, now, pools[-1][1].total)
        self.title.setText(f"{pools[-1][1].name} by owner")
        owners = merged(owner_breakdowns(timeline.samples[-1]))
        self.legend.set([(each.kind, each.label, size_text(each.size)) for each in owners])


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
