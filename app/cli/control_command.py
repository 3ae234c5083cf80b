"""elbowroom status, load, unload, pause and resume"""

import argparse
import os
from pathlib import Path
from typing import Any

from elbowroom.app.cli.terminal import ProgressLine, print_json
from elbowroom.app.control.connection import require_connections
from elbowroom.app.jobs import Job
from elbowroom.app.store.home import Home
from elbowroom.app.text import one_line, printable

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


def execute(options: argparse.Namespace) -> None:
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
