"""Downloads that wait their turn, and are kept on disk until they have finished."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial

from elbowroom.app.common.errors import Cancelled, Problem, as_problem
from elbowroom.app.common.jobs import Job, Progress
from elbowroom.app.models.library.deleting import discard_unfinished
from elbowroom.app.models.library.download_folders import UnfitDrive
from elbowroom.app.models.model import Model, Variant
from elbowroom.app.models.opening import open_model
from elbowroom.app.models.reference import HubReference, parse_reference
from elbowroom.app.store.document import Document
from elbowroom.app.store.home import Home


@dataclass(frozen=True)
class QueuedDownload:
    name: str
    reference: str
    quant: str
    vision: bool = False


@dataclass(frozen=True)
class _Queue:
    downloads: tuple[QueuedDownload, ...] = ()


class QueueStore:
    def __init__(self, home: Home) -> None:
        self._document = Document(home.root / "queue.json")

    def load(self) -> list[QueuedDownload]:
        return list(self._document.load(_Queue).downloads)

    def add(self, wanted: QueuedDownload) -> None:
        self._document.change(_Queue, lambda old: {"downloads": list(dict.fromkeys((*old.downloads, wanted)))})

    def remove(self, wanted: QueuedDownload) -> None:
        self._document.change(_Queue, lambda old: {"downloads": [each for each in old.downloads if each != wanted]})


class Stage(StrEnum):
    WAITING = "Waiting"
    RUNNING = "Under way"
    PAUSED = "Paused"
    FAILED = "Failed"
    DONE = "Done"


@dataclass(frozen=True)
class Transfer:
    wanted: QueuedDownload
    stage: Stage
    progress: Progress | None = None
    problem: Problem | None = None


class DownloadQueue:
    """Runs downloads in the background. Only `close` blocks, and the listener is also called from other threads."""

    def __init__(
        self, home: Home, obtain: Callable[[Model, Variant, bool, Job], object], listener: Callable[[], None]
    ) -> None:
        self._home, self._obtain, self._listener = home, obtain, listener
        self._store = QueueStore(home)
        # What an earlier run left does not take the connection unasked.
        self._transfers = {wanted: Transfer(wanted, Stage.PAUSED) for wanted in self._store.load()}
        self._lock = threading.RLock()
        self._stopped = threading.Condition(self._lock)
        self._running: QueuedDownload | None = None
        self._job: Job | None = None
        self._thread: threading.Thread | None = None

    @property
    def transfers(self) -> list[Transfer]:
        with self._lock:
            return list(self._transfers.values())

    def add(self, wanted: QueuedDownload) -> None:
        """Queue a download, or resume one."""
        with self._lock:
            if (known := self._transfers.get(wanted)) and known.stage in (Stage.WAITING, Stage.RUNNING):
                return
            self._transfers[wanted] = Transfer(wanted, Stage.WAITING)
            if not self._thread:
                self._thread = threading.Thread(target=self._work, name="downloads", daemon=True)
                self._thread.start()
        with suppress(Problem):
            self._store.add(wanted)
        self._listener()

    def pause(self, wanted: QueuedDownload) -> None:
        with self._lock:
            if (known := self._transfers.get(wanted)) and known.stage in (Stage.WAITING, Stage.RUNNING):
                if known.stage is Stage.RUNNING and self._job:
                    self._job.cancel()
                self._transfers[wanted] = replace(known, stage=Stage.PAUSED)
        self._listener()

    def remove(self, wanted: QueuedDownload) -> None:
        """Drop a download and delete its unfinished files, unless another in the queue is from the same repository."""
        self.pause(wanted)
        with self._lock:
            removed = self._transfers.pop(wanted, None)
        with suppress(Problem):
            self._store.remove(wanted)
        if removed and removed.stage is not Stage.DONE:
            threading.Thread(target=self._discard, args=(wanted,), name="discarding", daemon=True).start()
        self._listener()

    def follow_folder(self) -> None:
        """Carry on in a newly chosen download folder with what is under way, and with what the old one refused."""
        for each in self.transfers:
            if each.stage is Stage.RUNNING or isinstance(each.problem, UnfitDrive):
                self.pause(each.wanted)
                self.add(each.wanted)

    def repositories(self) -> set[str]:
        """Return, in lower case, the repositories that the queue has not finished with."""
        return {_repository(each.wanted) for each in self.transfers if each.stage is not Stage.DONE}

    def _discard(self, wanted: QueuedDownload) -> None:
        with self._stopped:
            self._stopped.wait_for(lambda: self._running != wanted or wanted in self._transfers)
        if (repository := _repository(wanted)) not in self.repositories():
            with suppress(Problem):  # the Models page still lists what could not be deleted
                discard_unfinished(repository, self._home)
        self._listener()

    def close(self) -> None:
        thread = self._thread
        for transfer in reversed(self.transfers):
            self.pause(transfer.wanted)
        if thread:
            thread.join(2)

    def _work(self) -> None:
        while True:
            with self._lock:
                wanted = next((each.wanted for each in self.transfers if each.stage is Stage.WAITING), None)
                self._running = wanted
                self._stopped.notify_all()
                if not wanted:
                    self._thread = None
                    return
                job = self._job = Job(partial(self._report, wanted))
                self._transfers[wanted] = Transfer(wanted, Stage.RUNNING)
            try:
                offered = open_model(wanted.reference, self._home, job, waits=True, needed_quant=wanted.quant)
                model = offered.one(wanted.quant)
                self._obtain(model, model.variants[0], wanted.vision, job)
                with suppress(Problem):
                    self._store.remove(wanted)
                self._change(Transfer(wanted, Stage.DONE))
            except Cancelled:
                pass
            except Exception as error:
                self._change(Transfer(wanted, Stage.FAILED, problem=as_problem(error)))

    def _report(self, wanted: QueuedDownload, progress: Progress) -> None:
        self._change(Transfer(wanted, Stage.RUNNING, progress))

    def _change(self, transfer: Transfer) -> None:
        with self._lock:
            if (known := self._transfers.get(transfer.wanted)) and known.stage is Stage.RUNNING:
                self._transfers[transfer.wanted] = transfer
        self._listener()


def _repository(wanted: QueuedDownload) -> str:
    with suppress(Problem):
        if isinstance(reference := parse_reference(wanted.reference), HubReference):
            return reference.repo.casefold()
    return ""
