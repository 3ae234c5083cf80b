"""Predicts the speeds to expect of a candidate, each with its range and its limit."""

from elbowroom.app.hardware.machine import Gpu, Source
from elbowroom.app.planning.inputs.calibration import Work
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.plan import Estimate, Limit, Speed, SpeedSource
from elbowroom.app.planning.search.optimizer import Candidate
from elbowroom.app.planning.speed.times import PromptTime, SpeedModel, TokenTime

# Factors either way that hold about nine measurements in ten.
_SPREAD = {Work.DECODE: 1.3, Work.PREFILL: 1.7}
_MEASURED_SPREAD = {Work.DECODE: 1.2, Work.PREFILL: 1.35}
_LEARNED_SPREAD = {Work.DECODE: 1.15, Work.PREFILL: 1.35}
_DEEP_SPREAD = 1.3
_GUESSING_SPREAD = 1.15  # code is easier to guess than prose
_ASSUMED_SPREAD = 1.4


def forecast(model: SpeedModel, candidate: Candidate, situation: Situation) -> Speed:
    context, placement, paged = candidate.context, candidate.placement, candidate.paged
    tokens = situation.prompt_tokens
    token = model.token(context, placement, 0, paged)
    prompt = model.prompt(context, placement, tokens, 0, paged)
    deep_token = model.token(context, placement, context.per_slot, paged)
    deep_prompt = model.prompt(context, placement, tokens, max(context.per_slot - tokens, 0), paged)
    decode_spread = _spread(Work.DECODE, token.on_cpu, token.on_gpu, candidate, model, situation)
    decode_spread *= _GUESSING_SPREAD if context.guesses else 1
    prefill_spread = _spread(Work.PREFILL, prompt.cpu, prompt.gpu + prompt.copy, candidate, model, situation)
    host, cards = model.layout.shares(placement)
    return Speed(
        prefill=_around(tokens / prompt.total, prefill_spread),
        prefill_full=_around(tokens / deep_prompt.total, prefill_spread * _DEEP_SPREAD),
        decode=_around(1 / token.total, decode_spread),
        decode_full=_around(1 / deep_token.total, decode_spread * _DEEP_SPREAD),
        prompt_time=prompt,
        token_time=token,
        prefill_limit=_prefill_limit(prompt),
        decode_limit=_decode_limit(token, *model.cpu_times(host.weights, 1 + context.guesses)),
        gpu_read=sum(card.weights.read for card in cards),
        ram_read=host.weights.read,
        paged=paged,
        model=model,
        source=_source(token, candidate, situation),
    )


def _spread(
    work: Work, on_cpu: float, on_gpu: float, candidate: Candidate, model: SpeedModel, situation: Situation
) -> float:
    """Return the spread of the device that takes most of the time."""
    gpus = [situation.machine.gpus[index] for index in candidate.placement.gpus if on_gpu > on_cpu]
    devices = [situation.gpu_key(gpu) for gpu in gpus] or [situation.cpu_key]
    if all(situation.calibration.knows(device, work, model.layout.shape) for device in devices):
        return _LEARNED_SPREAD[work]
    if all(_is_current(gpu, situation) for gpu in gpus) if gpus else _is_current(None, situation):
        return _MEASURED_SPREAD[work]
    figures = [gpu.bandwidth if work is Work.DECODE else gpu.flops for gpu in gpus] or [situation.machine.ram.bandwidth]
    return _SPREAD[work] * (_ASSUMED_SPREAD if any(figure.source is Source.ASSUMED for figure in figures) else 1)


def _is_current(gpu: Gpu | None, situation: Situation) -> bool:
    rates = situation.rates(gpu)
    return rates is not None and not situation.changed_since(rates, gpu)


def _source(token: TokenTime, candidate: Candidate, situation: Situation) -> SpeedSource:
    gpus = [situation.machine.gpus[index] for index in candidate.placement.gpus]
    measured = [situation.rates(gpu) is not None for gpu in (*gpus, *([None] if token.ram_weights else []))]
    if any(measured):
        return SpeedSource.MEASURED if all(measured) else SpeedSource.PARTLY_MEASURED
    return SpeedSource.DATA_SHEET


def _around(value: float, spread: float) -> Estimate:
    return Estimate(value, value / spread, value * spread)


def _prefill_limit(time: PromptTime) -> Limit:
    working, moving = time.gpu - time.network, time.copy + time.network
    parts = {Limit.GPU_COMPUTE: working, Limit.CPU_COMPUTE: time.cpu, Limit.PCIE: moving, Limit.DISK: time.disk}
    return max(parts, key=lambda limit: parts[limit])


def _decode_limit(time: TokenTime, reading: float, multiplying: float) -> Limit:
    if time.disk > max(time.on_cpu, time.on_gpu):
        return Limit.DISK
    if time.on_cpu > time.on_gpu:
        return Limit.RAM_BANDWIDTH if reading >= multiplying else Limit.CPU_COMPUTE
    return Limit.GPU_BANDWIDTH if time.gpu_weights >= time.gpu_overhead + time.network else Limit.GPU_OVERHEAD
