"""Finds memory that has moved since the plan was made, or that is not where the plan put it."""

from dataclasses import replace

from elbowroom.app.common.units import MIB, bandwidth_text, size_text
from elbowroom.app.diagnosis.finding import Finding, warning
from elbowroom.app.diagnosis.live.observation import GpuSample, Observation
from elbowroom.app.hardware.machine import Gpu
from elbowroom.app.hardware.programs import is_our_model
from elbowroom.app.planning.inputs.extra_flags import uncounted_flags
from elbowroom.app.planning.inputs.oom_limits import free_vram
from elbowroom.app.planning.plan import Plan

_PAGING_RATE = 20 * MIB  # bytes a second
_LEAST_GROWTH = 64 * MIB
_LEAST_SPILL = 128 * MIB
_WORTH_A_RESTART = 1.05


def desktop_growing(seen: Observation) -> Finding | None:
    plan, before = seen.plan, {gpu.device: gpu for gpu in seen.before.gpus}
    for gpu in seen.now.machine.gpus:
        if not (use := plan.use_by_device.get(gpu.device)) or not (then := before.get(gpu.device)):
            continue
        grown, left = _without_ours(then).free - _without_ours(gpu).free, gpu.free - use.taken
        if grown >= _LEAST_GROWTH and left < use.reserve / 2:
            name, remedy = _without_ours(gpu).grower_since(_without_ours(then)), seen.replan(seen.now)
            planned = sum(each.taken for each in plan.use_by_device.values())
            helps = remedy.fits and sum(each.taken for each in remedy.memory.gpus) < planned
            restart = f", or restart with {seen.restart_advice(remedy)}"
            return warning(
                "desktop_growing",
                "Your desktop has grown into the reserve.",
                f"{name or 'Another program'} has taken more of {gpu.name}. If the card fills up, the model or that "
                "program may slow down or fail.",
                (
                    f"Taken by other programs since the start: {size_text(grown)}",
                    f"Left of the {size_text(use.reserve)} reserve: {size_text(max(left, 0))}",
                ),
                f"Close {name or 'what you opened'}{restart if helps else '.'}",
                remedy=remedy if helps else None,
            )
    return None


def _without_ours(gpu: Gpu) -> Gpu:
    """Count as free what our other models hold, since they are no part of the desktop."""
    ours = [each for each in gpu.programs if is_our_model(each.name)]
    others = tuple(each for each in gpu.programs if each not in ours)
    return replace(gpu, free=gpu.free + sum(each.memory or 0 for each in ours), programs=others)


def vram_came_free(seen: Observation) -> Finding | None:
    plan, freed = seen.plan, free_vram(seen.now.machine) - free_vram(seen.before)
    if freed < _LEAST_GROWTH or not _is_better(remedy := seen.replan(seen.now), plan):
        return None
    return Finding(
        "room_came_free",
        "There is now room for a better plan.",
        "Other programs have let go of GPU memory since the model started.",
        (f"Freed since the start: {size_text(freed)}",),
        f"Restart with {seen.restart_advice(remedy)}",
        remedy=remedy,
    )


def _is_better(new: Plan, old: Plan) -> bool:
    speed = new.speed.decode.value / old.speed.decode.value
    longer = new.settings.context.size > old.settings.context.size
    return new.fits and (speed >= _WORTH_A_RESTART or (longer and speed >= 0.99))


def weights_paging(seen: Observation) -> Finding | None:
    """Report weights that are read from disk while RAM is short.

    Reading alone is no fault, since a model's first pass always does it.
    """
    plan, sample = seen.plan, seen.sample
    if not sample or not seen.mostly(lambda each: each.disk_rate >= _PAGING_RATE):
        return None
    needed, available = plan.memory.host.buffers.total, sample.machine.ram.available
    if available >= 1.05 * needed:
        return None
    remedy = next((each for each in plan.alternatives if each.can_be_applied and each.plan.fits), None)
    rate = max(each.disk_rate for each in seen.busy)
    return warning(
        "weights_paging",
        "The model is being read from disk, again and again.",
        "It does not fit in the system memory that other programs leave, and a disk is many times slower.",
        (
            f"Read from disk: up to {bandwidth_text(rate)}",
            f"Needed in RAM: {size_text(needed)}; available: {size_text(available)}",
            *seen.speed_evidence(),
        ),
        f"Close programs to free {size_text(1.05 * needed - available)} of RAM.{seen.back_to_prediction()} "
        + (f"Or switch: {remedy.summary}" if remedy else "A smaller quant or model would also fit."),
        remedy=remedy.plan if remedy else None,
    )


def vram_spilling(seen: Observation) -> Finding | None:
    for card in seen.sample.cards if seen.sample else ():
        if evidence := _spill_evidence(card, seen):
            remedy = seen.pinning(n_gpu_layers=None, tensor_split=None)
            helps = remedy.fits and remedy.settings.placement != seen.plan.settings.placement
            restart = f", or restart with {seen.restart_advice(remedy)}"
            return warning(
                "vram_spilling",
                "The driver has moved part of the model into system memory.",
                f"{card.gpu.name} is full, and its driver spills into RAM instead of refusing. Every token then "
                "crosses the slow link to the card, which is worse than leaving those layers to the processor.",
                (evidence, *seen.speed_evidence()),
                f"Close programs that use the card{restart if helps else ', and start the model again.'}",
                remedy=remedy if helps else None,
            )
    return None


def _spill_evidence(card: GpuSample, seen: Observation) -> str | None:
    pool = card.pool
    if card.gpu.unified or not card.gpu.uuid or not seen.slower_than(0.7):
        return None
    if uncounted_flags(seen.plan.situation.goal.pins):  # The plan's figures do not hold with such flags.
        return None
    # llama.cpp keeps buffers of its own in shared memory, and weights in RAM may count there too.
    if (spilled := (card.spilled or 0) - seen.plan.memory.host.buffers.total) >= _LEAST_SPILL:
        return f"In shared system memory, beyond the plan: {size_text(spilled)}"
    if card.planned - pool.engine >= _LEAST_SPILL and (pool.measured or pool.free < 0.1 * pool.total) and pool.engine:
        return f"On the card: {size_text(pool.engine)} of the {size_text(card.planned)} that llama.cpp allocated"
    if not pool.measured and pool.free < 0.03 * pool.total and seen.slower_than(0.5):
        return f"Free on the card: {size_text(pool.free)}; this driver does not say what it has moved"
    return None
