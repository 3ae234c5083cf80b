"""Looks a GPU up by its name, for its published figures or, if it is integrated, its class."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, lru_cache

from elbowroom.app.common.tables import csv_table
from elbowroom.app.common.units import GB, GIB
from elbowroom.app.hardware.machine import Backend, Figure, Gpu, Source

_NOISE = re.compile(
    r"\([^)]*\)|\b(?:nvidia|amd|ati|intel|geforce|radeon|tesla|instinct|graphics|gpu|generation|with|design|series"
    r"|quadro|workstation|edition|oam|hbm\de?)\b"
)
_VERSION = re.compile(r"\d+(?:gb|core|w)|pcie|sxm\d?|refresh")
_INTEGRATED = re.compile(
    r"apple|\b(?:gb10|n1x?|rtx spark)\b|jetson|tegra|\b(?:orin|thor)\b|adreno|mali|\bu?hd graphics|iris(?!.*\bmax\b)"
    r"|radeon (?:(?:rx )?vega \d+ |r\d )?graphics|radeon (?:\d{3}m|\d{4}s)\b|amd custom gpu"
    r"|\b(?:arc|intel|xe) graphics|arc (?:1\d0[tv]|b3[79]0)"
)
# Mesa gives a card that is newer than its list of names an integrated GPU's name, and then the chip's in brackets.
_DISCRETE_CHIP = re.compile(r"\b(?:bmg|dg[12]|navi\d+|gfx120\d|gfx110[0-2])\b")
_MAKERS = {
    "NVIDIA": r"nvidia|geforce|quadro|tesla|\b[rg]tx\b",
    "AMD": r"\bamd\b|radeon|\bradv\b",
    "Intel": r"intel|\barc\b",
    "Apple": r"apple",
}
_BACKEND_MAKERS = {Backend.CUDA: "NVIDIA", Backend.ROCM: "AMD"}
_LEAST_CARVE_OUT = 16 * GIB
# These are about the lowest bandwidths that cards of each size are sold with.
_ASSUMED_GBS = ((4, 80), (8, 160), (16, 250), (float("inf"), 350))
_ASSUMED_UNIFIED_GBS = 50
# This is at the lower end for consumer cards, in operations for each byte of bandwidth.
_ASSUMED_FLOPS_PER_BYTE = 18
# These are for NVIDIA's cards. Those without tensor cores are judged by their arithmetic, at their generation's usual
# clock.
_EIGHT_TENSOR_CORES_EACH = ("Volta", "Turing")
_FLOPS_PER_MULTIPROCESSOR = {"Maxwell": 0.3e12, "Pascal": 0.4e12, "Volta": 0.18e12, "Turing": 0.2e12}
_USUAL_FLOPS_PER_MULTIPROCESSOR = 0.43e12
_APPLE_FLOPS_PER_CORE = 0.34e12
_APPLE_GBS_PER_CORE = 12.5


@dataclass(frozen=True)
class IntegratedClass:
    names: str  # a pattern for the names that drivers give it
    tflops: float  # its maker's count of shaders, times two, times their usual clock
    ram_share: float  # This is how fast it reads RAM, relative to the processor.
    architecture: str | None = None


# The shares of the Radeon 780M and of Intel's UHD are from published runs, and the others are assumed from those.
_CLASSES = (
    IntegratedClass(r"80[456]0s|gfx1151|strix.?halo", 11.4, 1.8, "RDNA 3.5"),
    IntegratedClass(r"890m", 5.9, 1.15, "RDNA 3.0"),
    IntegratedClass(r"[78]80m|gfx1150", 4.1, 1.15, "RDNA 3.0"),
    IntegratedClass(r"680m", 3.4, 1.15, "RDNA 2.0"),
    IntegratedClass(r"[678][124]0m|raphael|mendocino|gfx103[67]", 0.6, 0.65, "RDNA 2.0"),
    IntegratedClass(r"[78]60m|phoenix|gfx1103|gfx1152", 2.6, 1.1, "RDNA 3.0"),
    IntegratedClass(r"660m|rembrandt|gfx1035|vangogh|amd custom gpu", 1.5, 1.0, "RDNA 2.0"),
    IntegratedClass(r"vega (?:[6-9]|1[01])\b|renoir|cezanne|lucienne|barcelo", 1.6, 1.0, "GCN 5.0"),
    IntegratedClass(r"arc b3[79]0", 7.0, 1.15, "Xe3"),
    IntegratedClass(r"\barc\b|\blnl\b", 3.8, 1.0, "Xe"),
    IntegratedClass(r"\bxe graphics", 1.7, 0.85, "Xe"),
    IntegratedClass(r"intel|u?hd graphics|iris", 0.46, 0.75, "Generation 12"),
    IntegratedClass(r"adreno|mali|vega", 0.46, 0.65),
)


def integrated_class(name: str) -> IntegratedClass | None:
    """Return an integrated GPU's class.

    It is None for Apple's and NVIDIA's, whose figures are published, and for a name that says too little.
    """
    plain = re.sub(r"\((?:r|tm)\)", "", name.lower())
    return next((each for each in _CLASSES if re.search(each.names, plain)), None)


@dataclass(frozen=True)
class Published:
    name: str
    maker: str
    memory: float | None
    bandwidth: float
    flops: float | None
    architecture: str
    memory_type: str
    tensor_cores: int


def describe_gpu(
    name: str,
    backend: Backend,
    total: int,
    free: int,
    bandwidth: Figure | None = None,
    flops: Figure | None = None,
    unified: bool | None = None,
) -> Gpu:
    """Return a card with every figure that planning needs. Readings win over what its name suggests."""
    row = look_up(name, total)
    if unified is None:
        unified = is_integrated(name) or (backend is Backend.METAL and maker_of(name, backend) != "AMD")
    if bandwidth is None:
        bandwidth = Figure(row.bandwidth, Source.PUBLISHED) if row else _assumed_bandwidth(total, unified)
    if flops is None and row and row.flops:
        flops = Figure(row.flops, Source.PUBLISHED)
    architecture, memory_type = (row.architecture, row.memory_type) if row else (None, None)
    if unified and not row and (kind := integrated_class(name)):
        flops, architecture = flops or Figure(kind.tflops * 1e12, Source.ASSUMED), kind.architecture
    if flops is None:
        flops = Figure(_assumed_flops(row.name if row else name, backend, bandwidth.value), Source.ASSUMED)
    return Gpu(name, backend, total, free, bandwidth, flops, architecture, memory_type, unified=unified)


def describe_integrated(name: str, set_aside: int, used_there: int, shared: int, used_shared: int) -> Gpu:
    """Describe a GPU that has some RAM set aside by the firmware, and may borrow more from the system."""
    total = set_aside + shared
    gpu = describe_gpu(name, Backend.VULKAN, total, max(total - used_there - used_shared, 0), unified=True)
    if set_aside >= max(shared, _LEAST_CARVE_OUT):
        # The system cannot see that RAM, so capping it by what the system has free would lose most of it.
        return replace(gpu, total=set_aside, free=max(set_aside - used_there, 0), unified=False, carved_out=True)
    return gpu


def multiprocessors(gpu: Gpu) -> int:
    """Return how many streaming multiprocessors (SMs) an NVIDIA card has."""
    if (row := look_up(gpu.name, gpu.total)) and row.tensor_cores:
        return row.tensor_cores // (8 if row.architecture in _EIGHT_TENSOR_CORES_EACH else 4)
    generation = (gpu.architecture or "").partition(" ")[0]
    return round(gpu.flops.value / _FLOPS_PER_MULTIPROCESSOR.get(generation, _USUAL_FLOPS_PER_MULTIPROCESSOR))


def is_integrated(name: str) -> bool:
    plain = re.sub(r"\((?:r|tm)\)", "", name.lower())
    return bool(_INTEGRATED.search(plain)) and not _DISCRETE_CHIP.search(plain)


def maker_of(name: str, backend: Backend = Backend.VULKAN) -> str | None:
    named = (maker for maker, pattern in _MAKERS.items() if re.search(pattern, name.lower()))
    return _BACKEND_MAKERS.get(backend) or next(named, None)


@lru_cache(maxsize=256)
def look_up(name: str, total: int) -> Published | None:
    """Return the table's row for a name.

    Among the versions of a card, choose the one with this much memory, and then the slowest.
    """
    if not (words := name_words(name)):
        return None
    model, maker = _model(words), maker_of(name)
    rows = _rows_of(model)
    rows = [(key, row) for key, row in rows if maker in (None, row.maker)]  # there is a Radeon 840M, and a GeForce

    def misfit(key: tuple[str, ...], row: Published) -> tuple[int, int, bool, float]:
        return round(abs((row.memory or total) - total) / GIB), len(set(words) - set(key)), key != words, row.bandwidth

    return min(rows, key=lambda each: misfit(*each))[1] if rows else None


def _model(words: tuple[str, ...]) -> tuple[str, ...]:
    """Return a name's words without those that tell its versions apart.

    They are sorted, since the table orders them differently from the drivers.
    """
    return tuple(sorted(word for word in words if not _VERSION.fullmatch(word)))


def name_words(name: str) -> tuple[str, ...]:
    """Split a name into words, without what each driver adds to it."""
    # Vulkan under WSL wraps the name in this way.
    plain = re.sub(r"^microsoft direct3d12 \((.*)\)$", r"\1", name.lower())
    plain = _NOISE.sub(" ", plain).replace("laptop", "mobile")
    return tuple(re.findall(r"[a-z0-9]+", re.sub(r"(\d)[ -](gb|core)\b", r"\1\2", plain)))


def _rows_of(model: tuple[str, ...]) -> list[tuple[tuple[str, ...], Published]]:
    """Splitting a name into words is slow, so it is done only for the rows that hold the model's number."""
    numbers = [word for word in model if word.isdigit()]
    groups: dict[tuple[str, ...], list[Published]] = {}
    for row in _table():
        is_likely = row["bandwidth_gbs"] and all(number in row["name"] for number in numbers)
        if is_likely and _model(words := name_words(row["name"])) == model:
            groups.setdefault(words, []).append(_published(row))
    return [(words, row) for words, group in groups.items() for row in group]


@cache
def _table() -> list[dict[str, str]]:
    return csv_table("gpus.csv")


def _published(row: Mapping[str, str]) -> Published:
    return Published(
        row["name"],
        row["vendor"],
        float(row["vram_gib"]) * GIB if row["vram_gib"] else None,
        float(row["bandwidth_gbs"]) * GB,
        float(row["fp32_tflops"]) * 1e12 if row["fp32_tflops"] else None,
        row["architecture"],
        row["memory_type"],
        int(row["tensor_cores"] or 0),
    )


def _assumed_bandwidth(total: int, unified: bool) -> Figure:
    gbs = _ASSUMED_UNIFIED_GBS if unified else next(gbs for gib, gbs in _ASSUMED_GBS if total <= gib * GIB)
    return Figure(gbs * GB, Source.ASSUMED)


def _assumed_flops(name: str, backend: Backend, bandwidth: float) -> float:
    if backend is not Backend.METAL:
        return bandwidth * _ASSUMED_FLOPS_PER_BYTE
    cores = re.search(r"(\d+)-core", name)
    return (int(cores[1]) if cores else bandwidth / GB / _APPLE_GBS_PER_CORE) * _APPLE_FLOPS_PER_CORE
