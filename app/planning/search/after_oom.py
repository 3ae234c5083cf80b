"""Finds the next plan, after the engine has run out of memory."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from enum import Enum

from elbowroom.app.common.units import MIB
from elbowroom.app.planning.inputs.goal import Pins
from elbowroom.app.planning.inputs.oom_limits import OomLimits, free_vram
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.plan import Plan, Use
from elbowroom.app.planning.search.quant_choice import choose_quant
from elbowroom.app.planning.search.variant_plan import plan_variant

MOST_RETRIES = 3
# The share that is kept at each retry. The first may have repeated the plan, and the last must do.
_WEIGHTS_KEPT = (0.8, 0.8, 0.25)
_CONTEXT_KEPT = (0.5, 0.5, 0.25)
_WIDER_RESERVE = 128 * MIB
_SAME_SIZE = 32 * MIB
_SMALLEST_UBATCH, _SHORTEST_CONTEXT = 32, 512


class Shrink(Enum):
    """Names the buffer to make smaller. Each value is the field of Pins that would prevent it."""

    WEIGHTS = "n_gpu_layers"
    CONTEXT = "ctx_size"
    UBATCH = "ubatch_size"


@dataclass(frozen=True)
class OomFailure:
    plan: Plan
    on_gpu: bool
    shrink: Shrink | None  # None where the engine did not say which buffer failed
    device: str | None = None

    def is_eased_by(self, plan: Plan) -> bool:
        """Say whether `plan` asks clearly less of the memory that ran out."""
        if not self.on_gpu:
            return self._asked(plan.memory.host) < 0.95 * self._asked(self.plan.memory.host)
        before, after = (self._asked_of_cards(each) for each in (self.plan, plan))
        failed = [self.device] if self.device in before else list(before)
        eased = any(after.get(name, 0) < before[name] - min(_SAME_SIZE, before[name] // 20) for name in failed)
        gpus = zip(plan.situation.machine.gpus, plan.memory.gpus, strict=True)
        return eased and all(use.buffers.total <= gpu.free for gpu, use in gpus)

    def _asked_of_cards(self, plan: Plan) -> dict[str | None, int]:
        return {device: self._asked(use) for device, use in plan.use_by_device.items()}

    def _asked(self, use: Use) -> int:
        """Buffers are allocated in this order, so a later one cannot have caused the failure of an earlier."""
        buffers = use.buffers
        if self.shrink is Shrink.WEIGHTS:
            return buffers.weights
        if self.shrink is Shrink.CONTEXT:
            return buffers.weights * self.on_gpu + buffers.context
        return buffers.total if self.on_gpu else use.taken - buffers.weights


def plan_after(failure: OomFailure, now: Situation, retries: int) -> Plan | None:
    """Return a plan that asks less, with any new limits in its situation. None if only a pin could help."""
    fresh = choose_quant(failure.plan.model, now)[0]
    if is_stale(failure, now) and failure.is_eased_by(fresh):
        return fresh
    failed = failure.plan
    for limits in _tighter_limits(failure, now, retries):
        taught = now.with_limits(limits, failed.variant.shape)
        if failure.is_eased_by(plan := plan_variant(failed.model, failed.variant, taught)):
            return _without_idle_limits(plan, limits, now)
    return fresh if failure.is_eased_by(fresh) else None


def _without_idle_limits(plan: Plan, limits: OomLimits, now: Situation) -> Plan:
    """Drop each limit that this plan does not need, or it would hold back a later plan for no reason."""
    for lifted in ({"most_context": 0}, {"most_ubatch": 0}, {"most_weights": 0}):
        looser = replace(limits, **lifted)  # type: ignore[arg-type]
        other = plan_variant(plan.model, plan.variant, now.with_limits(looser, plan.variant.shape))
        if other.settings == plan.settings:
            plan, limits = other, looser
    return plan


def offer_after(failure: OomFailure, now: Situation) -> Plan | None:
    """Find a plan that lets go of as few pinned settings as it can. It is for the user to accept."""
    pins = now.goal.pins
    pinned = [field.name for field in fields(Pins) if getattr(pins, field.name) is not None]
    first = failure.shrink.value if failure.shrink else None
    looser = [replace(pins, **{name: None}) for name in sorted(pinned, key=lambda name: name != first)]
    goals = [replace(now.goal, pins=each) for each in looser] + [replace(now.goal, pins=Pins(), reserve=None)]
    plans = (plan_after(failure, replace(now, goal=goal), 0) for goal in goals if goal != now.goal)
    return next((plan for plan in plans if plan and plan.fits), None)


def is_stale(failure: OomFailure, now: Situation) -> bool:
    """Say whether less is free than the failed plan counted on."""
    if not failure.on_gpu:
        return now.machine.ram.available < failure.plan.situation.machine.ram.available - 256 * MIB
    free = {gpu.device: gpu.free for gpu in now.machine.gpus}
    return any(free.get(gpu.device, 0) < gpu.free - _SAME_SIZE for gpu in failure.plan.used_gpus)


def _tighter_limits(failure: OomFailure, now: Situation, retries: int) -> Iterator[OomLimits]:
    """What the failed buffer names comes first, and the rest in case that is pinned or at its least."""
    failed, pins, step = failure.plan, now.goal.pins, min(retries, MOST_RETRIES - 1)
    context, known = failed.settings.context, now.limits(failed.variant.shape)
    held = failed.gpu_weights if failure.shrink is Shrink.WEIGHTS else failed.held_by_cards
    limits = OomLimits(
        reserve=known.reserve + _WIDER_RESERVE * failure.on_gpu,
        # Nothing grows into the memory that is given up.
        most_ubatch=context.ubatch,
        most_context=context.size,
        most_weights=max(held, 1) if failure.on_gpu else known.most_weights,
        lean_ram=known.lean_ram or not failure.on_gpu,
        mapped=known.mapped,
        plain=known.plain,
        usual_placement=known.usual_placement,
        free_vram=free_vram(now.machine),
        free_ram=now.machine.ram.available,
        goal=now.goal,
    )
    smaller: dict[Shrink, OomLimits] = {}
    if failure.on_gpu and pins.n_gpu_layers is None:
        smaller[Shrink.WEIGHTS] = replace(limits, most_weights=max(int(held * _WEIGHTS_KEPT[step]), 1))
    if pins.ctx_size is None and context.per_slot > _SHORTEST_CONTEXT:
        shorter = max(int(context.per_slot * _CONTEXT_KEPT[step]), _SHORTEST_CONTEXT)
        smaller[Shrink.CONTEXT] = replace(limits, most_context=shorter * context.slots)
    if pins.ubatch_size is None and context.ubatch > _SMALLEST_UBATCH:
        smaller[Shrink.UBATCH] = replace(limits, most_ubatch=context.ubatch // 2)
    if failure.shrink is Shrink.UBATCH and retries > 1 and Shrink.UBATCH in smaller and Shrink.WEIGHTS in smaller:
        # Halving it once was not enough, and there is ever less of it to halve.
        smaller[Shrink.UBATCH] = replace(smaller[Shrink.WEIGHTS], most_ubatch=context.ubatch // 2)
    yield from (smaller[shrink] for shrink in sorted(smaller, key=lambda shrink: shrink is not failure.shrink))
    yield limits
    if Shrink.WEIGHTS in smaller:
        yield replace(limits, most_weights=1)
