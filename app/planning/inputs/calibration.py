"""Records what real runs have shown about this machine: its speeds, and what each load really took."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, Any

from elbowroom.app.hardware.machine import Gpu
from elbowroom.app.hardware.measured_rates import MeasuredRates
from elbowroom.app.models.shape import Shape
from elbowroom.app.planning.inputs.oom_limits import OomLimits
from elbowroom.app.store.schema import Range

HOST = -1  # stands for system memory among the indexes of cards
_Scale = Annotated[float, Range(0.001, 1000)]
_Size = Annotated[int, Range(0, 1 << 40)]

_SLOWER_RAM = 1.25  # times
_SMALL_MODEL = 5e8  # parameters: such a model half lives in the processor's cache, and says little of larger ones


@dataclass(frozen=True)
class Scales:
    """Each scale is a true size divided by the expected one."""

    weights: _Scale = 1.0
    context: _Scale = 1.0
    compute: Mapping[int, _Scale] = field(default_factory=dict)  # for each card, and HOST
    head: _Scale = 1.0

    def times(self, other: "Scales") -> "Scales":
        devices = self.compute.keys() | other.compute.keys()
        compute = {device: self.compute.get(device, 1.0) * other.compute.get(device, 1.0) for device in devices}
        return Scales(self.weights * other.weights, self.context * other.context, compute, self.head * other.head)


@dataclass(frozen=True)
class Footprint:
    calculation: Scales = field(default_factory=Scales)
    dry_run: Scales = field(default_factory=Scales)
    # What the process held on each card beyond its buffers, and how much more it took once it worked.
    overhead_at_load: Mapping[int, _Size] = field(default_factory=dict)
    overhead_growth: Mapping[int, _Size] = field(default_factory=dict)


NO_FOOTPRINT = Footprint()


class Work(StrEnum):
    DECODE = "decode"
    PREFILL = "prefill"


def device_key(gpu: Gpu) -> str:
    return f"{gpu.name}, {gpu.backend}"


def factor_keys(device: str, work: Work, shape: Shape) -> tuple[str, str]:
    """Return the key for models of this size, and then the key for the others."""
    small, large = f"{device}, {work}, small models", f"{device}, {work}"
    return (small, large) if shape.parameters < _SMALL_MODEL else (large, small)


@dataclass(frozen=True)
class Guessing:
    """Records how well a model's prediction head guesses, and what that costs."""

    acceptance: Annotated[float, Range(0, 1)]  # of a guess, where those before it were right
    step_scale: Annotated[float, Range(0.2, 5)] = 1.0  # a step's measured time over its calculated time
    steps: Annotated[int, Range(0, 1 << 40)] = 0  # that were seen
    reading_scale: Annotated[float, Range(0.2, 10)] | None = None  # as measured, where a head may slow the reading
    by_guess: bool = False  # whether `step_scale` is over a time that grows with each guess, as it is calculated today

    def tokens_per_step(self, guesses: int) -> float:
        return sum(self.acceptance**right for right in range(guesses + 1))


@dataclass(frozen=True)
class Caching:
    """Records how fast a model wrote with a warm expert cache."""

    step_scale: _Scale = 1.0  # a step's measured time over its calculated time
    tokens: _Size = 0  # that were timed
    ram_byte: Annotated[float, Range(0, 1)] = 1.0  # the seconds for a byte from RAM, as that calculation had them

    def holds(self, ram_byte: float) -> bool:
        """Once the RAM has proved slower than was thought, the cache was blamed for more than its due."""
        return ram_byte <= _SLOWER_RAM * self.ram_byte


@dataclass(frozen=True)
class Calibration:
    factors: Mapping[str, float] = field(default_factory=dict)  # measured time over calculated time
    oom_limits: Mapping[str, OomLimits] = field(default_factory=dict)
    tunings: Mapping[str, Any] = field(default_factory=dict)  # each a Tuning, which is defined later
    footprints: Mapping[str, Footprint] = field(default_factory=dict)
    guessing: Mapping[str, Guessing] = field(default_factory=dict)
    scales: Mapping[Work, float] = field(default_factory=dict)  # of the one tuning that is being planned with
    rates: tuple[MeasuredRates, ...] = ()  # of this computer, on any engine and power source
    caching: Mapping[str, Caching] = field(default_factory=dict)

    def factor(self, device: str, work: Work, shape: Shape) -> float:
        known = next((self.factors[key] for key in factor_keys(device, work, shape) if key in self.factors), 1.0)
        return known * self.scales.get(work, 1.0)

    def knows(self, device: str, work: Work, shape: Shape) -> bool:
        return factor_keys(device, work, shape)[0] in self.factors
