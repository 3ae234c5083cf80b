"""Says who holds each card at this moment, whether or not any model of ours is loaded."""

from dataclasses import dataclass, replace

from elbowroom.app.common.units import size_text
from elbowroom.app.hardware.machine import Gpu, Machine
from elbowroom.app.hardware.summary import is_use_unknown
from elbowroom.app.session.loading.neighbours import Neighbours
from elbowroom.app.session.monitoring.breakdown import Breakdown, Segment, gpu_breakdown, with_free
from elbowroom.app.session.monitoring.engine_monitor import EngineMonitor


@dataclass(frozen=True)
class Occupancy:
    breakdown: Breakdown
    facts: str  # This gives the size, and what else is known of the device.
    caveat: str = ""  # This says what could not be read.


def occupancies(machine: Machine, engines: Neighbours) -> list[Occupancy]:
    """Describe each card, and the system's memory too where a model works in it or there is no card."""
    bare = engines.without(machine)
    cards = [_card(gpu, idle, engines) for gpu, idle in zip(machine.gpus, bare.gpus, strict=True)]
    has_card = any(not gpu.link for gpu in machine.gpus)
    if has_card and not any(map(_works_in_ram, engines.monitors.values())):
        return cards
    ours = [Segment("weights", _name(each, engines), each.sampler.resident()) for each in engines.monitors.values()]
    others = Segment("desktop", "Other programs" if ours else "In use", bare.ram.total - bare.ram.available)
    ram = with_free("System memory", machine.ram.total, (others, *ours))
    return [*cards, Occupancy(ram, size_text(machine.ram.total) + ("" if has_card else " · no GPU in use"))]


def _card(gpu: Gpu, idle: Gpu, engines: Neighbours) -> Occupancy:
    ours, is_watched = [], bool(gpu.uuid and not gpu.link)
    for each in engines.monitors.values():
        held, is_measured = each.sampler.engine_share(gpu)
        ours.append(Segment("weights", _name(each, engines, is_measured), held))
    if is_watched and not gpu.unified:
        programs = tuple(each for each in gpu.programs if each.pid not in engines.pids)
        idle = replace(gpu, free=gpu.free + int(sum(each.size for each in ours)), programs=programs)
    breakdown = with_free(gpu.name, gpu.total, (*gpu_breakdown(idle).segments[:-1], *ours))
    facts = [size_text(gpu.total), "shared with the system" if gpu.unified else "", "remote" if gpu.link else ""]
    facts += [] if gpu.load is None else [f"{gpu.load:.0%} busy"]
    facts += [] if gpu.temperature is None else [f"{gpu.temperature} °C"]
    caveat = "" if is_watched or gpu.unified else "It cannot be watched live. Others' use is as it was last read."
    if is_use_unknown(gpu):
        *known, rest = breakdown.segments
        breakdown = replace(breakdown, segments=(*known, replace(rest, label="Unknown")))
        caveat = "The driver does not say how much of it other programs use."
    return Occupancy(breakdown, " · ".join(filter(None, facts)), caveat)


def _name(monitor: EngineMonitor, engines: Neighbours, is_measured: bool = True) -> str:
    name = monitor.plan.model.name if len(engines.monitors) > 1 else "Model"
    # A legend cuts long names short, so the doubt comes first.
    return name if is_measured else "Model (estimated)" if name == "Model" else f"(estimated) {name}"


def _works_in_ram(monitor: EngineMonitor) -> bool:
    plan = monitor.plan
    return plan.gpu_layers < plan.variant.shape.layers or bool(plan.settings.placement.parts_in_ram)
