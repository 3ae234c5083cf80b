"""Keeps the last requests of other programs, to be shown. Their words are never kept."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from elbowroom.app.common.text import one_line
from elbowroom.app.engine.reading import Reading

_KEPT = 50


@dataclass(frozen=True)
class ServedRequest:
    client: str
    model: str  # It has the name that the client gave, where no model was found.
    route: str
    reading: Reading | None = None  # None if it never reached an engine
    failure: str = ""  # This is in our words, since the engine's may quote the request.
    is_current: bool = False  # The current model has answered, so the monitor has shown it.
    time: float = field(default_factory=time.time)  # when it ended, in seconds since 1970


@dataclass(frozen=True)
class RequestRun:
    """Stands for requests that were alike and came in a row, so that a flood of them hides no other."""

    last: ServedRequest
    count: int = 1


class RequestLog:
    """Only the gateway's thread adds to it. Any thread may read it."""

    def __init__(self) -> None:
        self.runs: tuple[RequestRun, ...] = ()  # the newest first
        self._listeners: tuple[Callable[[ServedRequest], object], ...] = ()

    def listen(self, listener: Callable[[ServedRequest], object]) -> None:
        """Call `listener` with each new request. It runs on the gateway's thread, so it must not block."""
        self._listeners += (listener,)

    def add(self, request: ServedRequest) -> None:
        self.runs = _with_request(self.runs, request)
        for listener in self._listeners:
            listener(request)


def _with_request(runs: tuple[RequestRun, ...], request: ServedRequest) -> tuple[RequestRun, ...]:
    """Add a request to its run. Two floods may mingle, and only a request that stands alone ends a run."""
    if kind := _flood_kind(request):
        for index, run in enumerate(runs):
            if (other := _flood_kind(run.last)) == kind:
                return (RequestRun(request, run.count + 1), *runs[:index], *runs[index + 1 :])
            if not other:
                break
    return (RequestRun(request), *runs[: _KEPT - 1])


def _flood_kind(request: ServedRequest) -> tuple[object, ...]:
    """Return what alike requests share, or nothing for a conversation's turn, which stands alone."""
    reading = request.reading
    if reading and reading.writes and not request.failure and not request.route.endswith("/infill"):
        return ()
    return request.client, request.model, request.route, request.failure, bool(reading and reading.is_answered)


def client_name(user_agent: str) -> str:
    return one_line(user_agent.partition("/")[0], 30) or "Another program"
