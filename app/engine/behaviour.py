"""Finds out how an engine takes memory, by having it load a tiny model. Version numbers cannot be trusted."""

from dataclasses import replace
from pathlib import Path

from elbowroom.app.engine import probe_model
from elbowroom.app.engine.buffers import HOST, logged_loads, projection
from elbowroom.app.engine.child import run_to_end
from elbowroom.app.engine.executable import Executable
from elbowroom.app.engine.http_client import health
from elbowroom.app.engine.loopback import Endpoint, free_port
from elbowroom.app.jobs import Job
from elbowroom.app.planning.inputs.traits import EngineTraits
from elbowroom.app.store.scratch import scratch_folder
from elbowroom.app.units import MIB

TRACE = ("-lv", "4")
_DEBUG_LINE = "assigned to device"  # where level 4 prints this, it prints prompts too


def load_probe_model(server: Executable, job: Job) -> str:
    """Return the log. It loads on the processor, so that no VRAM is needed."""
    log = _load(server, job)
    return log if logged_loads(log) else _load(server, job)  # another program may have taken the port first


def _load(server: Executable, job: Job) -> str:
    port = free_port()
    settings = ["-c", probe_model.CONTEXT, "-b", probe_model.UBATCH, "-ub", probe_model.UBATCH, "-np", 1, "-fa", "on"]
    settings += ["-t", 1, "--device", "none", "--fit", "on", "--no-warmup", "--host", "127.0.0.1", "--port", port]

    def has_loaded(output: str) -> bool:
        return any(load[HOST].context for load in logged_loads(output.rpartition("\n")[0]) if HOST in load)

    with scratch_folder() as folder:
        probe_model.write_probe_model(model := Path(folder, "probe.gguf"))
        arguments = ["-m", str(model), *map(str, settings), *TRACE]
        endpoint = Endpoint(f"http://127.0.0.1:{port}", key="none")
        return run_to_end(server, arguments, job, until=has_loaded, or_gently=lambda: health(endpoint) == 200).output


def with_behaviour(traits: EngineTraits, log: str) -> EngineTraits:
    """What the log does not show is taken to be as in the newest builds, and no plan is then called checked."""
    loaded = [load[HOST] for load in logged_loads(log) if HOST in load and load[HOST].context]
    if not loaded:
        return traits
    compute, projected = loaded[-1].compute, projection(log)
    return replace(
        traits,
        all_logits=compute >= probe_model.ALL_LOGITS,
        # Logits hide the mask. The two changed within days of each other.
        older_graph=compute >= 2 * probe_model.HALF_MASK,
        dry_run=projected is not None and abs(projected[HOST].compute - compute) <= 2 * MIB,
        quiet_trace=_DEBUG_LINE not in log,
    )
