"""Plans a model beside our other engines, and says which of those are in its way."""

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import TYPE_CHECKING

from elbowroom.app.hardware.machine import Gpu, Machine
from elbowroom.app.hardware.programs import our_model_name
from elbowroom.app.models.model import Model, Variant
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.search.variant_plan import plan_variant

if TYPE_CHECKING:
    from elbowroom.app.session.monitoring.engine_monitor import EngineMonitor

_ABOUT_AS_WELL = 1.1  # Beside a model that writes, a turn may take this many times as long as it would alone.
_JUST_AS_WELL = 1.001  # An embedding or reranking model may cost it nothing.


@dataclass(frozen=True)
class Neighbours:
    """Holds the engines that run now, by their runners' numbers, from the one that was used last."""

    monitors: Mapping[int, "EngineMonitor"] = field(default_factory=dict)

    @property
    def pids(self) -> list[int]:
        return [each.sampler.pid for each in self.monitors.values()]

    @property
    def readers(self) -> list[int]:
        """Return the runners of embedding and reranking models."""
        return [number for number, each in self.monitors.items() if not each.plan.role.writes]

    def named(self, machine: Machine) -> Machine:
        """Call each engine's share of a card by its model, so that it is not taken for another program's."""
        names = {each.sampler.pid: our_model_name(each.plan.model.name) for each in self.monitors.values()}

        def renamed(gpu: Gpu) -> Gpu:
            programs = (replace(each, name=names.get(each.pid or 0, each.name)) for each in gpu.programs)
            return replace(gpu, programs=tuple(programs))

        return replace(machine, gpus=tuple(map(renamed, machine.gpus))) if names else machine

    def without(self, machine: Machine, numbers: Collection[int] | None = None) -> Machine:
        """Return the machine as it will be once these engines have left, or once all have."""
        leaving = (each for number, each in self.monitors.items() if numbers is None or number in numbers)
        # An engine's share of unified memory is judged against what it found, so the last to come goes first.
        for monitor in sorted(leaving, key=lambda each: -each.started):
            machine = monitor.sampler.without_engine(machine)
        return machine

    def left_over(self, machine: Machine, leaving: Collection[int] = ()) -> Machine:
        """Return what a new plan may count on, if only the engines `leaving` give their memory back."""
        machine = self.without(self.named(machine), leaving)
        for number, monitor in self.monitors.items():
            machine = machine if number in leaving else monitor.sampler.with_plan_taken(machine)
        return machine

    def in_the_way(self, model: Model, variant: Variant, now: Situation) -> frozenset[int]:
        """Return the runners that must leave for this model. As many as can stay do, from the one used last."""
        file = os.path.realpath(variant.path or "")
        twins = {n for n, each in self.monitors.items() if os.path.realpath(each.plan.variant.path or "") == file}
        readers = [number for number in self.readers if number not in twins]
        writers = [number for number in self.monitors if number not in twins and number not in readers]

        @cache
        def plan_without(leaving: frozenset[int]) -> Plan:
            return plan_variant(model, variant, replace(now, machine=self.left_over(now.machine, leaving)))

        def spare(candidates: list[int], gone: frozenset[int], suits: Callable[[Plan, Plan], bool]) -> frozenset[int]:
            leaving = gone
            for number in candidates:
                if suits(plan_without(leaving - {number}), plan_without(gone)):
                    leaving -= {number}
            return leaving

        if not variant.shape.role.writes:  # It has the processor to fall back on, and never moves a model that writes.
            return spare(readers, frozenset({*twins, *readers}), lambda beside, alone: beside.fits or not alone.fits)
        leaving = spare(writers, frozenset(self.monitors), partial(runs_as_well, slower=_ABOUT_AS_WELL))
        return spare(readers, leaving, partial(runs_as_well, slower=_JUST_AS_WELL))

    def names_of(self, numbers: Collection[int]) -> str:
        return " and ".join(each.plan.model.name for number, each in self.monitors.items() if number in numbers)


def runs_as_well(beside: Plan, alone: Plan, slower: float) -> bool:
    """Tell whether a plan fits, keeps the whole context, and takes at most `slower` times as long for a turn."""
    is_as_quick = beside.cost <= slower * alone.cost and beside.speed.decode.value * slower >= alone.speed.decode.value
    return beside.fits and beside.context_per_request >= alone.context_per_request and is_as_quick
