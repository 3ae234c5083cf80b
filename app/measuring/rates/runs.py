"""Times requests to a generated model on the real engine, and notices when other work has disturbed them."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from elbowroom.app.common.errors import using_file
from elbowroom.app.common.jobs import Job
from elbowroom.app.engine.child import Child, unless_blocked
from elbowroom.app.engine.executable import Executable
from elbowroom.app.engine.http_client import EngineGone, ask_json, health
from elbowroom.app.engine.loopback import Endpoint, free_port, new_key
from elbowroom.app.engine.reading import Reading
from elbowroom.app.measuring.contest import OutOfTime
from elbowroom.app.measuring.rates.models import VOCABULARY
from elbowroom.app.models.gguf_header import FIRST_WORD
from elbowroom.app.planning.settings import DEFAULT_MIN_BATCH, MIN_BATCH_VARIABLE

CONTEXT, BATCH = 1280, 512
_FLAGS = (
    *("-c", str(CONTEXT), "-b", str(BATCH), "-ub", str(BATCH), "-np", "1", "-fa", "on", "--fit", "off"),
    *("--cache-ram", "0", "--ctx-checkpoints", "0", "--no-warmup", "--host", "127.0.0.1"),
)
_VARIABLES = {MIN_BATCH_VARIABLE: str(DEFAULT_MIN_BATCH)}  # The user's own value might keep weights from being copied.
GLANCE = 0.4  # seconds. The system counts processor time in ticks, which say little about less.
_IDLE_CORES, _IDLE_SHARE = 0.25, 0.15  # Other programs may use this many cores, or this share of them all.


class EngineFailed(Exception):
    """The engine did not load a model, or did not answer."""


class Disturbed(Exception):
    """Other work has spoiled the times. The message says how."""


@dataclass(frozen=True)
class RequestTime:
    prompt: float  # seconds for all of it
    token: float  # seconds for each one written, or 0 if there was only the one that comes with the prompt


class TimedEngine:
    def __init__(self, child: Child, endpoint: Endpoint, job: Job) -> None:
        self._child, self._endpoint, self._job = child, endpoint, job

    def time(self, prompt: int, written: int = 0) -> RequestTime:
        """Read so many tokens, and then take so many steps of writing."""
        reading = Reading(0, 0.0).after(self._ask(prompt, n_predict=written + 1), 0.0)
        if (reading.read_tokens, reading.written_tokens) != (prompt, written + 1) or not reading.read_seconds:
            raise EngineFailed("llama.cpp gave no times for it")
        return RequestTime(reading.read_seconds, reading.write_seconds / written if written else 0.0)

    def scores(self) -> list[object]:
        """Return the logarithms of the likeliest tokens' chances. They are all alike where nothing was computed."""
        with suppress(LookupError, TypeError):
            reply = self._ask(2, n_predict=1, n_probs=40)
            return [each["logprob"] for each in reply["completion_probabilities"][0]["top_logprobs"]]
        return []

    def seconds_used(self) -> float:
        """Return its processor time. A script may stand between us and the real program."""
        with suppress(psutil.Error):
            process = psutil.Process(self._child.pid)
            return float(sum(sum(each.cpu_times()[:2]) for each in (process, *process.children(recursive=True))))
        raise _failure(self._child)

    def _ask(self, prompt: int, **more: int) -> Any:
        request = {
            "prompt": [FIRST_WORD + index * 7 % (VOCABULARY - FIRST_WORD) for index in range(prompt)],
            "cache_prompt": False,
            "temperature": 0,
            "samplers": ["temperature"],
            "logit_bias": [[FIRST_WORD, 1e9]],  # Noise would write broken UTF-8, or end the answer.
        }
        try:
            return self._job.run(ask_json(self._endpoint, "/completion", request | more))[1]
        except EngineGone:
            raise _failure(self._child) from None


@contextmanager
def undisturbed(threads: int, engine: TimedEngine | None = None) -> Iterator[None]:
    """Raise Disturbed if other programs, or our own window, were busy during the work inside.

    That is also the better explanation where the time ran out.
    """

    def others_seconds() -> float:
        times = psutil.cpu_times()._asdict()
        busy = sum(times.get(kind, 0.0) for kind in ("user", "nice", "system", "steal"))
        return float(busy - (engine.seconds_used() if engine else 0))

    def check() -> None:
        cores = (others_seconds() - before) / max(time.monotonic() - began, GLANCE)
        logical = psutil.cpu_count() or 1
        beyond_reach = logical - 2 * threads  # A container's neighbours work on cores that are not ours.
        if cores > max(_IDLE_CORES, _IDLE_SHARE * logical, 0.75 * beyond_reach):
            raise Disturbed(f"other programs were using {min(cores / logical, 1):.0%} of the processor")

    began, before = time.monotonic(), others_seconds()
    try:
        yield
    except OutOfTime:
        check()
        raise
    check()


@contextmanager
def timed_engine(
    program: Executable, model: Path, flags: Sequence[str], threads: int, job: Job
) -> Iterator[TimedEngine]:
    port = free_port()
    endpoint, key_file = Endpoint(f"http://127.0.0.1:{port}", new_key()), model.with_name("key")
    with using_file(key_file):
        key_file.write_text(endpoint.key)
    arguments = ["-m", str(model), *_FLAGS, "--port", str(port), "--api-key-file", str(key_file), "-t", str(threads)]
    with Child(program, [*arguments, *flags], variables=_VARIABLES) as child:
        while health(endpoint) != 200:
            if not child.running:
                raise _failure(child)
            job.sleep(0.02)
        yield TimedEngine(child, endpoint, job)


def _failure(child: Child) -> EngineFailed:
    outcome = unless_blocked(child.close(grace=0))
    if any(words in outcome.output.lower() for words in ("out of memory", "outofdevicememory", "failed to allocate")):
        return EngineFailed("llama.cpp ran out of memory")
    # Its own words are left out, since they hold paths and a report repeats this.
    return EngineFailed(f"llama.cpp ended with status {outcome.status}")
