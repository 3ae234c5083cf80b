"""A Machine as JSON: what `elbowroom hardware --json` prints."""

from typing import Any

from elbowroom.app.hardware.machine import Gpu, Link, Machine
from elbowroom.app.units import GB, mib

FORMAT = 1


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
        "gpus": [gpu_to_json(gpu) for gpu in machine.gpus],
        "accelerators": [
            {"name": each.name, "total_mib": _mib(each.total), "free_mib": _mib(each.free), "note": each.note}
            for each in machine.accelerators
        ],
        "notes": list(machine.notes),
    }


def gpu_to_json(gpu: Gpu) -> dict[str, Any]:
    return {
        "name": gpu.name,
        "backend": gpu.backend,
        "device": gpu.device,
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
