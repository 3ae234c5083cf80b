"""Shows the Monitor page, which follows the running model."""

import time
from collections.abc import Callable
from dataclasses import replace

from PySide6.QtCore import QTimer, Signal
from PySide6.QtGui import QResizeEvent, QShowEvent
from PySide6.QtWidgets import QBoxLayout, QWidget

from elbowroom.app.common.units import duration_text
from elbowroom.app.diagnosis.finding import Finding
from elbowroom.app.diagnosis.live.observation import Sample
from elbowroom.app.diagnosis.live.rules import Findings
from elbowroom.app.diagnosis.speeds import compare_decode, compare_prefill, guessing_text
from elbowroom.app.diagnosis.verdicts import beside_a_program, live_verdict
from elbowroom.app.engine.reading import Reading
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.wording import limits
from elbowroom.app.planning.wording.limits import Explanation
from elbowroom.app.planning.wording.verdict import Verdict, verdict_on
from elbowroom.app.serving.overview import stop_text
from elbowroom.app.session.monitoring.breakdown import token_breakdown
from elbowroom.app.session.monitoring.figures import Timeline
from elbowroom.app.session.status import State, Status
from elbowroom.widgets.common.controls import Banner, Card, ProgressView, button
from elbowroom.widgets.common.findings import AdviceList, FindingList
from elbowroom.widgets.common.folds import Fold
from elbowroom.widgets.common.layouts import boxed, column, page_column, row, scrolling
from elbowroom.widgets.common.loaded_models import LoadedModelsCard
from elbowroom.widgets.common.share_bar import ShareBar
from elbowroom.widgets.common.text import Label, Line
from elbowroom.widgets.common.verdict_card import VerdictCard
from elbowroom.widgets.monitor.charts import (
    ActivityCard,
    LoadChart,
    MemoryChart,
    RequestsCard,
    SpeedCard,
    ThroughputChart,
)
from elbowroom.widgets.monitor.history import HistoryCard
from elbowroom.widgets.monitor.tune import TuneCard
from elbowroom.widgets.supervisor_link import SupervisorLink

# Drawing takes the processor from the model, so only a change of state is shown at once.
_SOON_MS, _FIGURES_MS, _CHART_SECONDS = 30, 900, 1.8


_WIDE_ENOUGH_FOR_CHAT = 1040  # pixels


