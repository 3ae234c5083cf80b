"""The Windows readers run whole, from the calls into DLLs to what `elbowroom hardware` prints."""

import json
import subprocess
import sys

from tests.support.commands import elbowroom, elbowroom_json, eventually

RTX, RADEON = "NVIDIA GeForce RTX 4060", "AMD Radeon RX 7600"
READ_AT_EACH_LINE = """
import json, sys
from elbowroom.app.client import Client
from elbowroom.app.hardware.machine_file import machine_to_json
from elbowroom.app.store.home import Home
client = Client(Home.default())
for _ in sys.stdin:
    print(json.dumps(machine_to_json(client.planner.machine())), flush=True)
"""


def programs_on(gpu):
    return [(each["name"], each["mib"], each["spilled_mib"]) for each in gpu["processes"]]


def test_nvml_gives_the_card_and_the_counters_give_its_programs(windows_card):
    card = windows_card(RTX, 8188)
    card.start("dwm", 300)
    game = card.start("Wiedźmin 3", 5000, shared_mib=700)
    machine = elbowroom_json("hardware", env=card.env)
    (gpu,) = machine["gpus"]
    assert (gpu["name"], gpu["device"], gpu["uuid"][:4], gpu["architecture"]) == (RTX, "CUDA0", "GPU-", "Ada Lovelace")
    assert (gpu["total_mib"], gpu["free_mib"], gpu["unattributed_mib"]) == (8188, 2888, 0)
    assert programs_on(gpu) == [("Wiedźmin 3", 5000, 700), ("dwm", 300, 0)]
    assert (gpu["processes"][0]["pid"], gpu["pcie"]) == (game.pid, {"generation": 4, "width": 8})
    assert machine["accelerators"] == []


def test_another_makers_card_is_read_from_windows_alone(windows_card):
    card = windows_card(RADEON, 8176)
    card.start("firefox", 746, shared_mib=20)
    (gpu,) = elbowroom_json("hardware", env=card.env)["gpus"]
    assert (gpu["name"], gpu["device"], gpu["uuid"], gpu["unified"]) == (RADEON, "Vulkan0", "PCI-0000:01:00.0", False)
    assert (gpu["total_mib"], gpu["free_mib"], programs_on(gpu)) == (8176, 7430, [("firefox", 746, 20)])
    assert "firefox" in elbowroom("hardware", env=card.env).stdout


def test_without_counters_nvml_still_gives_the_free_memory_and_the_names(windows_card):
    card = windows_card(RTX, 8188, has_counters=False)
    card.start("firefox", 746)
    machine = elbowroom_json("hardware", env=card.env)
    (gpu,) = machine["gpus"]
    assert (gpu["free_mib"], programs_on(gpu)) == (7442, [("firefox", None, None)])
    assert any("lodctr" in note for note in machine["notes"])


def test_one_reader_follows_a_game_that_pushes_a_program_out_to_ram_and_then_ends(windows_card):
    card = windows_card(RTX, 8188)
    blender = card.start("blender", 6000)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", READ_AT_EACH_LINE], env=card.env, text=True, **pipes) as reader:

        def shows(free_mib, programs):
            print(file=reader.stdin, flush=True)
            (gpu,) = json.loads(reader.stdout.readline())["gpus"]
            return (gpu["free_mib"], programs_on(gpu)) == (free_mib, programs)

        assert shows(2188, [("blender", 6000, 0)])
        card.hold(blender.pid, 1500, shared_mib=4500)
        game = card.start("game", 6088)
        eventually(lambda: shows(600, [("game", 6088, 0), ("blender", 1500, 4500)]))
        card.end(game)
        eventually(lambda: shows(6688, [("blender", 1500, 4500)]))
