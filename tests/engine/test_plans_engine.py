"""A plan keeps the engine that it was made for, whichever becomes the current one."""

from dataclasses import replace

import pytest

from elbowroom.app.client import Client
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import GIB
from elbowroom.app.hardware.inventory import Device
from elbowroom.app.hardware.machine import Backend
from elbowroom.app.planning.inputs.goal import Goal
from elbowroom.app.planning.request import LoadRequest
from elbowroom.app.session import engine_run
from elbowroom.app.session.status import State


@pytest.fixture
def other(engine, tmp_path):
    """This engine cannot be started, and it sees a card that the real one does not."""
    card = Device("CUDA0", Backend.CUDA, "NVIDIA GeForce RTX 4060", 8 * GIB, 8 * GIB)
    traits = replace(engine.traits, identity="other")
    return replace(engine, server=tmp_path / "gone", origin="other", traits=traits, devices=(card,))


@pytest.fixture
def switches_after_planning(bench, other, monkeypatch):
    prepare = engine_run.prepare

    def prepare_and_switch(*arguments, **options):
        plan = prepare(*arguments, **options)
        bench.client.engines.use(other)
        return plan

    monkeypatch.setattr(engine_run, "prepare", prepare_and_switch)
    monkeypatch.setattr("elbowroom.app.session.tasks.prepare", prepare_and_switch)


def test_it_is_confirmed_on_its_own_engine(bench, other, real_model):
    plan = bench.plan(real_model)
    bench.client.engines.use(other)
    assert bench.client.planner.confirm(plan, (), Job()).memory.confirmed


def test_each_engine_sees_the_cards_by_its_own_names(home, with_engine, other):
    planner = Client(home).planner
    first = planner.engines.require(Job()).traits.identity
    before = [gpu.device for gpu in planner.machine().gpus]
    planner.engines.use(other)
    assert "CUDA0" in [gpu.device for gpu in planner.machine().gpus]
    assert [gpu.device for gpu in planner.on(first).situation(Goal()).machine.gpus] == before


def test_it_is_started_and_recovered_on_its_own_engine(bench, switches_after_planning, wrapped, real_model, other):
    fails_once = "if len(open(os.path.dirname(__file__) + '/starts').readlines()) == 1: "
    said = "failed to allocate CPU buffer of size 188743680\nfailed to allocate buffer for kv cache"
    server, starts = wrapped(f"{fails_once}print({said!r}); sys.exit(1)")
    bench.client.engines.choose(str(server), Job())
    made_for = bench.client.engines.current.traits.identity
    bench.start(real_model, threads=1)
    status = bench.supervisor.wait(State.READY)
    assert (status.state, len(status.recoveries), len(starts())) == (State.READY, 1, 2), status.problem
    assert (status.plan.engine, bench.client.engines.current) == (made_for, other)


def test_it_is_tuned_on_its_own_engine(bench, switches_after_planning, real_model, with_engine):
    bench.supervisor.tune(LoadRequest(str(real_model)), None, seconds=4)
    status = bench.supervisor.wait_until(lambda status: status.tuning or status.problem, seconds=120)
    assert status.tuning, status.problem
    assert status.tuning.plan.engine == with_engine.traits.identity
