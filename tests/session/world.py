"""A pretended world for the supervisor's rules to act on."""

import math
from dataclasses import dataclass, field, replace
from itertools import count

from elbowroom.app.common.errors import Problem
from elbowroom.app.diagnosis.engine_exit import EngineExit
from elbowroom.app.diagnosis.finding import Cause
from elbowroom.app.engine.loopback import Endpoint
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.picks.shortlist import catalog_entries
from elbowroom.app.planning.request import LoadRequest
from elbowroom.app.session import commands, effects, facts
from elbowroom.app.session.address import Serving
from elbowroom.app.session.effects import Timer
from elbowroom.app.session.loading.recovery import EngineFailure, Recovery
from elbowroom.app.session.measuring import MEASURER
from elbowroom.app.session.pauses import Hold
from elbowroom.app.session.scheduler import ForRunner, SchedulerState, after_fault, schedule
from elbowroom.app.session.state import RunnerState
from elbowroom.app.session.status import State, Status
from elbowroom.app.session.tickets import ServedModel, Ticket
from tests.support.machines import reference_desktop

PLAN = catalog_entries(Situation(reference_desktop()))[0].plan
REQUEST = LoadRequest("model.gguf")
FAULT = Problem("It broke.", "Mend it.")
ROLES = {"model.gguf": ModelRole.CHAT, "other": ModelRole.CHAT, "third": ModelRole.CHAT, "embed": ModelRole.EMBEDDING}
ROLES |= {"coder": ModelRole.AUTOCOMPLETE}
MODELS = {
    name: ServedModel(name, LoadRequest(name, role=role), frozenset({name}), 4096) for name, role in ROLES.items()
}
GAME = Hold("game")


@dataclass
class Pretended:
    """One runner's task, which acts as a real one may."""

    task: object = None
    engine: Endpoint | None = None
    plan: object = None
    cancelled: bool = False
    waits_for_turn: bool = False
    has_turn: bool = False
    timers: dict = field(default_factory=dict)


