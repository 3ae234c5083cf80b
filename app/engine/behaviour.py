"""Learns how an engine takes memory, by loading a tiny model of our own making."""

import math
import struct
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
from elbowroom.app.planning.inputs.traits import EngineTraits
from elbowroom.app.store.scratch import scratch_folder

CONTEXT, UBATCH = 8192, 1024
# Activations are tiny, so the compute buffer is a 16-bit mask, three times that, or logits, which are larger still.
HALF_MASK = 2 * CONTEXT * UBATCH
_WIDTH, _VOCABULARY = 32, 16384
ALL_LOGITS = 4 * _VOCABULARY * UBATCH

_UINT32, _INT32, _FLOAT32, _STRING, _ARRAY = 4, 5, 6, 8, 9
_ALIGNMENT = 32
_KEYS: dict[str, str | int | float] = {
    "general.architecture": "llama",
    "tokenizer.ggml.model": "llama",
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
    """Write a tiny model of zeros. The gguf package is not used, since it would bring numpy into every start."""
    parts = [b"GGUF", struct.pack("<IQQ", 3, len(_TENSORS), len(_KEYS) + 2)]
    parts += [_text(key) + _value(value) for key, value in _KEYS.items()]
    parts += _vocabulary()
    offset = 0
    for name, shape in _TENSORS.items():
        parts += [_text(f"{name}.weight"), struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, 0, offset)]
        offset += 4 * math.prod(shape)
    header = b"".join(parts)
    with using_file(path):
        path.write_bytes(header + bytes(-len(header) % _ALIGNMENT + offset))


def _vocabulary() -> list[bytes]:
    """The server aborts on a model without one. It needs three control tokens and every byte; the rest is filler."""
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    kinds = [2, 3, 3, *[6] * 256, *[1] * (_VOCABULARY - len(tokens))]  # llama_token_type
    tokens += map(str, range(_VOCABULARY - len(tokens)))
    return [
        _text("tokenizer.ggml.tokens") + struct.pack("<IIQ", _ARRAY, _STRING, _VOCABULARY),
        *map(_text, tokens),
        _text("tokenizer.ggml.token_type") + struct.pack(f"<IIQ{_VOCABULARY}i", _ARRAY, _INT32, _VOCABULARY, *kinds),
    ]


def _text(text: str) -> bytes:
    return struct.pack("<Q", len(text)) + text.encode()


def _value(value: str | int | float) -> bytes:
    if isinstance(value, str):
        return struct.pack("<I", _STRING) + _text(value)
    return struct.pack("<II", _UINT32, value) if isinstance(value, int) else struct.pack("<If", _FLOAT32, value)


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
