"""Describes what the user wants to run. A Plan is what comes of it, for the memory that is free at that moment."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Self

from elbowroom.app.hardware.machine import Machine
from elbowroom.app.models.model import Model, Variant
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.planning.inputs.goal import Goal, Purpose
from elbowroom.app.planning.plan import Plan


class LoadOrigin(StrEnum):
    """Says who has asked for a model."""

    USER = "user"  # in the window, by starting it or applying a fix
    CHAT = "chat"  # by sending a message
    COMMAND = "command"  # on a command line
    CLIENT = "client"  # by another program's request


@dataclass(frozen=True)
class LoadRequest:
    """A request is plain data, so that `store.schema` can write and read it."""

    model: str  # a path or a repository, as it is typed
    goal: Goal = field(default_factory=Goal)
    quant: str | None = None  # None leaves it to the planner
    file_size: int | None = None  # tells apart two files of one quant
    any_quant: bool = False  # the planner chose the quant, so a recovery may take another that is on disk
    name: str | None = None  # where the library knows a better one than the file's
    projector: Path | None = None
    alias: str | None = None  # what replies call it, where a client has named it otherwise than `name`
    machine: Machine | None = None  # from a machine file: plan for it, and start that plan as it is
    one_off: bool = False  # its settings hold until this Elbowroom ends, and do not become the model's profile
    origin: LoadOrigin = LoadOrigin.USER
    role: ModelRole = ModelRole.CHAT  # as far as it is known before the header is read
    own_goal: Goal | None = None  # This is the model's own goal, where a client's request has added to it.
    is_trial: bool = False  # The model is only tried out, which leaves no profile, last use or saved slot behind.

    @classmethod
    def of(cls, plan: Plan, any_quant: bool = False) -> Self:
        """Ask for the model, the file and the goal that `plan` was made for."""
        model, variant = plan.model, plan.variant
        quant = None if is_sketch(variant) else variant.quant
        projector = model.projector.path if model.projector else None
        goal, role = plan.situation.goal, variant.shape.role
        return cls(model.reference, goal, quant, variant.size, any_quant, model.name, projector, role=role)

    def for_purpose(self, purpose: Purpose) -> Self:
        """Change the purpose and let go of a pinned context length, which would defeat the new purpose."""
        return replace(self, goal=replace(self.goal, purpose=purpose, pins=replace(self.goal.pins, ctx_size=None)))

    def extended(self, projector: Path | None, context: int) -> Self:
        """Add what one client's request needs: a projector, or so many tokens of context for each request."""
        goal, size = self.goal, context * (self.goal.pins.parallel or 1)
        if size > (goal.pins.ctx_size or 0):
            goal = replace(goal, pins=replace(goal.pins, ctx_size=size))
        goal = replace(goal, vision=True) if projector else goal
        if goal == self.goal:
            return self
        return replace(self, goal=goal, projector=projector or self.projector, own_goal=self.own_goal or self.goal)

    def unextended(self) -> Self:
        if not (goal := self.own_goal):
            return self
        return replace(self, goal=goal, projector=self.projector if goal.vision else None, own_goal=None)

    def is_for_same_file(self, other: Self) -> bool:
        return (self.model, self.quant, self.projector) == (other.model, other.quant, other.projector)

    def variant_in(self, model: Model) -> Variant | None:
        """Return the file that was asked for, or None where the planner chooses."""
        if self.quant is None:
            return None
        return min(model.only(self.quant).variants, key=lambda variant: abs(variant.size - (self.file_size or 0)))


def is_sketch(variant: Variant) -> bool:
    """Advice about another model is worked out from its dimensions, with no file behind it."""
    return not variant.path and not variant.origin
