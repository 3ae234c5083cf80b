"""One of llama.cpp's programs, running as a child that cannot outlive us."""

import os
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

from elbowroom.app.common.bundle import outside_dll_path, outside_environment
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.text import printable
from elbowroom.app.engine.executable import Executable
from elbowroom.app.engine.plain_paths import PlainPaths

KILLED = -9  # the exit status after SIGKILL
_LINES_KEPT = 5000
_LONGEST_LINE = 8192
# llama.cpp's settings. AIP_ is Google Cloud's, and overrides --port.
_OVERRIDING = ("LLAMA_ARG_", "LLAMA_LOG_", "LLAMA_API_KEY", "LLAMA_SERVER_", "MTMD_BACKEND_DEVICE", "AIP_")
_GRACE = 3.0  # seconds between asking and killing
BLOCKED = 0xC0E90002  # the exit status of a program one of whose DLLs Smart App Control refused
_BLOCKED_AT_START = 4551  # the error with which Windows refuses the program itself

if sys.platform == "win32":
    import ctypes
    from ctypes import wintypes

    _KILL_ON_JOB_CLOSE = 0x2000
    _EXTENDED_LIMITS = 9
    _LIMITS_SIZE, _LIMIT_FLAGS_OFFSET = 144, 16  # of JOBOBJECT_EXTENDED_LIMIT_INFORMATION, on 64-bit Windows
    _SET_QUOTA_AND_TERMINATE = 0x0101

    class Lifeline:
        """This is a job object. Windows closes its only handle when this process ends."""

        def __init__(self) -> None:
            self._kernel = ctypes.WinDLL("kernel32", use_last_error=True)
            self._kernel.CreateJobObjectW.restype = self._kernel.OpenProcess.restype = wintypes.HANDLE
            self._job = wintypes.HANDLE(self._kernel.CreateJobObjectW(None, None))
            limits = ctypes.create_string_buffer(_LIMITS_SIZE)
            wintypes.DWORD.from_buffer(limits, _LIMIT_FLAGS_OFFSET).value = _KILL_ON_JOB_CLOSE
            self._kernel.SetInformationJobObject(self._job, _EXTENDED_LIMITS, limits, _LIMITS_SIZE)
            self.spawn_options: dict[str, Any] = {"creationflags": subprocess.CREATE_NO_WINDOW}

        def attach(self, pid: int) -> None:
            process = wintypes.HANDLE(self._kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, pid))
            self._kernel.AssignProcessToJobObject(self._job, process)
            self._kernel.CloseHandle(process)

        def cut(self) -> None:
            self._kernel.CloseHandle(self._job)

else:

    class Lifeline:
        """A shell leads the child's process group, and kills the group when our end of its pipe closes.

        PR_SET_PDEATHSIG would do on Linux alone, fires when the spawning thread ends, and misses grandchildren.
        """

        def __init__(self) -> None:
            self._watchdog = subprocess.Popen(
                ["/bin/sh", "-c", "trap '' HUP INT TERM; read _; kill -s KILL 0"],
                env={},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=0,
            )
            self.spawn_options: dict[str, Any] = {"process_group": self._watchdog.pid}

        def attach(self, pid: int) -> None:
            """The child joined the group as it started."""

        def cut(self) -> None:
            self._watchdog.communicate()


class BlockedBySystem(Problem):
    """Smart App Control blocks every unsigned build of llama.cpp, so there is no use in downloading another."""

    def __init__(self) -> None:
        super().__init__(
            "Windows blocked llama.cpp. Smart App Control, or your organization's policy, refuses programs that "
            "are not signed, and llama.cpp's official builds are not.",
            "Turn Smart App Control off in Windows Security, under App & browser control, or choose a signed build. "
            "Windows may not let you turn it on again without reinstalling. On a work computer, ask its administrator.",
        )


@dataclass(frozen=True)
class Outcome:
    status: int  # negative for a signal
    output: str  # both streams


