"""Runs slow work off the UI thread, and hands its result back on it."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import ParamSpec

from PySide6.QtCore import QObject, Qt, QTimer, Signal

from elbowroom.app.common.errors import Cancelled, as_problem
from elbowroom.app.common.jobs import Job

Work = Callable[[Job], object]
Listener = Callable[..., object] | None  # as with any Qt slot, it may leave out the argument
Arguments = ParamSpec("Arguments")


class _Relay(QObject):
    called = Signal(object)

    def run(self, call: Callable[[], object]) -> None:
        call()


def on_ui_thread(owner: QObject, handler: Callable[Arguments, object]) -> Callable[Arguments, None]:
    """Wrap `handler` so that any thread can call it. Calls are queued, and dropped once `owner` has gone."""
    relay = _Relay(owner)
    relay.called.connect(relay.run, Qt.ConnectionType.QueuedConnection)

    def queue(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        with suppress(RuntimeError):  # Qt has deleted the relay
            relay.called.emit(partial(handler, *args, **kwargs))

    return queue


class Worker(QObject):
    """Runs one piece of work at a time, on a thread."""

    progressed = Signal(object)  # a Progress, and None at the end
    shared = Signal(object)  # a result so far
    finished = Signal(object)
    failed = Signal(object)  # a Problem

    def __init__(
        self, parent: QObject, on_result: Listener = None, on_failure: Listener = None, on_progress: Listener = None
    ) -> None:
        super().__init__(parent)
        for signal, listener in ((self.finished, on_result), (self.failed, on_failure), (self.progressed, on_progress)):
            if listener:
                signal.connect(listener)
        self._job: Job | None = None
        self._next: Work | None = None
        self._threads: list[threading.Thread] = []
        # Work shares the interpreter with the window, so the window first draws what has changed.
        self._due: Callable[[], None] | None = None
        self._after_drawing = QTimer(self, singleShot=True, interval=5)
        self._after_drawing.timeout.connect(self._begin)
        self._send = on_ui_thread(self, self._deliver)

    @property
    def busy(self) -> bool:
        return self._job is not None

    def run(self, work: Work) -> None:
        """Start `work`. Whatever was running is cancelled, and its result is dropped."""
        self.cancel()
        job = self._job = Job(lambda progress: self._send(job, "progressed", progress))
        self._due = partial(self._work, work, job)
        self._after_drawing.start()

    def follow(self, work: Work) -> None:
        """Run `work` once the running work has delivered. Only the newest request is kept, which suits a slider."""
        if self.busy:
            self._next = work
        else:
            self.run(work)

    def share(self, job: Job, so_far: object) -> None:
        """Hand a partial result to the UI thread. The work itself calls this."""
        self._send(job, "shared", so_far)

    def cancel(self) -> None:
        job, self._job, self._next = self._job, None, None
        self._after_drawing.stop()
        if job:
            job.cancel()
            self.progressed.emit(None)

    def close(self) -> None:
        """Cancel the work, and give it a moment to clear up after itself."""
        self.cancel()
        for thread in self._threads:
            thread.join(2)

    def _begin(self) -> None:
        thread, self._due = threading.Thread(target=self._due, name="worker", daemon=True), None
        self._threads = [*(each for each in self._threads if each.is_alive()), thread]
        thread.start()

    def _work(self, work: Work, job: Job) -> None:
        try:
            self._send(job, "finished", work(job))
        except Cancelled:
            pass
        except Exception as error:
            self._send(job, "failed", as_problem(error))

    def _deliver(self, job: Job, signal: str, value: object) -> None:
        if job is not self._job:  # it was cancelled
            return
        if signal in ("finished", "failed"):
            self._job, waiting, self._next = None, self._next, None
            self.progressed.emit(None)
            if waiting:
                self.run(waiting)
        getattr(self, signal).emit(value)
