"""Notices an engine that has hung, or that runs but can no longer answer."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import psutil

from elbowroom.app.common.jobs import Job
from elbowroom.app.diagnosis.engine_exit import cannot_go_on
from elbowroom.app.engine.http_client import EngineGone, ask_json, error_message
from elbowroom.app.engine.server import Server
from elbowroom.app.engine.server_output import LOG_DELAY
from elbowroom.app.planning.plan import Plan

STALLED = "llama.cpp shows no sign of work, and may be stuck. Wait, or stop it and start again."
_PATIENCE = 20.0  # seconds
# Answering our own questions about its health takes the engine less processor time than this, in seconds.
_LEAST_WORK = 0.5
_LONGEST_STEP = 2.0  # One look counts for at most this many seconds, so that this computer's own sleep does not count.


class StallWatch:
    def __init__(self, pid: int, on_change: Callable[[bool], None]) -> None:
        self._pid, self._on_change = pid, on_change
        self._signs: object = None
        self._worked, self._quiet, self._last = 0.0, 0.0, time.monotonic()
        self._stalled = False

    def look(self, has_work: bool, progress: object = None) -> None:
        """Look for a sign of work: any change in `progress`, time on the processor, or memory that fills."""
        now, signs, worked = time.monotonic(), None, self._worked
        if has_work:
            with suppress(psutil.Error), (engine := psutil.Process(self._pid)).oneshot():
                signs, worked = (progress, engine.memory_info().rss >> 20), sum(engine.cpu_times()[:2])
        if signs is None or signs != self._signs or worked - self._worked >= _LEAST_WORK:
            self._signs, self._worked, self._quiet = signs, worked, 0.0
        else:
            self._quiet += min(now - self._last, _LONGEST_STEP)
        self._last = now
        if self._stalled != (stalled := self._quiet > _PATIENCE):
            self._stalled = stalled
            self._on_change(stalled)


class HealthProbe:
    """Checks an engine after a refusal, with a request of our own.

    The log alone proves nothing, since it may quote the model's answer.
    """

    def __init__(self, server: Server, plan: Plan) -> None:
        self._server, self._plan = server, plan
        self._refusals: deque[float] = deque(maxlen=1)
        self._read_until = 0.0

    def note_refusal(self) -> None:
        self._refusals.append(time.monotonic())

    def failure(self, job: Job) -> str | None:
        """Return the engine's words about our own request, if that shows that it cannot go on."""
        if not self._refusals:
            return None
        job.sleep(max(self._refusals.pop() + LOG_DELAY - time.monotonic(), 0))
        printed, asked = self._server.printed, time.monotonic()
        suspect, self._read_until = cannot_go_on(printed.since(self._read_until)), asked
        if not suspect:
            return None
        try:
            status, reply = job.run(ask_json(self._server.endpoint, *self._probe()))
        except EngineGone:
            return None  # its end is noticed like any other
        if status != 500:
            return None
        job.sleep(LOG_DELAY)
        return said if cannot_go_on(said := f"{printed.since(asked)}\n{error_message(reply)}") else None

    def _probe(self) -> tuple[str, dict[str, object]]:
        context = self._plan.settings.context
        tokens = [1] * max(min(context.ubatch, self._plan.context_per_request - 8), 1)  # a full batch needs most memory
        if self._plan.role.writes:
            return "/completion", {"prompt": tokens, "n_predict": 1, "cache_prompt": False}
        return "/embedding", {"content": tokens}
