"""A conversation outlasts its engine. The engine is real."""

import os
import shutil
import signal
import stat
from dataclasses import replace

import httpx2
import pytest

from elbowroom.app.engine.slots.keeper import continued
from elbowroom.app.engine.slots.store import SlotStore
from elbowroom.app.models.local import open_file
from elbowroom.app.planning.inputs.goal import Goal
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.app.session.status import State
from tests.support.commands import engine_of, eventually, has_ended
from tests.support.hollow import cut_down, write_hollow
from tests.support.machines import reference_desktop
from tests.support.served_app import chat, serving
from tests.support.systems import IS_WINDOWS, needs_signals

LONG = "word " * 300


def ask(bench, text=LONG, **more):
    address = bench.supervisor.wait(State.READY, State.ASLEEP).address
    reply = httpx2.post(
        f"{address.url}/v1/chat/completions",
        json=chat(text, **more),
        headers=address.headers,
        trust_env=False,
        timeout=120,
    )
    assert reply.is_success, reply.text
    return reply.json()["timings"]["cache_n"]


def sleep(bench):
    bench.supervisor.sleep()
    bench.supervisor.wait(State.ASLEEP)


def saved(home):
    return [path for path in (home.root / "slots").rglob("*") if path.is_file()]


@pytest.mark.parametrize(("name", "layers"), [("llama-3.2-1b", 2), ("gemma-3-12b", 6), ("qwen3.5-0.8b", 4)])
def test_plain_sliding_window_and_hybrid_models_keep_their_prompt(desktop, with_engine, tmp_path, name, layers):
    if name != "llama-3.2-1b" and with_engine.traits.older_graph:
        pytest.skip("this engine saves no checkpoints")
    path, card = write_hollow(cut_down(name, layers), "Q4_K_M", tmp_path / "model.gguf"), desktop("4096")
    with serving("run", path, env=card.env) as app:
        tokens = app.ask(LONG * 2)["timings"]["prompt_n"]
        assert tokens > 2000  # well beyond the window
        for _ in range(2):
            app.http.post("/control/unload")
            follow_up = chat(LONG * 2)["messages"] + [{"role": "assistant", "content": "b"}, *chat("And?")["messages"]]
            assert app.ask(messages=follow_up)["timings"]["cache_n"] >= 0.95 * tokens


def test_it_outlasts_a_fix_and_another_model_and_that_model_never_gets_it(bench, hollow, tmp_path):
    twin = write_hollow("tiny", "Q4_K_M", tmp_path / "twin.gguf")
    bench.start(hollow("tiny"))
    assert ask(bench) == 0
    bench.supervisor.apply(bench.plan(hollow("tiny"), ctx_size=4096))
    assert ask(bench) > 1400
    bench.start(twin)
    assert ask(bench) == 0
    bench.start(hollow("tiny"))
    assert ask(bench) > 1400


def test_every_slot_is_kept(bench, hollow):
    bench.start(hollow("tiny"), parallel=2)
    assert [ask(bench, word * 200, id_slot=slot) for slot, word in enumerate(("one ", "two "))] == [0, 0]
    sleep(bench)
    assert min(ask(bench, word * 200) for word in ("two ", "one ")) > 700


