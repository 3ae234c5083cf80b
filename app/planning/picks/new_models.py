"""Finds popular new models that the catalog lacks, and plans them from their headers. None has a rating."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import rate_text, size_text
from elbowroom.app.models.catalog import catalog
from elbowroom.app.models.families import is_known
from elbowroom.app.models.opening import open_model
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.picks.shortlist import Entry
from elbowroom.app.planning.plan import SLOW_WRITING, Plan
from elbowroom.app.planning.search.catalog_filter import unpinned, weights_budget
from elbowroom.app.planning.search.quant_choice import choose_quant
from elbowroom.app.store.home import Home

if TYPE_CHECKING:
    from elbowroom.app.models.hub.search import Trending

# Each try costs a few headers of several megabytes.
_MOST_SHOWN, _MOST_TRIED, _QUANTS_TRIED = 6, 16, 2
_SMALLER = 0.85  # of a quant that did not fit: the next one must be, to stand a chance
_PACKAGING = re.compile(r"[-_.](gguf|mtp|i1|imatrix)(?![a-z0-9])")


@dataclass(frozen=True)
class NewModel:
    source: "Trending"
    entry: Entry


@dataclass(frozen=True)
class LeftOut:
    reference: str
    why: str


@dataclass(frozen=True)
class NewModels:
    models: tuple[NewModel, ...] = ()
    left_out: tuple[LeftOut, ...] = ()
    problem: Problem | None = None  # what ended the search early, such as having no connection


def new_models(
    situation: Situation, home: Home, job: Job, on_more: Callable[[NewModels], None] = lambda so_far: None
) -> NewModels:
    """List the most popular first. A Hub out of reach is part of the result, since all else works without it."""
    from elbowroom.app.models.hub.refusals import Unreachable

    found = NewModels()
    job.report("Asking Hugging Face what is new")
    try:
        candidates = list(_not_in_catalog())[:_MOST_TRIED]
    except Problem as problem:
        return NewModels(problem=problem)
    for source in candidates:
        if len(found.models) == _MOST_SHOWN:
            break
        repo = source.listing.repo
        job.report(f"Reading {repo}")
        try:
            plan = _plan(repo, unpinned(situation), home, job)
        except Unreachable as problem:
            return replace(found, problem=problem)
        except Problem as problem:
            found = replace(found, left_out=(*found.left_out, LeftOut(repo, problem.what)))
        else:
            model = NewModel(source, Entry(_about(source, plan), plan, unrated=True))
            found = replace(found, models=(*found.models, model))
        on_more(found)
    return found


def replan_new_models(found: NewModels, situation: Situation) -> NewModels:
    """Plan from the headers that were read, so that a change in free memory does not ask the Hub again."""
    plans = (choose_quant(each.entry.plan.model, unpinned(situation))[0] for each in found.models)
    models = (NewModel(old.source, replace(old.entry, plan=new)) for old, new in zip(found.models, plans, strict=True))
    return replace(found, models=tuple(models))


def _not_in_catalog() -> Iterator["Trending"]:
    """Yield one repository for each model, though several publishers quantize it."""
    from elbowroom.app.models.hub.search import trending

    seen = {_model_name(listing.reference) for listing in catalog()}
    for source in trending():
        if (name := _model_name(source.listing.repo)) not in seen:
            seen.add(name)
            yield source


def _model_name(repo: str) -> str:
    """Some publishers put the maker in front, as in Qwen_Qwen3.5-9B-GGUF."""
    name = _PACKAGING.sub("", repo.partition("/")[2].lower())
    return re.sub(r"^[a-z-]+_(?=[a-z].*-)", "", name)


def _plan(repo: str, situation: Situation, home: Home, job: Job) -> Plan:
    """Plan a likely quant that runs at a readable pace, or raise a Problem that says why there is none."""
    from elbowroom.app.models.hub.search import likely_quants, quant_sizes

    if not (sizes := quant_sizes(repo)):
        raise Problem("None of its files is named as a quant.", "Open the repository to see what it holds.")
    why, limit = f"It is too large for the memory that is free: {size_text(min(sizes.values()))} or more.", None
    for _ in range(_QUANTS_TRIED):
        job.check()
        if not (quants := likely_quants(sizes, limit or weights_budget(situation))):
            break
        model = replace(open_model(f"{repo}:{quants[0]}", home, job), reference=repo)
        if (plan := choose_quant(model, situation)[0]).role is not ModelRole.CHAT:
            raise Problem(f"It is {plan.role.noun}.", "Choose a chat model.")
        if plan.fits and plan.speed.decode.value >= SLOW_WRITING:
            return plan
        pace = f"writes about {rate_text(plan.speed.decode.value)} tokens/s"
        why = f"At {plan.variant.quant} it {pace if plan.fits else 'does not fit in the memory that is free'}."
        limit = int(_SMALLER * sizes[quants[0]])
    raise Problem(why, "Choose a smaller model.")


def _about(source: "Trending", plan: Plan) -> str:
    facts = [f"Published {source.created.day} {source.created:%b}", source.listing.about]
    if not is_known(plan.variant.shape.architecture):
        facts.insert(0, "May need a newer llama.cpp")
    return " · ".join(filter(None, facts))
