"""The supervisor's rules, driven with commands and facts in any order."""

import pytest
from hypothesis import seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from elbowroom.app.common.jobs import Progress
from elbowroom.app.engine.loopback import Endpoint
from elbowroom.app.planning.request import LoadOrigin, LoadRequest
from elbowroom.app.session import commands, facts
from elbowroom.app.session.address import Serving
from elbowroom.app.session.effects import Timer
from elbowroom.app.session.pauses import USER_PAUSE
from elbowroom.app.session.room.policy import MadeRoom
from elbowroom.app.session.room.watch import Pressed, RoomReturned
from elbowroom.app.session.status import State
from tests.session.world import FAULT, GAME, MODELS, PLAN, REQUEST, World


class AnyOrder(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.world = World(Serving(idle_seconds=5))
        self.holds = ()

    @rule(
        command=st.sampled_from(
            [
                commands.Load(REQUEST),
                *(commands.Load(LoadRequest("other", origin=each)) for each in LoadOrigin),
                commands.Unload(),
                commands.CancelTuning(),
            ]
        )
    )
    def command(self, command):
        self.world.send(command)

    @rule(resume=st.booleans())
    def tune(self, resume):
        self.world.send(commands.Tune(REQUEST, None, 1, resume=resume))

    @rule(port=st.integers(1, 2), key=st.sampled_from("ab"), idle=st.integers(0, 1), slots=st.integers(0, 2))
    def rebind(self, port, key, idle, slots):
        self.world.port_is_taken = (port, key, slots) == (2, "b", 2)
        self.world.send(commands.Rebind(Serving(port, key, False, idle, slots)))

    @rule(withdrawn=st.booleans())
    def dry_run(self, withdrawn):
        self.world.unanswered.add(dry_run := commands.DryRun(PLAN, ()))
        self.world.send(dry_run)
        if withdrawn:
            self.world.send(commands.Withdraw(dry_run))

    @rule(own=st.booleans(), uses_model=st.booleans(), retry=st.booleans(), patient=st.booleans())
    def request(self, own, uses_model, retry, patient):
        self.world.ask(
            own=own,
            patient=patient,
            uses_model=uses_model,
            retry=retry,
            avoid=Endpoint("engine", "dead") if retry else None,
        )

    @precondition(lambda self: self.world.status.by_name)
    @rule(name=st.sampled_from(list(MODELS)), named=st.booleans())
    def request_by_name(self, name, named):
        self.world.ask(model=MODELS[name], named=named)

    @rule(
        message=st.sampled_from(
            [
                *(Pressed(MadeRoom("game", whole), 2) for whole in (False, True)),
                *(RoomReturned(better) for better in (False, True)),
                commands.Sleep(),
                commands.Open(),
            ]
        )
    )
    def share(self, message):
        self.world.send(message)

    @rule(holds=st.sampled_from([(), (), (USER_PAUSE,), (GAME,), (USER_PAUSE, GAME)]))
    def pause_or_resume(self, holds):
        self.holds = holds
        self.world.hold(*holds)

    @precondition(lambda self: self.world.task)
    @rule()
    def the_loop_has_a_fault(self):
        self.world.fault()

    @precondition(lambda self: self.world.admitted)
    @rule()
    def request_ends(self):
        self.world.finish(self.world.admitted[0])

    @precondition(lambda self: isinstance(self.world.task, commands.Load))
    @rule(steps=st.integers(1, 2))
    def load_goes_on(self, steps):
        self.world.send(facts.Progressed(Progress("Working")))
        for _ in range(steps):
            self.world.advance()

    @precondition(lambda self: self.world.task)
    @rule(how=st.sampled_from(["well", "problem", "crash"]))
    def task_ends(self, how):
        world = self.world
        if how == "crash" and world.planned:
            world.crash()
        elif how == "problem" or (isinstance(world.task, commands.Load) and not world.cancelled):
            world.end(FAULT)
        else:
            world.end()

    @precondition(lambda self: self.world.timers)
    @rule(timer=st.sampled_from(Timer))
    def time_passes(self, timer):
        if timer in self.world.timers:
            self.world.expire(timer)

    @invariant()
    def the_status_tells_the_truth(self):
        world, status = self.world, self.world.status
        assert status.address == world.bound
        if status.address:
            assert status.address == Endpoint(f"port {status.serving.port}", status.serving.key)
        if status.state is State.READY:
            assert world.engine
            assert status.endpoint
        assert status.holds == self.holds, "only its own end ends a pause"
        assert not status.holds or status.state in (State.STOPPING, State.PAUSED, State.FAILED)
        assert world.state.task is world.task
        if status.state in (State.STOPPED, State.ASLEEP, State.PAUSED):
            assert not isinstance(world.task, commands.Load | commands.Tune) or world.cancelled
            assert not world.engine or world.port_is_taken or world.cancelled
        assert (status.problem is not None) == (status.state is State.FAILED)

    def teardown(self):
        """Left to itself, with every task ending as it should, all comes to rest and nobody is left waiting."""
        world = self.world
        world.hold()
        world.send(RoomReturned(better=False))
        for _ in range(200):
            if world.admitted:
                world.finish(world.admitted[0])
            elif world.task and (world.cancelled or not isinstance(world.task, commands.Load)):
                world.end()
            elif world.task and not world.engine:
                world.advance()
            elif world.timers:
                world.expire(next(iter(world.timers)))
        assert world.status.state in (State.READY, State.ASLEEP, State.STOPPED, State.FAILED, State.PAUSED)
        assert not world.unanswered
        world.send(commands.Unload(closing=True))
        world.send(commands.Load(REQUEST))
        if world.task:
            assert world.cancelled
            world.end()
        assert (world.task, world.status.active) == (None, False)


def test_one_task_holds_the_card_every_command_ends_and_every_request_is_answered_or_refused():
    quick = settings(max_examples=500, stateful_step_count=40, deadline=None, database=None)
    run_state_machine_as_test(seed(12)(AnyOrder), settings=quick)


def test_retries_add_up_until_a_load_is_good():
    (world := World()).send(commands.Load(REQUEST))
    for _ in range(3):
        world.advance()
        world.crash()
    world.ready()
    world.crash()
    assert [task.retries for task in world.starts] == [0, 0, 1, 2, 0]


def test_an_engine_that_loads_and_then_dies_each_time_uses_its_retries_up(world):
    for _ in range(4):
        world.crash()
        world.ready()
    assert world.task.retries == 3


@pytest.mark.parametrize("between", ["answer", "sleep"])
def test_a_server_that_runs_for_days_never_uses_them_up(world, between):
    for _ in range(6):
        world.crash(answered=between == "answer")
        assert world.task.retries == 0
        world.ready()
        if between == "sleep":
            world.sleep()
            ticket = world.ask()
            world.ready()
            world.finish(ticket)


def test_only_the_first_failure_since_a_start_or_a_wake_may_be_a_passing_spike(world):
    for _ in range(2):
        world.crash(answered=True)
        world.ready()
    world.sleep()
    world.ask()
    world.ready()
    world.crash()
    assert [task.failure.is_first for task in world.starts if task.failure] == [True, False, True]


def test_a_request_that_was_dropped_does_not_wake_a_model_that_has_failed(world):
    world.sleep()
    world.ask()
    world.end(FAULT)
    assert "It broke." in str(world.replies[world.ask(retry=True)])
    assert world.task is None


def test_a_restart_waits_for_other_programs_but_not_for_ever_nor_for_our_chat(world):
    world.ask(own=True)
    other = world.ask()
    world.send(commands.Load(REQUEST))
    assert not world.cancelled
    world.finish(other)
    assert world.cancelled
    world.end()
    world.ready()
    world.ask()
    world.send(commands.Load(REQUEST))
    world.expire(Timer.DRAIN)
    assert world.cancelled


def test_a_program_that_only_looks_does_not_keep_the_model_awake(world):
    looking = world.ask(uses_model=False)
    world.expire(Timer.IDLE)
    assert not world.cancelled
    world.finish(looking)
    assert world.cancelled


def test_a_dry_run_gets_the_card_only_when_no_model_wants_it(world):
    def dry_run():
        world.unanswered.add(asked := commands.DryRun(PLAN, ()))
        world.send(asked)
        return asked

    assert world.replies[dry_run()] is None
    world.sleep()
    assert dry_run() is world.task
    world.ask()
    assert world.cancelled
