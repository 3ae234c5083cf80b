"""Holds everything that a plan depends on, apart from the model."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from elbowroom.app.common.tables import json_table
from elbowroom.app.common.units import MIB
from elbowroom.app.hardware.machine import Gpu, Machine
from elbowroom.app.hardware.measured_rates import MeasuredRates
from elbowroom.app.models.shape import Shape
from elbowroom.app.planning.inputs.calibration import (
    NO_FOOTPRINT,
    Caching,
    Calibration,
    Footprint,
    Guessing,
    device_key,
)
from elbowroom.app.planning.inputs.goal import Goal
from elbowroom.app.planning.inputs.oom_limits import NO_OOM_LIMITS, OomLimits, cards_key, model_machine_key
from elbowroom.app.planning.inputs.traits import EngineTraits
from elbowroom.app.planning.memory.budget import usual_overhead
from elbowroom.app.planning.settings import DEFAULT_MIN_BATCH, Context

STANDARD_PROMPT = 512  # tokens
_TOKENS_THAT_JUDGE_A_CACHE = 512
_MOST_THREADS = 32
_FOOTPRINTS_COMPARED = 3
_UNSEEN_GROWTH = 96 * MIB  # of the overhead, once a model works: public readings rise by 50 to 110 on small cards


@dataclass(frozen=True)
class Situation:
    machine: Machine
    goal: Goal = field(default_factory=Goal)
    traits: EngineTraits = field(default_factory=EngineTraits)
    calibration: Calibration = field(default_factory=Calibration)
    set_aside: int = 0  # on each card, by one plan's tuning; negative where that borrows from the reserve
    prompt_tokens: int = STANDARD_PROMPT  # the prompt that a plan's reading speed is given for
    own_min_batch: int | None = None  # the user's own GGML_OP_OFFLOAD_MIN_BATCH

    def with_pins(self, **pins: Any) -> "Situation":
        """Return a copy with these pins changed. None leaves a setting to the planner."""
        return replace(self, goal=replace(self.goal, pins=replace(self.goal.pins, **pins)))

    def with_gpus(self, gpus: Iterable[Gpu]) -> "Situation":
        return replace(self, machine=replace(self.machine, gpus=tuple(gpus)))

    def with_limits(self, limits: OomLimits, shape: Shape) -> "Situation":
        oom_limits = {**self.calibration.oom_limits, model_machine_key(shape, self.machine): limits}
        return replace(self, calibration=replace(self.calibration, oom_limits=oom_limits))

    def limits(self, shape: Shape) -> OomLimits:
        """Return the limits to plan within."""
        limits = self.learned(shape)
        return replace(limits, reserve=limits.reserve + self.set_aside) if self.set_aside else limits

    def learned(self, shape: Shape) -> OomLimits:
        oom_limits = self.calibration.oom_limits
        limits = oom_limits and oom_limits.get(model_machine_key(shape, self.machine))
        if not limits:
            return NO_OOM_LIMITS
        limits = limits.on(self.machine, self.goal)
        return limits if self.goal.reserve is None else replace(limits, reserve=0)

    def guessing(self, shape: Shape) -> Guessing:
        known = self.calibration.guessing
        return (known and known.get(model_machine_key(shape, self.machine))) or self.usual_guessing

    @property
    def usual_guessing(self) -> Guessing:
        """Return the rate of Qwen's heads in published runs. A coding answer is taken to be half prose, half code."""
        fitted = json_table("split_speed.json")["acceptance"]
        return Guessing((fitted["prose"] + fitted["code"]) / 2 if self.goal.turn.rewrites else fitted["prose"])

    def caching(self, shape: Shape, ram_byte: float) -> Caching | None:
        """Return how the expert cache did here, if it has been timed for long enough."""
        known = self.calibration.caching and self.calibration.caching.get(model_machine_key(shape, self.machine))
        return known if known and known.tokens >= _TOKENS_THAT_JUDGE_A_CACHE and known.holds(ram_byte) else None

    def footprint_key(self, shape: Shape) -> str:
        return f"{self.traits.identity}; {model_machine_key(shape, self.machine)}"

    def footprint(self, shape: Shape) -> Footprint:
        """Return what this model's last load took here, on this engine."""
        footprints = self.calibration.footprints
        return footprints.get(self.footprint_key(shape), NO_FOOTPRINT) if footprints else NO_FOOTPRINT

    def overheads(self, shape: Shape) -> list[int]:
        """Predict what the process holds on each card beyond its buffers, from this model, from others, or as usual."""
        own, others = self.footprint(shape), self._latest_footprints()

        def overhead(index: int) -> int:
            if index in own.overhead_at_load:
                return own.overhead_at_load[index] + own.overhead_growth.get(index, 0)
            if at_load := [each.overhead_at_load[index] for each in others if index in each.overhead_at_load]:
                return max(at_load) + max(_UNSEEN_GROWTH, *(each.overhead_growth.get(index, 0) for each in others))
            return usual_overhead(self.machine.gpus[index])

        return [overhead(index) for index in range(len(self.machine.gpus))]

    def _latest_footprints(self) -> list[Footprint]:
        start, end = f"{self.traits.identity}; ", f", on {cards_key(self.machine)}"
        stored = [
            each for key, each in self.calibration.footprints.items() if key.startswith(start) and key.endswith(end)
        ]
        return stored[-_FOOTPRINTS_COMPARED:]

    def copies_weights(self, context: Context) -> bool:
        """Say whether a full micro-batch has the weights in RAM copied to a card, as any planned threshold allows."""
        least = DEFAULT_MIN_BATCH if self.own_min_batch is None else self.own_min_batch
        return not self.traits.blas and context.batch_tokens >= least

    @property
    def usable_gpus(self) -> list[int]:
        """A real engine can use only the cards that it lists."""
        return [index for index, gpu in enumerate(self.machine.gpus) if self.traits.assumed or gpu.device]

    @property
    def cpu_key(self) -> str:
        """Name the processor with the kind of build, since what was learned with one kind does not hold for another."""
        name = ", ".join(filter(None, (self.machine.cpu.name, f"{self.threads} threads", self.traits.cpu_build)))
        return _against(name, self.rates(None))

    def gpu_key(self, gpu: Gpu) -> str:
        return _against(device_key(gpu), self.rates(gpu))

    def rates(self, gpu: Gpu | None) -> MeasuredRates | None:
        """Return what was measured of a card, or of the processor for None, on the present power source.

        Rates from an earlier engine of the same kind, or an earlier driver, serve until there are new ones: they still
        know of a power limit or a single stick of RAM, which the data sheet does not.
        """
        device = device_key(gpu) if gpu else self.machine.cpu.name
        if self.machine.rates is not None:
            return next((each for each in self.machine.rates if each.device == device), None)
        wanted = device, "" if gpu else self.traits.cpu_build, bool(self.machine.on_battery)
        found = [each for each in self.calibration.rates if (each.device, each.build, each.on_battery) == wanted]
        return max(found, key=lambda each: (not self.changed_since(each, gpu), each.taken), default=None)

    def measured_only_on_mains(self, gpu: Gpu | None) -> "Situation | None":
        """On battery, return the situation on mains if only that was measured. A battery makes no device faster."""
        if not self.machine.on_battery or self.rates(gpu):
            return None
        mains = replace(self, machine=replace(self.machine, on_battery=False))
        return mains if mains.rates(gpu) else None

    def changed_since(self, rates: MeasuredRates, gpu: Gpu | None) -> str:
        """Return "engine" or "driver" if that is no longer the one that was measured, and otherwise nothing."""
        if self.machine.rates is not None:
            return ""
        if self.traits.identity and rates.engine != self.traits.digest:
            return "engine"
        return "driver" if gpu and gpu.driver and rates.driver and gpu.driver != rates.driver else ""

    @property
    def threads(self) -> int:
        """Use one for each performance core: a second thread adds no memory bandwidth, and a slow core holds up all."""
        return self.goal.pins.threads or min(self.machine.cpu.fast_cores, _MOST_THREADS)


def _against(device: str, rates: MeasuredRates | None) -> str:
    """A learned factor corrects the rates that it was learned against, so its key names them."""
    return f"{device}, measured at {rates.taken:.0f}" if rates else device
