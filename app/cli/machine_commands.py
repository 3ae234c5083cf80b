"""Implements the commands about this computer: hardware, doctor, engines and remotes."""

import argparse
from dataclasses import asdict, replace

from elbowroom.app.cli.terminal import ProgressLine, print_json, say
from elbowroom.app.client import Client
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.text import printable
from elbowroom.app.common.units import mib
from elbowroom.app.doctor import CheckStatus
from elbowroom.app.engine.child import BlockedBySystem
from elbowroom.app.engine.listing import ALREADY_NEWEST, ListedEngine
from elbowroom.app.engine.remotes.registry import Remote
from elbowroom.app.hardware import summary
from elbowroom.app.hardware.machine import Machine
from elbowroom.app.hardware.machine_file import gpu_to_json, machine_to_json
from elbowroom.app.hardware.remote import WARNING, parse_address


def hardware_command(options: argparse.Namespace) -> None:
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


def doctor_command(options: argparse.Namespace) -> None:
    with ProgressLine() as line:
        checks = Client(engine=options.engine).check_system(Job(line.show))
    if options.json:
        print_json({"checks": [asdict(check) for check in checks]})
    else:
        for check in checks:
            print(printable(f"{check.status:8} {check.name}: {check.detail}"))
            if check.next_step:
                print(printable(f"{'':8} {check.next_step}"))
    if failed := next((check for check in checks if check.status is CheckStatus.FAILED), None):
        raise Problem(failed.detail, failed.next_step)


def engines_command(options: argparse.Namespace) -> None:
    client = Client()
    with ProgressLine() as line:
        job = Job(line.show)
        if options.install and not client.engines.install_newest(job):
            line.clear()
            say(ALREADY_NEWEST)
        if options.remove:
            client.engines.remove(options.remove, job)
        if options.use:
            client.engines.choose("" if options.use == "auto" else options.use, job)
        listed = client.engines.listed(job)
    notes = client.engines.current.speed_notes if client.engines.current else ()
    if options.json:
        engines = [_to_json(each) for each in listed]
        print_json({"automatic": not client.engines.choice, "engines": engines, "notes": list(notes)})
        return
    for each in listed:
        title = f"{each.title}{' (in use)' if each.in_use else ''}"
        print(printable(f"{title}\n  {each.age} · {each.facts}\n  {each.known.choice}"))
    for note in notes:
        say(f"Note: {note}")
    if any(each.in_use and each.is_old for each in listed):
        say("New models may need a newer llama.cpp. `elbowroom engines --install` updates it.")
    if not listed:
        say("There is no engine yet. `elbowroom engines --install` gets one.")


def _to_json(listed: ListedEngine) -> dict[str, object]:
    engine = listed.engine
    return {
        "engine": listed.known.choice,
        "origin": listed.known.origin,
        "date": day.isoformat() if (day := listed.known.day) else None,
        "age_days": listed.age_days,
        "in_use": listed.in_use,
        "backend": listed.backend,
        "devices": [device.description for device in engine.devices] if engine else [],
        "cpu_features": sorted(engine.traits.cpu_features or ()) if engine else [],
        "problem": listed.problem.what if listed.problem else None,
    }


def remotes_command(options: argparse.Namespace) -> None:
    client, job = Client(), Job()
    if options.remove is not None:
        client.remotes.remove(options.remove)
    if options.add is not None:
        address = parse_address(options.add)
        say(f"Warning: {WARNING}")
        client.remotes.add(address, job)
    remotes = client.remotes.check(job)
    if options.json:
        print_json({"remotes": [_remote_to_json(each) for each in remotes], "warning": WARNING})
        return
    for each in remotes:
        print(printable(f"{each.address}{' (not used)' if each.problem else ''}\n  {each.facts}"))
    if not remotes:
        say("No other computer has been added. `elbowroom remotes --add HOST:PORT` adds one.")


def _remote_to_json(remote: Remote) -> dict[str, object]:
    return {
        "address": remote.address,
        "devices": [gpu_to_json(gpu) for gpu in remote.gpus],
        "problem": remote.problem.what if remote.problem else None,
        "next_step": remote.problem.next_step if remote.problem else None,
    }
