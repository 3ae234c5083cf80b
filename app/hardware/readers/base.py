"""Defines what every reader gives, the tools that readers share, and the time limit that guards against a
hung driver.
"""

import subprocess
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, Protocol, TypeVar, runtime_checkable

from elbowroom.app.common.bundle import outside_environment
from elbowroom.app.common.jobs import in_background
from elbowroom.app.common.text import one_line
from elbowroom.app.hardware.machine import Accelerator, Gpu

Value = TypeVar("Value")

_TOOL_SECONDS = 10

FIRST_SECONDS = 6.0  # a driver may have to start its cards
_LATER_SECONDS = 1.5
_GRACE_SECONDS = 10.0


@dataclass(frozen=True)
class Readout:
    gpus: tuple[Gpu, ...] = ()
    accelerators: tuple[Accelerator, ...] = ()
    notes: tuple[str, ...] = ()


class Reader(Protocol):
    subject: str  # This names what is lost when the reader fails, as the start of a sentence.

    def read(self) -> Readout:
        """Read the cards. This may raise or hang, so the caller runs it in a TimeBox."""


@dataclass(frozen=True)
class Glance:
    """Holds the two figures of a card that are cheap enough to read several times a second."""

    free: int | None = None
    held: int | None = None  # One process holds this many bytes on the card itself.


@runtime_checkable
class GlancingReader(Protocol):
    def glance(self, gpu: Gpu, pid: int | None) -> Glance:
        """Read the cheap figures without waking the card, and leave out any that would need a whole reading."""


class Paced(Generic[Value]):
    """Caches an expensive call's last outcome, even a failure, until it is `seconds` old."""

    def __init__(self, call: Callable[[], Value], seconds: float) -> None:
        self._call, self._seconds = call, seconds
        self._last: tuple[float, Value | Exception] | None = None

    def __call__(self) -> Value:
        if not self._last or time.monotonic() - self._last[0] >= self._seconds:
            outcome: Value | Exception
            try:
                outcome = self._call()
            except Exception as error:
                outcome = error
            self._last = time.monotonic(), outcome
        if isinstance(outcome := self._last[1], Exception):
            raise outcome.with_traceback(None)
        return outcome


def tool_output(*command: str) -> str:
    done = subprocess.run(
        command,
        env=outside_environment(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=_TOOL_SECONDS,
        check=False,
    )
    if done.returncode:
        raise OSError((done.stderr or done.stdout).strip() or f"{command[0]} ended with status {done.returncode}")
    return done.stdout


def file_text(path: Path) -> str:
    """Read a kernel file, or return an empty string where it is missing or refused."""
    try:
        return path.read_text(encoding="utf-8", errors="replace").strip()
    except OSError:
        return ""


def file_number(path: Path, base: int = 10) -> int | None:
    try:
        return int(file_text(path), base)
    except ValueError:
        return None


class TimeBox:
    """Runs a reader with a time limit. A call that hangs is waited for once, and no other is made until it returns."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._pending: Future[Readout] | None = None
        self._deadline = 0.0
        self._last, self._failing_since = Readout(), float("inf")

    def start(self) -> None:
        if self._pending and self._pending.done() and not self._pending.exception():
            # A driver that is always late still gives figures, one reading behind.
            self._last, self._failing_since = self._pending.result(), float("inf")
        if not self._pending or self._pending.done():
            self._deadline = time.monotonic() + (_LATER_SECONDS if self._deadline else FIRST_SECONDS)
            self._pending = in_background(self._reader.read, "gpu-reader")

    def finish(self) -> Readout:
        assert self._pending
        try:
            self._last = self._pending.result(max(self._deadline - time.monotonic(), 0))
        except Exception as error:
            why = (one_line(str(error), 120) or type(error).__name__) if self._pending.done() else "no answer in time"
            return self._without_reader(why)
        self._pending, self._failing_since = None, float("inf")
        return self._last

    def _without_reader(self, why: str) -> Readout:
        """Report a failed reading.

        The last figures stand for a moment, so that one slow answer does not take a card away.
        """
        self._failing_since = min(self._failing_since, time.monotonic())
        known = self._last if time.monotonic() - self._failing_since < _GRACE_SECONDS else Readout()
        note = f"{self._reader.subject} could not be read ({why}). If this lasts, restart or update the driver."
        return replace(known, notes=(*known.notes, note))
