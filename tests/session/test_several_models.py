"""Several models on a simulated card, with the real engine."""

from dataclasses import replace

import pytest

from elbowroom.app.common.units import GIB
from elbowroom.app.hardware.reader import MachineReader
from elbowroom.app.planning.request import LoadOrigin, LoadRequest
from elbowroom.app.session.status import State
from tests.support.commands import eventually, has_ended
from tests.support.hollow import cut_down
from tests.support.served_app import serving
from tests.support.simulated_gpu import BLENDER

LONG, RESERVE = "word " * 150, 256
SMALL = cut_down("llama-3.2-1b", 4)


@pytest.fixture
def models(library):
    for name in ("alpha", "beta", "gamma"):
        library(name, "Q4_K_M", SMALL)
    library("embed", "Q8_0", "nomic-embed-text")


def leave_free(card, mib):
    """Let the desktop take all but so much, and the reserve, of a 4 GiB card."""
    card.start("Xwayland", 4096 - sum(card.held_mib().values()) - RESERVE - mib)


def start_three(app):
    assert app.embed("embed").is_success
    app.ask(model="beta")
    app.ask(LONG, model="alpha")
    assert all(each["vram_mib"] for each in app.loaded().values())
    assert len(app.engines) == 3
    return app.engines


@pytest.mark.usefixtures("models")
def test_a_second_model_goes_beside_the_first_and_for_a_third_the_one_used_longest_ago_leaves(desktop):
    card = desktop("4096:Xorg=300")
    with serving("serve", env=card.env) as app:
        app.ask(model="alpha")
        leave_free(card, app.loaded()["alpha"]["vram_mib"] + 100)
        alone, first = app.status()["plan"]["llama_args"], app.ask(LONG, model="beta")["timings"]
        app.ask(model="alpha")
        alpha = app.engines["alpha"]
        app.ask(model="gamma")
        assert (set(app.loaded()), app.engines["alpha"]) == ({"alpha", "gamma"}, alpha)
        assert app.status()["plan"]["llama_args"] == alone
        assert app.ask(LONG, model="beta")["timings"]["cache_n"] >= 0.95 * first["prompt_n"]
        assert set(app.loaded()) == {"beta", "gamma"}
        assert (app.status()["note"], 4096 - sum(card.held_mib().values()) >= RESERVE) == (None, True)
    assert not any("llama-server" in line or "ade room" in line for line in app.said)


@pytest.mark.each_engine
@pytest.mark.usefixtures("models")
def test_an_embedding_model_takes_only_what_the_chat_model_leaves(desktop, home):
    card = desktop("4096:Xorg=300")
    with serving("serve", env=card.env) as app:
        app.ask(model="alpha")
        leave_free(card, 100)
        alone, chat_engine = app.status()["plan"]["llama_args"], app.engine
        assert app.embed("embed").is_success
        assert (app.loaded()["embed"]["vram_mib"], app.engines["alpha"]) == (0, chat_engine)
        assert app.engines["embed"].pid not in card.held_mib()
        assert app.engines["embed"].environ()["CUDA_VISIBLE_DEVICES"] == "-1"
        app.http.post("/control/unload")
        assert "no usable GPU" not in (home.logs / "engine-embedding.log").read_text()
        assert app.embed("embed").is_success
        assert app.loaded()["embed"]["vram_mib"] > 0
        app.ask(model="alpha")
        assert (set(app.loaded()), app.status()["plan"]["llama_args"]) == ({"alpha"}, alone)


@pytest.mark.usefixtures("models", "quick_return")
@pytest.mark.parametrize("reason", ["pause", "pressure", "kill"])
def test_all_of_them_leave_the_card(desktop, reason):
    card = desktop("4096:Xorg=300")
    with serving("serve", env=card.env) as app:
        engines = start_three(app)
        if reason == "pause":
            assert app.command("pause")["models"] == []
            assert len(card.held_mib()) == 1
            app.command("resume")
        elif reason == "kill":
            app.process.kill()
        else:
            program = card.start(BLENDER, 4096 - sum(card.held_mib().values()) - 20)
        eventually(lambda: all(map(has_ended, engines.values())))
        if reason == "pressure":
            assert app.status()["made_room_for"] == BLENDER
            card.end(program)
        if reason != "kill":
            eventually(lambda: app.status()["state"] == "ready" and not app.status()["note"])
            assert (timings := app.ask(LONG)["timings"])["cache_n"] > 10 * timings["prompt_n"]


@pytest.mark.usefixtures("models")
def test_an_engine_that_dies_costs_only_its_own_model(desktop):
    with serving("serve", env=desktop("4096").env) as app:
        engines = start_three(app)
        engines["beta"].kill()
        eventually(lambda: "beta" not in app.loaded())
        assert (app.ask()["model"], app.embed("embed").is_success) == ("alpha", True)
        assert app.engines == {name: engines[name] for name in ("alpha", "embed")}
        assert app.ask(model="beta")["model"] == "beta"


@pytest.mark.usefixtures("models")
def test_load_adds_a_model_of_any_role_and_status_lists_each(desktop):
    with serving("serve", env=desktop("4096").env) as app:
        assert [app.command("load", name)["model"] for name in ("alpha", "beta", "embed")] == ["alpha", "beta", "embed"]
        status = app.command("status")
        assert (status["model"], [each["model"] for each in status["models"]]) == ("beta", ["beta", "alpha", "embed"])
        engines = app.engines
        app.command("load", "alpha")
        assert (app.status()["model"], app.engines) == ("alpha", engines)


@pytest.mark.parametrize(("available", "count"), [(8 * GIB, 2), (int(2.3 * GIB), 1)])
def test_mapped_weights_count_as_taken_although_the_system_calls_them_available(
    bench, library, monkeypatch, available, count
):
    read = MachineReader.read

    def with_that_ram(reader):
        machine = read(reader)
        return replace(machine, gpus=(), ram=replace(machine.ram, total=8 * GIB, available=available))

    monkeypatch.setattr(MachineReader, "read", with_that_ram)
    bench.supervisor.open()
    for name in ("alpha", "beta"):
        bench.supervisor.load(LoadRequest(str(library(name, "Q4_K_M", "llama-3.2-1b")), origin=LoadOrigin.COMMAND))
        status = bench.supervisor.wait(State.READY)
    assert (status.plan.fits, len(status.loaded)) == (True, count)