@pytest.mark.parametrize("damage", ["cut", "flipped", "deleted", "other cache", "too long"])
def test_a_state_that_is_damaged_or_does_not_match_is_dropped(bench, hollow, home, damage):
    bench.start(hollow("tiny"))
    ask(bench)
    sleep(bench)
    (file,) = saved(home)
    content = file.read_bytes()
    match damage:
        case "cut":
            file.write_bytes(content[: len(content) // 2])
        case "flipped":
            file.write_bytes(content[:-9] + b"\xff" + content[-8:])
        case "deleted":
            shutil.rmtree(file.parent)
        case _:
            bench.start(hollow("tiny"), **({"ctx_size": 512} if damage == "too long" else {"cache_type_k": "q8_0"}))
    assert ask(bench, "word " * 50) == 0
    assert saved(home) == []


def test_only_the_user_can_read_them_and_they_go_with_a_chat_or_the_app(bench, hollow, home):
    bench.start(hollow("tiny"))
    ask(bench)
    sleep(bench)
    (file,) = saved(home)
    if not IS_WINDOWS:  # It has no modes. The folder takes its permissions from the user's profile.
        assert [stat.S_IMODE(each.stat().st_mode) for each in (file, file.parent)] == [0o600, 0o700]
    ask(bench)
    bench.supervisor.forget_conversations()
    assert saved(home) == []
    sleep(bench)  # the engine still held it
    assert saved(home) == []
    ask(bench)
    sleep(bench)
    assert saved(home)
    bench.client.close()
    assert list((home.root / "slots").iterdir()) == []


@needs_signals
def test_they_go_when_the_terminal_closes_but_nohup_is_respected(with_engine, hollow, home):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # a child inherits it
    with serving("run", hollow("tiny")) as app:
        app.process.send_signal(signal.SIGHUP)
        assert app.ask()["choices"]
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    with serving("run", hollow("tiny")) as app:
        app.ask(LONG)
        app.command("unload")
        assert saved(home)
        app.process.send_signal(signal.SIGHUP)
        assert app.process.wait() == 0
    assert saved(home) == []


def test_they_go_with_an_app_that_is_killed(with_engine, hollow, home):
    with serving("run", hollow("tiny")) as app:
        app.ask(LONG)
        app.command("unload")
        assert saved(home)
        app.process.kill()
    eventually(lambda: not list((home.root / "slots").iterdir()))


@pytest.mark.parametrize("rest", ["abc", "12-abc"])
def test_what_a_power_cut_left_goes_at_the_next_start_although_its_process_id_is_in_use(home, rest):
    (folder := home.root / "slots" / f"elbowroom-scratch-{os.getpid()}-{rest}").mkdir(parents=True)
    (folder / "0.bin").write_text("private")
    SlotStore(home)
    assert saved(home) == []


def test_the_oldest_go_when_the_cap_is_reached(bench, hollow, home, monkeypatch):
    bench.start(hollow("tiny"))
    ask(bench)
    sleep(bench)
    (first,) = saved(home)
    monkeypatch.setattr("elbowroom.app.engine.slots.store.MOST_BYTES", first.stat().st_size * 3 // 2)
    bench.start(hollow("tiny", "Q8_0"), ctx_size=2560)
    ask(bench)
    sleep(bench)
    assert first not in saved(home)
    assert len(saved(home)) == 1


def test_a_save_that_hangs_does_not_keep_the_engine_on_the_card(bench, hollow):
    bench.start(hollow("tiny"))
    ask(bench)
    (engine := engine_of(os.getpid())).suspend()
    bench.supervisor.pause()
    assert bench.supervisor.wait(State.PAUSED, seconds=15).state is State.PAUSED
    assert has_ended(engine)


def test_a_new_plan_keeps_the_context_that_clients_count_on(hollow):
    model = open_file(hollow("llama-3.1-8b"))
    fresh = plan_variant(model, model.variants[0], Situation(reference_desktop()))
    promised = replace(fresh.settings.context, size=4 * fresh.settings.context.size)
    assert continued(fresh, (), promised, False).settings.context.size == promised.size
    assert continued(fresh, (), None, False) is fresh
    assert continued(fresh, (), replace(promised, size=1 << 24), True) is fresh  # it cannot fit


def test_beside_a_game_the_context_does_not_grow(hollow):
    model = open_file(hollow("llama-3.2-3b"))
    full, aside = (
        plan_variant(model, model.variants[0], Situation(reference_desktop(), Goal(vram_cap=cap))) for cap in (None, 0)
    )
    assert aside.settings.context.size > full.settings.context.size
    assert continued(aside, (), full.settings.context, True).settings.context.size == full.settings.context.size
