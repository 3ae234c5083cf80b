"""`elbowroom measure`, on the real engine."""

import getpass
import json
import os
import re
import signal
import socket
import sys
from dataclasses import replace

import pytest

from elbowroom.app.client import Client
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import GIB
from elbowroom.app.engine.loopback import free_port
from elbowroom.app.engine.remotes.registry import Remotes, RemoteStore
from elbowroom.app.hardware.machine import Figure, Link, Source
from elbowroom.app.hardware.measurements import measurements, stored_rates
from elbowroom.app.hardware.remote import remote_gpu
from elbowroom.app.measuring.rates.load_check import check_load
from elbowroom.app.planning.inputs.goal import Goal
from elbowroom.app.session.status import State
from tests.support.commands import (
    REFERENCE_DESKTOP,
    elbowroom,
    elbowroom_json,
    engine_of,
    eventually,
    has_ended,
    started,
)
from tests.support.homes import keep_rates

pytestmark = pytest.mark.usefixtures("brief_measuring")


def test_it_prints_the_rates_beside_the_data_sheet_and_later_plans_use_them(with_engine, hollow, home):
    before = elbowroom_json("plan", model := hollow("llama-3.2-1b"))
    done = elbowroom("measure")
    assert done.returncode == 0, done.stderr
    assert re.search(r"Device +Writes/s +Data sheet +Reads/s +Data sheet\n.+( +[\d.,]+){4}", done.stdout)
    assert "Measuring " in done.stderr
    assert elbowroom_json("plan", model)["speed"]["decode_tps"] != before["speed"]["decode_tps"]
    assert not [*home.root.rglob("*.gguf"), *(home.root / "tasks").iterdir()]


def test_the_ram_is_given_as_it_was_just_read_and_not_as_it_was_stored(with_engine, home):
    elbowroom_json("hardware")
    (readings := measurements(home, "ram_bandwidth")).learn(lambda known: dict.fromkeys(known, 1e8))
    shown = elbowroom_json("measure")["ram_bandwidth_gbs"]
    assert shown == round(max(readings.load().values()) / 1e9, 1) > 0.1


def test_a_plan_offers_to_measure_at_first_and_after_a_new_engine(with_engine, hollow, home):
    def offer(*more):
        return "".join(re.findall(r".*`elbowroom measure`", elbowroom("plan", hollow("llama-3.2-1b"), *more).stdout))

    (client := Client(home)).engines.require(Job())
    assert ("closer speeds" in offer(), offer("--machine", REFERENCE_DESKTOP)) == (True, "")
    keep_rates(home, situation := client.planner.situation(Goal()), engine="earlier")
    assert "llama.cpp has changed" in offer()
    keep_rates(home, situation)
    assert offer() == ""


def test_without_an_engine_it_says_how_to_get_one_and_installs_none(home, monkeypatch):
    monkeypatch.setenv("PATH", "")
    if elbowroom_json("engines")["engines"]:
        pytest.skip("this Python has the built-in engine")
    done = elbowroom("measure", "--json")
    assert (done.returncode, done.stdout, home.engines.exists()) == (1, "", False)
    assert "`elbowroom engines --install`" in done.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="Ctrl-C cannot be sent to one process")
def test_ctrl_c_ends_the_engine_and_leaves_nothing(with_engine, home):
    with started("measure") as process:
        engine = eventually(lambda: engine_of(process.pid))
        process.send_signal(signal.SIGINT)
        printed, said = process.communicate()
    assert (process.returncode, printed, has_ended(engine)) == (1, "", True)
    assert "The measuring was stopped." in said
    assert not [*home.root.rglob("*.gguf"), *stored_rates(home).load()]


def test_it_gives_way_to_another_elbowrooms_model_and_leaves_a_loaded_one_alone(bench, hollow):
    with started("measure") as process:
        (engine := eventually(lambda: engine_of(process.pid))).suspend()
        bench.start(hollow("tiny"))
        assert "so the measuring gave way" in process.communicate()[1]
    assert (process.returncode, has_ended(engine), bench.supervisor.wait(State.READY).state) == (1, True, State.READY)
    done = elbowroom("measure")
    assert (done.returncode, bench.supervisor.status.state) == (1, State.READY)
    assert "has a model loaded.\nRun `elbowroom unload`" in done.stderr


