"""Lists and edits the other computers whose memory a plan may use."""

from collections.abc import Callable
from functools import partial

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QWidget

from elbowroom.app.client import Client
from elbowroom.app.common.jobs import Job
from elbowroom.app.engine.remotes.registry import Remote
from elbowroom.app.hardware.remote import WARNING
from elbowroom.widgets.common.controls import Banner, Card, ProgressView, button, line_edit
from elbowroom.widgets.common.layouts import boxed, column, refill, row
from elbowroom.widgets.common.text import Badge, Label, Line
from elbowroom.widgets.common.worker import Worker

_PURPOSE = (
    "A computer that runs llama.cpp's ggml-rpc-server lends its memory to models that are too large for this one."
)


class RemotesCard(Card):
    def __init__(self, client: Client) -> None:
        self._client = client
        self._rows, self._progress, self.problem, self.warning = column(spacing=8), ProgressView(), Banner(), Banner()
        self.address = line_edit("Address of the other computer", "HOST:PORT, such as 192.168.1.20:50052", self._add)
        self.begin = button("Add a computer…", lambda: self._show_form(True))
        self.add = button("I trust this network: add it", self._add, "primary")
        self._again = button("Check again", lambda: self._change(lambda job: None), "link")
        entry = row((self.address, 1), button("Cancel", self._cancel), self.add)
        self._form = boxed(column(self.warning, entry, spacing=8))
        heading = row(Label("Other computers", "heading"), None, self._again, self.begin)
        super().__init__(
            heading, Label(_PURPOSE, "muted", wrap=True), self._rows, self._form, self._progress, self.problem
        )
        self.listed: list[Remote] = []
        self.worker = Worker(self, self._show, self.problem.report, self._progress.set)
        self.warning.say(WARNING)
        self._form.hide()
        self._again.hide()

    def showEvent(self, event: QShowEvent) -> None:
        if not self.worker.busy:
            self.worker.run(self._client.remotes.check)

    def remove(self, address: str) -> None:
        self._change(lambda job: self._client.remotes.remove(address))

    def _add(self) -> None:
        self._change(partial(self._client.remotes.add, self.address.text()))

    def _cancel(self) -> None:
        self.worker.cancel()
        self._show_form(False)

    def _show_form(self, shown: bool) -> None:
        self.problem.hide()
        self.address.clear()
        self._form.setVisible(shown)
        self.begin.setVisible(not shown)
        (self.address if shown else self.begin).setFocus()

    def _change(self, work: Callable[[Job], object]) -> None:
        def change_and_list(job: Job) -> list[Remote]:
            work(job)
            return self._client.remotes.check(job)

        self.problem.hide()
        self.worker.run(change_and_list)

    def _show(self, listed: list[Remote]) -> None:
        if len(listed) > len(self.listed) and not self._form.isHidden():
            self._show_form(False)
        self.listed = listed
        self._again.setVisible(bool(listed))
        refill(self._rows, map(self._row, listed))

    def _row(self, remote: Remote) -> QWidget:
        words = boxed(column(Line(remote.address, "strong"), Label(remote.facts, "small", wrap=True), spacing=1))
        remove = button("Remove", partial(self.remove, remote.address), "link", name=f"Remove {remote.address}")
        return boxed(row((words, 1), Badge("Not used", "bad") if remote.problem else Badge("Ready", "good"), remove))
