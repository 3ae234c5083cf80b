"""Every process of ours answers to Pause and to games. The engine is real."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx2
import psutil
import pytest

from elbowroom.app.session.address import Serving
from elbowroom.app.session.pauses import USER_PAUSE, Hold, Pauses
from elbowroom.app.session.status import State
from tests.support.commands import elbowroom, elbowroom_json, engine_of, eventually, has_ended, started
from tests.support.hollow import cut_down, write_hollow
from tests.support.served_app import ENDLESS, chat, serving


def job(kind, model, folder):
    """Return a command that works for some seconds, and a check of what it printed."""
    if kind in ("batch", "compare"):
        lines = (json.dumps({"prompt": f"Line {number}", "max_tokens": 300, **ENDLESS}) for number in range(12))
        (prompts := folder / "prompts.jsonl").write_text("\n".join(lines))
    if kind == "compare":
        prompts.write_text(prompts.read_text().replace("300", "2"))
        command = ("compare", model, model, "--prompts", prompts)
        return command, lambda done: {each["text"] for one in done["models"] for each in one["answers"]} == {"aa"}
    if kind == "batch":
        return ("batch", model, prompts, "-np", 1), lambda done: (done["answered"], done["failed"]) == (12, [])
    if kind == "tune":
        return ("tune", model, "--seconds", 6), lambda done: done["plan"]["fits"]
    forced = ("--", "--grammar", ENDLESS["grammar"])
    return ("run", model, "--prompt", "Hi", "-n", 1500, *forced), lambda done: set(done["text"]) == {"a"}


@pytest.mark.parametrize("kind", ["batch", "compare", "tune", "run"])
def test_a_job_leaves_for_a_pause_and_then_finishes(with_engine, hollow, tmp_path, kind):
    (command, *words), is_whole = job(kind, hollow("tiny"), tmp_path)
    with started(command, "--json", *words) as process:
        (engine := eventually(lambda: engine_of(process.pid))).suspend()  # so that the job cannot end first
        assert elbowroom_json("pause")["state"] == "paused"
        assert (has_ended(engine), engine_of(process.pid), process.poll()) == (True, None, None)
        assert elbowroom("status").returncode == 1  # it does not serve
        elbowroom_json("resume")
        assert is_whole(json.loads(process.communicate()[0]))


@pytest.mark.parametrize("kind", ["batch", "compare", "tune", "run"])
@pytest.mark.usefixtures("quick_return")
def test_a_job_leaves_for_a_game_and_then_finishes(desktop, tmp_path, kind):
    card = desktop("2048", games=True)
    model = write_hollow(cut_down("llama-3.2-1b", 1), "Q4_K_M", tmp_path / "small.gguf")
    (command, *words), is_whole = job(kind, model, tmp_path)
    words = [{1500: 20}.get(word, word) for word in words]
    if kind == "batch":
        words[1].write_text(words[1].read_text().replace("300", "2"))
    with started(command, "--json", *words, env=card.env) as process:
        (engine := eventually(lambda: engine_of(process.pid))).suspend()
        game = card.start(card.install_on_steam("Half Moon"), 0)
        eventually(lambda: has_ended(engine))
        card.end(game)
        printed, said = process.communicate()
    assert ("Half Moon" in said, is_whole(json.loads(printed))) == (True, True)


def test_a_yield_holds_through_a_new_key_a_restart_and_a_tuning(bench, hollow, home):
    bench.start(hollow("tiny"))
    request = bench.supervisor.wait(State.READY).request
    with Pauses(home).held_for("Søren's game."):
        bench.supervisor.wait(State.PAUSED)
        bench.supervisor.rebind(Serving(0, "another"))
        bench.supervisor.tune(request, None, 5, resume=True)
        bench.supervisor.load_again()
        status = bench.supervisor.catch_up()
        assert (status.state, status.holds, status.engines) == (State.PAUSED, (Hold("Søren's game."),), 1)
    assert bench.supervisor.wait(State.READY).engines == 2


def test_an_elbowroom_that_starts_during_a_yield_is_paused_until_it_ends(library, home):
    library("alpha")
    with Pauses(home).held_for("game"), serving("serve") as app:
        assert (app.post(model="alpha").status_code, app.status()["note"]) == (503, "Paused while game runs.")
        assert app.command("resume")["paused"] is False
        assert app.ask(model="alpha")["model"] == "alpha"


def test_the_users_pause_outlives_its_elbowroom_but_not_a_restart_of_the_computer(home, monkeypatch):
    Pauses(home).pause()
    assert Pauses(home).holds() == (USER_PAUSE,)
    assert elbowroom_json("resume")["paused"] is False
    assert (Pauses(home).holds(), elbowroom("resume").returncode) == ((), 1)
    Pauses(home).pause()
    monkeypatch.setattr(psutil, "boot_time", lambda: 0)
    assert Pauses(home).holds() == ()


def test_one_that_is_suspended_is_named_and_the_others_are_paused(with_engine, hollow):
    with serving("run", hollow("tiny")) as older, serving("serve") as silent:
        (process := psutil.Process(silent.status()["pid"])).suspend()
        try:
            done = elbowroom("pause")
        finally:
            process.resume()
        assert (done.returncode, f"{silent.url} (process {process.pid})" in done.stderr) == (1, True)
        assert (older.engine, older.status()["state"], silent.status()["paused"]) == (None, "paused", True)


def test_one_that_cannot_be_listed_says_so_and_serves(library, home):
    library("alpha")
    (home.root / "servers").write_text("in the way")
    with serving("serve") as app:
        assert app.ask(model="alpha")["model"] == "alpha"
    assert any("`elbowroom pause`, `status` and `load` cannot reach" in line for line in app.said)


@pytest.mark.parametrize("more", [(), ("--make-room", "ask")])
def test_make_room_for_needs_no_second_flag(desktop, hollow, more):
    card = desktop("2048")
    with serving("run", hollow("tiny"), "--make-room-for", "sculptor", *more, env=card.env) as app:
        card.start("sculptor", 0)
        eventually(lambda: app.status()["made_room_for"] == "sculptor")


def test_a_fault_in_the_supervisor_is_a_failure_that_waiting_requests_hear_of(bench, hollow, monkeypatch):
    bench.start(hollow("tiny"))
    address = bench.supervisor.wait(State.READY).address
    with monkeypatch.context() as patch, ThreadPoolExecutor(1) as pool:
        patch.setattr("elbowroom.app.session.turn_taking._admit", lambda step: 1 / 0)
        url, how = f"{address.url}/v1/chat/completions", {"headers": address.headers, "trust_env": False}
        reply = pool.submit(httpx2.post, url, json=chat(), timeout=60, **how).result()
    assert (reply.status_code, "ZeroDivisionError" in reply.text) == (503, True)
    assert bench.supervisor.status.state is State.FAILED
    bench.supervisor.load_again()
    assert bench.supervisor.wait(State.READY).state is State.READY
