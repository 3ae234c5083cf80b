"""Shows the Monitor page, which follows the running model."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from PySide6.QtCore import QTimer, Signal
from PySide6.QtGui import QResizeEvent, QShowEvent
from PySide6.QtWidgets import QBoxLayout, QWidget

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.units import duration_text
from elbowroom.app.diagnosis.finding import Finding
from elbowroom.app.diagnosis.live.observation import Sample
from elbowroom.app.diagnosis.live.rules import Findings
from elbowroom.app.diagnosis.speeds import compare_decode, compare_prefill, guessing_text
from elbowroom.app.diagnosis.verdicts import beside_a_program, live_verdict
from elbowroom.app.engine.reading import Phase, Reading
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.wording import limits
from elbowroom.app.planning.wording.limits import Explanation
from elbowroom.app.planning.wording.verdict import Verdict, verdict_on
from elbowroom.app.serving.overview import stop_text
from elbowroom.app.session.monitoring import wording
from elbowroom.app.session.monitoring.breakdown import token_breakdown
from elbowroom.app.session.monitoring.figures import Timeline
from elbowroom.app.session.status import State, Status
from elbowroom.widgets.common.controls import Banner, Card, ProgressView, button
from elbowroom.widgets.common.findings import AdviceList, FindingList
from elbowroom.widgets.common.folds import Fold
from elbowroom.widgets.common.layouts import boxed, column, page_column, row, scrolling
from elbowroom.widgets.common.loaded_models import LoadedModelsCard
from elbowroom.widgets.common.share_bar import ShareBar
from elbowroom.widgets.common.text import Label, Line, explain, restyle
from elbowroom.widgets.common.verdict_card import VerdictCard
from elbowroom.widgets.common.worker import Worker
from elbowroom.widgets.monitor.charts import ActivityCard, LoadChart, MemoryChart, RequestsCard, SpeedCard
from elbowroom.widgets.monitor.history import HistoryCard
from elbowroom.widgets.monitor.occupancy import OccupancyCard
from elbowroom.widgets.monitor.tune import TuneCard
from elbowroom.widgets.supervisor_link import SupervisorLink

# Drawing takes the processor from the model, so only a change of state is shown at once.
_SOON_MS, _FIGURES_MS, _CHART_SECONDS = 30, 900, 1.8
_WIDE_ENOUGH = 960  # pixels. On a narrower page, the buttons go under the name and each chart under its figure.


class MonitorPage(QWidget):
    chat_wanted = Signal()

    def __init__(self, link: SupervisorLink, open_setup: Callable[[], None]) -> None:
        super().__init__()
        self._link, self.timeline = link, Timeline()
        self._findings: Findings | None = None
        self._predicted: tuple[Plan, Verdict] | None = None
        self._dismissed_change: object = None
        self._state, self._charts_drawn = State.STOPPED, 0.0
        self.title, self.subtitle = Line(role="title"), Line(role="muted")
        self.tester = Worker(self, self._arrange, self._on_test_failed)
        self.tuning, self.power = TuneCard(link), button("Start again", self._stop_or_start)
        self.test = button("Run a test prompt", self._test_or_stop)
        explain(self.test, "Has the model read a page and write a little, to measure both speeds. Nothing is saved.")
        settings = button("Change settings", open_setup)
        self._actions = boxed(row(self.test, self.tuning.begin, settings, self.power, None, spacing=8))
        self._heading = row((column(self.title, self.subtitle, spacing=0), 1), self._actions)
        self._progress, self.offer = ProgressView(), button("Apply", link.accept_offer, "primary")
        self.problem, self.test_problem = Banner(self.offer), Banner()
        first = self._build_first_screen(open_setup)
        self.scrolled = scrolling(column(first, self._build_rest(), None, spacing=10, margins=(0, 0, 4, 0)))
        self.tuning.begin.clicked.connect(lambda: self.scrolled.verticalScrollBar().setValue(0))
        self.setLayout(page_column(self._heading, self._progress, self.problem, self.test_problem, (self.scrolled, 1)))
        self._redraw = QTimer(self, singleShot=True)
        self._redraw.timeout.connect(self._draw)
        link.model_changed.connect(self._forget_model)
        link.status_changed.connect(self.show_status)
        link.reading_arrived.connect(self._on_reading)
        link.sample_arrived.connect(self._on_sample)
        link.findings_arrived.connect(self._on_findings)
        self.card.was_read.connect(self._schedule)  # With no samples, this keeps the charts' clock going.
        self._arrange()

    def _build_first_screen(self, open_setup: Callable[[], None]) -> QBoxLayout:
        link = self._link
        self.verdict = VerdictCard(link.client, link.supervisor.apply, link.supervisor.load_again)
        self.state, self._state_detail = Label(role="verdict", wrap=True), Label(role="muted", wrap=True)
        to_chat = button("Open the chat", self.chat_wanted.emit, "primary")
        self._ways_on = boxed(row(to_chat, button("Set up a model", open_setup)))
        self._resting = Card(row((column(self.state, self._state_detail, spacing=2), 1), self._ways_on))
        self.card, self.activity = OccupancyCard(link), ActivityCard()
        self.prefill, self.decode = SpeedCard(Phase.PREFILL), SpeedCard(Phase.DECODE)
        self._speeds = boxed(row((self.prefill, 1), (self.decode, 1)))
        return column(self.tuning, self.verdict, self._resting, self.card, self._speeds, self.activity)

    def _build_rest(self) -> QBoxLayout:
        link = self._link
        self.change = Banner(button("Dismiss", self._dismiss_change, "link"))
        self.findings, self.cause = (FindingList("Apply", link.supervisor.apply, self._dismiss) for _ in range(2))
        self.reasons, self.advice = Label(wrap=True), AdviceList(link.supervisor.apply)
        self.why = Fold("Why it runs at this speed", column(self.cause, Card(self.reasons), self.advice), "monitor.why")
        self.memory, self.load, self.requests = MemoryChart(), LoadChart(), RequestsCard()
        self.token_time, self._token_total = ShareBar(14, duration_text), Label(role="small", wrap=True)
        self._loaded_details = boxed(column(Card(self._token_total, self.token_time), row(self.memory, self.load)))
        details = column(self._loaded_details, self.requests)
        self.details = Fold("Where a token's time goes, and each request", details, "monitor.details")
        self.details.toggle.toggled.connect(self._draw_now)
        self.history, self.loaded = HistoryCard(link), LoadedModelsCard(link)
        earlier = Fold("Earlier days", column(self.history), "monitor.history")
        return column(self.change, self.findings, self.loaded, self.why, self.details, earlier)

    def resizeEvent(self, event: QResizeEvent) -> None:
        is_wide = self.width() >= _WIDE_ENOUGH
        self._heading.setDirection(QBoxLayout.Direction.LeftToRight if is_wide else QBoxLayout.Direction.TopToBottom)
        self.prefill.stack(not is_wide)
        self.decode.stack(not is_wide)

    def showEvent(self, event: QShowEvent) -> None:
        self._draw_now()

    def show_status(self, status: Status) -> None:
        before, self._state = self._state, status.state
        if status.state is State.LOADING and before is not State.LOADING:
            self._findings = None
            self.timeline.restart(time.monotonic(), keeps_charts=bool(status.before or status.recoveries))
        if status.holds:
            self.tester.cancel()
        self._progress.set(None if status.state is State.TUNING else status.progress)
        self.problem.report(status.problem)
        self.offer.setVisible(status.offer is not None)
        self._arrange()
        if status.state is not before:
            self.test_problem.hide()
            self._draw_now()  # The old figures must not stand under the new state even for a moment.
        else:
            self._schedule()

    def _arrange(self) -> None:
        """Show the parts that have something true to say in this state."""
        status = self._link.status
        has_model = status.request is not None and status.role.writes
        runs = has_model and status.plan is not None and status.state is State.READY
        has_past = has_model and status.plan is not None and self.timeline.latest is not None
        has_others = any(not (has_model and each.is_current) for each in status.loaded)
        self.title.setText(status.model_name if has_model else "Monitor")
        self.subtitle.setText(wording.placement(status) if has_model else "")
        nothing = "No chat model is running." if has_others else "No model is running."
        state, detail = wording.resting(status) if has_model else (nothing, "Send a message, and its speeds show here.")
        self.state.setText(state)
        self._state_detail.setText(detail)
        self.power.setText("Resume" if status.holds else stop_text(status) if status.active else "Start again")
        self.power.setEnabled(status.state is not State.STOPPING)
        restyle(self.power, "role", "primary" if status.holds or not (status.active or status.offer) else "")
        self.test.setText("Stop the test" if self.tester.busy else "Run a test prompt")
        self.test.setEnabled(not status.holds and status.state not in (State.TUNING, State.STOPPING))
        for part, shown in (
            (self.subtitle, has_model),
            (self._actions, has_model),
            (self._resting, bool(state)),
            (self._ways_on, not has_model),
            (self._speeds, runs or has_past),
            (self.activity, runs),
            (self.loaded, has_others),
            (self.why, runs),
            (self.details, runs or has_past),
            (self._loaded_details, runs),
        ):
            part.setVisible(shown)

    def _stop_or_start(self) -> None:
        if self._link.status.holds:
            self._link.supervisor.resume()
        elif self._link.status.active:
            self.tester.cancel()
            self._link.supervisor.unload()
        else:
            self._link.supervisor.load_again()

    def _test_or_stop(self) -> None:
        from elbowroom.app.serving.speed_check import run_test_prompt

        self.test_problem.hide()
        self.tester.cancel() if self.tester.busy else self.tester.run(partial(run_test_prompt, self._link.supervisor))
        self._arrange()

    def _on_test_failed(self, problem: Problem) -> None:
        if self._link.supervisor.status.state is State.READY:  # Otherwise the page already says what has happened.
            self.test_problem.report(problem)
        self._arrange()

    def _dismiss(self, finding: Finding) -> None:
        self._link.supervisor.dismiss(finding.id)
        (self.findings.cards | self.cause.cards)[finding.id].hide()

    def _dismiss_change(self) -> None:
        self._dismissed_change = self._link.status.engines
        self.change.hide()

    def _on_findings(self, findings: Findings) -> None:
        self._findings = findings

    def _forget_model(self) -> None:
        self._findings, self.timeline = None, Timeline()
        self._draw_now()  # The old figures must not stand under the new name even for a moment.

    def _on_reading(self, reading: Reading) -> None:
        before = self.timeline.latest
        self.timeline.add_reading(reading, time.monotonic())
        self._schedule(soon=not before or (before.number == reading.number and before.phase is not reading.phase))

    def _on_sample(self, sample: Sample) -> None:
        self.timeline.add_sample(sample)
        self._schedule()

    def _schedule(self, soon: bool = False) -> None:
        if soon:
            self._charts_drawn = 0.0
        if self.isVisible() and (soon or not self._redraw.isActive()):
            self._redraw.start(_SOON_MS if soon else _FIGURES_MS)

    def _draw_now(self) -> None:
        self._charts_drawn = 0.0
        if self.isVisible():
            self._draw()

    def _draw(self) -> None:
        status, reading, now = self._link.status, self.timeline.latest, time.monotonic()
        plan = status.plan if status.plan and status.plan.role.writes else None
        running = plan if status.state is State.READY else None
        found = self._findings if running else None
        self._draw_verdict(running, found)
        self.change.say(status.change(reading) if status.engines != self._dismissed_change else "", "info")
        if not plan:
            return
        prefill, decode = compare_prefill(plan, reading), compare_decode(plan, reading)
        age, runs = self.timeline.age(reading, now) if reading else None, running is not None
        reads = limits.prefill_limit(plan)
        writes = Explanation(found.decode.summary, found.decode.detail) if found else limits.decode_limit(plan)
        said = self.verdict.verdict.ceiling if self.verdict.verdict else ""
        for card, speed, limit in ((self.prefill, prefill, reads), (self.decode, decode, writes)):
            is_cached = card is self.prefill and bool(reading and reading.cached)
            headline = limit.headline if runs and limit.headline != said else ""
            guessing = guessing_text(plan, reading) if runs and card is self.decode else ""
            card.set(wording.speed_text(speed, age, runs, is_cached), f"{headline} {guessing}".strip())
        self.reasons.setText(f"Reading: {reads.detail}\n\nWriting: {writes.detail}")
        self.activity.set(plan, reading, now)
        if now - self._charts_drawn >= _CHART_SECONDS:
            self._charts_drawn = now
            self.prefill.draw(self.timeline, prefill.predicted if runs else None, now)
            self.decode.draw(self.timeline, decode.predicted if runs else None, now)
            if self.details.toggle.isChecked():
                self._draw_details(plan, reading, decode.measured, now)

    def _draw_verdict(self, plan: Plan | None, found: Findings | None) -> None:
        verdict = None
        if plan:
            if not self._predicted or self._predicted[0] is not plan:
                self._predicted = plan, verdict_on(plan)
            verdict = live_verdict(self._predicted[1], plan, found)
            verdict = replace(beside_a_program(verdict, self._link.status.room_line), why="")  # The fold has that.
        self.verdict.set(verdict)
        is_next = verdict is not None and not (verdict.fix and verdict.fix.button) and not self.timeline.latest
        restyle(self.test, "role", "primary" if is_next else "")
        # The verdict has said the gist of one finding, so the rest of that one is folded away.
        others, said = found.others if found else (), verdict.ceiling if verdict else ""
        self.cause.set([each for each in others if each.summary == said])
        self.findings.set([each for each in others if each.summary != said])
        best = verdict.fix.plan if verdict and verdict.fix else None
        self.advice.set([each for each in plan.alternatives if each.plan is not best] if plan else ())

    def _draw_details(self, plan: Plan, reading: Reading | None, writes: float | None, now: float) -> None:
        self.memory.set(self.timeline, now)
        self.load.set(self.timeline, now)
        self.requests.set(self.timeline)
        token = plan.token_time_at(reading.depth if reading else 0)
        self.token_time.set(token_breakdown(token))
        measured = f" The last request measured {duration_text(1 / writes)}." if writes else ""
        self._token_total.setText(f"One token is predicted to take {duration_text(token.total)} here.{measured}")