def test_it_leaves_for_a_pause_a_game_and_a_program_that_nobody_foresaw(desktop):
    card = desktop("4096", games=True)

    def held_engine():
        engine = eventually(lambda: (found := engine_of(process.pid)) and card.held_mib().get(found.pid) and found)
        engine.suspend()
        return engine

    with started("measure", env=card.env) as process:
        engine = held_engine()
        assert (elbowroom("pause", env=card.env).returncode, has_ended(engine)) == (0, True)
        elbowroom("resume", env=card.env)
        for name, size in ((card.install_on_steam("Half Moon"), 0), ("renderer", 1000)):
            engine, rival = held_engine(), card.start(name, size)
            eventually(lambda: has_ended(engine))  # noqa: B023 - it is called at once
            card.end(rival)
        held_engine()
        process.kill()
        said = process.stderr.read()
    assert "`elbowroom resume` ends it" in said
    assert "waits until Half Moon has closed" in said


def test_the_report_does_not_name_another_computer_that_is_switched_off(with_engine, home):
    RemoteStore(home).add(address := f"127.0.0.1:{free_port()}")
    assert address in elbowroom("hardware").stdout
    assert "127.0.0.1" not in json.dumps(elbowroom_json("measure", "--report"))


def test_the_checked_load_stays_on_this_computer_however_fast_another_is(bench, monkeypatch):
    link = Link(f"127.0.0.1:{free_port()}", 1e-6, Figure(1e11, Source.MEASURED))
    fast = replace(remote_gpu(link, 24 * GIB, 24 * GIB), bandwidth=Figure(1e13, Source.MEASURED))
    monkeypatch.setattr(Remotes, "joined", lambda _, machine, engine: replace(machine, gpus=(fast,)))
    bench.client.engines.require(Job())
    checked = check_load(bench.client.planner, Job())
    assert (checked.failure, checked.cards) == (None, ())


def test_the_report_checks_a_load_holds_nothing_personal_and_is_a_machine_file(desktop, hollow, home, tmp_path):
    card = desktop("4096:Xorg=1100,annas-diary=400,firefox=346")
    done = elbowroom("measure", "--report", env=card.env)
    assert done.returncode == 0, done.stderr
    report, here = json.loads(done.stdout)["report"], elbowroom_json("hardware", env=card.env)

    (checked,) = report["load"]["cards"]
    assert checked["held_mib"] == pytest.approx(checked["planned_buffers_mib"], abs=16)
    assert checked["free_fell_mib"] == pytest.approx(checked["logged_buffers_mib"], abs=16)
    assert checked["error_mib"] == pytest.approx(checked["held_mib"] - checked["planned_mib"], abs=1)
    assert 0 < report["load"]["seconds_to_end"] <= report["load"]["seconds_to_leave_card"]
    holders = {each["name"]: each["mib"] for each in report["readings_during_load"][0]["processes"]}
    assert holders.pop("the checked load") == pytest.approx(checked["held_mib"], abs=1)
    assert holders == {"Xorg": 1100, "program 1": 400, "firefox": 346}
    on_card, on_processor = report["measuring"]["devices"]
    assert (on_card["kept"], on_processor["kept"]) == (False, True)
    assert f"was not kept, because {on_card['why_not']}." in done.stderr

    texts = " ".join(re.findall(r'"([^"]*)"', done.stdout))
    for private in ("annas", here["gpus"][0]["uuid"], socket.gethostname(), ".gguf", "127.0.0.1", str(home.root)):
        assert private not in texts
    assert not re.search(rf"\b{getpass.getuser()}\b|(?<!\w){os.sep}\w", texts)
    assert set(re.findall(r'"(?:pid|uuid)": (\w+)', done.stdout)) == {"null"}

    plans = []
    for encoding in ("utf-8", "utf-16", "utf-8-sig"):  # PowerShell's > writes UTF-16.
        (saved := tmp_path / "report.json").write_text(done.stdout, encoding, newline="\r\n")
        plans.append(elbowroom_json("plan", hollow("llama-3.1-8b"), "--machine", saved))
    assert plans[0] == plans[1] == plans[2]
    saved.write_text(json.dumps(json.loads(done.stdout) | {"rates": []}))
    assert (
        elbowroom_json("plan", hollow("llama-3.1-8b"), "--machine", saved)["speed"]["decode_tps"]
        != plans[0]["speed"]["decode_tps"]
    )
