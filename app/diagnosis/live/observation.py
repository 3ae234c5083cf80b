"""Defines what the live rules are given: samples of the machine's load, beside the plan and the requests."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from elbowroom.app.common.units import rate_text
from elbowroom.app.diagnosis.speeds import Comparison, compare_decode, compare_prefill
from elbowroom.app.engine.reading import Phase, Reading
from elbowroom.app.hardware.machine import Gpu, Machine
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.wording.changes import describe_change, describe_gain

_FEWEST_SAMPLES = 3
_MOSTLY = 0.7
_FEWEST_TOKENS = 4
_NOTICEABLE_SHARE = 0.2


@dataclass(frozen=True)
class Pool:
    """Divides a card's memory, or the system's, among those who hold it."""

    name: str
    total: int
    desktop: int
    engine: int
    measured: bool = True  # false where the driver does not say, and the plan's figure stands in

    @property
    def free(self) -> int:
        return max(self.total - self.desktop - self.engine, 0)


@dataclass(frozen=True)
class GpuSample:
    """Holds one sample of a GPU that the engine uses."""

    gpu: Gpu  # This is the card as it would be without the engine.
    pool: Pool
    planned: int  # bytes of llama.cpp's buffers
    spilled: int | None = None  # This many of those bytes are in system memory, where the driver says.


@dataclass(frozen=True)
class Sample:
    time: float  # on time.monotonic()'s clock
    phase: Phase
    machine: Machine  # This is the machine as it would be without the engine.
    cards: tuple[GpuSample, ...]
    ram: Pool
    cpu_load: float  # 0 to 1
    other_cores: float = 0.0  # Other programs keep this many cores busy.
    busiest_program: str | None = None
    disk_rate: float = 0.0  # bytes a second that the engine reads from disk
    on_battery: bool = False

    @property
    def gpu_load(self) -> float | None:
        return max((card.gpu.load for card in self.cards if card.gpu.load is not None), default=None)

    @property
    def pool(self) -> Pool:
        """Return the memory that matters most: that of all the cards together, or the system's if none is used."""
        if not (pools := [card.pool for card in self.cards]):
            return self.ram
        total, desktop = sum(pool.total for pool in pools), sum(pool.desktop for pool in pools)
        engine, measured = sum(pool.engine for pool in pools), all(pool.measured for pool in pools)
        return Pool("GPU memory", total, desktop, engine, measured)


@dataclass(frozen=True)
class Observation:
    plan: Plan
    before: Machine  # This was read just before the engine started.
    now: Situation  # This leaves out the engine's own memory, and is smoothed against flicker.
    replan: Callable[[Situation], Plan]  # This plans the same file again.
    sample: Sample | None = None  # the newest
    busy: Sequence[Sample] = ()  # the last few taken during a request, however long ago
    readings: Sequence[Reading] = ()  # the last few requests, oldest first
    # These repeat some of the readings, without the times that may include compiling.
    compiling: Mapping[int, Reading] = field(default_factory=dict)

    def without_compiling(self) -> "Observation":
        return replace(self, readings=[self.compiling.get(each.number, each) for each in self.readings])

    @property
    def reading(self) -> Reading | None:
        return self.readings[-1] if self.readings else None

    @property
    def prefill(self) -> Comparison:
        return compare_prefill(self.plan, self.reading)

    @property
    def written(self) -> Reading | None:
        """Return the newest request that wrote enough to measure."""
        return next((each for each in reversed(self.readings) if each.written_tokens >= _FEWEST_TOKENS), self.reading)

    @property
    def decode(self) -> Comparison:
        return compare_decode(self.plan, self.written)

    @property
    def leans_on_cpu(self) -> bool:
        time = self.plan.speed.token_time
        return time.on_cpu >= _NOTICEABLE_SHARE * time.total

    def slower_than(self, share: float) -> bool:
        """Tell whether writing was measured below this share of its prediction."""
        speed = self.decode
        return speed.measured is not None and speed.measured < share * speed.predicted

    @property
    def shortfall(self) -> float:
        """Return the predicted writing speed divided by the measured one, or 1 if writing was no slower."""
        speed = self.decode
        return max(speed.predicted / speed.measured, 1) if speed.measured else 1

    def mostly(self, holds: Callable[[Sample], object]) -> bool:
        """Tell whether `holds` is true of most samples taken while the model was at work."""
        return len(self.busy) >= _FEWEST_SAMPLES and fmean(bool(holds(each)) for each in self.busy) >= _MOSTLY

    def pinning(self, **pins: Any) -> Plan:
        """Plan for the memory that is free now, with these pins. A value of None removes that pin."""
        return self.replan(self.now.with_pins(**pins))

    def restart_advice(self, remedy: Plan) -> str:
        """Complete "Restart with …": what would change, and what that would gain."""
        return f"{describe_change(self.plan, remedy)}. {describe_gain(self.plan, remedy)}"

    def speed_evidence(self) -> tuple[str, ...]:
        return self.decode.evidence("Writing")

    def back_to_prediction(self) -> str:
        """Say what writing would gain from a fix that only takes a hindrance away."""
        speed = self.decode
        if speed.measured and self.slower_than(0.9):
            now, then = rate_text(speed.measured), rate_text(speed.predicted)
            return f" Writing should then go from {now} to about {then} tokens/s."
        return ""
