"""elbowroom engines"""

import argparse

from elbowroom.app.cli.terminal import ProgressLine, print_json, say
from elbowroom.app.client import Client
from elbowroom.app.engine.listing import ALREADY_NEWEST, ListedEngine
from elbowroom.app.jobs import Job
from elbowroom.app.text import printable


def execute(options: argparse.Namespace) -> None:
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
