"""What the supervisor is told has happened, by its task, its gateway, its timer or its watch on the cards."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Progress
from elbowroom.app.engine.loopback import Endpoint
from elbowroom.app.planning.plan import Plan
from elbowroom.app.session.loading.recovery import EngineFailure, Recovery
from elbowroom.app.session.room.watch import Pressed, RoomReturned
from elbowroom.app.session.tickets import EngineInfo, Ticket

if TYPE_CHECKING:
    from elbowroom.app.measuring.result import TuningResult


@dataclass(frozen=True)
class Progressed:
    progress: Progress


@dataclass(frozen=True)
class Planned:
    plan: Plan
    recovery: Recovery | None = None
    file: str = ""  # its real path


@dataclass(frozen=True)
class EngineReady:
    endpoint: Endpoint
    info: EngineInfo = field(default_factory=EngineInfo)


@dataclass(frozen=True)
class Stalled:
    stalled: bool


@dataclass(frozen=True)
class TaskEnded:
    """A task's last fact: it has left the card."""

    result: "EngineFailure | TuningResult | Plan | Problem | None" = None  # None where it was cancelled


@dataclass(frozen=True)
class RequestArrived:
    ticket: Ticket


@dataclass(frozen=True)
class RequestEnded:
    ticket: Ticket


class TimerExpired:
    pass


@dataclass(frozen=True)
class Bound:
    address: Endpoint | Problem
    note: str = ""


TaskNews = Progressed | Planned | EngineReady | Stalled
Fact = TaskNews | TaskEnded | RequestArrived | RequestEnded | TimerExpired | Bound | Pressed | RoomReturned
