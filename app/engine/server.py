"""A running llama-server: on loopback, on a free port, behind a key of its own."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from elbowroom.app.common.errors import Problem, using_file
from elbowroom.app.common.jobs import Job
from elbowroom.app.engine.behaviour import TRACE
from elbowroom.app.engine.build import Engine
from elbowroom.app.engine.child import KILLED, Child, Outcome
from elbowroom.app.engine.environment import engine_environment, server_for
from elbowroom.app.engine.flags import llama_args, server_args
from elbowroom.app.engine.http_client import health
from elbowroom.app.engine.loopback import Endpoint, free_port, new_key
from elbowroom.app.engine.plain_paths import parent_for_scratch, plain_alias
from elbowroom.app.engine.server_output import ServerOutput, as_alias, without_model_text
from elbowroom.app.planning.plan import Plan
from elbowroom.app.store.files import write_atomically
from elbowroom.app.store.scratch import scratch_folder

_SLOW_REQUEST_SECONDS = 24 * 3600  # the default cuts off a long prompt on a slow machine
_STEPS_BETWEEN_POLLS = 10
_LONGEST_LOG_LAG = 2.0  # seconds. A user's flag may have turned the log off


class Server:
    def __init__(
        self,
        engine: Engine,
        plan: Plan,
        log: Path,
        on_end: Callable[[], None] = lambda: None,
        alias: str | None = None,
        slots: Path | None = None,
    ) -> None:
        """`slots` is the folder for saved slots."""
        assert plan.variant.path
        port = self.port = free_port()
        self.endpoint = Endpoint(f"http://127.0.0.1:{port}", new_key())
        self.log = log
        program = server_for(engine, plan)
        self.printed = ServerOutput(hides_gpus=program != engine.server_program and bool(engine.devices))
        # In a file, since every user of the computer can read a command line.
        self._secrets = scratch_folder(parent := parent_for_scratch(slots))
        with using_file(key_file := Path(self._secrets.name) / "key"):
            key_file.write_text(self.endpoint.key)
        arguments = [
            *("-m", str(plan.variant.path), *llama_args(plan)),
            *("--host", "127.0.0.1", "--port", str(port), "--api-key-file", str(key_file)),
            *("--alias", plain_alias(as_alias(alias or plan.model.name))),
            *(["--slot-save-path", str(slots)] if slots else []),
            "--metrics",  # Some replies have no other timings.
            *("--timeout", str(_SLOW_REQUEST_SECONDS)),
            *(["--no-webui"] if engine.traits.has("--no-webui") else []),
            *(TRACE if engine.traits.quiet_trace else ()),  # for the buffers' sizes
            *server_args(plan),  # last, so that a user's flag without its value cannot swallow one of ours
        ]
        try:
            self._child = Child(program, arguments, self.printed.add, on_end, engine_environment(plan), parent)
        except Problem:
            self._secrets.cleanup()
            raise

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child.running

    @property
    def output(self) -> str:
        """Return what it printed before any client could reach it."""
        return without_model_text(self.printed.load)

    def wait_until_ready(self, job: Job, meanwhile: Callable[[], None] = lambda: None) -> bool:
        """Return False if it ends before it is ready."""
        while self.running:
            if status := health(self.endpoint):
                self._secrets.cleanup()  # it listens, so it has read its key
            if status == 200:
                self._wait_for_log(job)
                return True
            meanwhile()
            self._wait_for_next_poll(job)
        return False

    def _wait_for_next_poll(self, job: Job) -> None:
        """The wait is cut short once the log says that the model has loaded."""
        for _ in range(_STEPS_BETWEEN_POLLS):
            job.sleep(0.005)
            if self.printed.has_whole_load:
                return

    def _wait_for_log(self, job: Job) -> None:
        """On a busy machine the log lags, and only what comes before the first request counts as the load's."""
        deadline = time.monotonic() + _LONGEST_LOG_LAG
        while not self.printed.has_whole_load and self.running and time.monotonic() < deadline:
            job.sleep(0.01)

    def close(self, gently: bool = True, failed: bool = False) -> Outcome:
        """End it, and write its log. The outcome has only the engine's own words about its end."""
        died, printed = not self.running, self.printed
        status = (self._child.close() if gently else self._child.close(grace=0)).status
        self._secrets.cleanup()
        # One that was killed from outside did not choose to end, so nothing that it said was the cause.
        last_words = printed.last_words if failed or (died and status != KILLED) else ""
        with suppress(Problem):
            write_atomically(self.log, f"{printed.load}\n{last_words}\n".encode())
        return Outcome(status, last_words if printed.is_open else self.output)
