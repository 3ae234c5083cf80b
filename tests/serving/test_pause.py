"""Pause, `yield` and a kill, as they are on every system. These need no simulated card."""

import sys

import psutil
import pytest

from tests.support.commands import elbowroom, eventually, has_ended
from tests.support.served_app import serving

LONG = "word " * 300
pytestmark = pytest.mark.usefixtures("with_engine")


@pytest.mark.main_job
def test_a_pause_ends_the_engine_and_the_conversation_outlasts_it(hollow):
    with serving("run", hollow("tiny")) as app:
        tokens, engine = app.ask(LONG)["timings"]["prompt_n"], app.engine
        assert app.command("pause")["state"] == "paused"
        assert has_ended(engine)
        refused = app.post()
        assert (refused.status_code, "elbowroom resume" in refused.text) == (503, True)
        assert not app.command("resume")["paused"]
        assert app.ask(LONG)["timings"]["cache_n"] >= 0.95 * tokens


@pytest.mark.main_job
def test_a_game_under_yield_starts_once_the_engine_is_gone_and_the_model_returns_after_it(hollow):
    with serving("run", hollow("tiny")) as app:
        engine = app.engine
        is_there = f"any(p.pid == {engine.pid} and '--api-key-file' in p.cmdline() for p in psutil.process_iter())"
        game = f"import psutil, sys; print({is_there}, sys.argv[1:]); exit(7)"
        done = elbowroom("yield", "--", sys.executable, "-c", game, "--windowed", 'a "b"')
        assert (done.returncode, done.stdout) == (7, """False ['--windowed', 'a "b"']\n""")
        eventually(lambda: app.status()["state"] == "ready")
        assert app.ask()["choices"]


def test_a_kill_leaves_no_process_and_no_saved_conversation_while_another_model_runs(hollow, home):
    with serving("run", hollow("tiny")) as app:
        app.ask(LONG)
        app.command("load", hollow("tiny", "Q8_0"))
        assert list((home.root / "slots").glob("*/*"))
        children, engine = psutil.Process(app.process.pid).children(recursive=True), app.engine
        assert engine in children
        app.process.kill()
    eventually(lambda: all(map(has_ended, children)))
    assert not list((home.root / "slots").iterdir())
