"""Checks a plan with the engine's dry run, and plans again until the two agree."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from elbowroom.app.diagnosis.engine_exit import refusal_of_model
from elbowroom.app.engine.build import Engine
from elbowroom.app.engine.child import Outcome
from elbowroom.app.engine.dry_run import dry_run
from elbowroom.app.jobs import Job
from elbowroom.app.models.model import Download, Variant
from elbowroom.app.planning.inputs.extra_flags import uncounted_flags
from elbowroom.app.planning.inputs.speculation import pinned_types
from elbowroom.app.planning.memory.allocation import PLAINEST, Allocation, Correction
from elbowroom.app.planning.memory.reconcile import corrected, disagrees, scaled, with_measured
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.app.store.home import Home
from elbowroom.app.store.scratch import scratch_folder

_ABORTED = re.compile(r"GGML_ASSERT|: fatal error")
_MOST_DRY_RUNS = 6
_MOST_ONCE_ONE_FITS = 3


def confirm(plan: Plan, engine: Engine, home: Home, job: Job) -> Plan:
    """The plan comes back without its words. Raises Problem for a model that the engine cannot load."""
    if not engine.traits.dry_run or uncounted_flags(plan.situation.goal.pins):
        return plan
    with _file_for(plan.variant, home, job) as file:
        checked = list(_check_and_replan(plan, engine, file, job)) if file else []
    if checked:
        return min(checked, key=lambda each: (each.memory.gpu_shortfall, not each.fits, each.cost))
    unchecked = replace(plan.situation, traits=replace(plan.situation.traits, dry_run=False))
    return plan_variant(plan.model, plan.variant, unchecked)


def _check_and_replan(plan: Plan, engine: Engine, file: Path, job: Job) -> Iterator[Plan]:
    footprint = plan.situation.footprint(plan.variant.shape)
    correction, one_fits = Correction(footprint.calculation), False
    results: dict[object, Allocation] = {}
    for attempt in range(_MOST_DRY_RUNS):
        job.report("Checking the plan with llama.cpp")
        key = (plan.settings.context, plan.settings.placement)
        result = results.get(key) or dry_run(engine, plan, file, job)
        if isinstance(result, Outcome):
            if plan.settings.context.speculation and pinned_types(plan.situation.goal.pins) is None:
                correction = replace(correction, plain=True)
                plan = plan_variant(plan.model, plan.variant, plan.situation, correction)
                continue
            if problem := refusal_of_model(result.output):
                raise problem
            # Some builds abort on a rare mix of model and settings, and the server would too.
            if correction.plainer == PLAINEST or not _ABORTED.search(result.output):
                return
            correction = replace(correction, plainer=correction.plainer + 1)
            plan = plan_variant(plan.model, plan.variant, plan.situation, correction)
            continue
        results[key] = result
        yield (measured := with_measured(plan, scaled(plan, result, footprint.dry_run)))
        one_fits = one_fits or measured.fits
        if not disagrees(plan, measured) or (one_fits and attempt + 1 >= _MOST_ONCE_ONE_FITS):
            return
        correction = corrected(correction, plan, measured, attempt)
        plan = plan_variant(plan.model, plan.variant, plan.situation, correction)


@contextmanager
def _file_for(variant: Variant, home: Home, job: Job) -> Iterator[Path | None]:
    if variant.path or not isinstance(variant.origin, Download):
        yield variant.path
        return
    from elbowroom.app.models.hub.stand_in import write_stand_in

    job.report("Checking the plan with llama.cpp")
    with scratch_folder() as folder:
        yield write_stand_in(variant.origin.files, Path(folder), home, job)
