"""Predicts the speeds to expect of a candidate, each with its range and its limit."""

from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.plan import Limit, Speed, SpeedSource
from elbowroom.app.planning.search.optimizer import Candidate
from elbowroom.app.planning.speed.ranges import Ranges
from elbowroom.app.planning.speed.times import PromptTime, SpeedModel, TokenTime


def forecast(model: SpeedModel, candidate: Candidate, situation: Situation) -> Speed:
    context, placement, paged = candidate.context, candidate.placement, candidate.paged
    tokens = situation.prompt_tokens
    token = model.token(context, placement, 0, paged)
    prompt = model.prompt(context, placement, tokens, 0, paged)
    deep_token = model.token(context, placement, context.per_slot, paged)
    deep_prompt = model.prompt(context, placement, tokens, max(context.per_slot - tokens, 0), paged)
    ranges = Ranges(model, context, placement, situation)
    host, cards = model.writing_shares(context, placement)
    return Speed(
        prefill=ranges.prefill(prompt, tokens, 0),
        prefill_full=ranges.prefill(deep_prompt, tokens, context.per_slot),
        decode=ranges.decode(token, 0),
        decode_full=ranges.decode(deep_token, context.per_slot),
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


def _source(token: TokenTime, candidate: Candidate, situation: Situation) -> SpeedSource:
    gpus = [situation.machine.gpus[index] for index in candidate.placement.gpus]
    measured = [situation.rates(gpu) is not None for gpu in (*gpus, *([None] if token.ram_weights else []))]
    if any(measured):
        return SpeedSource.MEASURED if all(measured) else SpeedSource.PARTLY_MEASURED
    return SpeedSource.DATA_SHEET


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
