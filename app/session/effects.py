"""What a transition asks the supervisor's loop to carry out."""

from dataclasses import dataclass

from elbowroom.app.session.address import Serving
from elbowroom.app.session.commands import DryRun, Task
from elbowroom.app.session.tickets import Ticket, Unavailable


@dataclass(frozen=True)
class Start:
    task: Task


@dataclass(frozen=True)
class Cancel:
    """End the task that runs, and take its open requests from its engine, which cannot save a busy slot."""

    answering: tuple[Ticket, ...] = ()
    reason: Unavailable | None = None  # where that is to give the GPU away


@dataclass(frozen=True)
class Hurry:
    """The engine must be off the card within this time, whether or not its slots are saved."""

    seconds: float


@dataclass(frozen=True)
class Reply:
    to: Ticket | DryRun
    result: object  # an exception is raised at whoever waits


@dataclass(frozen=True)
class SetTimer:
    """There is one timer. A new time replaces the old one, and 0 stops it."""

    seconds: float


@dataclass(frozen=True)
class Bind:
    """Open the address anew. Bound follows before any other message."""

    serving: Serving


Effect = Start | Cancel | Hurry | Reply | SetTimer | Bind
