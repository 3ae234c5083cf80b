"""Finds what would help, and plans each change. They are only advice: nothing here closes a program."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from elbowroom.app.common.units import MIB, count_text, rate_text, size_text
from elbowroom.app.hardware.machine import Gpu
from elbowroom.app.hardware.programs import is_display, is_our_model
from elbowroom.app.models.model import Model
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.models.sketch import requantized
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.pace import FELT, Pace, felt_gain, grade_of
from elbowroom.app.planning.picks.picks import instead_of
from elbowroom.app.planning.plan import Alternative, Plan
from elbowroom.app.planning.search.quicker_plans import costly_pins, pinned_names, quicker_with, speedup, unpinned
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.app.planning.wording.feel import writing_text

_WORTH_SAYING = 1.02  # times the speed
_ACCEPTABLE_LOSS = 0.06
_SMALLEST_PROGRAM = 64 * MIB
_PROGRAMS_TRIED = 3
_SHORTEST_CONTEXT = 2048
_WORTH_UNPINNING, _LONG_PROMPT = 1.25, 4096
_GIVES_SOMETHING_UP, _WORTH_GIVING_UP = ("quant", "other_file", "context"), 2
_PINNED_WITH = {"spec_type": ("spec_draft_n_max",)}
_COSTLY_PINS = {
    "n_gpu_layers": ("the GPU layers", "-ngl"),
    "n_cpu_moe": ("the experts in RAM", "--n-cpu-moe"),
    "ubatch_size": ("the micro-batch", "-ub"),
    "load_mode": ("the weights in RAM", "--load-mode"),
    "spec_type": ("guessing ahead", "--spec-type"),
    "threads": ("the threads", "-t"),
    "flash_attn": ("flash attention", "-fa"),
}
_FLAGS = {name: flag for name, (_, flag) in _COSTLY_PINS.items()} | {
    "ctx_size": "-c",
    "cache_type_k": "-ctk",
    "cache_type_v": "-ctv",
    "parallel": "-np",
    "tensor_split": "-ts",
    "threads_batch": "-tb",
    "batch_size": "-b",
    "vram_cap": "--max-vram",
}


def with_advice(plan: Plan, rivals: Sequence[Plan]) -> Plan:
    """Add the alternatives, and what else would make it clearly quicker."""
    if not plan.role.writes:  # It takes what is spare, and another quant would give other vectors.
        return plan
    # The engine may have corrected the plan, so gains are measured between two calculations.
    base = _replanned(plan, plan.situation) if plan.memory.confirmed else plan
    plan = replace(plan, alternatives=alternatives_for(plan, rivals, base))
    if not plan.fits:
        return plan
    same_model = (each for each in plan.alternatives if each.kind != "model")
    quickest = next((each for each in same_model if speedup(plan, each.plan) >= FELT), None)
    return replace(plan, quicker_with=_need_of(quickest) if quickest else quicker_with(plan, base, rivals))


def felt_alternatives(plan: Plan, is_good: bool | None = None) -> list[Alternative]:
    """Return those that are worth offering as the fix, best first. A plan that feels good is not traded for a worse."""
    is_good = grade_of(plan).is_good if is_good is None else is_good

    def is_felt(alternative: Alternative) -> bool:
        gives_up = is_good and alternative.kind in _GIVES_SOMETHING_UP
        return felt_gain(plan, alternative.plan) >= (_WORTH_GIVING_UP if gives_up else FELT)

    return [each for each in plan.alternatives if not plan.fits or is_felt(each)]


def _need_of(alternative: Alternative) -> str:
    return {
        "unpin": "other settings than those that you fixed",
        "context": "a shorter context",
        "twin": "a prediction head",
        "close_program": "another program closed",
        "integrated_gpu": "the monitors moved off the card",
    }.get(alternative.kind, f"the quant {alternative.plan.variant.quant}")


def alternatives_for(plan: Plan, rivals: Sequence[Plan], base: Plan | None = None) -> tuple[Alternative, ...]:
    """The largest gain over `base` for the goal's turn comes first. None is slower than a plan that fits."""
    base = base or plan
    found = [*_other_quant(plan, rivals), *_other_model(plan, rivals), *_twin(base), *_without_a_pin(base)]
    if not plan.fits or not plan.all_on_gpu:
        found += [*_closed_programs(base), *_monitors_elsewhere(base), *_shorter_context(base)]
    found += _without_several_pins(base, [each.plan for each in found if each.pin])
    if not plan.fits:  # the least change that makes it fit comes first
        return tuple(
            sorted(found, key=lambda each: (not each.pin, not grade_of(each.plan).is_good, Pace.of(each.plan).seconds))
        )
    quicker = (each for each in found if Pace.of(each.plan).seconds < Pace.of(plan).seconds)
    return tuple(sorted(quicker, key=lambda each: Pace.of(each.plan).seconds))


