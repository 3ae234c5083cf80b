"""Finds where the measured rates are far below the data sheet, and the causes that the evidence supports."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from elbowroom.app.common.units import GB, bandwidth_text, rate_text
from elbowroom.app.diagnosis.finding import Finding, warning
from elbowroom.app.diagnosis.live.processor import OFFICIAL_BUILD
from elbowroom.app.hardware.machine import Gpu, Pcie, Source
from elbowroom.app.hardware.power_saving import saving_mode
from elbowroom.app.hardware.ram_slots import RamSlots, read_ram_slots
from elbowroom.app.measuring.rates.measure import DeviceResult
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.speed.rates import gpu_groups

# Nine in ten published records are nearer to the data sheet than these shares of it.
_FAR_BELOW_IN_WRITING, _FAR_BELOW_IN_READING = 0.65, 0.5
_LOWERED_LIMIT = 0.9  # of the card's own default
_NARROW, _SLOW_COPY = 4, 7 * GB  # A link of so few lanes matters only where it copies more slowly than this.
_FAR_BELOW_THE_LINK = 0.3
_MANY_CORES, _LIKE_ONE_STICK = 6, 20 * GB  # Two channels of DDR4 give more to so many cores.
_AGAIN = "Then measure again."


@dataclass(frozen=True)
class Circumstances:
    """Holds what may explain a shortfall, beyond the machine's own description."""

    saving_mode: str | None = None
    ram_slots: RamSlots | None = None
    busy_cards: Sequence[Gpu] = field(default_factory=tuple)  # These were read while they were being measured.

    @staticmethod
    def here(situation: Situation, busy_cards: Sequence[Gpu] = ()) -> "Circumstances":
        return Circumstances(saving_mode(bool(situation.machine.on_battery)), read_ram_slots(), tuple(busy_cards))

    def readings_of(self, gpu: Gpu | None) -> list[Gpu]:
        return [each for each in self.busy_cards if gpu and each.device == gpu.device]


class _Cause(NamedTuple):
    words: str  # They complete "The likely cause: ...".
    evidence: str
    fix: str


def shortfalls(devices: Sequence[DeviceResult], situation: Situation, seen: Circumstances) -> list[Finding]:
    found: list[Finding | None] = []
    for device in (each for each in devices if each.rates):
        found.append(_far_below(device, seen))
        found += [_narrow_link(device, seen)] if device.gpu else [_one_stick(situation, seen), _no_avx2(situation)]
    return [each for each in found if each]


def _far_below(device: DeviceResult, seen: Circumstances) -> Finding | None:
    gpu, typical = device.gpu, device.typical
    assert typical
    # An assumed figure is no data sheet to fall short of.
    writes_slowly = typical.writing_ratio < _FAR_BELOW_IN_WRITING and (not gpu or _is_known(gpu.bandwidth.source))
    reads_slowly = typical.reading_ratio < _FAR_BELOW_IN_READING and (not gpu or _is_known(gpu.flops.source))
    causes = _causes(device, seen)
    if not (writes_slowly or reads_slowly) or not (gpu or causes):  # Processors differ too much to blame one unseen.
        return None
    shares = [f"writes at {typical.writing_ratio:.0%}"] * writes_slowly
    shares += [f"reads at {typical.reading_ratio:.0%}"] * reads_slowly
    whose = "on its data sheet" if gpu else "that is usual for so many cores"
    speeds = (("Writing", typical.writing, typical.usual_writing), ("Reading", typical.reading, typical.usual_reading))
    evidence = [f"{work}, 8B model: {rate_text(own)} tokens/s, against {rate_text(then)}" for work, own, then in speeds]
    if causes:
        why = f"The likely {'causes' if causes[1:] else 'cause'}: {', and '.join(each.words for each in causes)}."
        fix = " ".join((*dict.fromkeys(each.fix for each in causes), _AGAIN))
    else:
        why = "Nothing that the system reports explains it."
        fix = f"Update the card's driver, and check its cooling and any power or quiet mode. {_AGAIN}"
    return warning(
        f"far_below_{gpu.device if gpu else 'cpu'}",
        f"{device.name} {' and '.join(shares)} of the speed {whose}.",
        f"{why} Plans use the measured speed.",
        (*evidence, *(each.evidence for each in causes)),
        fix,
    )


def _is_known(source: Source) -> bool:
    return source is not Source.ASSUMED


