"""Step 4 shows the plan, its figures and its reasons."""

from PySide6.QtCore import QSignalBlocker, QTimer
from PySide6.QtWidgets import QWidget

from elbowroom.app.common.errors import EngineTooOld, Problem
from elbowroom.app.common.units import count_text, duration_text, rate_text, size_text
from elbowroom.app.models.model import Variant
from elbowroom.app.planning.inputs.goal import Pins
from elbowroom.app.planning.inputs.oom_limits import NO_OOM_LIMITS
from elbowroom.app.planning.pace import Grade
from elbowroom.app.planning.plan import Estimate, Plan, Recommendation
from elbowroom.app.planning.wording.feel import reading_feel
from elbowroom.app.planning.wording.verdict import verdict_on
from elbowroom.app.session.monitoring.breakdown import plan_breakdowns, token_breakdown
from elbowroom.widgets.common.controls import Banner, Card, button
from elbowroom.widgets.common.engine_update import EngineUpdate
from elbowroom.widgets.common.findings import AdviceList
from elbowroom.widgets.common.folds import Fold
from elbowroom.widgets.common.layouts import boxed, column, refill, row
from elbowroom.widgets.common.share_bar import ShareBar
from elbowroom.widgets.common.speed_figure import SpeedFigure
from elbowroom.widgets.common.table import Table
from elbowroom.widgets.common.text import Label, Line
from elbowroom.widgets.common.verdict_card import VerdictCard
from elbowroom.widgets.setup.plan_controls import Advanced, Sliders
from elbowroom.widgets.setup.state import WizardState
from elbowroom.widgets.setup.step import Step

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


