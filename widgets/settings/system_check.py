"""Runs the system check, and shows its results."""

from PySide6.QtWidgets import QWidget

from elbowroom.app.client import Client
from elbowroom.app.common.remedies import advice_for_window
from elbowroom.app.doctor import Check, CheckStatus
from elbowroom.widgets.common.controls import Banner, Card, ProgressView, RemedyButton, button
from elbowroom.widgets.common.layouts import boxed, column, refill, row
from elbowroom.widgets.common.text import Badge, Label
from elbowroom.widgets.common.worker import Worker

_BADGES = {
    CheckStatus.OK: ("Fine", "good"),
    CheckStatus.WARNING: ("Warning", "warning"),
    CheckStatus.FAILED: ("Failed", "bad"),
}


class SystemCheckCard(Card):
    def __init__(self, client: Client) -> None:
        self.start = button("Check now", lambda: self.worker.run(client.check_system))
        self._rows, progress, problem = column(spacing=8), ProgressView(), Banner()
        about = Label("Driver, engine, devices, disk and Hugging Face.", "muted")
        heading = row((column(Label("System check", "heading"), about, spacing=2), 1), self.start)
        super().__init__(heading, progress, problem, self._rows)
        self.start.clicked.connect(problem.hide)
        self.checks: list[Check] = []
        self.worker = Worker(self, self._show, problem.report, progress.set)

    def _show(self, checks: list[Check]) -> None:
        self.checks = checks
        refill(self._rows, map(self._row, checks))

    def _row(self, check: Check) -> QWidget:
        name, said = Label(check.name, "strong"), f"{check.detail} {check.next_step}"
        name.setFixedWidth(140)
        remedy = RemedyButton()
        made = boxed(row(name, (Label(advice_for_window(said), wrap=True), 1), remedy, Badge(*_BADGES[check.status])))
        remedy.offer(said)
        return made
