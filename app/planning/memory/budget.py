"""Decides how much of each memory a plan may use."""

from elbowroom.app.common.units import GIB, MIB
from elbowroom.app.hardware.gpu_table import multiprocessors
from elbowroom.app.hardware.machine import Backend, Gpu, Ram
from elbowroom.app.planning.inputs.goal import Goal

# From public readings (tests/benchmarks/data/real-memory.csv). Metal counts only its buffers. No reading separates
# Vulkan's share from the desktop's, or covers SYCL or another computer's device, so those are assumed.
_OVERHEAD_MIB = {Backend.ROCM: 380, Backend.METAL: 0, Backend.VULKAN: 256, Backend.SYCL: 450, Backend.RPC: 450}
_CUDA_BASE_MIB, _CUDA_MIB_PER_MULTIPROCESSOR = 122, 3.73
_ROCM_SPLIT_MIB = 140
# The server's own code, vocabulary and libraries.
HOST_OVERHEAD = 300 * MIB
_UNKNOWN_FAMILY_SHARE = 0.1


def usual_overhead(gpu: Gpu) -> int:
    """Return what a process holds on a card beyond llama.cpp's buffers, until a load has shown it."""
    if gpu.backend is Backend.CUDA:  # the driver sets a stack aside for every thread that the card can run
        return round(_CUDA_BASE_MIB + _CUDA_MIB_PER_MULTIPROCESSOR * multiprocessors(gpu)) * MIB
    return _OVERHEAD_MIB[gpu.backend] * MIB


def split_overhead(gpu: Gpu) -> int:
    """Return what a process holds on top of that when some weights stay in RAM. Only ROCm's readings show any."""
    return _ROCM_SPLIT_MIB * MIB if gpu.backend is Backend.ROCM else 0


def reserve(gpu: Gpu, goal: Goal, unsure: bool) -> int:
    """Leave the desktop a sixteenth of the card to grow into, from 256 MiB to 1 GiB."""
    if goal.reserve is not None:
        return goal.reserve
    usual = min(max(gpu.total // 16, 256 * MIB), GIB)
    return usual + (max(int(gpu.total * _UNKNOWN_FAMILY_SHARE), 256 * MIB) if unsure else 0)


def gpu_budget(gpu: Gpu, goal: Goal, unsure: bool) -> int:
    """Return the bytes that the engine's whole process may take, for its buffers and its overhead."""
    free_bytes = gpu.free - reserve(gpu, goal, unsure)
    return free_bytes if goal.vram_cap is None else min(free_bytes, goal.vram_cap)


def ram_reserve(ram: Ram) -> int:
    return min(ram.total // 16, GIB)


def ram_budget(ram: Ram) -> int:
    return ram.available - ram_reserve(ram) - HOST_OVERHEAD
