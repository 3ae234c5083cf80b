"""Shows where downloads go and how much is free there, and lets the user choose another drive."""

from pathlib import Path

from PySide6.QtCore import QObject, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QFileDialog, QWidget

from elbowroom.app.client import Client
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.models.library.download_folders import DownloadDrive
from elbowroom.widgets.common.controls import Banner, button
from elbowroom.widgets.common.layouts import column, row
from elbowroom.widgets.common.text import Badge, Line
from elbowroom.widgets.common.worker import Worker


class DriveState(QObject):
    """Reads and changes the download folder, off the UI thread, since a drive may have to spin up."""

    read = Signal(object)  # a DownloadDrive
    chosen = Signal(str)  # what the new drive lacks, if anything
    refused = Signal(object)  # a Problem

    def __init__(self, client: Client, parent: QObject) -> None:
        super().__init__(parent)
        self._client, self._folder = client, ""
        self._reader = Worker(self, self._on_read)
        self._chooser = Worker(self, self._on_chosen, self.refused.emit)

    def refresh(self) -> None:
        self._reader.run(lambda job: self._client.library.download_folders().drive())

    def browse(self, parent: QWidget) -> None:
        if folder := QFileDialog.getExistingDirectory(parent, "Choose a drive or folder for downloads", self._folder):
            self.choose(Path(folder))

    def choose(self, folder: Path | None) -> None:
        def work(job: Job) -> str:
            return self._client.library.download_folders().choose(folder)

        self._chooser.follow(work)

    def _on_read(self, drive: DownloadDrive) -> None:
        self._folder = str(drive.folder)
        self.read.emit(drive)

    def _on_chosen(self, lack: str) -> None:
        self.chosen.emit(lack)
        self.refresh()


class DriveView(QWidget):
    def __init__(self, state: DriveState) -> None:
        super().__init__()
        self._state = state
        self.free, self.folder, self.message = Badge(), Line(role="muted"), Banner()
        self.change = button("Change drive…", lambda: state.browse(self), "link", name="Change the drive for downloads")
        self.usual = button("Use the default", lambda: state.choose(None), "link", name="Use the default folder")
        self.usual.hide()
        self.setLayout(column(row(self.free, (self.folder, 1), self.usual, self.change), self.message, spacing=6))
        state.read.connect(self._show)
        state.chosen.connect(self._on_chosen)
        state.refused.connect(self._on_refused)

    def showEvent(self, event: QShowEvent) -> None:
        self.message.hide()
        self._state.refresh()

    def _show(self, drive: DownloadDrive) -> None:
        self.free.set(drive.headline, "warning" if drive.is_tight else "neutral")
        self.folder.setText(f"Downloads go to {drive.folder}")
        self.usual.setVisible(drive.is_chosen)

    def _on_chosen(self, lack: str) -> None:
        self.message.say(lack)

    def _on_refused(self, problem: Problem) -> None:
        self.message.report(problem)
