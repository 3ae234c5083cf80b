"""Reads which memory ran out, and what it was wanted for."""

import re
from dataclasses import dataclass
from enum import StrEnum

from elbowroom.app.common.units import MIB
from elbowroom.app.diagnosis.logs.log import NUMBER, SIZE, Hit, Log


class Buffer(StrEnum):
    WEIGHTS = "weights"
    CONTEXT = "context"
    SCRATCH = "scratch"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Shortage:
    on_gpu: bool
    buffer: Buffer
    device: str | None  # llama.cpp's name for it, such as Vulkan0
    size: int | None  # bytes


_BUFFERS = {
    Buffer.CONTEXT: (
        r"failed to allocate buffer for (?:kv|rs|\w+) cache",
        r"failed for self-attention cache",
        r"(?:memory|needed|stored|space) (?:\w+ ){0,4}(?:kv cache|cache blocks)",
        r"kv cache is needed",
        r"_(?:allocate|initialize|init)_kv_cache",
    ),
    Buffer.SCRATCH: (
        r"failed to allocate (?:compute|graph|output buffer)",
        r"ggml_gallocr_\w+: failed",
        r"failed to reserve (?:graph|initial output)",
        r"in function (?:alloc|\w*pool\w*|\w*fattn\w*) at",
        r"ggml_(?:cuda_pool|vk_preallocate|backend_sched_graph_compute)",
        r"not enough memory to handle",
        r"during (?:generation|warmup)",
    ),
    Buffer.WEIGHTS: (
        r"unable to allocate \w+ buffer",
        r"error loading model: ",
        r"in (?:create_weights|load_weights|load_state_dict|_load_state_dict_into_meta_model)\b",
    ),
}
# Where the engine's last lines were lost, the stage that it had reached still tells.
_STAGES = {
    Buffer.WEIGHTS: (r"loading model tensors",),
    Buffer.CONTEXT: (r"constructing llama_context", r": n_ctx = "),
    Buffer.SCRATCH: (r"kv buffer size", r"compute buffer size", r"prompt processing progress", r"server is listening"),
}
_DEVICE = re.compile(r"\b(?:CUDA|Vulkan|ROCm|SYCL|MTL|MUSA|CANN)\d+\b")
_BYTES = (r"buffer of size (\d{1,18})", r"memory allocation of (?:size )?(\d{1,18})", r"for size::(\d{1,18})")
_SIZES = (rf"(?:tried|attempted|trying) to allocate {SIZE}", rf"failed to allocate buffer, size = {SIZE}")


def read_shortage(log: Log, failure: Hit, on_gpu: bool, since: int) -> tuple[Shortage, list[Hit]]:
    """Return what ran out, with the lines that show it. `since` is where the run began."""

    def first(*patterns: str) -> Hit | None:
        return next(iter(log.find(*patterns, since=failure.place)), None)

    named = {buffer: hit for buffer, patterns in _BUFFERS.items() if (hit := first(*patterns))}
    buffer = min(named, key=lambda each: named[each].place) if named else _stage(log, since, failure.place)
    if sized := first(*_BYTES):
        size: int | None = int(sized.groups[0])
    elif sized := first(rf"allocating {NUMBER} mib on device"):
        size = int(sized.number() * MIB)
    else:
        size = sized.size() if (sized := first(*_SIZES)) else None
    device = _device(failure, first(r"to allocate [a-z]+\d+ buffer"), first(r"device:? (\d+)[,:]")) if on_gpu else None
    return Shortage(on_gpu, buffer, device, size), [hit for hit in (named.get(buffer), sized) if hit]


def _stage(log: Log, since: int, until: int) -> Buffer:
    """Return the buffer of the last stage of loading that was reached before the place `until`."""
    stages = ((hit.place, buffer) for buffer, signs in _STAGES.items() for hit in log.find(*signs, since=since))
    reached = [(place, buffer) for place, buffer in stages if place < until]
    return max(reached)[1] if reached else Buffer.UNKNOWN


def _device(failure: Hit, named: Hit | None, numbered: Hit | None) -> str | None:
    if found := _DEVICE.search(f"{failure.line} {named.line if named else ''}"):
        return found[0]
    backend = re.search("CUDA|ROCm|SYCL|MUSA", failure.line, re.IGNORECASE)
    if not backend or not numbered:
        return None
    return f"{backend[0].upper().replace('ROCM', 'ROCm')}{numbered.groups[0]}"
