"""Lets the Elbowrooms of one home see which of them runs a model and which measures, so that the two never overlap.

Each task leaves an empty file for as long as it lasts, whose name says whose it is.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count

from elbowroom.app.common.jobs import Job
from elbowroom.app.session.facts import ElsewhereChanged
from elbowroom.app.store.home import Home
from elbowroom.app.store.scratch import is_running, start_of

_MODEL, _MEASURING = "model", "measuring"
_LONGEST_WAIT = 3.0  # seconds. The process that measures may be suspended
_numbers = count()


class CardUsers:
    """It is safe to call from several threads. Where the home cannot be written to, the others are not told."""

    def __init__(self, home: Home) -> None:
        self._folder = home.root / "tasks"
        self._own = f"{os.getpid()}-{start_of(os.getpid()):.0f}-{next(_numbers)}."

    def elsewhere(self) -> ElsewhereChanged:
        kinds = {kind for name, kind in self._live().items() if not name.startswith(self._own)}
        return ElsewhereChanged(_MODEL in kinds, _MEASURING in kinds)

    @contextmanager
    def using(self, measures: bool, job: Job) -> Iterator[None]:
        """Show the others a task. One for a model begins only once the measuring, which gives way to it, has left."""
        name = f"{self._own}{next(_numbers)}-{_MEASURING if measures else _MODEL}"
        try:
            with suppress(OSError):
                self._folder.mkdir(parents=True, exist_ok=True)
                (self._folder / name).touch()
            deadline = time.monotonic() + _LONGEST_WAIT
            while not measures and _MEASURING in self._live().values() and time.monotonic() < deadline:
                job.sleep(0.01)
            yield
        finally:
            self._remove(name)

    def _live(self) -> dict[str, str]:
        """Return each task's kind by its file's name, and remove the files that a kill has left."""
        kinds = {}
        with suppress(OSError):
            for name in [each.name for each in self._folder.iterdir()]:
                with suppress(ValueError):
                    pid, started, _, kind = name.split("-")
                    if is_running(int(pid), float(started)):
                        kinds[name] = kind
                    else:
                        self._remove(name)
        return kinds

    def _remove(self, name: str) -> None:
        with suppress(OSError):
            (self._folder / name).unlink()
