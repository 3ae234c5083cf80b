"""Decides on speculation, pinned RAM and the expert cache. Each is kept only if the turn gets quicker."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from elbowroom.app.models.model import Model, Variant
from elbowroom.app.models.shape import Shape
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.inputs.speculation import adds_ngram, head_is_barred, most_guesses, wants_head
from elbowroom.app.planning.memory.allocation import Correction, table_on_disk
from elbowroom.app.planning.memory.layout import Layout
from elbowroom.app.planning.plan import OtherWay
from elbowroom.app.planning.search.expert_cache import may_cache, with_expert_cache
from elbowroom.app.planning.search.optimizer import WORTH_A_DRAWBACK, Candidate, ExtraMemory, Search
from elbowroom.app.planning.settings import NGRAM_TYPE, Context, Placement
from elbowroom.app.planning.speed.times import SpeedModel

WORTH_PINNING = 1.01  # times the reading speed
USUAL_GUESSES, MOST_GUESSES = 2, 4
_WORTH_A_GUESS = 1.02  # times as quick. A further guess takes memory, and loses more where the text is hard to guess
_OTHER_GUESSES = (1, 3, MOST_GUESSES)


class Searched(NamedTuple):
    search: Search
    candidate: Candidate
    find_other_way: Callable[[], OtherWay] | None = None


def choose_levers(
    model: Model, variant: Variant, situation: Situation, correction: Correction, extra: ExtraMemory
) -> Searched:
    shape, pins, head = variant.shape, situation.goal.pins, model.head_for(variant)

    def search_with(guesses: int) -> Search:
        return Search(Layout(shape, head if guesses else None), situation, correction, extra, guesses)

    def searched(search: Search) -> list[Searched]:
        mapped, *pinned = (
            Searched(each.search, with_expert_cache(each.search, each.candidate, situation, correction))
            for each in _mapped_and_pinned(search, situation, correction)
        )
        return [mapped, *(each for each in pinned if _is_quicker(each, mapped))]

    if wants_head(pins):
        return searched(search_with(pins.spec_draft_n_max or min(USUAL_GUESSES, most_guesses(pins))))[-1]
    plain_search = search_with(0)
    if not head or correction.plain or head_is_barred(shape, situation):
        return searched(plain_search)[-1]
    guessing = searched(search_with(min(USUAL_GUESSES, most_guesses(pins))))
    on = guessing[-1]
    # Where the head surely gains, the other way is searched only for a plan that is shown.
    if _surely_gains(found := on.candidate, plain_search, correction.expert_cache or may_cache(shape, situation)):
        return on._replace(find_other_way=cache(lambda: _as_other_way(searched(search_with(0))[-1], found)))
    plain = searched(plain_search)
    off = plain[-1]
    # The head is also kept where it wins only while mapped, so that asking for mapped RAM never gives a quicker plan.
    gains = _gains(on, off, WORTH_A_DRAWBACK) or _gains(guessing[0], plain[0], WORTH_A_DRAWBACK)
    chosen, other = (on, off) if gains and _is_quicker(on, off) else (off, on)
    other_way = _as_other_way(other, chosen.candidate)
    return chosen._replace(find_other_way=lambda: other_way)


def _surely_gains(candidate: Candidate, rival: Search, cached: bool) -> bool:
    """Say whether it gains on whatever `rival` could find."""
    least = rival.least_turn(cached)
    return candidate.rank < (0, False, least) and candidate.turn_seconds * WORTH_A_DRAWBACK < least


def _mapped_and_pinned(search: Search, situation: Situation, correction: Correction) -> list[Searched]:
    """Return the best choice with mapped RAM, followed by the one with pinned RAM if that is better."""
    mapped = _finished(search, search.best(), situation, correction)
    if not _may_pin(search.layout.shape, situation) or search.layout.all_on_gpu(mapped.candidate.placement):
        return [mapped]
    pinning = search.pinning_ram()
    pinned = _finished(pinning, pinning.best(mapped.candidate.placement.gpus), situation, correction)
    if not _is_quicker(pinned, mapped):  # it spent the gain on something else, such as context
        pinned = Searched(pinning, pinning.refitted(mapped.candidate, mapped.candidate.context))
    found = pinned.candidate
    reading = reading_speeds(search.speed, found.context, found.placement, situation, found.paged)
    return [mapped, pinned] if _is_quicker(pinned, mapped) and reading[1] >= WORTH_PINNING * reading[0] else [mapped]


def reading_speeds(
    speed: SpeedModel, context: Context, placement: Placement, situation: Situation, paged: float
) -> list[float]:
    """Return tokens a second for the goal's prompt, with the weights in RAM first mapped and then pinned."""
    tokens, placements = situation.goal.turn.prompt, (replace(placement, pinned=each) for each in (False, True))
    return [tokens / speed.prompt(context, each, tokens, 0, paged).total for each in placements]


def _may_pin(shape: Shape, situation: Situation) -> bool:
    traits, limits = situation.traits, situation.learned(shape)
    can = traits.pins_ram and not traits.blas
    barred = situation.goal.pins.load_mode or limits.mapped or limits.lean_ram
    keeps_table = table_on_disk(shape, situation) == table_on_disk(shape, situation.with_pins(load_mode="none"))
    return can and keeps_table and not barred and situation.goal.turn.reads_much


def _finished(search: Search, best: Candidate, situation: Situation, correction: Correction) -> Searched:
    """Settle the number of guesses and n-gram speculation, which move too little memory to need a whole search."""
    choice = Searched(search, best)
    if best.context.guesses and situation.goal.pins.spec_draft_n_max is None:
        for guesses in (each for each in _OTHER_GUESSES if each <= most_guesses(situation.goal.pins)):
            other = Searched(search, search.refitted(best, replace(best.context, guesses=guesses)))
            times = _WORTH_A_GUESS if guesses > choice.candidate.context.guesses else 1
            choice = other if _gains(other, choice, times) else choice
    if adds_ngram(search.layout.shape, situation) and not correction.plain:
        context = replace(choice.candidate.context, other_speculation=(NGRAM_TYPE,))
        other = Searched(search, search.refitted(choice.candidate, context))
        choice = other if _gains(other, choice) else choice
    return choice


def _is_quicker(one: Searched, other: Searched, times: float = 1) -> bool:
    fits_as_well = one.candidate.rank[:2] <= other.candidate.rank[:2]
    return fits_as_well and one.candidate.turn_seconds * times < other.candidate.turn_seconds


def _gains(one: Searched, other: Searched, times: float = 1) -> bool:
    """Say whether `one` is quicker, and still better once its compromises are counted."""
    return _is_quicker(one, other, times) and one.candidate.rank < other.candidate.rank


def _as_other_way(other: Searched, chosen: Candidate) -> OtherWay:
    found = other.candidate
    decode = 1 / other.search.speed.token(found.context, found.placement, 0, found.paged).total
    return OtherWay(found.rank[:2] <= chosen.rank[:2], decode, found.turn_seconds)
