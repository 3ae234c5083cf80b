"""Apple, Gaudi, the time box, and what the readers share."""

import json
import threading
from dataclasses import replace
from types import SimpleNamespace as Record

import pytest

from elbowroom.app.common.units import GB, GIB, MIB
from elbowroom.app.engine.reading import Phase
from elbowroom.app.hardware import programs, summary
from elbowroom.app.hardware.gpu_table import describe_gpu, is_integrated
from elbowroom.app.hardware.machine import Backend
from elbowroom.app.hardware.machine_file import machine_from_json, machine_to_json
from elbowroom.app.hardware.readers import base, gaudi
from elbowroom.app.hardware.readers.apple import AppleReader
from elbowroom.app.hardware.readers.nvidia import NvidiaReader
from elbowroom.app.session.monitoring.sampler import Sampler
from tests.hardware.sources import Fixed, machine_reader
from tests.hardware.test_nvidia import Driver
from tests.support import machines

pytestmark = pytest.mark.usefixtures("ram")

IOREG = """+-o AGXAcceleratorG15X  <class AGXAcceleratorG15X, id 0x100000282, registered, matched, active>
    {
      "model" = "Apple M3 Max"
      "gpu-core-count" = 40
      "PerformanceStatistics" = {"In use system memory (driver)"=0,"Device Utilization %"=14,\
"In use system memory"=1073741824}
    }
"""
RADEON = replace(describe_gpu("AMD Radeon RX 6600", Backend.VULKAN, 8 * GIB, 7 * GIB), uuid="PCI-0000:03:00.0")


def mac(pressure="1", limit=16 * GIB):
    return AppleReader(lambda tool, *_: IOREG if "ioreg" in tool else f"{pressure}\n", lambda: limit)


def test_a_mac_has_metals_limit_and_its_own_versions_bandwidth(home):
    machine = machine_reader(home, mac(), engine=["MTL0: Apple M3 Max (16384 MiB, 16383 MiB free)"]).read()
    (gpu,) = machine.gpus
    assert (gpu.name, gpu.device, gpu.unified, gpu.load, machine.notes) == ("Apple M3 Max", "MTL0", True, 0.14, ())
    assert (gpu.total, gpu.free, gpu.bandwidth.value) == (16 * GIB, 15 * GIB, 400 * GB)


def test_a_mac_is_capped_by_its_ram_and_says_when_that_is_under_pressure(home):
    machine = machine_reader(home, mac("4", 24 * GIB)).read()
    assert machine.gpus[0].free == 20 * GIB
    assert "critical" in machine.notes[0]


def test_a_running_model_is_not_mistaken_for_the_desktop_on_a_unified_gpu(home):
    before = machine_reader(home, mac(limit=24 * GIB), engine=["MTL0: Apple M3 Max (24576 MiB, 24576 MiB free)"]).read()
    plan = machines.plan("llama-3.1-8b", before)
    taken = plan.memory.gpus[0].taken
    assert taken > GIB
    for lost in (taken, 0):  # macOS lets go of an idle model's pages
        gpu, ram = replace(before.gpus[0], free=20 * GIB - lost), replace(before.ram, available=20 * GIB - lost)
        (sampler := Sampler(2**22 + 1, plan, before)).loaded(now := replace(before, gpus=(gpu,), ram=ram))
        sample = sampler.take(now, Phase.IDLE)
        assert (sample.machine.gpus[0].free, sample.cards[0].pool.engine) == (20 * GIB, taken)
        assert 20 * GIB <= sample.machine.ram.available < 21 * GIB


def test_gaudi_is_listed_and_never_planned_on_even_from_a_file(home, monkeypatch):
    calls = []
    monkeypatch.setattr(gaudi.shutil, "which", lambda name: name)
    monkeypatch.setattr(
        gaudi, "tool_output", lambda *c: calls.append(c) or "0, HL-225, 98304, 512\n1, HL-225, 98304, N/A\n"
    )
    here = machine_reader(home, gaudi.GaudiReader()).read()
    described = machine_from_json(json.loads(json.dumps(machine_to_json(here))))
    assert (described.accelerators, described.gpus, len(calls)) == (here.accelerators, (), 1)
    assert [(each.name, each.free) for each in here.accelerators] == [
        ("Intel Gaudi HL-225", 97792 * MIB),
        ("Intel Gaudi HL-225", None),
    ]
    assert "vLLM" in here.accelerators[0].note
    assert "processor" in summary.no_gpu(here, has_engine=False)
    assert machines.plan("llama-3.1-8b", described).settings.placement.gpus == ()


def test_a_reader_that_fails_costs_only_its_own_figures(home, monkeypatch):
    monkeypatch.setattr(gaudi.shutil, "which", lambda name: name)
    monkeypatch.setattr(gaudi, "tool_output", lambda *_: "habanalabs driver is not loaded\n")
    machine = machine_reader(home, gaudi.GaudiReader(), Fixed(RADEON)).read()
    assert machine.gpus == (RADEON,)
    assert "driver is not loaded" in machine.notes[0]


def test_a_driver_that_hangs_is_asked_once_and_its_card_returns_when_it_does(home, monkeypatch):
    monkeypatch.setattr(base, "FIRST_SECONDS", 0.5)
    released, starts = threading.Event(), []
    driver = Driver(nvmlInit=lambda: starts.append(1) or released.wait(60), nvmlDeviceGetUUID="GPU-1")
    listed = ["CUDA0: NVIDIA GeForce RTX 4090 (24080 MiB, 20000 MiB free)"]
    reader = machine_reader(home, nvidia := NvidiaReader(driver), Fixed(RADEON), engine=listed)
    stuck = reader.read()
    assert [(gpu.device, gpu.uuid) for gpu in stuck.gpus] == [(None, RADEON.uuid), ("CUDA0", None)]
    assert "NVIDIA's cards could not be read (no answer in time)" in stuck.notes[0]
    assert (nvidia.cuda_support(), starts) == (None, [1])
    released.set()
    for thread in threading.enumerate():
        if thread.name == "gpu-reader":
            thread.join(10)
    after = reader.read()
    assert ([(gpu.device, gpu.uuid) for gpu in after.gpus], after.notes) == (
        [("CUDA0", "GPU-1"), (None, RADEON.uuid)],
        (),
    )


