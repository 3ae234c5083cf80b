"""Implements `elbowroom serve`, and the parts that `run` shares with it."""

import argparse
import sys
from contextlib import closing, suppress

from elbowroom.app.cli.live import LiveView
from elbowroom.app.cli.terminal import ProgressLine, never_wait_for_stderr, print_json, say
from elbowroom.app.client import Client
from elbowroom.app.common.errors import Cancelled
from elbowroom.app.common.jobs import Job
from elbowroom.app.diagnosis.plan_json import plan_to_json
from elbowroom.app.serving.ollama.port import ollama_url
from elbowroom.app.serving.recipes import curl_snippet, network_addresses
from elbowroom.app.session.address import NETWORK_WARNING, Serving
from elbowroom.app.session.room.policy import RoomRules
from elbowroom.app.session.status import Status


def serve_command(options: argparse.Namespace) -> None:
    client = Client(engine=options.engine)
    never_wait_for_stderr()
    with ProgressLine() as line, LiveView(line, serving=True) as view, closing(client):
        if fault := client.settings.fault():
            say(f"Warning: {fault}")
        client.engines.require(Job(line.show))  # Fetch the engine up front, since a request never starts a download.
        line.clear()
        with suppress(KeyboardInterrupt):  # Ctrl-C is the normal way to end serving.
            view.follow(client.controls.requests)
            client.serve(serving_of(options, client), room_rules_of(options, client), True, bool(options.port))
            if not (status := client.supervisor.catch_up()).address:
                raise status.problem or Cancelled
            show_serving(view, client)
            client.supervisor.subscribe(view.show)
            announce(status, options)
            client.supervisor.wait_until(lambda now: False)


def serving_of(options: argparse.Namespace, client: Client) -> Serving:
    """Combine the flags with the window's saved port and key. Any wider access must be chosen each time."""
    kept = client.saved_serving() if options.port is None or not options.api_key else Serving()
    port = kept.port if options.port is None else options.port
    return Serving(port, options.api_key or kept.key, options.network, options.idle, ollama=options.ollama)


def room_rules_of(options: argparse.Namespace, client: Client) -> RoomRules:
    named, saved = tuple(options.make_room_for), client.saved_room_rules().programs
    if options.make_room == "ask":
        return RoomRules(False, named, for_listed=True)
    asks = options.command == "run" and options.prompt is None and not options.make_room and not named
    return RoomRules(not asks, (*saved, *named), for_games=True)


def show_serving(view: LiveView, client: Client) -> None:
    """Open the dashboard. An idle engine is sampled only if there is a dashboard to draw or a question to raise."""
    view.open_board()
    client.supervisor.watch(sys.stderr.isatty() or not client.supervisor.room_rules.automatic)


def announce(status: Status, options: argparse.Namespace) -> None:
    address = status.address
    assert address
    if options.json:
        print_json({"url": address.url, "api_key": address.key, "plan": status.plan and plan_to_json(status.plan)})
    else:
        key = "" if options.api_key else f"\nAPI key: {address.key}"
        print(f"Serving an OpenAI-compatible API at {address.url}/v1{key}", flush=True)
    if status.address_note:
        say(f"Note: {status.address_note}")
    elif options.ollama:
        say(f"Programs on this computer can also use Ollama's API at {ollama_url()}, without the key.")
    if options.network:
        addresses = ", ".join(network_addresses(int(address.url.rpartition(":")[2])))
        say(f"Warning: it is open to the network, at {addresses or 'every address'}. {NETWORK_WARNING}")
    if status.by_name:
        say("A request loads the model that it names. `elbowroom models` lists them.")
    elif not options.json and not options.api_key:
        say(f"Try it: {curl_snippet(address, 'local')}")
    say("Press Ctrl-C to stop.")
