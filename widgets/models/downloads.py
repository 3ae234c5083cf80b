"""Shows the download queue on the Models page."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QEvent, QObject, Signal
from PySide6.QtWidgets import QWidget

from elbowroom.app.client import Client
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import size_text
from elbowroom.app.models.downloads.queue import DownloadQueue, QueuedDownload, Stage, Transfer
from elbowroom.app.models.library.deleting import Deletion
from elbowroom.widgets.common.controls import Banner, Card, ProgressView, button
from elbowroom.widgets.common.engine_update import EngineUpdate
from elbowroom.widgets.common.layouts import column, refill, row
from elbowroom.widgets.common.text import Badge, Label, Line, explain
from elbowroom.widgets.common.worker import Worker, on_ui_thread

_TONES = {Stage.RUNNING: "info", Stage.FAILED: "bad", Stage.DONE: "good"}


class TransferRow(QWidget):
    def __init__(self, wanted: QueuedDownload, queue: DownloadQueue, client: Client) -> None:
        super().__init__()
        self.engine_update = EngineUpdate(client, lambda: queue.add(wanted))
        self.stage, self.progress, self.problem = Badge(), ProgressView(), Banner(self.engine_update.button)
        self.pause = button("Pause", lambda: queue.pause(wanted), "link")
        self.resume = button("Resume", lambda: queue.add(wanted), "link")
        self.remove = button("Remove", lambda: queue.remove(wanted), "link")
        name = Line(f"{wanted.name} · {wanted.quant}", "strong")
        heading = row((name, 1), self.stage, self.pause, self.resume, self.remove)
        self.setLayout(column(heading, self.progress, self.problem, self.engine_update, spacing=4))

    def set(self, transfer: Transfer) -> None:
        self.stage.set(transfer.stage, _TONES.get(transfer.stage, "neutral"))
        self.progress.set(transfer.progress if transfer.stage is Stage.RUNNING else None)
        self.problem.report(transfer.problem)
        self.engine_update.offer_for(transfer.problem)
        self.pause.setVisible(transfer.stage in (Stage.WAITING, Stage.RUNNING))
        self.resume.setVisible(transfer.stage in (Stage.PAUSED, Stage.FAILED))


class UnfinishedRow(QWidget):
    """Shows a download or conversion that stopped outside the queue, and still takes space."""

    def __init__(self, left: Deletion, delete: Callable[[], None]) -> None:
        super().__init__()
        self.name = Line(f"{left.name} · {size_text(left.freed)}", "strong")
        self.delete = button("Delete", delete, "link", name=f"Delete the unfinished download of {left.name}")
        explain(self, "If you start this model again, it goes on from where it stopped.")
        self.setLayout(row((self.name, 1), Badge("Unfinished"), self.delete))


class DownloadsCard(Card):
    arrived = Signal()
    queue_changed = Signal(object)  # the repositories that it has not finished with

    def __init__(self, client: Client) -> None:
        self._list, self._unfinished_list, self._client, self.problem = column(), column(), client, Banner()
        super().__init__(Label("Downloads", "heading"), self._list, self._unfinished_list, self.problem)
        self.worker = Worker(self, self._show_unfinished, self.problem.report)
        self._unfinished: list[Deletion] = []
        show_soon = on_ui_thread(self, self._show)
        self.queue = client.open_downloads(show_soon)
        self.rows: dict[QueuedDownload, TransferRow] = {}
        self._done: set[QueuedDownload] = set()
        self.hide()
        show_soon()

    def event(self, event: QEvent) -> bool:
        # The card is hidden while it is empty, so it learns of a visit from the widget that holds it.
        if event.type() == QEvent.Type.ParentChange and (holder := self.parentWidget()):
            holder.installEventFilter(self)
        return super().event(event)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Show and not self.worker.busy:
            self.worker.run(lambda job: self._client.library.unfinished())
        return False

    def _delete(self, repository: str) -> None:
        def work(job: Job) -> list[Deletion]:
            self._client.library.discard_unfinished(repository)
            return self._client.library.unfinished()

        self.problem.hide()
        self.worker.run(work)

    def _show_unfinished(self, unfinished: list[Deletion]) -> None:
        queued = self.queue.repositories()
        self._unfinished = [each for each in unfinished if each.name.casefold() not in queued]
        rows = (UnfinishedRow(each, partial(self._delete, each.name)) for each in self._unfinished)
        refill(self._unfinished_list, rows)
        self.setVisible(bool(self.rows or self._unfinished))

    def _show(self) -> None:
        transfers = {transfer.wanted: transfer for transfer in self.queue.transfers}
        for gone in self.rows.keys() - transfers.keys():
            self.rows.pop(gone).deleteLater()
        for wanted, transfer in transfers.items():
            if wanted not in self.rows:
                self.rows[wanted] = TransferRow(wanted, self.queue, self._client)
                self._list.addWidget(self.rows[wanted])
            self.rows[wanted].set(transfer)
        if any(each.name.casefold() in self.queue.repositories() for each in self._unfinished):
            self._show_unfinished(self._unfinished)
        self.setVisible(bool(transfers or self._unfinished))
        self.queue_changed.emit(self.queue.repositories())
        done, self._done = self._done, {wanted for wanted, each in transfers.items() if each.stage is Stage.DONE}
        if self._done - done:
            self.arrived.emit()
