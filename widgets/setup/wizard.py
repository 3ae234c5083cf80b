"""Moves between Choose and Plan, and shows the plan alone as the settings of a model that runs or has run."""

from enum import Enum, auto

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QHideEvent, QKeyEvent, QShowEvent
from PySide6.QtWidgets import QFrame, QStackedWidget, QWidget

from elbowroom.app.common.errors import Problem
from elbowroom.app.planning.inputs.goal import Goal
from elbowroom.widgets.common.controls import button
from elbowroom.widgets.common.layouts import PAGE_MARGIN, column, row
from elbowroom.widgets.common.text import restyle
from elbowroom.widgets.setup.choose_step import ChooseStep
from elbowroom.widgets.setup.plan_step import PlanStep
from elbowroom.widgets.setup.state import WizardState

_WATCH_INTERVAL_MS = 1500


class _Mode(Enum):
    NEW = auto()  # The plan starts a model, and leads to the chat.
    SAVED = auto()  # It changes a model's settings, which restarts the model only if it runs.
    CURRENT = auto()  # It changes the settings of the model that the monitor shows, and starts it even after a failure.


class Wizard(QWidget):
    started = Signal()
    left = Signal()  # The settings were applied or cancelled.

    def __init__(self, state: WizardState) -> None:
        super().__init__()
        self._state = state
        self._mode, self._starts_when_planned = _Mode.NEW, False
        self.choose, self.plan, self._stack = ChooseStep(state), PlanStep(state), QStackedWidget()
        for step in (self.choose, self.plan):
            self._stack.addWidget(step)
        self.back, self.next = button("Back", self._go_back), button("Start", self._advance, "primary")
        self._footer = QFrame()
        self._footer.setProperty("role", "footer")
        self._footer.setLayout(row(self.back, None, self.next, margins=(PAGE_MARGIN, 10, PAGE_MARGIN, 10)))
        self.setLayout(column((self._stack, 1), self._footer, spacing=0))
        # The machine is polled only while the wizard shows, since that keeps a laptop's GPU awake.
        self._watch = QTimer(self, interval=_WATCH_INTERVAL_MS)
        self._watch.timeout.connect(state.read_machine)
        self.choose.opened.connect(self._on_opened)
        self.plan.changed.connect(self._refresh)
        self.plan.switched.connect(self._leave_settings)
        state.planned.connect(self._on_planned)
        state.model_opened.connect(self._refresh)
        state.model_worker.progressed.connect(self._refresh)
        state.model_worker.failed.connect(self._on_failure)
        self._refresh()

    @property
    def step(self) -> QWidget:
        return self.plan if self._stack.currentIndex() else self.choose

    def go_to(self, step: QWidget) -> None:
        self._starts_when_planned = False
        if step is self.choose:
            self._leave_settings()
            self._state.leave_profile()
        self._stack.setCurrentWidget(step)
        if step is self.plan:
            (self.next if self.next.isEnabled() else self).setFocus()
        self._refresh()

    def open_model(self, reference: str, goal: Goal | None = None, quant: str | None = None) -> None:
        self.go_to(self.choose)
        self.choose.open(reference, quant, goal)

    def open_settings(self, reference: str, goal: Goal | None, quant: str | None, is_current: bool) -> None:
        self._mode = _Mode.CURRENT if is_current else _Mode.SAVED
        self._state.open(reference, quant, goal)
        self.plan.show_waiting("Settings")
        self.plan.sizes.toggle.setChecked(True)
        self.go_to(self.plan)

    def showEvent(self, event: QShowEvent) -> None:
        self._state.read_machine()
        self._watch.start()
        if self.step is self.plan and not event.spontaneous():
            (self.next if self.next.isEnabled() else self).setFocus()

    def hideEvent(self, event: QHideEvent) -> None:
        self._watch.stop()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Escape and self.step is self.plan:
            self._go_back()
        else:
            super().keyPressEvent(event)

    @property
    def _applies(self) -> bool:
        """Tell whether the button changes a model's settings. A model that has never run has none, and starts."""
        state = self._state
        return self._mode is _Mode.CURRENT or (self._mode is _Mode.SAVED and (state.is_running or state.has_profile))

    def _leave_settings(self) -> None:
        if self._mode is not _Mode.NEW:
            self._mode = _Mode.NEW
            self.plan.sizes.toggle.setChecked(False)

    def _advance(self) -> None:
        if not self.plan.accepts_flags():
            return
        if not self._applies:
            if self._state.start():
                self.started.emit()
            return
        try:
            if self._mode is _Mode.CURRENT or self._state.is_running:
                self._state.start()
            else:
                self._state.save_profile()
        except Problem as problem:
            self.plan.problem.report(problem)
        else:
            self.left.emit()

    def _go_back(self) -> None:
        self._state.model_worker.cancel()
        self._state.stop_checking()
        self.go_to(self.choose) if self._mode is _Mode.NEW else self.left.emit()

    def _on_opened(self, at_once: bool) -> None:
        self.go_to(self.plan)
        self._starts_when_planned = at_once

    def _on_planned(self) -> None:
        if self._starts_when_planned and not self._state.planning:
            self._starts_when_planned = False
            if self.isVisible() and self.plan.is_advised and self.plan.can_advance():
                self._advance()

    def _on_failure(self, problem: Problem) -> None:
        if self.step is self.plan:
            self.plan.show_problem(problem)

    def _refresh(self) -> None:
        plan, is_advised = self._state.plan, self.plan.is_advised
        self._footer.setVisible(self.step is self.plan)
        self.back.setText("Back" if self._mode is _Mode.NEW else "Cancel")
        verb = "Download and start" if plan and plan.download_size else "Apply" if self._applies else "Start"
        self.next.setText(verb if is_advised else f"{verb} anyway")
        restyle(self.next, "role", "primary" if is_advised else "")
        can_advance, was_enabled = self.plan.can_advance(), self.next.isEnabled()
        focused = self.window().focusWidget()  # `hasFocus` is false while another window is in front
        if not can_advance and focused is self.next:
            self.setFocus()  # Otherwise Qt would hand the focus to the sidebar.
        self.next.setEnabled(can_advance)
        if self.window().focusWidget() is self and can_advance and not was_enabled:
            fix = self.plan.verdict.fix  # Enter must not start a model that we advise against.
            (self.next if is_advised or fix.isHidden() else fix).setFocus()
