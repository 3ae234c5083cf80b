"""Calculates how long each kind of work takes on a device, from its figures and the constants in resources/."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from elbowroom.app.common.tables import json_table
from elbowroom.app.hardware.gpu_table import integrated_class
from elbowroom.app.hardware.machine import Gpu, Pcie, Source
from elbowroom.app.models.shape import Shape
from elbowroom.app.planning.inputs.calibration import Work, device_key
from elbowroom.app.planning.inputs.situation import Situation

_PCIE_EFFICIENCY = 0.75
# Where the link is not reported, a card has the one that it was made for.
_OLDER_LINK, _NEWER_LINK = Pcie(3, 16), Pcie(4, 16)
_WITH_NEWER_LINK = ("Ampere", "Ada", "Hopper", "Blackwell", "RDNA", "CDNA")
_WITH_HALF_THE_LANES = re.compile(r"\b(?:3050|40[56]0|5[35]00|6[3-6][05]0|7600)")
_FAMILIES = (
    (("Fermi", "Kepler", "Maxwell", "Pascal"), "Pascal and older"),
    (("Blackwell",), "Blackwell"),
    (("GCN", "TeraScale"), "GCN"),
    (("CDNA",), "CDNA"),
    (("RDNA 3.5", "Strix"), "RDNA 3.5"),
    (("Generation", "Xe"), "Intel"),
)


@dataclass(frozen=True)
class Rates:
    """Gives the seconds for each unit of work."""

    byte: float = 0.0  # of weights read
    weight: float = 0.0  # multiplied, while writing
    layer: float = 0.0
    expert_layer: float = 0.0  # on top of that
    cache_byte: float = 0.0
    attention: float = 0.0  # for each multiplication, while writing
    score: float = 0.0  # for each attention score that is written out, without flash attention
    prefill_weight: float = 0.0  # for each token
    prefill_byte: float = 0.0  # for each micro-batch
    prefill_attention: float = 0.0
    prefill_score: float = 0.0
    copy_byte: float = 0.0  # from pinned RAM to the card
    staged_byte: float = 0.0  # on top of that from mapped RAM, which the driver first copies to a pinned buffer
    expert_weight: float = 0.0  # as `weight`, where the experts are of other types than the rest


# The term's work, and the figure that it is divided by. Layers cost the same time on any card of a back end.
GPU_TERMS = {
    "byte": (Work.DECODE, "bandwidth"),
    "weight": (Work.DECODE, "flops"),
    "layer": (Work.DECODE, None),
    "expert_layer": (Work.DECODE, None),
    "cache_byte": (Work.DECODE, "bandwidth"),
    "attention": (Work.DECODE, "flops"),
    "score": (Work.DECODE, "bandwidth"),
    "prefill_weight": (Work.PREFILL, "flops"),
    "prefill_byte": (Work.PREFILL, "bandwidth"),
    "prefill_attention": (Work.PREFILL, "flops"),
    "prefill_score": (Work.PREFILL, "bandwidth"),
}


def gpu_groups(gpu: Gpu) -> list[str]:
    """List the kinds of card that it belongs to. Each has a fitted factor, or counts as 1."""
    architecture = gpu.architecture or ""
    family = next((name for starts, name in _FAMILIES if architecture.startswith(starts)), architecture)
    if family == "Turing" and "GTX" in gpu.name:
        family = "Turing without tensor cores"
    groups = [family, f"{family} on {gpu.backend}"] if family else []
    if (gpu.memory_type or "").startswith("HBM"):
        groups.append("HBM")
    return groups + (["Laptop"] if any(word in gpu.name for word in ("Mobile", "Laptop", "Max-Q")) else [])


def gpu_rates(gpu: Gpu, shape: Shape, situation: Situation) -> Rates:
    table = json_table("gpu_speed.json")
    constants = table["backends"].get(gpu.backend) or table["backends"]["Vulkan"]  # SYCL has no published rows
    factors = {}
    for work in Work:
        factors[work] = situation.calibration.factor(device_key(gpu), work, shape)
        for group in gpu_groups(gpu):
            factors[work] *= table["groups"][work].get(group, 1)
    bandwidth = gpu.bandwidth.value
    if (gpu.unified or gpu.carved_out) and gpu.bandwidth.source is Source.ASSUMED:
        kind = integrated_class(gpu.name)
        bandwidth = situation.machine.ram.bandwidth.value * (kind.ram_share if kind else 1)
    figures = {"bandwidth": bandwidth, "flops": gpu.flops.value, None: 1}
    copying = 0.0 if gpu.unified else situation.calibration.factor(device_key(gpu), Work.PREFILL, shape)
    staging = json_table("split_speed.json")["staging"]
    return Rates(
        **{term: constants[term] * factors[work] / figures[figure] for term, (work, figure) in GPU_TERMS.items()},
        copy_byte=copying / (_link(gpu).bandwidth * _PCIE_EFFICIENCY),
        staged_byte=copying * staging.get(gpu.backend, staging["Vulkan"]),
    )


def _link(gpu: Gpu) -> Pcie:
    newer = (gpu.architecture or "").startswith(_WITH_NEWER_LINK) and not _WITH_HALF_THE_LANES.search(gpu.name)
    return gpu.pcie or (_NEWER_LINK if newer else _OLDER_LINK)


def cpu_rates(shape: Shape, situation: Situation) -> Rates:
    machine, table = situation.machine, json_table("cpu_speed.json")
    kernels = table["avx2" if situation.traits.fast_cpu_kernels else "sse3"]
    decode, prefill = (situation.calibration.factor(situation.cpu_key, work, shape) for work in Work)
    per_core = 1e-9 / min(situation.threads, machine.cpu.fast_cores)
    per_byte = 1 / machine.ram.bandwidth.value

    def per_weight(work: Work, shares: Mapping[str, float] = shape.type_shares) -> float:
        speeds: dict[str, float] = kernels[work]
        return per_core * sum(share / speeds.get(kind, speeds["other"]) for kind, share in shares.items())

    return Rates(
        byte=decode * per_byte,
        weight=decode * per_weight(Work.DECODE),
        expert_weight=decode * per_weight(Work.DECODE, shape.expert_type_shares or shape.type_shares),
        layer=decode * table["layer_seconds"],
        expert_layer=decode * table["layer_seconds"],
        cache_byte=decode * per_byte,
        attention=decode * per_core / kernels["attention"],
        prefill_weight=prefill * per_weight(Work.PREFILL),
        prefill_byte=prefill * per_byte,
        prefill_attention=prefill * per_core / kernels["prefill_attention"],
    )
