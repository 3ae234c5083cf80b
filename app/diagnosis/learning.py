"""Turns a finished request into corrections of this machine's speeds."""

from collections.abc import Mapping

from elbowroom.app.diagnosis.speeds import expected_token_time, is_by_head_alone
from elbowroom.app.engine.reading import Reading
from elbowroom.app.planning.inputs.calibration import Work, factor_keys
from elbowroom.app.planning.inputs.extra_flags import distorts_speed
from elbowroom.app.planning.plan import Plan

_FEWEST_WRITTEN = 4
_FEWEST_READ = 16
# A card reads a greeting in less time than it takes to start, the first time above all.
# A prompt counts if it has this many tokens, or took this many seconds.
_FEWEST_READ_ON_GPU, _DWARFS_A_START = 256, 1.0
_TOKENS_THAT_SETTLE = 300  # a request this long moves a known factor halfway
_MOST_OF_THE_TIME = 0.75
_WIDEST_FACTOR = 20
_DISPROVED = 1.5  # A slowness that was stored is dropped whole once a request is so many times quicker.


def learn(known: Mapping[str, float], plan: Plan, reading: Reading) -> dict[str, float]:
    """Return the calibration factors that this request changes.

    `known` may be newer than those that the plan was made with.
    """
    if not is_telling(plan, reading) or plan.settings.context.expert_cache:  # The cache has a record of its own.
        return {}
    observed: list[tuple[dict[str, float], int]] = []
    # Speculative decoding is a poorer measure of the machine, so it serves only until there is a better one.
    telling = not knows_writing(known, plan) if is_by_head_alone(plan, reading) else not reading.guessed
    if reading.written_tokens >= _FEWEST_WRITTEN and reading.decode_tps and telling and not plan.settings.draft:
        token = expected_token_time(plan, reading)
        factors = _factors(plan, Work.DECODE, token.on_cpu, token.on_gpu, 1 / reading.decode_tps)
        observed.append((factors, reading.written_tokens))
    if reading.read_tokens >= _FEWEST_READ and reading.prefill_tps:
        prompt = plan.prompt_time_at(reading.read_tokens, reading.cached_tokens)
        if not prompt.gpu or reading.read_tokens >= _FEWEST_READ_ON_GPU or prompt.total >= _DWARFS_A_START:
            factors = _factors(plan, Work.PREFILL, prompt.cpu, prompt.gpu + prompt.copy, reading.read_seconds)
            observed.append((factors, reading.read_tokens))
    return {
        key: _moved(known.get(key, factor), factor, tokens, bool(plan.used_gpus))
        for factors, tokens in observed
        for key, factor in factors.items()
    }


def is_telling(plan: Plan, reading: Reading) -> bool:
    """Tell whether the speed model covers what ran, so that the request says something about the machine."""
    beyond = plan.speed.paged or plan.settings.split_tensors or distorts_speed(plan.situation.goal.pins)
    return not reading.error and not beyond


def knows_writing(known: Mapping[str, float], plan: Plan) -> bool:
    """Tell whether the device that takes most of a token's time has been measured."""
    time = plan.speed.token_time
    devices = [plan.situation.cpu_key] if time.on_cpu > time.on_gpu else map(plan.situation.gpu_key, plan.used_gpus)
    return all(factor_keys(device, Work.DECODE, plan.variant.shape)[0] in known for device in devices)


def _moved(known: float, seen: float, tokens: int, has_gpu: bool) -> float:
    """Move a known factor towards a new one.

    A much quicker result on a GPU is taken whole, since compiling kernels can make a card look slow but nothing can
    make it look quick.
    """
    if has_gpu and known > _DISPROVED * max(seen, 1):
        return seen
    return float(known * (seen / known) ** _pull(tokens))


def _pull(tokens: int) -> float:
    """Return how far a request moves a factor. A short request is noisy, so it counts for less."""
    return 0.2 + 0.3 * min(tokens / _TOKENS_THAT_SETTLE, 1)


def _factors(plan: Plan, work: Work, on_cpu: float, on_gpu: float, measured: float) -> dict[str, float]:
    """Work out the devices' factors from one measurement.

    It cannot tell two devices apart, so the one that takes most of the time gets the difference.
    """
    situation, shape, predicted = plan.situation, plan.variant.shape, on_cpu + on_gpu
    cpu, gpus = [situation.cpu_key], [situation.gpu_key(gpu) for gpu in plan.used_gpus]
    devices, ratio = cpu + gpus, measured / predicted
    for candidates, own in ((cpu, on_cpu), (gpus, on_gpu)):
        if own >= _MOST_OF_THE_TIME * predicted and measured > 2 * (predicted - own):
            devices, ratio = candidates, (measured - (predicted - own)) / own
    slowness = min((situation.calibration.factor(device, work, shape) for device in gpus), default=1)
    if on_gpu > on_cpu and slowness > _DISPROVED and measured * _DISPROVED < predicted and devices != gpus:
        devices, ratio = gpus, max((measured - on_cpu) / on_gpu, 1 / slowness)  # The card's stored factor was wrong.
    return {
        factor_keys(device, work, shape)[0]: min(
            max(situation.calibration.factor(device, work, shape) * ratio, 1 / _WIDEST_FACTOR), _WIDEST_FACTOR
        )
        for device in devices
    }
