"""Implements the commands about one model's plan: plan, export and forget."""

import argparse
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

from elbowroom.app.cli.arguments import goal_of
from elbowroom.app.cli.terminal import ProgressLine, print_json, say
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.text import printable
from elbowroom.app.common.units import count_text
from elbowroom.app.engine.environment import own_min_batch
from elbowroom.app.engine.export import OWN_SHELL, Form, export, saved_form
from elbowroom.app.hardware.machine_file import read_machine_file
from elbowroom.app.models.local import read_projector
from elbowroom.app.models.model import Model
from elbowroom.app.models.opening import open_model
from elbowroom.app.planning.inputs.situation import STANDARD_PROMPT, Situation
from elbowroom.app.planning.plan import Recommendation
from elbowroom.app.planning.recommendation import recommend
from elbowroom.app.planning.search.quant_choice import choose_quant
from elbowroom.app.planning.wording.reasons import first_prompt
from elbowroom.app.store.files import write_atomically
from elbowroom.app.store.home import Home

if TYPE_CHECKING:
    from elbowroom.app.client import Client


def plan_command(options: argparse.Namespace) -> None:
    recommendation = recommendation_for(options)
    if options.json:
        from elbowroom.app.diagnosis.plan_json import recommendation_to_json

        print_json(recommendation_to_json(recommendation))
    else:
        from elbowroom.app.cli.plan_text import print_recommendation

        print_recommendation(recommendation)
        suggest_measuring(recommendation.best.situation)


def suggest_measuring(situation: Situation) -> None:
    """Make the offer that the window makes in its sidebar."""
    if situation.machine.rates is not None or situation.traits.assumed:  # It is described, or has no engine.
        return
    devices = (*(gpu for gpu in situation.machine.gpus if not gpu.link), None)
    changes = [situation.changed_since(rates, gpu) for gpu in devices if (rates := situation.rates(gpu))]
    if not changes:
        print("\nFor closer speeds, run `elbowroom measure`. It takes a minute, and downloads nothing.")
    elif change := max(changes):
        what = "llama.cpp" if change == "engine" else "The graphics driver"
        print(f"\n{what} has changed since this computer was measured. `elbowroom measure` does it again.")


def recommendation_for(options: argparse.Namespace) -> Recommendation:
    with ProgressLine() as line:
        job = Job(line.show)
        described = described_situation(options)
        model = model_of(options.model, options, Home.default(), job)
        recommendation = recommend(model, described) if described else _recommend_here(model, options, job)
    say_notes(model, recommendation.best.situation.machine.notes)
    return recommendation


def model_of(reference: str, options: argparse.Namespace, home: Home, job: Job) -> Model:
    model = open_model(reference, home, job, waits=options.command != "plan")
    if options.mmproj:
        return replace(model, projector=read_projector(options.mmproj))
    if options.vision and not model.projector:
        raise Problem(f"{model.name} comes with no vision projector.", "Name one with --mmproj, or leave out --vision.")
    return model


def described_situation(options: argparse.Namespace) -> Situation | None:
    if not options.machine:
        return None
    machine = read_machine_file(options.machine)
    return _asked(Situation(machine, goal_of(options), own_min_batch=own_min_batch()), options)


def _asked(situation: Situation, options: argparse.Namespace) -> Situation:
    return replace(situation, prompt_tokens=getattr(options, "prompt_tokens", STANDARD_PROMPT))


def say_notes(model: Model, machine_notes: Sequence[str] = ()) -> None:
    for note in (*model.notes, *machine_notes):
        say(f"Note: {note}")
    if model.twin and all(variant.needs_download for variant in model.variants):
        say(f"Note: {model.twin.reference} is the same model with a prediction head, which writes faster on most GPUs.")
    if published := ", ".join(model.quantizations[:3]):
        say(f"Note: {model.name} has no GGUF files, so it must be converted. These are ready to run: {published}.")


def say_first_prompt(model: Model, situation: Situation) -> None:
    """Before a download, since the wait may be a reason not to make it."""
    if wait := first_prompt(choose_quant(model, situation)[0]):
        say(wait)


def client_for(options: argparse.Namespace, job: Job) -> "Client":
    """Make a Client, with an engine if one can be had, since only an engine lists the GPUs that are not NVIDIA's."""
    from elbowroom.app.client import Client  # A plan for a machine file needs none of it.

    client = Client(engine=options.engine)
    try:
        client.engines.require(job)
    except Problem as problem:
        if client.engines.choice:  # the user asked for that one
            raise
        say(f"Note: {problem.what} This plan assumes an official build, and sees only NVIDIA GPUs.")
    return client


def situation_of(options: argparse.Namespace, job: Job) -> Situation:
    return described_situation(options) or client_for(options, job).planner.situation(goal_of(options))


def _recommend_here(model: Model, options: argparse.Namespace, job: Job) -> Recommendation:
    client = client_for(options, job)
    best, plans = choose_quant(model, _asked(client.planner.situation(goal := goal_of(options)), options))
    if client.planner.use_fastest_engine(model, best.variant, goal, job):
        best, plans = choose_quant(model, _asked(client.planner.situation(goal), options))
    with closing(client):
        return Recommendation(plans, client.supervisor.confirm(best, plans, job) or best)


def export_command(options: argparse.Namespace) -> None:
    plan, form = recommendation_for(options).best, Form(options.form or OWN_SHELL)
    text = export(plan, form)
    for warning in (
        *plan.warnings,
        *([] if plan.variant.path else ["The file is not here yet: `elbowroom pull` gets it."]),
    ):
        say(f"Warning: {warning}")
    if options.output:
        write_atomically(options.output, saved_form(text, form))
    if options.json:
        print_json({"format": form, "text": text})
    elif not options.output:
        print(text)


def forget_command(options: argparse.Namespace) -> None:
    from elbowroom.app.client import Client

    client = Client()
    with ProgressLine() as line:
        model = open_model(options.model, client.home, Job(line.show)) if options.model is not None else None
    count = client.planner.calibration.forget(model)
    if options.json:
        print_json({"model": model and model.name, "forgotten": count})
    else:
        dropped = f"Forgot {count_text(count, 'learned limit')}." if count else "There was no learned limit."
        print(printable(f"{dropped} {model.name if model else 'Every model'} is planned afresh."))
