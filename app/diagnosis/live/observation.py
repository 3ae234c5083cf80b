"""What the rules are given: samples of the machine's load, beside the plan and the requests."""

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
    """A memory, by owner."""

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
    """One that the engine uses."""

    gpu: Gpu  # as it would be without the engine
    pool: Pool
    planned: int  # bytes of llama.cpp's buffers
    spilled: int | None = None  # of those, in system memory, where the driver says


@dataclass(frozen=True)
class Sample:
    time: float  # on time.monotonic()'s clock
    phase: Phase
    machine: Machine  # as it would be without the engine
    cards: tuple[GpuSample, ...]
    ram: Pool
    cpu_load: float  # 0 to 1
    other_cores: float = 0.0  # kept busy by other programs
    busiest_program: str | None = None
    disk_rate: float = 0.0  # bytes a second that the engine reads from disk
    on_battery: bool = False

    @property
    def gpu_load(self) -> float | None:
        return max((card.gpu.load for card in self.cards if card.gpu.load is not None), default=None)

    @property
    def pool(self) -> Pool:
        """The memory that matters most: the cards' together, or without any the system's."""
        if not (pools := [card.pool for card in self.cards]):
            return self.ram
        total, desktop = sum(pool.total for pool in pools), sum(pool.desktop for pool in pools)
        engine, measured = sum(pool.engine for pool in pools), all(pool.measured for pool in pools)
        return Pool("GPU memory", total, desktop, engine, measured)


@dataclass(frozen=True)
class Observation:
    plan: Plan
    before: Machine  # as it was read just before the engine started
    now: Situation  # without the engine, and steadied against flicker
    replan: Callable[[Situation], Plan]  # for the same file
    sample: Sample | None = None  # the newest
    busy: Sequence[Sample] = ()  # the last few taken during a request, however long ago
    readings: Sequence[Reading] = ()  # the last few requests, oldest first
    compiling: Mapping[int, Reading] = field(default_factory=dict)  # some of those, without the times that are in doubt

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
        """The newest request that wrote enough to measure."""
        return next((each for each in reversed(self.readings) if each.written_tokens >= _FEWEST_TOKENS), self.reading)

    @property
    def decode(self) -> Comparison:
        return compare_decode(self.plan, self.written)

    @property
    def leans_on_cpu(self) -> bool:
        time = self.plan.speed.token_time
        return time.on_cpu >= _NOTICEABLE_SHARE * time.total

    def slower_than(self, share: float) -> bool:
        """Whether writing was measured below this share of its prediction."""
        speed = self.decode
        return speed.measured is not None and speed.measured < share * speed.predicted

    @property
    def shortfall(self) -> float:
        """How many times as fast as measured writing was predicted to be. 1 if it was no slower."""
        speed = self.decode
        return max(speed.predicted / speed.measured, 1) if speed.measured else 1

    def mostly(self, holds: Callable[[Sample], object]) -> bool:
        """While the model was at work."""
        return len(self.busy) >= _FEWEST_SAMPLES and fmean(bool(holds(each)) for each in self.busy) >= _MOSTLY

    def pinning(self, **pins: Any) -> Plan:
        """Plan for today's memory with these pins. None lets one go."""
        return self.replan(self.now.with_pins(**pins))

    def restart_advice(self, remedy: Plan) -> str:
        """Complete "Restart with …": what would change, and what that would gain."""
        return f"{describe_change(self.plan, remedy)}. {describe_gain(self.plan, remedy)}"

    def speed_evidence(self) -> tuple[str, ...]:
        return self.decode.evidence("Writing")

    def back_to_prediction(self) -> str:
        """The gain of a fix that only takes a hindrance away."""
        speed = self.decode
        if speed.measured and self.slower_than(0.9):
            now, then = rate_text(speed.measured), rate_text(speed.predicted)
            return f" Writing should then go from {now} to about {then} tokens/s."
        return ""
