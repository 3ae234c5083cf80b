"""Keeps the pauses of this computer. Every Elbowroom of one home obeys them, also one that starts later.

Each is an empty file whose name says it all, since that can usually still be made on a full disk.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from urllib.parse import quote, unquote

from elbowroom.app.common.errors import using_file
from elbowroom.app.common.text import one_line
from elbowroom.app.store.home import Home
from elbowroom.app.store.scratch import is_running, start_of

_USER = "user"
_LONGEST_NAME = 20  # characters, each of which may take twelve in a file's name
_SAME_BOOT = 300  # seconds by which the time of the boot may seem to move


@dataclass(frozen=True)
class Hold:
    """Stands for one reason to stay paused."""

    program: str = ""  # the command that `elbowroom yield` runs, or nothing for the user's own pause


USER_PAUSE = Hold()


class Pauses:
    """Reads and writes the pause files. It is safe to call from several threads."""

    def __init__(self, home: Home) -> None:
        self._folder = home.root / "pauses"
        self._is_paused_alone = False  # the user's pause could not be written, so only this process knows of it

    def holds(self) -> tuple[Hold, ...]:
        """Return the holds in force, and remove those whose command has ended. This is cheap while there are none."""
        holds = [USER_PAUSE] * self._is_paused_alone
        for name in self._names():
            if hold := _hold_in(name):
                holds.append(hold)
            else:
                self._remove(name)
        return tuple(dict.fromkeys(holds))

    def pause(self) -> None:
        """Pause until Resume, or until the computer restarts."""
        import psutil

        try:
            self._add(f"{_USER}-{psutil.boot_time():.0f}-")
        except OSError:
            self._is_paused_alone = True

    def resume(self, only_the_users: bool = False) -> None:
        self._is_paused_alone = False
        for name in self._names():
            if name.startswith(_USER) or not only_the_users:
                self._remove(name)

    @contextmanager
    def held_for(self, program: str) -> Iterator[None]:
        """Pause for as long as this process is inside the block, and no longer than it lives."""
        title = quote(one_line(program, _LONGEST_NAME) or "a command", safe="", errors="replace")
        name = f"{os.getpid()}-{start_of(os.getpid()):.0f}-{title}-"  # Windows drops a dot at the end of a name
        with using_file(self._folder):
            self._add(name)
        try:
            yield
        finally:
            self._remove(name)

    def _names(self) -> list[str]:
        with suppress(OSError):
            return sorted(os.listdir(self._folder))  # noqa: PTH208 - it is read twice a second
        return []

    def _add(self, name: str) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        (self._folder / name).touch()

    def _remove(self, name: str) -> None:
        with suppress(OSError):
            (self._folder / name).unlink()


def _hold_in(name: str) -> Hold | None:
    import psutil

    with suppress(ValueError):
        owner, started, title = name.removesuffix("-").split("-", 2) if name[0].isdigit() else name.split("-")
        if owner == _USER:
            return USER_PAUSE if abs(psutil.boot_time() - float(started)) < _SAME_BOOT else None
        return Hold(one_line(unquote(title))) if is_running(int(owner), float(started)) else None
    return None
