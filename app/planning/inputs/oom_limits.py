"""Records what running out of memory taught about one model on one machine."""

from dataclasses import dataclass, field, replace
from typing import Annotated

from elbowroom.app.common.units import GIB, MIB, mib
from elbowroom.app.hardware.machine import Machine
from elbowroom.app.models.shape import Shape
from elbowroom.app.planning.inputs.goal import Goal
from elbowroom.app.store.schema import Range

# With this much more free than at the failure, what had to give is worth another try.
_MORE_VRAM, _MORE_RAM = 512 * MIB, 4 * GIB

_Count = Annotated[int, Range(0, 1 << 60)]


@dataclass(frozen=True)
class OomLimits:
    """Holds what running out of memory has taught. A limit of 0 is no limit, and pinned settings override them all."""

    reserve: _Count = 0  # on each card, beyond the usual
    most_ubatch: _Count = 0
    most_context: _Count = 0
    most_weights: _Count = 0  # on the cards together
    lean_ram: bool = False  # no prompt cache and no checkpoints
    free_vram: _Count = 0  # when it was learned
    free_ram: _Count = 0
    mapped: bool = False  # pinning RAM failed
    plain: bool = False  # a load with speculation failed
    good_loads: _Count = field(default=0, compare=False)  # since it was learned
    lasts: _Count = field(default=3, compare=False)  # good loads, after which the full plan is tried again
    goal: Goal = field(default_factory=Goal, compare=False)  # of the plan that ran out of memory
    usual_placement: bool = False  # it failed with an expert cache, or with each layer split between cards

    @property
    def loads_left(self) -> int:
        return self.lasts - self.good_loads

    def binds(self, goal: Goal) -> bool:
        """Say whether `goal` asks for what failed: it has the same purpose, and every pin that the failed plan had."""
        failed = replace(self.goal, preference=goal.preference)
        unpinned = Goal(failed.purpose, failed.preference)
        return goal.purpose is failed.purpose and goal.changed_as(unpinned, failed) == goal

    def on(self, machine: Machine, goal: Goal) -> "OomLimits":
        """Return what holds for this goal, with the memory that is free now."""
        if not self.binds(goal):
            failed = OomLimits(mapped=self.mapped, plain=self.plain, usual_placement=self.usual_placement)
            return replace(failed, good_loads=self.good_loads, lasts=self.lasts)
        if self.lean_ram:
            has_more = machine.ram.available > self.free_ram + _MORE_RAM
        else:
            has_more = free_vram(machine) > self.free_vram + _MORE_VRAM
        return replace(self, most_ubatch=0, most_context=0, most_weights=0, lean_ram=False) if has_more else self


NO_OOM_LIMITS = OomLimits()


def free_vram(machine: Machine) -> int:
    return sum(gpu.free for gpu in machine.gpus)


def shape_key(shape: Shape) -> str:
    """Key a model by its shape and not its file name, since a copy or a fine-tune needs the same memory."""
    return f"{shape.architecture}, {shape.layers} layers, {mib(shape.size)} MiB,"


def model_machine_key(shape: Shape, machine: Machine) -> str:
    return f"{shape_key(shape)} on {cards_key(machine)}"


def cards_key(machine: Machine) -> str:
    return " + ".join(f"{gpu.name} ({gpu.backend})" for gpu in machine.gpus) or machine.cpu.name
