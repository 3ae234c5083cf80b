"""Keeps track of which programs run, cheaply enough to look several times a second."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

import psutil

from elbowroom.app.common.text import one_line
from elbowroom.app.hardware.programs import is_browser
from elbowroom.app.session.room.games import ProcessFacts, game_title, steams_running_game

Value = TypeVar("Value")

NO_PROCESS = -1  # stands for a game that Steam has announced
_YOUNG = 5.0  # seconds in which a new process may still turn into another program
_LONGEST_LINUX_NAME = 15


@dataclass(frozen=True)
class Process:
    name: str
    game: str | None = None  # the title of the game that it is part of
    is_own: bool = True  # it came with that game, unlike a shell or a part of Wine
    is_old: bool = False  # it ran before we began to look

    @property
    def title(self) -> str:
        return self.game or self.name

    def is_called(self, listed: str) -> bool:
        """Tell whether the user's name for a program means this process.

        Linux cuts a name short, and a game under Proton has no other.
        """
        wanted = listed.casefold()
        return (
            self.name.casefold() in (wanted, f"{wanted}.exe"[:_LONGEST_LINUX_NAME]) or self.title.casefold() == wanted
        )


def plain_name(typed: str) -> str:
    """Return a name or a path as people type or paste it, without its folder, quotes or .exe."""
    name = re.split(r"[\\/]", typed.strip().strip("\"'").rstrip("\\/"))[-1]
    return re.sub(r"\.(exe|app|appimage)$", "", one_line(name, 100), flags=re.IGNORECASE)


class ProcessTable:
    """Lists the running processes. Each is examined only while it is new, since that is the expensive part."""

    def __init__(self) -> None:
        self._processes: dict[int, Process] = {}
        self._young: dict[int, float] = {}
        self._newest: set[int] = set()
        self._has_steam = False

    def scan(self, now: float, watched: Iterable[int] = ()) -> Mapping[int, Process]:
        """Return the processes, as the same object for as long as nothing changes.

        A `watched` process is also checked for its end.
        """
        old, pids = self._processes, set(psutil.pids())
        # One that was caught as it started may still have shown its parent's variables.
        unsure, self._newest = self._newest, pids - old.keys() if old else set()
        self._young |= dict.fromkeys(pids - old.keys(), now + _YOUNG if old else now)
        changed: dict[int, Process] = {}
        for pid in sorted(pids & {*self._young, *watched}):  # a parent comes before its children
            name = _name(pid)
            if pid not in old or old[pid].name != name or pid in unsure:
                changed[pid] = _examine(pid, name, lambda parent: changed.get(parent) or old.get(parent), not old)
        self._young = {pid: until for pid, until in self._young.items() if until > now}
        if announced := self._has_steam and steams_running_game():
            pids.add(NO_PROCESS)
            if NO_PROCESS not in old or old[NO_PROCESS].game != announced:
                changed[NO_PROCESS] = Process("", announced, is_own=False)
        if changed or old.keys() != pids:
            self._processes = {pid: each for pid, each in (old | changed).items() if pid in pids}
            # A Steam that has crashed leaves its last game in the registry.
            self._has_steam = any(each.name.casefold() == "steam" for each in self._processes.values())
        return self._processes


def _name(pid: int) -> str:
    """Return a process's name, or an empty string once it has ended, even if its parent has not collected it yet."""
    with suppress(psutil.Error, OSError), (process := psutil.Process(pid)).oneshot():
        return (
            "" if sys.platform != "win32" and process.status() == psutil.STATUS_ZOMBIE else plain_name(process.name())
        )
    return ""


def _examine(pid: int, name: str, known: Callable[[int], Process | None], is_old: bool) -> Process:
    with suppress(psutil.Error, OSError):
        process = psutil.Process(pid)
        # We and our engines have Steam's variables if Steam has started us, and the user may list `llama-server`.
        if pid == os.getpid() or (name.startswith("llama") and process.ppid() == os.getpid()):
            return Process("", is_old=is_old)
        facts = _facts(process, name)
        # A link in a game opens a browser, which outlives the game and has its variables.
        if name and not facts.is_shops_own and not is_browser(name) and not _is_in_a_browsers_folder(facts):
            parent = known(process.ppid()) if sys.platform != "win32" else None
            game = (parent and parent.game) or game_title(facts)
            return Process(name, game, not facts.is_systems_own, is_old)
    return Process(name, is_old=is_old)


def _is_in_a_browsers_folder(facts: ProcessFacts) -> bool:
    """Recognise a browser's child by its program's path, since Firefox names its children for their jobs."""
    return is_browser(plain_name(facts.path))


def _facts(process: psutil.Process, name: str) -> ProcessFacts:
    path = _or_nothing(process.exe, "")
    if sys.platform == "win32":  # the rest would be read from the game's memory, which anti-cheat programs resent
        return ProcessFacts(name, path.replace("\\", "/"))
    words = _or_nothing(process.cmdline, list[str]())
    # Under Wine the program is the first word, and a script is the second.
    for word in (each.replace("\\", "/") for each in words[:2] if re.match(r"/|[A-Za-z]:\\", each)):
        file = word.rpartition("/")[2]
        if name in (plain_name(file), file[:_LONGEST_LINUX_NAME]) and plain_name(file) != plain_name(path):
            path = re.sub(r"^[Zz]:", "", word)
    return ProcessFacts(name, path, words, _or_nothing(process.environ, {}))


def _or_nothing(read: Callable[[], Value], nothing: Value) -> Value:
    with suppress(psutil.Error, OSError):
        return read()
    return nothing
