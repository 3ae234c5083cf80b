"""Finds the engines that are already on this computer."""

import os
import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from importlib.util import find_spec
from pathlib import Path

from elbowroom.app.common.bundle import bundle_folder
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.engine.build import WHEEL_ORIGIN, Engine, Probe, probe
from elbowroom.app.engine.child import BlockedBySystem
from elbowroom.app.hardware.machine import Backend
from elbowroom.app.models.families import source_date
from elbowroom.app.store.document import Document
from elbowroom.app.store.home import Home

SERVER = "llama-server.exe" if sys.platform == "win32" else "llama-server"
BUILT_IN = "embedded"
BUNDLED_FOLDER = "llama_cpp/lib"
_BUNDLED = "included with Elbowroom"
_BUILD_A_WHEEL = (
    'Run “pip install --force-reinstall "$(python packaging/embedded_wheel.py)"” in Elbowroom\'s folder and '
    "environment, or choose another engine."
)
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
        """Return the day of its release, or else of its file, unless a package manager has dated that to 1970."""
        if self.released:
            return self.released
        with suppress(OSError, ValueError, OverflowError):
            written = date.fromtimestamp(Path(self.choice).stat().st_mtime)
            return written if written >= _FIRST_LLAMA_SERVER else None
        return None

    def probe(self, job: Job, probe: Probe = probe) -> Engine:
        return probe(_wheel_server() if self.choice == BUILT_IN else Path(self.choice), self.origin, job)


def chosen_engine(choice: str, job: Job, home: Home | None = None, probe: Probe = probe) -> Engine:
    return resolve(choice, home).probe(job, probe)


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
    """Return the engine on PATH, then those that we installed, newest first, and then the built-in one."""
    found = []
    if on_path := shutil.which(SERVER, path=os.pathsep.join((os.environ.get("PATH", ""), *_FINDER_LACKS))):
        found.append(EngineLocation(str(Path(on_path).absolute()), "on your PATH"))
    for record in sorted(home.engines.glob("*/engine.json"), key=lambda path: -path.stat().st_mtime):
        if "server" in (content := Document(record).read()):
            server, origin = record.parent / str(content["server"]), str(content.get("origin"))
            found.append(EngineLocation(str(server), origin, record.parent, parse_date(content.get("released"))))
    if bundled := _bundled():
        return [*found, bundled]
    return found + ([_built_in()] if _wheel_folder() else [])


def working_engines(home: Home, job: Job, probe: Probe = probe) -> list[Engine]:
    """Return the engines that run, the most capable first. Only the newest release for each back end is tried."""
    engines: list[tuple[Engine, date]] = []
    kinds: set[str] = set()
    blocked = None
    for known in known_engines(home):
        kind = known.folder.name.rpartition("-")[2] if known.folder else known.origin
        # The wheel's engine does not count on its own, since an official build is still worth installing.
        if kind in kinds or (known.choice == BUILT_IN and not engines):
            continue
        try:
            engines.append((known.probe(job, probe), known.day or date.min))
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
    return not engine.devices, not engine.traits.fast_cpu_kernels, not has_cuda


def find_engine(home: Home, job: Job, probe: Probe = probe) -> Engine | None:
    return next(iter(working_engines(home, job, probe)), None)


def register(folder: Path, server: Path, origin: str, released: date | None = None) -> None:
    """Record an installation. Call this last, so that one that was cut short is never used."""
    content = {"server": server.relative_to(folder).as_posix(), "origin": origin}
    Document(folder / "engine.json").write(content | ({"released": released.isoformat()} if released else {}))


def parse_date(text: object) -> date | None:
    """Return the day of a date or a time that is written in ISO's form."""
    with suppress(ValueError):
        return date.fromisoformat(str(text)[:10])
    return None


def _bundled() -> EngineLocation | None:
    """Return a bundle's own llama-server, which is also its built-in engine."""
    if (bundle := bundle_folder()) and (server := Path(bundle, BUNDLED_FOLDER, SERVER)).is_file():
        return EngineLocation(str(server), _BUNDLED, released=source_date())
    return None


def _built_in() -> EngineLocation:
    return EngineLocation(BUILT_IN, WHEEL_ORIGIN, released=source_date())


def _wheel_folder() -> Path | None:
    """Return the folder into which llama-cpp-python is installed, without importing it."""
    spec = find_spec("llama_cpp")
    return Path(spec.origin).parents[1] if spec and spec.origin else None


def _wheel_server() -> Path:
    if not (folder := _wheel_folder()):
        raise Problem("The built-in engine is not installed.", _BUILD_A_WHEEL)
    if not (server := folder / "bin" / SERVER).is_file():
        raise Problem("The installed llama-cpp-python was built without llama-server.", _BUILD_A_WHEEL)
    return server
