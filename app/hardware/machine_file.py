"""Writes and reads a machine as JSON, which `hardware --json` prints and `--machine` takes."""

import json
from collections import Counter
from dataclasses import MISSING, asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from elbowroom.app.common.errors import Problem, using_file
from elbowroom.app.common.text import UnreadableText, one_line, read_saved
from elbowroom.app.common.units import GB, MIB, mib, size_text
from elbowroom.app.hardware.gpu_table import describe_gpu
from elbowroom.app.hardware.machine import (
    Accelerator,
    Backend,
    Cpu,
    Figure,
    Gpu,
    GpuProcess,
    Link,
    Machine,
    Pcie,
    Ram,
    Source,
)
from elbowroom.app.hardware.measured_rates import MeasuredRates
from elbowroom.app.hardware.remote import ASSUMED_NETWORK, parse_address, remote_gpu
from elbowroom.app.store.schema import BadValue, Range, load, refuse_unknown_keys

FORMAT = 1

_LARGEST_FILE = 4 * MIB
_ASSUMED_RAM_BANDWIDTH = Figure(25 * GB, Source.ASSUMED)
_HOW_TO_MEND = "Correct it. `elbowroom hardware --json` prints a file to start from."
_Text = Annotated[str, one_line]
_Total = Annotated[float, Range(1, 1 << 26)]
_Mib = Annotated[float, Range(0, 1 << 26)]
_Rate = Annotated[float, Range(0.01, 100_000)]


def machine_to_json(machine: Machine) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "cpu": {
            "name": machine.cpu.name,
            "cores": machine.cpu.cores,
            "performance_cores": machine.cpu.performance_cores,
        },
        "ram": {
            "total_mib": mib(machine.ram.total),
            "available_mib": mib(machine.ram.available),
            "bandwidth_gbs": round(machine.ram.bandwidth.value / GB, 1),
            "bandwidth_source": machine.ram.bandwidth.source,
            "pinnable_mib": _mib(machine.ram.pinnable),
        },
        "on_battery": machine.on_battery,
        "gpus": [gpu_to_json(gpu) for gpu in machine.gpus],
        "accelerators": [
            {"name": each.name, "total_mib": _mib(each.total), "free_mib": _mib(each.free), "note": each.note}
            for each in machine.accelerators
        ],
        **({"rates": [asdict(each) for each in machine.rates]} if machine.rates else {}),
        "notes": list(machine.notes),
    }


def gpu_to_json(gpu: Gpu) -> dict[str, Any]:
    return {
        "name": gpu.name,
        "backend": gpu.backend,
        "device": gpu.device,
        "driver": gpu.driver,
        "uuid": gpu.uuid,
        "total_mib": mib(gpu.total),
        "free_mib": mib(gpu.free),
        "driver_reserved_mib": mib(gpu.driver_reserved),
        "unattributed_mib": mib(gpu.unattributed),
        "processes": [
            {
                "pid": program.pid,
                "name": program.name,
                "mib": _mib(program.memory),
                "spilled_mib": _mib(program.spilled),
            }
            for program in gpu.programs
        ],
        "bandwidth_gbs": round(gpu.bandwidth.value / GB, 1),
        "bandwidth_source": gpu.bandwidth.source,
        "fp32_tflops": round(gpu.flops.value / 1e12, 3),
        "fp32_source": gpu.flops.source,
        "architecture": gpu.architecture,
        "pcie": {"generation": gpu.pcie.generation, "width": gpu.pcie.width} if gpu.pcie else None,
        "unified": gpu.unified,
        **({"carved_out": True} if gpu.carved_out else {}),
        **({"network": _link_to_json(gpu.link)} if gpu.link else {}),
    }


def _link_to_json(link: Link) -> dict[str, Any]:
    return {
        "address": link.address,
        "index": link.index,
        "devices": link.devices,
        "round_trip_ms": round(link.round_trip * 1000, 3),
        "bandwidth_mbs": round(link.bandwidth.value / 1e6, 2),
        "bandwidth_source": link.bandwidth.source,
    }


