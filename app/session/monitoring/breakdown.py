"""Breaks memory and time down into labelled shares, ready to be drawn."""

from collections.abc import Iterable
from dataclasses import dataclass

from elbowroom.app.common.units import MIB
from elbowroom.app.diagnosis.live.observation import Pool, Sample
from elbowroom.app.engine.reading import Reading
from elbowroom.app.hardware.machine import Gpu, Ram
from elbowroom.app.planning.plan import Plan, Use
from elbowroom.app.planning.speed.times import PART_NAMES, TokenTime

_PROGRAMS_NAMED = 5


@dataclass(frozen=True)
class Segment:
    kind: str
    label: str
    size: float


@dataclass(frozen=True)
class Breakdown:
    title: str
    capacity: float
    segments: tuple[Segment, ...]


def gpu_breakdown(gpu: Gpu) -> Breakdown:
    programs = list(gpu.memory_by_program().items())
    if gpu.link:
        return with_free(gpu.name, gpu.total, [Segment("desktop", "Its own use", gpu.used)])
    shares = [
        *programs[:_PROGRAMS_NAMED],
        ("Other programs", sum(size for _, size in programs[_PROGRAMS_NAMED:])),
        ("Other use of RAM" if gpu.unified else "Unattributed" if programs else "Desktop", gpu.unattributed),
        ("Driver", gpu.driver_reserved),
    ]
    return with_free(gpu.name, gpu.total, (Segment("desktop", name, size) for name, size in shares))


def ram_breakdown(ram: Ram) -> Breakdown:
    return with_free("System memory", ram.total, [Segment("desktop", "In use", ram.total - ram.available)])


def plan_breakdowns(plan: Plan) -> list[Breakdown]:
    """Break down a plan's memory for each card that it uses, and then for the system's RAM."""
    machine, used = plan.situation.machine, sorted(plan.settings.placement.gpus)
    cards = [(machine.gpus[index], plan.memory.gpus[index]) for index in used]
    shared = sum(use.taken for gpu, use in cards if gpu.unified)
    ram = [
        *_planned(machine.ram.total - machine.ram.available, plan.memory.host, "Engine and prompt cache"),
        Segment("gpu_weights", "GPU", shared),
    ]
    return [
        *(with_free(gpu.name, gpu.total, _planned(gpu.total - gpu.free, use)) for gpu, use in cards),
        with_free("System memory", machine.ram.total, ram),
    ]


def plain_breakdown(plan: Plan) -> Breakdown:
    """Divide the memory that matters most to a plan among the desktop and the model: its cards', or else the RAM."""
    *cards, ram = plan_breakdowns(plan)
    pools = cards or [ram]
    shares = [segment for pool in pools for segment in pool.segments]
    desktop = sum(each.size for each in shares if each.kind == "desktop")
    model = sum(each.size for each in shares if each.kind not in ("desktop", "reserve", "free"))
    segments = (Segment("desktop", "Desktop", desktop), Segment("weights", "Model", model))
    title = "Graphics memory" if cards else ram.title
    return with_free(title, round(sum(pool.capacity for pool in pools)), segments)


def owner_breakdowns(sample: Sample) -> list[Breakdown]:
    """Break down the memory of each card that the engine uses by owner, or the system's RAM if it uses none."""

    def with_engine(pool: Pool, others: Iterable[Segment]) -> Breakdown:
        engine = Segment("weights", "Model" if pool.measured else "Model (estimated)", pool.engine)
        return with_free(pool.name, pool.total, (engine, *others))

    cards = [with_engine(card.pool, gpu_breakdown(card.gpu).segments[:-1]) for card in sample.cards]
    return cards or [with_engine(sample.ram, [Segment("desktop", "Desktop", sample.ram.desktop)])]


def context_breakdown(plan: Plan, reading: Reading | None) -> Breakdown:
    """Split one request's context into used and free tokens."""
    context_size = plan.context_per_request
    used = min(reading.depth if reading else 0, context_size)
    return Breakdown(
        "Context", context_size, (Segment("context", "Used", used), Segment("free", "Free", context_size - used))
    )


def token_breakdown(time: TokenTime) -> Breakdown:
    drawn_as = {"network": "disk"}  # both are waits for something outside
    segments = (Segment(drawn_as.get(kind, kind), PART_NAMES[kind], seconds) for kind, seconds in time.parts().items())
    return Breakdown("A token's time", time.total, tuple(each for each in segments if each.size >= 0.005 * time.total))


def _planned(desktop: int, use: Use, overhead: str = "Engine") -> list[Segment]:
    weights = use.buffers.weights + use.expert_cache
    return [
        Segment("desktop", "Desktop", desktop),
        Segment("weights", "Weights and expert cache" if use.expert_cache else "Weights", weights),
        Segment("context", "Context", use.buffers.context - use.expert_cache),
        Segment("scratch", "Scratch", use.buffers.compute),
        Segment("guessing", "Prediction head", use.buffers.head),
        Segment("overhead", overhead, use.overhead),
        Segment("reserve", "Reserve", use.reserve),
    ]


def with_free(title: str, capacity: int, segments: Iterable[Segment]) -> Breakdown:
    shown = [segment for segment in segments if segment.size >= MIB]
    free = max(capacity - sum(segment.size for segment in shown), 0)
    return Breakdown(title, capacity, (*shown, Segment("free", "Free", free)))
