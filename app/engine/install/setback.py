"""Why a slower build is in use than this computer could have, what would mend that, and when to try again."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

from elbowroom.app.common.errors import Problem
from elbowroom.app.engine.build import WHEEL_ORIGIN, Engine
from elbowroom.app.engine.install.assets import GLIBC_OF_UBUNTU_24, Target, Version, best_cuda
from elbowroom.app.hardware.machine import Backend
from elbowroom.app.hardware.readers.nvidia import CudaSupport
from elbowroom.app.planning.inputs.traits import FasterBuild
from elbowroom.app.store.document import Document
from elbowroom.app.store.home import Home

DRIVER_PAGE = "https://www.nvidia.com/drivers"
BUILD_PAGE = "https://github.com/ggml-org/llama.cpp/blob/master/docs/build.md#cuda"
_CUDA = "the CUDA build"
_USUAL_CUDA_BUILDS = ((12, 4), (13, 0))  # assumed until a release has been seen
_NEWEST_DRIVER = (99, 0)
_HOUR, _MOST_DOUBLINGS = 3600, 7
_INSTALL = "Get it in Settings, or with `elbowroom engines --install`."
_LATER = "Elbowroom tries again at a later start. To try now, use Settings or `elbowroom engines --install`."


class FindsNoGpu(Problem):
    """The build runs, and lists no device."""


@dataclass(frozen=True)
class Setback:
    """This records what the last installation found out."""

    what: str = ""  # empty where nothing failed
    next_step: str = ""
    kind: str = ""  # of the build that failed, or empty where the release itself could not be read
    retry_at: float | None = None  # in seconds since 1970, where trying again may help
    retries: int = 0
    blames_driver: bool = False
    driver: str = ""  # the newest CUDA that NVIDIA's driver ran then
    cuda_builds: tuple[str, ...] | None = None  # the versions that the release had for this system


class Setbacks:
    def __init__(self, home: Home, target: Target) -> None:
        self._document, self._target = Document(home.root / "engine_setback.json"), target
        self._driver = _text(target.cuda.driver_version) if target.cuda and target.cuda.driver_version else ""

    def note(self, problem: Problem, kind: str = "", pause: float | None = None) -> None:
        """`pause` is the least seconds to wait before trying again, or None where another try would fail alike."""
        backoff = _backoff(self._document.load(Setback).retries)
        self._save(
            what=problem.what,
            next_step=problem.next_step,
            kind=kind,
            retry_at=None if pause is None else time.time() + max(pause, backoff),
            blames_driver=isinstance(problem, FindsNoGpu),
        )

    def note_cuda_builds(self, versions: Sequence[Version]) -> None:
        self._save(cuda_builds=[_text(each) for each in versions])

    def clear(self) -> None:
        self._save(**{key: value for key, value in asdict(Setback()).items() if key not in ("driver", "cuda_builds")})

    def count_retry(self) -> None:
        """Call this before the try, so that one which is cancelled is not repeated at every start."""
        retries = self._document.load(Setback).retries + 1
        self._save(retries=retries, retry_at=time.time() + _backoff(retries))

    def is_due(self) -> bool:
        """Return whether the build that was missed might be available now."""
        last = self._document.load(Setback)
        cuda, has_new_driver = self._target.cuda, bool(last.driver and self._driver) and last.driver != self._driver
        has_new_driver = has_new_driver and cuda is not None and not self._ruled_out(cuda, last)
        return has_new_driver or (last.retry_at is not None and time.time() >= last.retry_at)

    def explain(self, engines: Sequence[Engine], is_chosen: bool = False) -> list[Engine]:
        """Give each engine the faster build that is missing from them all, if there is one."""
        faster = self._faster_build(engines, is_chosen) if all(each.knows_devices for each in engines) else None
        return [replace(engine, traits=replace(engine.traits, faster_build=faster)) for engine in engines]

    def _faster_build(self, engines: Sequence[Engine], is_chosen: bool) -> FasterBuild | None:
        target, last = self._target, self._document.load(Setback)
        backends = {device.backend for engine in engines for device in engine.devices}
        official = [engine for engine in engines if engine.origin.startswith("official")]
        if Backend.CUDA in backends or (Backend.METAL in backends and official):
            return None
        stand_ins = [engine for engine in engines if engine.origin.endswith((WHEEL_ORIGIN, "conda-forge"))]
        if target.cuda and best_cuda(replace(target.cuda, driver_version=_NEWEST_DRIVER), self._cuda_builds(last)):
            if not (ruled_out := self._ruled_out(target.cuda, last)):
                return self._not_installed("CUDA", last, is_chosen)
            # Until the card has a good Vulkan build, getting one is the easier remedy.
            has_vulkan = any(engine.devices for engine in engines if engine not in stand_ins)
            if has_vulkan or last.blames_driver:
                return ruled_out
            return self._not_installed("Vulkan" if official else "official", last, is_chosen)
        if target.is_apple_silicon and Backend.METAL not in backends:
            return self._not_installed("Metal", last, is_chosen)
        if last.kind == "Vulkan" and not backends:
            return self._not_installed("Vulkan", last, is_chosen)
        has_only_stand_ins = last.what and len(stand_ins) == len(engines)
        return self._not_installed("official", last, is_chosen) if has_only_stand_ins else None

    def _cuda_builds(self, last: Setback) -> list[Version]:
        # A release that is still being uploaded has none, so only a rare system is taken to go without.
        if not last.cuda_builds and (last.cuda_builds is None or self._target.processor == "x64"):
            return list(_USUAL_CUDA_BUILDS)
        parts = (each.partition(".") for each in last.cuda_builds or ())
        return [(int(major), int(minor)) for major, _, minor in parts if major.isdecimal() and minor.isdecimal()]

    def _ruled_out(self, cuda: CudaSupport, last: Setback) -> FasterBuild | None:
        if self._target.has_old_glibc and (glibc := self._target.glibc):
            return FasterBuild(
                _CUDA,
                f"The official CUDA build needs glibc {_text(GLIBC_OF_UBUNTU_24)}, and this system has {_text(glibc)}.",
                "Upgrade the system (Ubuntu 24.04 and Debian 13 have it), or compile llama.cpp with CUDA and choose "
                "it in Settings.",
                "See how to compile it",
                BUILD_PAGE,
            )
        if not best_cuda(cuda, self._cuda_builds(last)):
            obstacle = f"NVIDIA's driver is too old for the CUDA build: it runs CUDA {self._driver or 12} at most."
        elif last.blames_driver and last.kind == "CUDA" and last.driver == self._driver:
            obstacle = last.what
        else:
            return None
        remedy = f"Update the driver from {DRIVER_PAGE}, and then update llama.cpp in Settings."
        return FasterBuild(_CUDA, obstacle, remedy, "Get the NVIDIA driver", DRIVER_PAGE)

    def _not_installed(self, kind: str, last: Setback, is_chosen: bool) -> FasterBuild:
        name = f"the {kind} build"
        if is_chosen:
            obstacle, remedy = "You have chosen this engine.", _INSTALL.replace("Get it", f"Switch to {name}")
        elif last.what and not last.blames_driver:
            obstacle = f"The {kind} build could not be installed. {last.what}"
            remedy = f"{last.next_step} {_INSTALL}" if last.retry_at is None else _LATER
        else:
            obstacle, remedy = f"No working {kind} build is installed.", _INSTALL
        return FasterBuild(name, obstacle, remedy, f"Get {name}")

    def _save(self, **changes: object) -> None:
        with suppress(Problem):  # A full disk must not hide the failure that is being noted.
            self._document.update(lambda _: {**changes, "driver": self._driver})


def _backoff(retries: int) -> float:
    """The first retry comes at the next start. Later ones wait for an hour, and then twice as long each time."""
    return float(_HOUR * 2 ** min(retries - 1, _MOST_DOUBLINGS)) if retries > 0 else 0.0


def _text(version: Version) -> str:
    return f"{version[0]}.{version[1]}"