def _mib(size: int | None) -> int | None:
    return None if size is None else mib(size)


@dataclass(frozen=True)
class _Cpu:
    cores: Annotated[int, Range(1, 4096)]
    performance_cores: Annotated[int, Range(1, 4096)] | None = None
    name: _Text = ""


@dataclass(frozen=True)
class _Ram:
    total_mib: _Total
    available_mib: _Mib
    bandwidth_gbs: _Rate | None = None
    bandwidth_source: Source = Source.REPORTED
    pinnable_mib: _Mib | None = None


@dataclass(frozen=True)
class _Process:
    pid: Annotated[int, Range(0, 1 << 32)] | None = None
    name: _Text = ""
    mib: _Mib | None = None
    spilled_mib: _Mib | None = None


@dataclass(frozen=True)
class _Pcie:
    generation: Annotated[int, Range(1, 8)]
    width: Annotated[int, Range(1, 32)]


@dataclass(frozen=True)
class _Network:
    address: str
    devices: Annotated[int, Range(1, 16)] = 1
    index: int = 0
    round_trip_ms: Annotated[float, Range(0, 10_000)] = 2
    bandwidth_mbs: _Rate | None = None
    bandwidth_source: Source = Source.REPORTED


@dataclass(frozen=True)
class _Gpu:
    total_mib: _Total
    backend: Backend
    free_mib: _Mib
    name: _Text = ""
    bandwidth_gbs: _Rate | None = None
    bandwidth_source: Source = Source.REPORTED
    fp32_tflops: _Rate | None = None
    fp32_source: Source = Source.REPORTED
    unified: bool | None = None
    carved_out: bool = False
    architecture: _Text = ""
    driver_reserved_mib: _Mib = 0
    processes: tuple[_Process, ...] = ()
    pcie: _Pcie | None = None
    uuid: _Text | None = None
    device: _Text | None = None
    driver: _Text | None = None
    network: _Network | None = None
    unattributed_mib: float = 0  # `hardware --json` writes it, and it follows from the rest


@dataclass(frozen=True)
class _Accelerator:
    name: _Text = "Accelerator"
    total_mib: _Mib | None = None
    free_mib: _Mib | None = None
    note: _Text = "No plan counts on it."


@dataclass(frozen=True)
class _Format:
    format: Annotated[int, Range(1, FORMAT)] = FORMAT


@dataclass(frozen=True, kw_only=True)
class _Machine(_Format):
    cpu: _Cpu
    ram: _Ram
    gpus: tuple[_Gpu, ...] = ()
    accelerators: tuple[_Accelerator, ...] = ()
    on_battery: bool | None = None
    rates: tuple[MeasuredRates, ...] = ()
    # These two are for people to read, and are ignored.
    notes: Any = None
    report: Any = None


def read_machine_file(path: Path) -> Machine:
    with using_file(path), path.open("rb") as file:
        raw = file.read(_LARGEST_FILE + 1)  # a pipe or a device has no size to ask for
    if len(raw) > _LARGEST_FILE:
        what = f"{path} is larger than {size_text(_LARGEST_FILE)}, the limit for a machine file."
        raise Problem(what, "Choose the file that `elbowroom hardware --json` printed.")
    try:
        saved = read_saved(raw)
        machine = machine_from_json(json.loads(saved.text, object_pairs_hook=_without_remarks))
    except UnreadableText as error:
        raise error.problem(f"The machine file {path}") from None
    except json.JSONDecodeError as error:
        what = f"The machine file {path} is not valid JSON (line {error.lineno}, column {error.colno}: {error.msg})."
        raise Problem(what, _HOW_TO_MEND) from error
    except (RecursionError, ValueError) as error:
        raise Problem(f"In the machine file {path}, {error}.", _HOW_TO_MEND) from error
    if not saved.encoding:
        return machine
    return replace(machine, notes=(f"The machine file {path} is not Unicode, so it was read as {saved.encoding}.",))


