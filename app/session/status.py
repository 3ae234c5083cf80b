"""Defines what the supervisor publishes about itself.

Each runner has a Status. The one that is published is the current model's, with the rest as its `others`.
"""

import math
from dataclasses import dataclass, field, replace
from enum import StrEnum

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Progress
from elbowroom.app.common.units import duration_text
from elbowroom.app.diagnosis.speeds import Before
from elbowroom.app.engine.loopback import Endpoint
from elbowroom.app.engine.reading import Reading
from elbowroom.app.models.model import Model
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.planning.inputs.goal import Goal
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.request import LoadRequest
from elbowroom.app.planning.search.after_oom import MOST_RETRIES
from elbowroom.app.session.address import Serving
from elbowroom.app.session.loading.recovery import PinnedTooHigh, Recovery
from elbowroom.app.session.measuring import NOT_MEASURING, Measuring
from elbowroom.app.session.monitoring.health import STALLED
from elbowroom.app.session.pauses import Hold
from elbowroom.app.session.room.policy import MadeRoom
from elbowroom.app.session.tickets import EngineInfo, Unavailable

_RELOAD_SECONDS = 10
_OTHERS_IDLE_SECONDS = 300  # A model that is not the current one leaves after this long without a request.


class State(StrEnum):
    STOPPED = "stopped"
    PREPARING = "preparing"  # installing, downloading, converting or planning again
    LOADING = "loading"
    READY = "ready"
    ASLEEP = "asleep"  # it has given its memory back, and a request wakes it
    PAUSED = "paused"  # it has given its memory back, and requests are refused
    TUNING = "tuning"
    STOPPING = "stopping"
    FAILED = "failed"


