"""Tells the compiling of kernels from a slow card.

A driver compiles each kernel at its first use, which can take seconds, and keeps it until the engine or the driver
changes. The engine counts that time as work. So a slow result on a GPU is believed only once the same kernels have run
before. See https://github.com/ggml-org/llama.cpp/issues/9492.
"""

from collections.abc import Collection
from dataclasses import replace

from elbowroom.app.diagnosis.speeds import compare_decode, compare_prefill
from elbowroom.app.engine.reading import Reading
from elbowroom.app.planning.inputs.calibration import Work, device_key
from elbowroom.app.planning.inputs.oom_limits import shape_key
from elbowroom.app.planning.plan import Plan

_NOTICEABLE = 1.2  # A result must be this many times slower than predicted to be doubted.
# Writing needs few kernels. An answer that has lost more seconds than this is slow for another reason.
_LONGEST_FOR_WRITING = 20.0
_WIDEST_TILE = 256  # Beyond this many tokens, a batch of any size takes the same kernels.


def kernels_of(plan: Plan, reading: Reading) -> dict[Work, str]:
    """Name the kernels of each kind of work that the request has timed on a GPU."""
    if not plan.used_gpus:
        return {}
    context, variant = plan.settings.context, plan.variant
    parts = (*map(device_key, plan.used_gpus), plan.situation.traits.identity, shape_key(variant.shape), variant.quant)
    common = "; ".join((*parts, context.type_k, context.type_v, f"flash attention {context.flash_attn}"))
    kernels = {}
    if reading.prefill_tps:
        batch = min(reading.read_tokens, context.ubatch, _WIDEST_TILE)
        kernels[Work.PREFILL] = f"{common}; batches from {1 << (batch.bit_length() - 1)}"
    if reading.decode_tps:
        kernels[Work.DECODE] = f"{common}; writing{' with guesses' if reading.guessed else ''}"
    return kernels


def slow_kernels(plan: Plan, reading: Reading) -> dict[Work, str]:
    """Return the kernels that were slower than predicted, by an amount that compiling could explain."""
    slow = {}
    for work, kernels in kernels_of(plan, reading).items():
        speed = (compare_prefill if work is Work.PREFILL else compare_decode)(plan, reading)
        lost = reading.write_seconds - reading.written_tokens / speed.predicted
        is_slow = speed.measured and speed.predicted > _NOTICEABLE * speed.measured
        if is_slow and (work is Work.PREFILL or lost < _LONGEST_FOR_WRITING):
            slow[work] = kernels
    return slow


def without_compiling(plan: Plan, reading: Reading, used_before: Collection[str]) -> Reading:
    """Return the request without the times that may hold compiling."""
    doubted = {work for work, kernels in slow_kernels(plan, reading).items() if kernels not in used_before}
    return replace(
        reading,
        read_seconds=0.0 if Work.PREFILL in doubted else reading.read_seconds,
        write_seconds=0.0 if Work.DECODE in doubted else reading.write_seconds,
    )
