"""Makes folders that belong to one process, and go when it does."""

import math
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from elbowroom.app.common.errors import Problem, using_file

_PREFIX = "elbowroom-scratch-"
_CLOCK_SLIP = 2.0  # seconds by which a process's start may seem to move


def scratch_folder(parent: Path | None = None) -> "tempfile.TemporaryDirectory[str]":
    """Make a folder that only its owner can open.

    It is named for this process, so that a later one can clear what a kill left.
    """
    try:
        parent = parent or Path(tempfile.gettempdir())
    except OSError as error:  # it has tried to write in each of the usual places
        what = "No folder for temporary files can be written to: the disk is full or read-only."
        raise Problem(what, "Free some space, or set TMPDIR to a folder on another disk.") from error
    with using_file(parent):
        remove_stale_scratch(parent)
        prefix = f"{_PREFIX}{os.getpid()}-{start_of(os.getpid()):.0f}-"
        return tempfile.TemporaryDirectory("", prefix, parent, ignore_cleanup_errors=True)


def remove_stale_scratch(parent: Path) -> None:
    for old in parent.glob(f"{_PREFIX}*"):
        with suppress(ValueError):  # a name without both numbers has no owner
            pid, started, _ = old.name.removeprefix(_PREFIX).split("-")
            if is_running(int(pid), float(started)):
                continue
        shutil.rmtree(old, ignore_errors=True)


class GuardedFolder:
    """Holds a scratch folder that a shell deletes as soon as this process ends, even by a kill.

    The shell waits for the end of a pipe, which the system closes. It tries twice, since an engine that is being killed
    with us may still have a file open.
    """

    def __init__(self, parent: Path) -> None:
        with using_file(parent):
            parent.mkdir(0o700, parents=True, exist_ok=True)
        self._folder = scratch_folder(parent)
        self.path = Path(self._folder.name)
        name = self.path.name  # The name has no character that is special to a shell.
        if sys.platform == "win32":
            remove = f"rmdir /s /q {name}"
            # ping stands in for a sleep, which cmd lacks.
            script = f"set /p _= & {remove} & if exist {name} (ping -n 3 127.0.0.1 & {remove})"
            # Without /d, cmd first runs the user's AutoRun command, which may move it to another folder.
            command = f'"{os.environ.get("COMSPEC", "cmd.exe")}" /d /s /c "{script}"'
            apart = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
        else:
            script = f"trap '' HUP INT TERM; read _; rm -rf {name} || (sleep 1; rm -rf {name})"
            command, apart = ["/bin/sh", "-c", script], 0
        self._guard = subprocess.Popen(
            command,
            cwd=parent,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            creationflags=apart,
        )

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.remove()

    def remove(self) -> None:
        self._folder.cleanup()
        if self._guard.returncode is None:
            self._guard.communicate()


def is_running(pid: int, started: float) -> bool:
    """Tell whether a process still runs.

    Its start time is compared too, since its id is used again after it has ended.
    """
    return abs(start_of(pid) - started) < _CLOCK_SLIP


def start_of(pid: int) -> float:
    """Return when a process started. On Linux that is counted from the boot, so that setting the clock is harmless."""
    import psutil

    with suppress(psutil.Error, OverflowError, ValueError):
        if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
            return process.create_time() - (psutil.boot_time() if psutil.LINUX else 0)
    return -math.inf