@dataclass(frozen=True)
class Status:
    state: State = State.STOPPED
    request: LoadRequest | None = None  # once planned, it names the file that was chosen
    plan: Plan | None = None
    progress: Progress | None = None
    problem: Problem | None = None
    serving: Serving = field(default_factory=Serving)
    address: Endpoint | None = None  # kept through every load
    address_note: str = ""  # This says why the address is not the one that was asked for.
    tuning: object = None  # how the latest tuning ended: with its result, or with a Problem
    recoveries: tuple[Recovery, ...] = ()
    before: Before | None = None
    engines: int = 0  # This many engines, of any model, had been ready when its own last was.
    slept: bool = False  # The model has slept since the user started it.
    stalled: bool = False  # the engine has work, and shows no sign of doing it
    by_name: bool = False  # a request loads the model that it names
    files: frozenset[str] = frozenset()  # what the model was asked for as, and its real paths
    info: EngineInfo = field(default_factory=EngineInfo)
    holds: tuple[Hold, ...] = ()  # it is paused while there is any
    made_room: MadeRoom | None = None
    runner: int = 0  # its runner's number
    is_current: bool = True  # It is the chat model that was used last.
    keep_seconds: float | None = None  # The last request has asked for this idle time.
    others: tuple["Status", ...] = ()
    measuring: Measuring = NOT_MEASURING  # Like `others`, only the published status has it.

    @property
    def runners(self) -> tuple["Status", ...]:
        return (self, *self.others)

    @property
    def loaded(self) -> list["Status"]:
        """Return the status of each model that holds memory, or is taking it."""
        return [each for each in self.runners if each.state in (State.LOADING, State.READY) and each.plan]

    @property
    def plans_in_use(self) -> list[Plan]:
        return [plan for each in self.runners if (plan := each.running)]

    def of(self, files: frozenset[str]) -> "Status":
        """Return the status of the model with these files, or the current one's if it has no runner."""
        return next((each for each in self.runners if not each.files.isdisjoint(files)), self)

    @property
    def role(self) -> ModelRole:
        return self.request.role if self.request else ModelRole.CHAT

    @property
    def idle_seconds(self) -> float:
        """Return how long the model stays without a request. The time may be infinite."""
        if self.keep_seconds is not None:
            return self.keep_seconds
        return min(self.serving.idle_seconds or math.inf, math.inf if self.is_current else _OTHERS_IDLE_SECONDS)

    @property
    def active(self) -> bool:
        return self.state in (State.PREPARING, State.LOADING, State.READY, State.ASLEEP, State.TUNING)

    @property
    def any_active(self) -> bool:
        return any(each.active for each in self.runners)

    @property
    def wakes(self) -> bool:
        """Tell whether a request loads the model. A server that has slept is meant to stay, even after a failure."""
        if self.state in (State.STOPPED, State.FAILED):
            return (self.by_name or self.slept or not self.is_current) and not self.holds
        return self.state is State.ASLEEP

    @property
    def is_trial(self) -> bool:
        return self.request is not None and self.request.is_trial

    @property
    def is_tuning(self) -> bool:
        return self.state is State.TUNING

    @property
    def wants_card(self) -> bool:
        """Tell whether an engine is on the card, or on its way there."""
        return self.state in (State.PREPARING, State.LOADING, State.READY, State.TUNING)

    @property
    def room_line(self) -> str:
        """Say in one line whom the GPU has been given to."""
        if self.holds:
            programs = [hold.program for hold in self.holds if hold.program]
            return (
                f"Paused while {programs[0]} runs." if len(programs) == len(self.holds) else "Paused. The GPU is free."
            )
        return self.made_room.sentence if self.made_room else ""

    @property
    def endpoint(self) -> Endpoint | None:
        """Return the address, while a question may be sent to it."""
        return self.address if self.state is State.READY or self.wakes else None

    @property
    def running(self) -> Plan | None:
        """Return the plan whose files are in use, or will be at the next wake."""
        return None if self.state in (State.STOPPED, State.FAILED) else self.plan

    @property
    def opened(self) -> Model | None:
        """Return the request's model, once it has been planned."""
        return self.plan.model if self.plan else None

    @property
    def model_name(self) -> str:
        return self.plan.model.name if self.plan else (self.request and self.request.name) or ""

    def as_served(self, goal: Goal) -> Goal:
        """Pin the number of requests at once that serving asks for. 0 leaves the goal as it is, and 1 needs no pin."""
        slots = self.serving.parallel
        return replace(goal, pins=replace(goal.pins, parallel=slots if slots > 1 else None)) if slots else goal

    def unavailable(self) -> Unavailable:
        """Return what a client is told when its request is refused."""
        if self.holds:
            programs = [hold.program for hold in self.holds if hold.program]
            what = f"Elbowroom is paused, to leave the GPU to {programs[0] if programs else 'other programs'}."
            return Unavailable(what, "Press Resume in Elbowroom, or run `elbowroom resume`.")
        if self.state is State.TUNING:
            progress = self.progress
            left = progress.total - progress.done if progress and progress.total and progress.unit == "seconds" else 60
            seconds = left + _RELOAD_SECONDS
            return Unavailable("The model is being tuned.", f"Try again in {duration_text(seconds)}.", seconds)
        if self.problem:
            return Unavailable(f"The model failed. {self.problem.what}", self.problem.next_step)
        by_name = ", or name one that /v1/models lists" if self.by_name else ""
        return Unavailable("No model is ready.", f"Start one in Elbowroom{by_name}.")

    def why_recalled(self) -> Unavailable:
        """Return what a client is told when its answer is cut short to give the GPU away."""
        if self.holds:
            return self.unavailable()
        program = (self.made_room or MadeRoom(None)).name
        return Unavailable(f"Elbowroom stopped this answer to make room on the GPU for {program}.", "Send it again.")

    def change(self, reading: Reading | None) -> str:
        """Say what recoveries or a fix have changed, if anything, and whether the engine seems stuck."""
        lines = [recovery.change for recovery in self.recoveries[-MOST_RETRIES:]]
        if self.before and self.plan and self.state is State.READY:
            lines.append(self.before.beside(self.plan, reading))
        if self.stalled and self.active:
            lines.append(STALLED)
        return "\n".join(lines)

    @property
    def offer(self) -> Plan | None:
        """Return the plan that would start, where only a pinned setting stands in the way."""
        return self.problem.offer if isinstance(self.problem, PinnedTooHigh) else None
