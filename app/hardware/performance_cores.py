"""Counts a hybrid processor's performance cores. Threads work in step, so one on a slow core holds up all."""

import struct
import sys
from collections.abc import Callable, Collection
from pathlib import Path

from elbowroom.app.hardware.readers.base import file_number, file_text

# A fast core has this share of the fastest one's capacity. ARM's middle cores keep up, and its little ones do not.
_FAST_ENOUGH = 0.75
# SYSTEM_CPU_SET_INFORMATION: Size, Type, Id, Group, LogicalProcessorIndex, CoreIndex, two more, EfficiencyClass
_CPU_SET = struct.Struct("<IIIHBB2xB")


def on_linux(allowed: Collection[int], devices: Path = Path("/sys/devices")) -> int | None:
    """Count the performance cores among the `allowed` logical processors, or return None if they are all alike."""
    folders = {cpu: devices / f"system/cpu/cpu{cpu}" for cpu in allowed}
    if listed := file_text(devices / "cpu_core/cpus").strip():  # only hybrid Intel processors have it
        spans = [span.split("-") for span in listed.split(",")]
        fast = [cpu for cpu in allowed if any(int(span[0]) <= cpu <= int(span[-1]) for span in spans)]
    else:
        capacities = {cpu: file_number(folder / "cpu_capacity") or 0 for cpu, folder in folders.items()}
        fast = [cpu for cpu in allowed if capacities[cpu] >= _FAST_ENOUGH * max(capacities.values())]
    cores = {file_text(folders[cpu] / "topology/thread_siblings_list") or cpu for cpu in fast}
    return len(cores) if 0 < len(fast) < len(allowed) else None


def on_macos(sysctl: Callable[[str], str]) -> int | None:
    """Count all cores but those named Efficiency, since some chips have two kinds of fast core."""
    levels = range(int(sysctl("hw.nperflevels") or 0))
    fast = [level for level in levels if sysctl(f"hw.perflevel{level}.name").strip() != "Efficiency"]
    count = sum(int(sysctl(f"hw.perflevel{level}.physicalcpu") or 0) for level in fast)
    return count if count and len(fast) < len(levels) else None


def on_windows(cpu_sets: bytes) -> int | None:
    """Count the cores of the highest class, which are the fastest, in what GetSystemCpuSetInformation wrote."""
    classes, offset = {}, 0
    while offset + _CPU_SET.size <= len(cpu_sets):
        size, _, _, group, _, core, efficiency_class = _CPU_SET.unpack_from(cpu_sets, offset)
        classes[group, core] = efficiency_class
        offset += max(size, _CPU_SET.size)
    kinds = list(classes.values())
    return kinds.count(max(kinds)) if len(set(kinds)) > 1 else None


if sys.platform == "win32":

    def read_cpu_sets() -> bytes:
        import ctypes

        ask, size = ctypes.windll.kernel32.GetSystemCpuSetInformation, ctypes.c_ulong()
        ask(None, 0, ctypes.byref(size), None, 0)
        buffer = ctypes.create_string_buffer(size.value)
        return buffer.raw if ask(buffer, size, ctypes.byref(size), None, 0) else b""
