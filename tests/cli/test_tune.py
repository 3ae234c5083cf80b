import re
from contextlib import closing
from dataclasses import replace

import pytest

from elbowroom.app.client import Client
from elbowroom.app.common.jobs import Job
from elbowroom.app.measuring import tuner
from elbowroom.app.measuring.bench import EngineBenchmark
from elbowroom.app.measuring.candidates import Change
from elbowroom.app.measuring.clock import Clock
from elbowroom.app.measuring.contest import TrialFailed
from elbowroom.app.measuring.drafts import given_draft
from elbowroom.app.measuring.judging import Timing
from elbowroom.app.models.opening import open_model
from elbowroom.app.planning.inputs.goal import Goal, Pins
from elbowroom.app.planning.inputs.tuning import Tuning
from elbowroom.app.planning.recommendation import recommend
from tests.support.commands import REFERENCE_DESKTOP, elbowroom, elbowroom_json

pytestmark = pytest.mark.usefixtures("with_engine")


@pytest.fixture
def client(home):
    client = Client(home)
    client.engines.require(Job())
    return client


@pytest.fixture
def plan(client, real_model):
    model = open_model(str(real_model), client.home, Job())
    return recommend(model, client.planner.situation(Goal(pins=Pins(ctx_size=512, threads=1)))).best


def test_a_gain_is_remembered_used_and_forgotten(client, plan, real_model, monkeypatch):
    monkeypatch.setattr(EngineBenchmark, "time", lambda _, plan, *__: Timing(100, 30 if plan.tuning.ngram else 20))
    monkeypatch.setattr(tuner, "changes_for", lambda *_: [Change("n-gram", {"ngram": True})])
    result = tuner.tune(plan, client.planner, Job(), 120)
    assert result.plan.speed.decode.value == pytest.approx(1.5 * result.start.speed.decode.value)
    assert "ngram-simple" in elbowroom_json("plan", real_model)["server_args"]
    assert not elbowroom_json("plan", real_model, "--machine", REFERENCE_DESKTOP)["tuned"]
    assert elbowroom_json("tune", real_model, "--forget")["forgotten"] == 1
    assert client.planner.calibration.tunings.load() == {}


@pytest.mark.each_engine
def test_the_real_engine_runs_a_draft_and_survives_a_broken_one(client, plan, real_model, tmp_path, monkeypatch):
    monkeypatch.setattr("elbowroom.app.measuring.bench._LEAST_PATIENCE", 300)  # a busy computer is no hang
    draft = given_draft(str(real_model), plan, client.planner, Job())
    with closing(EngineBenchmark(client.planner, plan, Clock(600, Job()))) as bench:
        broken = bench.plan_for(Tuning(draft=replace(draft, path=str(tmp_path / "gone.gguf"))), True)
        with pytest.raises(TrialFailed, match="did not load"):
            bench.time(broken, plan, 1)
        assert bench.time(bench.plan_for(Tuning(draft=draft), True), plan, 1).decode > 0
    assert re.search("draft acceptance|statistics +draft", bench.log.read_text("utf-8"))


def test_a_budget_too_short_to_compare_says_so(real_model, home):
    result = elbowroom_json("tune", real_model, "--seconds", 1)
    assert "no time" in result["summary"]
    assert result["untried"] and not result["improved"]
    assert not (home.root / "tunings.json").exists()


def test_refusals(real_model, hollow):
    for flags, words in (
        (["--machine", REFERENCE_DESKTOP], "--machine"),
        (["--draft", hollow("llama-3.1-8b")], "differ"),
    ):
        done = elbowroom("tune", real_model, *flags)
        assert done.returncode == 1 and words in done.stderr
