"""The supervisor's rules for taking turns and for giving the card away."""

import pytest

from elbowroom.app.session import commands, facts
from elbowroom.app.session.effects import Timer
from elbowroom.app.session.pauses import USER_PAUSE
from elbowroom.app.session.room.policy import MadeRoom
from elbowroom.app.session.room.watch import Pressed, RoomReturned
from elbowroom.app.session.scheduler import ForRunner, schedule
from elbowroom.app.session.status import State
from tests.session.world import FAULT, GAME, REQUEST


def step_aside(world):
    world.send(Pressed(MadeRoom("game"), 2))
    world.end()


def test_an_answer_gets_a_moment_and_is_then_recalled_with_the_reason(world):
    world.ask(own=True)
    world.send(Pressed(MadeRoom("game"), 2))
    assert not world.cancelled
    assert 0 < world.timers[Timer.GRACE] < 2
    _, [(_, cancel)] = schedule(world.state, ForRunner(0, facts.TimerExpired(Timer.GRACE)))
    assert "room on the GPU for game" in str(cancel.reason)


def test_the_full_plan_returns_between_requests(world):
    step_aside(world)
    ticket = world.ask()
    world.ready()
    assert world.task.room.program == "game"
    world.send(RoomReturned(better=True))
    later = world.ask()
    assert (world.admitted, world.cancelled) == ([ticket], False)
    world.finish(ticket)
    world.end()
    world.ready()
    assert (world.task.room, world.admitted) == (None, [later])


@pytest.mark.parametrize(
    ("meanwhile", "returns"), [(None, True), (facts.TimerExpired(Timer.AWAY), False), (commands.Unload(), False)]
)
def test_it_returns_without_a_request_unless_it_would_be_asleep_or_stopped_by_now(world, meanwhile, returns):
    step_aside(world)
    if meanwhile:
        world.tell(meanwhile)
    world.send(RoomReturned(better=False))
    assert (world.task is not None) == returns


def test_resume_loads_only_what_was_loaded(world):
    world.sleep()
    world.hold(USER_PAUSE)
    assert "paused" in str(world.replies[world.ask()])
    world.hold()
    assert (world.status.state, world.task) == (State.ASLEEP, None)


def test_tuning_does_not_take_the_card_from_a_game(world):
    step_aside(world)
    world.send(commands.Tune(world.status.request, None, 60))
    assert (world.task, world.status.tuning.what) == (None, "Measuring would take the GPU from game.")


def test_a_context_that_was_chosen_beside_a_game_is_not_forced_onto_the_card(world):
    step_aside(world)
    world.send(commands.Load(world.status.request))
    world.ready()
    world.send(RoomReturned(better=True))
    world.end()
    assert (world.task.room, world.task.promised) == (None, None)


@pytest.mark.parametrize("task", [commands.Load(REQUEST), commands.Tune(REQUEST, None, 60, resume=True)])
def test_a_restart_or_a_tuning_waits_for_the_end_of_a_yield(world, task):
    world.hold(GAME)
    world.end()
    world.send(task)
    assert (world.status.state, world.task) == (State.PAUSED, None)
    world.hold()
    assert type(world.task) is type(task)


def test_a_patient_request_outlasts_a_game_beside_which_the_model_does_not_fit(world):
    step_aside(world)
    patient, other = world.ask(patient=True), world.ask()
    world.end(FAULT)
    assert (patient in world.replies, "It broke" in str(world.replies[other]), world.task) == (False, True, None)
    world.send(RoomReturned(better=False))
    world.ready()
    assert world.admitted == [patient]


def test_a_tuning_in_the_terminal_waits_for_a_game_and_starts_again(world):
    world.send(tuning := commands.Tune(REQUEST, None, 60))
    world.end()
    step_aside(world)
    assert world.task is None
    world.send(RoomReturned(better=False))
    assert world.task == tuning
