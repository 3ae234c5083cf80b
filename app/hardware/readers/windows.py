"""Reads any maker's GPU on Windows, from DXGI and the counters that Task Manager shows."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from elbowroom.app.common.text import one_line
from elbowroom.app.common.units import MIB
from elbowroom.app.hardware.gpu_table import describe_gpu, describe_integrated, is_integrated
from elbowroom.app.hardware.inventory import is_same_card
from elbowroom.app.hardware.machine import Backend, Gpu, GpuProcess
from elbowroom.app.hardware.programs import fitted, program_name
from elbowroom.app.hardware.readers.base import Glance, Paced, Readout
from elbowroom.app.hardware.readers.windows_calls import Adapter

CARD_DEDICATED = r"\GPU Adapter Memory(*)\Dedicated Usage"
CARD_SHARED = r"\GPU Adapter Memory(*)\Shared Usage"
PROCESS_LOCAL = r"\GPU Process Memory(*)\Local Usage"
PROCESS_DEDICATED = r"\GPU Process Memory(*)\Dedicated Usage"
PROCESS_SHARED = r"\GPU Process Memory(*)\Shared Usage"
ENGINE_LOAD = r"\GPU Engine(*)\Utilization Percentage"
COUNTERS = (CARD_DEDICATED, CARD_SHARED, PROCESS_LOCAL, PROCESS_DEDICATED, PROCESS_SHARED, ENGINE_LOAD)
# The load is left out, since it has an instance for each process and engine, which makes it the expensive counter.
QUICK_COUNTERS = (CARD_DEDICATED, PROCESS_LOCAL, PROCESS_DEDICATED)

Readings = Mapping[str, Sequence[tuple[str, int]]]

_INSTANCE = re.compile(r"(?:pid_(\d+)_)?luid_0x([0-9a-f]+)_0x([0-9a-f]+)_(phys_\d+(?:_eng_\d+)?)", re.IGNORECASE)
_MICROSOFT, _SOFTWARE_FLAG = 0x1414, 2
_RENDERS, _SOFTWARE, _HYBRID_DISCRETE, _HYBRID_INTEGRATED, _INDIRECT = 0x1, 0x4, 0x10, 0x20, 0x40
_LIST_SECONDS, _GLANCE_SECONDS = 60.0, 0.2
_NO_COUNTERS = (
    "Windows gives no GPU memory counters, so it cannot say which programs use the card. Update the graphics "
    "driver; if that does not help, run “lodctr /R” as an administrator."
)


class WindowsReader:
    subject = "Windows's GPU figures"

    def __init__(
        self,
        adapters: Callable[[], list[Adapter]],
        counters: Callable[[], Readings],
        quick_counters: Callable[[], Readings] = dict,
    ) -> None:
        self._adapters, self._counters = Paced(adapters, _LIST_SECONDS), counters
        self._quick_counters = Paced(quick_counters, _GLANCE_SECONDS)  # one collection serves every card
        self._last: list[tuple[Gpu, Adapter]] = []

    def read(self) -> Readout:
        if not (adapters := real_adapters(self._adapters())):
            return Readout()
        readings = self._counters()
        gpus = tuple(gpu_from(adapter, number, readings) for number, adapter in enumerate(adapters))
        self._last = list(zip(gpus, adapters, strict=True))
        return Readout(gpus, notes=() if readings.get(CARD_DEDICATED) else (_NO_COUNTERS,))

    def glance(self, gpu: Gpu, pid: int | None) -> Glance:
        same = (adapter for each, adapter in self._last if is_same_card(each, gpu))
        if not (adapter := next(same, None)) or not (readings := self._quick_counters()).get(CARD_DEDICATED):
            return Glance()
        held = _sums(readings, PROCESS_LOCAL, adapter) or _sums(readings, PROCESS_DEDICATED, adapter)
        free = max(adapter.dedicated - _sums(readings, CARD_DEDICATED, adapter).total(), 0)
        return Glance(free, held[str(pid)] if pid else None)


def real_adapters(adapters: Sequence[Adapter]) -> list[Adapter]:
    """Return each physical GPU once, in bus order.

    A remote desktop or a USB dock lists the card that draws for it a second time.
    """
    real: dict[str | int, Adapter] = {}
    for adapter in adapters:
        kind = _RENDERS if adapter.kind is None else adapter.kind
        is_software = adapter.vendor == _MICROSOFT or adapter.flags & _SOFTWARE_FLAG
        if not is_software and kind & _RENDERS and not kind & (_SOFTWARE | _INDIRECT):
            real.setdefault(_pci_address(adapter) or adapter.luid, adapter)
    return sorted(real.values(), key=lambda adapter: _pci_address(adapter) or "")


def _sums(readings: Readings, counter: str, adapter: Adapter, by_engine: bool = False) -> Counter[str]:
    """Add up one adapter's instances of a counter, by process."""
    sums: Counter[str] = Counter()
    for instance, value in readings.get(counter, ()):
        found = _INSTANCE.match(instance)
        if found and int(found[2], 16) << 32 | int(found[3], 16) == adapter.luid:
            sums[found[4] if by_engine else found[1] or ""] += max(value, 0)
    return sums


def gpu_from(adapter: Adapter, number: int, readings: Readings) -> Gpu:
    values = partial(_sums, readings, adapter=adapter)
    name, dedicated, address = one_line(adapter.name), values(CARD_DEDICATED), _pci_address(adapter)
    if _is_integrated(adapter):
        in_ram = values(CARD_SHARED).total()
        gpu = describe_integrated(name, adapter.dedicated, dedicated.total(), adapter.shared, in_ram)
    else:
        free = max(adapter.dedicated - dedicated.total(), 0)
        gpu = describe_gpu(name, Backend.VULKAN, adapter.dedicated, free, unified=False)
    own, shared = values(PROCESS_DEDICATED), values(PROCESS_SHARED)
    # Both can overstate a process; Local Usage is the one that public monitors trust more.
    held = own + shared if gpu.unified else own if gpu.carved_out else values(PROCESS_LOCAL) or own
    programs = (
        GpuProcess(int(pid), program_name(int(pid)), held[pid], None if gpu.unified else shared[pid])
        for pid in held + shared
        if pid
    )
    engines = values(ENGINE_LOAD, by_engine=True)
    return replace(
        gpu,
        programs=fitted(programs, gpu.used),
        # The LUID changes at every boot, so it is no identity.
        uuid=f"PCI-{address or f'{adapter.vendor:04x}:{adapter.device:04x}-{number}'}" if dedicated else None,
        pci_address=address,
        driver=adapter.driver,
        load=min(max(engines.values()) / 100, 1) if engines else None,
    )


def _is_integrated(adapter: Adapter) -> bool:
    if (kind := adapter.kind or 0) & (_HYBRID_INTEGRATED | _HYBRID_DISCRETE):
        return bool(kind & _HYBRID_INTEGRATED)
    return is_integrated(adapter.name) or adapter.dedicated <= 512 * MIB


def _pci_address(adapter: Adapter) -> str | None:
    if not adapter.address or not any(adapter.address) or adapter.address[0] > 0xFF:
        return None  # The adapter is not on the PCI bus.
    return "0000:{:02x}:{:02x}.{:x}".format(*adapter.address)
