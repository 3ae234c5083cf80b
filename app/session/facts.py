"""Defines what the supervisor is told by its task, its gateway, its timers, the pauses or its watch on the cards."""

from dataclasses import dataclass, field

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Progress
from elbowroom.app.engine.loopback import Endpoint
from elbowroom.app.planning.plan import Plan
from elbowroom.app.session.effects import Timer
from elbowroom.app.session.loading.recovery import Recovery
from elbowroom.app.session.pauses import Hold
from elbowroom.app.session.room.watch import Pressed, RoomReturned
from elbowroom.app.session.tickets import EngineInfo, Ticket


@dataclass(frozen=True)
class Progressed:
    progress: Progress


@dataclass(frozen=True)
class TurnWanted:
    """Says that a task has its files, and waits for its turn to take memory."""

    without: frozenset[int] | None = frozenset()  # These runners must leave first. None stands for all the others.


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
    """Says that a task has left the card. It is the task's last fact."""

    result: object = None  # an EngineFailure, a Problem, what the task was for, or None where it was cancelled


@dataclass(frozen=True)
class RequestArrived:
    ticket: Ticket


@dataclass(frozen=True)
class RequestEnded:
    ticket: Ticket


@dataclass(frozen=True)
class TimerExpired:
    timer: Timer


@dataclass(frozen=True)
class PausesChanged:
    holds: tuple[Hold, ...]


@dataclass(frozen=True)
class ElsewhereChanged:
    """Says what the other Elbowrooms of this home are doing."""

    has_model: bool = False
    measures: bool = False


class RivalCame:
    """Says that a program which nobody foresaw is taking the card's memory during the measuring."""


@dataclass(frozen=True)
class Bound:
    address: Endpoint | Problem
    note: str = ""


TaskNews = Progressed | Planned | EngineReady | Stalled
TaskFact = TaskNews | TurnWanted | TaskEnded
MeasuringFact = ElsewhereChanged | RivalCame
Fact = (
    TaskFact
    | MeasuringFact
    | RequestArrived
    | RequestEnded
    | TimerExpired
    | PausesChanged
    | Bound
    | Pressed
    | RoomReturned
)
