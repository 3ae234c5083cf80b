"""Picks three models for this machine and goal: the fastest, a balanced one, and the smartest that is usable."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile, pairwise

from elbowroom.app.common.units import duration_text, rate_text
from elbowroom.app.models.catalog import Listing, catalog
from elbowroom.app.planning.inputs.goal import Preference, Purpose
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.pace import grade_of
from elbowroom.app.planning.picks.options import (
    CLEARLY_FASTER,
    NOISE,
    WORTH_THE_RAM,
    Option,
    Quants,
    is_hopeful,
    is_surely_outclassed,
)
from elbowroom.app.planning.picks.shortlist import Entry, listed_entry
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.search.ability import rating
from elbowroom.app.planning.search.catalog_filter import unpinned

_TITLES = {Preference.FASTER: "Fastest", Preference.BALANCED: "Balanced", Preference.SMARTER: "Smartest"}
_WORK = {
    Purpose.CHAT: "chat",
    Purpose.CODING: "coding",
    Purpose.DOCUMENTS: "long documents",
    Purpose.AGENT: "coding agents",
}
_WORTHY = 0.5  # of the smartest one's ability: below this, speed is no excuse
_POINTS_PER_DOUBLING = 12  # of a turn's time
_SAME_BARGAIN = 1  # points: of two trades this close, the abler model is taken
_WIDEST_STEP = 3  # times the wait, from one pick to the next: more is a hole
_NEARLY_AS_ABLE = 0.85
_last_asked: tuple[Situation, list[Plan]] | None = None


@dataclass(frozen=True)
class Pick:
    title: str
    why: str
    entry: Entry
    preferred: bool  # the one for the goal's preference
    ability: float  # at its quant, where the catalog's yardstick has 100
    listing: Listing

    @property
    def preference(self) -> Preference:
        return next(taste for taste, title in _TITLES.items() if title == self.title)


def picks(situation: Situation, gone: Collection[str] = ()) -> list[Pick]:
    """Return the picks, fastest first. No model comes twice, so a machine with few usable models gets fewer.

    `gone` holds references to pass over. Exactly one pick is preferred, unless every model has gone.
    """
    purpose = situation.goal.purpose
    listings = [each for each in catalog() if each.reference not in gone and rating(each, purpose)]
    if not listings:
        return []
    hopeful = [each for each in listings if is_hopeful(each, situation)]
    models = _planned(hopeful or listings[:1], situation, gone)
    if not (usable := _usable_firsts(models)):
        return [_last_resort(list(_every_quant(models)))]
    smartest = max(usable, key=lambda option: option.ability)
    if len(chosen := _choose(smartest, usable)) < len(_TITLES):
        chosen = max(chosen, _choose(smartest, [each for each in _every_quant(models) if each.is_usable]), key=len)
    chosen, preferred = _without_a_bad_trade(chosen, models), situation.goal.preference
    if preferred not in chosen:
        fair = [taste for taste, option in chosen.items() if _is_fair_trade(option, smartest)]
        preferred = max(fair, key=lambda taste: _bargain(chosen[taste]))
    return [_as_pick(option, taste, _why(taste, chosen), taste is preferred) for taste, option in chosen.items()]


def instead_of(situation: Situation) -> list[Plan]:
    """Return the plans to offer in place of a slow model: the marked pick's, and then those of the faster picks.

    Every quant and every change of a setting asks again for the same machine, so the last answer is kept.
    """
    global _last_asked
    situation = replace(unpinned(situation), set_aside=0)
    if not (last := _last_asked) or last[0] != situation:
        chosen = list(dropwhile(lambda pick: not pick.preferred, reversed(picks(situation))))
        _last_asked = last = situation, [pick.entry.plan for pick in chosen if grade_of(pick.entry.plan).is_good]
    return last[1]


def _sparing_ram(quants: Quants, models: Sequence[Quants]) -> Iterator[Option]:
    """Leave out each option that fills the RAM for little, so that no later rule can pick or mark it."""
    left = (each for each in quants if not (each.fills_ram and _wastes_ram(each, models)))
    # A poor quant is no stand-in for the model.
    if (first := next(left, None)) and first.ability >= quants.first.ability - WORTH_THE_RAM:
        yield first
        yield from left


def _wastes_ram(option: Option, models: Sequence[Quants]) -> bool:
    usable = [each for each in models if each.first.is_usable]
    rivals = [each for each in usable if each.first.is_suited] or usable
    close = (each for each in rivals if option.ability - rating(each.listing, option.goal.purpose) <= WORTH_THE_RAM)
    return any(other.is_usable and option.wastes_ram_beside(other) for quants in close for other in quants)


def _usable_firsts(models: Sequence[Quants]) -> list[Option]:
    firsts = (next(_sparing_ram(each, models), None) for each in models)
    return [option for option in firsts if option and option.is_usable]


def _every_quant(models: Sequence[Quants]) -> Iterator[Option]:
    return (option for each in models for option in _sparing_ram(each, models))


def _planned(listings: Sequence[Listing], situation: Situation, gone: Collection[str]) -> list[Quants]:
    """Planning takes time, so models that were not made for the goal get it only if one could be the smartest."""
    purpose = situation.goal.purpose
    suited = [each for each in listings if purpose in each.purposes]
    others = [each for each in listings if purpose not in each.purposes]
    by_model = {each.listing.reference: each for each in _contenders(suited, situation, gone)}
    best = max((each.first.ability for each in by_model.values() if each.first.is_usable), default=0)
    if any(rating(each, purpose) >= best for each in others):
        for each in (*suited, *others):  # the smartest may change, and with it who is a contender
            by_model[each.reference] = by_model.get(each.reference) or Quants(each, situation, gone)
    return [by_model[each.reference] for each in (*suited, *others) if each.reference in by_model]


def _contenders(listings: Sequence[Listing], situation: Situation, gone: Collection[str]) -> list[Quants]:
    """Plan the ablest models first. One that is outclassed, or neither the smartest nor faster, is never picked."""
    purpose, models = situation.goal.purpose, list[Quants]()
    for listing in sorted(listings, key=lambda each: -rating(each, purpose)):
        # A quant that is dropped for filling the RAM stays dropped, whichever models come after it.
        usable = _usable_firsts(models)
        if usable and is_surely_outclassed(listing, min(usable, key=lambda option: option.seconds), situation):
            continue
        # One that fills the RAM may yet be dropped, so it rules no other out.
        roomy = (option for option in usable if not option.fills_ram)
        smartest = max(roomy, key=lambda option: (option.ability, option.seconds), default=None)
        quants = Quants(listing, situation, gone)
        if not smartest or rating(listing, purpose) >= smartest.ability or quants.could_outpace(smartest):
            models.append(quants)
    return models


def _is_fair_trade(option: Option, abler: Option) -> bool:
    return not abler.is_quick_enough or option.ability >= _NEARLY_AS_ABLE * abler.ability


def _without_a_bad_trade(chosen: dict[Preference, Option], models: Sequence[Quants]) -> dict[Preference, Option]:
    """Balanced must not give up much to outrun a model that already writes faster than anyone reads."""
    balanced, smartest = chosen.get(Preference.BALANCED), chosen[Preference.SMARTER]
    if not balanced or _is_fair_trade(balanced, smartest):
        return chosen
    usable = [each for each in _every_quant(models) if each.is_usable]
    quicker = (each for each in _faster_than(smartest, usable) if each.is_suited and _is_fair_trade(each, smartest))
    fair = [each for each in quicker if _faster_than(each, [chosen[Preference.FASTER]])]
    middle = {Preference.BALANCED: max(fair, key=_bargain)} if fair else {}
    return {Preference.FASTER: chosen[Preference.FASTER], **middle, Preference.SMARTER: smartest}


def _as_pick(option: Option, taste: Preference, why: str, preferred: bool) -> Pick:
    if seconds := option.plan.first_prompt_seconds:
        why = f"{why} An agent's first prompt takes it about {duration_text(seconds)}."
    entry = listed_entry(option.listing, option.plan, option.plan.situation)
    return Pick(_TITLES[taste], why, entry, preferred, option.ability, option.listing)


def _bargain(option: Option) -> float:
    return option.ability - _POINTS_PER_DOUBLING * math.log2(option.wait)


def _trouble(option: Option) -> tuple[int, bool, float]:
    return option.plan.memory.ram_shortfall, not option.holds_the_work, option.seconds


def _choose(smartest: Option, usable: Sequence[Option]) -> dict[Preference, Option]:
    """Choose picks of which each is clearly faster than the next, and less able.

    A model that was not made for the goal is picked only if the smartest was not made for it either.
    """
    faster = _faster_than(smartest, [option for option in usable if option.is_suited or not smartest.is_suited])
    faster = [each for each in faster if not any(map(each.is_poor_trade_for, faster))]
    chosen = _by_bargain(smartest, faster)
    if _widest_step(chosen) <= _WIDEST_STEP:
        return chosen
    return min(chosen, _bridged(chosen, faster), key=_widest_step)


def _by_bargain(smartest: Option, faster: Sequence[Option]) -> dict[Preference, Option]:
    """Balanced is the best trade of ability for speed among the worthy, and Fastest the quickest that is left."""
    # Nobody wants a model that another beats on both counts.
    faster = [each for each in faster if not any(o.ability > each.ability and o.seconds < each.seconds for o in faster)]
    if not faster:
        return {Preference.SMARTER: smartest}
    worthy = [option for option in faster if option.ability >= _WORTHY * smartest.ability]
    middle = [option for option in worthy if _faster_than(option, faster)]
    if not middle:
        return {Preference.FASTER: _fastest(worthy or faster), Preference.SMARTER: smartest}
    best = max(map(_bargain, middle))
    balanced = max((each for each in middle if _bargain(each) >= best - _SAME_BARGAIN), key=lambda each: each.ability)
    fastest = _fastest(_faster_than(balanced, worthy) or _faster_than(balanced, faster))
    return {Preference.FASTER: fastest, Preference.BALANCED: balanced, Preference.SMARTER: smartest}


def _widest_step(chosen: dict[Preference, Option]) -> float:
    return max((slower.wait / faster.wait for faster, slower in pairwise(chosen.values())), default=1)


def _bridged(chosen: dict[Preference, Option], faster: Sequence[Option]) -> dict[Preference, Option]:
    """Make the balanced pick the ablest that closes the hole, or else the one that narrows it most.

    Among those whose scores cannot be told apart, the one with the most weights wins.
    """
    smartest = chosen[Preference.SMARTER]
    edge, _ = max(pairwise(chosen.values()), key=lambda pair: pair[1].wait / pair[0].wait)  # the hole's fast side

    def step(option: Option) -> float:
        return max(option.wait / edge.wait, smartest.wait / option.wait)

    sound = [option for option in faster if not any(_outclasses(other, option) for other in faster)]
    middle = [each for each in sound if each.ability >= _WORTHY * smartest.ability and _faster_than(each, sound)]
    if not middle:
        return chosen
    bridges = [option for option in middle if step(option) <= _WIDEST_STEP] or [min(middle, key=step)]
    ablest = max(option.ability for option in bridges)
    balanced = max((each for each in bridges if each.ability >= ablest - NOISE), key=lambda each: each.parameters)
    fastest = max(_faster_than(balanced, [edge]) or _faster_than(balanced, sound), key=_bargain)
    return {Preference.FASTER: fastest, Preference.BALANCED: balanced, Preference.SMARTER: smartest}


def _outclasses(one: Option, other: Option) -> bool:
    """Say whether `one` is faster and abler. Against a larger model, a lead within the scores' noise does not count."""
    margin = NOISE if other.parameters > one.parameters else 0
    return one.seconds < other.seconds and one.ability > other.ability + margin


