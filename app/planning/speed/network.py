"""Describes a plan's use of other computers, in figures and in words."""

from elbowroom.app.common.units import count_text, duration_text, size_text
from elbowroom.app.hardware.machine import Link, Source
from elbowroom.app.planning.inputs.calibration import Work, device_key
from elbowroom.app.planning.plan import Plan


def links_of(plan: Plan) -> dict[int, Link]:
    """Return the plan's links to other computers, by their devices' indexes into Machine.gpus."""
    gpus = plan.situation.machine.gpus
    return {index: link for index in plan.settings.placement.gpus if (link := gpus[index].link)}


def load_seconds(plan: Plan) -> float:
    """Return how long sending the weights takes."""
    return sum(plan.memory.gpus[index].buffers.weights / link.bandwidth.value for index, link in links_of(plan).items())


def network_words(plan: Plan) -> str:
    """Describe the plan's use of other computers, or return nothing if it stays on this one."""
    if not (links := links_of(plan)):
        return ""
    situation, placement = plan.situation, plan.settings.placement
    layers = sum(count for index, count in zip(placement.gpus, placement.layers, strict=True) if index in links)
    sent = sum(plan.memory.gpus[index].buffers.weights for index in links)
    where = " and ".join(dict.fromkeys(link.address for link in links.values()))
    guessed = any(
        gpu.bandwidth.source is Source.ASSUMED
        and not situation.calibration.knows(device_key(gpu), Work.DECODE, plan.variant.shape)
        for gpu in (situation.machine.gpus[index] for index in links)
    )
    return (
        f"{count_text(layers, 'layer')} {'runs' if layers == 1 else 'run'} on {where}. The network adds "
        f"{duration_text(plan.speed.token_time.network)} to each token, and each start sends {size_text(sent)}, "
        f"which takes about {duration_text(load_seconds(plan))}."
        + (" The speed there is a cautious guess until a run has measured it." if guessed else "")
    )
