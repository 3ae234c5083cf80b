"""Describes a model of the catalog as it would run here, in the terms by which models are compared."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from elbowroom.app.common.units import GIB
from elbowroom.app.models.catalog import Listing
from elbowroom.app.models.model import Variant
from elbowroom.app.planning.inputs.goal import Goal
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.pace import BEYOND_READING, Pace
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.search.ability import ability, rating
from elbowroom.app.planning.search.catalog_filter import (
    could_be_usable,
    least_turn,
    twin_model,
    unpinned,
    uses_head,
)
from elbowroom.app.planning.search.optimizer import planned_answer
from elbowroom.app.planning.search.quant_choice import best_rank, rank
from elbowroom.app.planning.search.variant_plan import plan_variant

CLEARLY_FASTER = 1.2
NOISE = 3  # points of ability that the makers' scores cannot tell apart
WORTH_THE_RAM = 5  # points of ability
_MOST_OF_RAM = 0.75  # of what is free: past this, opening another program starts the swapping
_MUCH_MORE_RAM, _MUCH_SLOWER = 4 * GIB, 2
_LOOSEST_BOUND = 2  # A turn seldom takes more than this many times its lower bound.


@dataclass(frozen=True)
class Option:
    listing: Listing
    plan: Plan

    @property
    def goal(self) -> Goal:
        return self.plan.situation.goal

    @cached_property
    def ability(self) -> float:
        return ability(self.listing, self.goal.purpose, self.plan.quality)

    @cached_property
    def pace(self) -> Pace:
        return Pace.of(self.plan)

    @property
    def seconds(self) -> float:
        return self.pace.seconds

    @property
    def wait(self) -> float:
        return self.pace.wait

    @property
    def is_quick_enough(self) -> bool:
        """More speed than this is worth little ability."""
        return self.pace.writing >= BEYOND_READING and self.pace.strain <= 0.5

    @property
    def is_suited(self) -> bool:
        return self.goal.purpose in self.listing.purposes

    @property
    def holds_the_work(self) -> bool:
        return self.plan.context_per_request >= self.goal.turn.least_context

    @cached_property
    def is_usable(self) -> bool:
        return self.plan.fits and self.holds_the_work and self.pace.grade.is_good

    @property
    def parameters(self) -> int:
        return self.plan.variant.shape.parameters

    @property
    def fills_ram(self) -> bool:
        return self.plan.memory.ram_spare < (1 - _MOST_OF_RAM) * self.plan.situation.machine.ram.available

    def wastes_ram_beside(self, other: "Option") -> bool:
        """Say whether it fills the RAM for a few points more than `other`, which is faster, or as fast in less RAM."""
        if not self.fills_ram or (lead := self.ability - other.ability) > WORTH_THE_RAM:
            return False
        return other.outpaces(self) or (lead <= NOISE and not other.fills_ram and not self.outpaces(other))

    def is_poor_trade_for(self, other: "Option") -> bool:
        """Say whether it takes much more RAM than `other`, at half the speed, for a few points.

        How much RAM is free plays no part, since that changes from one reading to the next.
        """
        takes_more = other.plan.memory.ram_spare - self.plan.memory.ram_spare >= _MUCH_MORE_RAM
        is_slower = self.seconds >= _MUCH_SLOWER * other.seconds
        return takes_more and is_slower and self.ability - other.ability <= WORTH_THE_RAM

    def outpaces(self, other: "Option") -> bool:
        return self.seconds * CLEARLY_FASTER <= other.seconds


class Quants:
    """Gives a listing's hopeful quants as options, the best first. Planning takes time, so each waits until needed.

    A plan that uses a twin's head is for that twin.
    """

    def __init__(self, listing: Listing, situation: Situation, gone: Collection[str] = ()) -> None:
        self.listing, self._situation = listing, unpinned(situation)
        model = listing.model
        hopeful = tuple(each for each in model.variants if could_be_usable(model, each, self._situation))
        twin = None if model.twin and model.twin.reference in gone else model.twin
        self._model = replace(model, variants=hopeful or model.variants, twin=twin)
        self._compared = twin_model(self._model) or self._model  # The quants are ranked as the twin has them.
        self._places = range(len(self._model.variants))
        self._plans: dict[int, Plan] = {}
        self._options: dict[int, Option] = {}

    def __iter__(self) -> Iterator[Option]:
        yield self.first
        yield from self._in_order[1:]

    @cached_property
    def first(self) -> Option:
        """Return the recommended quant, or else the best that is usable."""
        return self.recommended if self.recommended.is_usable else self._in_order[0]

    @cached_property
    def recommended(self) -> Option:
        """Return the quant that the planner would choose. One that cannot win is not planned."""
        bounds = [self._best_rank(each) for each in self._compared.variants]
        best, *others = sorted(self._places, key=bounds.__getitem__)
        for place in others:
            if bounds[place] <= rank(self._plan(best)):
                best = min(best, place, key=lambda each: (rank(self._plan(each)), each))
        return self._option(best)

    def could_outpace(self, option: Option) -> bool:
        """Return False only where no quant's plan would be clearly faster than `option`."""
        least = [
            least_turn(self.listing.model, each, self._situation) * CLEARLY_FASTER for each in self._model.variants
        ]
        close = [place for place in self._places if least[place] <= option.seconds]
        if len(close) == len(least) or min(least) * _LOOSEST_BOUND <= option.seconds:
            return True
        # Planning the few that come close, smallest first, often spares planning the rest.
        return any(self._option(place).outpaces(option) for place in reversed(close))

    @cached_property
    def _in_order(self) -> list[Option]:
        options = map(self._option, self._places)
        return sorted(options, key=lambda each: (not each.is_usable, each is not self.recommended, -each.ability))

    def _best_rank(self, variant: Variant) -> tuple[int, bool, bool, float, int]:
        answer = planned_answer(variant.shape, self._situation)
        return best_rank(variant, self._situation, least_turn(self._compared, variant, self._situation, answer))

    def _plan(self, place: int) -> Plan:
        if place not in self._plans:
            self._plans[place] = plan_variant(self._compared, self._compared.variants[place], self._situation)
        return self._plans[place]

    def _option(self, place: int) -> Option:
        if place not in self._options:
            plan = self._plan(place)
            if self._model.twin and not uses_head(plan):
                plan = plan_variant(self._model, self._model.variants[place], self._situation)
            self._options[place] = Option(self.listing, plan)
        return self._options[place]


def is_hopeful(listing: Listing, situation: Situation) -> bool:
    return any(could_be_usable(listing.model, each, situation) for each in reversed(listing.model.variants))


def is_surely_outclassed(listing: Listing, by: Option, situation: Situation) -> bool:
    """Return True only where `by` is abler and faster than every quant would be. It takes no search."""
    margin = NOISE if listing.outline.parameters > by.parameters else 0
    if by.fills_ram or by.ability <= rating(listing, situation.goal.purpose) + margin:
        return False
    return all(least_turn(listing.model, each, unpinned(situation)) > by.seconds for each in listing.model.variants)
