"""Reads the processor and the system's memory, within the limits of a container's cgroups."""

import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

import psutil

from elbowroom.app.hardware import mac_memory, performance_cores
from elbowroom.app.hardware.machine import Cpu
from elbowroom.app.hardware.readers.base import file_number, file_text, tool_output

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_UNLIMITED = 1 << 60  # version 1 spells "no limit" as a huge number

_SYSCTL = ("/usr/sbin/sysctl", "-n")


def read_cpu() -> Cpu:
    logical = psutil.cpu_count() or 1
    physical = psutil.cpu_count(logical=False) or logical
    allowed = logical
    if sys.platform == "linux":
        allowed = len(os.sched_getaffinity(0))
    name, cores = _cpu_name(), max(int(min(physical, allowed, cpu_limit() or physical)), 1)
    fast = None if "AMD" in name else _performance_cores()  # AMD's compact cores are the same design, clocked lower
    return Cpu(name, cores, _has_avx2(), fast if fast and fast < cores else None)


def _performance_cores() -> int | None:
    with suppress(OSError, ValueError):
        if sys.platform == "win32":
            return performance_cores.on_windows(performance_cores.read_cpu_sets())
        if sys.platform == "darwin":
            return performance_cores.on_macos(_sysctl)
        return performance_cores.on_linux(os.sched_getaffinity(0))
    return None


def read_memory() -> tuple[int, int]:
    """Return the total and the available RAM, in bytes."""
    memory = psutil.virtual_memory()
    available = memory.available
    if sys.platform == "darwin":
        with suppress(OSError, KeyError, subprocess.TimeoutExpired):
            available = mac_memory.available(_mac_tool("/usr/bin/vm_stat"))
    limit, free_bytes = memory_limit() or (memory.total, available)
    return min(memory.total, limit), min(available, free_bytes, _process_limit() or free_bytes)


@cache
def is_under_rosetta() -> bool:
    """Tell whether this is an Intel Python on Apple silicon, to which macOS describes an Intel Mac."""
    if sys.platform == "darwin" and platform.machine() == "x86_64":
        with suppress(OSError):  # An Intel Mac has no such name. A program that we start is translated as we are.
            return "ARM64" in platform.version() or tool_output(*_SYSCTL, "sysctl.proc_translated").strip() == "1"
    return False


def processor_kind() -> str:
    """Name the real processor's instruction set, such as x86_64 or arm64."""
    return "arm64" if is_under_rosetta() else platform.machine().lower()


def _mac_tool(*command: str) -> str:
    """Run a system tool natively, since Rosetta would give it a made-up processor and page size."""
    return tool_output(*(("/usr/bin/arch", "-arm64") if is_under_rosetta() else ()), *command)


def _process_limit() -> int | None:
    """Return the bytes that `ulimit -v` or `ulimit -d` allows a process, and so the engine that we start."""
    if sys.platform == "win32":
        return None
    import resource

    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min((limit for limit in limits if limit != resource.RLIM_INFINITY), default=None)


def has_display_adapter() -> bool:
    """Tell whether a GPU of any make is worth looking for. Only Linux servers and containers go without one."""
    return sys.platform != "linux" or any(Path("/dev/dri").glob("renderD*")) or Path("/dev/dxg").exists()


def has_battery() -> bool:
    with suppress(Exception):  # firmware reports all manner of nonsense here
        return psutil.sensors_battery() is not None
    return True


def on_battery() -> bool | None:
    with suppress(Exception):  # firmware reports all manner of nonsense here
        if (battery := psutil.sensors_battery()) is None:
            return False
        return None if battery.power_plugged is None else not battery.power_plugged
    return None


def processes_killed_for_memory() -> int:
    """Count the OOM kills since boot. Only Linux kills for memory, and the victim gets no word out."""
    found = re.search(r"^oom_kill (\d+)", file_text(Path("/proc/vmstat")), re.MULTILINE)
    return int(found[1]) if found else 0


def _has_avx2() -> bool | None:
    with suppress(OSError):
        if sys.platform == "win32":
            import ctypes

            return bool(ctypes.windll.kernel32.IsProcessorFeaturePresent(40))
        if sys.platform == "darwin":
            return _sysctl("hw.optional.avx2_0").strip() == "1"
        return " avx2" in Path("/proc/cpuinfo").read_text()
    return None


def _sysctl(name: str) -> str:
    """Return a sysctl's value, or an empty string if this Mac lacks it."""
    with suppress(OSError, subprocess.TimeoutExpired):
        return _mac_tool(*_SYSCTL, name)
    return ""


def _cpu_name() -> str:
    name = ""
    with suppress(OSError):
        if sys.platform == "win32":
            import winreg

            with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, r"HARDWARE\DESCRIPTION\System\CentralProcessor\0") as key:
                name = winreg.QueryValueEx(key, "ProcessorNameString")[0]
        elif sys.platform == "darwin":
            name = _sysctl("machdep.cpu.brand_string")
        elif found := re.search(r"^model name\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            name = found[1]
    return " ".join(name.split()) or f"{processor_kind()} processor"


def cpu_limit(root: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> float | None:
    """Return how many cores' worth of time this process may use, or None if there is no limit."""
    groups = file_text(membership)
    quotas = [file_text(group / "cpu.max").split() for group in _groups(root, groups, "")]
    quotas += [
        file_text(group / "cpu.cfs_quota_us").split() + file_text(group / "cpu.cfs_period_us").split()
        for group in _groups(root, groups, "cpu")
    ]
    return min((int(q[0]) / int(q[1]) for q in quotas if len(q) == 2 and q[0].isdigit()), default=None)


def memory_limit(root: Path = _CGROUPS, membership: Path = _MEMBERSHIP) -> tuple[int, int] | None:
    """Return the tightest cgroup's limit and available bytes.

    Cached files count as available, since the system drops them.
    """
    limits, groups = [], file_text(membership)
    for controller, limit_file, usage_file, prefix in (
        ("", "memory.max", "memory.current", ""),
        ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    ):
        for group, path in _limit_files(root, groups, controller, limit_file):
            if 0 < (limit := file_number(path) or 0) < _UNLIMITED:
                used = file_number(group / usage_file) or 0
                words = file_text(group / "memory.stat").split()
                stat = dict(zip(words[::2], words[1::2], strict=False))
                cached = sum(int(stat.get(f"{prefix}{key}", 0)) for key in ("active_file", "inactive_file"))
                limits.append((limit, max(limit - max(used - cached, 0), 0)))
    return (min(limit for limit, _ in limits), min(free for _, free in limits)) if limits else None


@lru_cache(maxsize=4)
def _limit_files(root: Path, membership: str, controller: str, name: str) -> list[tuple[Path, Path]]:
    """Pair each cgroup with its file of that name. The monitor asks twice a second, and they seldom change."""
    return [(group, group / name) for group in _groups(root, membership, controller)]


def _groups(root: Path, membership: str, controller: str) -> Iterator[Path]:
    """Yield this process's cgroup and all above it. In version 2 the controller's name is empty."""
    for line in membership.split():
        fields = line.split(":", 2)
        if len(fields) == 3 and controller in fields[1].split(","):
            group = Path(fields[2].lstrip("/"))
            yield from (root / controller / folder for folder in (group, *group.parents))