class Child:
    def __init__(
        self,
        program: Path | Executable,
        arguments: Sequence[str],
        on_line: Callable[[str], None] = lambda line: None,
        on_end: Callable[[], None] = lambda: None,
        variables: Mapping[str, str] | None = None,
        scratch_parent: Path | None = None,
    ) -> None:
        """`scratch_parent` is where it may get a working folder, if its paths need one. See `PlainPaths`."""
        program = Executable.of(program)
        self._lines: deque[str] = deque(maxlen=_LINES_KEPT)
        self.lines_printed = 0
        self._lock = threading.Lock()
        self._closed = False
        self._paths = PlainPaths(arguments, scratch_parent)
        self._lifeline = Lifeline()
        try:
            with outside_dll_path():
                self._process = subprocess.Popen(
                    [str(program.path), *self._paths.arguments],
                    cwd=self._paths.folder or program.folder,
                    env={**_environment(), **program.variables, **(variables or {})},
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    **self._lifeline.spawn_options,
                )
        except OSError as error:
            self._lifeline.cut()
            self._paths.remove()
            if getattr(error, "winerror", None) == _BLOCKED_AT_START:
                raise BlockedBySystem from error
            what = f"{program} could not be started: {error.strerror}."
            raise Problem(what, "Choose a llama-server that was built for this computer.") from error
        self._lifeline.attach(self.pid)
        self._reader = threading.Thread(target=self._read, args=(on_line, on_end), name="engine-output", daemon=True)
        self._reader.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close(grace=0)

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    @property
    def output(self) -> str:
        return "\n".join(self._lines.copy())

    def close(self, grace: float = _GRACE) -> Outcome:
        """End it if it still runs. This is safe to call twice, and from two threads."""
        with self._lock:
            if not self._closed:
                self._closed = True
                self._process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(grace)
                self._process.kill()
                self._lifeline.cut()
                self._process.wait()
                self._reader.join(_GRACE)
                self._paths.remove()
            return Outcome(self._process.returncode, self.output)

    def _read(self, on_line: Callable[[str], None], on_end: Callable[[], None]) -> None:
        assert self._process.stdout
        with self._process.stdout as stream:
            while raw := stream.readline(_LONGEST_LINE):
                self._lines.append(line := printable(raw.decode("utf-8", "replace")).rstrip("\n"))
                self.lines_printed += 1
                on_line(line)
        self._process.wait()
        on_end()


def run_to_end(
    program: Path | Executable,
    arguments: Sequence[str],
    job: Job,
    seconds: float = 60,
    until: Callable[[str], bool] = lambda output: False,
    or_gently: Callable[[], bool] = lambda: False,
) -> Outcome:
    """Run a program. Kill it once `until` holds of its output, or end it gently once `or_gently` holds."""
    deadline, lines_seen = time.monotonic() + seconds, 0
    with Child(program, arguments) as child:
        while child.running:
            job.sleep(0.005)
            if lines_seen != (lines_seen := child.lines_printed):
                if until(child.output):
                    return child.close(grace=0)
            elif or_gently():
                break
            if time.monotonic() > deadline:
                what = f"{program} did not answer within {seconds:.0f} seconds."
                raise Problem(what, "Restart the computer in case its GPU driver hangs, or choose another build.")
        return unless_blocked(child.close())


def unless_blocked(outcome: Outcome) -> Outcome:
    if outcome.status == BLOCKED:
        raise BlockedBySystem
    return outcome


def _environment() -> dict[str, str]:
    """Inherited settings would change the plan behind its back."""
    kept = {name: value for name, value in outside_environment().items() if not name.startswith(_OVERRIDING)}
    return kept | _without_own_config(kept) | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def _without_own_config(variables: dict[str, str]) -> dict[str, str]:
    """No flag stops llama.cpp from reading the user's config.ini. The drivers keep their use of that folder."""
    if sys.platform == "win32":
        roaming, local = variables.get("APPDATA"), variables.get("LOCALAPPDATA")
        if not roaming or not local or not os.access(f"{roaming}/llama.cpp/config.ini", os.F_OK):
            return {}
        kernels = variables.get("CUDA_CACHE_PATH") or str(Path(roaming, "NVIDIA", "ComputeCache"))
        return {"APPDATA": local, "CUDA_CACHE_PATH": kernels}
    folder = variables.get("XDG_CONFIG_HOME") or f"{variables.get('HOME', '')}/.config"
    if not os.access(f"{folder}/llama.cpp/config.ini", os.F_OK):
        return {}
    return {
        "XDG_CONFIG_HOME": os.devnull,
        "XDG_CONFIG_DIRS": f"{folder}:{variables.get('XDG_CONFIG_DIRS') or '/etc/xdg'}",
    }


def servers_in_use() -> set[str]:
    """Return the RPC servers that our children use. Each takes one client at a time, so they would seem busy."""
    import psutil

    found: set[str] = set()
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            found.update(*(value.split(",") for flag, value in pairwise(child.cmdline()) if flag == "--rpc"))
    return found
