"""Defines a runner's state, and the small changes to it that all of its rules are made of.

A runner looks after one model: its engines, one after another, and the requests that wait for them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Progress
from elbowroom.app.engine.loopback import Endpoint
from elbowroom.app.planning.request import LoadOrigin, LoadRequest
from elbowroom.app.session import commands, effects
from elbowroom.app.session.commands import Task
from elbowroom.app.session.effects import Effect, Timer
from elbowroom.app.session.status import State, Status
from elbowroom.app.session.tickets import EngineInfo, Ticket

_LONGEST_DRAIN = 60.0  # seconds that the user's restart waits for other programs' answers


class Tenure(Enum):
    """Says how much longer an engine may keep the card. It only ever moves down this list, except from IDLE."""

    WANTED = auto()
    IDLE = auto()  # its time without a request is up, so it sleeps as soon as nobody looks at it
    OUTGROWN = auto()  # a better plan would fit, so it finishes its answers and takes no more
    DISPLACED = auto()  # another model needs its memory, so it finishes its answers and takes no more
    DRAINING = auto()  # another task waits, and other programs' answers may finish first
    YIELDING = auto()  # another program needs the card, and answers get only a moment
    ENDING = auto()  # it has been told to end

    @property
    def is_wanted(self) -> bool:
        """Tell whether the engine is still wanted, so that the status is about it."""
        return self in (Tenure.WANTED, Tenure.IDLE, Tenure.OUTGROWN, Tenure.DISPLACED)


@dataclass(frozen=True)
class EngineRecord:
    """Records one task that holds the card, and the engine that it runs."""

    task: Task
    tenure: Tenure = Tenure.WANTED
    endpoint: Endpoint | None = None  # once the engine is ready
    answering: tuple[Ticket, ...] = ()

    @property
    def is_busy(self) -> bool:
        return any(ticket.uses_model for ticket in self.answering)


@dataclass(frozen=True)
class Failures:
    """Counts what has gone wrong since the model was started or woken."""

    loads: int = 0  # This many loads have failed since the last good one.
    crashes: int = 0  # The engine has crashed this often since the last answer.
    is_first: bool = True

    @property
    def retries(self) -> int:
        return self.loads + self.crashes


@dataclass
class RunnerState:
    status: Status = field(default_factory=Status)
    engine: EngineRecord | None = None
    queued: Task | None = None  # it starts when the card is free
    # It starts when the pause ends, or when the program that we made room for gives the card back.
    put_off: commands.Load | commands.Tune | None = None
    waiting: tuple[Ticket, ...] = ()
    failures: Failures = field(default_factory=Failures)
    closed: bool = False
    # These are on the scheduler's clock: its last request, and its last conversation or start by the user.
    used: int = 0
    chosen: int = 0

    @property
    def is_loaded(self) -> bool:
        """Tell whether an engine has been ready, and has not ended yet."""
        return self.engine is not None and self.engine.endpoint is not None

    @property
    def is_at_rest(self) -> bool:
        return not self.engine and not self.queued and not self.waiting

    @property
    def task(self) -> Task | None:
        return self.engine.task if self.engine else None

    @property
    def next_task(self) -> Task | None:
        """Return the task that will have the card, once all that is to end has ended."""
        return self.queued or (self.engine.task if self.engine and self.engine.tenure.is_wanted else None)

    @property
    def endpoint(self) -> Endpoint | None:
        """Return where requests go, if an engine takes any."""
        return self.engine.endpoint if self.engine and self.engine.tenure.is_wanted else None

    @property
    def answering(self) -> tuple[Ticket, ...]:
        return self.engine.answering if self.engine else ()


@dataclass
class NextState(RunnerState):
    """Holds the next state while it is being worked out, and the effects that go with it."""

    to_do: list[Effect] = field(default_factory=list)

    def begin(self, task: commands.Load | commands.Tune, files: frozenset[str] = frozenset()) -> None:
        """Make this the task that is wanted. During a pause it is put off."""
        old = self.status
        task = replace(task, request=(request := self.as_served(task.request)))
        is_same = old.request is not None and old.request.is_for_same_file(request)
        self.failures, self.put_off = Failures(), task if old.holds else None
        self.change(
            request=request,
            plan=old.plan if is_same else None,
            files=files or (old.files if is_same else frozenset({request.model})),
            info=EngineInfo(),
            before=task.before if isinstance(task, commands.Load) else None,
            tuning=None,
            recoveries=(),
            slept=False,
            stalled=False,
            keep_seconds=None,
        )
        if not old.holds:
            self.queue(task)
            progress = Progress("Letting other programs' answers finish") if self.may_finish_answers() else None
            self.show(State.PREPARING if isinstance(task, commands.Load) else State.TUNING, progress)

    def as_served(self, request: LoadRequest) -> LoadRequest:
        return replace(request, goal=self.status.as_served(request.goal)) if request.role.writes else request

    def same_again(self) -> commands.Load | None:
        """Return the load that brings the model back as clients know it."""
        if not (request := self.status.request):
            return None
        plan, task = self.status.plan, self.task
        began_aside = isinstance(task, commands.Load) and task.room and not task.promised and not self.status.made_room
        is_as_planned = plan and plan.situation.goal == request.goal and not began_aside
        promised = plan.settings.context if plan and is_as_planned else None
        return commands.Load(request, self.status.opened, is_return=True, promised=promised)

    def reload(self, load: commands.Load, stage: str) -> None:
        self.queue(load)
        self.change(slept=self.status.slept or load.is_unattended)
        self.show(State.PREPARING, Progress(stage))

    def queue(self, task: Task | None) -> None:
        """Put `task` in the place of whatever runs or waits."""
        if isinstance(self.queued, commands.DryRun):
            self.to_do.append(effects.Reply(self.queued, None))
        self.queued = task
        if self.engine and self.engine.tenure.is_wanted:
            self.note(tenure=Tenure.DRAINING)
        if self.engine and self.engine.tenure is Tenure.DRAINING:
            # Only the user may cut another program's answer short.
            is_users = isinstance(task, commands.Load | commands.Tune) and task.request.origin is LoadOrigin.USER
            self.set_timer(Timer.DRAIN, _LONGEST_DRAIN if is_users else math.inf)

    def come_to_rest(self) -> None:
        """Show the state that is left when nothing is queued."""
        if isinstance(self.task, commands.Load | commands.Tune):
            self.show(State.STOPPING)
        else:
            self.show(State.PAUSED if self.status.holds else State.ASLEEP if self.status.slept else State.STOPPED)

    def may_finish_answers(self) -> bool:
        """Tell whether an engine that is to end still has answers that it should finish."""
        if self.engine and self.engine.tenure is Tenure.YIELDING:
            return self.engine.is_busy
        is_draining = self.engine is not None and self.engine.tenure is Tenure.DRAINING
        has_others = any(not ticket.own for ticket in self.answering)
        return is_draining and has_others and isinstance(self.queued, commands.Load | commands.Tune)

    def end_engine(self) -> None:
        assert self.engine
        reason = self.status.why_recalled() if self.engine.tenure is Tenure.YIELDING else None
        self.to_do.append(effects.Cancel(self.answering, reason))
        self.note(tenure=Tenure.ENDING)

    def refuse(self, tickets: Sequence[Ticket]) -> None:
        self.to_do += [effects.Reply(ticket, self.status.unavailable()) for ticket in tickets]
        self.waiting = tuple(ticket for ticket in self.waiting if ticket not in tickets)

    def set_timer(self, timer: Timer, seconds: float) -> None:
        self.to_do.append(effects.SetTimer(timer, seconds))

    def restart_idle_timer(self) -> None:
        if self.engine and self.engine.tenure is Tenure.IDLE:
            self.note(tenure=Tenure.WANTED)
        self.set_timer(Timer.IDLE, self.status.idle_seconds)

    def note(self, **changes: Any) -> None:
        """Change the engine's record."""
        assert self.engine
        self.engine = replace(self.engine, **changes)

    def show(self, state: State, progress: Progress | None = None, problem: Problem | None = None) -> None:
        self.change(state=state, progress=progress, problem=problem)

    def change(self, **changes: Any) -> None:
        """Change the status. It stays the same object if nothing differs, and is then not published again."""
        if any(getattr(self.status, name) is not value for name, value in changes.items()):
            self.status = replace(self.status, **changes)
