"""Stepping aside on a simulated card, with the real engine. The times are measured by the benchmark."""

import shutil
import subprocess
import sys
import time

import pytest

from elbowroom.app.chat.asking import RESTART, Message, ask
from elbowroom.app.client import Client
from elbowroom.app.common.jobs import Job, in_background
from elbowroom.app.hardware.host import has_battery
from elbowroom.app.session.status import State
from tests.support.commands import elbowroom, eventually, has_ended, started
from tests.support.hollow import cut_down, write_hollow
from tests.support.served_app import events_in, serving
from tests.support.simulated_gpu import BLENDER
from tests.support.systems import IS_WINDOWS

LONG = "word " * 150


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return write_hollow(cut_down("llama-3.2-1b", 8), "Q4_K_M", tmp_path_factory.mktemp("small") / "small-Q4_K_M.gguf")


def free_mib(card, total):
    return total - sum(card.held_mib().values())


@pytest.mark.usefixtures("quick_return")
def test_a_game_gets_the_card_the_conversation_goes_on_and_the_full_plan_returns(desktop, small):
    card = desktop("2048:Xorg=300")
    with serving("run", small, "--make-room", "auto", "-ngl", 99, env=card.env) as app:
        full, engine = app.status()["plan"], app.engine
        first = app.ask(LONG)["timings"]
        game = card.start(BLENDER, free_mib(card, 2048) - 20)
        eventually(lambda: has_ended(engine))
        assert app.status()["note"] == f"Made room for {BLENDER}. Answers are slower until it closes."
        assert app.http.get("/health").is_success
        assert app.ask(LONG)["timings"]["cache_n"] >= 0.95 * first["prompt_n"]
        smaller = app.status()["plan"]
        assert smaller["memory"]["gpus"][0]["weights_mib"] < full["memory"]["gpus"][0]["weights_mib"]
        assert smaller["settings"]["ctx_size"] == full["settings"]["ctx_size"]
        aside = app.engine
        card.end(game)
        eventually(lambda: has_ended(aside) and app.status()["state"] == "ready")
        assert (app.status()["plan"]["llama_args"], app.status()["note"]) == (full["llama_args"], None)
        assert app.ask(LONG)["timings"]["cache_n"] >= 0.95 * first["prompt_n"]
    assert sum(f"Made room for {BLENDER}" in line for line in app.said) == 1
    assert sum("Loading the model" in line for line in app.said) == 3


def test_with_ask_the_engine_stays_and_a_finding_says_what_to_do(desktop, small):
    card = desktop("2048")
    with serving("run", small, env=card.env) as app:
        engine = app.engine
        card.start(BLENDER, free_mib(card, 2048) - 20)
        eventually(lambda: any("grown into the reserve" in line for line in app.said))
        assert (has_ended(engine), app.status()["make_room"]) == (False, "ask")


@pytest.mark.main_job
@pytest.mark.usefixtures("quick_return")
def test_a_game_is_known_by_default_and_has_the_card_before_it_allocates(desktop, small, library):
    card = desktop("2048:Xorg=300", games=True)
    with serving("serve", env=card.env) as app:
        full, engine = app.command("load", small)["plan"], app.engine
        game = card.start(card.install_on_steam("Half Moon 2"), 0)
        eventually(lambda: has_ended(engine))
        card.hold(game, 1700)
        assert app.status()["made_room_for"] == "Half Moon 2"
        app.ask()
        assert sum(card.held_mib().values()) == 2000
        card.end(game)
        eventually(lambda: app.status()["plan"]["llama_args"] == full["llama_args"])
    (known,) = Client().known_programs.load().values()
    assert known.description == "A game · took 1.7 GiB"


def test_a_program_that_filled_the_card_is_made_room_for_at_its_next_start(desktop, small):
    card = desktop("2048")
    with serving("run", small, "--make-room", "auto", env=card.env) as app:
        blender = card.start(BLENDER, free_mib(card, 2048) - 20)
        eventually(lambda: app.status()["made_room_for"] and Client().known_programs.load())
        card.end(blender)
    with serving("run", small, "--make-room", "auto", env=card.env) as app:
        engine = app.engine
        card.start(BLENDER, 0)
        eventually(lambda: has_ended(engine))
        assert app.status()["made_room_for"] == BLENDER


