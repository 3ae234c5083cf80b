"""Reads the whole machine."""

import sys
import threading
import time
from collections.abc import Sequence

from elbowroom.app.common.units import GIB
from elbowroom.app.hardware import host
from elbowroom.app.hardware.inventory import Device, join_devices, match_devices, merge_cards, sort_out, without_repeats
from elbowroom.app.hardware.machine import Figure, Gpu, Machine, Ram, Source, free_by_card
from elbowroom.app.hardware.measurements import ram_bandwidth
from elbowroom.app.hardware.readers.base import Glance, GlancingReader, Paced, Reader, Readout, TimeBox
from elbowroom.app.hardware.readers.nvidia import NvidiaReader
from elbowroom.app.store.home import Home

# Where no reader has a quick way, a glance does a whole reading at most once in this many seconds.
_WITHOUT_A_QUICK_WAY = 0.75
_BATTERY_SECONDS = 2.0  # Some firmware takes tens of milliseconds to answer.


class MachineReader:
    """Combines all the readers. The first reading may measure the RAM's bandwidth, and later ones take milliseconds."""

    def __init__(self, home: Home, readers: Sequence[Reader] | None = None) -> None:
        self.nvidia = NvidiaReader()
        readers = (self.nvidia, *_system_readers()) if readers is None else readers
        self._boxes = [TimeBox(each) for each in readers]
        self._glancing = [each for each in readers if isinstance(each, GlancingReader)]
        self._home = home
        self._cpu = host.read_cpu()
        self._on_battery = Paced(host.on_battery, _BATTERY_SECONDS)
        self._lock = threading.Lock()
        self._bandwidth: float | None = None
        self._devices: Sequence[Device] = ()
        self._device_of_card: dict[str, Device] = {}
        self._latest: tuple[float, Machine] | None = None

    def use_devices(self, devices: Sequence[Device]) -> None:
        """Take the engine's device list, which must be fresh: identical cards are matched by free memory."""
        with self._lock:
            self._devices, self._device_of_card = without_repeats(devices), {}
            self._match(merge_cards(self._readouts()))

    def read(self) -> Machine:
        with self._lock:
            total, available = host.read_memory()
            ram = Ram(
                total, available, Figure(self._ram_bandwidth(total, available), Source.MEASURED), _pinnable(total)
            )
            readouts = self._readouts()
            cards = merge_cards(readouts)
            gpus, unplanned = sort_out(join_devices(cards, self._devices, self._match(cards)), ram)
            notes = tuple(note for readout in readouts for note in readout.notes)
            accelerators = tuple(each for readout in readouts for each in readout.accelerators)
            machine = Machine(self._cpu, ram, gpus, notes, unplanned + accelerators, self._on_battery())
            self._latest = time.monotonic(), machine
            return machine

    def forget_ram_bandwidth(self) -> None:
        """Let the next reading take the stored figure again, since it has been measured anew."""
        with self._lock:
            self._bandwidth = None

    def free_memory(self) -> dict[str, int]:
        """Return the same as `free_by_card(read())`, cheaply enough to ask several times a second. It wakes no card."""
        return {key: each.free or 0 for key, each in self.glance(None).items()}

    def glance(self, pid: int | None) -> dict[str, Glance]:
        """Return each card's free memory and one process's share of it, by the card's uuid."""
        read_at, machine = self._latest or (time.monotonic(), self.read())
        known = _glances_in(machine, pid)
        quick = {gpu.uuid: self._glance(gpu, pid) for gpu in machine.gpus if gpu.uuid and gpu.uuid in known}
        lacks = any(
            each.free is None or (each.held is None and known[key].held is not None) for key, each in quick.items()
        )
        if lacks and time.monotonic() - read_at >= _WITHOUT_A_QUICK_WAY:
            known = _glances_in(self.read(), pid)
        return {key: _filled(quick.get(key, Glance()), each) for key, each in known.items()}

    def _glance(self, gpu: Gpu, pid: int | None) -> Glance:
        """Ask the readers in turn until both figures are known.

        On Windows, NVML has the free memory and the counters have the process's share.
        """
        found = Glance()
        for reader in self._glancing:
            if found.free is None or (pid and found.held is None):
                found = _filled(found, reader.glance(gpu, pid))
        return found

    def _readouts(self) -> list[Readout]:
        for box in self._boxes:
            box.start()
        return [box.finish() for box in self._boxes]

    def _match(self, cards: Sequence[Gpu]) -> dict[int, Device]:
        """Pair the cards with the engine's devices.

        A card keeps its device, and one that turns up later, as a reader recovers, gets one that is left.
        """
        identities = [card.pci_address or card.uuid or f"{card.name} {index}" for index, card in enumerate(cards)]
        known = {each: device for each, device in self._device_of_card.items() if each in identities}
        new = [index for index, each in enumerate(identities) if each not in known]
        left = [device for device in self._devices if device not in known.values()]
        found = match_devices([cards[index] for index in new], left)
        self._device_of_card = known | {identities[new[place]]: device for place, device in found.items()}
        return {index: device for index, each in enumerate(identities) if (device := self._device_of_card.get(each))}

    def _ram_bandwidth(self, total: int, available: int) -> float:
        """Only the first reading may measure. A later change of power source finds a model at work."""
        if self._bandwidth is None:
            self._bandwidth = ram_bandwidth(self._home, self._cpu, total, available, bool(self._on_battery()))
        return self._bandwidth


def _filled(glance: Glance, rest: Glance) -> Glance:
    return Glance(rest.free if glance.free is None else glance.free, rest.held if glance.held is None else glance.held)


def _glances_in(machine: Machine, pid: int | None) -> dict[str, Glance]:
    cards = {gpu.uuid: gpu for gpu in machine.gpus}
    return {key: Glance(free, cards[key].held_by(pid) if pid else None) for key, free in free_by_card(machine).items()}


def _pinnable(total: int) -> int | None:
    """Return how much RAM can be pinned.

    Windows lends the GPUs half of it at most, of which the desktop and llama.cpp's own buffers need some.
    """
    return max(total // 2 - GIB, 0) if sys.platform == "win32" else None


def _system_readers() -> list[Reader]:
    if sys.platform == "win32":
        from elbowroom.app.hardware.readers.windows import COUNTERS, QUICK_COUNTERS, WindowsReader
        from elbowroom.app.hardware.readers.windows_calls import Counters, list_adapters

        return [WindowsReader(list_adapters, Counters(COUNTERS), Counters(QUICK_COUNTERS))]
    if sys.platform == "darwin":
        from elbowroom.app.hardware.readers.apple import AppleReader

        return [AppleReader()]
    from elbowroom.app.hardware.readers.drm import DrmReader
    from elbowroom.app.hardware.readers.gaudi import GaudiReader

    return [DrmReader(), GaudiReader()]
