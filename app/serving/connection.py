"""Lists the Elbowrooms that serve from this home, and lets the command line give them orders."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import PurePath
from typing import Any
from urllib.parse import quote

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.text import one_line
from elbowroom.app.engine.http_client import EngineGone, ask_json, error_message
from elbowroom.app.engine.loopback import Endpoint
from elbowroom.app.serving.agents import ClientSetup
from elbowroom.app.store.document import Document
from elbowroom.app.store.files import delete_file
from elbowroom.app.store.home import Home
from elbowroom.app.store.scratch import is_running, start_of

_PATIENCE = 30.0  # seconds
LONGEST_WAIT_TO_YIELD = 5.0  # a game must start even if Elbowroom hangs
_LONGEST_WAIT_FOR_ONE = 12.0  # This is longer than an engine may take to end.
_POLL_INTERVAL = 0.1


@dataclass(frozen=True)
class RunningServer:
    pid: int = 0
    started: float = 0.0  # The start time keeps a later process with the same id from being taken for it.
    url: str = ""
    key: str = ""
    serves: bool = True  # This is false for a batch, a tuning or a single question, which only answers to Pause.


class ServerList:
    def __init__(self, home: Home) -> None:
        self._folder = home.root / "servers"
        self._own = self._folder / f"{os.getpid()}.json"

    def announce(self, url: str, key: str, serves: bool) -> None:
        Document(self._own).write(asdict(RunningServer(os.getpid(), start_of(os.getpid()), url, key, serves)))

    def withdraw(self) -> None:
        with suppress(OSError):
            delete_file(self._own)

    def running(self) -> list[RunningServer]:
        """Return the running servers, newest first, and remove the records that a kill left behind."""
        found = []
        for path in self._folder.glob("*.json"):
            server = Document(path).load(RunningServer)
            if server.pid > 0 and is_running(server.pid, server.started):
                found.append(server)
            elif server.pid:
                with suppress(OSError):
                    path.unlink()
        return sorted(found, key=lambda server: -server.started)


class NotServing(Problem):
    def __init__(self) -> None:
        super().__init__("No Elbowroom is serving.", "Open the window, or run `elbowroom serve`.")


class Displaced(Problem):
    def __init__(self, wanted: str, loaded: str) -> None:
        what = (
            f"Another program has asked for {one_line(loaded)} meanwhile, which took the place of {one_line(wanted)}."
        )
        super().__init__(what, "Stop that program, or name the model in your requests so that the two take turns.")
        self.wanted = wanted


def no_model_called(name: str) -> Problem:
    what = f"No model on this computer is called {one_line(name, 80)!r}." if name else "No model has been used yet."
    return Problem(what, "Name one that `elbowroom models` lists, or get one with `elbowroom recommend`.")


class ServerConnection:
    def __init__(self, endpoint: Endpoint, pid: int | None = None) -> None:
        self.endpoint, self._pid = endpoint, pid

    def __str__(self) -> str:
        return f"the Elbowroom at {self.endpoint.url}" + (f" (process {self._pid})" if self._pid else "")

    def order(self, name: str, **content: object) -> dict[str, Any]:
        """Give the server an order, and return its status afterwards."""
        return self._ask(f"/control/{name}", content)

    def status(self) -> dict[str, Any]:
        return self._ask("/control/status")

    def setup(self, model: str) -> ClientSetup:
        """Return what a client needs for a model as it runs or would load.

        Without a name, the first listed model is used.
        """
        reply = self._ask(f"/v1/models/{quote(model, '', errors='replace')}" if model else "/v1/models", missing=model)
        if not (entry := reply if model else next(iter(reply["data"]), None)):
            raise no_model_called(model)
        sees = "image" in entry["architecture"]["input_modalities"]
        return ClientSetup(self.endpoint, entry["id"], entry["meta"]["n_ctx"], sees, entry["calls_tools"])

    def load(self, model: str, goal: str | None, job: Job, remember: bool = False) -> dict[str, Any]:
        """Load a model, and return the status once it is ready."""
        status = self.order("load", model=model, goal=goal, remember=remember)
        wanted, named, runner = status["model"], status["routes_by_name"], status.pop("runner")
        while status["state"] in ("preparing", "loading", "stopping"):
            if progress := status["progress"]:
                job.report(progress["stage"], progress["done"], progress["total"])
            job.sleep(_POLL_INTERVAL)
            status = self.order("follow", runner=runner)
        if (
            named
            and PurePath(wanted).name == wanted  # a path or a repository gets its name only as it loads
            and status["model"] not in (None, wanted)
            and self.setup(wanted).model != status["model"]
        ):
            raise Displaced(wanted, status["model"])
        if status["problem"]:
            raise Problem(**status["problem"])
        if status["state"] not in ("ready", "asleep"):
            raise Problem(f"Elbowroom was {status['state']} before the model had loaded.", "See `elbowroom status`.")
        return status

    def _ask(self, path: str, content: object = None, missing: str = "") -> dict[str, Any]:
        try:
            code, reply = asyncio.run(ask_json(self.endpoint, path, content, seconds=_PATIENCE))
        except EngineGone:
            what = f"The Elbowroom at {self.endpoint.url} does not answer."
            raise Problem(what, "Try again, or end it and start it anew.") from None
        if code == 200 and isinstance(reply, dict):
            return reply
        if code == 404 and missing:
            raise no_model_called(missing)
        if code == 409:
            raise Problem(reply["error"]["what"], reply["error"]["next_step"])
        raise Problem(f"Elbowroom refused that: {one_line(error_message(reply) or str(code))}", "Start it anew.")


def connections(home: Home, serving_only: bool = True) -> list[ServerConnection]:
    """Return the newest first, and those that serve before those that do not."""
    running = sorted(ServerList(home).running(), key=lambda each: not each.serves)
    return [
        ServerConnection(Endpoint(each.url, each.key), each.pid) for each in running if each.serves or not serving_only
    ]


def order_all(
    servers: Sequence[ServerConnection], name: str, seconds: float = _LONGEST_WAIT_FOR_ONE
) -> tuple[list[dict[str, Any]], list[ServerConnection]]:
    """Give all the same order at once. Return the statuses of those that answered, and those that did not."""

    async def order(server: ServerConnection) -> dict[str, Any] | None:
        with suppress(EngineGone):
            code, reply = await ask_json(
                server.endpoint, f"/control/{name}", None if name == "status" else {}, seconds=seconds
            )
            return reply if code == 200 and isinstance(reply, dict) else None
        return None

    async def order_each() -> list[dict[str, Any] | None]:
        return await asyncio.gather(*map(order, servers))

    replies = asyncio.run(order_each())
    return list(filter(None, replies)), [each for each, reply in zip(servers, replies, strict=True) if not reply]
