"""Chooses among a model's quants, by quality and speed."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.units import rate_text, size_text
from elbowroom.app.models.model import Model, Variant
from elbowroom.app.planning.inputs.goal import Preference
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.pace import felt_gain, grade_of
from elbowroom.app.planning.plan import Plan, Recommendation
from elbowroom.app.planning.search.alternatives import with_advice
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.app.planning.wording.reasons import reasons_for, warnings_for

# How much longer a turn (as a logarithm) is worth each unit of loss, and the most loss that is chosen unasked.
_TASTES = {Preference.FASTER: (3, 0.25), Preference.BALANCED: (10, 0.12), Preference.SMARTER: (40, 0.06)}
_WORTH_A_DOWNLOAD = 2  # times as quick a turn as that of a slow quant on disk
_UNNOTICED_WAIT = 8.0  # seconds: halving a turn that is already short is worth little


def recommend(model: Model, situation: Situation) -> Recommendation:
    best, plans = choose_quant(model, situation)
    return Recommendation(plans, explain(best, plans))


def choose_quant(model: Model, situation: Situation) -> tuple[Plan, tuple[Plan, ...]]:
    """Return the best plan and every quant's, without their words."""
    if not (plans := tuple(plan_each(model, situation))):
        plans = (plan_variant(model, model.variants[0], situation),)  # it raises, with the reason
    return _choice(plans), plans


def _choice(plans: Sequence[Plan]) -> Plan:
    """A quant that is on disk and suits comes before a better one, since nobody asked for another download."""
    best = min(plans, key=_rank)
    here = (plan for plan in plans if plan.variant.path and plan.fits)
    if not best.role.writes:
        return min(here, key=_rank, default=best)
    suited = (plan for plan in here if grade_of(plan).is_good or felt_gain(plan, best) < _WORTH_A_DOWNLOAD)
    return best if best.variant.path else min(suited, key=_rank, default=best)


def _better_quant(plan: Plan, rivals: Sequence[Plan]) -> str:
    """Where a quant was chosen for being on disk, say which would be better and how to get it."""
    if not plan.role.writes:
        return ""
    best = min((plan, *rivals), key=_rank)
    if best.variant.path or not plan.variant.path or _choice((plan, *rivals)).variant is not plan.variant:
        return ""
    before, after = rate_text(plan.speed.decode.value), rate_text(best.speed.decode.value)
    speed = f"write about {after} tokens/s" + ("" if before == after else f" instead of {before}")
    gain = f"be closer to the original model, and {speed}" if best.quality.loss < plan.quality.loss else speed
    name = f"{plan.model.reference}:{best.variant.quant}"
    name = name if re.fullmatch(r"[\w./:@-]+", name) else f'"{name}"'
    return (
        f"{plan.variant.quant} is used because it is already on this computer. {best.variant.quant} would {gain}. "
        f"To get it ({size_text(best.variant.size)}), run `elbowroom pull {name}`."
    )


def plan_each(model: Model, situation: Situation, but: Variant | None = None) -> Iterator[Plan]:
    """Leave out a file that the pins do not suit, such as one without the prediction head that they ask for."""
    for variant in (each for each in model.variants if each is not but):
        with suppress(Problem):
            yield plan_variant(model, variant, situation)


def explain(plan: Plan, rivals: Sequence[Plan] = ()) -> Plan:
    """Add the words. `rivals` are the plans for the model's other quants."""
    rivals = [rival for rival in rivals if rival.variant is not plan.variant]
    warnings = (*warnings_for(plan), *filter(None, [_better_quant(plan, rivals)]))
    plan = with_advice(replace(plan, warnings=warnings), rivals)
    recommended = all(_rank(plan) <= _rank(rival) for rival in rivals)
    return replace(plan, reasons=reasons_for(plan, rivals if recommended else ()))


def _rank(plan: Plan) -> tuple[int, bool, bool, float, int]:
    worth, most_loss = _TASTES[plan.situation.goal.preference]
    # Vectors from two quants differ, so the choice among them must not follow the memory that is free today.
    burden = math.log(plan.cost + _UNNOTICED_WAIT) * plan.role.writes + worth * plan.quality.loss
    return plan.memory.gpu_shortfall, not plan.fits, plan.quality.loss > most_loss, burden, plan.variant.size
