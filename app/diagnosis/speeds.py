"""Compares a request's speeds with the plan's predictions, and learns how well speculative decoding guesses."""

from bisect import bisect_left
from dataclasses import dataclass, replace

from elbowroom.app.common.units import rate_text
from elbowroom.app.engine.reading import Reading
from elbowroom.app.planning.inputs.calibration import Guessing
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.speed.times import TokenTime
from elbowroom.app.planning.wording.changes import describe_change

_PRIOR_STEPS = 30  # The published acceptance rate weighs as much as this many measured steps.
# Only this many steps are remembered, so that the rate follows what the model is used for at present.
_MOST_REMEMBERED = 2000
_SCALE_PULL = 0.3
_FEWEST_READ = 256  # tokens. A card reads fewer in less time than it takes to start.


@dataclass(frozen=True)
class Comparison:
    """Pairs a measured speed with the one predicted for that request's prompt and depth, in tokens a second."""

    measured: float | None
    predicted: float

    def evidence(self, work: str) -> tuple[str, ...]:
        measured = [f"{work}, measured: {rate_text(self.measured)} tokens/s"] if self.measured else []
        return (*measured, f"{work}, predicted: {rate_text(self.predicted)} tokens/s")


def compare_prefill(plan: Plan, reading: Reading | None) -> Comparison:
    if reading is None or reading.cached or not (tokens := reading.prompt_tokens - reading.cached_tokens):
        return Comparison(None, plan.speed.prefill.value)
    return Comparison(reading.prefill_tps, tokens / plan.prompt_time_at(tokens, reading.cached_tokens).total)


def compare_decode(plan: Plan, reading: Reading | None) -> Comparison:
    if reading is None:
        return Comparison(None, plan.speed.decode.value)
    return Comparison(reading.decode_tps, 1 / expected_token_time(plan, reading).total)


@dataclass(frozen=True)
class Before:
    """Remembers what ran until a fix was applied, with its last measured speeds."""

    plan: Plan
    prefill: float | None
    decode: float | None

    def beside(self, plan: Plan, reading: Reading | None) -> str:
        lines = [f"Restarted with {describe_change(self.plan, plan)}."]
        for work, before, predicted, after in (
            ("Writing", self.decode, self.plan.speed.decode.value, compare_decode(plan, reading)),
            ("Reading", self.prefill, self.plan.speed.prefill.value, compare_prefill(plan, reading)),
        ):
            lines.append(
                f"{work}: {_sourced(before, predicted)} before, {_sourced(after.measured, after.predicted)} now."
            )
        return "\n".join(lines)


def _sourced(measured: float | None, predicted: float) -> str:
    return f"{rate_text(measured or predicted)} tokens/s ({'measured' if measured else 'predicted'})"


def is_by_head_alone(plan: Plan, reading: Reading) -> bool:
    """Tell whether all guesses came from the model's own prediction head.

    A guess from earlier text (n-gram) is far longer, so it shows in the count.
    """
    return 0 < reading.guessed <= plan.settings.context.guesses * (reading.steps + 1)


def expected_token_time(plan: Plan, reading: Reading) -> TokenTime:
    """Predict a token's time at this request's depth, with as many right guesses as it had."""
    depth = _mean_depth(reading)
    if is_by_head_alone(plan, reading):
        return plan.step_time_at(depth).times(1 / reading.tokens_per_step)
    return plan.token_time_at(depth) if reading.guessed or plan.settings.context.guesses else plan.step_time_at(depth)


def gain_of(plan: Plan, reading: Reading) -> float | None:
    """Return how many times as fast speculation made writing.

    The right guesses are counted, and what a step costs is modelled.
    """
    if not is_by_head_alone(plan, reading):
        return None
    plain = plan.step_time_at(_mean_depth(reading), guessing=False)
    return plain.total / expected_token_time(plan, reading).total


def guessing_text(plan: Plan, reading: Reading | None) -> str:
    """Describe what speculation gained, or return an empty string where nothing was guessed."""
    if not reading or not reading.guessed:
        return ""
    counts = (
        f"{reading.accepted:,} of {reading.guessed:,} guesses were right ({reading.accepted / reading.guessed:.0%})"
    )
    if (gain := gain_of(plan, reading)) is None:
        return f"{counts}, so each pass wrote {reading.tokens_per_step:.1f} tokens."
    effect = f"{gain:.1f} times as fast" if gain >= 1.05 else f"{1 - gain:.0%} slower" if gain < 0.98 else "no faster"
    return f"{counts}. That makes writing {effect} (modelled)."


def learn_guessing(known: Guessing, plan: Plan, reading: Reading, times_the_step: bool) -> Guessing:
    """Update the acceptance rate and the cost of a step from a request.

    Set `times_the_step` where the machine's own speed is known, so that the time left over is the cost of guessing.
    """
    guesses, weight = plan.settings.context.guesses, min(known.steps, _MOST_REMEMBERED) + _PRIOR_STEPS
    seen = bisect_left(range(1000), reading.tokens_per_step, key=lambda n: Guessing(n / 1000).tokens_per_step(guesses))
    acceptance = (known.acceptance * weight + seen / 1000 * reading.steps) / (weight + reading.steps)
    scale = known.step_scale
    if times_the_step and reading.decode_tps:
        measured = plan.speed.model.guessing.step_scale / reading.decode_tps / expected_token_time(plan, reading).total
        scale *= (min(max(measured, 0.2), 5) / scale) ** (_SCALE_PULL * min(reading.steps / _PRIOR_STEPS, 1))
    return replace(known, acceptance=acceptance, step_scale=scale, steps=known.steps + reading.steps)


def head_may_slow_reading(plan: Plan) -> bool:
    return plan.speed.model.reported_head_reading(plan.settings.context, plan.settings.placement) > 1


def learn_head_reading(known: Guessing, plan: Plan, reading: Reading) -> Guessing:
    """Update how much longer the cards read with the head on, from a request whose prompt was long enough to tell."""
    if reading.read_tokens < _FEWEST_READ or not reading.prefill_tps:
        return known
    prompt = plan.prompt_time_at(reading.read_tokens, reading.cached_tokens)
    planned = plan.speed.model.head_reading(plan.settings.context, plan.settings.placement)
    seen = min(max(planned * reading.read_seconds / prompt.total, 0.2), 10)
    before = known.reading_scale or seen
    return replace(known, reading_scale=before * (seen / before) ** _SCALE_PULL)


def _mean_depth(reading: Reading) -> float:
    return reading.prompt_tokens + reading.written_tokens / 2