def _replanned(plan: Plan, situation: Situation) -> Plan:
    return plan_variant(plan.model, plan.variant, situation)


def _helps(other: Plan, plan: Plan) -> bool:
    if not plan.fits or not other.fits:
        return other.fits
    before, after = plan.speed.decode.value, other.speed.decode.value
    shows = after > before and rate_text(after) != rate_text(before)
    return shows and Pace.of(other).seconds * _WORTH_SAYING <= Pace.of(plan).seconds


def _gain(other: Plan, plan: Plan) -> str:
    if not plan.fits:
        return f"it then fits, at about {rate_text(other.speed.decode.value)} tokens/s."
    before, after = plan.speed.decode.value, other.speed.decode.value
    speeds = f"{rate_text(before)} to {rate_text(after)}"
    whole_layers = all(each.speed.model.layout.divided_layers(each.settings.placement) <= 1 for each in (plan, other))
    if (layers := other.gpu_layers - plan.gpu_layers) > 0 and whole_layers:
        return f"{count_text(layers, 'more layer')}, {speeds} tokens/s."
    moved = plan.memory.host.buffers.weights - other.memory.host.buffers.weights
    return f"{size_text(moved)} more on the GPU, {speeds} tokens/s." if moved > MIB else f"{speeds} tokens/s."


def _with_freed(plan: Plan, freed: Sequence[int]) -> Plan:
    """Plan again with `freed` more bytes free on each card."""
    cards = zip(plan.situation.machine.gpus, freed, strict=True)
    gpus = (replace(gpu, free=min(gpu.free + size, gpu.total)) for gpu, size in cards)
    return _replanned(plan, plan.situation.with_gpus(gpus))


def _closed_programs(plan: Plan) -> Iterator[Alternative]:
    cards = [gpu.memory_by_program() for gpu in plan.situation.machine.gpus]
    names = (name for card in cards for name in card if not is_display(name) and not is_our_model(name))
    held = {name: [card.get(name, 0) for card in cards] for name in names}
    for name in sorted(held, key=lambda name: -sum(held[name]))[:_PROGRAMS_TRIED]:
        if sum(held[name]) >= _SMALLEST_PROGRAM and _helps(other := _with_freed(plan, held[name]), plan):
            yield Alternative("close_program", f"Close {name}: {_gain(other, plan)}", other)


def _desktop_share(gpu: Gpu) -> int:
    """Return what would move with the monitors. Memory that no program is known to hold may be the driver's own."""
    if gpu.unified or gpu.link:
        return 0
    return sum(size for name, size in gpu.memory_by_program().items() if is_display(name))


def _monitors_elsewhere(plan: Plan) -> Iterator[Alternative]:
    gpus = plan.situation.machine.gpus
    freed = [_desktop_share(gpu) for gpu in gpus]
    if sum(freed) >= 2 * _SMALLEST_PROGRAM and _helps(other := _with_freed(plan, freed), plan):
        integrated = next((gpu.name for gpu in gpus if gpu.unified), None)
        where = f"the integrated GPU ({integrated})" if integrated else "the integrated GPU, if your processor has one"
        yield Alternative("integrated_gpu", f"Move the monitors to {where}: {_gain(other, plan)}", other)


