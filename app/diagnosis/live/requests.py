"""Finds what the requests themselves show: a full or reread context, dropped tools, and speculation or an
expert cache that does not pay.
"""

from itertools import accumulate
from statistics import fmean

from elbowroom.app.common.units import duration_text, rate_text
from elbowroom.app.diagnosis.expert_cache import shows_the_cache
from elbowroom.app.diagnosis.finding import Finding, warning
from elbowroom.app.diagnosis.live.observation import Observation
from elbowroom.app.diagnosis.speeds import expected_token_time, gain_of
from elbowroom.app.engine.reading import Reading
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.wording.changes import describe_gain

_FILLING = 0.8
_FEWEST_REREAD = 256  # tokens
_NEW_CHAT = "Start a new chat"

# Speculation is said to lose after this many steps, if it leaves less than this share of the speed.
_FEWEST_STEPS = 24
_CLEAR_LOSS = 0.95
_FEWEST_CACHED = 256  # tokens, written with a warm expert cache


def context_filling(seen: Observation) -> Finding | None:
    if not (reading := seen.reading):
        return None
    plan, used = seen.plan, max(reading.depth, reading.prompt_tokens)
    context_size = plan.context_per_request
    if used < _FILLING * context_size:
        return None
    if remedy := _longer(seen, used):
        size = remedy.settings.context.size
        fix = f"{_NEW_CHAT}, or lengthen the context to {size:,} tokens (-c {size}). {describe_gain(plan, remedy)}"
    else:
        fix = f"{_NEW_CHAT}, or shorten this one. This model cannot be given a longer context here."
    evidence = (f"Tokens in the conversation: {used:,}; the context holds {context_size:,}",)
    if used >= context_size - 1:
        detail = "The model has no room left for more of this conversation."
        return warning("context_full", "The context is full.", detail, evidence, fix, remedy=remedy)
    detail = "It holds the whole conversation. Writing slows down as it fills, and stops when it is full."
    return Finding("context_filling", "The context is filling up.", detail, evidence, fix, remedy=remedy)


def _longer(seen: Observation, used: int) -> Plan | None:
    context, per_slot = seen.plan.settings.context, 2 * seen.plan.settings.context.per_slot
    while per_slot * _FILLING < used:
        per_slot *= 2
    per_slot = min(per_slot, seen.plan.variant.shape.trained_context)
    if per_slot <= max(context.per_slot, used):
        return None
    longer = seen.pinning(ctx_size=per_slot * context.slots)
    return longer if longer.fits else None


def context_reread(seen: Observation) -> Finding | None:
    if not (reading := seen.reading) or not reading.read_tokens or not (lost := _lost(reading, seen)):
        return None
    if seen.readings[-2].conversation == reading.conversation:
        why = "Its early part has changed, or this kind of model could not go back to where the change was."
        fix = "Keep the system prompt and the earlier messages as they are, and only add at the end."
    else:
        why = "Another conversation took its place, and there was no room in RAM to keep both."
        fix = "Keep to one conversation at a time, or free system memory and start the model again."
    wait = duration_text(reading.read_seconds * lost / reading.read_tokens)
    return Finding(
        "context_reread",
        "The conversation is being read again.",
        f"The model normally remembers what it has read, and reads only what is new. {why}",
        (f"Tokens in the prompt: {reading.prompt_tokens:,}; still remembered: {reading.cached_tokens:,}",),
        f"{fix} That would save about {wait} each time.",
    )


def _lost(reading: Reading, seen: Observation) -> int:
    """Return how many tokens the engine had to read again, or 0 unless they are most of the earlier prompt."""
    same = (each for each in reversed(seen.readings[:-1]) if each.conversation == reading.conversation)
    earlier = next((each for each in same if each.written_tokens), None) if reading.conversation else None
    if not earlier or reading.prompt_tokens < 0.8 * earlier.prompt_tokens:
        return 0
    lost = earlier.prompt_tokens - reading.cached_tokens
    return lost if lost >= max(_FEWEST_REREAD, earlier.prompt_tokens / 2) else 0


def tools_dropped(seen: Observation) -> Finding | None:
    if not (reading := next((each for each in reversed(seen.readings) if each.dropped_tools), None)):
        return None
    return warning(
        "tools_dropped",
        "The model cannot use OpenAI's built-in tools.",
        "A request offered a built-in tool, such as web search, which needs OpenAI's own servers or models. "
        "The model sees the tools that the client defines itself, including those of MCP servers.",
        (f"Built-in tools left out of request {reading.number}: {reading.dropped_tools}",),
        "Turn that tool off in the client, or give the client an MCP server that does the same job.",
    )


def speculation_loses(seen: Observation) -> Finding | None:
    plan = seen.plan
    gains = {each: gain for each in seen.readings if (gain := gain_of(plan, each)) is not None}
    steps = [each.steps for each in gains]
    if sum(steps) < _FEWEST_STEPS or fmean(gains.values(), steps) >= _CLEAR_LOSS:
        return None
    guessed, accepted = sum(each.guessed for each in gains), sum(each.accepted for each in gains)
    remedy = seen.pinning(spec_type="none", spec_draft_n_max=None)
    now = rate_text(seen.decode.measured or seen.decode.predicted)
    then = (seen.decode.measured or seen.decode.predicted) / fmean(gains.values(), steps)
    return warning(
        "speculation_loses",
        "Guessing ahead is slowing this model down.",
        "Every guess takes time to make and to check, and too few are right to pay for that.",
        (f"Right guesses: {accepted:,} of {guessed:,} ({accepted / guessed:.0%})", *seen.speed_evidence()),
        f"Turn it off (--spec-type none). Writing should then go from {now} to about {rate_text(then)} tokens/s.",
        remedy=remedy,
    )


def expert_cache_loses(seen: Observation) -> Finding | None:
    before = accumulate((each.written_tokens for each in seen.readings), initial=0)
    warm = [
        each for each, written in zip(seen.readings, before, strict=False) if shows_the_cache(seen.plan, each, written)
    ]
    if (tokens := sum(each.written_tokens - 1 for each in warm)) < _FEWEST_CACHED:
        return None

    def speed_of(plan: Plan) -> float:
        return tokens / sum((each.written_tokens - 1) * expected_token_time(plan, each).total for each in warm)

    measured = tokens / sum(each.write_seconds for each in warm)
    if measured >= _CLEAR_LOSS * speed_of(seen.plan):
        return None
    if measured >= _CLEAR_LOSS * (without := speed_of(remedy := seen.pinning(moe_cache_mib=0))):
        return None
    return warning(
        "expert_cache_loses",
        "The expert cache seems to be slowing this model down.",
        "The cache is warm, and writing is still slower than is predicted without it.",
        (f"Writing with a warm cache, measured: {rate_text(measured)} tokens/s",),
        f"Turn it off (--moe-cache-mib 0). Writing should then reach about {rate_text(without)} tokens/s.",
        remedy=remedy,
    )
