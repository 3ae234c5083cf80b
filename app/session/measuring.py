"""Holds the rules for measuring this computer, as pure functions.

Measuring belongs to no runner, and ranks below all of them. It starts only while nothing else wants the card, ends as
soon as anything does, and starts again after a rest.
"""

import math
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Progress
from elbowroom.app.session import commands, effects, facts
from elbowroom.app.session.effects import Effect, Timer

MEASURER = -1  # This stands for the measuring wherever a runner's number is expected.
MOST_STARTS, MOST_SPOILED = 6, 3
# The card must stay unwanted for this many seconds before another start. Unasked, that doubles with each spoiled run.
_REST_WHEN_ASKED, _REST = 1.0, 60.0
_ALWAYS_IN_USE = Problem(
    "The measuring had to give way each time that it began.", "Measure again when nothing else needs the computer."
)


class Obstacle(Enum):
    """Says what keeps the measuring off the card."""

    PAUSE = auto()
    PROGRAM = auto()  # We have made room for it.
    MODEL = auto()
    MODEL_ELSEWHERE = auto()  # in another Elbowroom of this home
    MEASURING_ELSEWHERE = auto()
    DRY_RUN = auto()


@dataclass(frozen=True)
class Measuring:
    wanted: commands.Measure | None = None
    task: commands.Measure | None = None  # This is set for as long as it may hold memory.
    is_leaving: bool = False
    is_rested: bool = True
    obstacle: Obstacle | None = None
    elsewhere: facts.ElsewhereChanged = field(default_factory=facts.ElsewhereChanged)
    progress: Progress | None = None
    starts: int = 0
    spoiled: int = 0
    outcome: object = None  # The latest run has ended with this result, or with this Problem.

    @property
    def is_running(self) -> bool:
        return self.task is not None and not self.is_leaving

    @property
    def rest_seconds(self) -> float:
        return _REST * 2**self.spoiled if self.wanted and self.wanted.is_unasked else _REST_WHEN_ASKED


NOT_MEASURING = Measuring()


def take(old: Measuring, message: object) -> Measuring:
    """Return the record after a message. `settle` must follow."""
    match message:
        case commands.Measure(is_unasked=True) if old.wanted:
            return old
        case commands.Measure():  # A run that is under way serves this wish too.
            return replace(old, wanted=message, is_rested=True, starts=0, spoiled=0, outcome=None)
        case commands.CancelMeasuring() | commands.Unload(closing=True):
            return replace(old, wanted=None, outcome=None if old.wanted else old.outcome)
        case commands.Unload() | commands.Sleep() | facts.RivalCame() if old.task:
            return replace(old, is_rested=False)
        case facts.ElsewhereChanged():
            return replace(old, elsewhere=message)
        case facts.TimerExpired() if not old.task:
            return replace(old, is_rested=True)
        case facts.Progressed(progress) if old.is_running and progress != old.progress:
            return replace(old, progress=progress)
        case facts.TaskEnded(result):
            return _ended(old, result)
    return old


def _ended(old: Measuring, result: object) -> Measuring:
    new = replace(old, task=None, is_leaving=False, progress=None)
    if not old.wanted:
        return new
    if result is None or (old.is_leaving and isinstance(result, Problem)):
        return new if old.starts < MOST_STARTS else replace(new, wanted=None, outcome=_ALWAYS_IN_USE)
    is_spoiled = bool(old.wanted.is_spoiled and old.wanted.is_spoiled(result))
    spoiled = old.spoiled + is_spoiled
    tries_again = is_spoiled and spoiled < MOST_SPOILED
    return replace(new, wanted=old.wanted if tries_again else None, is_rested=False, spoiled=spoiled, outcome=result)


def settle(old: Measuring, new: Measuring, obstacle: Obstacle | None) -> tuple[Measuring, list[Effect]]:
    """Do what is due, now that a message has turned `old` into `new`. `obstacle` is what stands in the way here."""
    if new.elsewhere.has_model or new.elsewhere.measures:
        obstacle = obstacle or (Obstacle.MODEL_ELSEWHERE if new.elsewhere.has_model else Obstacle.MEASURING_ELSEWHERE)
    obstacle = obstacle if new.wanted else None
    is_rested = new.is_rested and obstacle in (None, Obstacle.DRY_RUN)
    if (obstacle, is_rested) != (new.obstacle, new.is_rested):
        new = replace(new, obstacle=obstacle, is_rested=is_rested)
    to_do: list[Effect] = []
    if new.is_running and not (new.wanted and is_rested):
        new, to_do = replace(new, is_leaving=True, progress=None), [effects.Cancel()]
    elif (task := new.wanted) and is_rested and not obstacle and not new.task:
        new, to_do = replace(new, task=task, starts=new.starts + 1), [effects.Start(task)]
    if _rests(new) != _rests(old):
        to_do.append(effects.SetTimer(Timer.IDLE, new.rest_seconds if _rests(new) else math.inf))
    return new, to_do


def after_fault(old: Measuring, problem: Problem, task_has_ended: bool) -> Measuring:
    """Return the record after an error in the supervisor itself. Its caller ends the task."""
    task = None if task_has_ended else old.task
    return Measuring(None, task, task is not None, elsewhere=old.elsewhere, outcome=problem if old.wanted else None)


def _rests(measuring: Measuring) -> bool:
    return bool(measuring.wanted) and not (measuring.is_rested or measuring.obstacle or measuring.task)
