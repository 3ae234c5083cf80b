"""Which Elbowrooms serve from this home, and where. Each file holds a key, and only its owner may read it."""

import os
from contextlib import suppress
from dataclasses import asdict, dataclass

from elbowroom.app.errors import Problem
from elbowroom.app.store.document import Document
from elbowroom.app.store.files import delete_file
from elbowroom.app.store.home import Home
from elbowroom.app.store.scratch import is_running, start_of


@dataclass(frozen=True)
class RunningServer:
    pid: int = 0
    started: float = 0.0  # so that a later process with the same id is not taken for it
    url: str = ""
    key: str = ""


class ServerList:
    def __init__(self, home: Home) -> None:
        self._folder = home.root / "servers"
        self._own = self._folder / f"{os.getpid()}.json"

    def announce(self, url: str, key: str) -> None:
        with suppress(Problem):  # clients are served all the same
            Document(self._own).write(asdict(RunningServer(os.getpid(), start_of(os.getpid()), url, key)))

    def withdraw(self) -> None:
        with suppress(OSError):
            delete_file(self._own)

    def running(self) -> list[RunningServer]:
        """The newest first. What a kill left behind is removed."""
        found = []
        for path in self._folder.glob("*.json"):
            server = Document(path).load(RunningServer)
            if server.pid > 0 and is_running(server.pid, server.started):
                found.append(server)
            elif server.pid:
                with suppress(OSError):
                    path.unlink()
        return sorted(found, key=lambda server: -server.started)
