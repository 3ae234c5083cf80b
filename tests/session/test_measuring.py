"""Measuring ranks below everything else that wants the card."""

import threading
from contextlib import closing
from dataclasses import replace

import pytest

from elbowroom.app.client import Client
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import GIB
from elbowroom.app.planning.inputs.goal import Goal
from elbowroom.app.session import commands, facts
from elbowroom.app.session.effects import Timer
from elbowroom.app.session.measuring import MEASURER, MOST_SPOILED, MOST_STARTS, Obstacle
from elbowroom.app.session.pauses import USER_PAUSE
from elbowroom.app.session.room.policy import MadeRoom
from elbowroom.app.session.room.watch import Pressed, RoomReturned
from elbowroom.app.session.status import State
from tests.session.world import PLAN, REQUEST, World
from tests.support.machines import reference_desktop

ASKED, UNASKED = commands.Measure(print), commands.Measure(print, lambda outcome: outcome == "spoiled")


@pytest.fixture
def measuring():
    (world := World()).send(commands.Open())
    world.send(UNASKED)
    assert (world.of(MEASURER).task, world.status.state) == (UNASKED, State.STOPPED)
    return world


@pytest.mark.parametrize(
    ("coming", "going"),
    [
        (facts.PausesChanged((USER_PAUSE,)), facts.PausesChanged(())),
        (Pressed(MadeRoom("game", True), 1), RoomReturned(False)),
        (facts.ElsewhereChanged(has_model=True), facts.ElsewhereChanged()),
    ],
)
def test_it_leaves_at_once_and_comes_back_only_after_a_rest(measuring, coming, going):
    own = measuring.of(MEASURER)
    measuring.send(coming)
    assert own.cancelled
    measuring.end(None, MEASURER)
    assert not own.timers
    measuring.send(going)
    assert (own.task, own.timers) == (None, {Timer.IDLE: 60})
    measuring.expire(Timer.IDLE, MEASURER)
    measuring.end("rates", MEASURER)
    assert (measuring.status.measuring.outcome, measuring.status.measuring.wanted) == ("rates", None)


def test_a_request_starts_its_load_in_the_same_step_that_ends_the_measuring(measuring):
    ticket = measuring.ask_for("other")
    assert measuring.of(MEASURER).cancelled
    assert isinstance(measuring.of("other").task, commands.Load)
    measuring.end(None, MEASURER)
    measuring.settle()
    assert ticket in measuring.admitted
    assert (measuring.status.measuring.obstacle, measuring.of(MEASURER).timers) == (Obstacle.MODEL, {})


def test_looking_at_plans_does_not_end_it(measuring):
    measuring.unanswered.add(dry_run := commands.DryRun(PLAN, ()))
    measuring.send(dry_run)
    assert (measuring.replies[dry_run], measuring.status.measuring.is_running) == (None, True)


def test_spoiled_runs_are_repeated_ever_later_and_not_for_ever(measuring):
    rests = []
    for _ in range(MOST_SPOILED):
        measuring.end("spoiled", MEASURER)
        rests += measuring.of(MEASURER).timers.values()
        measuring.expire(Timer.IDLE, MEASURER)
    assert (rests, measuring.status.measuring.wanted, measuring.of(MEASURER).task) == ([120, 240], None, None)


def test_it_gives_up_where_it_must_always_give_way(measuring):
    for _ in range(MOST_STARTS):
        measuring.send(facts.RivalCame())
        measuring.end(None, MEASURER)
        measuring.expire(Timer.IDLE, MEASURER)
    assert "had to give way" in str(measuring.status.measuring.outcome)


def test_only_the_users_own_wish_puts_a_model_to_sleep_and_its_answer_finishes_first(world):
    answer = world.ask()
    world.send(UNASKED)
    world.finish(answer)
    assert not world.cancelled
    answer = world.ask()
    world.send(ASKED)
    assert not world.cancelled
    world.finish(answer)
    world.end()
    world.expire(Timer.IDLE, MEASURER)
    assert (world.status.state, world.of(MEASURER).task) == (State.ASLEEP, ASKED)
    world.ask()
    assert (world.of(MEASURER).cancelled, world.task.request.model) == (True, REQUEST.model)


def test_picks_and_plans_do_not_take_its_memory_for_the_desktops(home):
    with closing(Client(home)) as client:
        client.planner.machine, desktop = reference_desktop, reference_desktop()
        began = threading.Event()

        def work(job):
            client.planner.machine = lambda: replace(desktop, gpus=(replace(desktop.gpus[0], free=0),))
            began.set()
            job.sleep(600)

        client.supervisor.measure(work)
        assert began.wait(60)
        assert client.next_situation(Goal(), Job()).machine.gpus[0].free > 2 * GIB


@pytest.mark.parametrize("where", ["here", "in another Elbowroom"])
def test_a_real_load_is_planned_only_once_the_measuring_has_left(bench, home, hollow, where):
    began, left_during = threading.Event(), []

    def work(job):
        began.set()
        try:
            job.sleep(600)
        finally:
            left_during.append(bench.supervisor.status.state)

    with closing(Client(home)) as other:
        supervisor = bench.supervisor if where == "here" else other.supervisor
        supervisor.measure(work, lambda outcome: False)
        assert began.wait(60)
        bench.start(hollow("tiny"))
        assert bench.supervisor.wait(State.READY).state is State.READY
        assert left_during == [State.PREPARING]
        assert supervisor.status.measuring.obstacle is (Obstacle.MODEL if where == "here" else Obstacle.MODEL_ELSEWHERE)
        bench.supervisor.unload()
        assert supervisor.wait_until(lambda status: not status.measuring.obstacle).measuring.wanted
