"""Picks, from a release's files, the builds that suit this computer."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from elbowroom.app.hardware.host import has_display_adapter, processor_kind
from elbowroom.app.hardware.readers.nvidia import CudaSupport

Version = tuple[int, int]
# The CUDA archives, and all for ARM, are built on Ubuntu 24.04. The others are built on 22.04.
GLIBC_OF_UBUNTU_24 = (2, 39)
# The cards that a build has machine code for, each from this CUDA version on (ggml-cuda/CMakeLists.txt).
_COMPILED_FOR = {(8, 6): (11, 1), (8, 9): (11, 8), (12, 0): (12, 8), (10, 3): (12, 9), (12, 1): (12, 9)}
_BLACKWELL, _FIRST_CUDA_FOR_BLACKWELL = (10, 0), (12, 8)


@dataclass(frozen=True)
class Asset:
    name: str
    url: str
    size: int
    digest: str | None  # "sha256:…"


@dataclass(frozen=True)
class Target:
    system: str  # as the file names have it: ubuntu, win or macos
    processor: str  # x64 or arm64
    cuda: CudaSupport | None
    has_gpu: bool
    glibc: Version | None = None

    @classmethod
    def here(cls, cuda: CudaSupport | None) -> Self:
        system = {"win32": "win", "darwin": "macos"}.get(sys.platform, "ubuntu")
        machine = processor_kind()
        processor = {"x86_64": "x64", "amd64": "x64", "aarch64": "arm64"}.get(machine, machine)
        return cls(system, processor, cuda, cuda is not None or has_display_adapter(), _glibc())

    @property
    def has_old_glibc(self) -> bool:
        return self.glibc is not None and self.glibc < GLIBC_OF_UBUNTU_24

    @property
    def is_apple_silicon(self) -> bool:
        return (self.system, self.processor) == ("macos", "arm64")


def _glibc() -> Version | None:
    if sys.platform == "linux":
        with suppress(ValueError, OSError):  # another C library
            return _version(r"glibc ", os.confstr("CS_GNU_LIBC_VERSION") or "")
    return None


@dataclass(frozen=True)
class Build:
    kind: str  # CUDA, Vulkan, Metal or CPU
    assets: tuple[Asset, ...]  # the programs, then any runtime that goes beside them


def suitable_builds(assets: Sequence[Asset], target: Target) -> list[Build]:
    """Return the builds that suit this computer, the fastest first."""

    def named(start: str, flavour: str) -> list[Asset]:
        return _named(assets, target, start, flavour)

    if target.has_old_glibc and target.processor != "x64":
        return []
    builds, cuda = [], cuda_builds(assets, target)
    if target.cuda and not target.has_old_glibc and (version := best_cuda(target.cuda, cuda)):
        runtime = named("cudart-llama.*", rf"cuda-{version[0]}\.{version[1]}-")
        builds.append(Build("CUDA", (cuda[version], *runtime[:1])))
    if target.has_gpu:
        builds += [Build("Vulkan", (asset,)) for asset in named("llama-.+", "vulkan-")[:1]]
    plain = "Metal" if target.is_apple_silicon else "CPU"
    return builds + [Build(plain, (asset,)) for asset in named("llama-.+", "(cpu-)?")[:1]]


def cuda_builds(assets: Sequence[Asset], target: Target) -> dict[Version, Asset]:
    """Find those for this system, whatever its driver, by their CUDA version."""
    found = _named(assets, target, "llama-.+", r"cuda-[\d.]+-")
    return {version: asset for asset in found if (version := _version("cuda-", asset.name))}


def _named(assets: Sequence[Asset], target: Target, start: str, flavour: str) -> list[Asset]:
    pattern = rf"{start}-bin-{target.system}-{flavour}{target.processor}\.(zip|tar\.gz)"
    return [asset for asset in assets if re.fullmatch(pattern, asset.name)]


def _version(prefix: str, text: str) -> Version | None:
    found = re.search(rf"{prefix}(\d+)\.(\d+)", text)
    return (int(found[1]), int(found[2])) if found else None


def best_cuda(support: CudaSupport, versions: Iterable[Version]) -> Version | None:
    """Return the newest build with code for every card. One that is newer than the driver is the last resort."""
    driver = support.driver_version or (12, 99)  # one that does not say is older than 13
    usable = [
        version
        for version in versions
        if version[0] <= driver[0] and all(_has_code_for(card, version, driver) for card in support.capabilities)
    ]
    return max(usable, key=lambda version: (version <= driver, version), default=None)


def _has_code_for(card: Version, build: Version, driver: Version) -> bool:
    """Machine code runs on any driver of the build's major version. PTX needs a driver as new as the build."""
    oldest_card = (7, 5) if build >= (13, 0) else (5, 0)  # CUDA 13 dropped Maxwell, Pascal and Volta
    if card < oldest_card or (card >= _BLACKWELL and build < _FIRST_CUDA_FOR_BLACKWELL):
        return False
    return build <= driver or (card in _COMPILED_FOR and build >= _COMPILED_FOR[card])
