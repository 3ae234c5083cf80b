"""A machine file's mistakes are named, and never passed over."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.units import GIB
from elbowroom.app.hardware.gpu_table import describe_integrated
from elbowroom.app.hardware.machine_file import machine_to_json, read_machine_file
from tests.support import machines

CARD = {"backend": "Vulkan", "total_mib": 4096, "free_mib": 2250, "processes": [{"name": "firefox", "mib": 746}]}
TEXT = json.dumps(
    {
        "_comment": "my desktop",
        "cpu": {"cores": 4},
        "ram": {"total_mib": 32768, "available_mib": 28000},
        "gpus": [CARD | {"unattributed_mib": 1100, "pcie": {"generation": 3, "width": 16}}],
        "notes": [],
    }
)


def read(tmp_path, text):
    (path := tmp_path / "machine.json").write_text(text)
    return read_machine_file(path)


def test_comments_and_keys_that_are_only_written_are_let_through(tmp_path):
    assert len(read(tmp_path, TEXT).gpus) == 1


@pytest.mark.parametrize(
    ("right", "typed", "said"),
    [
        ("gpus", "gpu", r"gpu is not a known key \(did you mean gpus\?"),
        ("gpus", "GPUs", "did you mean gpus"),
        ("gpus", "video", "those there are .*gpus"),
        ("cores", "core", r"cpu\.core .* mean cores"),
        ("free_mib", "free", r"gpus\[0\]\.free .* mean free_mib"),
        ("width", "widht", r"gpus\[0\]\.pcie\.widht .* mean width"),
        ("mib", "mb", r"gpus\[0\]\.processes\[0\]\.mb .* mean mib"),
        ("notes", "gpus", "gpus is there 2 times"),
    ],
)
def test_a_mistyped_key_is_named_with_the_nearest(tmp_path, right, typed, said):
    with pytest.raises(Problem, match=said):
        read(tmp_path, TEXT.replace(f'"{right}"', f'"{typed}"'))


def test_a_line_of_text_under_a_key_of_the_users_own_is_no_mistake(tmp_path):
    assert read(tmp_path, TEXT.replace("{", '{"description": "My desk", ', 1)) == read(tmp_path, TEXT)


def test_a_file_past_the_limit_is_refused(tmp_path):
    with pytest.raises(Problem, match="larger than 4 MiB"):
        read(tmp_path, TEXT + " " * (4 << 20))


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such device")
def test_an_endless_device_is_refused():
    with pytest.raises(Problem, match="larger than 4 MiB"):
        read_machine_file(Path("/dev/zero"))


@pytest.mark.parametrize("key", ["_note", "_cpu", "_gpus", "_total_mib"])
def test_a_key_that_begins_with_an_underscore_is_a_remark_whatever_it_resembles(tmp_path, key):
    machine = json.loads(TEXT) | {key: 1, "gpus": [CARD | {key: "mine"}]}
    assert len(read(tmp_path, json.dumps(machine)).gpus) == 1


def test_a_code_page_is_read_and_named_and_a_damaged_byte_is_refused(tmp_path):
    text = TEXT.replace("firefox", "Редактор видео")
    (path := tmp_path / "machine.json").write_bytes(text.encode("cp1251"))
    machine = read_machine_file(path)
    assert machine.gpus[0].programs[0].name == "Редактор видео"
    assert "read as Windows-1251" in machine.notes[0]
    path.write_bytes(text.encode().replace(b"desktop", b"\xff"))
    with pytest.raises(Problem, match=r"a byte is damaged \(line 1, column 18\)"):
        read_machine_file(path)


def test_the_power_source_and_the_driver_are_read_as_they_were_written(tmp_path):
    laptop = read(tmp_path, json.dumps(json.loads(TEXT) | {"on_battery": True, "gpus": [CARD | {"driver": "581.57"}]}))
    again = read(tmp_path, json.dumps(machine_to_json(laptop)))
    assert (again.on_battery, again.gpus[0].driver) == (True, "581.57")
    assert read(tmp_path, TEXT).on_battery is None


@pytest.mark.parametrize("set_aside", [1, 32])
def test_an_integrated_gpu_is_planned_from_its_file_as_on_its_own_computer(tmp_path, set_aside):
    gpu = describe_integrated("AMD Radeon 780M Graphics", set_aside * GIB, GIB, 16 * GIB, 0)
    here = replace(machines.machine(bandwidth=80), gpus=(gpu,))
    described = read(tmp_path, json.dumps(machine_to_json(here)))
    assert machines.plan("llama-3.1-8b", described).speed.decode == machines.plan("llama-3.1-8b", here).speed.decode
