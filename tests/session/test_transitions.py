"""The supervisor's rules, driven with commands and facts in any order."""

from pathlib import Path

import pytest
from hypothesis import seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from elbowroom.app.common.jobs import Progress
from elbowroom.app.engine.loopback import Endpoint
from elbowroom.app.planning.request import LoadOrigin, LoadRequest
from elbowroom.app.session import commands, facts
from elbowroom.app.session.address import Serving
from elbowroom.app.session.effects import Timer
from elbowroom.app.session.measuring import MEASURER
from elbowroom.app.session.pauses import USER_PAUSE
from elbowroom.app.session.room.policy import MadeRoom
from elbowroom.app.session.room.watch import Pressed, RoomReturned
from elbowroom.app.session.status import State
from tests.session.world import FAULT, GAME, MODELS, PLAN, REQUEST, World

_PICK = st.integers(0, 5)
_MORE = [{}, {}, {"is_chat": False}, {"projector": Path("p")}, {"least_context": 1 << 20}, {"keep_seconds": 0}]
_MORE += [{"own": True, "patient": True}, {"retry": True}, {"uses_model": False}]


class AnyOrder(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.world = World(Serving(idle_seconds=5))
        self.holds = ()

    @initialize(capacity=st.integers(1, 2), by_name=st.booleans())
    def set_up(self, capacity, by_name):
        self.world.capacity = capacity
        if by_name:
            self.world.send(commands.Open())

    def some(self, numbers, pick):
        return numbers[pick % len(numbers)]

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

    @rule(
        message=st.sampled_from(
            [
                *(
                    commands.Measure(print, judge)
                    for judge in (None, lambda result: result == "spoiled", lambda result: result is FAULT)
                ),
                commands.CancelMeasuring(),
                facts.RivalCame(),
                *(facts.ElsewhereChanged(*each) for each in ((), (), (True, False), (False, True))),
            ]
        )
    )
    def measure(self, message):
        self.world.send(message)

    @rule(result=st.sampled_from(["rates", FAULT, "spoiled", None]))
    def measuring_goes_on(self, result):
        world, own = self.world, self.world.of(MEASURER)
        if own.timers:
            world.expire(Timer.IDLE, MEASURER)
        elif own.task and (result or own.cancelled):
            world.end(result, MEASURER)
        elif own.task:
            world.tell(facts.Progressed(Progress("Measuring")), MEASURER)

    @invariant()
    def measuring_gives_way_to_everything_and_is_never_forgotten(self):
        world, own = self.world, self.world.of(MEASURER)
        status, measuring = world.status, world.status.measuring
        assert (measuring.task, measuring.is_leaving) == (own.task, own.cancelled)
        is_in_the_way = world.at_work or status.holds or status.made_room or any(vars(measuring.elsewhere).values())
        assert not (measuring.is_running and is_in_the_way)
        assert not measuring.wanted or own.task or own.timers or is_in_the_way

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
    @rule(name=st.sampled_from(list(MODELS)), more=st.sampled_from(_MORE))
    def request_by_name(self, name, more):
        self.world.ask_for(name, **more)

    @precondition(lambda self: self.world.status.by_name)
    @rule(name=st.sampled_from(["model.gguf", "other"]))
    def request_for_the_usual_model(self, name):
        self.world.ask(model=MODELS[name])

    @rule(pick=_PICK, command=st.sampled_from([commands.Displace(), commands.Displace(False), commands.Choose()]))
    def command_for_one(self, pick, command):
        self.world.tell(command, self.some(list(self.world.state.runners), pick))

    @rule()
    def all_goes_well(self):
        self.world.settle()

    @rule(
        message=st.sampled_from(
            [
                *(Pressed(MadeRoom("game", whole), 2) for whole in (False, True)),
                *(RoomReturned(better) for better in (False, True)),
                commands.Sleep(),
                commands.Open(),
                commands.Open(binds=False),
            ]
        )
    )
    def share(self, message):
        self.world.send(message)

    @rule(holds=st.sampled_from([(), (), (USER_PAUSE,), (GAME,), (USER_PAUSE, GAME)]))
    def pause_or_resume(self, holds):
        self.holds = holds
        self.world.hold(*holds)

    @precondition(lambda self: self.world.at_work)
    @rule()
    def the_loop_has_a_fault(self):
        self.world.fault()

    @rule(pick=_PICK)
    def client_hangs_up(self, pick):
        if waiting := [ticket for runner in self.world.state.runners.values() for ticket in runner.waiting]:
            self.world.finish(self.some(waiting, pick))

    @precondition(lambda self: self.world.admitted)
    @rule(pick=_PICK)
    def request_ends(self, pick):
        self.world.finish(self.some(self.world.admitted, pick))

    @precondition(lambda self: self.world.at_work)
    @rule(pick=_PICK, steps=st.integers(1, 2))
    def load_goes_on(self, pick, steps):
        world = self.world
        if isinstance(world.of(number := self.some(world.at_work, pick)).task, commands.Load):
            world.tell(facts.Progressed(Progress("Working")), number)
            for _ in range(steps):
                world.advance(number)

    @precondition(lambda self: self.world.at_work)
    @rule(pick=_PICK, how=st.sampled_from(["well", "problem", "crash"]))
    def task_ends(self, pick, how):
        world = self.world
        own = world.of(number := self.some(world.at_work, pick))
        if how == "crash" and own.plan:
            world.crash(runner=number)
        elif how == "problem" or (isinstance(own.task, commands.Load) and not own.cancelled):
            world.end(FAULT, number)
        else:
            world.end(runner=number)

    @rule(pick=_PICK, timer=st.sampled_from(Timer))
    def time_passes(self, pick, timer):
        if timer in self.world.of(number := self.some(list(self.world.state.runners), pick)).timers:
            self.world.expire(timer, number)

    @invariant()
    def the_status_tells_the_truth(self):
        world = self.world
        assert [each.runner for each in world.status.runners if each.is_current] == [world.state.current]
        assert set(world.at_work) <= {each.runner for each in world.status.runners}
        assert world.status.role.writes
        for status in world.status.runners:
            own = world.of(status.runner)
            assert (status.address, status.made_room) == (world.bound, world.status.made_room)
            if status.address:
                assert status.address == Endpoint(f"port {status.serving.port}", status.serving.key)
            if status.state is State.READY:
                assert own.engine
                assert status.endpoint
            assert status.holds == self.holds, "only its own end ends a pause"
            assert not status.holds or status.state in (State.STOPPING, State.PAUSED, State.FAILED)
            assert world.state.runners[status.runner].task is own.task
            if status.state in (State.STOPPED, State.ASLEEP, State.PAUSED):
                assert not isinstance(own.task, commands.Load | commands.Tune) or own.cancelled
                assert not own.engine or world.port_is_taken or own.cancelled
            assert (status.problem is not None) == (status.state is State.FAILED)

    def teardown(self):
        """Left to itself, with every task ending as it should, all comes to rest and nobody is left waiting."""
        world = self.world
        world.hold()
        world.send(RoomReturned(better=False))
        world.send(facts.ElsewhereChanged())
        for _ in range(100):
            world.settle()
            timers = [(timer, n) for n in (*world.state.runners, MEASURER) for timer in world.of(n).timers]
            if world.admitted:
                world.finish(world.admitted[0])
            elif world.of(MEASURER).task:
                world.end("rates", MEASURER)
            elif timers:
                world.expire(*timers[0])
            else:
                break
        assert world.status.state in (State.READY, State.ASLEEP, State.STOPPED, State.FAILED, State.PAUSED)
        assert all(each.state is State.FAILED for each in world.status.others), "the other models leave when idle"
        assert not world.unanswered
        assert not world.status.measuring.wanted or world.status.state is State.READY
        world.send(commands.Measure(print))
        world.send(commands.Unload(closing=True))
        world.send(commands.Measure(print))
        assert not world.status.measuring.is_running
        world.send(commands.Load(REQUEST))
        for number in world.at_work:
            assert world.of(number).cancelled
            world.end(runner=number)
        assert (world.at_work, world.status.active) == ([], False)


def test_one_task_takes_memory_at_a_time_every_command_ends_and_every_request_is_answered_or_refused():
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
