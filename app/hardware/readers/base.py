"""What every reader gives, and the tools that they share."""

import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Protocol, TypeVar, runtime_checkable

from elbowroom.app.bundle import outside_environment
from elbowroom.app.hardware.machine import Accelerator, Gpu

Value = TypeVar("Value")

_TOOL_SECONDS = 10


@dataclass(frozen=True)
class Readout:
    gpus: tuple[Gpu, ...] = ()
    accelerators: tuple[Accelerator, ...] = ()
    notes: tuple[str, ...] = ()


class Reader(Protocol):
    subject: str  # what is lost when it fails, as the start of a sentence

    def read(self) -> Readout:
        """May raise or hang: the caller keeps it in a time box."""


@dataclass(frozen=True)
class Glance:
    """The two figures of a card that are cheap enough to read several times a second."""

    free: int | None = None
    held: int | None = None  # on the card itself, by one process


@runtime_checkable
class GlancingReader(Protocol):
    def glance(self, gpu: Gpu, pid: int | None) -> Glance:
        """Leave out a figure that would need a whole reading. It must not wake the card."""


class Paced(Generic[Value]):
    """Repeats a dear call's last outcome, failure included, until it is `seconds` old."""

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
    """Empty where the kernel lacks the file, or refuses it."""
    try:
        return path.read_text(encoding="utf-8", errors="replace").strip()
    except OSError:
        return ""


def file_number(path: Path, base: int = 10) -> int | None:
    try:
        return int(file_text(path), base)
    except ValueError:
        return None
