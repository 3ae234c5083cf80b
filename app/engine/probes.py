"""Remembers what each engine printed when it was probed. That shortens a start, and serves during a pause."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from elbowroom.app import VERSION
from elbowroom.app.common.jobs import Job
from elbowroom.app.engine.buffers import logged_loads
from elbowroom.app.engine.build import (
    Engine,
    Printout,
    ask_engine,
    ask_for_devices,
    config_files_in,
    engine_from,
    identity_of,
    parse_devices,
)
from elbowroom.app.engine.executable import Executable
from elbowroom.app.store.document import Document, Records
from elbowroom.app.store.home import Home

_TRUSTED_SECONDS = 24 * 3600  # A change that no file shows is noticed within this time.
_MOST_ENGINES = 8


@dataclass(frozen=True)
class _Record:
    files: str
    time: float
    printout: Printout


class Probes:
    def __init__(self, home: Home, is_paused: Callable[[], bool]) -> None:
        self._records = Records(Document(home.root / "cache" / "probes.json"), "engines", _Record, _MOST_ENGINES)
        self._is_paused = is_paused

    def probe(self, server: Path, origin: str, job: Job) -> Engine:
        """Return the engine with a fresh list of devices, except during a pause."""
        if self._is_paused():
            return self.recall(server, origin, job)
        program, (files, is_whole) = Executable.of(server), _files_of(server)
        known = self._record(server, files)
        if known and is_whole and 0 <= time.time() - known.time < _TRUSTED_SECONDS:
            printout = replace(known.printout, listing=ask_for_devices(program, job))
            if _surroundings(printout) == _surroundings(known.printout) and logged_loads(printout.log):
                return replace(engine_from(server, origin, printout), stamp=f"{files}; {known.time}")
        fresh = _Record(files, time.time(), ask_engine(program, job))
        self._records.learn(lambda _: {str(server): fresh})
        return replace(engine_from(server, origin, fresh.printout), stamp=f"{files}; {fresh.time}" if is_whole else "")

    def recall(self, server: Path, origin: str, job: Job) -> Engine:
        """Return what is known of an engine without showing it a GPU."""
        if known := self._record(server, _files_of(server)[0]):
            return replace(engine_from(server, origin, known.printout), is_remembered=True)
        engine = engine_from(server, origin, ask_engine(Executable.of(server).without_gpus(), job))
        # Until it has been asked, plans assume that it can use every card.
        traits = replace(engine.traits, described=True)
        return replace(engine, traits=traits, devices=(), is_remembered=True, knows_devices=False)

    def trial(self, server: Path, origin: str, job: Job) -> Engine:
        """Try a build that is being installed. It has to find the GPU, so this waits for the end of a pause."""
        while self._is_paused():
            job.report("Waiting for the end of the pause, to try llama.cpp")
            job.sleep(0.5)
        return self.probe(server, origin, job)

    def _record(self, server: Path, files: str) -> _Record | None:
        known = self._records.load().get(str(server))
        return known if known and known.files == files else None


def _files_of(server: Path) -> tuple[str, bool]:
    """Describe an engine's files, and say whether they are the whole engine. A launcher may start any other."""
    folder, stamps = server.resolve().parent, [VERSION, identity_of(server)]
    with suppress(OSError):
        places = (folder, folder.parent / "lib", folder.parent / "lib64")
        found = (path for place in places for name in ("*ggml*", "*llama*") for path in place.glob(name))
        for path in sorted({*found, server}):
            status = path.stat()
            stamps.append(f"{path.name} {status.st_size} {status.st_mtime_ns}")
        with server.open("rb") as file:
            is_script = file.read(2) == b"#!"
        has_libraries = any(stamp.startswith(("libggml", "ggml")) for stamp in stamps)
        return "; ".join(stamps), has_libraries and not is_script
    return "; ".join(stamps), False


def _surroundings(printout: Printout) -> object:
    """Return what can change an engine's behaviour while its files stay the same."""
    return config_files_in(printout.listing), [each.description for each in parse_devices(printout.listing)]
