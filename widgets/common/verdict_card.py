"""Shows what to read first: how the model will feel, whether the hardware can do more, and the best change."""

from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import QBoxLayout, QFrame

from elbowroom.app.client import Client
from elbowroom.app.common.remedies import advice_for_window
from elbowroom.app.planning.pace import Grade
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.wording.verdict import Verdict
from elbowroom.widgets.common.controls import RemedyButton, button
from elbowroom.widgets.common.engine_update import EngineUpdate
from elbowroom.widgets.common.layouts import boxed, column, row
from elbowroom.widgets.common.text import Label, restyle

_NARROW = 480  # In a card of fewer pixels, the button goes under the advice.


class VerdictCard(QFrame):
    def __init__(self, client: Client, on_plan: Callable[[Plan], object], on_engine: Callable[[], object]) -> None:
        """The fix's button calls `on_plan` with a plan, or installs the official engine and then calls `on_engine`."""
        super().__init__()
        self.setProperty("role", "banner")
        self.verdict: Verdict | None = None
        self._on_plan, self.update_engine = on_plan, EngineUpdate(client, on_engine, "Get the official build")
        self.feel, self.ceiling = Label(role="verdict", wrap=True), Label(role="lead", wrap=True)
        self.advice, self.why = Label(role="strong", wrap=True), Label(role="muted", wrap=True)
        self.fix = button("Apply", self._apply, "primary")
        self.remedy = RemedyButton()
        self._row = row((self.advice, 1), self.remedy, self.fix, self.update_engine.button, margins=(0, 6, 0, 2))
        for each in (self.remedy, self.fix, self.update_engine.button):
            self._row.setAlignment(each, Qt.AlignmentFlag.AlignLeft)
        self._change = boxed(self._row)
        parts = (self.feel, self.ceiling, self._change, self.update_engine, self.why)
        self.setLayout(column(*parts, spacing=4, margins=(18, 14, 18, 14)))
        self.hide()

    def set(self, verdict: Verdict | None) -> None:
        self.verdict = verdict
        self.setVisible(verdict is not None)
        if not verdict:
            return
        fix, why = verdict.fix, verdict.why and f"Why: {verdict.why}"
        restyle(self, "tone", verdict.tone)
        texts = {
            self.feel: verdict.feel,
            self.ceiling: verdict.ceiling,
            self.advice: fix.summary if fix else "",
            self.why: why,
        }
        for label, text in texts.items():
            label.setText(advice_for_window(text))
            label.setVisible(bool(text))
        self._change.setVisible(bool(fix and fix.summary))
        is_urgent = verdict.grade is not Grade.INSTANT  # Nobody should feel that an instant model needs work.
        restyle(self.advice, "role", "strong" if is_urgent else "muted")
        for each in (self.fix, self.update_engine.button):
            restyle(each, "role", "primary" if is_urgent else "")
        self.fix.setText(fix.button if fix and fix.button else "Apply")
        self.remedy.offer(fix.summary if fix and not fix.button else "")
        self.fix.setVisible(bool(fix and fix.button and fix.plan))
        self.update_engine.button.setVisible(bool(fix and fix.button and not fix.plan))

    def resizeEvent(self, event: QResizeEvent) -> None:
        ways = QBoxLayout.Direction
        self._row.setDirection(ways.TopToBottom if self.width() < _NARROW else ways.LeftToRight)

    def _apply(self) -> None:
        if self.verdict and self.verdict.fix and self.verdict.fix.plan:
            self._on_plan(self.verdict.fix.plan)
