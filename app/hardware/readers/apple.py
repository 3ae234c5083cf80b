"""Reads Metal's working-set limit, the GPU's use and the memory pressure on Apple silicon. macOS names no program's
share.
"""

import ctypes
import platform
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache

from elbowroom.app.common.text import one_line
from elbowroom.app.hardware import host
from elbowroom.app.hardware.gpu_table import describe_gpu, look_up
from elbowroom.app.hardware.machine import Backend, Gpu
from elbowroom.app.hardware.readers.base import Paced, Readout, tool_output

_SECONDS = 2.0
_IOREG = ("/usr/sbin/ioreg", "-r", "-c", "IOAccelerator", "-d", "1", "-w", "0")
_PRESSURE = ("/usr/sbin/sysctl", "-n", "kern.memorystatus_vm_pressure_level")
_PRESSURE_NOTES = {
    "2": "Memory pressure is high: macOS is compressing memory. Close programs, or a model may run slowly.",
    "4": "Memory pressure is critical: macOS is swapping. Close programs, or choose a smaller model.",
}


@cache
def working_set_limit() -> int:
    """Return Metal's recommendedMaxWorkingSetSize, or 0 where Metal has no device."""
    # Without Core Graphics loaded, Metal has no default device.
    ctypes.CDLL("/System/Library/Frameworks/CoreGraphics.framework/CoreGraphics")
    metal = ctypes.CDLL("/System/Library/Frameworks/Metal.framework/Metal")
    runtime = ctypes.CDLL("/usr/lib/libobjc.A.dylib")
    metal.MTLCreateSystemDefaultDevice.restype = runtime.sel_registerName.restype = ctypes.c_void_p
    send = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_void_p, ctypes.c_void_p)(("objc_msgSend", runtime))
    device = metal.MTLCreateSystemDefaultDevice()
    return int(send(device, runtime.sel_registerName(b"recommendedMaxWorkingSetSize"))) if device else 0


class AppleReader:
    subject = "The Mac's GPU"

    def __init__(self, run: Callable[..., str] = tool_output, limit: Callable[[], int] = working_set_limit) -> None:
        self._run, self._limit = run, limit
        self.read = Paced(self._read, _SECONDS)

    def _read(self) -> Readout:
        limit, note = 0, None
        with suppress(OSError):
            limit = self._limit()
        with suppress(OSError):
            note = _PRESSURE_NOTES.get(self._run(*_PRESSURE).strip())
        # Two thirds is the least that Metal is reported to allow. The engine's own figure replaces it.
        gpu = parse_ioreg(self._run(*_IOREG), limit or host.read_memory()[0] * 2 // 3)
        return Readout((gpu,) if gpu else (), notes=(note,) if note else ())


def parse_ioreg(output: str, limit: int) -> Gpu | None:
    """Parse the GPU from ioreg's output. Return None on an Intel Mac, whose GPUs come from the engine's list."""
    if not (model := re.search(r'"model" = <?"(Apple [^"]+)"', output)):
        return None
    used, load, cores = (
        int(found[1]) if (found := re.search(rf'"{key}" ?= ?(\d+)', output)) else None
        for key in ("In use system memory", "Device Utilization %", "gpu-core-count")
    )
    name = one_line(model[1])
    version = f"{name} {cores}-core"  # versions of one chip differ in bandwidth
    gpu = describe_gpu(version if look_up(version, limit) else name, Backend.METAL, limit, max(limit - (used or 0), 0))
    gpu = replace(gpu, name=name, uuid=name.replace(" ", "-"), load=None if load is None else load / 100)
    return replace(gpu, driver=f"macOS {release}" if (release := platform.mac_ver()[0]) else None)
