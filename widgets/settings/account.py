"""Signs the user in to Hugging Face, and out again."""

from collections.abc import Callable
from types import ModuleType

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QLineEdit

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.widgets.common.controls import Banner, Card, button, line_edit
from elbowroom.widgets.common.layouts import row
from elbowroom.widgets.common.text import Label
from elbowroom.widgets.common.worker import Worker

_SIGNED_OUT = "Only gated and private models need a sign-in. Make a token at huggingface.co/settings/tokens."


class AccountCard(Card):
    def __init__(self) -> None:
        self.state, self.problem = Label(_SIGNED_OUT, "muted", wrap=True), Banner()
        self.token = line_edit("Access token", "Access token", self._sign_in)
        self.enter = button("Sign in", self._sign_in)
        self.leave = button("Sign out", lambda: self._run(lambda account: account.sign_out()))
        super().__init__(
            Label("Hugging Face", "heading"),
            row((self.state, 1), self.leave),
            row((self.token, 1), self.enter),
            self.problem,
        )
        self.token.setEchoMode(QLineEdit.EchoMode.Password)
        self.leave.hide()
        self.worker = Worker(self, self._show, self._show_problem)

    def showEvent(self, event: QShowEvent) -> None:
        self._run(lambda account: account.account_name())

    def _sign_in(self) -> None:
        token = self.token.text()
        self._run(lambda account: account.sign_in(token))

    def _run(self, work: Callable[[ModuleType], str | None]) -> None:
        """The Hub's client is imported on the worker's thread, since that is too slow for the window's."""
        self.problem.hide()

        def call(job: Job) -> str | None:
            from elbowroom.app.models.hub import account

            return work(account)

        self.worker.run(call)

    def _show(self, name: str | None) -> None:
        self.state.setText(f"Signed in as {name}." if name else _SIGNED_OUT)
        self.leave.setVisible(bool(name))
        for each in (self.token, self.enter):
            each.setVisible(not name)
        if name:
            self.token.clear()

    def _show_problem(self, problem: Problem) -> None:
        self.problem.report(problem)
        self.leave.setVisible(not self.token.text())  # a kept token that has expired must be removable
