"""Shows a model's plan: the verdict first, and its settings and reasons folded below."""

from dataclasses import replace

from PySide6.QtCore import QSignalBlocker, QTimer, Signal
from PySide6.QtWidgets import QWidget

from elbowroom.app.common.errors import EngineTooOld, Problem
from elbowroom.app.common.units import count_text, duration_text, rate_text, size_text
from elbowroom.app.models.model import Variant
from elbowroom.app.planning.inputs.goal import Pins
from elbowroom.app.planning.inputs.oom_limits import NO_OOM_LIMITS
from elbowroom.app.planning.pace import Grade
from elbowroom.app.planning.plan import Estimate, Plan, Recommendation
from elbowroom.app.planning.recommendation import better_quant
from elbowroom.app.planning.wording.feel import download_text, reading_feel, with_download
from elbowroom.app.planning.wording.verdict import CAN_DO_MORE, verdict_on
from elbowroom.app.session.monitoring.breakdown import plain_breakdown, plan_breakdowns, token_breakdown
from elbowroom.widgets.common.controls import Banner, Card, button
from elbowroom.widgets.common.engine_update import EngineUpdate
from elbowroom.widgets.common.findings import AdviceList
from elbowroom.widgets.common.folds import Fold
from elbowroom.widgets.common.layouts import PAGE_MARGIN, boxed, column, refill, row, scrolling
from elbowroom.widgets.common.share_bar import ShareBar
from elbowroom.widgets.common.table import Table
from elbowroom.widgets.common.text import Label, Line, explain, restyle
from elbowroom.widgets.common.verdict_card import VerdictCard
from elbowroom.widgets.setup.plan_controls import Advanced, Sliders
from elbowroom.widgets.setup.state import WizardState

_QUANT_MEANING = "A quant is the same model stored in fewer bits: smaller and faster, and a little less exact."