class MonitorPage(QWidget):
    chat_wanted = Signal()

    def __init__(self, link: SupervisorLink, open_setup: Callable[[], None]) -> None:
        super().__init__()
        self._link = link
        self.timeline = Timeline()
        self._title, self._subtitle = Line(role="title"), Line(role="muted")
        self._findings: Findings | None = None
        self.offer = button("Apply", link.accept_offer, "primary")
        self.power, self._progress = button("Start again", self._stop_or_start), ProgressView()
        self.problem, self.change = Banner(self.offer), Banner(button("Dismiss", self._dismiss_change, "link"))
        self._dismissed_change: object = None
        self.prefill, self.decode = SpeedCard("prefill"), SpeedCard("decode")
        self.activity, self.requests, self.advice = ActivityCard(), RequestsCard(), AdviceList(link.supervisor.apply)
        self.findings = FindingList("Apply", link.supervisor.apply, self._dismiss)
        self.throughput, self.memory, self.load = ThroughputChart(), MemoryChart(), LoadChart()
        self.tuning = TuneCard(link)
        self.token_time = ShareBar(14, duration_text)
        self._token_total = Label(role="small", wrap=True)
        time_card = Card(Label("Where a token's time goes", "heading"), self._token_total, self.token_time, None)
        self.verdict = VerdictCard(link.client, link.supervisor.apply, link.supervisor.load_again)
        self._predicted: tuple[Plan, Verdict] | None = None
        self.history, self.loaded = HistoryCard(link), LoadedModelsCard(link)
        self.details = Fold(
            "Load, a token's time and each request",
            column(row((self.load, 1), (time_card, 1), spacing=12), self.requests, spacing=12),
            "monitor.details",
        )
        self.more_advice = Fold("What else would help", column(self.advice), "monitor.advice")
        speeds = row((self.prefill, 1), (self.decode, 1), spacing=12)
        self._lead = boxed(column(self.tuning, self.change, self.verdict, speeds, spacing=12))
        self._live = boxed(
            column(
                self.activity,
                self.findings,
                row((self.throughput, 1), (self.memory, 1), spacing=12),
                self.more_advice,
                self.details,
                spacing=12,
            )
        )
        self._idle_title = Label(role="heading")
        self._idle = _empty_state(self._idle_title, open_setup, self.chat_wanted.emit)
        earlier = Fold("Earlier days", column(self.history), "monitor.history")
        figures = column(
            self._idle, self._lead, self.loaded, self._live, earlier, None, spacing=12, margins=(0, 0, 4, 0)
        )
        self.to_chat = button("Chat", self.chat_wanted.emit, name="Chat with the model")
        self._actions = boxed(
            row(self.to_chat, self.tuning.begin, button("Change settings", open_setup), self.power, None)
        )
        heading = self._heading = row((column(self._title, self._subtitle, spacing=2), 1), self._actions)
        scrolled = scrolling(figures)
        self.tuning.begin.clicked.connect(lambda: scrolled.verticalScrollBar().setValue(0))
        self.setLayout(page_column(heading, self._progress, self.problem, (scrolled, 1)))
        self._redraw = QTimer(self, singleShot=True)
        self._charts_drawn = 0.0
        self._redraw.timeout.connect(self._draw)
        link.model_changed.connect(self._forget_model)
        link.status_changed.connect(self.show_status)
        link.reading_arrived.connect(self._on_reading)
        link.sample_arrived.connect(self._on_sample)
        link.findings_arrived.connect(self._on_findings)
        self._title.setText("Monitor")
        self._arrange()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._arrange()

    def _arrange(self) -> None:
        status, is_wide = self._link.status, self.width() >= _WIDE_ENOUGH_FOR_CHAT
        has_model = status.request is not None and status.role.writes
        has_figures = has_model and (status.plan is not None or status.state is State.TUNING)
        has_others = any(not (has_model and each.is_current) for each in status.loaded)
        self._idle_title.setText("No chat model is running" if has_others else "No model is running")
        self._heading.setDirection(QBoxLayout.Direction.LeftToRight if is_wide else QBoxLayout.Direction.TopToBottom)
        for part, shown in (
            (self._idle, not has_model),
            (self._actions, has_model),
            (self._lead, has_figures),
            (self.loaded, has_others),
            (self._live, has_figures),
        ):
            part.setVisible(shown)

    def showEvent(self, event: QShowEvent) -> None:
        self._charts_drawn = 0.0
        self._arrange()
        self._draw()

    def _stop_or_start(self) -> None:
        if self._link.status.holds:
            self._link.supervisor.resume()
        elif self._link.status.active:
            self._link.supervisor.unload()
        else:
            self._link.supervisor.load_again()

    def _dismiss(self, finding: Finding) -> None:
        self._link.supervisor.dismiss(finding.id)
        self.findings.cards[finding.id].hide()

    def _dismiss_change(self) -> None:
        self._dismissed_change = self._link.status.engines
        self.change.hide()

    def _on_findings(self, findings: Findings) -> None:
        self._findings = findings

    def _forget_model(self) -> None:
        self._findings, self.timeline, self._charts_drawn = None, Timeline(), 0.0
        if self.isVisible():  # The old figures must not stand under the new name even for a moment.
            self._draw()

    def show_status(self, status: Status) -> None:
        if status.state is State.LOADING:
            self._findings = None
            self.timeline = self.timeline if status.before or status.recoveries else Timeline()
            self.timeline.restart(time.monotonic())
        self._arrange()
        has_model = status.request is not None and status.role.writes
        self._title.setText(status.model_name if has_model else "Monitor")
        self._subtitle.setText(status.plan.summary if status.plan and has_model else "")
        self.power.setText("Resume" if status.holds else stop_text(status) if status.active else "Start again")
        self.power.setEnabled(status.state is not State.STOPPING)
        self._progress.set(None if status.state is State.TUNING else status.progress)
        self.problem.report(status.problem)
        self.offer.setVisible(status.offer is not None)
        self._schedule(soon=True)

    def _on_reading(self, reading: Reading) -> None:
        before = self.timeline.latest
        self.timeline.add_reading(reading, time.monotonic())
        self._schedule(soon=not before or (before.number == reading.number and before.phase is not reading.phase))

    def _on_sample(self, sample: Sample) -> None:
        self.timeline.add_sample(sample)
        self._schedule()

    def _schedule(self, soon: bool = False) -> None:
        if self.isVisible() and (soon or not self._redraw.isActive()):
            self._redraw.start(_SOON_MS if soon else _FIGURES_MS)

    def _draw(self) -> None:
        status, found = self._link.status, self._findings
        if not (plan := status.plan) or not plan.role.writes:
            return
        timeline, reading, now = self.timeline, self.timeline.latest, time.monotonic()
        prefill, decode = compare_prefill(plan, reading), compare_decode(plan, reading)
        self.prefill.set(prefill, limits.prefill_limit(plan), cached=bool(reading and reading.cached))
        limit = Explanation(found.decode.summary, found.decode.detail) if found else limits.decode_limit(plan)
        self.decode.set(decode, limit, guessing=guessing_text(plan, reading))
        running = status.state is State.READY
        if not self._predicted or self._predicted[0] is not plan:
            self._predicted = plan, replace(verdict_on(plan), why="")  # the two speeds below give the reasons
        verdict = live_verdict(self._predicted[1], plan, found if running else None)
        self.verdict.set(beside_a_program(verdict, status.room_line) if running else None)
        self.findings.set(found.others if found and running else ())
        self.advice.set(plan.alternatives if running else ())
        self.more_advice.setVisible(running and bool(plan.alternatives))
        self.change.say(status.change(reading) if status.engines != self._dismissed_change else "", "info")
        self.activity.set(plan, reading, now, status.state)
        if now - self._charts_drawn < _CHART_SECONDS and running:
            return
        self._charts_drawn = now
        self.throughput.set(timeline, prefill, decode, now)
        self.memory.set(timeline, plan, now)
        self.load.set(timeline, now)
        self.requests.set(timeline)
        token = plan.token_time_at(reading.depth if reading else 0)
        self.token_time.set(token_breakdown(token))
        measured = f" Measured: {duration_text(1 / decode.measured)}." if decode.measured else ""
        self._token_total.setText(f"Predicted at this depth: {duration_text(token.total)}.{measured}")


def _empty_state(title: Label, open_setup: Callable[[], None], open_chat: Callable[[], None]) -> QWidget:
    about = Label("Ask something in the chat, and the model's speeds and memory will show here.", "muted", wrap=True)
    buttons = row(button("Open the chat", open_chat, "primary"), button("Set up a model", open_setup), None)
    return Card(title, about, buttons)
