"""Gives the verdict on a running model and on a log. What was measured outranks what was predicted."""

from dataclasses import replace
from typing import TYPE_CHECKING

from elbowroom.app.common.units import rate_text
from elbowroom.app.diagnosis.finding import Cause, Finding, Severity
from elbowroom.app.diagnosis.live.rules import Findings
from elbowroom.app.planning.inputs.goal import TURNS, Purpose
from elbowroom.app.planning.pace import FELT, Grade, Pace, felt_gain
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.wording.feel import with_download
from elbowroom.app.planning.wording.verdict import ALL_IT_CAN_DO, BETTER_ENGINE, Fix, Verdict, feel_of, verdict_on

if TYPE_CHECKING:
    from elbowroom.app.diagnosis.logs.diagnose import Diagnosis

_MEASURED = "measured"
_NEAR_ITS_BEST = 0.77  # A laptop's range reaches lower, but only for causes that its owner can often remove.


def live_verdict(predicted: Verdict, plan: Plan, findings: Findings | None) -> Verdict:
    """Correct `predicted`, which is the verdict on `plan`, with what has been measured."""
    if not findings:
        return predicted
    verdict, top = predicted, next(iter(findings.others), None)
    if (writing := findings.writing) and writing.measured:
        pace, reading = Pace.of(plan), findings.reading
        slower = reading.predicted / reading.measured if reading and reading.measured else 1
        pace = Pace(pace.turn, pace.reading * slower, writing.measured, pace.first_prompt * slower)
        feel = feel_of(pace, plan.situation.goal.purpose, writing.measured, _MEASURED)
        verdict = replace(verdict, grade=pace.grade, feel=feel)
        if findings.held_back:
            ceiling = f"Your hardware should manage about {rate_text(writing.predicted)} tokens/s."
            verdict = replace(verdict, ceiling=ceiling, fix=None, why=findings.decode.detail)
        elif pace.grade.is_good and not (predicted.grade and predicted.grade.is_good):
            as_good = verdict_on(plan, pace.grade)
            verdict = replace(verdict, ceiling=as_good.ceiling, fix=as_good.fix)
        least = writing.predicted * max(plan.speed.decode.low / plan.speed.decode.value, _NEAR_ITS_BEST)
        if verdict.ceiling == ALL_IT_CAN_DO and writing.measured < least:
            verdict = replace(verdict, ceiling=f"The plan predicts about {rate_text(writing.predicted)} tokens/s.")
    planned_gain = felt_gain(plan, verdict.fix.plan) if verdict.fix and verdict.fix.plan else 1
    if top and (top.gain or 1) >= max(FELT, planned_gain):
        return replace(verdict, ceiling=top.summary, fix=_fix_of(top, "Apply"), why=top.detail)
    return verdict


def beside_a_program(verdict: Verdict, sentence: str) -> Verdict:
    """Give `sentence` as the whole reason while Elbowroom makes room for a program.

    No fix is offered, since that ends by itself.
    """
    return replace(verdict, ceiling=sentence, fix=None) if sentence else verdict


def log_verdict(diagnosis: "Diagnosis") -> Verdict | None:
    if not diagnosis.findings:
        return None
    first, *others = diagnosis.findings
    fix = next(
        (replace(_fix_of(each, "Switch"), summary=each.summary) for each in others if each.remedy),
        _fix_of(first, "Switch"),
    )
    if fix.plan:
        fix = replace(fix, button=with_download(fix.button, fix.plan))
    troubled = any(each.severity is not Severity.NOTE for each in diagnosis.findings)
    if first.severity is Severity.FAILURE:
        return Verdict(None, first.summary, "", fix, first.detail)
    # The grade sets the colour, so it is never a good one above a warning, however quick the run is.
    sound = Grade.COMFORTABLE if diagnosis.cause is Cause.HEALTHY else None
    if not diagnosis.decode:
        return Verdict(Grade.SLOW if troubled else sound, first.summary, "", fix, first.detail)
    pace = Pace(TURNS[Purpose.CHAT], 0, diagnosis.decode)
    if troubled and pace.grade.is_good:
        speed = f"It writes {rate_text(diagnosis.decode)} tokens/s, {_MEASURED}."
        return Verdict(Grade.SLOW, first.summary, speed, fix, first.detail)
    feel = feel_of(pace, Purpose.CHAT, diagnosis.decode, _MEASURED)
    return Verdict(pace.grade, feel, first.summary, fix, first.detail)


def _fix_of(finding: Finding, button: str) -> Fix:
    if finding.needs_engine:
        return BETTER_ENGINE
    return Fix(finding.fix, button if finding.remedy else "", finding.remedy)
