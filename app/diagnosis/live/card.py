"""Finds what holds the graphics card back."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.units import MIB, bandwidth_text, size_text
from elbowroom.app.diagnosis.finding import Finding, warning
from elbowroom.app.diagnosis.live.observation import GpuSample, Observation
from elbowroom.app.hardware.machine import Pcie
from elbowroom.app.hardware.programs import is_our_model
from elbowroom.app.planning.inputs.traits import EngineTraits
from elbowroom.app.planning.pace import felt_gain
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.wording.changes import describe_gain

_WORTH_SAYING = 1.1
_BUSY, _A_PROGRAM = 0.9, 128 * MIB
_NARROW = 4  # A link with this many lanes or fewer is narrow.
_unused = partial(warning, "gpu_not_used", "The GPU is not being used at all.")


def gpu_lost(seen: Observation) -> Finding | None:
    """Report a card that has gone.

    It is looked for by the driver's UUID, since the engine's older device list still has it.
    """
    if not seen.sample:
        return None
    plan, machine = seen.plan, seen.sample.machine
    used = {gpu.device for gpu in plan.used_gpus}
    present = {gpu.uuid for gpu in machine.gpus}
    lost = [gpu for gpu in seen.before.gpus if gpu.uuid and gpu.device in used and gpu.uuid not in present]
    if not lost:
        return None
    devices, remedy = {gpu.device for gpu in lost}, None
    with suppress(Problem):  # Planning fails if a pinned split needs the lost card.
        remedy = seen.replan(seen.now.with_gpus(gpu for gpu in seen.now.machine.gpus if gpu.device not in devices))
    remedy = remedy if remedy and remedy.fits else None
    without = f" Or restart the model without it. {describe_gain(plan, remedy)}" if remedy else ""
    return warning(
        "gpu_lost",
        "A GPU that the model runs on has disappeared.",
        "It was unplugged, or its driver has failed. Answers may stop, and the figures for its memory are old.",
        tuple(f"The driver no longer reports {gpu.name}" for gpu in lost),
        f"Check its cables, and restart the computer to get it back.{without}",
        remedy=remedy,
    )


def gpu_not_used(seen: Observation) -> Finding | None:
    plan, now = seen.plan, seen.now
    if not now.machine.gpus:
        return None
    if not now.usable_gpus:
        better = seen.replan(replace(now.with_pins(flags=None), traits=EngineTraits()))
        fix = "Update the card's driver, or choose a build of llama.cpp with CUDA or Vulkan in Settings."
        why = f"This build of llama.cpp cannot use {now.machine.gpus[0].name}."
        return _unused(
            why,
            ("llama.cpp lists no GPU",),
            f"{fix} {describe_gain(plan, better)}",
            gain=felt_gain(plan, better),
            needs_engine=True,
        )
    if not plan.gpu_layers and now.goal.pins.n_gpu_layers == 0:
        remedy = seen.pinning(n_gpu_layers=None)
        if remedy.fits and remedy.speed.decode.value >= _WORTH_SAYING * plan.speed.decode.value:
            fix = f"Restart with {seen.restart_advice(remedy)}"
            return _unused("The GPU layers are set to 0.", ("-ngl 0",), fix, remedy=remedy)
    if seen.sample and seen.sample.cards and seen.mostly(lambda each: all(map(_is_empty, each.cards))):
        planned = size_text(sum(card.planned for card in seen.sample.cards))
        fix = f"Update the card's driver, or choose another build of llama.cpp in Settings.{seen.back_to_prediction()}"
        evidence = (f"Planned on the card: {planned}; taken: none",)
        return _unused("llama.cpp has fallen back to the processor.", evidence, fix)
    return None


def _is_empty(card: GpuSample) -> bool:
    watched = card.gpu.uuid and not card.gpu.unified
    return bool(watched and card.pool.engine < 0.1 * card.planned and (card.gpu.load or 0) < 0.1)


def throttling(seen: Observation) -> Finding | None:
    if seen.mostly(lambda each: any(card.gpu.throttle for card in each.cards)):
        gpu = next(card.gpu for each in reversed(seen.busy) for card in each.cards if card.gpu.throttle)
        cure = (
            "Give it more air, and clear its fans of dust" if gpu.throttle == "heat" else "Check its power and cooling"
        )
        plug = "Plug the computer in" if seen.busy[-1].on_battery else cure
        temperature = [f"Temperature: {gpu.temperature} °C"] if gpu.temperature else []
        return warning(
            "throttling",
            f"The GPU is being slowed down by {gpu.throttle}.",
            f"{gpu.name} has lowered its clocks to protect itself.",
            (f"The driver reports throttling for {gpu.throttle}", *temperature, *seen.speed_evidence()),
            f"{plug}.{seen.back_to_prediction()}",
        )
    if seen.mostly(lambda each: each.on_battery) and seen.slower_than(0.7):
        return warning(
            "throttling",
            "The computer is saving its battery.",
            "Unplugged, most laptops lower the clocks of the processor and the GPU.",
            ("Running on battery", *seen.speed_evidence()),
            f"Plug it in.{seen.back_to_prediction()}",
        )
    return None


def gpu_taken(seen: Observation) -> Finding | None:
    """Report a program that came to the card after the model, while writing is far slower than it should be."""
    if not seen.sample or not seen.slower_than(0.5) or not seen.mostly(lambda each: (each.gpu_load or 0) >= _BUSY):
        return None
    before = {gpu.device: gpu for gpu in seen.before.gpus}
    for gpu in (card.gpu for card in seen.sample.cards):
        if (then := before.get(gpu.device)) and then.free - gpu.free >= _A_PROGRAM and (name := gpu.grower_since(then)):
            if is_our_model(name):
                continue
            return warning(
                "gpu_taken",
                f"{name} is using the GPU.",
                "The card takes turns between the two, so the model waits.",
                (f"Held by {name}: {size_text(gpu.memory_by_program()[name])}", *seen.speed_evidence()),
                f"Close {name}, or let it finish.{seen.back_to_prediction()}",
            )
    return None


def narrow_link(seen: Observation) -> Finding | None:
    """Report a narrow PCIe link to the first card.

    Only that card is sent the weights in RAM, and only while a prompt is read.
    """
    plan, machine = seen.plan, seen.now.machine
    if not plan.speed.prompt_time.copy:
        return None
    device = plan.used_gpus[0].device
    gpu = next((gpu for gpu in machine.gpus if gpu.device == device), None)
    if not gpu or not gpu.pcie:
        return None
    widths = [card.gpu.lanes_now for each in seen.busy for card in each.cards if card.gpu.device == device]
    link = Pcie(gpu.pcie.generation, min(max(filter(None, widths), default=gpu.pcie.width), gpu.pcie.width))
    if link.width > _NARROW:
        return None

    def over(pcie: Pcie) -> Plan:
        gpus = (replace(each, pcie=pcie) if each is gpu else each for each in machine.gpus)
        return seen.replan(seen.now.with_gpus(gpus))

    narrow, wide = over(link), over(Pcie(link.generation, max(gpu.pcie.width, 8)))
    if wide.speed.prefill.value < _WORTH_SAYING * narrow.speed.prefill.value:
        return None
    return Finding(
        "narrow_pcie",
        "The card's link to the computer (PCIe) is narrow.",
        "While a prompt is read, the weights in RAM are copied over it. Writing hardly uses it.",
        (f"PCIe {link.generation} x{link.width}: {bandwidth_text(link.bandwidth)}", *seen.prefill.evidence("Reading")),
        "If the card is on a riser or in a lower slot, move it to the slot nearest the processor. "
        + describe_gain(narrow, wide, reading_first=True),
        gain=felt_gain(narrow, wide),
    )
