"""Decides whether the room on a card caches the experts that were used last, instead of holding a fixed part of them.

The rule is Unsloth's. On an L4, it measured a loss where 0.23 of the experts fitted, 1.44 times the writing speed at
0.53, and a third less reading speed at 0.82. On a 4 GB card, writing lost 56% (llama.cpp discussion 32007).
"""

from elbowroom.app.common.units import GIB
from elbowroom.app.hardware.machine import Gpu
from elbowroom.app.models.shape import Shape
from elbowroom.app.planning.inputs.extra_flags import uncounted_flags
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.memory.allocation import Correction
from elbowroom.app.planning.search.optimizer import WORTH_A_DRAWBACK, Candidate, Search

_LEAST_SHARE, _MOST_SHARE = 0.35, 0.75  # of the experts, that the cache holds
_SMALLEST_CARD = 7 * GIB  # a card that is sold as 8 GB reports a little less
_FEWEST_LANES = 8  # what the cache lacks comes over the link
_SPARE_RAM = 4 * GIB  # with every expert in RAM


def may_cache(shape: Shape, situation: Situation) -> bool:
    """Say whether the rule could choose a cache for this model, whatever the rest of its plan."""
    pins = situation.goal.pins
    placed = (pins.n_gpu_layers, pins.n_cpu_moe, pins.tensor_split, pins.moe_cache_mib)
    if not shape.experts or not situation.traits.has("--moe-cache-mib") or any(each is not None for each in placed):
        return False
    limits = situation.learned(shape)
    if uncounted_flags(pins) or limits.usual_placement or limits.most_weights or limits.lean_ram:
        return False
    experts = sum(part.weights.size for block in shape.blocks for part in block.parts)
    cards = (situation.machine.gpus[index] for index in situation.usable_gpus)
    return any(_suits(gpu) and gpu.free >= _LEAST_SHARE * experts for gpu in cards)


def with_expert_cache(search: Search, fixed: Candidate, situation: Situation, correction: Correction) -> Candidate:
    """Put a cache in the place of the experts on the card, where tuning asks for one or the rule says that it pays."""
    layout, gpus = search.layout, fixed.placement.gpus
    if correction.expert_cache is False or not gpus or layout.all_on_gpu(fixed.placement):
        return fixed
    if correction.expert_cache:
        return search.caching_experts(fixed)
    if correction.plainer or gpus[1:] or not _suits(situation.machine.gpus[gpus[0]]):
        return fixed
    if not may_cache(layout.shape, situation):
        return fixed
    cached = search.caching_experts(fixed)
    fits = not cached.gpu_shortfall and cached.ram_spare >= _SPARE_RAM
    in_range = _LEAST_SHARE <= search.speed.cached_share(cached.context, cached.placement) <= _MOST_SHARE
    gains = cached.turn_seconds * WORTH_A_DRAWBACK <= fixed.turn_seconds and cached.rank < fixed.rank
    return cached if fits and in_range and gains else fixed


def _suits(gpu: Gpu) -> bool:
    is_wide = not gpu.pcie or gpu.pcie.width >= _FEWEST_LANES
    return gpu.total >= _SMALLEST_CARD and is_wide and not (gpu.unified or gpu.carved_out or gpu.link)
