"""Implements `elbowroom models`, which lists and deletes the models on this computer."""

import argparse
import os
import shlex
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from elbowroom.app.cli.arguments import goal_of
from elbowroom.app.cli.plan_commands import described_situation
from elbowroom.app.cli.terminal import ProgressLine, console, print_json, say
from elbowroom.app.client import Client
from elbowroom.app.common.errors import Missing, Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.text import one_line, printable
from elbowroom.app.common.units import mib, size_text
from elbowroom.app.models.library.deleting import Deletion
from elbowroom.app.models.model import writes_nothing
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.profiles.local_model import HEADINGS, LocalModel, named, total_text

_FIGURES = ("Tokens/s", "Size")
# After a repository's name, this selects its unfinished downloads and not its whole models.
_UNFINISHED = ":unfinished"


def models_command(options: argparse.Namespace) -> None:
    client = Client(engine=options.engine)
    if options.remove_folder:
        client.library.remove_folder(options.remove_folder.expanduser())
    if options.add_folder:
        client.library.add_folder(options.add_folder.expanduser())
    if options.download_folder is not None:
        _choose_download_folder(options.download_folder, client)
    if options.delete is not None:
        _delete(options, client)
        return
    with ProgressLine() as line:
        job = Job(line.show)
        survey = client.library.survey(job)
        situation = described_situation(options)
        if survey.local_models:
            survey.fill(situation or _situation_here(options, client, job), job)
    for note in survey.notes:
        say(f"Note: {note}")
    unfinished = client.library.unfinished()
    for each in unfinished:
        say(
            f"Note: an unfinished download of {each.name} takes {size_text(each.freed)}. Start that model to carry on, "
            f"or run `elbowroom models --delete {each.name}{_UNFINISHED}`."
        )
    drive = client.library.download_folders().drive()
    if options.json:
        folders = list(client.settings.load().model_folders)
        listed = {"models": list(map(_to_json, survey.local_models)), "folders": folders, "notes": list(survey.notes)}
        disk = {"download_folder": str(drive.folder), "free_mib": None if drive.free is None else mib(drive.free)}
        left = [{"repo": each.name, "size_mib": mib(each.freed)} for each in unfinished]
        print_json(listed | disk | {"unfinished": left})
        return
    if survey.local_models:
        _print(survey.local_models)
    else:
        print("No models were found. Run `elbowroom recommend` to choose one, or add a folder with --add-folder.")
    say(f"Downloads go to {drive.folder}. {drive.headline}.")


def _choose_download_folder(typed: str, client: Client) -> None:
    if not typed.strip():
        raise Problem("--download-folder was given no folder.", "Name one, or give default for the Hugging Face cache.")
    folder = None if typed == "default" else Path(os.path.expanduser(typed))  # noqa: PTH111 - pathlib raises on ~unknown
    if lack := client.library.download_folders().choose(folder):
        say(f"Note: {lack}")


def _situation_here(options: argparse.Namespace, client: Client, job: Job) -> Situation:
    if not client.engines.find(job):
        say("Note: llama.cpp is not installed yet, so these figures assume an official build and see only NVIDIA GPUs.")
    return client.planner.situation(goal_of(options))


def _print(local_models: list[LocalModel]) -> None:
    from rich.table import Table

    table, out = Table(box=None, pad_edge=False), console()
    for index, heading in enumerate(HEADINGS):
        table.add_column(
            heading, justify="right" if heading in _FIGURES else "left", no_wrap=index > 0, overflow="fold"
        )
    for local_model in local_models:
        table.add_row(*map(printable, local_model.cells()))
    if not out.is_terminal:
        out.width = 1000  # Each model stays on one line, for grep.
    out.print(table)
    print(f"\n{total_text(local_models)}. Speeds are predicted, for writing. Add --json for each file's path.")
    for problem in filter(None, (local_model.problem for local_model in local_models)):
        print(one_line(str(problem), 600))


def _to_json(local_model: LocalModel) -> dict[str, Any]:
    """Describe a model as JSON. Scripts rely on these keys: add to them, and never rename one."""
    found, plan, start = local_model.found, local_model.plan, local_model.start
    problem = local_model.problem or (local_model.role and writes_nothing(found.name, local_model.role))
    return {
        "name": found.name,
        "role": local_model.role,
        "file": str(found.path),
        "links": list(map(str, found.links)),
        "shards": len(found.stamp),
        "source": found.source,
        "quant": local_model.quant,
        "label": local_model.label,
        "size_mib": mib(found.size),
        "disk_mib": mib(local_model.size_on_disk),
        "deletable": local_model.ours,
        "abilities": local_model.abilities,
        "loadable": local_model.can_chat,
        "problem": problem and str(problem),
        "fit": local_model.fit[0],
        "fits": plan and plan.fits,
        "n_gpu_layers": plan and plan.gpu_layers,
        "prefill_tps": plan and round(plan.speed.prefill.value, 2),
        "decode_tps": round(plan.speed.decode.value, 2) if plan and plan.role.writes else None,
        "last_used": start and datetime.fromtimestamp(start.time, UTC).isoformat(timespec="seconds"),
        "remembered_args": start
        and ["--goal", start.goal.purpose, "--prefer", start.goal.preference, *shlex.split(" ".join(start.flags))],
    }


def _delete(options: argparse.Namespace, client: Client) -> None:
    library = client.library
    try:
        local_model = named(options.delete, library.survey(Job()).local_models)
    except Missing:
        repository = options.delete.strip().removesuffix(_UNFINISHED)
        if not (left := [each for each in library.unfinished() if each.name.casefold() == repository.casefold()]):
            raise
        _confirm(name := f"the unfinished download of {left[0].name}", left, options)
        done = library.discard_unfinished(repository)
    else:
        _confirm(name := local_model.found.name, [library.prepare_deletion(local_model)], options)
        done = [library.delete(local_model)]
    freed = sum(each.freed for each in done)
    if options.json:
        print_json({"deleted": [str(file) for each in done for file in each.files], "freed_mib": mib(freed)})
    else:
        print(printable(f"Deleted {name}, which freed {size_text(freed)}."))


def _confirm(name: str, deletions: list[Deletion], options: argparse.Namespace) -> None:
    if options.yes:
        return
    consequence = " ".join(each.consequence for each in deletions)
    if not sys.stdin.isatty():
        raise Problem(f"Deleting {name} needs confirming. {consequence}", "Add --yes.")
    say("\n".join((*(str(file) for each in deletions for file in each.files), consequence, f"Delete {name}? [y/N]")))
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise Problem("Nothing was deleted.", "Answer y to delete it.")
