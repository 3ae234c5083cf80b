"""The rules for several models at once."""

import math
from dataclasses import replace
from pathlib import Path

import pytest

from elbowroom.app.planning.request import LoadOrigin, LoadRequest
from elbowroom.app.session import commands
from elbowroom.app.session.effects import Timer
from elbowroom.app.session.pauses import USER_PAUSE
from elbowroom.app.session.room.policy import MadeRoom
from elbowroom.app.session.room.watch import Pressed, RoomReturned
from elbowroom.app.session.status import State
from tests.session.world import FAULT, MODELS, REQUEST, World


def world_with(*names, capacity=2):
    (world := World(capacity=capacity)).send(commands.Open())
    for name in names:
        answer(world, name)
    return world


def answer(world, name, **how):
    ticket = world.ask_for(name, **how)
    world.settle()
    assert ticket in world.admitted
    world.finish(ticket)
    world.settle()


def current(world):
    return world.status.request.model


def test_a_second_model_loads_and_answers_while_the_first_is_still_writing():
    world = world_with("model.gguf")
    first, second = world.ask_for("model.gguf"), world.ask_for("other")
    world.settle()
    assert (world.admitted, world.loaded) == ([first, second], {"model.gguf", "other"})


def test_the_one_used_longest_ago_leaves():
    world = world_with("model.gguf", "other", "model.gguf", "third")
    assert world.loaded == {"model.gguf", "third"}


def test_a_swap_waits_for_open_answers_however_long_and_takes_clients_in_turn():
    world = world_with("model.gguf", capacity=1)
    first, other = world.ask_for("model.gguf"), world.ask_for("other")
    world.settle()
    second = world.ask_for("model.gguf")
    for timer in list(world.timers):
        world.expire(timer)
    assert (world.admitted, world.cancelled) == ([first], False)
    for done, following in ((first, other), (other, second)):
        world.finish(done)
        world.settle()
        assert world.admitted == [following]
    assert all(task.request.origin is LoadOrigin.CLIENT for task in world.starts)


def test_an_embedding_does_not_wait_for_a_swap_and_a_swap_that_nobody_wants_any_more_is_dropped():
    world = world_with("model.gguf", capacity=1)
    writing, other = world.ask_for("model.gguf"), world.ask_for("other")
    world.settle()
    answer(world, "embed")
    engine, later = world.engine, world.ask_for("model.gguf")
    assert world.admitted == [writing]
    world.finish(other)
    world.settle()
    assert (world.admitted, world.engine, world.loaded) == ([writing, later], engine, {"model.gguf", "embed"})


def test_one_clients_unload_does_not_fail_anothers_request():
    world = world_with()
    ticket = world.ask_for("other")
    world.tell(commands.Displace(stays=False), "other")
    world.settle()
    assert world.admitted == [ticket]


def test_an_autocomplete_model_never_takes_over_chats_that_name_no_model():
    world = world_with("model.gguf", "coder")
    world.send(commands.Load(replace(MODELS["coder"].request, origin=LoadOrigin.COMMAND)))
    world.settle()
    assert (current(world), world.loaded) == ("model.gguf", {"model.gguf", "coder"})


def test_only_a_conversation_makes_its_model_the_current_one():
    world = world_with("model.gguf", "embed")
    answer(world, "other", is_chat=False)
    assert current(world) == "model.gguf"
    answer(world, "other")
    assert current(world) == "other"
    assert world.replies[world.ask(model=MODELS["model.gguf"])] == world.of("other").engine


def test_the_window_keeps_its_model_current_while_it_answers():
    world = world_with("other", "model.gguf")
    own = world.ask_for("model.gguf", own=True)
    answer(world, "other")
    assert current(world) == "model.gguf"
    world.finish(own)
    assert current(world) == "other"


def test_a_start_in_the_window_replaces_the_current_model_and_a_command_adds_one():
    world = world_with("model.gguf", capacity=3)
    for name, origin in (("other", LoadOrigin.USER), ("third", LoadOrigin.COMMAND)):
        world.send(commands.Load(LoadRequest(name, origin=origin)))
        world.settle()
    assert (world.loaded, current(world)) == ({"other", "third"}, "third")


def test_a_failure_leaves_the_others_serving_and_current():
    world = world_with("model.gguf")
    ticket = world.ask_for("other")
    world.end(FAULT, "other")
    assert "It broke" in str(world.replies[ticket])
    assert (current(world), world.status.state) == ("model.gguf", State.READY)
    assert [each.state for each in world.status.others] == [State.FAILED]


@pytest.mark.parametrize("reason", ["pause", "game"])
def test_all_leave_at_once_and_the_current_one_comes_back_by_itself(reason):
    world = world_with("other", "embed", "model.gguf")
    world.hold(USER_PAUSE) if reason == "pause" else world.send(Pressed(MadeRoom("game", True), 2))
    assert [world.of(number).cancelled for number in world.at_work] == [True] * 3
    world.settle()
    assert not world.loaded
    world.hold() if reason == "pause" else world.send(RoomReturned(better=False))
    world.settle()
    assert world.loaded == {"model.gguf"}


def test_a_model_that_is_not_current_leaves_when_idle_and_a_client_can_say_when():
    world = world_with("model.gguf", "embed")
    assert (Timer.IDLE in world.timers, world.of("embed").timers[Timer.IDLE]) == (False, 300)
    answer(world, "embed", keep_seconds=math.inf)
    answer(world, "model.gguf", keep_seconds=7)
    assert (world.timers[Timer.IDLE], Timer.IDLE in world.of("embed").timers) == (7, False)
    answer(world, "embed")
    answer(world, "model.gguf")
    assert (Timer.IDLE in world.timers, Timer.IDLE in world.of("embed").timers) == (False, False)
    answer(world, "embed", keep_seconds=0)
    world.expire(Timer.IDLE, "embed")
    world.settle()
    assert (world.loaded, world.status.others) == ({"model.gguf"}, ())


def test_an_image_has_the_projector_loaded_between_answers_with_the_same_context():
    world = world_with("model.gguf")
    writing, image = world.ask_for("model.gguf"), world.ask_for("model.gguf", projector=Path("mmproj.gguf"))
    world.settle()
    assert world.admitted == [writing]
    world.finish(writing)
    world.settle()
    assert (world.admitted, world.task.request.projector) == ([image], Path("mmproj.gguf"))
    assert world.task.promised
    assert not world.task.request.own_goal.vision


def test_a_projector_that_fails_costs_only_the_request_with_the_image():
    world = world_with("model.gguf")
    image, text = world.ask_for("model.gguf", projector=Path("mmproj.gguf")), world.ask_for("model.gguf")
    world.end()
    world.end(FAULT)
    world.settle()
    assert "It broke" in str(world.replies[image])
    assert (world.admitted, world.task.request.goal.vision) == ([text], False)


def test_nothing_else_is_served_during_a_tuning():
    world = world_with("model.gguf", "embed")
    world.send(commands.Tune(REQUEST, None, 60))
    assert "being tuned" in str(world.replies[world.ask_for("embed")])
