"""Prints for the commands, so that outside text never becomes markup or a control code."""

import atexit
import errno
import io
import json
import os
import stat
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

from elbowroom.app.common.jobs import Progress
from elbowroom.app.common.mailbox import Mailbox
from elbowroom.app.common.text import printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress as Bar


class _Pipe(io.FileIO):
    """Raises BrokenPipeError when the reader has left.

    Windows reports that as EINVAL, which could not be told from other errors later.
    """

    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except OSError as error:
            if error.errno == errno.EINVAL:
                raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from error
            raise


def prepare_streams() -> None:
    """Make pipes and files carry UTF-8, whatever the code page. A terminal keeps its own encoding."""
    if sys.platform == "win32":
        if sys.stdout is sys.__stdout__ and sys.stdout and not sys.stdout.isatty():
            sys.stdout = io.TextIOWrapper(io.BufferedWriter(_Pipe(sys.stdout.fileno(), "w", closefd=False)), "utf-8")
        if sys.stderr is sys.__stderr__ and sys.stderr and not sys.stderr.isatty():
            pipe = io.BufferedWriter(_Pipe(sys.stderr.fileno(), "w", closefd=False))
            sys.stderr = io.TextIOWrapper(pipe, "utf-8", line_buffering=True)
    # PowerShell may begin what it pipes in with a byte order mark.
    for stream, encoding in ((sys.stdin, "utf-8-sig"), (sys.stdout, "utf-8"), (sys.stderr, "utf-8")):
        if isinstance(stream, io.TextIOWrapper):
            with suppress(io.UnsupportedOperation):  # some of it has been read already
                stream.reconfigure(encoding=None if stream.isatty() else encoding, errors="replace")


def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def print_json(content: dict[str, Any]) -> None:
    print(json.dumps(content, indent=2), flush=True)


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int) -> None:
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for index, heading in enumerate(headings):
        table.add_column(heading, justify="left" if index < text_columns else "right")
    for cells in rows:
        table.add_row(*map(printable, cells))
    if rows:
        console().print("", table)


def say(text: str) -> None:
    print(f"{printable(text)}\n", end="", file=sys.stderr, flush=True)  # A single write is kept or dropped whole.


def never_wait_for_stderr() -> None:
    """Drop lines once standard error's pipe is full, since a program that starts a server may never read it."""
    with suppress(OSError, ValueError, AttributeError):  # it is not a file at all
        mode = os.fstat(descriptor := sys.stderr.fileno()).st_mode
        if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
            sys.stderr = _DroppingStream(descriptor, sys.stderr.encoding)


class _DroppingStream(io.TextIOBase):
    def __init__(self, descriptor: int, encoding: str) -> None:
        # This bypasses sys.stderr, since a thread that is stuck in it holds a lock that Python needs in order to exit.
        self._mailbox = Mailbox[str](lambda text: os.write(descriptor, text.encode(encoding, "replace")))
        atexit.register(self._mailbox.flush)

    def write(self, text: str) -> int:
        self._mailbox.put(text)
        return len(text)


class ProgressLine:
    """Shows progress on standard error, as a bar in a terminal and elsewhere as a line for each quarter of a stage."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._bar: Bar | None = None
        self._shown: tuple[str, int] = ("", 0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def show(self, progress: Progress) -> None:
        with self._lock:
            if sys.stderr.isatty():
                self._draw(progress)
            elif self._shown != (step := (progress.stage, int((progress.fraction or 0) * 4) if progress.amount else 0)):
                self._shown = step
                say(f"{progress.stage}: {progress.amount}" if progress.amount else f"{progress.stage}…")

    def follow(self, event: object) -> None:
        """Show the progress of each of the supervisor's events that has any."""
        if progress := getattr(event, "progress", None):
            self.show(progress)

    def clear(self) -> None:
        with self._lock:
            if self._bar:
                self._bar.stop()
            self._bar = None

    def _draw(self, progress: Progress) -> None:
        from rich.progress import BarColumn, SpinnerColumn, TextColumn
        from rich.progress import Progress as Bar

        if not self._bar:
            text, amount = (TextColumn(each, markup=False) for each in ("{task.description}", "{task.fields[amount]}"))
            self._bar = Bar(
                SpinnerColumn(),
                text,
                BarColumn(),
                amount,
                console=console(stderr=True),
                transient=True,
                redirect_stdout=False,
            )
            self._bar.start()
        if not self._bar.tasks or self._bar.tasks[0].description != progress.stage:
            for task in self._bar.task_ids:
                self._bar.remove_task(task)
            self._bar.add_task(progress.stage, total=progress.total, amount="")
        self._bar.update(self._bar.task_ids[0], completed=progress.done, amount=progress.amount)
