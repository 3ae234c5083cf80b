"""A pretended world for the supervisor's rules to act on."""

from copy import copy
from dataclasses import replace
from itertools import count

from elbowroom.app.common.errors import Problem
from elbowroom.app.diagnosis.engine_exit import EngineExit
from elbowroom.app.diagnosis.finding import Cause
from elbowroom.app.engine.loopback import Endpoint
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.picks.shortlist import catalog_entries
from elbowroom.app.planning.request import LoadRequest
from elbowroom.app.session import effects, facts
from elbowroom.app.session.address import Serving
from elbowroom.app.session.effects import Timer
from elbowroom.app.session.loading.recovery import EngineFailure, Recovery
from elbowroom.app.session.pauses import Hold
from elbowroom.app.session.state import SupervisorState
from elbowroom.app.session.status import State, Status
from elbowroom.app.session.tickets import ServedModel, Ticket
from elbowroom.app.session.transitions import after_fault, transition
from tests.support.machines import reference_desktop

PLAN = catalog_entries(Situation(reference_desktop()))[0].plan
REQUEST = LoadRequest("model.gguf")
FAULT = Problem("It broke.", "Mend it.")


MODELS = {name: ServedModel(name, LoadRequest(name), frozenset({name}), 4096) for name in ("model.gguf", "other")}
GAME = Hold("game")


class World:
    """Carries the effects out on pretended tasks, which act as the real ones may."""

    def __init__(self, serving=None):
        self.state = SupervisorState(Status(serving=serving or Serving()))
        self.task = self.engine = self.bound = self.loaded = None
        self.cancelled = self.planned = self.port_is_taken = False
        self.timers, self.starts, self.numbers = {}, [], count()
        self.unanswered, self.admitted, self.replies = set(), [], {}

    @property
    def status(self):
        return self.state.status

    def send(self, message):
        before = copy(old := self.state)
        self.state, to_do = transition(old, message)
        assert vars(old) == vars(before), "the function changed its argument"
        for effect in to_do:
            self.carry_out(effect)

    def carry_out(self, effect):
        match effect:
            case effects.Start(task):
                assert self.task is None, "two tasks hold the card"
                assert not self.state.closed
                assert not self.status.holds
                self.task, self.cancelled, self.planned = task, False, False
                self.starts.append(task)
            case effects.Cancel(answering):
                assert self.task
                assert not self.cancelled
                assert set(answering) <= set(self.admitted)
                self.cancelled = True
            case effects.Reply(to, result):
                self.unanswered.remove(to)  # and so never twice
                self.replies[to] = result
                if isinstance(result, Endpoint):
                    assert result == self.engine != to.avoid
                    assert not self.cancelled
                    assert not (to.named and to.model.request.model != self.loaded), "it got another model"
                    self.admitted.append(to)
            case effects.SetTimer(timer, seconds):
                self.timers = {name: left for name, left in (self.timers | {timer: seconds}).items() if left}
            case effects.Bind(serving):
                self.bound = None if self.port_is_taken else Endpoint(f"port {serving.port}", serving.key)
                self.send(facts.Bound(self.bound or FAULT))

    def ask(self, **how):
        self.unanswered.add(ticket := Ticket(**how))
        self.send(facts.RequestArrived(ticket))
        return ticket

    def finish(self, ticket):
        self.unanswered.discard(ticket)
        self.admitted = [each for each in self.admitted if each is not ticket]
        self.send(facts.RequestEnded(ticket))

    def advance(self):
        """The load's next good step."""
        if not self.planned:
            self.planned = True
            self.loaded = self.task.request.model
            recovery = Recovery(Cause.GPU_OUT_OF_MEMORY, "Again.") if self.task.failure else None
            self.send(
                facts.Planned(replace(PLAN, model=replace(PLAN.model, reference=self.loaded)), recovery, self.loaded)
            )
        elif not self.engine:
            self.engine = Endpoint("engine", str(next(self.numbers)))
            self.send(facts.EngineReady(self.engine))

    def ready(self):
        self.advance()
        self.advance()

    def end(self, result=None):
        self.task = self.engine = None
        self.send(facts.TaskEnded(result))

    def crash(self, answered=False):
        self.end(EngineFailure(PLAN, EngineExit(FAULT), answered))

    def expire(self, timer):
        self.timers.pop(timer, None)
        self.send(facts.TimerExpired(timer))

    def hold(self, *holds):
        self.send(facts.PausesChanged(holds))

    def fault(self):
        """As the supervisor's loop deals with an error of its own."""
        self.state = after_fault(self.state, FAULT, task_has_ended=False)
        self.cancelled, self.unanswered = True, {self.task} & self.unanswered

    def sleep(self):
        self.expire(Timer.IDLE)
        self.end()
        assert self.status.state is State.ASLEEP
