"""The supervisor's rules for taking turns and for giving the card away."""

import pytest

from elbowroom.app.session import commands, facts
from elbowroom.app.session.room.policy import MadeRoom
from elbowroom.app.session.room.watch import Pressed, RoomReturned
from elbowroom.app.session.status import State
from elbowroom.app.session.tickets import USER_PAUSE
from elbowroom.app.session.transitions import transition
from tests.session.world import MODELS


def test_a_swap_waits_for_open_answers_however_long_and_takes_clients_in_turn(world):
    world.send(commands.Open())
    first, other, second = (world.ask(model=MODELS[name], named=True) for name in ("model.gguf", "other", "model.gguf"))
    world.expire()
    assert (world.admitted, world.cancelled) == ([first], False)
    for done, following in ((first, other), (other, second)):
        world.finish(done)
        world.end()
        world.ready()
        assert world.admitted == [following]
    assert all(task.unasked for task in world.starts[1:])


def step_aside(world):
    world.send(Pressed(MadeRoom("game"), 2))
    world.end()


def test_an_answer_gets_a_moment_and_is_then_recalled_with_the_reason(world):
    world.ask(own=True)
    world.send(Pressed(MadeRoom("game"), 2))
    assert not world.cancelled
    assert 0 < world.timer < 2
    _, to_do = transition(world.state, facts.TimerExpired())
    assert "room on the GPU for game" in str(to_do[0].reason)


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
    ("meanwhile", "returns"), [(None, True), (facts.TimerExpired(), False), (commands.Unload(), False)]
)
def test_it_returns_without_a_request_unless_it_would_be_asleep_or_stopped_by_now(world, meanwhile, returns):
    step_aside(world)
    if meanwhile:
        world.send(meanwhile)
    world.send(RoomReturned(better=False))
    assert (world.task is not None) == returns


def test_resume_loads_only_what_was_loaded(world):
    world.sleep()
    world.send(commands.Pause(USER_PAUSE))
    assert "paused" in str(world.replies[world.ask()])
    world.send(commands.Resume())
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
