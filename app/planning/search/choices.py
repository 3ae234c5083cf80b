"""Lists the sets of cards and the contexts that a search tries, and what each compromise among them costs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from elbowroom.app.common.units import MIB
from elbowroom.app.hardware.machine import Backend
from elbowroom.app.models.shape import Shape
from elbowroom.app.planning.inputs.extra_flags import brings_draft_file
from elbowroom.app.planning.inputs.goal import Pins
from elbowroom.app.planning.inputs.pins import can_quantize_cache
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.inputs.speculation import pinned_types
from elbowroom.app.planning.memory.layout import Layout
from elbowroom.app.planning.settings import HEAD_TYPE, Context, Placement
from elbowroom.app.planning.speed.times import SpeedModel

_SHORTEST_CONTEXT = 1024

SENSITIVE_TO_CACHE = ("gemma4", "gpt-oss")
PER_EXTRA_CARD = 0.04
_PER_HALVING_BELOW_WANTED = 0.03
_PER_HALVING_BELOW_LEAST = 1.0
_QUANTIZED_CACHE = 0.015
_QUANTIZED_CACHE_ON_VULKAN = 0.025  # some owners have seen it slow reading there
_QUANTIZED_CACHE_IF_SENSITIVE = 0.3
_ANOTHER_COMPUTER = 0.15  # it loads slowly, and can be lost
_UNUSUAL_UBATCH = 0.002
_LEAVING_THE_GPU = 0.02  # the processor joins in, and with it the desktop's own load
_DIVIDING_DENSE_LAYERS = 0.12  # if all are: what a handover costs varies much between drivers
_PER_FURTHER_GUESS = 0.07  # beyond two: on prose, later guesses are right less often than the first


def card_sets(situation: Situation, speed: SpeedModel, budgets: Sequence[int], one_card: bool) -> list[tuple[int, ...]]:
    """List the sets to try, smallest first. Within a set the fastest card comes last, since that is filled first."""
    pins, gpus, usable = situation.goal.pins, situation.machine.gpus, situation.usable_gpus
    alone: list[tuple[int, ...]] = [] if (pins.n_gpu_layers or pins.moe_cache_mib) and usable else [()]
    if pins.tensor_split and usable:
        return [*alone, tuple(index for index, share in enumerate(pins.tensor_split) if share)]
    sets: list[tuple[int, ...]] = []
    for backend in dict.fromkeys(gpus[index].backend for index in usable):
        same = [index for index in usable if gpus[index].backend is backend]
        by_speed = sorted(same, key=lambda i: (speed.gpus[i].byte, -budgets[i]))
        for order in (by_speed, sorted(same, key=lambda i: -budgets[i])):
            sets += [(order[0],)]
            useful = [index for index in order if budgets[index] > 0 and not gpus[index].unified]
            sets += [tuple(useful[:count]) for count in range(1, len(useful) + 1)]
        sets += [(index,) for index in same if len({speed.gpus[i].byte for i in same}) > 1]
    ordered = {tuple(sorted(each, key=lambda i: (-speed.gpus[i].byte, i))) for each in sets}
    ordered = {each for each in ordered if len(each) == 1 or not one_card}
    if not one_card:
        usable_sets = [each for each in ordered if all(budgets[index] > 0 for index in each)]
        ordered |= set(_mixed_sets(usable_sets, {index for index, gpu in enumerate(gpus) if gpu.link}))
    return alone + sorted(ordered, key=lambda each: (len(each), each))


def _mixed_sets(sets: list[tuple[int, ...]], remote: set[int]) -> Iterator[tuple[int, ...]]:
    """In front, another computer takes what is left. Behind, it is spared the layers with parts in RAM."""
    for here in (each for each in sets if remote.isdisjoint(each)):
        for away in (each for each in sets if remote.issuperset(each)):
            yield from (away + here, here + away)


def pinned_context(pins: Pins, guesses: int) -> Context:
    """Return what all of a search's contexts share."""
    others = tuple(kind for kind in pinned_types(pins) or () if kind != HEAD_TYPE or brings_draft_file(pins))
    return Context(
        size=1,
        ubatch=1,
        flash_attn=pins.flash_attn is not False,
        slots=pins.parallel or 1,
        guesses=guesses,
        other_speculation=others,
        expert_cache=(pins.moe_cache_mib or 0) * MIB,
        pinned_batch=pins.batch_size,
    )


