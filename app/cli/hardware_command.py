"""elbowroom hardware"""

import argparse
from dataclasses import replace

from elbowroom.app.cli.terminal import print_json
from elbowroom.app.client import Client, machine_to_json
from elbowroom.app.engine.child import BlockedBySystem
from elbowroom.app.hardware import summary
from elbowroom.app.hardware.machine import Machine
from elbowroom.app.jobs import Job
from elbowroom.app.text import printable
from elbowroom.app.units import mib


def execute(options: argparse.Namespace) -> None:
    client = Client(engine=options.engine)
    engine, notes = None, []
    try:
        engine = client.engines.find(Job())
    except BlockedBySystem as blocked:  # the hardware can be read all the same
        notes.append(str(blocked))
    machine = client.planner.machine()
    machine = replace(machine, notes=(*machine.notes, *notes))
    if options.json:
        print_json(machine_to_json(machine))
    else:
        print(printable("\n".join(_lines(machine, engine is not None))))


def _lines(machine: Machine, has_engine: bool) -> list[str]:
    lines = []
    for gpu in machine.gpus:
        rest = "(its own use)" if gpu.link else "(unattributed)"
        shares = {**gpu.memory_by_program(), rest: gpu.unattributed, "(driver)": gpu.driver_reserved}
        lines += [f"{gpu.name}  {summary.gpu_facts(gpu)}", f"  {summary.gpu_headline(gpu)}"]
        lines += [f"  {mib(size):>7} MiB  {name}" for name, size in shares.items() if mib(size)]
        lines += [f"  {mib(gpu.free):>7} MiB  {'free at most' if summary.is_use_unknown(gpu) else 'free'}", ""]
    for device in machine.accelerators:
        lines += [f"{device.name}  {summary.accelerator_facts(device)}", f"  {device.note}", ""]
    if no_gpu := summary.no_gpu(machine, has_engine):
        lines += [no_gpu, ""]
    lines += [f"{machine.cpu.name}  {summary.cpu_facts(machine)}", f"  {summary.ram_headline(machine)}"]
    return lines + [f"\n{note}" for note in machine.notes]