@pytest.mark.parametrize(("size", "left_free", "taken"), [(2048, 600, 1200), (2048, 200, 1848), (8192, 2500, 5400)])
def test_an_eviction_is_noticed_although_memory_stays_free(desktop, small, size, left_free, taken):
    card = desktop(str(size), evicts=left_free)
    with serving("run", small, "--make-room", "auto", env=card.env) as app:
        engine = app.engine
        app.ask()
        card.start(BLENDER, taken)
        eventually(lambda: has_ended(engine))
        assert app.status()["made_room_for"] == BLENDER


def test_an_idle_cards_paging_is_no_game(desktop, small):
    card = desktop("2048:Xorg=200", evicts=0)
    with serving("run", small, "--make-room", "auto", env=card.env) as app:
        engine = app.engine
        app.ask()
        card.page_out()
        card.start("editor", 70)
        time.sleep(4)  # more than it takes to leave
        card.page_out(False)
        app.ask()
        assert (app.engine, app.status()["made_room_for"]) == (engine, None)
        assert ("GGML_VK_KEEPALIVE" in engine.environ()) is not has_battery()


def test_a_listed_program_gets_the_whole_card_before_it_has_taken_any(desktop, small, tmp_path):
    card, program = desktop("2048"), shutil.copy(shutil.which("cat"), tmp_path / "A Rather Long Game.exe")
    with serving("run", small, "--make-room", "auto", "--make-room-for", "a rather long game", env=card.env) as app:
        engine = app.engine
        with subprocess.Popen([program], stdin=subprocess.PIPE):
            eventually(lambda: has_ended(engine))
            app.ask()
            assert (app.status()["plan"]["settings"]["n_gpu_layers"], sum(card.held_mib().values())) == (0, 0)
            assert app.status()["made_room_for"] == "a rather long game"


@pytest.mark.usefixtures("quick_return")
def test_a_listed_programs_end_gives_back_what_an_earlier_one_had_left(desktop, small, tmp_path):
    card, program = desktop("2048"), shutil.copy(shutil.which("cat"), tmp_path / "A Second Game")
    with serving("run", small, "--make-room", "auto", "--make-room-for", "a second game", env=card.env) as app:
        card.start(BLENDER, free_mib(card, 2048) - 20)
        eventually(lambda: app.status()["made_room_for"] == BLENDER)
        with subprocess.Popen([program], stdin=subprocess.PIPE):
            eventually(lambda: app.status()["made_room_for"] == "a second game")
        eventually(lambda: app.status()["made_room_for"] is None and app.status()["state"] == "ready")
        assert app.status()["plan"]["settings"]["n_gpu_layers"] > 0


@pytest.mark.parametrize(
    ("path", "more", "name"),
    [
        ("/v1/chat/completions", {}, None),
        ("/v1/messages", {"max_tokens": 8000}, "error"),
        ("/v1/responses", {"input": "Hello"}, "response.failed"),
    ],
)
@pytest.mark.each_engine
def test_an_answer_that_is_cut_short_ends_in_its_own_apis_error(with_engine, real_model, path, more, name):
    body = {"messages": [{"role": "user", "content": "Count from 1 to 5000: 1, 2, 3,"}], "stream": True, **more}
    body["temperature"] = 0
    # Not every build takes a grammar in Anthropic's format, so a flag keeps the model from finishing first.
    with serving("run", real_model, "--", "--ignore-eos") as app, app.http.stream("POST", path, json=body) as reply:
        pieces = reply.iter_text()
        text = next(piece for piece in pieces if "delta" in piece)
        app.http.post("/control/pause")
        text += "".join(pieces)
    last = events_in(text)[-1]
    assert (last["error"]["type"], last.get("type")) == ("interrupted_error", name)
    assert "paused" in last["error"]["message"]


