"""Describes how one plan differs from another, in words."""

import re
from pathlib import PurePath

from elbowroom.app.common.units import MIB, count_text, rate_text, size_text
from elbowroom.app.planning.inputs.tuning import Tuning
from elbowroom.app.planning.plan import Plan

_SPLIT_TENSORS = "every layer split between the cards (--split-mode tensor)"
_SINGULAR = re.compile(r"^(1 \w+)s\b")


def describe_change(old: Plan, new: Plan) -> str:
    """Describe a change, as in "9 layers on the GPU instead of 14, a micro-batch of 256 instead of 512"."""
    before, after = _facts(old), _facts(new)
    changes = [
        _SINGULAR.sub(r"\1", f"{text.format(value)} instead of {before[text]}")
        for text, value in after.items()
        if value != before[text]
    ]
    held = [old.held_by_cards, new.held_by_cards]
    if (old.gpu_layers, old.variant.quant) == (new.gpu_layers, new.variant.quant) and abs(held[0] - held[1]) > 8 * MIB:
        changes.append(f"{size_text(held[1])} of weights on the GPU instead of {size_text(held[0])}")
    old_readers, new_readers = (each.settings.batch_threads or each.settings.threads for each in (old, new))
    if new_readers != old_readers and (old.settings.batch_threads or new.settings.batch_threads):
        changes.append(f"{count_text(new_readers, 'thread')} for reading instead of {old_readers}")
    if _guessing(old) != _guessing(new):
        changes.append(_guessing(new))
    if old.settings.placement.pinned != new.settings.placement.pinned:
        changes.append(f"the weights in RAM {'pinned' if new.settings.placement.pinned else 'mapped from the file'}")
    if (cache := new.settings.context.expert_cache) != old.settings.context.expert_cache:
        changes.append(f"an expert cache of {size_text(cache)}" if cache else "no expert cache")
    if old.settings.split_tensors != new.settings.split_tensors:
        changes.append(_SPLIT_TENSORS if new.settings.split_tensors else "whole layers on each card")
    if old.settings.cache_ram and not new.settings.cache_ram:
        changes.append("no prompt cache in RAM")
    if not changes and old.settings.placement != new.settings.placement:
        changes.append("another split between the cards")
    return ", ".join(changes) or "the same settings"


def describe_gain(old: Plan, new: Plan, reading_first: bool = False) -> str:
    """Name the speed that changes, or say that none does."""
    writing = ("writing", old.speed.decode.value, new.speed.decode.value, 0.02)
    reading = ("reading", old.speed.prefill.value, new.speed.prefill.value, 0.1)
    speeds = (reading, writing) if reading_first else (writing, reading)
    for verb, before, after, least in speeds if new.role.writes else (reading,):
        if abs(after / before - 1) >= least and rate_text(before) != rate_text(after):
            return f"Predicted: {verb} goes from {rate_text(before)} to {rate_text(after)} tokens/s."
    return "The speed should stay as it is."


def describe_tuning(tuning: Tuning) -> str:
    layers, draft = tuning.extra_layers, tuning.draft
    phrases = (
        tuning.threads and f"{count_text(tuning.threads, 'thread')} for writing",
        tuning.batch_threads and f"{count_text(tuning.batch_threads, 'thread')} for reading",
        tuning.ubatch and f"a micro-batch of {tuning.ubatch}",
        tuning.flash_attn is not None and f"flash attention {'on' if tuning.flash_attn else 'off'}",
        tuning.cache_type and f"the context stored as {tuning.cache_type}",
        layers and f"up to {count_text(abs(layers), 'layer')} {'more' if layers > 0 else 'less'} on the GPU",
        tuning.ngram and "guessing ahead from earlier text (n-gram)",
        tuning.plain and not (tuning.ngram or draft) and "no speculative decoding",
        tuning.expert_cache_share is not None
        and f"an expert cache on the GPU, with {tuning.expert_cache_share:.0%} of its misses left to the processor",
        tuning.no_expert_cache and "no expert cache",
        tuning.split_tensors and _SPLIT_TENSORS,
        draft and f"{PurePath(draft.path).stem} as a draft model {'on the GPU' if draft.on_gpu else 'in RAM'}",
    )
    return ", ".join(phrase for phrase in phrases if isinstance(phrase, str))


def _guessing(plan: Plan) -> str:
    context = plan.settings.context
    head = f"the prediction head guessing {count_text(context.guesses, 'token')} ahead" if context.guesses else ""
    others = describe_tuning(Tuning(ngram=bool(context.other_speculation), draft=plan.settings.draft))
    return ", ".join(filter(None, (head, others))) or "no speculative decoding"


def _facts(plan: Plan) -> dict[str, str]:
    context = plan.settings.context
    return {
        "{}": plan.model.name,
        "the {} quant": plan.variant.quant,
        "{} layers on the GPU": str(plan.gpu_layers),
        "{} tokens of context": f"{context.size:,}",
        "a micro-batch of {}": str(context.ubatch),
        "the context stored as {}": " and ".join(dict.fromkeys((context.type_k, context.type_v))),
        "flash attention {}": "on" if context.flash_attn else "off",
        "{} threads": str(plan.settings.threads),
        "{} requests at once": str(context.slots),
    }
