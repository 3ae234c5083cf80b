"""Loads one generated model as any other is loaded, and compares what the hardware says with the plan."""

import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import MIB, mib
from elbowroom.app.diagnosis.engine_exit import judge_exit
from elbowroom.app.engine.buffers import logged_loads
from elbowroom.app.engine.http_client import EngineGone, ask_json
from elbowroom.app.engine.server import Server
from elbowroom.app.hardware.machine import Gpu, Machine, free_by_card
from elbowroom.app.measuring.rates.models import write_model
from elbowroom.app.models.gguf_header import FIRST_WORD
from elbowroom.app.models.local import open_file
from elbowroom.app.planning.inputs.goal import Goal, Pins
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.app.session.loading.planner import Planner
from elbowroom.app.store.scratch import GuardedFolder

_GOAL = Goal(pins=Pins(ctx_size=4096, spec_type="none"))
_PROMPT_ON_A_CARD, _PROMPT_ON_THE_PROCESSOR = 512, 32  # Back ends take more memory at their first whole batch.
_SETTLING = 1.0  # seconds by which a driver's figures may lag
_LONGEST_EXIT = 10.0  # seconds
_BACK = 48 * MIB  # The memory is back once no more than this is missing, since the desktop's share moves too.


@dataclass(frozen=True)
class CardCheck:
    """Compares one card's part of the plan with the load. None stands for a figure that its source does not give."""

    device: str | None
    planned_mib: int
    planned_buffers_mib: int
    logged_buffers_mib: int | None
    held_mib: int | None  # by the driver's figure for our process
    spilled_mib: int | None
    free_fell_mib: int | None
    error_mib: int | None  # This is positive where the load took more than the plan.


@dataclass(frozen=True)
class LoadCheck:
    failure: str | None = None  # It holds none of the engine's own words, which quote paths.
    plan: str | None = None
    memory_source: str | None = None
    cards: tuple[CardCheck, ...] = ()
    planned_ram_mib: int | None = None
    resident_ram_mib: int | None = None
    seconds_to_load: float | None = None
    seconds_to_end: float | None = None
    seconds_to_leave_card: float | None = None  # until the driver shows the memory as free
    # These are for the caller to make anonymous.
    loaded: Machine | None = None
    pids: frozenset[int] = field(default_factory=frozenset)


def check_load(planner: Planner, job: Job) -> LoadCheck:
    """The caller must hold the card."""
    job.report("Checking one load against its plan")
    with GuardedFolder(planner.home.root / "cache") as folder:
        write_model(path := folder / "generated.gguf", job)
        model = open_file(path)
        planner.refresh_devices(job, at_once=True)
        situation = planner.situation(_GOAL)
        here = situation.with_gpus(gpu for gpu in situation.machine.gpus if not gpu.link)
        try:
            plan = planner.confirm(plan_variant(model, model.variants[0], here), (), job)
            return _load(plan, planner, folder / "engine.log", job)
        except Problem:
            return LoadCheck("the model could not be planned or started")


def _load(plan: Plan, planner: Planner, log: Path, job: Job) -> LoadCheck:
    before, began = planner.machine(), time.monotonic()
    server = Server(planner.engine_of(plan), plan, log)
    try:
        is_ready = server.wait_until_ready(job)
        seconds_to_load = time.monotonic() - began
        if not is_ready or not _answers(server, plan, job):
            outcome = server.close(gently=False, failed=True)
            cause = judge_exit(outcome.status, outcome.output, log, False).cause
            return LoadCheck(f"llama.cpp failed with status {outcome.status} ({cause})", plan.summary)
        job.sleep(_SETTLING)
        loaded, (pids, resident) = planner.machine(), _processes(server.pid)
        job.report("Timing how soon the memory is given back")
        began = time.monotonic()
    finally:
        server.close(gently=False)
    seconds_to_end = time.monotonic() - began
    has_left = _wait_for_memory(plan, before, planner, job)
    return LoadCheck(
        None,
        plan.summary,
        plan.memory.source,
        tuple(_card(plan, gpu, before, loaded, pids, server.output) for gpu in plan.used_gpus),
        mib(plan.memory.host.taken),
        mib(resident) or None,
        round(seconds_to_load, 2),
        round(seconds_to_end, 2),
        round(time.monotonic() - began, 2) if has_left else None,
        loaded,
        pids,
    )


def _answers(server: Server, plan: Plan, job: Job) -> bool:
    prompt = [FIRST_WORD] * (_PROMPT_ON_A_CARD if plan.gpu_layers else _PROMPT_ON_THE_PROCESSOR)
    request = {"prompt": prompt, "n_predict": 4, "temperature": 0, "logit_bias": [[FIRST_WORD, 1e9]]}
    with suppress(EngineGone):
        return job.run(ask_json(server.endpoint, "/completion", request))[0] == 200
    return False


def _processes(pid: int) -> tuple[frozenset[int], int]:
    """Return the engine's processes and their resident bytes. A script may stand between us and the real program."""
    with suppress(psutil.Error):
        family = [process := psutil.Process(pid), *process.children(recursive=True)]
        return frozenset(each.pid for each in family), sum(each.memory_info().rss for each in family)
    return frozenset({pid}), 0


def _wait_for_memory(plan: Plan, before: Machine, planner: Planner, job: Job) -> bool:
    """Tell whether the driver came to show the cards as free as they were."""
    used = {gpu.uuid for gpu in plan.used_gpus}
    then = {key: free for key, free in free_by_card(before).items() if key in used}
    deadline = time.monotonic() + _LONGEST_EXIT
    while then and time.monotonic() < deadline:
        now = planner.engines.reader.free_memory()
        if all(now.get(key, 0) >= free - _BACK for key, free in then.items()):
            return True
        job.sleep(0.02)
    return False


def _card(plan: Plan, gpu: Gpu, before: Machine, loaded: Machine, pids: Collection[int], output: str) -> CardCheck:
    use = plan.use_by_device[gpu.device]
    logged = next((load[gpu.device].total for load in reversed(logged_loads(output)) if gpu.device in load), None)
    ours = [each for card in loaded.gpus if card.device == gpu.device for each in card.programs if each.pid in pids]
    held, spilled = (
        sum(each.memory or 0 for each in ours) or None,
        [each.spilled for each in ours if each.spilled is not None],
    )
    then, now = (free_by_card(each).get(gpu.uuid or "") for each in (before, loaded))
    fell = None if then is None or now is None else then - now
    taken = held or fell
    figures = (logged, held, sum(spilled) if spilled else None, fell, None if taken is None else taken - use.taken)
    return CardCheck(
        gpu.device,
        mib(use.taken),
        mib(use.buffers.total),
        *(None if each is None else round(each / MIB) for each in figures),
    )
