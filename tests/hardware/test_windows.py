import ctypes
import struct
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from elbowroom.app.common.units import GIB, MIB
from elbowroom.app.hardware.gpu_table import describe_gpu
from elbowroom.app.hardware.machine import Backend, GpuProcess
from elbowroom.app.hardware.readers import windows, windows_calls
from elbowroom.app.hardware.readers.windows import WindowsReader
from elbowroom.app.hardware.readers.windows_calls import Adapter
from tests.hardware.sources import Fixed, machine_reader
from tests.support.systems import IS_WINE

pytestmark = pytest.mark.usefixtures("ram")
on_windows = pytest.mark.skipif(sys.platform != "win32", reason="calls Windows")

RTX = Adapter("NVIDIA GeForce RTX 4060 Laptop GPU", 0x10DE, 0x28E0, 7957 * MIB, 16 * GIB, 0xC4B2, 0, 0x13, (1, 0, 0))
IRIS = Adapter("Intel(R) Iris(R) Xe Graphics", 0x8086, 0xA7A0, 128 * MIB, 16 * GIB, 0xBF10, 0, 0x2B, (0, 2, 0))
BASIC = Adapter("Microsoft Basic Render Driver", 0x1414, 0x8C, 0, 16 * GIB, 0xC455, 2)
ON_RTX, ON_IRIS = "luid_0x00000000_0x0000C4B2_phys_0", "luid_0x00000000_0x0000BF10_phys_0"
READINGS = {
    windows.CARD_DEDICATED: [(ON_RTX, 3000 * MIB), (ON_IRIS, 0)],
    windows.CARD_SHARED: [(ON_RTX, 900 * MIB), (ON_IRIS, 700 * MIB)],
    windows.PROCESS_LOCAL: [
        (f"pid_10_{ON_RTX}", 900 * MIB),
        (f"pid_20_{ON_RTX}", 200 * MIB),
        (f"pid_21_{ON_RTX}", 300 * MIB),
        (f"pid_30_{ON_RTX}", 2000 * MIB),
    ],
    windows.PROCESS_SHARED: [(f"pid_30_{ON_RTX}", 800 * MIB), (f"pid_20_{ON_IRIS}", 400 * MIB)],
    windows.ENGINE_LOAD: [
        (f"pid_30_{ON_RTX}_eng_0_engtype_3D", 60),
        (f"pid_10_{ON_RTX}_eng_0_engtype_3D", 10),
        (f"pid_20_{ON_RTX}_eng_3_engtype_VideoDecode", 40),
    ],
}


@pytest.fixture(autouse=True)
def names(monkeypatch):
    monkeypatch.setattr(windows, "program_name", {10: "dwm", 20: "chrome", 21: "chrome", 30: "llama-server"}.get)


def laptop(readings=READINGS):
    docked = replace(RTX, luid=0xD000, kind=0x42)
    return WindowsReader(lambda: [IRIS, RTX, docked, BASIC], lambda: readings)


def test_a_laptops_gpus_are_told_apart_and_the_compositor_is_not_counted_twice(home):
    listed = [f"Vulkan0: {IRIS.name} (16384 MiB, 15000 MiB free)", f"Vulkan1: {RTX.name} (7957 MiB, 7189 MiB free)"]
    rtx, iris = machine_reader(home, laptop(), engine=listed).read().gpus
    assert (rtx.device, rtx.used, rtx.load, rtx.uuid) == ("Vulkan1", 3000 * MIB, 0.7, "PCI-0000:01:00.0")
    assert rtx.memory_by_program() == {"llama-server": 2000 * MIB, "chrome": 500 * MIB, "dwm": 500 * MIB}
    assert rtx.programs[0].spilled == 800 * MIB
    assert (iris.device, iris.unified, iris.used) == ("Vulkan0", True, 700 * MIB)
    assert iris.memory_by_program() == {"chrome": 400 * MIB}


@pytest.mark.parametrize("address", ["0000:01:00.0", None])
def test_nvml_keeps_its_totals_and_gains_the_programs(home, address):
    card = describe_gpu(RTX.name, Backend.CUDA, 8188 * MIB, 5000 * MIB)
    card = replace(card, uuid="GPU-1", pci_address=address, programs=(GpuProcess(30, "llama-server", None),))
    listed = [f"CUDA0: {RTX.name} (8187 MiB, 7099 MiB free)"]
    machine = machine_reader(home, Fixed(card), laptop(), engine=listed).read()
    (gpu,) = machine.gpus
    assert (gpu.uuid, gpu.device, gpu.free, gpu.programs[0].memory) == ("GPU-1", "CUDA0", 5000 * MIB, 2000 * MIB)
    assert [each.name for each in machine.accelerators] == [IRIS.name]


def test_without_counters_the_engine_gives_the_free_memory(home):
    machine = machine_reader(home, laptop({}), engine=[f"Vulkan0: {RTX.name} (7957 MiB, 6000 MiB free)"]).read()
    assert [(gpu.uuid, gpu.free) for gpu in machine.gpus] == [(None, 6000 * MIB)]
    assert "lodctr" in machine.notes[0]


@on_windows
@pytest.mark.skipif(IS_WINE, reason="Wine lists no adapter without a graphics driver")
def test_the_real_calls_answer():
    adapters = windows_calls.list_adapters()
    assert adapters
    assert all(adapter.name.isprintable() and adapter.luid for adapter in adapters)
    assert set(windows_calls.Counters(windows.COUNTERS)()) <= set(windows.COUNTERS)


@on_windows
def test_a_counters_array_is_read_in_its_documented_layout():
    names = [ctypes.create_unicode_buffer(name) for name in (ON_RTX, ON_IRIS)]
    statuses = (0, 0xC0000BBA)  # valid, and invalid
    items = b"".join(struct.pack("PIq", ctypes.addressof(n), s, 5 * GIB) for n, s in zip(names, statuses, strict=True))

    def array(_counter, _format, size, count, buffer):
        size._obj.value, count._obj.value = len(items), len(names)
        if buffer is None:
            return ctypes.c_int32(0x800007D2).value
        buffer.raw = items
        return 0

    counters = windows_calls.Counters((windows.CARD_DEDICATED,))
    calls = dict.fromkeys(("PdhOpenQueryW", "PdhAddEnglishCounterW", "PdhCollectQueryData"), lambda *_: 0)
    counters._pdh = SimpleNamespace(PdhGetFormattedCounterArrayW=array, **calls)
    assert counters() == {windows.CARD_DEDICATED: [(ON_RTX, 5 * GIB)]}
