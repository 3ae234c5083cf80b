"""Lists each engine that was found or installed, and lets the user choose between them."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QFileDialog, QWidget

from elbowroom.app.client import Client
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job, Progress
from elbowroom.app.engine.listing import ALREADY_NEWEST, ListedEngine
from elbowroom.app.session.status import Status
from elbowroom.widgets.common.controls import Banner, Card, ProgressView, button
from elbowroom.widgets.common.engine_update import open_remedy_page
from elbowroom.widgets.common.layouts import boxed, column, refill, row
from elbowroom.widgets.common.text import Badge, Label, Line, explain
from elbowroom.widgets.common.worker import Worker
from elbowroom.widgets.supervisor_link import SupervisorLink

_UPDATED = "The newest llama.cpp is installed. Each model uses it from its next start, unless another is faster."


class EnginesCard(Card):
    changed = Signal()

    def __init__(self, client: Client, link: SupervisorLink) -> None:
        self._client, self._link = client, link
        self._rows, self._mode = column(spacing=8), Label(role="muted", wrap=True)
        self.automatic = button("Choose automatically", lambda: self.use(""), "link")
        self.install = button("Update", self.install_newest)
        self.cancel = button("Cancel", lambda: self.worker.cancel())
        self._progress, self.problem = ProgressView(), Banner()
        self.remedy = button("Get the faster build", self._apply_remedy, "primary")
        self.slower = Banner(self.remedy)
        heading = row(Label("Engine (llama.cpp)", "heading"), None, button("Use your own…", self._browse), self.install)
        mode, progress = row((self._mode, 1), self.automatic), row((self._progress, 1), self.cancel)
        super().__init__(heading, mode, self._rows, self.slower, progress, self.problem)
        self.listed: list[ListedEngine] = []
        self.worker = Worker(self, self._show, self._on_failure, self._show_progress)
        self.worker.shared.connect(lambda outcome: self.problem.say(outcome, "good"))
        self._has_changed, self._was_paused = False, bool(link.status.holds)
        link.status_changed.connect(self._follow_pause)
        self.cancel.hide()
        self.automatic.hide()

    def showEvent(self, event: QShowEvent) -> None:
        self._refresh()

    def _follow_pause(self, status: Status) -> None:
        """During a pause the list holds only what was known before, so it is read again afterwards."""
        if self._was_paused and not status.holds and self.isVisible():
            self._refresh()
        self._was_paused = bool(status.holds)

    def _refresh(self) -> None:
        if not self.worker.busy:
            self.worker.run(self._client.engines.listed)

    def use(self, choice: str) -> None:
        self._change(partial(self._client.engines.choose, choice))

    def remove(self, choice: str) -> None:
        status = self._link.status
        in_use = [plan.engine for plan in status.plans_in_use]
        self._change(partial(self._client.engines.remove, choice, running=status.any_active, in_use=in_use))

    def install_newest(self) -> None:
        self._change(
            lambda job: self.worker.share(job, _UPDATED if self._client.engines.install_newest(job) else ALREADY_NEWEST)
        )

    def _apply_remedy(self) -> None:
        if not open_remedy_page(self._client):
            self.install_newest()

    def _on_failure(self, problem: Problem) -> None:
        self.problem.report(problem)
        self._show_slower()

    def _show_slower(self) -> None:
        if faster := self._client.engines.faster_build:
            self.remedy.setText(faster.button)
            # The remedy for a build that only needs installing names this page, where the button says it better.
            remedy = f"\n{faster.remedy}" if faster.page else ""
            self.slower.say(f"This computer would be faster with {faster.name}. {faster.obstacle}{remedy}")
        else:
            self.slower.hide()

    def _browse(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Choose llama-server, build 9222 or later")[0]:
            self.use(path)

    def _change(self, work: Callable[[Job], object]) -> None:
        def change_and_list(job: Job) -> list[ListedEngine]:
            work(job)
            return self._client.engines.listed(job)

        self.problem.hide()
        self._has_changed = True
        self.worker.run(change_and_list)

    def _show_progress(self, progress: Progress | None) -> None:
        """Show the progress of a change. A list that is only being refreshed stays still."""
        shown = progress if self._has_changed or not self.listed else None
        self._progress.set(shown)
        self.cancel.setVisible(shown is not None)
        self.remedy.setEnabled(shown is None)

    def _show(self, listed: list[ListedEngine]) -> None:
        self.listed, chosen = listed, bool(self._client.engines.choice)
        mode = (
            "You have chosen the engine." if chosen else "Each model starts on the engine that is fastest for its plan."
        )
        self._mode.setText(mode if listed else "None is installed yet.")
        self.install.setText("Update" if listed else "Install")
        self.automatic.setVisible(chosen)
        refill(self._rows, map(self._row, listed))
        self._show_slower()
        if self._has_changed:
            self._has_changed = False
            self.changed.emit()

    def _row(self, listed: ListedEngine) -> QWidget:
        age = Badge(listed.age, "warning" if listed.in_use and listed.is_old else "neutral")
        heading = row(Label(listed.title, "strong"), age, None)
        choice, words = listed.known.choice, boxed(column(heading, Line(listed.facts, "small"), spacing=2))
        explain(words, choice)
        state = Badge("In use", "good") if listed.in_use else Badge("Does not run", "bad") if listed.problem else None
        use = state or button("Use", partial(self.use, choice), "link")
        remove = [button("Remove", partial(self.remove, choice), "link")] if listed.known.folder else []
        return boxed(row((words, 1), *remove, use))