def test_one_bad_reading_does_not_take_a_card_away_but_many_do(home, monkeypatch):
    reader = machine_reader(home, source := Fixed(RADEON))
    source.read = lambda: 1 / 0
    assert reader.read().gpus == (RADEON,)
    monkeypatch.setattr(base, "_GRACE_SECONDS", 0)
    assert reader.read().gpus == ()


def test_gb10_has_the_systems_memory(home):
    driver = Driver(nvmlDeviceGetName="NVIDIA GB10", nvmlDeviceGetMemoryInfo=Record(total=0, free=0))
    (gpu,) = (
        machine_reader(home, NvidiaReader(driver), engine=["CUDA0: NVIDIA GB10 (32768 MiB, 30000 MiB free)"])
        .read()
        .gpus
    )
    assert (gpu.unified, gpu.device, gpu.free, round(gpu.bandwidth.value / GB)) == (True, "CUDA0", 20 * GIB, 273)


def test_a_sleeping_nvidia_card_is_left_asleep(tmp_path, monkeypatch):
    asked, asleep = [], set()
    monkeypatch.setattr("elbowroom.app.hardware.readers.pci.is_asleep", asleep.__contains__)
    place = Record(busId=b"00000000:0A:00.0")
    driver = Driver(nvmlDeviceGetPciInfo=place, nvmlDeviceGetHandleByIndex=lambda _: asked.append(1) or "card")
    (awake,) = (reader := NvidiaReader(driver, tmp_path)).gpus()
    asleep.add(tmp_path / "0000:0a:00.0")
    assert (reader.gpus(), asked) == ([replace(awake, load=0)], [1])


@pytest.mark.parametrize(
    "listed",
    [
        ("ROCm0: Radeon RX 7900 XTX", "Vulkan0: AMD Radeon RX 7900 XTX (RADV NAVI31)"),
        ("ROCm0: AMD Radeon Graphics", "Vulkan0: AMD Radeon RX 9070 XT (RADV GFX1201)"),
        ("SYCL0: Intel(R) Arc(TM) A770 Graphics", "Vulkan0: Intel(R) Arc(tm) A770 Graphics (DG2)"),
        ("SYCL0: Intel(R) Arc(TM) B580 Graphics", "Vulkan0: Intel(R) Graphics (BMG G21)"),
        ("CUDA0: NVIDIA GeForce RTX 4080", "Vulkan0: Microsoft Direct3D12 (NVIDIA GeForce RTX 4080)"),
        ("MTL0: Apple M2", "Vulkan0: Apple M2"),
    ],
)
def test_a_card_under_two_back_ends_is_one_card(home, listed):
    gpus = machine_reader(home, engine=[f"{line} (16000 MiB, 15000 MiB free)" for line in listed]).read().gpus
    assert [gpu.device for gpu in gpus] == [listed[0].split(":")[0]]


@pytest.mark.parametrize("other", ["CUDA0: NVIDIA GeForce RTX 4060", "Vulkan0: AMD Radeon RX 7600 (RADV NAVI33)"])
def test_another_card_of_the_same_size_is_not_taken_for_this_one(home, other):
    gpus = machine_reader(home, Fixed(RADEON), engine=[f"{other} (8188 MiB, 7168 MiB free)"]).read().gpus
    assert [gpu.device for gpu in gpus] == [None, other.split(":")[0]]


@pytest.mark.parametrize(
    ("name", "integrated"),
    [
        ("AMD Radeon(TM) Graphics", True),
        ("AMD Radeon(TM) RX Vega 10 Graphics", True),
        ("AMD Custom GPU 0405 (RADV VANGOGH)", True),
        ("Intel(R) Arc(TM) 140V GPU (16GB)", True),
        ("AMD Radeon Graphics (RADV GFX1201)", False),
        ("AMD Radeon RX 6600S", False),
        ("Intel(R) Graphics (BMG G21)", False),
    ],
)
def test_integrated_gpus_are_known_by_name(name, integrated):
    assert is_integrated(name) is integrated


@pytest.mark.parametrize(
    ("family", "shown"),
    [
        (("Isolated Web Co", "forkserver", "firefox-bin"), "firefox"),
        (("WebKitWebProces", "bwrap", "epiphany"), "epiphany"),
        (("msedgewebview2.exe", "ms-teams.exe"), "ms-teams"),
        (("chrome.exe", "explorer.exe"), "chrome"),
        (("Google Chrome Helper (GPU)", "launchd"), "Google Chrome"),
    ],
)
def test_a_browsers_helpers_go_by_its_name(monkeypatch, family, shown):
    def process(pid):
        name = family[pid - 10]
        return Record(pid=pid, name=lambda: name, exe=lambda: "/usr/bin/bwrap", parent=lambda: process(pid + 1))

    monkeypatch.setattr("psutil.Process", process)
    assert programs.program_name(10) == shown


def test_the_twin_of_a_card_under_two_back_ends_is_kept(home):
    listed = [f"{name}: Twin Card (16000 MiB, 15000 MiB free)" for name in ("CUDA0", "Vulkan0", "Vulkan1")]
    assert [gpu.device for gpu in machine_reader(home, engine=listed).read().gpus] == ["CUDA0", "Vulkan1"]
