"""Times requests to a generated model on the real engine, and notices when other work has disturbed them."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from elbowroom.app.common.errors import using_file
from elbowroom.app.common.jobs import Job
from elbowroom.app.engine.child import Child, unless_blocked
from elbowroom.app.engine.executable import Executable
from elbowroom.app.engine.http_client import EngineGone, ask_json, health
from elbowroom.app.engine.loopback import Endpoint, free_port, new_key
from elbowroom.app.engine.reading import Reading
from elbowroom.app.measuring.rates.models import VOCABULARY
from elbowroom.app.models.gguf_header import FIRST_WORD

CONTEXT, BATCH = 1280, 512
_FLAGS = (
    *("-c", str(CONTEXT), "-b", str(BATCH), "-ub", str(BATCH), "-np", "1", "-fa", "on", "--fit", "off"),
    *("--cache-ram", "0", "--ctx-checkpoints", "0", "--no-warmup", "--host", "127.0.0.1"),
)
_VARIABLES = {"GGML_OP_OFFLOAD_MIN_BATCH": "32"}  # The user's own value might keep weights from being copied.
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
    def __init__(self, child: Child, endpoint: Endpoint, threads: int, job: Job) -> None:
        self._child, self._endpoint, self._threads, self._job = child, endpoint, threads, job

    def time(self, prompt: int, written: int = 0) -> RequestTime:
        """Read so many tokens, and then take so many steps of writing."""
        request = {
            "prompt": [FIRST_WORD + index * 7 % (VOCABULARY - FIRST_WORD) for index in range(prompt)],
            "n_predict": written + 1,
            "cache_prompt": False,
            "temperature": 0,
            "samplers": ["temperature"],
            "logit_bias": [[FIRST_WORD, 1e9]],  # Noise would write broken UTF-8, or end the answer.
        }
        try:
            _, reply = self._job.run(ask_json(self._endpoint, "/completion", request))
        except EngineGone:
            raise _failure(self._child) from None
        reading = Reading(0, 0.0).after(reply, 0.0)
        if (reading.read_tokens, reading.written_tokens) != (prompt, written + 1) or not reading.read_seconds:
            raise EngineFailed("llama.cpp gave no times for it")
        return RequestTime(reading.read_seconds, reading.write_seconds / written if written else 0.0)

    @contextmanager
    def undisturbed(self) -> Iterator[None]:
        """Raise Disturbed if other programs, or our own window, were busy during the work inside."""
        began, before = time.monotonic(), self._others_seconds()
        yield
        # The system counts in ticks, which say little about a moment.
        cores = (self._others_seconds() - before) / max(time.monotonic() - began, 0.3)
        logical = psutil.cpu_count() or 1
        beyond_reach = logical - 2 * self._threads  # A container's neighbours work on cores that are not ours.
        if cores > max(_IDLE_CORES, _IDLE_SHARE * logical, 0.75 * beyond_reach):
            raise Disturbed(f"other programs were using {min(cores / logical, 1):.0%} of the processor")

    def _others_seconds(self) -> float:
        times = psutil.cpu_times()._asdict()
        busy = sum(times.get(kind, 0.0) for kind in ("user", "nice", "system", "steal"))
        with suppress(psutil.Error):
            engine = psutil.Process(self._child.pid)  # A script may stand between us and the real program.
            return float(busy - sum(sum(each.cpu_times()[:2]) for each in (engine, *engine.children(recursive=True))))
        raise _failure(self._child)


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
        yield TimedEngine(child, endpoint, threads, job)


def _failure(child: Child) -> EngineFailed:
    outcome = unless_blocked(child.close(grace=0))
    if any(words in outcome.output.lower() for words in ("out of memory", "outofdevicememory", "failed to allocate")):
        return EngineFailed("llama.cpp ran out of memory")
    # Its own words are left out, since they hold paths and a report repeats this.
    return EngineFailed(f"llama.cpp ended with status {outcome.status}")
