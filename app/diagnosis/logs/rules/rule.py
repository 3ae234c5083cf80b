"""Defines a rule, which pairs lines that a program can print with what they mean."""

from dataclasses import dataclass
from enum import IntEnum

from elbowroom.app.diagnosis.finding import Cause
from elbowroom.app.diagnosis.logs.log import patterns_in
from elbowroom.app.diagnosis.logs.programs import System


class Weight(IntEnum):
    """Ranks the rules. Where a run shows several things, the heaviest is its cause, and among equals the first."""

    HARMLESS = 0  # Nothing else is read from a line that is harmless.
    DEGRADED = 1  # the program goes on, worse than it could
    WRAPPER = 2  # something failed, and the line does not say why
    HINT = 3  # only its wording suggests the cause
    SYMPTOM = 4  # it has this cause, unless another is named
    CAUSE = 5
    PRECISE = 6  # it says more than the lines that come with it


@dataclass(frozen=True)
class Rule:
    """Several rules may share an id, where lines of different weight lead to the same finding."""

    id: str
    cause: Cause
    weight: Weight
    summary: str
    signs: str  # Each line is a pattern. One that begins with ~ also occurs in everyday language.
    detail: str = ""
    survivable: bool = False  # programs often get past it
    about: str | None = None  # where set, the sign must be in an error's message, and this pattern too
    beside: str | None = None  # where set, this must be somewhere in the log too
    fix: str = ""  # This replaces the usual fix for its id or cause, where that would point the wrong way.
    system: System | None = None  # where set, only this system prints it
    of_request: bool = False  # one request failed, and the program itself is sound
    newer_helps: bool = True  # whether a newer version of the program may read the file

    @property
    def patterns(self) -> list[str]:
        return patterns_in(self.signs)
