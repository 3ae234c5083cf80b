"""Judges how quick a plan is for its goal's typical turn, on a scale that is the same for every model."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from elbowroom.app.models.shape import ModelRole
from elbowroom.app.planning.inputs.goal import TypicalTurn
from elbowroom.app.planning.plan import SLOW_WRITING, Plan

UNNOTICED_WAIT = 4.0  # seconds: halving a turn that is already short is worth little
FELT = 1.15  # times as quick a turn: below this, nobody would notice
BEYOND_READING = 10.0  # tokens a second: faster than anyone reads
_CRAWLING, _INSTANT = 2.0, 30.0  # tokens a second
_INSTANT_WAIT = 5.0  # seconds
_BEYOND_PATIENCE = 4  # times the wait that a goal can bear
_FIRST_PROMPT_PATIENCE = 900  # seconds
_AROUND_CURSOR, _EDITED, _LINE = 1024, 64, 16  # tokens


class Grade(StrEnum):
    INSTANT = "instant"
    COMFORTABLE = "comfortable"
    SLOW = "slow"
    TOO_SLOW = "too_slow"
    DOES_NOT_FIT = "does_not_fit"

    @property
    def is_good(self) -> bool:
        return self in (Grade.INSTANT, Grade.COMFORTABLE)


# The other roles are judged by the seconds for one passage, or for one suggestion in an editor.
_BY_WAIT = ((0.4, Grade.INSTANT), (3.0, Grade.COMFORTABLE), (15.0, Grade.SLOW))


@dataclass(frozen=True)
class Pace:
    turn: TypicalTurn
    reading: float  # seconds for the turn's prompt
    writing: float  # tokens a second, after that prompt
    first_prompt: float = 0  # seconds, for an agent

    @classmethod
    def of(cls, plan: Plan) -> Self:
        return cls(plan.situation.goal.turn, *plan.turn_speeds, plan.first_prompt_seconds or 0)

    @property
    def seconds(self) -> float:
        """Time a turn with an equally long answer from every model, so that the order agrees with the speeds shown."""
        return self.reading + self.turn.answer / self.writing

    @property
    def wait(self) -> float:
        """Return the seconds of a turn as they are felt."""
        return self.seconds + UNNOTICED_WAIT

    @property
    def strain(self) -> float:
        """Return the wait for a prompt, as a share of what the goal can bear."""
        return max(self.reading / self.turn.patience, self.first_prompt / _FIRST_PROMPT_PATIENCE)

    @property
    def grade(self) -> Grade:
        if self.writing < _CRAWLING or self.strain > _BEYOND_PATIENCE:
            return Grade.TOO_SLOW
        if self.writing < SLOW_WRITING or self.strain > 1:
            return Grade.SLOW
        return Grade.INSTANT if self.writing >= _INSTANT and self.reading <= _INSTANT_WAIT else Grade.COMFORTABLE


def grade_of(plan: Plan) -> Grade:
    if not plan.fits:
        return Grade.DOES_NOT_FIT
    if plan.role is ModelRole.CHAT:
        return Pace.of(plan).grade
    wait = completion_seconds(plan) if plan.role.writes else plan.turn_seconds
    return next((grade for seconds, grade in _BY_WAIT if wait <= seconds), Grade.TOO_SLOW)


def completion_seconds(plan: Plan) -> float:
    """Time one suggestion in an editor, where most of the code around the cursor has been read before."""
    return plan.prompt_time_at(_EDITED, _AROUND_CURSOR).total + _LINE * plan.token_time_at(_AROUND_CURSOR).total


def felt_gain(old: Plan, new: Plan) -> float:
    """Return how many times as quick a turn would feel."""
    return Pace.of(old).wait / Pace.of(new).wait
