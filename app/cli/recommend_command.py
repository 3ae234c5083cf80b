"""Implements `elbowroom recommend`, which picks models for this computer."""

import argparse

from elbowroom.app.cli.plan_commands import situation_of, suggest_measuring
from elbowroom.app.cli.terminal import ProgressLine, console, print_json, say
from elbowroom.app.client import Client
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.text import printable
from elbowroom.app.common.units import mib, size_text
from elbowroom.app.diagnosis.plan_json import Json, plan_to_json
from elbowroom.app.engine.export import line_to_type
from elbowroom.app.models.catalog import HelperListing, helper_listings
from elbowroom.app.planning.inputs.goal import Goal
from elbowroom.app.planning.picks.also import also_worth_trying
from elbowroom.app.planning.picks.from_hub import AvailablePicks, available_picks
from elbowroom.app.planning.picks.new_models import NewModel, NewModels, new_models
from elbowroom.app.planning.picks.overview import Offers, Overview, overview_of, with_own_copies
from elbowroom.app.planning.picks.picks import Pick, picks
from elbowroom.app.planning.picks.shortlist import Entry, quick_try, update_needed
from elbowroom.app.planning.plan import SpeedSource
from elbowroom.app.store.home import Home

_APPROXIMATE = "Figures are approximate. `elbowroom plan MODEL` reads a model's real header."
_UPDATE = "elbowroom engines --install"
_UNRATED = "Popular and recent, and planned from their headers. Elbowroom has no scores for them."


def recommend_command(options: argparse.Namespace) -> None:
    with ProgressLine() as line:
        job = Job(line.show)
        situation = situation_of(options, job)
        found = AvailablePicks(picks(situation)) if options.machine else available_picks(situation, job)
        also = also_worth_trying(situation, found.picks, found.gone)
        local = [] if options.machine else Client(Home.default()).library.local_entries(situation, job)
        offers = with_own_copies(Offers(found.picks, also, quick_try(situation)), local)
        overview = overview_of(offers, local)
        new = new_models(situation, Home.default(), job) if options.new else None
    notes = [*found.notes, *([f"New models could not be listed. {new.problem}"] if new and new.problem else [])]
    for note in (*situation.machine.notes, *notes):
        say(f"Note: {note}")
    if options.json:
        print_json(
            {
                "goal": situation.goal.purpose,
                "prefer": situation.goal.preference,
                "verdict": {"summary": overview.summary, "reference": overview.entry.reference},
                "picks": [_pick_to_json(pick) for pick in found.picks],
                "also": [_entry_to_json(entry) for entry in also],
                "quick_try": _entry_to_json(offers.quick),
                "helpers": [_helper_to_json(each) for each in helper_listings()],
                "gone": list(found.gone),
                "notes": notes,
                **({"new": _new_to_json(new)} if new else {}),
            }
        )
        return
    flags = _goal_flags(options)
    if local:
        _print_overview(overview, flags)
    _print_picks(found.picks, flags)
    for entry in also:
        heading = "New and popular" if entry.new else "Also worth a try"
        _print_entry(f"{heading}: {entry.plan.model.name}", entry, f"{entry.about}.", flags)
    source = SpeedSource.of_all(pick.entry.plan for pick in found.picks)
    console().print(f"Speeds are predicted from {source.words}. {_APPROXIMATE}")
    if new:
        _print_new(new, flags)
    _print_helpers()
    suggest_measuring(situation)


def _entry_to_json(entry: Entry) -> Json:
    plan = plan_to_json(entry.plan)
    return {
        "name": entry.plan.model.name,
        "model": entry.plan.model.reference,
        "reference": entry.reference,
        "about": entry.about,
        "licence": entry.licence,
        "approximate": entry.approximate,
        "unrated": entry.unrated,
        "new": entry.new,
        "least_build": entry.least_build,
        "engine_update": f"{update_needed([entry])} Run `{_UPDATE}`." if entry.needs_update else None,
        "size_mib": mib(entry.plan.variant.size),
        "all_on_gpu": entry.plan.all_on_gpu,
        **{key: plan[key] for key in ("quant", "fits", "layers", "quality", "settings", "memory", "speed")},
    }


