"""Describes a model of the catalog as it would run here, in the terms by which models are compared."""

from collections.abc import Collection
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
    plan_listed,
    twin_model,
    unpinned,
    uses_head,
)
from elbowroom.app.planning.search.quant_choice import choose_quant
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


def plan_listing(listing: Listing, situation: Situation, gone: Collection[str] = ()) -> tuple[Plan, list[Plan]]:
    """Return the recommended quant's plan and each hopeful quant's. A plan that uses a twin's head is for that twin."""
    situation = unpinned(situation)
    model = replace(listing.model, variants=_hopeful_variants(listing, situation) or listing.model.variants)
    twin = twin_model(model)
    if not twin or twin.reference in gone:
        best, plans = choose_quant(replace(model, twin=None), situation)
        return best, list(plans)
    best, plans = choose_quant(twin, situation)
    by_quant = {
        variant.quant: plan if uses_head(plan) else plan_variant(model, variant, situation)
        for variant, plan in zip(model.variants, plans, strict=True)
    }
    return by_quant[best.variant.quant], list(by_quant.values())


def options_for(listing: Listing, situation: Situation, gone: Collection[str]) -> list[Option]:
    """First comes the quant that the planner recommends, or else the best that is usable."""
    best, plans = plan_listing(listing, situation, gone)
    options = (Option(listing, plan) for plan in plans)
    return sorted(options, key=lambda option: (not option.is_usable, option.plan is not best, -option.ability))


def is_hopeful(listing: Listing, situation: Situation) -> bool:
    return any(could_be_usable(listing.model, each, situation) for each in reversed(listing.model.variants))


def is_surely_outclassed(listing: Listing, by: Option, situation: Situation) -> bool:
    """Return True only where `by` is abler and faster than every quant would be. It takes no search."""
    margin = NOISE if listing.outline.parameters > by.parameters else 0
    if by.fills_ram or by.ability <= rating(listing, situation.goal.purpose) + margin:
        return False
    return all(least_turn(listing.model, each, unpinned(situation)) > by.seconds for each in listing.model.variants)


def could_outpace(listing: Listing, option: Option, situation: Situation, gone: Collection[str]) -> bool:
    """Return False only where no quant's plan would be clearly faster than `option`."""
    situation, model = unpinned(situation), listing.model
    variants = _hopeful_variants(listing, situation) or model.variants
    least = [least_turn(model, each, situation) * CLEARLY_FASTER for each in variants]
    close = [each for each, seconds in zip(variants, least, strict=True) if seconds <= option.seconds]
    if len(close) == len(variants) or min(least) * _LOOSEST_BOUND <= option.seconds:
        return True
    # Planning the few that come close, smallest first, often spares planning the rest.
    twin = None if model.twin and model.twin.reference in gone else model.twin
    plans = (plan_listed(replace(model, variants=(each,), twin=twin), situation) for each in reversed(close))
    return any(Option(listing, plan).outpaces(option) for plan in plans)


def _hopeful_variants(listing: Listing, situation: Situation) -> tuple[Variant, ...]:
    return tuple(each for each in listing.model.variants if could_be_usable(listing.model, each, situation))
