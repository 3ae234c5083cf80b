"""Holds the five steps, and moves between them."""

from functools import partial

from PySide6.QtCore import QTimer
from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import QButtonGroup, QFrame, QStackedWidget, QWidget

from elbowroom.app.planning.inputs.goal import Goal
from elbowroom.app.session.status import State, Status
from elbowroom.widgets.common.controls import button
from elbowroom.widgets.common.layouts import PAGE_MARGIN, column, row
from elbowroom.widgets.common.text import restyle
from elbowroom.widgets.setup.engine_offer import EngineOffer
from elbowroom.widgets.setup.goal_step import GoalStep
from elbowroom.widgets.setup.machine_step import MachineStep
from elbowroom.widgets.setup.model_step import ModelStep
from elbowroom.widgets.setup.plan_step import PlanStep
from elbowroom.widgets.setup.start_step import StartStep
from elbowroom.widgets.setup.state import WizardState
from elbowroom.widgets.setup.step import Step
from elbowroom.widgets.supervisor_link import SupervisorLink

_WATCH_INTERVAL_MS = 1500


class Wizard(QWidget):
    def __init__(self, state: WizardState, link: SupervisorLink) -> None:
        super().__init__()
        self._state = state
        self.machine, self.goal, self.model = MachineStep(state), GoalStep(state), ModelStep(state)
        self.offer = EngineOffer(state)
        self.plan, self.start = PlanStep(state), StartStep(state.client, link)
        self._steps: list[Step] = [self.machine, self.goal, self.model, self.plan, self.start]
        self._stack, self._tabs = QStackedWidget(), QButtonGroup(self)
        for index, step in enumerate(self._steps):
            self._stack.addWidget(step)
            tab = button(f"{index + 1}  {step.name}", partial(self._jump, step), "step")
            tab.setCheckable(True)
            self._tabs.addButton(tab, index)
            step.changed.connect(self._refresh)
            step.done.connect(partial(self._finish, step))
        tabs = row(*self._tabs.buttons(), None, spacing=4, margins=(PAGE_MARGIN - 12, 14, PAGE_MARGIN, 8))
        self.back, self.next = button("Back", self._go_back), button("Next", lambda: self.step.advance(), "primary")
        footer = QFrame()
        footer.setProperty("role", "footer")
        footer.setLayout(row(self.back, None, self.next, margins=(PAGE_MARGIN, 10, PAGE_MARGIN, 10)))
        self.setLayout(column(tabs, self.offer, (self._stack, 1), footer, spacing=0))
        # The machine is polled only while the wizard shows, since that keeps a laptop's GPU awake.
        self._watch = QTimer(self, interval=_WATCH_INTERVAL_MS)
        self._watch.timeout.connect(state.read_machine)
        state.model_worker.progressed.connect(self._on_opening)
        state.model_worker.failed.connect(lambda: self.go_to(self.model))
        link.status_changed.connect(self._on_status)
        self._refresh()

    @property
    def step(self) -> Step:
        return self._steps[self._stack.currentIndex()]

    def go_to(self, step: Step) -> None:
        self._stack.setCurrentWidget(step)
        self._refresh()

    @property
    def is_starting(self) -> bool:
        return self.step is self.start

    def open_model(self, reference: str, goal: Goal | None = None, quant: str | None = None) -> None:
        self.go_to(self.model)
        self.model.open(reference)
        if goal:
            self._state.open(reference, quant, goal)

    def showEvent(self, event: QShowEvent) -> None:
        self._state.read_machine()
        self._watch.start()
        if not event.spontaneous():
            (self.next if self.next.isEnabled() and self.next.isVisible() else self).setFocus()

    def hideEvent(self, event: QHideEvent) -> None:
        self._watch.stop()

    def _finish(self, step: Step) -> None:
        if step not in (self.plan, self.start):
            self.go_to(self._steps[self._steps.index(step) + 1])
        elif self._state.start():
            self.go_to(self.start)

    def _go_back(self) -> None:
        self._jump(self._steps[self._stack.currentIndex() - 1])

    def _jump(self, step: Step) -> None:
        if step is not self.step:
            self.step.leave()
        self.go_to(step)

    def _on_opening(self, progress: object) -> None:
        if progress and not (self._state.model and self._state.model.unread):
            self.go_to(self.model)

    def _on_status(self, status: Status) -> None:
        if status.state is State.READY and self.step is self.start:
            self.go_to(self.plan)  # A user who comes back to change something begins at the plan.

    def _refresh(self) -> None:
        current = self._stack.currentIndex()
        furthest = max(current, 3 if self._state.model else 2 if self._state.machine else 0)
        for index in range(len(self._steps)):
            self._tabs.button(index).setEnabled(index <= furthest)
        self._tabs.button(current).setChecked(True)
        self.back.setVisible(current > 0)
        self.next.setText(self.step.next_text)
        restyle(self.next, "role", "primary" if self.step.next_is_advised else "")
        was_enabled = self.next.isEnabled()
        focused = self.window().focusWidget()  # `hasFocus` is false while another window is in front
        if not self.step.can_advance() and focused is self.next:
            self.setFocus()  # Otherwise Qt would hand the focus to the sidebar.
        self.next.setEnabled(self.step.can_advance())
        self.next.setVisible(self.step is not self.start or self.step.can_advance())
        if focused is self and self.next.isEnabled() and not was_enabled:
            self.next.setFocus()