def _causes(device: DeviceResult, seen: Circumstances) -> list[_Cause]:
    gpu, causes = device.gpu, []
    if device.rates and device.rates.on_battery:
        causes.append(_Cause("it runs on battery", "Measured on battery", "Plug the computer in."))
    if mode := seen.saving_mode:
        fix = "Choose a faster power mode in the system's settings."
        causes.append(_Cause("the system is set to save power", f"Power mode: {mode}", fix))
    if throttled := next((each for each in seen.readings_of(gpu) if each.throttle), None):
        degrees = f", at {throttled.temperature} °C" if throttled.temperature else ""
        is_hot = throttled.throttle == "heat"
        fix = "Give it more air, and clear its fans of dust." if is_hot else "Check its power supply and its cooling."
        evidence = f"The driver reported throttling for {throttled.throttle}{degrees}"
        causes.append(_Cause(f"it is slowed down by {throttled.throttle}", evidence, fix))
    if (
        gpu
        and gpu.power_limit
        and gpu.default_power_limit
        and gpu.power_limit < _LOWERED_LIMIT * gpu.default_power_limit
    ):
        evidence = f"Power limit: {gpu.power_limit} W, and {gpu.default_power_limit} W by default"
        causes.append(_Cause("its power limit has been lowered", evidence, "Put the card's power limit back."))
    if gpu and not causes and "Laptop" in gpu_groups(gpu):
        evidence = f"Power limit: {gpu.power_limit} W" if gpu.power_limit else "It is a laptop's card"
        fix = "Choose the performance mode in the laptop maker's own app, if it has one."
        causes.append(_Cause("a laptop may give its card far less power than the chip can use", evidence, fix))
    return causes


def _narrow_link(device: DeviceResult, seen: Circumstances) -> Finding | None:
    gpu, rates = device.gpu, device.rates
    if not gpu or not gpu.pcie or not rates or not rates.pinned_copy_bytes:
        return None
    # An idle card shows fewer lanes, so only the most that were seen during the work count.
    widths = (each.lanes_now for each in seen.readings_of(gpu) if each.lanes_now)
    link = Pcie(gpu.pcie.generation, min(max(widths, default=gpu.pcie.width), gpu.pcie.width))
    copy, is_narrow = rates.pinned_copy_bytes * GB, link.width <= _NARROW
    if copy >= _SLOW_COPY or not (is_narrow or copy < _FAR_BELOW_THE_LINK * link.bandwidth):
        return None
    return warning(
        f"narrow_pcie_{gpu.device}",
        f"The link from the computer to {gpu.name} (PCIe) is {'narrow' if is_narrow else 'slow'}.",
        "That slows the reading of prompts, but only for a model that does not fit on the card.",
        (
            f"Copying to the card: {bandwidth_text(copy)}",
            f"PCIe {link.generation} x{link.width}: {bandwidth_text(link.bandwidth)}",
        ),
        "If the card is on a riser or in a lower slot, move it to the slot nearest the processor.",
    )


def _one_stick(situation: Situation, seen: Circumstances) -> Finding | None:
    machine, slots = situation.machine, seen.ram_slots
    bandwidth = machine.ram.bandwidth.value
    evidence = [f"RAM: {bandwidth_text(bandwidth)}, measured"]
    if slots and slots.speed:
        if slots.filled > 1 or not slots.empty or bandwidth > slots.one_channel:
            return None
        summary = "This computer has one stick of RAM, and an empty slot."
        evidence.append(f"One stick at {slots.speed} MT/s: {bandwidth_text(slots.one_channel)} at most")
    elif machine.cpu.fast_cores >= _MANY_CORES and bandwidth < _LIKE_ONE_STICK and not machine.on_battery:
        summary = "The RAM is slow for this processor, as if it were a single stick."
        evidence.append(f"Two channels of DDR4 or DDR5: over {bandwidth_text(_LIKE_ONE_STICK)}")
    else:
        return None
    return warning(
        "one_ram_stick",
        summary,
        "The part of a model that is not on a card writes only as fast as the RAM can be read.",
        tuple(evidence),
        "With a second stick of the same kind, the RAM can be read up to twice as fast.",
    )


def _no_avx2(situation: Situation) -> Finding | None:
    if situation.traits.fast_cpu_kernels or not situation.machine.cpu.avx2:
        return None
    return warning(
        "no_avx2",
        "This build of llama.cpp does not use your processor's AVX2.",
        "Its older instructions are several times slower, and the measured rates are theirs.",
        (f"The build uses: {', '.join(sorted(situation.traits.cpu_features or ()))}",),
        f"{OFFICIAL_BUILD} {_AGAIN}",
        needs_engine=True,
    )
