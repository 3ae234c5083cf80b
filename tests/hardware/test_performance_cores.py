"""On made-up copies of what each system reports."""

import struct

import pytest

from elbowroom.app.hardware.machine_file import machine_from_json, machine_to_json
from elbowroom.app.hardware.performance_cores import on_linux, on_macos, on_windows
from tests.support.machines import plan


def devices(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


def test_hybrid_intel_on_linux_counts_each_fast_core_once(tmp_path):
    siblings = {f"system/cpu/cpu{n}/topology/thread_siblings_list": f"{n & ~1}-{n | 1}" for n in range(12)}
    root = devices(tmp_path, {"cpu_core/cpus": "0-11"} | siblings)
    assert [on_linux(allowed, root) for allowed in (range(20), range(8, 20), range(12), range(12, 20))] == [
        6,
        2,
        None,
        None,
    ]


@pytest.mark.parametrize(
    ("capacities", "fast"), [([414] * 4 + [1024] * 4, 4), ([280] * 3 + [855] * 4 + [1024], 5), ([1024] * 8, None)]
)
def test_arm_on_linux_goes_by_capacity(tmp_path, capacities, fast):
    root = devices(tmp_path, {f"system/cpu/cpu{n}/cpu_capacity": each for n, each in enumerate(capacities)})
    assert on_linux(range(8), root) == fast


@pytest.mark.parametrize(
    ("levels", "fast"),
    [({"Performance": 10, "Efficiency": 4}, 10), ({"Super": 6, "Performance": 12}, None), ({}, None)],
)
def test_a_mac_leaves_out_its_efficiency_cores(levels, fast):
    values = {"hw.nperflevels": len(levels) or ""}
    for level, (name, count) in enumerate(levels.items()):
        values |= {f"hw.perflevel{level}.name": f"{name}\n", f"hw.perflevel{level}.physicalcpu": f"{count}\n"}
    assert on_macos(lambda name: str(values[name])) == fast


def test_windows_goes_by_efficiency_class():
    def cpu_sets(cores):
        return b"".join(
            struct.pack("<IIIHBBBBB13x", 32, 0, 256 + n, 0, n, core, 0, 0, kind) for n, (core, kind) in enumerate(cores)
        )

    assert on_windows(cpu_sets([(0, 1), (0, 1), (2, 1), (2, 1), (4, 0), (5, 0), (6, 0)])) == 2
    assert on_windows(cpu_sets([(0, 0), (1, 0)])) is None


def test_a_machine_file_names_them_and_the_plan_uses_only_those():
    content = {"cpu": {"cores": 14, "performance_cores": 10}, "ram": {"total_mib": 16384, "available_mib": 12000}}
    described = machine_from_json(machine_to_json(machine_from_json(content)))
    assert plan("llama-3.2-1b", described).settings.threads == 10
    with pytest.raises(ValueError, match=r"cpu\.performance_cores"):
        machine_from_json(content | {"cpu": {"cores": 4, "performance_cores": 10}})
