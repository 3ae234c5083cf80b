"""Runs a tuning from start to end, for both the window and the command line."""

import os
from contextlib import closing
from dataclasses import replace

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import size_text
from elbowroom.app.measuring.bench import EngineBenchmark, SampleSize
from elbowroom.app.measuring.candidates import changes_for
from elbowroom.app.measuring.clock import Clock
from elbowroom.app.measuring.contest import Contest, OutOfTime, TrialFailed
from elbowroom.app.measuring.drafts import found_draft, given_draft
from elbowroom.app.measuring.judging import Timing, scatter, typical
from elbowroom.app.measuring.result import TuningResult
from elbowroom.app.planning.inputs.tuning import Tuning, supposing, tuning_key
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.app.session.loading.planner import Planner

_READINGS_LEARNED = 5


def tune(start: Plan, planner: Planner, job: Job, seconds: float, draft: str | None = None) -> TuningResult:
    """Look for faster settings within `seconds`.

    The caller must hold the card. Downloads do not count against the time, and a cancelled run changes nothing.
    """
    start.model.writing()
    if not start.fits:
        lack = size_text(start.memory.gpu_shortfall or start.memory.ram_shortfall)
        what = f"{start.model.name} needs {lack} more memory than is free, so measuring it would tell nothing."
        raise Problem(what, "Close other programs, pin fewer settings, or choose a smaller quant.")
    given = given_draft(draft, start, planner, job) if draft is not None else None
    clock = Clock(seconds, job)
    changes = changes_for(start, _logical_cores(), given or found_draft(start, planner, job), bool(given))
    with closing(EngineBenchmark(planner, start, clock)) as bench:
        try:
            first = [bench.begin()]
        except OutOfTime:
            first = []
        except TrialFailed as failure:
            what = f"{start.model.name} does not run with its present settings. {failure}"
            raise Problem(what, f"Start the model once, which finds the cause, or read {bench.log}.") from None
        contest = Contest(bench, start)
        contest.run(changes)
    job.check()
    for reading in bench.readings[-_READINGS_LEARNED:]:
        planner.calibration.learn_speed(start, reading)
    before, after = (typical(each) if each else None for each in (contest.before or first, contest.after))
    noise = scatter(contest.before, start.situation.goal.turn)
    result = TuningResult(start, contest.best, before, after, tuple(contest.trials), clock.spent, noise)
    if not (before and after):
        return result
    shape, tuning = start.variant.shape, _with_speeds(start, contest.best, before, after, bench.size)
    situation = supposing(
        tuning, shape, planner.on(start.engine).situation(start.situation.goal, start.situation.machine)
    )
    result = replace(result, plan=planner.confirm(plan_variant(start.model, start.variant, situation), (), job))
    try:
        planner.calibration.tunings.save(tuning_key(shape, start.situation), tuning)
    except Problem as problem:
        return replace(result, unsaved=str(problem))
    return result


def _with_speeds(start: Plan, best: Plan, before: Timing, after: Timing, size: SampleSize) -> Tuning:
    """Return the best tuning, with the part of its measured gain that the speed model does not foresee."""
    depth = size.prompt + size.answer / 2
    writing = best.token_time_at(depth).total / start.token_time_at(depth).total
    reading = best.prompt_time_at(size.prompt, 0).total / start.prompt_time_at(size.prompt, 0).total
    return replace(
        best.tuning,
        decode_scale=best.tuning.decode_scale * before.decode / after.decode / writing,
        prefill_scale=best.tuning.prefill_scale * before.prefill / after.prefill / reading,
        gpu_weights=best.held_by_cards,
        head_known=True,
        cache_known=True,
    )


def _logical_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1