def contexts_to_try(like: Context, shape: Shape, pins: Pins, wanted: int, may_quantize: bool) -> list[list[Context]]:
    """Return lists of contexts. Those in one list differ only in length, and the longest comes first."""
    if pins.ctx_size is None:
        halvings = (wanted >> step for step in range(8))
        sizes = [size * like.slots for size in halvings if size >= min(_SHORTEST_CONTEXT, wanted)]
    else:
        sizes = [pins.ctx_size or shape.trained_context]
    if pins.cache_type_k or pins.cache_type_v:
        types = [(pins.cache_type_k or "f16", pins.cache_type_v or "f16")]
    else:
        quantizes = like.flash_attn and may_quantize and can_quantize_cache(shape)
        types = [("f16", "f16"), *([("q8_0", "q8_0")] if quantizes else [])]
    # A context below the micro-batch would cut that short too.
    sizes = [size for size in sizes if size >= like.ubatch] or sizes[:1]
    return [[_context(like, size, *kinds) for size in sizes] for kinds in types]


@lru_cache(maxsize=1024)
def _context(like: Context, size: int, type_k: str, type_v: str) -> Context:
    """Every model's search tries much the same contexts."""
    return replace(like, size=size, type_k=type_k, type_v=type_v)


class Compromises:
    def __init__(self, layout: Layout, situation: Situation, wanted_context: int) -> None:
        self._layout, self._situation, self._wanted = layout, situation, wanted_context
        self._shortness: dict[tuple[int, int], float] = {}
        gpus = situation.machine.gpus
        self._remote = {index for index, gpu in enumerate(gpus) if gpu.link}
        self._vulkan = {index for index, gpu in enumerate(gpus) if gpu.backend is Backend.VULKAN}

    def factor(self, context: Context, placement: Placement) -> float:
        layout = self._layout
        factor = 1 + PER_EXTRA_CARD * max(len(placement.gpus) - 1, 0) + _UNUSUAL_UBATCH * (context.ubatch != 512)
        factor += _PER_FURTHER_GUESS * max(context.guesses - 2, 0)
        if not layout.all_on_gpu(placement):
            factor += _LEAVING_THE_GPU
        if not self._remote.isdisjoint(placement.gpus):
            factor += _ANOTHER_COMPUTER
        if not layout.shape.experts:
            factor += _DIVIDING_DENSE_LAYERS * layout.divided_layers(placement) / layout.layers
        if context.quantized:
            sensitive = layout.shape.architecture in SENSITIVE_TO_CACHE
            usual = _QUANTIZED_CACHE if self._vulkan.isdisjoint(placement.gpus) else _QUANTIZED_CACHE_ON_VULKAN
            factor += _QUANTIZED_CACHE_IF_SENSITIVE if sensitive else usual
        return factor * self.for_shortness(context)

    def for_shortness(self, context: Context) -> float:
        if (key := (context.size, context.slots)) not in self._shortness:
            below_wanted = (1 + _PER_HALVING_BELOW_WANTED) ** self._halvings(context, self._wanted)
            self._shortness[key] = below_wanted * (1 + _PER_HALVING_BELOW_LEAST) ** self.halvings_below_least(context)
        return self._shortness[key]

    def halvings_below_least(self, context: Context) -> float:
        return self._halvings(context, min(self._situation.goal.turn.least_context, self._wanted))

    def _halvings(self, context: Context, size: int) -> float:
        return max(math.log2(size / context.per_slot), 0) if self._situation.goal.pins.ctx_size is None else 0
