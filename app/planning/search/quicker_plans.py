"""Looks for any plan that is clearly quicker, since only the lack of one shows that the hardware can do no more."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any

from elbowroom.app.common.errors import Problem
from elbowroom.app.models.sketch import requantized
from elbowroom.app.planning.inputs.goal import Goal, Pins
from elbowroom.app.planning.inputs.oom_limits import NO_OOM_LIMITS
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.pace import FELT, Pace
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.search.levers import MOST_GUESSES
from elbowroom.app.planning.search.variant_plan import plan_variant

# These say what the user needs. Letting go of one changes what is asked for, and may be slower.
_NEEDS = ("ctx_size", "parallel")
_VRAM_LIMITS = ("reserve", "vram_cap")
_NEARLY_AS_QUICK = 1.03
_SHORTEST_CONTEXT = 1024
_LARGE_QUANT = 6  # bits for each weight. Nearly every such model is published at Q4_K_M too
# A probe changes a few settings at once, and may miss a better mix of them by a little.
_PROBES_DOUBT = 1.04


def speedup(old: Plan, new: Plan) -> float:
    """Return how many times as quick `new` is: in a typical turn, or in writing if the turn is no slower."""
    if not new.fits:
        return 0
    turn = max(Pace.of(old).seconds / Pace.of(new).seconds, old.turn_seconds / new.turn_seconds)
    return max(turn, new.speed.decode.value / old.speed.decode.value) if turn >= 1 else turn


def pinned_names(goal: Goal) -> list[str]:
    """Return what the user has fixed, apart from llama-server's other flags."""
    pins = [each.name for each in fields(Pins) if each.name != "flags" and getattr(goal.pins, each.name) is not None]
    return pins + [name for name in _VRAM_LIMITS if getattr(goal, name) is not None]


def unpinned(plan: Plan, names: Iterable[str]) -> Plan | None:
    """Plan again without these pins. Return None if the others clash without them."""
    return _planned(plan, _without(plan.situation, names))


def costly_pins(plan: Plan) -> tuple[list[str], Plan] | None:
    """Return the fewest pins that cost speed or prevent a fit, even if only together, and the plan without them."""
    pinned = pinned_names(plan.situation.goal)
    sets = dict.fromkeys((tuple(name for name in pinned if name not in _NEEDS), tuple(pinned)))
    tried = [(list(names), other) for names in sets if names and (other := unpinned(plan, names)) and other.fits]
    if not tried:
        return None
    names, best = min(tried, key=lambda pair: Pace.of(pair[1]).seconds)
    if plan.fits and speedup(plan, best) < FELT:
        return None
    enough = Pace.of(best).seconds * _NEARLY_AS_QUICK
    for name in sorted(names, key=lambda name: name not in _NEEDS):
        fewer = [each for each in names if each != name]
        other = unpinned(plan, fewer) if fewer else None
        if other and other.fits and Pace.of(other).seconds <= enough:
            names, best = fewer, other
    return names, best


def quicker_with(plan: Plan, calculated: Plan, rivals: Sequence[Plan]) -> str:
    """Name what a clearly quicker plan would need, or return nothing. `calculated` is `plan` before a dry run."""
    for need, other in _probes(calculated, rivals):
        if other and max(speedup(plan, other), speedup(calculated, other)) * _PROBES_DOUBT >= FELT:
            return need
    return ""


def _probes(plan: Plan, rivals: Sequence[Plan]) -> Iterator[tuple[str, Plan | None]]:
    """Each keeps the changes of those before it, so the first that is quicker gives up least."""
    situation, shape = plan.situation, plan.variant.shape
    if pinned := pinned_names(situation.goal):
        situation = _without(situation, (name for name in pinned if name not in _NEEDS))
        yield "other settings than those that you fixed", _planned(plan, situation)
    if situation.learned(shape) != NO_OOM_LIMITS:
        situation = situation.with_limits(NO_OOM_LIMITS, shape)
        yield "the limits that a failed load taught lifted", _planned(plan, situation)
    quants = [rival.variant for rival in rivals]
    yield from ((f"the quant {rival.variant.quant}", rival) for rival in sorted(rivals, key=lambda it: it.quality.loss))
    if not rivals and plan.variant.bits_per_weight >= _LARGE_QUANT:
        quants.append(requantized(plan.variant))
        yield f"the quant {quants[0].quant}", _planned(replace(plan, variant=quants[0]), situation)
    if plan.model.head_for(plan.variant):
        guessing = situation.with_pins(spec_draft_n_max=MOST_GUESSES)
        yield "more guesses at once, if they prove right", _planned(plan, guessing)
    short = _without(situation, _NEEDS).with_pins(ctx_size=_SHORTEST_CONTEXT)
    if not plan.all_on_gpu or len(plan.used_gpus) > 1 or pinned:
        yield "a shorter context", _planned(plan, short)
    short = short.with_pins(cache_type_k="q4_0", cache_type_v="q4_0")
    yield "a context that is shorter or stored in fewer bits", _planned(plan, short)
    if quants and (smallest := min(quants, key=lambda variant: variant.size)).size < plan.variant.size:
        yield "a smaller quant and a shorter context", _planned(replace(plan, variant=smallest), short)


def _without(situation: Situation, names: Iterable[str]) -> Situation:
    dropped: dict[str, Any] = dict.fromkeys(names)
    limits = {name: dropped.pop(name) for name in _VRAM_LIMITS if name in dropped}
    return replace(situation, goal=replace(situation.goal, **limits)).with_pins(**dropped)


def _planned(plan: Plan, situation: Situation) -> Plan | None:
    with suppress(Problem):  # the model or the engine does not take those pins
        return plan_variant(plan.model, plan.variant, situation)
    return None
