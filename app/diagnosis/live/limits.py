"""Says what limits reading and writing when nothing is wrong."""

from statistics import fmean

from elbowroom.app.common.units import bandwidth_text
from elbowroom.app.diagnosis.finding import Finding
from elbowroom.app.diagnosis.live.observation import Observation
from elbowroom.app.diagnosis.speeds import gain_of, guessing_text
from elbowroom.app.engine.reading import Phase
from elbowroom.app.hardware.machine import Source
from elbowroom.app.planning.plan import Limit
from elbowroom.app.planning.search.alternatives import felt_alternatives
from elbowroom.app.planning.wording import limits
from elbowroom.app.planning.wording.verdict import is_at_ceiling

UNEXPLAINED = "It looks as if something else is holding it back, such as a busy program or a power-saving mode."
_NEAR_THE_LIMIT = 0.5  # well-run cards reach 50 to 90% of their rated bandwidth


def prefill_limit(seen: Observation) -> Finding:
    said = limits.prefill_limit(seen.plan)
    evidence = (*seen.prefill.evidence("Reading"), *_gpu_load(seen, Phase.PREFILL))
    return Finding(f"prefill_{seen.plan.speed.prefill_limit}", said.headline, said.detail, evidence)


def decode_limit(seen: Observation) -> Finding:
    plan, limit = seen.plan, seen.plan.speed.decode_limit
    said = limits.decode_limit(plan)
    detail, evidence = said.detail, [*seen.speed_evidence(), *_gpu_load(seen, Phase.DECODE)]
    evidence += filter(None, [guessing_text(plan, seen.reading)])
    if limit is Limit.GPU_BANDWIDTH and (measured := seen.decode.measured):
        slowest = min((gpu.bandwidth for gpu in plan.used_gpus), key=lambda figure: figure.value)
        rated, reached = slowest.value, measured * plan.speed.gpu_read / _tokens_per_step(seen)
        evidence.append(f"Weights read on the card: {bandwidth_text(reached)} of its {bandwidth_text(rated)}")
        if plan.all_on_gpu and slowest.source is not Source.ASSUMED:
            detail = _against_the_card(reached / rated, rated, seen)
    elif limit in (Limit.RAM_BANDWIDTH, Limit.CPU_COMPUTE) and plan.speed.prompt_time.copy:
        detail += " The GPU is busy only for the prompt, where one trip of the weights serves hundreds of tokens."
    felt = felt_alternatives(plan)
    remedy = next((each.plan for each in felt if each.can_be_applied), None)
    advice = " ".join(alternative.summary for alternative in felt[:2])
    return Finding(f"decode_{limit}", said.headline, detail, tuple(evidence), advice, remedy=remedy)


def _tokens_per_step(seen: Observation) -> float:
    """Return the tokens written for each pass over the weights, which covers one token and all the guesses with it."""
    return seen.written.tokens_per_step if seen.written else 1


def _against_the_card(share: float, rated: float, seen: Observation) -> str:
    each = "pass" if seen.plan.settings.context.guesses else "token"
    reach = f"Every {each} reads the whole model, at {min(share, 1):.0%} of the card's {bandwidth_text(rated)}."
    if seen.written and (gain_of(seen.plan, seen.written) or 1) < 1:
        return reach
    if share >= _NEAR_THE_LIMIT or not seen.slower_than(0.7):
        return f"{reach} This is all that the hardware can do with this file." if is_at_ceiling(seen.plan) else reach
    return f"{reach} Cards like it usually reach more, so something else is holding it back."


def _gpu_load(seen: Observation, phase: Phase) -> tuple[str, ...]:
    loads = [each.gpu_load for each in seen.busy if each.phase is phase and each.gpu_load is not None]
    return (f"GPU load during {phase}: {fmean(loads):.0%}",) if loads else ()
