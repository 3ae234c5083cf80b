"""Runs a user's command in our place: with our terminal, our signals and its own exit status."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence

from elbowroom.app.common.bundle import outside_dll_path, outside_environment
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.text import one_line

_NOT_FOUND, _NOT_RUNNABLE = 127, 126  # as shells report them
_PASSED_ON = ("SIGTERM", "SIGHUP", "SIGINT", "SIGQUIT", "SIGBREAK")
# On Windows, SIGTERM stands for the closing of the console, of which the command is told too.
_FROM_THE_KEYBOARD = _PASSED_ON if sys.platform == "win32" else ("SIGINT", "SIGQUIT")


class CannotRun(Problem):
    def __init__(self, program: str, error: OSError) -> None:
        super().__init__(f"{one_line(program)} could not be started: {error.strerror}.", "Check its name and its path.")
        self.status = _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_RUNNABLE


def run_in_foreground(command: Sequence[str], variables: Mapping[str, str] | None = None) -> int:
    """Run a command and return its exit status, which is 128 plus the signal's number if a signal ended it.

    Only the main thread may call this.
    """
    try:
        with outside_dll_path():
            # Windows finds npm's .cmd files only by their full names. A launcher may pass descriptors through us.
            program = shutil.which(command[0]) if sys.platform == "win32" else None
            child = subprocess.Popen(
                command, executable=program, env={**outside_environment(), **(variables or {})}, close_fds=False
            )
    except OSError as error:
        raise CannotRun(command[0], error) from None

    def pass_on(number: int, _: object) -> None:
        # The command gets the keyboard's signals by itself.
        if signal.Signals(number).name not in _FROM_THE_KEYBOARD or not _has_keyboard():
            child.send_signal(number)

    before = {number: signal.signal(number, pass_on) for name in _PASSED_ON if (number := getattr(signal, name, None))}
    try:
        status = child.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    return status if status >= 0 else 128 - status


def _has_keyboard() -> bool:
    return sys.platform == "win32" or any(map(os.isatty, range(3)))