def _shorter_context(plan: Plan) -> Iterator[Alternative]:
    context = plan.settings.context
    pin = "" if plan.situation.goal.pins.ctx_size is None else "-c"
    usual = [plan.situation.goal.turn.wanted_context * context.slots] if pin else []
    for size in (*(each for each in usual if each < context.size // 2), context.size // 2, context.size // 4):
        if size // context.slots < _SHORTEST_CONTEXT:
            return
        other = _replanned(plan, plan.situation.with_pins(ctx_size=size))
        if _helps(other, plan):
            yield Alternative("context", f"Shorten the context to {size:,} tokens: {_gain(other, plan)}", other, pin)
            return


def _twin(plan: Plan) -> Iterator[Alternative]:
    if not (twin := plan.model.twin) or plan.model.head_for(plan.variant):
        return
    variant = twin.of(plan.variant)
    other = plan_variant(Model(twin.reference.rpartition("/")[2], twin.reference, (variant,)), variant, plan.situation)
    if other.settings.context.guesses and _helps(other, plan):
        more = size_text(twin.head.size if plan.variant.needs_download else variant.size)
        speeds = f"{rate_text(other.speed.decode.value)} tokens/s instead of {rate_text(plan.speed.decode.value)}"
        same = f"{twin.reference} is the same model with a prediction head."
        yield Alternative("twin", f"{same} For {more} more to download, it would write about {speeds}.", other)


def _without_a_pin(plan: Plan) -> Iterator[Alternative]:
    """A setting that was copied from another machine can cost much, and show no fault."""
    for name, (setting, flag) in _COSTLY_PINS.items():
        if getattr(plan.situation.goal.pins, name) is None:
            continue
        if not (other := unpinned(plan, (name, *_PINNED_WITH.get(name, ())))):
            continue
        gains = {
            "read long prompts": plan.prompt_time_at(_LONG_PROMPT, 0).total
            / other.prompt_time_at(_LONG_PROMPT, 0).total,
            "write": other.speed.decode.value / plan.speed.decode.value,
        }
        clear = [f"{verb} {gain:.1f} times as fast" for verb, gain in gains.items() if gain >= _WORTH_UNPINNING]
        leave = f"Leave {setting} ({flag}) to Elbowroom:"
        if other.fits and not plan.fits:
            yield Alternative("unpin", f"{leave} {_gain(other, plan)}", other, flag)
        elif other.fits and clear and other.cost < plan.cost:
            yield Alternative("unpin", f"{leave} it would {' and '.join(clear)}.", other, flag)


def _without_several_pins(plan: Plan, without_one: Sequence[Plan]) -> list[Alternative]:
    """Two pins can each hold the other's place, so that letting go of either alone gains nothing."""
    if not pinned_names(plan.situation.goal) or not (costly := costly_pins(plan)):
        return []
    names, other = costly
    if any(speedup(each, other) < FELT for each in without_one):
        return []
    flags = ", ".join(_FLAGS.get(name, f"--{name.replace('_', '-')}") for name in names)
    reading = f"it would read a prompt {Pace.of(plan).reading / Pace.of(other).reading:.1f} times as fast."
    gain = _gain(other, plan) if _helps(other, plan) else reading
    return [Alternative("unpin", f"Leave {flags} to Elbowroom: {gain}", other, flags)]


def _other_quant(plan: Plan, rivals: Sequence[Plan]) -> Iterator[Alternative]:
    helpful = [rival for rival in rivals if _helps(rival, plan)]
    good = [rival for rival in helpful if rival.quality.loss <= _ACCEPTABLE_LOSS]
    other = max(good, key=lambda rival: rival.speed.decode.value, default=None)
    if other := other or min(helpful, key=lambda rival: rival.quality.loss, default=None):
        speed, quality = rate_text(other.speed.decode.value), other.quality.label.lower()
        summary = f"The same model at {other.variant.quant} would write about {speed} tokens/s (quality: {quality})."
        yield Alternative("quant", summary, other)
    elif not rivals:
        yield from _quant_not_on_offer(plan)


def _quant_not_on_offer(plan: Plan) -> Iterator[Alternative]:
    """Suggest Q4_K_M for a lone large file, since nearly every model is published at that quant too."""
    if plan.variant.bits_per_weight < 6 or re.search("Q[1-4]", plan.variant.quant) or (plan.fits and plan.all_on_gpu):
        return
    other = plan_variant(plan.model, requantized(plan.variant), plan.situation)
    if _helps(other, plan):
        speed = rate_text(other.speed.decode.value)
        summary = f"The same model at {other.variant.quant}, if you get that file, would write about {speed} tokens/s."
        yield Alternative("other_file", summary, other)


def is_same_model(one: Plan, other: Plan) -> bool:
    ours, theirs = one.variant.shape, other.variant.shape
    return ours.architecture == theirs.architecture and math.isclose(ours.parameters, theirs.parameters, rel_tol=0.005)


def _other_model(plan: Plan, rivals: Sequence[Plan]) -> Iterator[Alternative]:
    """Offer the marked pick, or a faster pick if that one would gain nothing."""
    if grade_of(plan).is_good or plan.role is not ModelRole.CHAT:  # The catalog has only chat models.
        return
    if not (other := next((each for each in instead_of(plan.situation) if _helps(each, plan)), None)):
        return
    name = other.model.name
    if is_same_model(plan, other):
        if rivals or other.variant.quant == plan.variant.quant:  # Another quant or setting is then the fix.
            return
        name = f"{name} at {other.variant.quant}"
    fit = "fits on your card and " if other.all_on_gpu else ""
    yield Alternative("model", f"{name} {fit}writes {writing_text(other.speed.decode.value)}.", other)
