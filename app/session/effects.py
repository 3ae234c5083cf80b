"""Defines what a transition asks the supervisor's loop to carry out."""

from dataclasses import dataclass
from enum import Enum, auto

from elbowroom.app.session.address import Serving
from elbowroom.app.session.commands import DryRun, Measure, Task
from elbowroom.app.session.tickets import Ticket, Unavailable


@dataclass(frozen=True)
class Start:
    task: Task | Measure


class Proceed:
    """The task has its turn, and may plan for the memory that is free."""


@dataclass(frozen=True)
class Cancel:
    """End the task that runs, and take its open requests from its engine, which cannot save a busy slot."""

    answering: tuple[Ticket, ...] = ()
    reason: Unavailable | None = None  # This is set if the task ends in order to give the GPU away.


@dataclass(frozen=True)
class Hurry:
    """The engine must be off the card within this time, whether or not its slots are saved."""

    seconds: float


@dataclass(frozen=True)
class Reply:
    to: Ticket | DryRun
    result: object  # an exception is raised at whoever waits


class Timer(Enum):
    IDLE = auto()  # When it expires, an engine without requests gives its memory back, or the measuring starts again.
    DRAIN = auto()  # When it expires, the user's restart stops waiting for other programs' answers.
    GRACE = auto()  # until answers are cut short for a program that needs the card
    AWAY = auto()  # until a model that has made room would have slept anyway, and so does not come back by itself


@dataclass(frozen=True)
class SetTimer:
    """A new time replaces that timer's old one, and an infinite one stops it."""

    timer: Timer
    seconds: float


@dataclass(frozen=True)
class Bind:
    """Open the address anew. The fact Bound follows before any other message."""

    serving: Serving


Effect = Start | Proceed | Cancel | Hurry | Reply | SetTimer | Bind
