"""Writes the report of `elbowroom measure --report`: a machine file, with our checks against that machine.

It is meant to be posted in public. So it has no free text from outside, such as notes or logs, no identity of a
card or a process, no other computer, and the names of only those programs that nearly everybody runs.
"""

import platform
from collections.abc import Collection
from dataclasses import asdict, replace
from typing import Any

from elbowroom.app import VERSION
from elbowroom.app.hardware.host import processor_kind
from elbowroom.app.hardware.machine import Gpu, Machine
from elbowroom.app.hardware.machine_file import gpu_to_json, machine_to_json
from elbowroom.app.hardware.programs import generic_name
from elbowroom.app.measuring.rates.load_check import LoadCheck
from elbowroom.app.measuring.rates.measure import with_kept_rates
from elbowroom.app.measuring.rates.result import RatesResult

_READINGS = ("device", "free_mib", "driver_reserved_mib", "unattributed_mib", "processes")


class _Anonymizer:
    """Gives a program the same number wherever it appears."""

    def __init__(self, our_pids: Collection[int]) -> None:
        self._ours, self._numbers = our_pids, dict[str, int]()

    def machine(self, machine: Machine) -> Machine:
        gpus = tuple(self._gpu(gpu) for gpu in machine.gpus if not gpu.link)
        accelerators = tuple(each for each in machine.accelerators if not each.is_remote)
        return replace(machine, gpus=gpus, accelerators=accelerators, notes=())

    def _gpu(self, gpu: Gpu) -> Gpu:
        programs = tuple(replace(each, pid=None, name=self._name(each.pid, each.name)) for each in gpu.programs)
        return replace(gpu, uuid=None, pci_address=None, programs=programs)

    def _name(self, pid: int | None, name: str) -> str:
        if pid in self._ours:
            return "the checked load"
        return generic_name(name) or f"program {self._numbers.setdefault(name, len(self._numbers) + 1)}"


def report_of(measurement: RatesResult) -> dict[str, Any]:
    situation, seen, load = measurement.situation, measurement.circumstances, measurement.load or LoadCheck()
    anonymizer, traits = _Anonymizer(load.pids), situation.traits
    machine = anonymizer.machine(with_kept_rates(situation))
    loaded = anonymizer.machine(load.loaded).gpus if load.loaded else ()
    checked = asdict(replace(load, loaded=None))
    return machine_to_json(machine) | {
        "report": {
            "elbowroom": VERSION,
            "system": f"{platform.system()} {_system_version()} {processor_kind()}",
            "engine": {
                "origin": measurement.engine,
                "cpu_features": sorted(traits.cpu_features or ()),
                "blas": traits.blas,
            },
            "power_saving": seen.saving_mode,
            "ram_slots": asdict(seen.ram_slots) if seen.ram_slots else None,
            "cards_at_work": [_at_work(gpu, seen.readings_of(gpu)) for gpu in machine.gpus],
            "measuring": measurement.to_json(),
            "load": {key: value for key, value in checked.items() if key not in ("loaded", "pids")},
            "readings_during_load": [{key: gpu_to_json(gpu)[key] for key in _READINGS} for gpu in loaded],
        }
    }


def _system_version() -> str:
    """Return only the numbers, since whoever builds a kernel may add a name to them."""
    version = {"Windows": platform.version(), "Darwin": platform.mac_ver()[0]}.get(
        platform.system(), platform.release()
    )
    return version[: len(version) - len(version.lstrip("0123456789."))]


def _at_work(gpu: Gpu, readings: list[Gpu]) -> dict[str, Any]:
    def most(figure: str) -> object:
        return max((value for each in readings if (value := getattr(each, figure)) is not None), default=None)

    return {
        "device": gpu.device,
        "most_load": most("load"),
        "most_temperature": most("temperature"),
        "most_lanes": most("lanes_now"),
        "throttled_by": sorted({each.throttle for each in readings if each.throttle}),
        "power_limit_w": gpu.power_limit,
        "default_power_limit_w": gpu.default_power_limit,
    }
