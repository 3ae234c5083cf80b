"""Stores the figures that were measured on this computer, and measures the RAM's bandwidth."""

import ctypes
import mmap
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

from elbowroom.app.common.units import MIB
from elbowroom.app.store.document import Document, Records
from elbowroom.app.store.home import Home
from elbowroom.app.store.schema import Range

_Positive = Annotated[float, Range(1e-15, 1e15)]

_BUFFER = 768 * MIB  # several times the largest desktop cache
_SECONDS = 0.6
_MOST_THREADS = 16


def measurements(home: Home, section: str) -> Records[float]:
    """Return one section of the stored figures, keyed by the name of the hardware that each was measured on."""
    return Records(Document(home.root / "measurements.json"), section, _Positive)


def measure_ram_bandwidth(cores: int, available: int) -> float:
    """Measure bytes a second with every core reading at once, as llama.cpp does. This takes about a second."""
    # The C library's search is vectorised and runs outside the interpreter's lock. numpy would stay in memory.
    search = ctypes.CDLL("vcruntime140" if sys.platform == "win32" else None).memchr
    search.argtypes = (ctypes.c_void_p, ctypes.c_int, ctypes.c_size_t)
    threads = min(cores, _MOST_THREADS)
    size = max(min(_BUFFER, available // 4), 32 * MIB) // threads
    with mmap.mmap(-1, size * threads, access=mmap.ACCESS_COPY) as memory, ThreadPoolExecutor(threads) as pool:
        first = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        parts = range(first, first + len(memory), size)
        # The pages are filled with ones, since untouched pages all map to one page of zeros and would be read from the
        # cache.
        list(pool.map(lambda part: ctypes.memset(part, 1, size), parts))
        deadline, quickest = time.perf_counter() + _SECONDS, float("inf")
        while (started := time.perf_counter()) < deadline or quickest == float("inf"):
            list(pool.map(lambda part: search(part, 0, size), parts))
            quickest = min(quickest, time.perf_counter() - started)
    return size * threads / quickest
