"""Recommends a model's best plan, with its reasons and its alternatives."""

import re
from collections.abc import Sequence
from dataclasses import replace

from elbowroom.app.common.units import rate_text, size_text
from elbowroom.app.models.model import Model
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.plan import Plan, Recommendation
from elbowroom.app.planning.search.alternatives import with_advice
from elbowroom.app.planning.search.quant_choice import best_quant, choose_quant, rank
from elbowroom.app.planning.wording.reasons import reasons_for, warnings_for


def recommend(model: Model, situation: Situation) -> Recommendation:
    best, plans = choose_quant(model, situation)
    return Recommendation(plans, explain(best, plans))


def better_quant(plan: Plan, rivals: Sequence[Plan]) -> Plan | None:
    """Where a quant was chosen for being on disk, return the plan of one that would be better."""
    if not plan.role.writes:
        return None
    best = min((plan, *rivals), key=rank)
    if best.variant.path or not plan.variant.path or best_quant((plan, *rivals)).variant is not plan.variant:
        return None
    return best


def _better_quant_warning(plan: Plan, rivals: Sequence[Plan]) -> str:
    if not (best := better_quant(plan, rivals)):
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


def explain(plan: Plan, rivals: Sequence[Plan] = ()) -> Plan:
    """Add the words. `rivals` are the plans for the model's other quants."""
    rivals = [rival for rival in rivals if rival.variant is not plan.variant]
    warnings = (*warnings_for(plan), *filter(None, [_better_quant_warning(plan, rivals)]))
    plan = with_advice(replace(plan, warnings=warnings), rivals)
    recommended = all(rank(plan) <= rank(rival) for rival in rivals)
    return replace(plan, reasons=reasons_for(plan, rivals if recommended else ()))