def _without_remarks(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Drop the keys that are remarks, and refuse a repeated key.

    JSON would keep the last, so that a second "gpus" would drop the first card.
    """
    pairs = [(key, value) for key, value in pairs if not key.startswith("_")]
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1 and key.isidentifier() and not key.startswith("comment"):
            raise ValueError(f"the key {one_line(key, 60)} is there {count} times")
    return dict(pairs)


def machine_from_json(content: object) -> Machine:
    load(_Format, content)  # The format is checked first, since a later format's new keys are not mistakes.
    refuse_unknown_keys(_Machine, content)
    ram = (root := load(_Machine, content)).ram
    available = _at_most(ram.available_mib, ram.total_mib, "ram.available_mib")
    bandwidth = _figure(ram.bandwidth_gbs, ram.bandwidth_source, GB) or _ASSUMED_RAM_BANDWIDTH
    _at_most((fast := root.cpu.performance_cores) or 0, root.cpu.cores, "cpu.performance_cores")
    others = (
        Accelerator(each.name, _size(each.total_mib), _size(each.free_mib), each.note) for each in root.accelerators
    )
    return Machine(
        Cpu(root.cpu.name or "Processor", root.cpu.cores, performance_cores=fast),
        Ram(int(ram.total_mib * MIB), int(available * MIB), bandwidth, _size(ram.pinnable_mib)),
        tuple(_gpu(each, f"gpus[{index}]") for index, each in enumerate(root.gpus)),
        accelerators=tuple(others),
        on_battery=root.on_battery,
        rates=root.rates,
    )


def _gpu(given: _Gpu, path: str) -> Gpu:
    total, free = int(given.total_mib * MIB), int(_at_most(given.free_mib, given.total_mib, f"{path}.free_mib") * MIB)
    bandwidth = _figure(given.bandwidth_gbs, given.bandwidth_source, GB)
    flops = _figure(given.fp32_tflops, given.fp32_source, 1e12)
    if given.backend is Backend.RPC:
        gpu = remote_gpu(_link(given.network, f"{path}.network"), total, free)
        return replace(gpu, name=given.name or gpu.name, bandwidth=bandwidth or gpu.bandwidth, flops=flops or gpu.flops)
    is_integrated = given.carved_out or given.unified
    gpu = describe_gpu(given.name or "GPU", given.backend, total, free, bandwidth, flops, is_integrated)
    programs = (GpuProcess(p.pid, p.name or "a program", _size(p.mib), _size(p.spilled_mib)) for p in given.processes)
    return replace(
        gpu,
        architecture=given.architecture or gpu.architecture,
        unified=gpu.unified and not given.carved_out,
        carved_out=given.carved_out,
        driver_reserved=int(given.driver_reserved_mib * MIB),
        programs=tuple(programs),
        pcie=Pcie(given.pcie.generation, given.pcie.width) if given.pcie else None,
        uuid=given.uuid,
        device=given.device,
        driver=given.driver,
    )


def _link(given: _Network | None, path: str) -> Link:
    if not given:
        raise BadValue(MISSING, "an object in braces", path)
    try:
        address = parse_address(given.address)
    except Problem:
        raise BadValue(given.address, "HOST:PORT", f"{path}.address") from None
    bandwidth = _figure(given.bandwidth_mbs, given.bandwidth_source, 1e6) or ASSUMED_NETWORK
    index = int(_at_most(given.index, given.devices - 1, f"{path}.index"))
    return Link(address, given.round_trip_ms / 1000, bandwidth, index, given.devices)


def _at_most(value: float, most: float, path: str) -> float:
    if not 0 <= value <= most:
        raise BadValue(value, f"a number from 0 to {most:.10g}", path)
    return value


def _size(mib: float | None) -> int | None:
    return None if mib is None else int(mib * MIB)


def _figure(value: float | None, source: Source, unit: float) -> Figure | None:
    return None if value is None else Figure(value * unit, source)
