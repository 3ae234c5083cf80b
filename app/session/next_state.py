"""The supervisor's state, and the small changes to it that all of its rules are made of."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Progress
from elbowroom.app.engine.loopback import Endpoint
from elbowroom.app.session import commands, effects
from elbowroom.app.session.commands import Task
from elbowroom.app.session.effects import Effect
from elbowroom.app.session.status import State, Status
from elbowroom.app.session.tickets import EngineInfo, Ticket

_LONGEST_DRAIN = 60.0  # seconds that a restart waits for other programs' answers


@dataclass
class SupervisorState:
    status: Status = field(default_factory=Status)
    task: Task | None = None  # holds the card
    unwanted: bool = False  # that task is to end, and no longer speaks for the status
    hurried: bool = False  # because another program needs the card
    cancelled: bool = False  # it has been told so
    queued: Task | None = None  # starts when the card is free
    put_off: commands.Load | None = None  # starts when the pause ends, or the room comes back
    outgrown: bool = False  # there is room for a better plan, as soon as no answer is open
    engine: Endpoint | None = None  # where requests go
    waiting: tuple[Ticket, ...] = ()
    answering: tuple[Ticket, ...] = ()
    overdue: bool = False  # the timer has expired
    failed_loads: int = 0  # since the last good one
    crashes: int = 0  # since the last answer or sleep
    has_failed: bool = False  # since the model was started or woken
    closed: bool = False


@dataclass
class NextState(SupervisorState):
    """The next state, while it is being worked out."""

    to_do: list[Effect] = field(default_factory=list)

    def begin(self, task: commands.Load | commands.Tune, files: frozenset[str] = frozenset()) -> None:
        old = self.status
        request = replace(task.request, goal=old.as_served(task.request.goal))
        is_same = old.request is not None and old.request.is_for_same_file(request)
        if self.engine:
            self.set_timer(0 if request.alias else _LONGEST_DRAIN)  # a load by name cuts nobody's answer short
        self.queue(replace(task, request=request))
        self.forget_failures()
        self.put_off = None
        self.change(
            state=State.PREPARING if isinstance(task, commands.Load) else State.TUNING,
            request=request,
            plan=old.plan if is_same else None,
            files=files or (old.files if is_same else frozenset({request.model})),
            info=EngineInfo(),
            progress=Progress("Letting other programs' answers finish") if self.is_draining() else None,
            before=task.before if isinstance(task, commands.Load) else None,
            holds=(),
            problem=None,
            tuning=None,
            recoveries=(),
            slept=False,
            stalled=False,
        )

    def same_again(self) -> commands.Load | None:
        """The load that brings the model back as clients know it."""
        if not (request := self.status.request):
            return None
        plan, task = self.status.plan, self.task
        began_aside = isinstance(task, commands.Load) and task.room and not task.promised and not self.status.made_room
        is_as_planned = plan and plan.situation.goal == request.goal and not began_aside
        return commands.Load(
            request,
            self.status.opened,
            unasked=True,
            promised=plan.settings.context if plan and is_as_planned else None,
        )

    def reload(self, load: commands.Load, stage: str) -> None:
        self.queue(load)
        self.change(slept=self.status.slept or load.unasked)
        self.show(State.PREPARING, Progress(stage))

    def queue(self, task: Task | None) -> None:
        """Put `task` in the place of whatever runs or waits."""
        if isinstance(self.queued, commands.DryRun):
            self.to_do.append(effects.Reply(self.queued, None))
        self.queued = task
        self.engine, self.unwanted = None, self.task is not None

    def come_to_rest(self) -> None:
        """For when nothing is queued."""
        if isinstance(self.task, commands.Load | commands.Tune):
            self.show(State.STOPPING)
        else:
            self.show(State.PAUSED if self.status.holds else State.ASLEEP if self.status.slept else State.STOPPED)

    def is_draining(self) -> bool:
        """Whether a task that is to end still lets answers finish."""
        if self.overdue or self.cancelled:
            return False
        if self.hurried:
            return any(ticket.uses_model for ticket in self.answering)
        others = any(not ticket.own for ticket in self.answering)
        return others and isinstance(self.queued, commands.Load | commands.Tune)

    def refuse(self, tickets: Sequence[Ticket]) -> None:
        self.to_do += [effects.Reply(ticket, self.status.unavailable()) for ticket in tickets]
        self.waiting = tuple(ticket for ticket in self.waiting if ticket not in tickets)

    def forget_failures(self) -> None:
        self.failed_loads, self.crashes, self.has_failed = 0, 0, False

    def set_timer(self, seconds: float) -> None:
        self.overdue = False
        self.to_do.append(effects.SetTimer(seconds))

    def show(self, state: State, progress: Progress | None = None, problem: Problem | None = None) -> None:
        self.change(state=state, progress=progress, problem=problem)

    def change(self, **changes: Any) -> None:
        if any(getattr(self.status, name) is not value for name, value in changes.items()):
            self.status = replace(self.status, **changes)