class PlanStep(Step):
    name = "Plan"
    next_text = "Start"

    def __init__(self, state: WizardState) -> None:
        super().__init__()
        self._state = state
        self._listed: list[Variant] = []
        self._too_old: str | None = None  # the identity of an engine that has refused this model
        self.engine_update = EngineUpdate(state.client, state.prepare_engine)
        self._reset_pins = button("Reset", state.reset)
        self.warning, self.problem = Banner(), Banner(self._reset_pins, self.engine_update.button)
        self.prefill, self.decode = SpeedFigure("prefill"), SpeedFigure("decode")
        self._deep = Label(role="small", wrap=True)
        self.memory, self.sliders, self.advanced = MemoryBars(), Sliders(state), Advanced(state)
        self.quants = Table("Quants", ("Quant", "Quality", "Size", "Layers", "Reads", "Writes"), 2, 6)
        self.reset = button("Back to recommended", state.reset, "link")
        self.reasons, self._time = Label(wrap=True), ShareBar(10, duration_text)
        self.source = Label(role="small")
        self.later = button("Download for later", state.download_later, "link")
        self._side_files = Label(role="small", wrap=True)
        self.advice = AdviceList(state.adopt)
        meaning = Label(_QUANT_MEANING, "small", wrap=True)
        key = Label("★ is recommended. Layers are on the GPU; speeds are predicted tokens/s.", "small", wrap=True)
        figures = Card(
            row((self.prefill, 1), (self.decode, 1)),
            self._deep,
            self.sliders,
            self.memory,
            row((self.source, 1), self.later, self.reset),
        )
        time = Card(Label("Where a token's time goes (predicted)", "heading"), self._time)
        quants = Card(
            meaning,
            self.quants,
            key,
            self._side_files,
            spacing=4,
        )
        self.forget = button("Forget those limits", self._forget_limits, "link")
        why = Card(Label("Why", "heading"), self.reasons, row(self.forget, None))
        self.folds = (
            Fold("Other quants", column(quants), "plan.quants"),
            Fold(
                "Why these settings, and what else would help", column(self.advice, why, time, spacing=12), "plan.why"
            ),
        )
        self.verdict = VerdictCard(state.client, state.adopt, state.prepare_engine)
        self._body = boxed(column(self.verdict, self.warning, figures, *self.folds, self.advanced, spacing=10))
        self.arrange("Your plan", "", self.problem, self.engine_update, self._body)
        self.quants.itemSelectionChanged.connect(self._on_quant)
        state.model_opened.connect(self._show_waiting)
        state.planned.connect(self._show_plan)
        state.plan_worker.failed.connect(self._show_problem)
        state.check_worker.failed.connect(self._show_problem)
        state.quants_worker.failed.connect(self._show_problem)

    def _forget_limits(self) -> None:
        try:
            self._state.forget_limits()
        except Problem as problem:
            self.problem.report(problem)

    def can_advance(self) -> bool:
        plan = self._state.plan
        # Until every quant is read, only one that the user picked is sure to stay the choice.
        return (
            plan is not None and self.problem.isHidden() and (not plan.model.unread or self._state.variant is not None)
        )

    def advance(self) -> None:
        """Go on, unless the typed flags have an error. Then show that instead."""
        if self.advanced.flags.problem.isHidden():
            super().advance()
        else:
            self.advanced.toggle.setChecked(True)
            self.advanced.flags.text.setFocus()
            # The delay lets the opened fold be laid out first.
            QTimer.singleShot(50, self, lambda: self.area.ensureWidgetVisible(self.advanced.flags))

    def _show_waiting(self) -> None:
        assert self._state.model
        self.title.setText(self._state.model.name)
        self.subtitle.setText("Working out the best settings…")
        for each in (self._body, self.warning, self.problem):
            each.hide()
        self.engine_update.offer_for(None)
        self._too_old = None

    def _show_problem(self, problem: Problem) -> None:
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
        self.subtitle.setText(plan.summary + waiting)
        self.later.setVisible(plan.variant.path is None)
        self._side_files.setText(f"Not quants: {', '.join(plan.model.side_files)}")
        self._side_files.setVisible(bool(plan.model.side_files))
        # New settings cannot cure an engine that is too old.
        if plan.memory.confirmed or plan.situation.traits.identity != self._too_old:
            self.problem.hide()
        said = 0 if plan.fits else 1  # The verdict has already given the first warning of a plan that does not fit.
        self.warning.say("\n".join((*plan.warnings[said:], *plan.model.notes)))
        for figure, speed in ((self.prefill, plan.speed.prefill), (self.decode, plan.speed.decode)):
            figure.set(rate_text(speed.value), _range(speed))
        deep = (rate_text(plan.speed.prefill_full.value), rate_text(plan.speed.decode_full.value))
        full = "With the context full, it reads about {} and writes about {} tokens/s.".format(*deep)
        source = f"Speeds are predicted from {plan.speed.source.words}."
        self._deep.setText(f"At that pace, {reading_feel(plan)} to read. {full} {source}")
        self.verdict.set(verdict := verdict_on(plan))
        self.next_is_advised = verdict.grade not in (Grade.TOO_SLOW, Grade.DOES_NOT_FIT)
        self._time.set(token_breakdown(plan.speed.token_time))
        self.reasons.setText("\n\n".join(plan.reasons))
        self.forget.setVisible(plan.situation.learned(plan.variant.shape) != NO_OOM_LIMITS)
        self.source.setText(f"Memory figures are {plan.memory.source}.")
        self.advice.set(plan.alternatives)
        for part in (self.sliders, self.memory, self.advanced):
            part.set(plan)
        self._show_quants(plan, recommendation)
        self.reset.setVisible(state.goal.pins != Pins() or plan.variant is not recommendation.best.variant)
        self.next_text = ("Download and start" if plan.variant.needs_download else "Start") + " anyway" * (
            not self.next_is_advised
        )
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


def _range(speed: Estimate) -> str:
    return f"predicted, likely {rate_text(speed.low)} to {rate_text(speed.high)}"


def _quant_row(plan: Plan, recommended: bool) -> tuple[str, ...]:
    speeds = (rate_text(plan.speed.prefill.value), rate_text(plan.speed.decode.value))
    name = f"{plan.variant.quant} ★" if recommended else plan.variant.quant
    quality = plan.quality.label if plan.fits else "Does not fit"
    return name, quality, size_text(plan.variant.size), str(plan.gpu_layers), *speeds
