"""The commands that reach a running Elbowroom: status, load, unload, pause, resume and yield."""

import argparse
import asyncio
import os
from pathlib import Path
from typing import Any

from elbowroom.app.cli.terminal import ProgressLine, print_json, say
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.text import one_line, printable
from elbowroom.app.serving.connection import paused_for, require_connections
from elbowroom.app.serving.foreground import run_in_foreground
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
    newest, *others = require_connections(Home.default())
    if options.command == "status":
        statuses = [each.status() for each in (newest, *others)]
    elif options.command == "load":
        with ProgressLine() as line:
            model = as_seen_from_anywhere(options.model)
            statuses = [newest.load(model, options.goal, Job(line.show), options.remember)]
    else:  # whoever wants the GPU wants it from all of them
        statuses = [each.order(options.command) for each in (newest, *others)]
    if options.json:
        print_json(statuses[0] | {"others": statuses[1:]})
    else:
        print(printable("\n\n".join(map(_in_words, statuses))))


def as_seen_from_anywhere(model: str) -> str:
    """The server has another working folder."""
    return str(Path(model).absolute()) if os.path.lexists(model) else model


def _in_words(status: dict[str, Any]) -> str:
    named = status | {"model": one_line(status["model"] or "the model")}
    lines = (status["note"], _STATES.get(status["state"], "").format_map(named), f"The address is {status['url']}/v1")
    return "\n".join(filter(None, lines))


def yield_command(options: argparse.Namespace) -> int:
    return asyncio.run(_run_paused(options.words))


async def _run_paused(command: list[str]) -> int:
    async with paused_for(Path(command[0]).name, Home.default()) as silent:
        for address in silent:
            say(f"Warning: the Elbowroom at {address} did not answer, and may still hold the GPU.")
        return run_in_foreground(command)
