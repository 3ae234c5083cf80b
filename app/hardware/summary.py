"""Describes a machine in sentences, for the window and the command line."""

from elbowroom.app.common.units import bandwidth_text, count_text, duration_text, size_text
from elbowroom.app.hardware.machine import Accelerator, Figure, Gpu, Link, Machine


def is_use_unknown(gpu: Gpu) -> bool:
    """Tell whether the card may look empty while a game fills it.

    Only a card whose memory a driver counts has a UUID.
    """
    return not (gpu.uuid or gpu.used or gpu.unified or gpu.link)


def gpu_headline(gpu: Gpu) -> str:
    if gpu.link:
        return f"Another computer lends {size_text(gpu.free)} of its {size_text(gpu.total)}, used only where it helps."
    if gpu.unified:
        return f"It shares system memory, and may use {size_text(gpu.free)} of it."
    if is_use_unknown(gpu):
        return f"It has {size_text(gpu.total)}. How much of that other programs use is unknown."
    if not gpu.used:
        return f"Nothing is using it: {size_text(gpu.free)} is free."
    return f"Your desktop uses {size_text(gpu.used)} of {size_text(gpu.total)}; {size_text(gpu.free)} is free."


def gpu_facts(gpu: Gpu) -> str:
    if gpu.link:
        return f"Memory at {_bandwidth(gpu.bandwidth)} · {link_facts(gpu.link)}"
    link = [f"PCIe {gpu.pcie.generation} x{gpu.pcie.width}"] if gpu.pcie else []
    return " · ".join((gpu.backend, _bandwidth(gpu.bandwidth), *link))


def link_facts(link: Link) -> str:
    trip = duration_text(max(link.round_trip, 1e-4))
    return f"network at {link.bandwidth.value / 1e6:,.0f} MB/s ({link.bandwidth.source}), {trip} there and back"


def no_gpu(machine: Machine, has_engine: bool) -> str:
    """Say what the lack of a GPU means, or return an empty string if this computer has one."""
    if any(not gpu.link for gpu in machine.gpus):
        return ""
    if machine.gpus:
        return "No GPU was found here. Models will run on the processor, and on other computers where that helps."
    if machine.accelerators:
        return "No GPU that llama.cpp can use was found. Models will run on the processor."
    if has_engine:
        return "No GPU was found. Models will run on the processor."
    return "No GPU was found yet. llama.cpp may find one once it is installed."


def accelerator_facts(device: Accelerator) -> str:
    if not device.total:
        return "Size unknown"
    free = "" if device.free is None else f"{size_text(device.free)} free of "
    return free + size_text(device.total)


def ram_headline(machine: Machine) -> str:
    return f"{size_text(machine.ram.available)} of {size_text(machine.ram.total)} of system memory is available."


def cpu_facts(machine: Machine) -> str:
    fast = f", {machine.cpu.performance_cores} of them fast" if machine.cpu.performance_cores else ""
    return f"{count_text(machine.cpu.cores, 'core')}{fast} · RAM at {_bandwidth(machine.ram.bandwidth)}"


def _bandwidth(figure: Figure) -> str:
    return f"{bandwidth_text(figure.value)} ({figure.source})"
