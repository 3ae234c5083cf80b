"""Learns how an engine takes memory, by loading a tiny model of our own making."""

from dataclasses import replace
from pathlib import Path

from elbowroom.app.common.errors import using_file
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import MIB
from elbowroom.app.engine.buffers import HOST, logged_loads, projection
from elbowroom.app.engine.child import run_to_end
from elbowroom.app.engine.executable import Executable
from elbowroom.app.engine.http_client import health
from elbowroom.app.engine.loopback import Endpoint, free_port
from elbowroom.app.models.gguf_header import header_bytes, tensor_of
from elbowroom.app.planning.inputs.traits import EngineTraits
from elbowroom.app.store.scratch import scratch_folder

CONTEXT, UBATCH = 8192, 1024
# Activations are tiny, so the compute buffer is a 16-bit mask, three times that, or logits, which are larger still.
HALF_MASK = 2 * CONTEXT * UBATCH
_WIDTH, _VOCABULARY = 32, 16384
ALL_LOGITS = 4 * _VOCABULARY * UBATCH

_KEYS: dict[str, str | int | float] = {
    "general.architecture": "llama",
    "llama.block_count": 1,
    "llama.context_length": 1 << 20,
    "llama.embedding_length": _WIDTH,
    "llama.feed_forward_length": _WIDTH,
    "llama.attention.head_count": 1,
    "llama.attention.layer_norm_rms_epsilon": 1e-5,
}
_MATRICES = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
_TENSORS = {
    "token_embd": (_WIDTH, _VOCABULARY),
    **dict.fromkeys(("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"), (_WIDTH,)),
    **{f"blk.0.{name}": (_WIDTH, _WIDTH) for name in _MATRICES},
}

TRACE = ("-lv", "4")
_DEBUG_LINE = "assigned to device"  # where level 4 prints this, it prints prompts too


def write_probe_model(path: Path) -> None:
    """Write a tiny model of zeros."""
    tensors = [tensor_of(f"{name}.weight", shape, "F32") for name, shape in _TENSORS.items()]
    with using_file(path):
        path.write_bytes(header_bytes(_KEYS, tensors, _VOCABULARY) + bytes(sum(each.size for each in tensors)))


def load_probe_model(server: Executable, job: Job) -> str:
    """Return the log. It loads on the processor, so that no VRAM is needed."""
    log = _load(server, job)
    return log if logged_loads(log) else _load(server, job)  # another program may have taken the port first


def _load(server: Executable, job: Job) -> str:
    port = free_port()
    settings = ["-c", CONTEXT, "-b", UBATCH, "-ub", UBATCH, "-np", 1, "-fa", "on"]
    settings += ["-t", 1, "--device", "none", "--fit", "on", "--no-warmup", "--host", "127.0.0.1", "--port", port]

    def has_loaded(output: str) -> bool:
        return any(load[HOST].context for load in logged_loads(output.rpartition("\n")[0]) if HOST in load)

    with scratch_folder() as folder:
        write_probe_model(model := Path(folder, "probe.gguf"))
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
        all_logits=compute >= ALL_LOGITS,
        # Logits hide the mask. The two changed within days of each other.
        older_graph=compute >= 2 * HALF_MASK,
        dry_run=projected is not None and abs(projected[HOST].compute - compute) <= 2 * MIB,
        quiet_trace=_DEBUG_LINE not in log,
    )
