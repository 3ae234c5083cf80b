"""Provides the Update button that gets a newer or a faster llama.cpp, and shows its progress."""

from collections.abc import Callable

from PySide6.QtCore import QEvent, QObject, QUrl
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QWidget

from elbowroom.app.client import Client
from elbowroom.app.common.errors import EngineTooOld, Problem
from elbowroom.app.common.jobs import Progress
from elbowroom.app.engine.listing import ALREADY_NEWEST
from elbowroom.widgets.common.controls import Banner, ProgressView, button
from elbowroom.widgets.common.layouts import column, row
from elbowroom.widgets.common.worker import Worker

_NO_NEWER = Problem(ALREADY_NEWEST, "Try again in a few days, or choose another model.")


def open_remedy_page(client: Client) -> bool:
    """Open the web page of what must come before a faster build, such as a driver. Return whether there is one."""
    if page := (faster.page if (faster := client.engines.faster_build) else ""):
        QDesktopServices.openUrl(QUrl(page))
    return bool(page)


class EngineUpdate(QWidget):
    """Shows an update's progress.

    `button` goes into the banner that reports the problem, and this widget goes below that banner.
    """

    def __init__(self, client: Client, try_again: Callable[[], object], text: str = "") -> None:
        """With a `text`, the button is for speed, and offers the remedy for a missing faster build if one is known."""
        super().__init__()
        self._text = text
        self._client, self._try_again = client, try_again
        self.worker = Worker(self, self._on_finished, self._on_failure, self._show_progress)
        self._progress, self.failure = ProgressView(), Banner()
        self.button = button(text or "Update llama.cpp", self._start, "primary")
        self.button.installEventFilter(self)
        self.cancel = button("Cancel", self.worker.cancel)
        self.setLayout(column(row((self._progress, 1), self.cancel), self.failure))
        self.button.hide()
        self.hide()

    def offer_for(self, problem: Problem | None) -> None:
        self.button.setVisible(isinstance(problem, EngineTooOld))
        if not isinstance(problem, EngineTooOld) and not self.worker.busy:
            self.hide()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Show:
            self._name_the_remedy()
        return False

    def _name_the_remedy(self) -> None:
        if self._text:
            self.button.setText(faster.button if (faster := self._client.engines.faster_build) else self._text)

    def _start(self) -> None:
        if self._text and open_remedy_page(self._client):
            return
        self.worker.run(lambda job: self._client.engines.install_newest(job))
        self._show_progress(Progress("Looking for the newest llama.cpp"))

    def _show_progress(self, progress: Progress | None) -> None:
        self._name_the_remedy()
        self._progress.set(progress)
        self.failure.hide()
        self.button.setEnabled(progress is None)
        for each in (self, self.cancel):
            each.setVisible(progress is not None)

    def _on_finished(self, changed: bool) -> None:
        self._name_the_remedy()
        if changed:
            self._try_again()
        elif self._text and (faster := self._client.engines.faster_build):
            self._on_failure(Problem(faster.obstacle, faster.remedy))
        else:
            self._on_failure(_NO_NEWER)

    def _on_failure(self, problem: Problem) -> None:
        self.failure.report(problem)
        self.show()
