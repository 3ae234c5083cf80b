import os
from dataclasses import replace
from itertools import groupby

import httpx2
import psutil
import pytest

from elbowroom.app.chat.asking import Message, ask
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.diagnosis.live.observation import Sample
from elbowroom.app.session.status import State, Status
from tests.support.commands import engine_of, eventually, has_ended
from tests.support.hollow import load_shape, write_hollow


def states(bench):
    return [state for state, _ in groupby(status.state for status in bench.of_kind(Status))]


def test_a_model_starts_answers_and_stops_twice(bench, real_model):
    bench.start(real_model)
    bench.supervisor.wait(State.READY)
    engine, pieces = engine_of(os.getpid()), []
    answer = ask(bench.supervisor, [Message("user", "Count to ten.")], pieces.append, Job(), limit=8)
    assert answer.text == "".join(piece.text for piece in pieces) != ""
    assert eventually(lambda: bench.of_kind(Sample))[-1].ram.engine > 0
    bench.supervisor.unload()
    bench.supervisor.unload()
    assert bench.supervisor.wait().problem is None
    bench.supervisor.unload()
    assert states(bench) == [State.PREPARING, State.LOADING, State.READY, State.STOPPING, State.STOPPED]
    assert has_ended(engine)


def test_stop_works_during_loading(bench, hollow):
    bench.start(hollow("llama-3.2-1b"))
    engine = eventually(lambda: engine_of(os.getpid()))
    engine.suspend()  # so that it is still loading, however quick the machine
    bench.supervisor.unload()
    assert bench.supervisor.wait().state is State.STOPPED
    assert State.READY not in states(bench)
    assert has_ended(engine)


def test_a_new_start_replaces_the_engine_behind_the_same_address(bench, hollow):
    bench.start(hollow("tiny"))
    endpoint, first = bench.supervisor.wait(State.READY).endpoint, engine_of(os.getpid())
    bench.start(hollow("tiny", "Q8_0"))
    assert bench.supervisor.wait(State.READY).endpoint == endpoint
    assert has_ended(first)


def test_the_engine_listens_on_loopback_behind_a_key_that_is_not_on_show(bench, hollow, monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_HOST", "0.0.0.0")
    bench.start(hollow("tiny"))
    bench.supervisor.wait(State.READY)
    engine = engine_of(os.getpid())
    (address,) = [each.laddr for each in engine.net_connections() if each.status == psutil.CONN_LISTEN]
    assert address.ip == "127.0.0.1"
    assert httpx2.post(f"http://127.0.0.1:{address.port}/completion", json={}, trust_env=False).status_code == 401
    assert "LLAMA_ARG_HOST" not in engine.environ()
    assert not any(word.startswith("sk-") for word in engine.cmdline())


@pytest.mark.each_engine
def test_a_model_that_the_engine_rejects_fails_with_the_cause(bench, tmp_path):
    bench.start(write_hollow(load_shape("tiny") | {"architecture": "from-the-future"}, "Q8_0", tmp_path / "m.gguf"))
    status = bench.supervisor.wait(State.READY)
    assert status.state is State.FAILED
    assert "does not know this kind of model" in status.problem.what


@pytest.mark.each_engine
def test_a_prompt_longer_than_the_context_is_explained(bench, hollow):
    bench.start(hollow("tiny"), ctx_size=256)
    with pytest.raises(Problem, match="the context holds 256"):
        ask(bench.supervisor, [Message("user", "word " * 300)], print, Job())


@pytest.mark.parametrize("has_dry_run", [True, False])
@pytest.mark.each_engine
def test_only_an_engine_with_a_dry_run_is_said_to_check_the_plan(bench, hollow, has_dry_run):
    engine, stages = bench.client.engines.require(Job()), []
    bench.client.engines.use(replace(engine, traits=replace(engine.traits, dry_run=has_dry_run)))
    plan = bench.supervisor.confirm(bench.plan(hollow("tiny")), (), Job(stages.append))
    assert (plan.memory.confirmed, bool(stages)) == (has_dry_run, has_dry_run)
