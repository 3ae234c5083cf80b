"""Reads NVIDIA cards through NVML. Any call may be missing or unsupported, and then only its own figure is lost."""

import platform
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import psutil

from elbowroom.app.common.jobs import in_background
from elbowroom.app.common.text import one_line
from elbowroom.app.hardware import host
from elbowroom.app.hardware.gpu_table import describe_gpu, is_integrated
from elbowroom.app.hardware.machine import Backend, Figure, Gpu, GpuProcess, Pcie, Source
from elbowroom.app.hardware.programs import largest_first, program_name
from elbowroom.app.hardware.readers import base, pci
from elbowroom.app.hardware.readers.base import Glance, Readout

# These are the first compute capabilities of each generation, under the GPU table's names.
_GENERATIONS = (
    ((12, 0), "Blackwell 2.0"),
    ((10, 0), "Blackwell"),
    ((9, 0), "Hopper"),
    ((8, 9), "Ada Lovelace"),
    ((8, 0), "Ampere"),
    ((7, 5), "Turing"),
    ((7, 0), "Volta"),
    ((6, 0), "Pascal"),
    ((5, 0), "Maxwell"),
    ((0, 0), "Kepler"),
)
_INTEGRATED_CAPABILITIES = ((8, 7), (11, 0), (12, 1))  # Orin, Thor, and GB10 or RTX Spark
# These are the bits of nvmlClocksEventReason*: both thermal slowdowns, HwPowerBrakeSlowdown, HwSlowdown and SwPowerCap.
_THROTTLES = ((0x60, "heat"), (0x80, "its power supply"), (0x08, "heat or its power supply"), (0x04, "its power limit"))
_CORE_SENSOR = 0
# An unused card is left unasked for this long, so that it can fall asleep. Owners report that it takes 6 to 10 seconds.
_REST_SECONDS = 30.0
_RETRY_SECONDS = 60.0  # A driver that did not answer is tried again after this long.
_LOST = (
    "An NVIDIA card has fallen off the bus. Restart the computer; if it comes back, check the card's power and heat."
)
_PARTITIONED = "An NVIDIA card is split by MIG. The engine's list gives the part that it may use, which is not watched."


@dataclass(frozen=True)
class CudaSupport:
    """Holds the facts that decide which CUDA build can run."""

    driver_version: tuple[int, int] | None  # the newest CUDA that the driver runs
    capabilities: tuple[tuple[int, int], ...]