class World:
    """Carries the effects out. Its memory holds `capacity` chat models. A runner that is not named is the current."""

    def __init__(self, serving=None, capacity=1):
        status = Status(serving=serving or Serving())
        self.state, self.capacity = SchedulerState({0: RunnerState(status)}, status=status), capacity
        self.bound, self.port_is_taken = None, False
        self.pretended, self.starts, self.numbers = {}, [], count()
        self.unanswered, self.admitted, self.replies = set(), [], {}

    def __getattr__(self, name):
        return getattr(self.of(), name)

    def of(self, runner=None):
        return self.pretended.setdefault(self.number(runner), Pretended())

    def number(self, runner):
        """`runner` is a number, or a model's name."""
        if isinstance(runner, str):
            return next(each.runner for each in self.status.runners if runner in each.files)
        return self.state.current if runner is None else runner

    @property
    def status(self):
        return self.state.status

    @property
    def at_work(self):
        return [number for number, each in self.pretended.items() if each.task and number != MEASURER]

    @property
    def loaded(self):
        return {each.plan.model.reference for each in self.pretended.values() if each.engine}

    def send(self, message):
        before = {name: dict(value) if isinstance(value, dict) else value for name, value in vars(self.state).items()}
        old, (self.state, to_do) = self.state, schedule(self.state, message)
        assert vars(old) == before, "the function changed its argument"
        for number, effect in to_do:
            self.carry_out(self.of(number), effect)

    def tell(self, fact, runner=None):
        self.send(ForRunner(self.number(runner), fact))

    def carry_out(self, own, effect):
        match effect:
            case effects.Start(task):
                assert own.task is None, "a runner has two tasks"
                assert not any(each.closed for each in self.state.runners.values())
                assert not self.status.holds
                vars(own).update(vars(Pretended(task, timers=own.timers)))
                self.starts.append(task)
            case effects.Proceed():
                assert own.waits_for_turn
                assert not any(each.has_turn for each in self.pretended.values() if each is not own), "two take memory"
                own.waits_for_turn, own.has_turn = False, True
            case effects.Cancel(answering):
                assert own.task
                assert not own.cancelled
                assert set(answering) <= set(self.admitted)
                own.cancelled = True
            case effects.Reply(to, result):
                self.unanswered.remove(to)  # and so never twice
                self.replies[to] = result
                if isinstance(result, Endpoint):
                    assert result == own.engine != to.avoid
                    assert not own.cancelled
                    assert not (to.named and to.model.id != own.plan.model.reference), "it got another model"
                    assert not to.projector or own.plan.situation.goal.vision
                    self.admitted.append(to)
            case effects.SetTimer(timer, seconds):
                own.timers = {name: left for name, left in (own.timers | {timer: seconds}).items() if left < math.inf}
            case effects.Bind(serving):
                self.bound = None if self.port_is_taken else Endpoint(f"port {serving.port}", serving.key)
                self.send(facts.Bound(self.bound or FAULT))

    def ask(self, **how):
        self.unanswered.add(ticket := Ticket(**how))
        self.send(facts.RequestArrived(ticket))
        return ticket

    def ask_for(self, name, **how):
        return self.ask(model=MODELS[name], named=True, **{"is_chat": ROLES[name].writes} | how)

    def finish(self, ticket):
        self.unanswered.discard(ticket)
        self.admitted = [each for each in self.admitted if each is not ticket]
        self.send(facts.RequestEnded(ticket))

    def advance(self, runner=None):
        """The load's next good step, if it can take one."""
        own = self.of(number := self.number(runner))
        if own.plan and not own.engine:
            own.engine, own.has_turn = Endpoint("engine", str(next(self.numbers))), False
            self.tell(facts.EngineReady(own.engine), number)
        elif not own.plan and self._take_turn(own, number):
            request = own.task.request
            variant = replace(PLAN.variant, shape=replace(PLAN.variant.shape, role=request.role))
            model, situation = replace(PLAN.model, reference=request.model), replace(PLAN.situation, goal=request.goal)
            own.plan = replace(PLAN, model=model, variant=variant, situation=situation)
            recovery = Recovery(Cause.GPU_OUT_OF_MEMORY, "Again.") if own.task.failure else None
            self.tell(facts.Planned(own.plan, recovery, request.model), number)

    def _take_turn(self, own, number):
        for _ in range(5):
            if own.waits_for_turn:
                return False
            others = {n: self.of(n).plan for n in self.state.by_use if self.of(n).engine}
            twins = [n for n, plan in others.items() if plan.model.reference == own.task.request.model]
            writers = [n for n, plan in others.items() if plan.variant.shape.role.writes and n not in twins]
            leaving = twins + (writers[self.capacity - 1 :] if own.task.request.role.writes else [])
            if own.has_turn and not leaving:
                return True
            had_turn, own.has_turn, own.waits_for_turn = own.has_turn, False, True
            self.tell(facts.TurnWanted(frozenset(leaving if had_turn else ())), number)
        raise AssertionError("it was let go on before those in its way had left")

    def ready(self, runner=None):
        number = self.number(runner)
        self.advance(number)
        self.advance(number)

    def end(self, result=None, runner=None):
        own = self.of(number := self.number(runner))
        vars(own).update(vars(Pretended(timers=own.timers)))
        self.tell(facts.TaskEnded(result), number)

    def crash(self, answered=False, runner=None):
        self.end(EngineFailure(PLAN, EngineExit(FAULT), answered), runner)

    def expire(self, timer, runner=None):
        self.of(runner).timers.pop(timer, None)
        self.tell(facts.TimerExpired(timer), runner)

    def hold(self, *holds):
        self.send(facts.PausesChanged(holds))

    def fault(self):
        """As the supervisor's loop deals with an error of its own."""
        self.state = after_fault(self.state, FAULT, None)
        for own in self.pretended.values():
            own.cancelled = own.task is not None
        self.unanswered = {each for each in self.unanswered if any(each is self.of(n).task for n in self.at_work)}

    def sleep(self):
        self.expire(Timer.IDLE)
        self.end()
        assert self.status.state is State.ASLEEP

    def settle(self):
        """Let every task go on as it should, until only the open answers could change anything."""
        for _ in range(20):
            for number in self.at_work:
                own = self.of(number)
                if own.task and (own.cancelled or not isinstance(own.task, commands.Load)):
                    self.end(runner=number)
                elif own.task:
                    self.advance(number)
