import json

import pytest

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.units import GIB, MIB
from elbowroom.app.engine.build import parse_devices
from elbowroom.app.hardware import host, reader
from elbowroom.app.hardware.gpu_table import describe_gpu, look_up
from elbowroom.app.hardware.inventory import join_devices, match_devices, without_repeats
from elbowroom.app.hardware.machine import Backend, Source
from elbowroom.app.hardware.machine_file import machine_from_json, machine_to_json, read_machine_file
from tests.support.commands import REFERENCE_DESKTOP, elbowroom, elbowroom_json
from tests.support.machines import reference_desktop
from tests.support.simulated_gpu import REFERENCE_CARD


@pytest.mark.each_engine
def test_the_reference_card_is_seen_with_its_programs(desktop):
    env = desktop(REFERENCE_CARD).env
    (gpu,) = elbowroom_json("hardware", env=env)["gpus"]
    assert [(program["name"], program["mib"]) for program in gpu["processes"]] == [("Xorg", 1100), ("firefox", 746)]
    assert (gpu["total_mib"], gpu["free_mib"], gpu["unattributed_mib"]) == (4096, 2250, 0)
    assert (gpu["backend"], gpu["bandwidth_gbs"], gpu["pcie"]) == ("Vulkan", 112.1, {"generation": 3, "width": 16})
    assert "Your desktop uses 1.8 GiB of 4.0 GiB; 2.2 GiB is free." in elbowroom("hardware", env=env).stdout


@pytest.mark.parametrize("cards", [("4096", "8192"), ("8192:game=5000", "8192")])
def test_cards_get_their_own_device_though_vulkan_lists_them_backwards(desktop, cards):
    gpus = elbowroom_json("hardware", env=desktop(*cards).env)["gpus"]
    assert [gpu["device"] for gpu in gpus] == ["Vulkan1", "Vulkan0"]


def test_other_makes_come_from_the_engine_and_no_card_is_listed_twice():
    devices = parse_devices(
        "ggml_vulkan: Found 3 Vulkan devices:\nAvailable devices:\n"
        "  CUDA0: NVIDIA GeForce RTX 3060 (12037 MiB, 11000 MiB free)\n"
        "  Vulkan0: Intel(R) UHD Graphics 770 (ADL-S GT1) (16000 MiB, 14000 MiB free)\n"
        "  Vulkan1: NVIDIA GeForce RTX 3060 (12288 MiB, 11100 MiB free)\n"
        "  Vulkan2: AMD Radeon RX 6600 (RADV NAVI23) (8192 MiB, 8000 MiB free)\n"
        "  BLAS: OpenBLAS (0 MiB, 0 MiB free)\n"
    )
    cards = [describe_gpu("NVIDIA GeForce RTX 3060", Backend.CUDA, 12288 * MIB, 11200 * MIB)]
    devices = without_repeats(devices)
    gpus = join_devices(cards, devices, match_devices(cards, devices))
    assert [(gpu.device, gpu.unified, gpu.bandwidth.source) for gpu in gpus] == [
        ("CUDA0", False, Source.PUBLISHED),
        ("Vulkan0", True, Source.ASSUMED),
        ("Vulkan2", False, Source.PUBLISHED),
    ]


@pytest.mark.parametrize(
    ("name", "gib", "row"),
    [
        ("NVIDIA GeForce RTX 3060", 12, "GeForce RTX 3060 12 GB"),
        ("NVIDIA GeForce RTX 4070 Laptop GPU", 8, "GeForce RTX 4070 Mobile"),
        ("AMD Radeon RX 6800 XT (RADV NAVI21)", 16, "Radeon RX 6800 XT"),
        ("Intel(R) Arc(tm) A770 Graphics (DG2)", 16, "Arc A770"),
        ("Apple M1 Pro", 16, "Apple M1 Pro 14-core"),
        ("NVIDIA GeForce RTX 3050 6GB Laptop GPU", 6, "GeForce RTX 3050 Mobile Refresh 6 GB"),
        ("NVIDIA GeForce RTX 2060 with Max-Q Design", 6, "GeForce RTX 2060 Max-Q"),
        ("NVIDIA A100-SXM4-80GB", 80, "A100 SXM4 80 GB"),
        ("NVIDIA RTX PRO 6000 Blackwell Workstation Edition", 96, "RTX PRO 6000 Blackwell"),
        ("Radeon RX 580 Series", 8, "Radeon RX 580"),
        ("AMD Radeon 840M Graphics", 2, None),
        ("NVIDIA RTX 2000 Ada Generation Laptop GPU", 8, "RTX 2000 Mobile Ada Generation"),
        ("Entry-level 4 GB card", 4, None),
    ],
)
def test_cards_are_found_by_the_names_that_drivers_print(name, gib, row):
    assert getattr(look_up(name, gib * GIB), "name", None) == row


def test_container_limits_are_the_tightest_of_all_enclosing_groups(tmp_path):
    files = {
        "membership": "0::/outer/inner\n",
        "outer/cpu.max": "250000 100000",
        "outer/inner/cpu.max": "max 100000",
        "outer/memory.max": "max",
        "outer/inner/memory.max": str(4 * GIB),
        "outer/inner/memory.current": str(3 * GIB),
        "outer/inner/memory.stat": f"anon {GIB}\ninactive_file {2 * GIB}\n",
    }
    (tmp_path / "outer/inner").mkdir(parents=True)
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert host.cpu_limit(tmp_path, tmp_path / "membership") == 2.5
    assert host.memory_limit(tmp_path, tmp_path / "membership") == (4 * GIB, 3 * GIB)
    assert host.memory_limit(tmp_path, tmp_path / "missing") is None


def test_ram_bandwidth_is_measured_once(home, monkeypatch):
    monkeypatch.setattr(
        "elbowroom.app.hardware.measurements.measure_ram_bandwidth", lambda *_: pytest.fail("it was measured again")
    )
    bandwidth = reader.MachineReader(home).read().ram.bandwidth
    assert 1e9 < bandwidth.value < 2e12
    assert bandwidth.source is Source.MEASURED


def test_a_machine_survives_being_printed_and_read():
    assert machine_from_json(json.loads(json.dumps(machine_to_json(reference_desktop())))) == reference_desktop()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_machine_file_may_come_from_powershell(tmp_path, encoding):
    (path := tmp_path / "machine.json").write_text(REFERENCE_DESKTOP.read_text(), encoding, newline="\r\n")
    assert read_machine_file(path) == reference_desktop()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"free_mib": 2250', '"free_mib": 5000', r"gpus\[0\].free_mib is 5000, and must be a number from 0 to 4096"),
        ('"cores": 4', '"cores": "four"', r"cpu.cores is \"four\", and must be a number from 1"),
        ('"Vulkan"', '"OpenGL"', "must be one of CUDA, Vulkan, ROCm, Metal, SYCL"),
        ('"bandwidth_gbs": 16', '"bandwidth_gbs": NaN', "ram.bandwidth_gbs is NaN"),
        ('"ram"', '"memory"', "memory is not a known key.*ram"),
        ('"cpu":', '"cpu"', "not valid JSON .line 2"),
    ],
)
def test_a_malformed_machine_file_is_named_with_what_is_allowed(tmp_path, old, new, message):
    (path := tmp_path / "machine.json").write_text(REFERENCE_DESKTOP.read_text().replace(old, new))
    with pytest.raises(Problem, match=message):
        read_machine_file(path)