def test_paused_we_hold_nothing_and_say_why(desktop, small):
    card = desktop("2048")
    with serving("run", small, env=card.env) as app:
        app.ask(LONG)
        assert app.command("pause")["state"] == "paused"
        assert (app.engine, card.held_mib()) == (None, {})
        refused = app.post()
        assert (refused.status_code, "elbowroom resume" in refused.text) == (503, True)
        assert (app.http.get("/health").status_code, app.http.get("/v1/models").status_code) == (503, 200)
        assert "paused" in elbowroom("load", small, env=card.env).stderr
        assert not app.command("resume")["paused"]
        assert app.ask(LONG)["timings"]["cache_n"] > 100


def python(code):
    return "--", sys.executable, "-c", code


def test_yield_pauses_while_a_command_runs_and_passes_its_status_on(with_engine, hollow):
    assert elbowroom("yield", *python("exit(3)")).returncode == 3  # with nothing serving
    with serving("run", hollow("tiny")) as app:
        code = f"import psutil, sys; print(psutil.pid_exists({app.engine.pid}), sys.argv[1:]); exit(7)"
        done = elbowroom("yield", *python(code), "--json", "--", "a b")
        assert (done.returncode, done.stdout) == (7, "False ['--json', '--', 'a b']\n")
        eventually(lambda: app.status()["state"] == "ready")
        assert elbowroom("yield", *python("import os; os.kill(os.getpid(), 9)")).returncode == (
            9 if IS_WINDOWS else 137
        )
        missing = elbowroom("yield", "--", "no-such-game")
        assert (missing.returncode, "no-such-game could not be started" in missing.stderr) == (127, True)
        eventually(lambda: app.status()["state"] == "ready")


def test_a_killed_yield_resumes_but_not_from_another_ones_pause_or_the_users(with_engine, hollow):
    waits = python(
        "import os, time; parent = os.getppid(); print(flush=True)\nwhile os.getppid() == parent: time.sleep(0.1)"
    )
    with serving("run", hollow("tiny")) as app:
        with started("yield", *waits) as first:
            first.stdout.readline()
            assert elbowroom("yield", *python("")).returncode == 0
            assert "Paused while python" in app.status()["note"]
        eventually(lambda: app.status()["state"] == "ready")
        app.command("pause")
        elbowroom("yield", *python(""))
        assert app.status()["paused"]


@pytest.mark.each_engine
def test_our_own_chat_carries_on_from_where_it_was(bench, real_model, monkeypatch):
    monkeypatch.setattr("elbowroom.app.session.stepping_aside._SHARE_FOR_ANSWERS", 0.001)  # or it might finish
    bench.start(real_model)
    bench.supervisor.wait(State.READY)
    pieces, asked = [], [Message("user", "Say the digits.")]

    def resume_once_paused():
        bench.supervisor.wait(State.PAUSED)
        bench.supervisor.resume()

    def take(piece):
        pieces.append(piece)
        if len(pieces) == 3:
            bench.supervisor.pause()
            in_background(resume_once_paused, "test")  # Waiting here would keep the request from being recalled.

    answer = ask(bench.supervisor, asked, take, Job(), 150, {"temperature": 0, "ignore_eos": True})
    assert bench.supervisor.status.engines == 2
    assert RESTART not in pieces
    assert answer.text == "".join(piece.text for piece in pieces)
    assert 100 < len(pieces) <= 150
    assert not any(piece.text.startswith("".join(each.text for each in pieces[:3])) for piece in pieces[3:])
    assert answer.reading.cached_tokens > 10
    assert (answer.tokens, answer.cut_off) == (150, True)


def test_pinned_layers_give_way_to_a_program_that_came_during_a_pause(desktop, small):
    card = desktop("2048")
    with serving("run", small, "--make-room", "auto", "-ngl", 99, env=card.env) as app:
        app.command("pause")
        card.start(BLENDER, 1800)
        app.command("resume")
        app.ask()
        assert app.status()["plan"]["settings"]["n_gpu_layers"] == 0
