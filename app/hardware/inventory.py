"""Makes one list of GPUs from what the readers found and the devices that the engine lists."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from elbowroom.app.common.units import MIB
from elbowroom.app.hardware.gpu_table import describe_gpu, look_up, maker_of, name_words
from elbowroom.app.hardware.machine import Accelerator, Backend, Gpu, Ram, Source
from elbowroom.app.hardware.programs import fitted
from elbowroom.app.hardware.readers.base import Readout

_PREFERRED = (Backend.CUDA, Backend.METAL, Backend.ROCM, Backend.SYCL, Backend.VULKAN)
_CLOSE = 32 * MIB


@dataclass(frozen=True)
class Device:
    """Holds one line of `llama-server --list-devices`."""

    name: str
    backend: Backend
    description: str
    total: int
    free: int


def merge_cards(readouts: Sequence[Readout]) -> list[Gpu]:
    """Merge the readers' cards so that each appears once.

    On Windows, NVML has a card's totals and sensors, and the counters have its programs.
    """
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


def match_devices(cards: Sequence[Gpu], devices: Sequence[Device]) -> dict[int, Device]:
    """Return the engine's device for each card, by the card's index.

    The list has no PCI address. Cards of one name and size are told apart by their free memory, so both lists must have
    been read at the same moment. Where that ties too, order decides: CUDA is started in the driver's order, and cards
    that are equally free can take the same plan.
    """
    return _pair(cards, devices)


def join_devices(cards: Sequence[Gpu], devices: Sequence[Device], matched: dict[int, Device]) -> tuple[Gpu, ...]:
    """List the cards under the engine's names, and then the devices that only the engine knows."""
    known = [_joined(card, matched[index]) if index in matched else card for index, card in enumerate(cards)]
    return (*known, *(_as_card(device) for device in devices if device not in matched.values()))


def without_repeats(devices: Sequence[Device]) -> list[Device]:
    """Keep the faster back end's entry where a build with two back ends lists a card twice."""
    kept: list[Device] = []
    for backend in _PREFERRED:
        listed = [device for device in devices if device.backend is backend]
        repeats = _pair([_as_card(device) for device in kept], listed).values()
        kept += [device for device in listed if device not in repeats]
    return [device for device in devices if device in kept]


def sort_out(gpus: Sequence[Gpu], ram: Ram) -> tuple[tuple[Gpu, ...], tuple[Accelerator, ...]]:
    """Split the GPUs into those that plans may use and those that are only listed."""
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


def _pair(cards: Sequence[Gpu], devices: Sequence[Device]) -> dict[int, Device]:
    pairs = [
        (_distance(card, _as_card(device)), abs(index - position), index, position)
        for index, card in enumerate(cards)
        for position, device in enumerate(devices)
        if _may_be_same(card, _as_card(device))
    ]
    matched: dict[int, Device] = {}
    for *_, index, position in sorted(pairs):
        if index not in matched and devices[position] not in matched.values():
            matched[index] = devices[position]
    return matched


@lru_cache(maxsize=64)
def _as_card(device: Device) -> Gpu:
    return replace(describe_gpu(device.description, device.backend, device.total, device.free), device=device.name)


def _joined(card: Gpu, device: Device) -> Gpu:
    listed = _as_card(device)
    if card.bandwidth.source is Source.ASSUMED and card.backend is not Backend.CUDA:
        # The system's lists of PCI ids are often older than the card, or name a whole family.
        card = replace(card, name=listed.name)
        if listed.bandwidth.source is Source.PUBLISHED or not card.total or _is_integrated(card):
            figures = describe_gpu(listed.name, listed.backend, listed.total, listed.free, unified=_is_integrated(card))
            card = replace(card, bandwidth=figures.bandwidth, flops=figures.flops, architecture=figures.architecture)
    if card.unified and card.backend is Backend.CUDA:  # its figures are the whole system's, of which it may use a part
        card = replace(card, total=device.total, free=min(card.free, device.total))
    elif card.unified or not card.total:  # how much of the system's memory it may address depends on the back end
        used = max(card.used, sum(program.memory or 0 for program in card.programs))
        card = replace(card, total=device.total, free=max(device.total - used, 0))
    if not card.uuid:
        card = replace(card, free=min(card.free, device.free))
    return replace(card, backend=device.backend, device=device.name)


def _may_be_same(card: Gpu, listed: Gpu) -> bool:
    makers = {maker_of(card.name, card.backend), maker_of(listed.name, listed.backend)}
    if len(makers - {None}) > 1:
        return False
    if name_words(card.name) == name_words(listed.name):
        return _similar_size(card, listed) or _is_integrated(card) or not card.total
    if None in makers:
        return False
    if _is_integrated(card) and listed.unified:
        return True
    # ROCm calls any card that it has no name for "AMD Radeon Graphics", as an APU is called.
    if _is_integrated(card) != listed.unified and Backend.ROCM not in (card.backend, listed.backend):
        return False
    rows = look_up(card.name, card.total), look_up(listed.name, listed.total)
    named_apart = all(rows) and rows[0] != rows[1] and listed.backend is not Backend.CUDA
    return not named_apart and (_similar_size(card, listed) or not card.total)


def _is_integrated(card: Gpu) -> bool:
    return card.unified or card.carved_out


def _similar_size(card: Gpu, listed: Gpu) -> bool:
    # Back ends count the driver's own share, and the host-visible heap, differently.
    return abs(card.total - listed.total) <= 0.15 * card.total


def _distance(card: Gpu, listed: Gpu) -> tuple[bool, bool, bool, int]:
    return (
        not (_similar_size(card, listed) or (_is_integrated(card) and listed.unified)),
        name_words(card.name) != name_words(listed.name),
        _is_integrated(card) != listed.unified,
        0 if listed.backend is Backend.CUDA else abs(card.free - listed.free) // _CLOSE,
    )


def _within_ram(gpu: Gpu, ram: Ram) -> Gpu:
    return replace(gpu, total=min(gpu.total, ram.total), free=min(gpu.free, ram.available)) if gpu.unified else gpu
