"""Keeps tuning and measuring to the time allowed, and reports how much of it has gone."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from elbowroom.app.common.jobs import Job, Progress
from elbowroom.app.measuring.contest import OutOfTime, TrialFailed

_TICK = 0.2  # seconds between reports


class Clock(Job):
    """Raises OutOfTime wherever the work checks for a cancellation, and passes the caller's cancellation on."""

    def __init__(self, seconds: float, job: Job) -> None:
        super().__init__()
        self.seconds, self.stage = seconds, "Loading the model"
        self._job, self._started, self._shown = job, time.monotonic(), -math.inf
        self._ends, self._patience_ends = seconds, math.inf

    @property
    def spent(self) -> float:
        return time.monotonic() - self._started

    @property
    def left(self) -> float:
        return self._ends - self.spent

    def begin(self, stage: str, ends: float) -> None:
        """Begin a part of the work, which may go on until `ends` seconds of the whole have been spent."""
        self.stage, self._ends, self._shown = stage, ends, -math.inf
        self._show()

    def check(self) -> None:
        if (spent := self._show()) >= self._ends:
            raise OutOfTime
        if spent >= self._patience_ends:
            raise TrialFailed("It was many times slower, or hung.")

    def sleep(self, seconds: float) -> None:
        self._job.sleep(min(seconds, max(self.left, 0)))
        self.check()

    @contextmanager
    def patience(self, seconds: float) -> Iterator[None]:
        """Limit the time of the work inside, so that one candidate cannot use up the others' time."""
        self._patience_ends = self.spent + seconds
        try:
            yield
        finally:
            self._patience_ends = math.inf

    def _show(self) -> float:
        self._job.check()
        if (spent := self.spent) - self._shown >= _TICK:
            self._shown, total = spent, math.ceil(self.seconds)
            self._job.on_progress(Progress(self.stage, min(int(spent), total), total, "seconds"))
        return spent