class NvidiaReader:
    subject = "NVIDIA's cards"

    def __init__(self, nvml: Any = None, pci_devices: Path = Path("/sys/bus/pci/devices")) -> None:
        if nvml is None:
            import pynvml as nvml  # type: ignore[no-redef]
        self._nvml, self._pci_devices = nvml, pci_devices
        self.note: str | None = None
        self._using = threading.Lock()
        self._started = False  # NVML is started on first use, inside a TimeBox, since starting can hang too.
        self._retry_at = 0.0
        self._last: dict[int, Gpu] = {}
        self._rests_until: dict[int, float] = {}

    def read(self) -> Readout:
        gpus = tuple(self.gpus())
        return Readout(gpus, notes=(self.note,) if self.note else ())

    def gpus(self) -> list[Gpu]:
        """Return the cards in NVML's order, which is their order on the PCI bus."""
        cards: dict[int, Gpu | None] = {index: self._left_alone(index) for index in self._last}
        if not cards or not all(cards.values()):
            with self._driver() as count:
                self.note = None if count else self.note
                cards = {index: cards.get(index) or self._read(index) for index in range(count)}
                self._last = {index: gpu for index, gpu in cards.items() if gpu}
        return [gpu for gpu in cards.values() if gpu]

    def glance(self, gpu: Gpu, pid: int | None) -> Glance:
        """Read the cheap figures. The driver stays open until `rest` is called."""
        index = next((index for index, each in self._last.items() if each.uuid == gpu.uuid), None)
        if (
            index is None
            or (gpu.used < pci.IN_USE and self._does_sleep(gpu))
            or not self._using.acquire(blocking=False)
        ):
            return Glance()
        try:
            self._started = self._started or (time.monotonic() >= self._retry_at and self._start())
            handle = self._ask("nvmlDeviceGetHandleByIndex", index) if self._started else None
            memory = handle and self._memory(handle)
            # NVML gives no sizes for processes on Windows.
            gives_sizes = any(each.memory for each in self._last[index].programs)
            held = self._memory_by_process(handle).get(pid) or 0 if memory and pid and gives_sizes else None
        finally:
            self._using.release()
        may_sleep_now = memory and memory.used < pci.IN_USE and self._does_sleep(gpu)
        return Glance(memory.free, held) if memory and not may_sleep_now else Glance()

    def rest(self) -> None:
        """Close the driver, if that lets a card sleep."""
        if self._started and any(map(self._does_sleep, self._last.values())):
            with self._driver():
                pass

    def cuda_support(self) -> CudaSupport | None:
        try:
            return in_background(self._cuda_support, "gpu-reader").result(base.FIRST_SECONDS)
        except Exception:  # An ordinary reading of the cards reports the fault.
            return None

    def _cuda_support(self) -> CudaSupport | None:
        with self._driver() as count:
            handles = [handle for i in range(count) if (handle := self._ask("nvmlDeviceGetHandleByIndex", i))]
            if not handles:
                return None
            version = self._ask("nvmlSystemGetCudaDriverVersion")
            capabilities = [self._ask("nvmlDeviceGetCudaComputeCapability", handle) for handle in handles]
        return CudaSupport(
            (version // 1000, version % 1000 // 10) if version else None, tuple(filter(None, capabilities))
        )

    @contextmanager
    def _driver(self) -> Iterator[int]:
        """Open NVML, and yield how many cards there are.

        A laptop's card cannot sleep while NVML is open, so it is closed again.
        """
        with self._using:
            if not self._started and time.monotonic() >= self._retry_at:
                self._started = self._start()
            try:
                yield (self._ask("nvmlDeviceGetCount") or 0) if self._started else 0
            finally:
                unread = not self._rests_until
                if self._started and (unread or any(map(self._does_sleep, self._last.values()))):
                    self._ask("nvmlShutdown")
                    self._started = False

    def _start(self) -> bool:
        try:
            self._nvml.nvmlInit()
        except self._nvml.NVMLError as error:
            if error.value != self._nvml.NVML_ERROR_LIBRARY_NOT_FOUND:
                self.note = (
                    f"NVIDIA's driver is installed but does not answer ({error}). If this computer has an "
                    "NVIDIA card, restart it; if that does not help, reinstall the driver."
                )
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            return False
        return True

    def _ask(self, call: str, *arguments: object) -> Any:
        function: Callable[..., Any] | None = getattr(self._nvml, call, None)
        try:
            return function(*arguments) if function else None
        except self._nvml.NVMLError as error:
            if error.value == self._nvml.NVML_ERROR_GPU_IS_LOST:
                self.note = _LOST
            return None

    def _does_sleep(self, gpu: Gpu) -> bool:
        return gpu.pci_address is not None and pci.does_sleep(self._pci_devices / gpu.pci_address)

    def _left_alone(self, index: int) -> Gpu | None:
        """Return the last reading of a card that should not be disturbed, or None if it should be read.

        Any call to NVML wakes a laptop's card, or keeps it awake.
        """
        gpu = self._last[index]
        if gpu.pci_address and pci.is_asleep(self._pci_devices / gpu.pci_address):
            self._rests_until[index] = 0  # Once something wakes it, it is read at once.
            return _at_rest(gpu)
        rests = time.monotonic() < self._rests_until.get(index, 0) and gpu.used < pci.IN_USE and self._does_sleep(gpu)
        return gpu if rests and not psutil.Process().children() else None  # a child of ours may be loading a model

    def _read(self, index: int) -> Gpu | None:
        self._rests_until[index] = time.monotonic() + _REST_SECONDS
        if not (handle := self._ask("nvmlDeviceGetHandleByIndex", index)):
            return None
        if (modes := self._ask("nvmlDeviceGetMigMode", handle)) and modes[0]:
            self.note = _PARTITIONED  # the whole card's memory is not ours to plan with
            return None
        memory = self._memory(handle)
        name = one_line(self._ask("nvmlDeviceGetName", handle) or "NVIDIA GPU")
        capability = tuple(self._ask("nvmlDeviceGetCudaComputeCapability", handle) or ())
        # These use the system's memory. NVML gives them none, or on RTX Spark only a small carve-out of it.
        if unified := is_integrated(name) or capability in _INTEGRATED_CAPABILITIES:
            (total, free), bandwidth, memory = host.read_memory(), None, None
        elif memory and memory.total:
            total, free, bandwidth = memory.total, memory.free, self._bandwidth(handle)
        else:
            return None  # The card is lost to NVML. The engine's device list still has it if it works.
        gpu = describe_gpu(name, Backend.CUDA, total, free, bandwidth, self._flops(handle), unified)
        place = self._ask("nvmlDeviceGetPciInfo", handle)
        load = self._ask("nvmlDeviceGetUtilizationRates", handle)
        return replace(
            gpu,
            architecture=next((name for first, name in _GENERATIONS if capability >= first), gpu.architecture),
            driver_reserved=getattr(memory, "reserved", 0),
            programs=self._programs(handle),
            pcie=self._pcie(handle),
            uuid=self._ask("nvmlDeviceGetUUID", handle),
            load=load.gpu / 100 if load else None,
            throttle=self._throttle(handle),
            # This call is due to go in CUDA 14.
            temperature=self._ask("nvmlDeviceGetTemperature", handle, _CORE_SENSOR)
            or self._ask("nvmlDeviceGetTemperatureV", handle, _CORE_SENSOR),
            lanes_now=self._ask("nvmlDeviceGetCurrPcieLinkWidth", handle),
            pci_address=pci.pci_address(_text(place.busId)) if place else None,
            driver=one_line(_text(self._ask("nvmlSystemGetDriverVersion") or "")) or None,
            power_limit=(self._ask("nvmlDeviceGetEnforcedPowerLimit", handle) or 0) // 1000 or None,
            default_power_limit=(self._ask("nvmlDeviceGetPowerManagementDefaultLimit", handle) or 0) // 1000 or None,
        )

    def _memory(self, handle: Any) -> Any:
        memory = self._ask("nvmlDeviceGetMemoryInfo", handle, self._nvml.nvmlMemory_v2)
        return memory or self._ask("nvmlDeviceGetMemoryInfo", handle)

    def _throttle(self, handle: Any) -> str | None:
        reasons = self._ask("nvmlDeviceGetCurrentClocksEventReasons", handle)
        reasons = reasons or self._ask("nvmlDeviceGetCurrentClocksThrottleReasons", handle) or 0
        cause = next((cause for bits, cause in _THROTTLES if reasons & bits), None)
        if cause != "its power limit":
            return cause
        # Every busy card touches its power limit. It counts only where it takes much of the clock.
        calls = ("nvmlDeviceGetClockInfo", "nvmlDeviceGetMaxClockInfo")
        now, most = (self._ask(call, handle, self._nvml.NVML_CLOCK_SM) for call in calls)
        return cause if now and most and now < most / 2 else None

    def _bandwidth(self, handle: Any) -> Figure | None:
        megahertz = self._ask("nvmlDeviceGetMaxClockInfo", handle, self._nvml.NVML_CLOCK_MEM)
        bits = self._ask("nvmlDeviceGetMemoryBusWidth", handle)
        # The factor is 2 for every memory type: the driver's clock already reflects the signalling.
        return Figure(megahertz * 1e6 * 2 * bits / 8, Source.REPORTED) if megahertz and bits else None

    def _flops(self, handle: Any) -> Figure | None:
        megahertz = self._ask("nvmlDeviceGetMaxClockInfo", handle, self._nvml.NVML_CLOCK_SM)
        cores = self._ask("nvmlDeviceGetNumGpuCores", handle)
        # Published figures, which the speed model is fitted on, use the boost clock: about 0.85 of this one.
        return Figure(0.85 * megahertz * 1e6 * 2 * cores, Source.REPORTED) if megahertz and cores else None

    def _pcie(self, handle: Any) -> Pcie | None:
        # The current link drops at idle, so plan with the most that card and slot can do together.
        generation = self._ask("nvmlDeviceGetMaxPcieLinkGeneration", handle)
        width = self._ask("nvmlDeviceGetMaxPcieLinkWidth", handle)
        return Pcie(generation, width) if generation and width else None

    def _programs(self, handle: Any) -> tuple[GpuProcess, ...]:
        if "microsoft" in platform.release().lower():
            return ()  # WSL gives no sizes, and cannot see the programs of Windows
        sizes = self._memory_by_process(handle).items()
        return largest_first(GpuProcess(pid, program_name(pid), size) for pid, size in sizes)

    def _memory_by_process(self, handle: Any) -> dict[int, int | None]:
        memory: dict[int, int | None] = {}
        for call in ("nvmlDeviceGetGraphicsRunningProcesses", "nvmlDeviceGetComputeRunningProcesses"):
            listed = self._ask(call, handle)  # This calls the third version, which old drivers lack.
            for process in (self._ask(f"{call}_v2", handle) if listed is None else listed) or ():
                # A process can be on both lists, each time with its whole use: never add them.
                memory[process.pid] = max(memory.get(process.pid) or 0, process.usedGpuMemory or 0) or None
        return memory


def _at_rest(gpu: Gpu) -> Gpu:
    """Describe a sleeping card from its last reading.

    Programs that have ended since, such as our engine, hold nothing.
    """
    living = tuple(each for each in gpu.programs if each.pid is None or psutil.pid_exists(each.pid))
    freed = sum(each.memory or 0 for each in gpu.programs if each not in living)
    free = gpu.free + min(freed, gpu.used)
    return replace(gpu, free=free, programs=living, load=0.0, throttle=None, temperature=None, lanes_now=None)


def _text(value: str | bytes) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value
