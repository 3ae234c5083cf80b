"""Finds the engines that are already on this computer."""

import os
import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from elbowroom.app.common.bundle import bundle_folder
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.engine.build import Engine, probe
from elbowroom.app.engine.child import BlockedBySystem
from elbowroom.app.engine.embedded.launch import is_installed, probe_embedded
from elbowroom.app.hardware.machine import Backend
from elbowroom.app.models.families import source_date
from elbowroom.app.store.document import Document
from elbowroom.app.store.home import Home

SERVER = "llama-server.exe" if sys.platform == "win32" else "llama-server"
BUILT_IN = "embedded"
BUNDLED_FOLDER = "llama_cpp/lib"  # where llama-cpp-python looks for the libraries that the server shares
_BUNDLED = "included with Elbowroom"
_FIRST_LLAMA_SERVER = date(2023, 5, 1)
_FINDER_LACKS = ("/opt/homebrew/bin", "/usr/local/bin") if sys.platform == "darwin" else ()


@dataclass(frozen=True)
class EngineLocation:
    """An engine that has not been tried yet."""

    choice: str  # as --engine takes it
    origin: str
    folder: Path | None = None  # where we installed it
    released: date | None = None

    @property
    def day(self) -> date | None:
        """When it was released, or else when its file was written. Some package managers date every file to 1970."""
        if self.released:
            return self.released
        with suppress(OSError, ValueError, OverflowError):
            written = date.fromtimestamp(Path(self.choice).stat().st_mtime)
            return written if written >= _FIRST_LLAMA_SERVER else None
        return None

    def probe(self, job: Job) -> Engine:
        return probe_embedded(job) if self.choice == BUILT_IN else probe(Path(self.choice), self.origin, job)


def chosen_engine(choice: str, job: Job, home: Home | None = None) -> Engine:
    return resolve(choice, home).probe(job)


def resolve(choice: str, home: Home | None) -> EngineLocation:
    """`choice` is the program, a folder with it, a command on PATH, or the built-in engine's name."""
    if choice == BUILT_IN:
        return _bundled() or _built_in()
    path = Path(os.path.expanduser(choice)).absolute()  # noqa: PTH111 - pathlib raises on ~unknown
    candidates = [path, path / SERVER, path / "bin" / SERVER, Path(shutil.which(choice) or path).absolute()]
    if not (server := next((candidate for candidate in candidates if candidate.is_file()), None)):
        what = f"There is no llama-server at {choice}."
        raise Problem(what, "Correct the path, or leave the engine unset and Elbowroom installs one.")
    ours = (known for known in (known_engines(home) if home else ()) if known.choice == str(server))
    return next(ours, EngineLocation(str(server), "your own"))


def known_engines(home: Home) -> list[EngineLocation]:
    """The user's own on PATH, those that we installed from the newest, the bundle's, and the built-in one."""
    found = []
    if on_path := shutil.which(SERVER, path=os.pathsep.join((os.environ.get("PATH", ""), *_FINDER_LACKS))):
        found.append(EngineLocation(str(Path(on_path).absolute()), "on your PATH"))
    for record in sorted(home.engines.glob("*/engine.json"), key=lambda path: -path.stat().st_mtime):
        if "server" in (content := Document(record).read()):
            server, origin = record.parent / str(content["server"]), str(content.get("origin"))
            found.append(EngineLocation(str(server), origin, record.parent, parse_date(content.get("released"))))
    if bundled := _bundled():
        return [*found, bundled]
    return found + ([_built_in()] if is_installed() else [])


def working_engines(home: Home, job: Job) -> list[Engine]:
    """The most capable first, and then the newest. Of several releases for one back end, only the newest is tried."""
    engines: list[tuple[Engine, date]] = []
    kinds: set[str] = set()
    blocked = None
    for known in known_engines(home):
        kind = known.folder.name.rpartition("-")[2] if known.folder else known.origin
        # From source, an official build is still worth installing. The bundle's server can do all that it can.
        if kind in kinds or (known.choice == BUILT_IN and (_BUNDLED in kinds or not (engines or bundle_folder()))):
            continue
        try:
            engines.append((known.probe(job), known.day or date.min))
            kinds.add(kind)
        except BlockedBySystem as problem:
            blocked = problem
        except Problem:
            continue
    if blocked and not engines:  # "no engine" would start a download that is blocked as well
        raise blocked
    newest_first = [engine for engine, _ in sorted(engines, key=lambda each: each[1], reverse=True)]
    return sorted(newest_first, key=_drawbacks)


def _drawbacks(engine: Engine) -> tuple[bool, ...]:
    has_cuda = any(device.backend is Backend.CUDA for device in engine.devices)
    return not engine.devices, not engine.traits.fast_cpu_kernels, engine.built_in, not has_cuda


def find_engine(home: Home, job: Job) -> Engine | None:
    return next(iter(working_engines(home, job)), None)


def register(folder: Path, server: Path, origin: str, released: date | None = None) -> None:
    """Written last, so that an installation that was cut short is never used."""
    content = {"server": server.relative_to(folder).as_posix(), "origin": origin}
    Document(folder / "engine.json").write(content | ({"released": released.isoformat()} if released else {}))


def parse_date(text: object) -> date | None:
    """The day of a date or a time in ISO's form."""
    with suppress(ValueError):
        return date.fromisoformat(str(text)[:10])
    return None


def _bundled() -> EngineLocation | None:
    """Return a bundle's own llama-server, which is also its built-in engine."""
    if (bundle := bundle_folder()) and (server := Path(bundle, BUNDLED_FOLDER, SERVER)).is_file():
        return EngineLocation(str(server), _BUNDLED, released=source_date())
    return None


def _built_in() -> EngineLocation:
    return EngineLocation(BUILT_IN, "built in", released=source_date())
