"""Implements the commands that reach a running Elbowroom: status, load, unload, pause, resume and yield."""

import argparse
import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from elbowroom.app.cli.terminal import ProgressLine, print_json, say
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.text import one_line, printable
from elbowroom.app.common.units import MIB, memory_text
from elbowroom.app.serving.connection import LONGEST_WAIT_TO_YIELD, NotServing, ServerConnection, connections, order_all
from elbowroom.app.serving.foreground import run_in_foreground
from elbowroom.app.session.pauses import Pauses
from elbowroom.app.store.home import Home

_STATES = {
    "stopped": "No model is loaded. A request loads the one that it names.",
    "preparing": "Getting {model} ready.",
    "loading": "Loading {model}.",
    "ready": "{model} is running: {summary}",
    "asleep": "{model} has given its memory back. The next request loads it again.",
    "tuning": "{model} is being tuned.",
    "stopping": "The model is stopping.",
    "failed": "The model failed. {problem[what]} {problem[next_step]}",
}


def control_command(options: argparse.Namespace) -> None:
    home, command, silent = Home.default(), options.command, list[ServerConnection]()
    pauses, servers = Pauses(home), connections(home, serving_only=command not in ("pause", "resume"))
    was_paused = command == "resume" and bool(pauses.holds())
    if command == "resume":
        pauses.resume()
    if not servers and was_paused:  # the pause has outlived the Elbowroom that it was given to
        print_json({"state": "stopped", "paused": False, "others": []}) if options.json else print("Resumed.")
        return
    if not servers:
        raise NotServing
    if command == "load":
        with ProgressLine() as line:
            model = as_seen_from_anywhere(options.model)
            statuses = [servers[0].load(model, options.goal, Job(line.show), options.remember)]
    else:  # whoever wants the GPU wants it from all of them
        if command == "pause":
            pauses.pause()
        statuses, silent = order_all(servers, command)
    if statuses and options.json:
        print_json(statuses[0] | {"others": statuses[1:]})
    elif statuses:
        print(printable("\n\n".join(map(_in_words, statuses))))
    if silent:
        raise Problem(_no_answer_from(silent), "It may be suspended. Let it go on, or end it.")


def _no_answer_from(silent: Sequence[ServerConnection]) -> str:
    return f"No answer came from {' or '.join(map(str, silent))}, which may still hold the GPU."


def as_seen_from_anywhere(model: str) -> str:
    """Make a file's path absolute, since the server has another working folder."""
    return str(Path(model).absolute()) if os.path.lexists(model) else model


def _in_words(status: dict[str, Any]) -> str:
    named = status | {"model": one_line(status["model"] or "the model")}
    models = status.get("models", [])  # An older Elbowroom may be the one that serves.
    state = _STATES.get(status["state"], "").format_map(named)
    if models and status["state"] == "stopped":
        state = "No chat model is loaded. A request loads the one that it names."
    loaded = ["Loaded, with the memory that was planned:", *map(_loaded_line, models)] if models else []
    return "\n".join(filter(None, (status["note"], state, *loaded, f"The address is {status['url']}/v1")))


def _loaded_line(model: dict[str, Any]) -> str:
    memory = memory_text(model["vram_mib"] * MIB, model["ram_mib"] * MIB)
    about = f"{model['role']}, still loading" if model["state"] == "loading" else model["role"]
    return f"  {one_line(model['model'])} ({about}): {memory} · {model['summary']}"


def yield_command(options: argparse.Namespace) -> int:
    home = Home.default()
    with ExitStack() as paused:
        try:
            paused.enter_context(Pauses(home).held_for(Path(options.words[0]).name))
        except Problem as problem:  # the game must start all the same
            say(f"Warning: Elbowroom could not be paused. {problem}")
        else:
            if silent := order_all(connections(home, serving_only=False), "yield", LONGEST_WAIT_TO_YIELD)[1]:
                say(f"Warning: {_no_answer_from(silent)}")
        return run_in_foreground(options.words)
