"""Refuses pinned settings that llama.cpp would, before anything is downloaded or started."""

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.units import count_text, mib
from elbowroom.app.models.model import Model, Variant
from elbowroom.app.models.shape import Shape
from elbowroom.app.planning.inputs.extra_flags import check_extra_flags
from elbowroom.app.planning.inputs.goal import Pins
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.inputs.speculation import check_speculation
from elbowroom.app.planning.inputs.traits import EngineTraits

_QUANTIZED_BLOCK = 32


def can_quantize_cache(shape: Shape) -> bool:
    lengths = (n for a in shape.attentions for n in (a.key_length, a.value_length))
    return all(length % _QUANTIZED_BLOCK == 0 for length in lengths)


def least_expert_cache(shape: Shape) -> int:
    """Return the MiB that the experts of one token take."""
    return mib(sum(part.weights.read for block in shape.blocks for part in block.parts)) + 1


def check_pins(model: Model, variant: Variant, situation: Situation) -> None:
    pins, shape = situation.goal.pins, variant.shape
    check_extra_flags(pins, situation.traits)
    if shape.role.writes:
        check_speculation(model, variant, situation)
    _check_engine(pins, situation.traits)
    if pins.ctx_size and pins.parallel and pins.ctx_size < pins.parallel:
        what = f"A context (-c) of {pins.ctx_size} cannot be shared between {pins.parallel} slots."
        raise Problem(what, f"Choose {256 * pins.parallel} or more.")
    if not shape.role.writes:  # Its plan leaves the other pins out.
        return
    if pins.moe_cache_mib and not (shape.experts and situation.usable_gpus):
        raise Problem("An expert cache (--moe-cache-mib) needs a mixture of experts and a GPU.", "Leave it out.")
    if pins.moe_cache_mib and pins.moe_cache_mib < (least := least_expert_cache(shape)):
        what = f"An expert cache (--moe-cache-mib) of {pins.moe_cache_mib} MiB cannot hold the experts of one token."
        raise Problem(what, f"Choose {least} or more.")
    _check_cache(pins, shape)
    if pins.tensor_split:
        _check_split(pins.tensor_split, situation)


def _check_engine(pins: Pins, traits: EngineTraits) -> None:
    older_spelling = pins.load_mode == "mmap" or (pins.load_mode == "none" and traits.has("--no-mmap"))
    asked = {
        "--load-mode": pins.load_mode and not older_spelling,
        "--moe-cache-mib": pins.moe_cache_mib,
    }
    for flag in (flag for flag, value in asked.items() if value and not traits.has(flag)):
        raise Problem(
            f"This engine has no {flag}.", "Leave it out, or get a newer one with `elbowroom engines --install`."
        )


def _check_cache(pins: Pins, shape: Shape) -> None:
    for flag, kind in (("-ctk", pins.cache_type_k), ("-ctv", pins.cache_type_v)):
        if kind and "q" in kind and not can_quantize_cache(shape):
            raise Problem(f"This model's heads do not divide into {kind} blocks ({flag}).", "Choose f16, bf16 or f32.")
    if pins.flash_attn is False and "q" in (pins.cache_type_v or ""):
        what = f"A quantized value cache (-ctv {pins.cache_type_v}) needs flash attention, and -fa is off."
        raise Problem(what, "Turn flash attention (-fa) on, or keep the values (-ctv) in f16, bf16 or f32.")


def _check_split(split: tuple[float, ...], situation: Situation) -> None:
    cards = len(situation.machine.gpus)
    if len(split) > max(cards, 1):
        what = f"The tensor split (-ts) has {len(split)} shares, and this machine has {count_text(cards, 'GPU')}."
        raise Problem(what, f"Give from 1 to {cards} shares." if cards > 1 else "Leave it out.")
    if not all(0 <= share < 1e9 for share in split) or not any(split):
        raise Problem("The tensor split (-ts) gives no card a share.", "Use numbers from 0 up, with one above 0.")
    for index, share in enumerate(split[:cards]):
        if share and index not in situation.usable_gpus:
            what = f"The tensor split (-ts) uses {situation.machine.gpus[index].name}, which this engine cannot."
            raise Problem(what, "Give that card a share of 0.")
