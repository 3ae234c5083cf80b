"""Learns from requests how fast a model writes with an expert cache, once that is warm."""

from elbowroom.app.diagnosis.speeds import expected_token_time, is_by_head_alone
from elbowroom.app.engine.reading import Reading
from elbowroom.app.planning.inputs.calibration import Caching
from elbowroom.app.planning.plan import Plan

WARMING_TOKENS = 256  # A cache starts empty, and only written tokens fill it. llama.cpp's half-life for a use is 128.
_MOSTLY_WARM = 8  # An answer counts if it is this many times as long as its cold beginning.
_FEWEST_WRITTEN = 16
_MOST_REMEMBERED = 4000  # tokens
_WIDEST_SCALE = 20


def shows_the_cache(plan: Plan, reading: Reading, written_before: int) -> bool:
    """Tell whether a request's speed is that of a warm cache, in an engine that had written so many tokens before."""
    cold = max(WARMING_TOKENS - written_before, 0)
    is_long = reading.written_tokens >= max(_FEWEST_WRITTEN, _MOSTLY_WARM * cold)
    is_modelled = not plan.settings.draft and (not reading.guessed or is_by_head_alone(plan, reading))
    return bool(plan.settings.context.expert_cache and reading.decode_tps and is_long and is_modelled)


def learn_caching(known: Caching, plan: Plan, reading: Reading) -> Caching:
    assert reading.decode_tps
    model = plan.speed.model
    seen = (model.caching or Caching()).step_scale / reading.decode_tps / expected_token_time(plan, reading).total
    seen = min(max(seen, 1 / _WIDEST_SCALE), _WIDEST_SCALE)
    known = known if known.holds(model.cpu.byte) else Caching()
    pull = reading.written_tokens / (min(known.tokens, _MOST_REMEMBERED) + reading.written_tokens)
    scale = known.step_scale * (seen / known.step_scale) ** pull
    return Caching(scale, known.tokens + reading.written_tokens, model.cpu.byte)
