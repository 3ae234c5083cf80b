"""Stores the figures that were measured on this computer, and measures the RAM's bandwidth."""

import ctypes
import mmap
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

from elbowroom.app.common.units import GIB, MIB
from elbowroom.app.hardware.machine import Cpu
from elbowroom.app.hardware.measured_rates import MeasuredRates
from elbowroom.app.store.document import Document, Records
from elbowroom.app.store.home import Home
from elbowroom.app.store.schema import Range

_Positive = Annotated[float, Range(1e-15, 1e15)]

_BUFFER = 768 * MIB  # several times the largest desktop cache
_MOST_THREADS = 16
_WINDOW = 0.15  # seconds
_FEWEST_WINDOWS, _MOST_WINDOWS = 4, 8
_UNDISTURBED = 0.85  # The threads must have run for this share of a window.
_READING_LASTS, _DISTURBED_READING_LASTS = 7 * 24 * 3600, 300  # seconds


def measurements(home: Home, section: str) -> Records[float]:
    """Return one section of the stored figures, keyed by the name of the hardware that each was measured on."""
    return Records(Document(home.root / "measurements.json"), section, _Positive)


def stored_rates(home: Home) -> Records[MeasuredRates]:
    """Return what `elbowroom measure` has kept, under each record's own `key`."""
    return Records(Document(home.root / "rates.json"), "rates", MeasuredRates, most=50)


def ram_bandwidth(home: Home, cpu: Cpu, total: int, available: int, on_battery: bool, anew: bool = False) -> float:
    """Return the RAM's bytes a second, from the stored reading until that is due to be taken again.

    Other work can only lower a reading. So a disturbed one never replaces a higher one, and is soon taken again.
    """
    # New memory, a new processor or a home folder shared between computers each change the key.
    key = f"{cpu.name}, {cpu.cores} cores, {round(total / GIB)} GiB{', on battery' if on_battery else ''}"
    readings, due = measurements(home, "ram_bandwidth"), measurements(home, "ram_bandwidth_due")
    known = readings.load().get(key, 0)
    if known and not anew and 0 < due.load().get(key, 0) - time.time() <= _READING_LASTS:
        return known
    measured, undisturbed = measure_ram_bandwidth(cpu.cores, available)
    bandwidth = round(measured if undisturbed else max(measured, known))
    readings.learn(lambda _: {key: bandwidth})
    due.learn(lambda _: {key: int(time.time()) + (_READING_LASTS if undisturbed else _DISTURBED_READING_LASTS)})
    return bandwidth


def measure_ram_bandwidth(cores: int, available: int) -> tuple[float, bool]:
    """Measure bytes a second with every core reading at once, as llama.cpp does. This takes about a second.

    Also return whether the threads had their cores to themselves.
    """
    # The C library's search is vectorised and runs outside the interpreter's lock. numpy would stay in memory.
    search = ctypes.CDLL("vcruntime140" if sys.platform == "win32" else None).memchr
    search.argtypes = (ctypes.c_void_p, ctypes.c_int, ctypes.c_size_t)
    threads = min(cores, _MOST_THREADS)
    size = max(min(_BUFFER, available // 4), 32 * MIB) // threads

    def read(part: int, deadline: float) -> tuple[int, float]:
        passes, began = 0, time.thread_time()
        while not passes or time.perf_counter() < deadline:
            search(part, 0, size)
            passes += 1
        return passes * size, time.thread_time() - began

    with mmap.mmap(-1, size * threads, access=mmap.ACCESS_COPY) as memory, ThreadPoolExecutor(threads) as pool:
        first = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        parts = range(first, first + len(memory), size)
        # The pages are filled with ones, since untouched pages all map to one page of zeros and would be read from the
        # cache.
        list(pool.map(lambda part: ctypes.memset(part, 1, size), parts))
        best, undisturbed = 0.0, False
        for window in range(1, _MOST_WINDOWS + 1):
            started = time.perf_counter()
            sizes, running = zip(*pool.map(read, parts, [started + _WINDOW] * threads), strict=True)
            seconds = time.perf_counter() - started
            best = max(best, sum(sizes) / seconds)
            undisturbed |= sum(running) >= _UNDISTURBED * threads * seconds
            if undisturbed and window >= _FEWEST_WINDOWS:
                break
    return best, undisturbed
