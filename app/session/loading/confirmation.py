"""Checks a plan's memory: with the engine's dry run before a load, and with what the load really took after it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import psutil

from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import MIB
from elbowroom.app.diagnosis.engine_exit import refusal_of_model
from elbowroom.app.engine.buffers import logged_loads
from elbowroom.app.engine.build import Engine
from elbowroom.app.engine.child import Outcome
from elbowroom.app.engine.dry_run import allocation_of, dry_run
from elbowroom.app.engine.server import Server
from elbowroom.app.hardware.machine import Machine
from elbowroom.app.models.model import Download, Variant
from elbowroom.app.planning.inputs.calibration import Footprint
from elbowroom.app.planning.inputs.extra_flags import uncounted_flags
from elbowroom.app.planning.inputs.speculation import pinned_types
from elbowroom.app.planning.memory.allocation import PLAINEST, Allocation, Correction
from elbowroom.app.planning.memory.reconcile import (
    calculated_allocation,
    corrected,
    disagrees,
    scaled,
    scales_between,
    with_head,
    with_measured,
)
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.app.store.document import Records
from elbowroom.app.store.home import Home
from elbowroom.app.store.scratch import scratch_folder

_ABORTED = re.compile(r"GGML_ASSERT|: fatal error")
_MOST_DRY_RUNS = 6
_MOST_ONCE_ONE_FITS = 3

# Short of memory, llama.cpp takes less than it wanted. That says what else was on the card, not what the model needs.
_MADE_DO = "retrying without pipeline parallelism"
_ROUNDING = 2 * MIB


def confirm(plan: Plan, engine: Engine, home: Home, job: Job) -> Plan:
    """Return the checked plan, not yet explained. Raise a Problem for a model that the engine cannot load."""
    # llama.cpp has no dry run for layers that are split between cards.
    if not engine.traits.dry_run or uncounted_flags(plan.situation.goal.pins) or plan.settings.split_tensors:
        return plan
    with _file_for(plan.variant, home, job) as file:
        checked = list(_check_and_replan(plan, engine, file, home, job)) if file else []
    if checked:
        return min(checked, key=lambda each: (each.memory.gpu_shortfall, not each.fits, each.cost))
    unchecked = replace(plan.situation, traits=replace(plan.situation.traits, dry_run=False))
    return plan_variant(plan.model, plan.variant, unchecked)


def _check_and_replan(plan: Plan, engine: Engine, file: Path, home: Home, job: Job) -> Iterator[Plan]:
    footprint = plan.situation.footprint(plan.variant.shape)
    correction, one_fits = Correction(footprint.calculation), False
    results: dict[object, Allocation] = {}
    for attempt in range(_MOST_DRY_RUNS):
        job.report("Checking the plan with llama.cpp")
        key = (plan.settings.context, plan.settings.placement)
        result = results.get(key) or dry_run(engine, plan, file, job, home)
        if isinstance(result, Outcome):
            if plan.chose_expert_cache:
                correction = replace(correction, expert_cache=False)
                plan = plan_variant(plan.model, plan.variant, plan.situation, correction)
                continue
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
    from elbowroom.app.models.hub.remote_header import write_stand_in

    job.report("Checking the plan with llama.cpp")
    with scratch_folder() as folder:
        yield write_stand_in(variant.origin.files, Path(folder), home, job)


class FootprintRecorder:
    """This records what one engine really takes, from the moment that it is ready."""

    def __init__(self, server: Server, plan: Plan, store: Records[Footprint]) -> None:
        self._server, self._plan, self._store = server, plan, store
        self._logged: Allocation | None = None
        self._before = self._saved = plan.situation.footprint(plan.variant.shape)
        self._at_load: dict[int, int] = {}
        self._peak: dict[int, int] = {}
        self._has_worked = False

    def record(self, machine: Machine, tokens_read: int = 0) -> None:
        """`machine` was read just now, after the load or after a prompt of `tokens_read` tokens."""
        plan, before = self._plan, self._before
        if not (logged := self._logged or self._read_log()):
            return
        self._logged = logged
        self._has_worked |= tokens_read >= plan.settings.context.batch_tokens
        for index, overhead in self._overheads(machine, logged).items():
            self._at_load.setdefault(index, overhead)
            self._peak[index] = max(self._peak.get(index, 0), overhead)
        # Back ends grow their pools with the batch, so a run of short prompts cannot show that they grow less.
        least = {} if self._has_worked else before.overhead_growth
        growth = {index: max(self._peak[index] - size, least.get(index, 0)) for index, size in self._at_load.items()}
        footprint = replace(
            before,
            calculation=scales_between(plan, calculated_allocation(plan), logged),
            overhead_at_load={**before.overhead_at_load, **self._at_load},
            overhead_growth={**before.overhead_growth, **growth},
        )
        if plan.memory.confirmed:
            footprint = replace(footprint, dry_run=before.dry_run.times(scales_between(plan, plan.allocation, logged)))
        if footprint != self._saved:
            self._store.learn(lambda _: {plan.situation.footprint_key(plan.variant.shape): footprint})
            self._saved = footprint

    def _read_log(self) -> Allocation | None:
        """Find the load in the log that is most like the plan, since a draft model's may be there too."""
        if _MADE_DO in (output := self._server.output) or self._plan.settings.split_tensors:  # That log names no card.
            return None
        loads, planned = [allocation_of(self._plan, load) for load in logged_loads(output)], self._plan.allocation
        model = min(loads, key=lambda load: abs(_held(load) - _held(planned)), default=None)
        return model and with_head(self._plan, model, None if loads[-1] is model else loads[-1])

    def _overheads(self, machine: Machine, logged: Allocation) -> dict[int, int]:
        """Return the overhead on each card whose driver names our process. A card's total moves with other programs."""
        plan, processes, overheads = self._plan, self._processes(), {}
        cards = {gpu.device: gpu for gpu in machine.gpus}
        for index, buffers in zip(plan.settings.placement.gpus, logged.cards, strict=True):
            card, use = cards.get(plan.situation.machine.gpus[index].device), plan.memory.gpus[index]
            held = sum(each.memory or 0 for each in card.programs if each.pid in processes) if card else 0
            # With less than its buffers, some have spilled into RAM. A projector or a draft would pass for overhead.
            if held and held >= buffers.total - _ROUNDING and not use.projector and not use.draft:
                overheads[index] = max(held - buffers.total, 0)
        return overheads

    def _processes(self) -> set[int]:
        """A launcher script may have started the real engine as its child."""
        with suppress(psutil.Error):
            return {self._server.pid, *(child.pid for child in psutil.Process(self._server.pid).children(True))}
        return set()


def _held(allocation: Allocation) -> int:
    return allocation.host.context + sum(card.weights + card.context for card in allocation.cards)
