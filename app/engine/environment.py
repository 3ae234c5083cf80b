"""The variables that an engine is started with, for the few things that llama.cpp has no flag for."""

import os
import re
from typing import TYPE_CHECKING

from elbowroom.app.hardware.gpu_table import maker_of
from elbowroom.app.hardware.host import has_battery
from elbowroom.app.hardware.machine import Backend
from elbowroom.app.planning.inputs.extra_flags import uncounted_flags
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.settings import MIN_BATCH_VARIABLE
from elbowroom.app.planning.speed.ranges import is_laptop

if TYPE_CHECKING:  # They bring asyncio and the HTTP client, which a plan for a described machine does not need.
    from elbowroom.app.engine.build import Engine
    from elbowroom.app.engine.executable import Executable

_KEEPALIVE, _KEEPALIVE_SECONDS = "GGML_VK_KEEPALIVE", 3


def own_min_batch() -> int | None:
    """Return the threshold that the user's environment sets. A plan replaces one that is no whole number."""
    found = re.fullmatch(r"\s*([0-9]{1,9})\s*", os.environ.get(MIN_BATCH_VARIABLE, ""))
    return int(found[1]) if found else None


def engine_environment(plan: Plan) -> dict[str, str]:
    """Return the variables that belong to a plan, wherever its engine is started."""
    return ({} if (least := plan.min_batch) is None else {MIN_BATCH_VARIABLE: str(least)}) | _keepalive(plan)


def _keepalive(plan: Plan) -> dict[str, str]:
    """Keep an idle AMD or Intel card from moving the model to RAM, which makes the next prompt wait for seconds.

    That also keeps the card awake. A laptop may be unplugged while the engine runs, so it never gets this.
    See https://github.com/ggml-org/llama.cpp/issues/25646.
    """
    cards = (gpu for gpu in plan.used_gpus if gpu.backend is Backend.VULKAN and not gpu.unified)
    may_page = any(maker_of(gpu.name) != "NVIDIA" for gpu in cards)
    machine = plan.situation.machine
    is_described_laptop = machine.rates is not None and is_laptop(machine)
    if may_page and _KEEPALIVE not in os.environ and not is_described_laptop and not has_battery():
        return {_KEEPALIVE: str(_KEEPALIVE_SECONDS)}
    return {}


def server_for(engine: "Engine", plan: Plan) -> "Executable":
    """Return the engine's server, which is shown no GPU if the plan uses none.

    Merely asking a CUDA card for its free memory takes hundreds of MiB of it, which belong to a game or another model.
    """
    needs_none = not plan.used_gpus and not plan.settings.projector_on_gpu
    is_as_planned = not uncounted_flags(plan.situation.goal.pins)
    return engine.server_program.without_gpus() if needs_none and is_as_planned else engine.server_program
