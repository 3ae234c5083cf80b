"""Calculates how long each kind of work takes on a device, from its figures and the constants in resources/."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from elbowroom.app.common.tables import json_table
from elbowroom.app.hardware.gpu_table import integrated_class
from elbowroom.app.hardware.machine import Gpu, Pcie, Source
from elbowroom.app.hardware.measured_rates import REFERENCE_TYPE, MeasuredRates
from elbowroom.app.models.shape import Shape
from elbowroom.app.models.tensor_types import TYPES
from elbowroom.app.planning.inputs.calibration import Work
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
_OVERLAP = 4  # the processor reads and multiplies at once, so the slower of the two nearly decides
_HIDDEN_ARITHMETIC = 0.7  # Multiplying may take this share of the time of reading, and hardly show in a measurement.
# A type that was not measured is scaled from the one whose kernels are most like its own, or else from Q4_K.
_KIN = {
    "F32": "F16",
    "BF16": "F16",
    "F8_E4M3": "F16",
    "F16": "Q8_0",
    "Q8_0": "Q6_K",
    "Q5_K": "Q6_K",
    "Q2_K": "Q3_K",
    "Q3_K": "Q6_K",
    "Q4_1": "Q5_0",
    "Q5_1": "Q5_0",
    "Q5_0": "Q8_0",
    "IQ4_NL": "MXFP4",
    "MXFP4": "Q4_0",
    "NVFP4": "IQ4_XS",
    "IQ4_XS": "Q6_K",
    "IQ3_S": "IQ4_XS",
    "IQ3_XXS": "IQ3_S",
    "IQ2_S": "IQ3_XXS",
    "IQ2_XS": "IQ2_S",
    "IQ2_XXS": "IQ2_XS",
    "IQ1_M": "IQ2_XS",
    "IQ1_S": "IQ1_M",
}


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
    state_byte: float = 0.0  # of a recurrent layer, on top of `cache_byte`. Only measuring gives these two.
    prefill_state_byte: float = 0.0  # for each token

    def times(self, decode: float, prefill: float) -> "Rates":
        if decode == prefill == 1:
            return self
        reads = ("prefill", "copy", "staged")
        return Rates(
            **{term: each * (prefill if term.startswith(reads) else decode) for term, each in vars(self).items()}
        )

    def no_faster_than(self, other: "Rates") -> "Rates":
        return Rates(**{term: max(each, getattr(other, term)) for term, each in vars(self).items()})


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
    rates = _by_data_sheet(gpu, situation)
    if measured := situation.rates(gpu):
        rates = _as_measured_on_gpu(rates, measured, shape)
    key = situation.gpu_key(gpu)
    rates = rates.times(*(situation.calibration.factor(key, work, shape) for work in Work))
    mains = situation.measured_only_on_mains(gpu)
    return rates.no_faster_than(gpu_rates(gpu, shape, mains)) if mains else rates


def _by_data_sheet(gpu: Gpu, situation: Situation) -> Rates:
    table = json_table("gpu_speed.json")
    constants = table["backends"].get(gpu.backend) or table["backends"]["Vulkan"]  # SYCL has no published rows
    factors = dict.fromkeys(Work, 1.0)
    for work in Work:
        for group in gpu_groups(gpu):
            factors[work] *= table["groups"][work].get(group, 1)
    bandwidth = gpu.bandwidth.value
    if (gpu.unified or gpu.carved_out) and gpu.bandwidth.source is Source.ASSUMED:
        kind = integrated_class(gpu.name)
        bandwidth = situation.machine.ram.bandwidth.value * (kind.ram_share if kind else 1)
    figures = {"bandwidth": bandwidth, "flops": gpu.flops.value, None: 1}
    staging = json_table("split_speed.json")["staging"]
    return Rates(
        **{term: constants[term] * factors[work] / figures[figure] for term, (work, figure) in GPU_TERMS.items()},
        copy_byte=0.0 if gpu.unified else 1 / (_link(gpu).bandwidth * _PCIE_EFFICIENCY),
        staged_byte=0.0 if gpu.unified else staging.get(gpu.backend, staging["Vulkan"]),
    )


def _link(gpu: Gpu) -> Pcie:
    newer = (gpu.architecture or "").startswith(_WITH_NEWER_LINK) and not _WITH_HALF_THE_LANES.search(gpu.name)
    return gpu.pcie or (_NEWER_LINK if newer else _OLDER_LINK)


def _as_measured_on_gpu(usual: Rates, measured: MeasuredRates, shape: Shape) -> Rates:
    """What was not measured, such as attention, is taken to be as much slower or faster as the reference type."""

    def usual_writing(kind: str) -> float:
        return _bytes_per_weight({kind: 1}) * usual.byte + usual.weight

    shares, layer = shape.type_shares, measured.layer_microseconds / 1e6
    by_type = _mixed(measured.writing, shares, usual_writing) / (_bytes_per_weight(shares) * usual.byte + usual.weight)
    rates = usual.times(
        _seconds(measured.writing[REFERENCE_TYPE]) / usual_writing(REFERENCE_TYPE),
        _seconds(measured.reading[REFERENCE_TYPE]) / usual.prefill_weight,
    )
    pinned, mapped = _seconds(measured.pinned_copy_bytes), _seconds(measured.mapped_copy_bytes)
    copy = pinned or min(usual.copy_byte, mapped or usual.copy_byte)
    return replace(
        _with_reading_and_state(rates, measured, shape, lambda kind: 1.0),
        byte=usual.byte * by_type,
        weight=usual.weight * by_type,
        layer=layer,
        expert_layer=usual.expert_layer * max(layer / usual.layer, 1),
        copy_byte=copy,
        staged_byte=max(mapped - copy, 0) if mapped else usual.staged_byte,
    )


def cpu_rates(shape: Shape, situation: Situation) -> Rates:
    machine, table = situation.machine, json_table("cpu_speed.json")
    kernels = table["avx2" if situation.traits.fast_cpu_kernels else "sse3"]
    cores = min(situation.threads, machine.cpu.fast_cores)
    per_byte = 1 / machine.ram.bandwidth.value

    def per_weight(work: Work, shares: Mapping[str, float]) -> float:
        speeds: dict[str, float] = kernels[work]
        return sum(share * _seconds(cores * speeds.get(kind, speeds["other"])) for kind, share in shares.items())

    rates = Rates(
        byte=per_byte,
        weight=per_weight(Work.DECODE, shape.type_shares),
        expert_weight=per_weight(Work.DECODE, shape.expert_type_shares or shape.type_shares),
        layer=table["layer_seconds"],
        expert_layer=table["layer_seconds"],
        cache_byte=per_byte,
        attention=_seconds(cores * kernels["attention"]),
        prefill_weight=per_weight(Work.PREFILL, shape.type_shares),
        prefill_byte=per_byte,
        prefill_attention=_seconds(cores * kernels["prefill_attention"]),
    )
    if measured := situation.rates(None):
        rates = _as_measured_on_cpu(rates, measured, shape, per_weight, measured.threads / cores)
    key = situation.cpu_key
    rates = rates.times(*(situation.calibration.factor(key, work, shape) for work in Work))
    mains = situation.measured_only_on_mains(None)
    return rates.no_faster_than(cpu_rates(shape, mains)) if mains else rates


def _as_measured_on_cpu(
    usual: Rates,
    measured: MeasuredRates,
    shape: Shape,
    usual_weight: Callable[[Work, Mapping[str, float]], float],
    fewer_cores: float,
) -> Rates:
    """Take the measured time apart into reading and multiplying, since only the second follows the threads.

    The type that moved the most bytes a second shows what the RAM can do.
    """
    per_byte = min(_seconds(speed) / _bytes_per_weight({kind: 1}) for kind, speed in measured.writing.items())

    def usual_writing(kind: str) -> float:
        return overlapped(_bytes_per_weight({kind: 1}) * usual.byte, usual_weight(Work.DECODE, {kind: 1}))

    def byte_and_weight(shares: Mapping[str, float]) -> tuple[float, float]:
        whole, size = _mixed(measured.writing, shares, usual_writing), _bytes_per_weight(shares)
        hidden = min(usual_weight(Work.DECODE, shares) / fewer_cores, _HIDDEN_ARITHMETIC * whole)
        weight = max(_overlapping(whole, size * per_byte), hidden)
        return _overlapping(whole, weight) / size, weight * fewer_cores

    byte, weight = byte_and_weight(shape.type_shares)
    rates = _with_reading_and_state(usual, measured, shape, lambda kind: usual_weight(Work.PREFILL, {kind: 1}))
    return replace(
        rates,
        byte=byte,
        weight=weight,
        expert_weight=byte_and_weight(shape.expert_type_shares)[1] if shape.expert_type_shares else weight,
        layer=measured.layer_microseconds / 1e6,
        expert_layer=max(usual.expert_layer, measured.layer_microseconds / 1e6),
        attention=_seconds(measured.writing_attention) * fewer_cores or usual.attention,
        prefill_weight=rates.prefill_weight * fewer_cores,
        prefill_attention=_seconds(measured.reading_attention) * fewer_cores or usual.prefill_attention,
        prefill_state_byte=rates.prefill_state_byte * fewer_cores,
    )


def _with_reading_and_state(
    rates: Rates, measured: MeasuredRates, shape: Shape, usual: Callable[[str], float]
) -> Rates:
    shares, layers = shape.type_shares, shape.active_parameters - shape.output.active
    a_pass = sum(
        share * _seconds(measured.reading_pass.get(_kin(kind, measured.reading))) for kind, share in shares.items()
    )
    return replace(
        rates,
        prefill_weight=_mixed(measured.reading, shares, usual) * read_in_prompt(shape) / max(layers, 1),
        prefill_byte=a_pass / _bytes_per_weight(shares) or rates.prefill_byte,
        state_byte=max(_seconds(measured.writing_state_bytes) - 2 * rates.cache_byte, 0),
        prefill_state_byte=_seconds(measured.reading_state_bytes),
    )


def read_in_prompt(shape: Shape) -> int:
    """Count the weights that each token of a prompt meets. Only the last token goes on past the last attention."""
    last = next((block.parts for block in reversed(shape.blocks) if block.parts), ()) if shape.role.writes else ()
    return shape.active_parameters - shape.output.active - sum(part.weights.active for part in last)


def overlapped(reading: float, multiplying: float) -> float:
    return float((reading**_OVERLAP + multiplying**_OVERLAP) ** (1 / _OVERLAP))


def overlap_shares(reading: float, multiplying: float) -> tuple[float, float]:
    """Return two factors by which any two times add up to no more than their overlap, and these two to exactly that."""
    whole = overlapped(reading, multiplying) or 1
    return (reading / whole) ** (_OVERLAP - 1), (multiplying / whole) ** (_OVERLAP - 1)


def _overlapping(whole: float, one: float) -> float:
    """Return the time that, overlapped with `one`, gives `whole`."""
    return float(max(whole**_OVERLAP - one**_OVERLAP, 0) ** (1 / _OVERLAP))


def _mixed(speeds: Mapping[str, float], shares: Mapping[str, float], usual: Callable[[str], float]) -> float:
    """Return the seconds for a weight of this mix of types. `usual` scales a type that was not measured."""
    kin = {kind: _kin(kind, speeds) for kind in shares}
    return sum(share * _seconds(speeds[kin[kind]]) * usual(kind) / usual(kin[kind]) for kind, share in shares.items())


def _kin(kind: str, measured: Mapping[str, float]) -> str:
    while kind not in measured:
        kind = _KIN.get(kind, REFERENCE_TYPE)
    return kind


def _bytes_per_weight(shares: Mapping[str, float]) -> float:
    known = {kind: TYPES.get(kind, TYPES[REFERENCE_TYPE]) for kind in shares}
    return sum(share * known[kind].block_size / known[kind].block for kind, share in shares.items())


def _seconds(billions_a_second: float | None) -> float:
    return 1e-9 / billions_a_second if billions_a_second else 0.0
