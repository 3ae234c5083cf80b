"""Chooses among a model's quants, by quality and speed."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress

from elbowroom.app.common.errors import Problem
from elbowroom.app.models.model import Model, Variant
from elbowroom.app.planning.inputs.goal import Preference
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.pace import felt_gain, grade_of
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.search.quality import Quality, quality_of
from elbowroom.app.planning.search.variant_plan import plan_variant

# How much longer a turn (as a logarithm) is worth each unit of loss, and the most loss that is chosen unasked.
_TASTES = {Preference.FASTER: (3, 0.25), Preference.BALANCED: (10, 0.12), Preference.SMARTER: (40, 0.06)}
_WORTH_A_DOWNLOAD = 2  # times as quick a turn as that of a slow quant on disk
_UNNOTICED_WAIT = 8.0  # seconds: halving a turn that is already short is worth little


def choose_quant(model: Model, situation: Situation) -> tuple[Plan, tuple[Plan, ...]]:
    """Return the best plan and every quant's, without their words."""
    if not (plans := tuple(plan_each(model, situation))):
        plans = (plan_variant(model, model.variants[0], situation),)  # it raises, with the reason
    return best_quant(plans), plans


def best_quant(plans: Sequence[Plan]) -> Plan:
    """A quant that is on disk and suits comes before a better one, since nobody asked for another download."""
    best = min(plans, key=rank)
    here = (plan for plan in plans if plan.variant.path and plan.fits)
    if not best.role.writes:
        return min(here, key=rank, default=best)
    suited = (plan for plan in here if grade_of(plan).is_good or felt_gain(plan, best) < _WORTH_A_DOWNLOAD)
    return best if best.variant.path else min(suited, key=rank, default=best)


def plan_each(model: Model, situation: Situation, but: Variant | None = None) -> Iterator[Plan]:
    """Leave out a file that the pins do not suit, such as one without the prediction head that they ask for."""
    for variant in (each for each in model.variants if each is not but):
        with suppress(Problem):
            yield plan_variant(model, variant, situation)


def rank(plan: Plan) -> tuple[int, bool, bool, float, int]:
    """Order the plans for one model's quants, the best first."""
    trade = _trade(plan.variant, plan.quality, plan.situation, plan.cost)
    return plan.memory.gpu_shortfall, not plan.fits, *trade


def best_rank(variant: Variant, situation: Situation, least_cost: float) -> tuple[int, bool, bool, float, int]:
    """Return a rank that no plan for this quant beats, if none costs less than `least_cost`."""
    return 0, False, *_trade(variant, quality_of(variant), situation, least_cost)


def _trade(variant: Variant, quality: Quality, situation: Situation, cost: float) -> tuple[bool, float, int]:
    worth, most_loss = _TASTES[situation.goal.preference]
    # Vectors from two quants differ, so the choice among them must not follow the memory that is free today.
    burden = math.log(cost + _UNNOTICED_WAIT) * variant.shape.role.writes + worth * quality.loss
    return quality.loss > most_loss, burden, variant.size
