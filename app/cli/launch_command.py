"""Implements `elbowroom launch`, which starts a coding agent that uses the served model."""

import argparse
import os
import re
import shutil
import sys
from contextlib import closing
from dataclasses import replace

from elbowroom.app.cli.control_commands import as_seen_from_anywhere
from elbowroom.app.cli.terminal import ProgressLine, print_json, say
from elbowroom.app.client import Client
from elbowroom.app.common.errors import Cancelled, Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.text import one_line
from elbowroom.app.common.units import duration_text
from elbowroom.app.engine.export import OWN_SHELL, shell_line_with
from elbowroom.app.engine.loopback import Endpoint
from elbowroom.app.planning.inputs.goal import TURNS, Purpose
from elbowroom.app.serving.agents import AGENTS, ClientSetup, Invocation
from elbowroom.app.serving.connection import Displaced, ServerConnection, connections, no_model_called
from elbowroom.app.serving.foreground import run_in_foreground
from elbowroom.app.session.address import Serving

_CLOUD_SWITCHES = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY")


def launch_command(options: argparse.Namespace) -> int:
    agent, client, prints = AGENTS[options.agent], Client(engine=options.engine), options.print or options.json
    if not prints and not shutil.which(options.agent):
        raise Problem(f"{agent.title} is not installed, or is not on the PATH.", f"Install it with: {agent.install}")
    server = next(iter(connections(client.home)), None)
    model = as_seen_from_anywhere(options.model) if options.model else ""
    if prints:
        _print(_as_it_stands(server, client, model), options)
        return 0
    with closing(client):
        with ProgressLine() as line:
            setup = _ready_for_agent(server or _serve(client, Job(line.show)), model, Job(line.show))
        invocation = _invocation(setup, options)
        # Some agents would send even a request for this computer to the user's proxy, or to a cloud.
        variables = {name: f"127.0.0.1,{os.environ.get(name, '')}".rstrip(",") for name in ("NO_PROXY", "no_proxy")}
        variables |= {name: "" for name in os.environ if name in _CLOUD_SWITCHES}
        return run_in_foreground(invocation.command, {**variables, **invocation.variables})


def _serve(client: Client, job: Job) -> ServerConnection:
    """Start serving in this process, so that the server ends with the agent."""
    client.engines.require(job)
    client.supervisor.watch(False)
    kept = client.saved_serving()
    client.serve(Serving(kept.port, kept.key), client.saved_room_rules(), by_name=True)
    if not (status := client.supervisor.catch_up()).address:
        raise status.problem or Cancelled
    return ServerConnection(status.address)


def _ready_for_agent(server: ServerConnection, model: str, job: Job) -> ClientSetup:
    if (status := server.status())["routes_by_name"] or model:  # `run` keeps the settings that it was given
        is_long_enough = not model and (status["context"] or 0) >= TURNS[Purpose.AGENT].least_context
        try:
            status = server.load(model, None if is_long_enough else Purpose.AGENT, job)
        except Displaced as displaced:  # the agent's requests will bring it back, with these settings
            return server.setup(displaced.wanted)
    setup = server.setup(status["model"] or "")
    if seconds := status["plan"] and status["plan"]["speed"]["first_prompt_s"]:
        say(f"{one_line(setup.model)}: {status['summary']}")
        say(f"The agent's first prompt is predicted to take up to {duration_text(seconds)}.")
    return setup


def _as_it_stands(server: ServerConnection | None, client: Client, model: str) -> ClientSetup:
    if server:
        return server.setup(model)
    say("Note: nothing is serving yet. Run `elbowroom serve` first, or leave out --print.")
    kept, directory = client.saved_serving(), client.directory
    if not (found := directory.find(model) if model else directory.models()):
        raise no_model_called(model)
    return ClientSetup.of(Endpoint(f"http://127.0.0.1:{kept.port}", kept.key), found[0])


def _invocation(setup: ClientSetup, options: argparse.Namespace) -> Invocation:
    if setup.agent_warning:
        advice = "Start it with --goal agent, or choose another: `elbowroom recommend --goal agent` names some."
        say(f"Warning: {setup.agent_warning} {advice}")
    # On Windows, cmd.exe parses the arguments of npm's launchers. The server understands the name without these
    # characters.
    if sys.platform == "win32":
        setup = replace(setup, model=re.sub(r'[&|<>^%!"]', "-", setup.model))
    invocation = AGENTS[options.agent].invocation(setup)
    return replace(invocation, command=(*invocation.command, *options.flags))


def _print(setup: ClientSetup, options: argparse.Namespace) -> None:
    invocation = _invocation(setup, options)
    if options.json:
        print_json({"command": invocation.command, "env": invocation.variables})
    else:
        print(shell_line_with(invocation.variables, invocation.command, OWN_SHELL))