def _pick_to_json(pick: Pick) -> Json:
    scores = {"ability": round(pick.ability, 1), "scores": pick.listing.scores, "source": pick.listing.score_source}
    heading = {"pick": pick.title.lower(), "preferred": pick.preferred, "why": pick.why}
    return heading | _entry_to_json(pick.entry) | {"rating": scores}


def _helper_to_json(listing: HelperListing) -> Json:
    facts = {"role": listing.role, "name": listing.name, "model": listing.repo, "quant": listing.quant}
    return facts | {"about": listing.about, "size_mib": mib(listing.size)}


def _new_to_json(new: NewModels) -> Json:
    return {
        "models": [_new_model_to_json(each) for each in new.models],
        "left_out": [{"model": each.reference, "why": each.why} for each in new.left_out],
        "problem": str(new.problem) if new.problem else None,
    }


def _new_model_to_json(new: NewModel) -> Json:
    return _entry_to_json(new.entry) | {"downloads": new.source.listing.downloads, "created": str(new.source.created)}


def _goal_flags(options: argparse.Namespace) -> list[str]:
    """Return the flags that `run` needs in order to arrive at the same plan."""
    usual = Goal()
    flags = {
        "--goal": None if options.goal == usual.purpose else options.goal,
        "--prefer": None if options.prefer == usual.preference else options.prefer,
        "--reserve": options.reserve,
        "--max-vram": options.max_vram,
    }
    return [str(word) for flag, value in flags.items() if value is not None for word in (flag, value)]


def _print_overview(overview: Overview, flags: list[str]) -> None:
    out = console()
    out.print(printable(overview.headline), style="bold")
    if overview.detail:
        out.print(printable(overview.detail))
    _print_command(overview.entry, flags)


def _print_picks(chosen: list[Pick], flags: list[str]) -> None:
    for pick in chosen:
        mark = " (recommended)" if pick.preferred and pick.entry.plan.fits else ""
        _print_entry(f"{pick.title}{mark}: {pick.entry.plan.model.name}", pick.entry, pick.why, flags)


def _print_helpers() -> None:
    out = console()
    out.print("\nFor other programs", style="bold")
    for each in helper_listings():
        out.print(f"  {each.role.capitalize()}, about {size_text(each.size)}: {each.about}")
        out.print(f"  elbowroom pull {each.repo}", style="cyan", soft_wrap=True)


def _print_new(new: NewModels, flags: list[str]) -> None:
    out = console()
    if not new.models and not new.left_out and new.problem:
        return  # the note has said why
    out.print("\nNew on Hugging Face", style="bold underline")
    out.print(f"{_UNRATED if new.models else 'None of the new models that are popular runs well here.'}\n")
    for each in new.models:
        _print_entry(each.entry.plan.model.reference, each.entry, each.entry.about, flags)
    for left in new.left_out:
        out.print(printable(f"Left out: {left.reference}. {left.why}"), style="dim")


def _print_entry(heading: str, entry: Entry, remark: str, flags: list[str]) -> None:
    from rich.padding import Padding

    out, size = console(), f"about {entry.size}" if entry.approximate else entry.size
    out.print(printable(heading), style="bold")
    facts = (entry.plan.variant.quant, size, entry.fit[0], entry.licence, "Unrated" if entry.unrated else None)
    speeds = f"Writes {entry.speed}, and reads a prompt at {entry.reading_speed}."
    for text in filter(None, (" · ".join(filter(None, facts)), speeds, remark, update_needed([entry]))):
        out.print(Padding(printable(text), (0, 0, 0, 2), expand=False))
    if entry.needs_update:
        out.print(f"  {_UPDATE}", style="cyan", soft_wrap=True)
    _print_command(entry, flags)


def _print_command(entry: Entry, flags: list[str]) -> None:
    command = line_to_type(["elbowroom", "run", entry.reference, *flags])
    console().print(printable(f"  {command}\n"), style="cyan", soft_wrap=True)
