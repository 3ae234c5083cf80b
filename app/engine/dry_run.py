"""Asks llama-server what a plan would take, and ends it before it loads any weight. It takes about a second.

llama-fit-params would be simpler to ask, but it reserves logits that the server does not: gigabytes of them.
"""

import hashlib
import os
import re
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.engine.behaviour import TRACE
from elbowroom.app.engine.buffers import HOST, Breakdown, projections
from elbowroom.app.engine.build import Engine
from elbowroom.app.engine.child import Outcome, run_to_end, servers_in_use
from elbowroom.app.engine.environment import engine_environment, server_for
from elbowroom.app.engine.flags import llama_args, memory_args
from elbowroom.app.engine.server_output import without_model_text
from elbowroom.app.engine.setting_values import device_names, servers_of
from elbowroom.app.models.families import family_of
from elbowroom.app.planning.memory.allocation import Allocation, Buffers
from elbowroom.app.planning.memory.compute_buffer.tensors import PIPELINE_COPIES
from elbowroom.app.planning.memory.reconcile import with_head
from elbowroom.app.planning.plan import Plan
from elbowroom.app.store.document import Document, Records
from elbowroom.app.store.home import Home

_SECONDS, _SECONDS_OVER_NETWORK = 60, 15
_MOST_KEPT = 12
_NO_HEAD = "failed to measure the memory of the extra model"
_ENDED = re.compile(rf"fitting params to free memory took|model buffer size = +[1-9]|{_NO_HEAD}")


def dry_run(engine: Engine, plan: Plan, file: Path, job: Job, home: Home | None = None) -> Allocation | Outcome:
    """Return what the plan would take, or the Outcome if the engine gave no figures. `home` keeps earlier answers."""
    arguments = ["-m", str(file), *llama_args(plan), *memory_args(plan), "--fit", "on", *TRACE]
    arguments += ["--host", "127.0.0.1", "--port", "0"]
    program = server_for(engine, plan).with_variables(engine_environment(plan))
    tables = 2 if plan.settings.context.guesses and plan.variant.shape.head and not engine.traits.older_graph else 1

    def has_projected(output: str) -> bool:
        output = without_model_text(output)
        return len(list(islice(projections(output), tables))) == tables or _ENDED.search(output) is not None

    def run(seconds: float) -> Outcome:
        outcome = run_to_end(program, arguments, job, seconds, until=has_projected)
        return Outcome(outcome.status, without_model_text(outcome.output))

    outcome = Outcome(1, "")
    if home and (key := _key_of(engine, plan, file, arguments)):
        answers = kept_outputs(home)
        if known := answers.load().get(key):
            outcome = Outcome(0, known)
        elif any(projections((outcome := run(_SECONDS)).output)):
            answers.learn(lambda _: {key: outcome.output})
    elif not (servers := servers_of(plan)):
        outcome = run(_SECONDS)
    elif servers_in_use().isdisjoint(servers):  # one that is taken or silent leaves the plan unchecked
        with suppress(Problem):
            outcome = run(_SECONDS_OVER_NETWORK)
    if not (found := list(islice(projections(outcome.output), tables))) or (tables > 1 and _NO_HEAD in outcome.output):
        return outcome
    head = allocation_of(plan, found[1]) if found[1:] else None
    return with_head(plan, _as_loaded(plan, allocation_of(plan, found[0])), head)


def kept_outputs(home: Home) -> Records[str]:
    return Records(Document(home.root / "cache" / "dry_runs.json"), "outputs", str, _MOST_KEPT)


def _key_of(engine: Engine, plan: Plan, file: Path, arguments: list[str]) -> str | None:
    """Return a digest of all that decides a dry run's answer. With a GPU there is none, since its driver has a say."""
    if plan.used_gpus or plan.settings.context.speculation or not engine.stamp or file != plan.variant.path:
        return None
    variables = sorted(each for each in os.environ.items() if each[0].startswith(("GGML_", "LLAMA_")))
    with suppress(OSError):
        status = file.stat()
        question = (engine.stamp, status.st_size, status.st_mtime_ns, status.st_ctime_ns, arguments, variables)
        return hashlib.sha256(ascii(question).encode()).hexdigest()
    return None


def allocation_of(plan: Plan, rows: Breakdown) -> Allocation:
    return Allocation(rows.get(HOST, Buffers()), tuple(rows.get(device, Buffers()) for device in device_names(plan)))


def _as_loaded(plan: Plan, projected: Allocation) -> Allocation:
    """Where several cards hold everything, a dry run sends each later card one activation more than a load does.

    It forgets which card a layer's first norm is pinned to (llama_context::graph_get_cb).
    """
    pipelined = plan.all_on_gpu and not servers_of(plan) and not plan.situation.traits.blas
    if not pipelined or not family_of(plan.variant.shape.architecture).norm_first:
        return projected
    surplus = PIPELINE_COPIES * 4 * plan.variant.shape.width * plan.settings.context.batch_tokens
    later = (
        replace(card, compute=card.compute - surplus * (card.compute > 2 * surplus)) for card in projected.cards[1:]
    )
    return Allocation(projected.host, (*projected.cards[:1], *later))
