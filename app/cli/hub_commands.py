"""Implements the commands that use Hugging Face: login, search and pull."""

import argparse
import sys
from dataclasses import asdict, replace
from getpass import getpass

from elbowroom.app.cli.arguments import goal_of
from elbowroom.app.cli.plan_commands import client_for, described_situation, model_of, say_first_prompt, say_notes
from elbowroom.app.cli.terminal import ProgressLine, print_json, say
from elbowroom.app.client import Client
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.text import printable
from elbowroom.app.common.units import mib, size_text
from elbowroom.app.models.hub.account import TOKENS_PAGE, sign_in, sign_out
from elbowroom.app.models.hub.search import search
from elbowroom.app.planning.inputs.goal import Purpose
from elbowroom.app.planning.recommendation import recommend
from elbowroom.app.planning.search.quant_choice import choose_quant


def login_command(options: argparse.Namespace) -> None:
    if options.out:
        sign_out()
        name = None
    else:
        name = sign_in(getpass(f"A token from {TOKENS_PAGE}: ") if sys.stdin.isatty() else sys.stdin.readline())
    if options.json:
        print_json({"account": name})
    else:
        print(f"Signed in as {name}." if name else "Signed out.")


def search_command(options: argparse.Namespace) -> None:
    found = search(" ".join(options.words))
    if options.json:
        print_json({"models": [asdict(listing) for listing in found]})
        return
    width = max((len(listing.repo) for listing in found), default=0)
    for listing in found:
        print(printable(f"{listing.repo:{width}}  {listing.about}".rstrip()))
    say("\n`elbowroom plan NAME` shows how one would run here." if found else "Nothing was found. Try fewer words.")


def pull_command(options: argparse.Namespace) -> None:
    """Download the models one after another. One that fails does not stop the others."""
    pulled, problems = [], []
    with ProgressLine() as line:
        for reference in options.model:
            try:
                pulled.append(_pull(reference, options, Job(line.show), line))
            except Problem as problem:
                line.clear()
                problems.append(problem)
                if options.model[1:]:
                    say(f"{reference}: {problem}")
    if options.json and pulled:
        print_json(pulled[0] | {"models": pulled})
    if problems and options.model[1:]:
        raise Problem(f"{len(problems)} of {len(options.model)} models did not arrive.", "Each has its reason above.")
    if problems:
        raise problems[0]


def _pull(reference: str, options: argparse.Namespace, job: Job, line: ProgressLine) -> dict[str, object]:
    described, client = described_situation(options), Client(engine=options.engine)
    model = model_of(reference, options, client.home, job)
    variant, warnings = model.variants[0], list[str]()
    if model.variants[1:]:
        client = client if described else client_for(options, job)
        chosen = recommend(model, described or client.planner.situation(goal_of(options))).best
        variant, warnings = chosen.variant, list(chosen.warnings)
    line.clear()
    say_notes(model)
    say(f"{model.name}: {variant.quant}, {size_text(variant.size)}{', already here' if variant.path else ''}")
    for warning in warnings:
        say(f"Warning: {warning}")
    if options.goal == Purpose.AGENT:
        client = client if described else client_for(options, job)
        say_first_prompt(replace(model, variants=(variant,)), described or client.planner.situation(goal_of(options)))
    model, variant = client.planner.obtain(model, variant, options.vision, job)
    if model.side_head and not model.side_head.path:
        client = client if described else client_for(options, job)
        situation = described or client.planner.situation(goal_of(options))
        client.planner.with_head_file(choose_quant(replace(model, variants=(variant,)), situation)[0], job)
    line.clear()
    if not options.json:
        print(printable(str(variant.path)), flush=True)
    return {"model": reference, "quant": variant.quant, "file": str(variant.path), "size_mib": mib(variant.size)}