def _faster_than(slower: Option, options: Sequence[Option]) -> list[Option]:
    others = (option for option in options if option.listing.original != slower.listing.original)
    return [each for each in others if each.ability < slower.ability and each.outpaces(slower)]


def _fastest(options: Sequence[Option]) -> Option:
    """Return the ablest of those whose speeds nobody would tell apart."""
    least = min(option.wait for option in options)
    alike = [option for option in options if option.wait < least * CLEARLY_FASTER]
    return max(alike, key=lambda option: option.ability)


def _why(taste: Preference, chosen: dict[Preference, Option]) -> str:
    option, smartest = chosen[taste], chosen[Preference.SMARTER]
    work, where = _WORK[option.goal.purpose], _where(option.plan)
    if not option.is_suited:
        return f"It {where} and was not made for {work}, but the models that were are too large or too slow here."
    if taste is Preference.SMARTER:
        return f"It scores best for {work} of all that suit this machine, and {where}."
    gain = f"answers {smartest.seconds / option.seconds:.1f} times as fast as {smartest.listing.name}"
    return f"It {where} and {gain}, with {option.ability / smartest.ability:.0%} of its score for {work}."


def _where(plan: Plan) -> str:
    shape = plan.variant.shape
    if plan.all_on_gpu:
        cards = len(plan.settings.placement.gpus)
        return f"fits across {cards} GPUs" if cards > 1 else "fits on the GPU"
    if shape.experts:
        active, total = (f"{count / 1e9:.0f}" for count in (shape.active_parameters, shape.parameters))
        return f"runs well from RAM (each token uses {active} of its {total} billion weights)"
    return "runs partly on the GPU" if plan.gpu_layers else "runs from RAM"


def _last_resort(options: Sequence[Option]) -> Pick:
    """Pick the least bad option, and say what is wrong with it."""
    option = min(options, key=_trouble)
    plan, work = option.plan, _WORK[option.goal.purpose]
    if not plan.fits:
        why = "Not even this, the smallest, fits in the memory that is free: close other programs, and look again."
    elif not option.holds_the_work:
        why = f"No model has room for {work} here: this one holds {plan.context_per_request:,} tokens at once."
    else:
        wait, rate = duration_text(option.pace.reading), rate_text(option.pace.writing)
        pace = f"reads a prompt in {wait}, then writes {rate} tokens/s"
        why = f"Every model is slow for {work} here: this one, the quickest, {pace}."
    return _as_pick(option, Preference.FASTER, why, preferred=True)