class MemoryBars(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.bars: list[tuple[Line, ShareBar]] = []
        self._column = column()
        self.setLayout(self._column)

    def set(self, plan: Plan) -> None:
        breakdowns = plan_breakdowns(plan)
        if len(breakdowns) != len(self.bars):
            self.bars = [(Line(role="strong"), ShareBar()) for _ in breakdowns]
            refill(self._column, (boxed(column(title, bar, spacing=5)) for title, bar in self.bars))
        for (title, bar), breakdown in zip(self.bars, breakdowns, strict=True):
            title.setText(breakdown.title)
            bar.set(breakdown)


class PredictedSpeed(QWidget):
    def __init__(self, title: str, meaning: str) -> None:
        super().__init__()
        self.value, unit, self._meaning = Label(role="figure"), Label("tokens/s", "muted"), meaning
        unit.setContentsMargins(0, 14, 0, 0)
        self.setLayout(column(Label(title, "muted"), row(self.value, unit, None, spacing=5), spacing=0))

    def set(self, speed: Estimate) -> None:
        self.value.setText(rate_text(speed.value))
        explain(self, f"{self._meaning} It is predicted, and likely {rate_text(speed.low)} to {rate_text(speed.high)}.")


class PlanStep(QWidget):
    changed = Signal()  # The result of `can_advance` may have changed.
    switched = Signal()  # The user has taken up another model.

    def __init__(self, state: WizardState) -> None:
        super().__init__()
        self._state = state
        self._listed: list[Variant] = []
        self._too_old: str | None = None  # the identity of an engine that has refused this model
        self.engine_update = EngineUpdate(state.client, state.prepare_engine)
        self._reset_pins = button("Reset", state.reset)
        self._better: Plan | None = None
        self.get_better = button("Switch", self._take_better)
        self.warning, self.problem = Banner(self.get_better), Banner(self._reset_pins, self.engine_update.button)
        self.prefill, self.decode = (
            PredictedSpeed("Reading (prefill)", "How fast the model takes in what you sent, before it can answer."),
            PredictedSpeed(
                "Writing (decode)", "How fast the answer appears. A token is about three quarters of a word."
            ),
        )
        self.title, self.subtitle, self.summary = (
            Line(role="title"),
            Label(role="lead"),
            Label(role="strong", wrap=True),
        )
        self._pool, self.shares = Line(role="muted"), ShareBar(14)
        self.is_advised = True
        self._deep = Label(wrap=True)
        self.memory, self.sliders, self.advanced = MemoryBars(), Sliders(state), Advanced(state)
        self.quants = Table("Quants", ("Quant", "Quality", "Size", "Layers", "Reads", "Writes"), 2, 6)
        self.reset = button("Back to recommended", state.reset, "link")
        self.reasons, self._time = Label(wrap=True), ShareBar(10, duration_text)
        self.source = Label(role="small")
        self.later = button("Download for later", state.download_later, "link")
        self._side_files = Label(role="small", wrap=True)
        self.advice = AdviceList(self._adopt)
        meaning = Label(_QUANT_MEANING, "small", wrap=True)
        key = Label("★ is recommended. Layers are on the GPU; speeds are predicted tokens/s.", "small", wrap=True)
        shares = column(self._pool, self.shares, None, spacing=8)
        figures = Card(row(self.prefill, self.decode, (shares, 1), spacing=32))
        self.sizes = Fold(
            "Adjust",
            column(Card(self.summary, self.sliders, self.memory, row((self.source, 1), self.reset), spacing=12)),
        )
        time = Card(Label("Where a token's time goes (predicted)", "heading"), self._time)
        quants = Card(
            meaning,
            self.quants,
            key,
            self._side_files,
            row(self.later, None),
            spacing=4,
        )
        self.forget = button("Forget those limits", self._forget_limits, "link")
        why = Card(self._deep, self.reasons, row(self.forget, None))
        self.folds = (
            Fold("Other quants", column(quants), "plan.quants"),
            Fold("Why", column(self.advice, why, time, spacing=12), "plan.why"),
        )
        self.verdict = VerdictCard(state.client, self._adopt, state.prepare_engine)
        folds = column(self.sizes, *self.folds, self.advanced, spacing=4)
        self._body = boxed(column(self.verdict, self.warning, figures, folds, spacing=14))
        parts = (column(self.title, self.subtitle, spacing=2), self.problem, self.engine_update, self._body, None)
        self.area = scrolling(column(*parts, spacing=14, margins=(PAGE_MARGIN, 20, PAGE_MARGIN, 16)))
        self.setLayout(column(self.area))
        self.quants.itemSelectionChanged.connect(self._on_quant)
        state.model_opened.connect(self._on_opened)
        state.planned.connect(self._show_plan)
        self._body.hide()
        state.plan_worker.failed.connect(self.show_problem)
        state.check_worker.failed.connect(self.show_problem)
        state.quants_worker.failed.connect(self.show_problem)

    def _adopt(self, plan: Plan) -> None:
        self._state.adopt(plan)
        if not self._state.model:
            self.switched.emit()
            self.show_waiting(plan.model.name)

    def _take_better(self) -> None:
        if self._better:
            self._state.choose_variant(self._better.variant)

    def _forget_limits(self) -> None:
        try:
            self._state.forget_limits()
        except Problem as problem:
            self.problem.report(problem)

    def can_advance(self) -> bool:
        plan = None if self._body.isHidden() else self._state.plan
        # Until every quant is read, only one that the user picked is sure to stay the choice.
        return (
            plan is not None and self.problem.isHidden() and (not plan.model.unread or self._state.variant is not None)
        )

    def accepts_flags(self) -> bool:
        """Return whether the typed flags are sound, and show their error if not."""
        if not (is_sound := self.advanced.flags.problem.isHidden()):
            self.advanced.toggle.setChecked(True)
            self.advanced.flags.text.setFocus()
            # The delay lets the opened fold be laid out first.
            QTimer.singleShot(50, self, lambda: self.area.ensureWidgetVisible(self.advanced.flags))
        return is_sound

    def _on_opened(self) -> None:
        assert self._state.model
        self.show_waiting(self._state.model.name)

    def show_waiting(self, name: str) -> None:
        self.title.setText(name)
        self.subtitle.setText("Working out the best settings…")
        self.later.hide()
        for each in (self._body, self.warning, self.problem):
            each.hide()
        self.engine_update.offer_for(None)
        self._too_old = None
        self.changed.emit()

    def show_problem(self, problem: Problem) -> None:
        self.problem.report(problem)
        self.engine_update.offer_for(problem)
        plan = self._state.plan
        self._too_old = plan.situation.traits.identity if plan and isinstance(problem, EngineTooOld) else None
        self._reset_pins.setVisible(self._too_old is None)
        self.changed.emit()

    def _show_plan(self) -> None:
        state = self._state
        plan, recommendation = state.plan, state.recommendation
        assert plan and recommendation
        waiting = f" · reading {count_text(plan.model.unread, 'more quant')}…" if plan.model.unread else ""
        self.subtitle.setText(download_text(plan) + waiting)
        self.summary.setText(plan.summary)
        self.later.setVisible(plan.variant.path is None)
        self._side_files.setText(f"Not quants: {', '.join(plan.model.side_files)}")
        self._side_files.setVisible(bool(plan.model.side_files))
        # New settings cannot cure an engine that is too old.
        if plan.memory.confirmed or plan.situation.traits.identity != self._too_old:
            self.problem.hide()
        said = 0 if plan.fits else 1  # The verdict has already given the first warning of a plan that does not fit.
        self.warning.say("\n".join((*plan.warnings[said:], *plan.model.notes)))
        rivals = [each for each in recommendation.plans if each.variant is not plan.variant]
        self._better = better_quant(plan, rivals)
        self.get_better.setVisible(self._better is not None)
        if self._better:
            self.get_better.setText(with_download("Switch", self._better))
        self.prefill.set(plan.speed.prefill)
        self.decode.set(plan.speed.decode)
        self._pool.setText((shares := plain_breakdown(plan)).title)
        self.shares.set(shares)
        verdict = verdict_on(plan)
        deep = (rate_text(plan.speed.prefill_full.value), rate_text(plan.speed.decode_full.value))
        full = "With the context full, it reads about {} and writes about {} tokens/s.".format(*deep)
        source = f"Speeds are predicted from {plan.speed.source.words}."
        self._deep.setText(f"At this pace, {reading_feel(plan)} to read. {full} {source}")
        # A fix shows by itself that the hardware can do more.
        self.verdict.set(replace(verdict, why="", ceiling="" if verdict.ceiling == CAN_DO_MORE else verdict.ceiling))
        self.is_advised = verdict.grade not in (Grade.TOO_SLOW, Grade.DOES_NOT_FIT)
        for fix in (self.verdict.fix, self.verdict.update_engine.button):
            restyle(fix, "role", "" if self.is_advised else "primary")
        self._time.set(token_breakdown(plan.speed.token_time))
        self.reasons.setText("\n\n".join(plan.reasons))
        self.forget.setVisible(plan.situation.learned(plan.variant.shape) != NO_OOM_LIMITS)
        self.source.setText(f"Memory figures are {plan.memory.source}.")
        self.advice.set(plan.alternatives)
        for part in (self.sliders, self.memory, self.advanced):
            part.set(plan)
        self._show_quants(plan, recommendation)
        self.reset.setVisible(state.goal.pins != Pins() or plan.variant is not recommendation.best.variant)
        self._body.show()
        self.changed.emit()

    def _show_quants(self, chosen: Plan, recommendation: Recommendation) -> None:
        self._listed = [plan.variant for plan in recommendation.plans]
        with QSignalBlocker(self.quants):
            self.quants.fill([_quant_row(plan, plan is recommendation.best) for plan in recommendation.plans])
            for index in (index for index, variant in enumerate(self._listed) if variant is chosen.variant):
                self.quants.selectRow(index)

    def _on_quant(self) -> None:
        if rows := self.quants.selectionModel().selectedRows():
            self._state.choose_variant(self._listed[rows[0].row()])


def _quant_row(plan: Plan, recommended: bool) -> tuple[str, ...]:
    speeds = (rate_text(plan.speed.prefill.value), rate_text(plan.speed.decode.value))
    name = f"{plan.variant.quant} ★" if recommended else plan.variant.quant
    quality = plan.quality.label if plan.fits else "Does not fit"
    return name, quality, size_text(plan.variant.size), str(plan.gpu_layers), *speeds
