"""Makes one list of GPUs from what the readers found."""

from collections.abc import Sequence
from dataclasses import replace

from elbowroom.app.hardware.gpu_table import maker_of, name_words
from elbowroom.app.hardware.machine import Accelerator, Gpu, Ram
from elbowroom.app.hardware.programs import fitted
from elbowroom.app.hardware.readers.base import Readout


def merge_cards(readouts: Sequence[Readout]) -> list[Gpu]:
    """Each card once. On Windows, NVML has a card's totals and sensors, and the counters have its programs."""
    cards: list[Gpu] = []
    for readout in readouts:
        unclaimed = list(range(len(cards)))
        for gpu in readout.gpus:
            same = [index for index in unclaimed if is_same_card(cards[index], gpu)]
            if not same:
                cards.append(gpu)
                continue
            unclaimed.remove(index := min(same, key=lambda index: abs(cards[index].used - gpu.used)))
            if gpu.programs and not any(program.memory for program in cards[index].programs):
                cards[index] = replace(cards[index], programs=fitted(gpu.programs, cards[index].used))
    return sorted(cards, key=lambda card: card.unified)


def is_same_card(first: Gpu, second: Gpu) -> bool:
    if maker_of(first.name, first.backend) != maker_of(second.name, second.backend):
        return False
    if first.pci_address and second.pci_address:
        return first.pci_address[-7:] == second.pci_address[-7:]  # Windows gives no domain
    return name_words(first.name) == name_words(second.name)


def sort_out(gpus: Sequence[Gpu], ram: Ram) -> tuple[tuple[Gpu, ...], tuple[Accelerator, ...]]:
    """The GPUs that plans may use, and those that are only listed."""
    card = next((gpu for gpu in gpus if gpu.total and not gpu.unified), None)
    planned, listed = [], []
    for gpu in (_within_ram(gpu, ram) for gpu in gpus):
        if not gpu.total:
            note = "It is asleep, or its driver does not give its size. An engine with Vulkan can size it and use it."
            listed.append(Accelerator(gpu.name, None, None, note))
        elif gpu.unified and card and not gpu.device:
            note = f"Integrated, and shares system memory. A model belongs on {card.name} instead."
            listed.append(Accelerator(gpu.name, gpu.total, gpu.free, note))
        else:
            planned.append(gpu)
    return tuple(planned), tuple(listed)


def _within_ram(gpu: Gpu, ram: Ram) -> Gpu:
    return replace(gpu, total=min(gpu.total, ram.total), free=min(gpu.free, ram.available)) if gpu.unified else gpu
