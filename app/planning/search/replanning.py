"""Plans again while a user watches and tries things."""

from elbowroom.app.common.units import MIB
from elbowroom.app.models.model import Model, Variant
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.plan import Plan, Recommendation
from elbowroom.app.planning.recommendation import explain
from elbowroom.app.planning.search.quant_choice import choose_quant
from elbowroom.app.planning.search.variant_plan import plan_variant

_VRAM_NOISE = 16 * MIB
_RAM_NOISE = 256 * MIB
_SHORTEST_OFFERED = 512


def recommend_beside_pins(model: Model, situation: Situation) -> Recommendation:
    """A number of layers suits one quant only, so the others are compared at their own best."""
    best, plans = choose_quant(model, situation.with_pins(n_gpu_layers=None))
    return Recommendation(plans, best)


def plan_as_chosen(recommendation: Recommendation, variant: Variant | None, situation: Situation) -> Plan:
    best = recommendation.best
    return explain(plan_variant(best.model, variant or best.variant, situation), recommendation.plans)


def worth_replanning(before: Situation, now: Situation) -> bool:
    """Free memory never stands quite still, and a plan that followed every flicker could not be read."""
    old, new = before.machine, now.machine
    return (
        (before.traits, before.calibration) != (now.traits, now.calibration)
        or old.on_battery != new.on_battery
        or [gpu.device for gpu in old.gpus] != [gpu.device for gpu in new.gpus]
        or any(abs(a.free - b.free) > _VRAM_NOISE for a, b in zip(old.gpus, new.gpus, strict=True))
        or abs(old.ram.available - new.ram.available) > _RAM_NOISE
    )


def context_sizes(plan: Plan) -> list[int]:
    """List the context slider's stops: powers of two and the steps halfway between, up to the trained length."""
    trained = plan.variant.shape.trained_context
    stops = {step * _SHORTEST_OFFERED // 2 << power for power in range(16) for step in (2, 3)}
    return sorted({size for size in stops if size < trained} | {trained, plan.settings.context.size})
