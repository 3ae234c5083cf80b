"""Slow work that reports its progress and can be cancelled from another thread."""

import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from elbowroom.app.common.errors import Cancelled
from elbowroom.app.common.units import MIB, duration_text, size_text

if TYPE_CHECKING:
    from concurrent.futures import Future

_REPORT_INTERVAL = 0.05
_RATE_SETTLES, _RATE_WINDOW = 0.5, 8.0  # seconds
Result = TypeVar("Result")


@dataclass(frozen=True)
class Progress:
    stage: str
    done: int = 0
    total: int | None = None  # None where the end is not known
    unit: str = "bytes"
    seconds_left: float | None = None
    rate: float | None = None  # bytes a second

    @property
    def fraction(self) -> float | None:
        return min(self.done / self.total, 1.0) if self.total else None

    @property
    def amount(self) -> str:
        if not self.total or (self.unit == "bytes" and self.total < MIB):
            return ""
        left = "" if self.seconds_left is None else f", {duration_text(max(self.seconds_left, 1))} left"
        if self.unit == "bytes":
            rate = f", {size_text(self.rate)}/s" if self.rate else ""
            return f"{size_text(self.done)} of {size_text(self.total)}{rate}{left}"
        return f"{self.done:,} of {self.total:,} {self.unit}{left}"


class Job:
    def __init__(self, on_progress: Callable[[Progress], None] = lambda progress: None) -> None:
        self.on_progress = on_progress
        self._cancelled, self._woken = threading.Event(), threading.Event()
        self._last = ("", 0.0)
        self._recent: deque[tuple[float, int]] = deque()

    def cancel(self) -> None:
        self._cancelled.set()
        self.wake()

    def wake(self) -> None:
        self._woken.set()

    @property
    def cancelled(self) -> bool:
        return self._cancelled.is_set()

    def check(self) -> None:
        if self.cancelled:
            raise Cancelled

    def sleep(self, seconds: float) -> None:
        self._cancelled.wait(seconds)
        self.check()

    def wait(self, seconds: float) -> None:
        """Sleep for this long, unless `wake` ends the wait early."""
        self._woken.wait(seconds)
        self._woken.clear()
        self.check()

    def report(self, stage: str, done: int = 0, total: int | None = None) -> None:
        """Report progress. Raises Cancelled if the job has been cancelled."""
        self.check()
        now = time.monotonic()
        last_stage, last_time = self._last
        if stage != last_stage or done == total or now - last_time >= _REPORT_INTERVAL:
            self._last = (stage, now)
            rate = self._rate(now, done, restarts=stage != last_stage)
            left = (total - done) / rate if rate and total and done < total else None
            self.on_progress(Progress(stage, done, total, seconds_left=left, rate=rate))

    def _rate(self, now: float, done: int, restarts: bool) -> float | None:
        recent = self._recent
        if restarts or (recent and done < recent[-1][1]):
            recent.clear()
        recent.append((now, done))
        while len(recent) > 2 and now - recent[1][0] > _RATE_WINDOW:
            recent.popleft()
        then, had = recent[0]
        return (done - had) / (now - then) if now - then >= _RATE_SETTLES else None

    def run(self, work: Coroutine[Any, Any, Result]) -> Result:
        """Run a coroutine on this thread. Unlike a blocking read, it can be cancelled while it waits."""
        import asyncio

        async def watch() -> Result:
            task = asyncio.ensure_future(work)
            while not (await asyncio.wait([task], timeout=_REPORT_INTERVAL))[0]:
                self.check()  # asyncio.run cancels the task on its way out
            return task.result()

        return asyncio.run(watch())


def in_background(call: Callable[[], Result], name: str) -> "Future[Result]":
    """Run `call` on a daemon thread.

    An executor's thread would keep the app from ending while a driver or a disk hangs.
    """
    from concurrent.futures import Future

    future: Future[Result] = Future()

    def work() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, name=name, daemon=True).start()
    return future
