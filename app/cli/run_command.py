"""Implements `elbowroom run`, which loads one model and serves it or asks it a question."""

import argparse
import sys
from contextlib import closing, suppress
from dataclasses import replace

from elbowroom.app.cli.arguments import goal_of
from elbowroom.app.cli.live import LiveView
from elbowroom.app.cli.plan_commands import model_of, say_first_prompt, say_notes
from elbowroom.app.cli.serve_command import announce, room_rules_of, serving_of, show_serving
from elbowroom.app.cli.terminal import ProgressLine, never_wait_for_stderr, print_json, say
from elbowroom.app.client import Client
from elbowroom.app.common.errors import Cancelled, Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.mailbox import Mailbox
from elbowroom.app.diagnosis.plan_json import finding_to_json, plan_to_json, verdict_to_json
from elbowroom.app.diagnosis.verdicts import live_verdict
from elbowroom.app.hardware.machine_file import read_machine_file
from elbowroom.app.models.model import Model
from elbowroom.app.planning.inputs.goal import Purpose
from elbowroom.app.planning.request import LoadOrigin, LoadRequest
from elbowroom.app.planning.wording.verdict import verdict_on
from elbowroom.app.session.address import Serving
from elbowroom.app.session.status import State, Status
from elbowroom.app.session.supervisor import Event


def run_command(options: argparse.Namespace) -> None:
    if options.prompt is not None and not options.prompt.strip():
        raise Problem("The prompt is empty.", "Put a question after --prompt, or leave it out to serve the model.")
    client, serving = Client(engine=options.engine), options.prompt is None
    if serving:
        never_wait_for_stderr()
    with ProgressLine() as line, LiveView(line, serving) as view, closing(client):
        request, model = load_request(options, client, Job(line.show))
        model = model if serving else model.writing()
        line.clear()
        say_notes(model, client.planner.machine().notes)
        if request.goal.purpose is Purpose.AGENT:
            say_first_prompt(model, client.planner.situation(request.goal, request.machine))
        events = client.supervisor.subscribe(view.show)
        rules, insists = room_rules_of(options, client), bool(options.port)
        if serving:
            view.follow(client.controls.requests)
            client.serve(serving_of(options, client), rules, by_name=False, insists_on_port=insists)
        else:
            client.supervisor.share_by(rules)
            client.supervisor.rebind(
                Serving(options.port or 0, options.api_key or "", options.network, options.idle, ollama=options.ollama),
                insists,
            )
        client.supervisor.load(replace(request, one_off=not options.remember), model)
        if serving:
            with suppress(KeyboardInterrupt):  # that is how serving ends
                _serve(client, view, events, options)
        else:
            _answer(client, view, events, options)


def load_request(
    options: argparse.Namespace, client: Client, job: Job, opened: Model | None = None
) -> tuple[LoadRequest, Model]:
    if fault := client.settings.fault():
        say(f"Warning: {fault}")
    machine = read_machine_file(options.machine) if options.machine else None
    model = opened or model_of(options.model, options, client.home, job)
    client.engines.require(job)
    return LoadRequest(
        model.reference,
        goal_of(options),
        any_quant=True,
        projector=options.mmproj,
        machine=machine,
        origin=LoadOrigin.COMMAND,
    ), model


def require_ready(status: Status) -> Status:
    if status.state is not State.READY:
        raise status.problem or Cancelled
    return status


def _serve(client: Client, view: LiveView, events: Mailbox[Event], options: argparse.Namespace) -> None:
    status = require_ready(client.supervisor.wait(State.READY))
    events.flush()
    announce(status, options)
    show_serving(view, client)

    def has_failed(now: Status) -> bool:
        """Another model that `elbowroom load` could not start is no reason to end."""
        return now.state is State.FAILED and not now.wakes and not now.files.isdisjoint(status.files)

    require_ready(client.supervisor.wait_until(has_failed))


def _answer(client: Client, view: LiveView, events: Mailbox[Event], options: argparse.Namespace) -> None:
    require_ready(client.supervisor.wait(State.READY))
    events.flush()
    on_piece = (lambda piece: None) if options.json else view.write
    try:
        answer = client.ask(options.prompt, on_piece, Job(), options.n_predict)
    finally:
        view.end_answer()
    events.flush()
    status, reading, found = client.supervisor.status, answer.reading, client.supervisor.findings()
    assert status.plan
    findings = (*(each.finding for each in status.recoveries if each.finding), *(found.all if found else ()))
    if not options.json:
        sys.stdout.flush()
        view.summarize(reading, findings, found)
        return
    measured = {
        "prefill_tps": reading.prefill_tps,
        "decode_tps": reading.decode_tps,
        "prompt_tokens": reading.prompt_tokens,
        "answer_tokens": reading.written_tokens,
        "cached_tokens": reading.cached_tokens,
        "first_token_s": reading.first_token_seconds,
        "draft_tokens": reading.guessed,
        "draft_tokens_accepted": reading.accepted,
    }
    print_json(
        {
            "text": answer.text,
            "reasoning": answer.reasoning,
            "plan": plan_to_json(status.plan),
            "measured": measured,
            "verdict": verdict_to_json(live_verdict(verdict_on(status.plan), status.plan, found)),
            "recoveries": [{"cause": each.cause, "change": each.change} for each in status.recoveries],
            "findings": [finding_to_json(finding) for finding in findings],
        }
    )
