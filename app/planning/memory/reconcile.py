"""Brings a plan into line with what the engine says that it takes."""

from dataclasses import replace

from elbowroom.app.common.units import MIB
from elbowroom.app.planning.inputs.calibration import HOST, Scales
from elbowroom.app.planning.memory import budget
from elbowroom.app.planning.memory.allocation import Allocation, Buffers, Correction, HeadMemory, MemoryModel
from elbowroom.app.planning.memory.compute_buffer.sizes import ComputeBuffer
from elbowroom.app.planning.plan import Memory, Plan

_WORTH_REPLANNING = 64 * MIB
_ROUNDING = 2 * MIB  # the engine's table is in whole MiB


def with_measured(plan: Plan, measured: Allocation) -> Plan:
    machine, memory = plan.situation.machine, plan.memory
    gpus, shortfall, extra_ram = list(memory.gpus), 0, 0
    for index, buffers in zip(plan.settings.placement.gpus, measured.cards, strict=True):
        gpu, planned = machine.gpus[index], gpus[index]
        extra_ram += buffers.total - planned.buffers.total if gpu.unified else 0
        gpus[index] = replace(planned, buffers=buffers)
        allowed = budget.gpu_budget(gpu, plan.situation.goal, False) - plan.situation.limits(plan.variant.shape).reserve
        shortfall += max(gpus[index].taken - planned.draft - allowed, 0)  # the limits reserve memory for a draft
    # The dry run counts a tied output twice, and leaves out the weights that the processor rearranges.
    moved = sum(use.buffers.weights for use in gpus) - plan.gpu_weights
    host = replace(measured.host, weights=max(memory.host.buffers.weights - moved, 0))
    ram_spare = memory.ram_spare - extra_ram - (host.total - memory.host.buffers.total)
    confirmed = Memory(tuple(gpus), replace(memory.host, buffers=host), shortfall, ram_spare, confirmed=True)
    return replace(plan, memory=confirmed)


def with_head(plan: Plan, model: Allocation, head: Allocation | None) -> Allocation:
    """Join what the engine reports of the model and of its head. Without a report, the head stays as planned."""
    planned, devices = plan.allocation, (model.host, *model.cards)
    sizes = [each.head for each in (planned.host, *planned.cards)]
    if head and plan.settings.context.guesses:
        # A head inside the file shares the model's weights, and a dry run lists them all again.
        sizes = [each.total - (0 if plan.side_head else each.weights) for each in (head.host, *head.cards)]
        if plan.gpu_layers:
            scratch = ComputeBuffer(plan.variant.shape, plan.situation.traits)
            memory = HeadMemory(plan.speed.model.layout, plan.settings.context, plan.situation, scratch)
            sizes[-1] += memory.states_handed_over(len(head.cards))
    host, *cards = (replace(buffers, head=size) for buffers, size in zip(devices, sizes, strict=True))
    return Allocation(host, tuple(cards))


def disagrees(planned: Plan, measured: Plan) -> bool:
    """Say whether planning again could do better: it no longer fits, or it leaves a good part of the card unused."""
    if not measured.fits:
        return True
    expected, true = (sum(use.buffers.total for use in each.memory.gpus) for each in (planned, measured))
    return expected - true > _WORTH_REPLANNING


def corrected(before: Correction, planned: Plan, measured: Plan, attempt: int) -> Correction:
    """Correct the scales first, since they carry over to other settings. After that, double a margin each time."""
    shortfall = measured.memory.gpu_shortfall
    return replace(
        before,
        scales=before.scales.times(scales_between(planned, planned.allocation, measured.allocation)),
        margin=before.margin + (max(shortfall, 16 * MIB) << attempt - 1 if attempt and shortfall else 0),
    )


def calculated_allocation(plan: Plan) -> Allocation:
    """Work out the memory for the plan's settings by the formulas alone."""
    shape = plan.variant.shape
    scratch = ComputeBuffer(shape, plan.situation.traits)
    memory = MemoryModel(plan.speed.model.layout, scratch, plan.settings.context, plan.situation, Scales())
    return memory.buffers(plan.settings.placement)


def scales_between(plan: Plan, expected: Allocation, true: Allocation) -> Scales:
    """Compare two allocations, both of which are for the plan's placement."""

    def scale(was: int, now: int) -> float:
        return now / was if was and now and abs(now - was) > _ROUNDING else 1.0

    both = (expected, true)
    devices = (HOST, *plan.settings.placement.gpus)
    pairs = zip(devices, *((each.host, *each.cards) for each in both), strict=True)
    return Scales(
        scale(*(sum(card.weights for card in each.cards) for each in both)),
        scale(*(sum(device.context for device in (each.host, *each.cards)) for each in both)),
        {device: scale(was.compute, now.compute) for device, was, now in pairs},
        scale(*(sum(card.head for card in each.cards) for each in both)),
    )


def scaled(plan: Plan, allocation: Allocation, scales: Scales) -> Allocation:
    devices = zip((HOST, *plan.settings.placement.gpus), (allocation.host, *allocation.cards), strict=True)
    host, *cards = (
        Buffers(
            weights=round(buffers.weights * scales.weights),
            context=round(buffers.context * scales.context),
            compute=round(buffers.compute * scales.compute.get(device, 1.0)),
            head=round(buffers.head * scales.head),
        )
        for device, buffers in devices
    )
    return Allocation(host, tuple(cards))
