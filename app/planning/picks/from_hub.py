"""Checks picks and search results against the files that the Hub really has."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace

from elbowroom.app.common.errors import Missing, Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.models.opening import open_model
from elbowroom.app.planning.inputs.goal import Pins
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.picks.picks import Pick, picks
from elbowroom.app.planning.picks.shortlist import Entry
from elbowroom.app.planning.search.quant_choice import choose_quant
from elbowroom.app.store.home import Home

_PREVIEWED = 5  # each costs a header of several megabytes

_SECONDS = 3  # the picks are worth showing unchecked


@dataclass(frozen=True)
class SearchResult:
    reference: str
    about: str
    entry: Entry | None = None  # once its header has been read


def search_hub(words: str) -> list[SearchResult]:
    from elbowroom.app.models.hub.search import search

    return [SearchResult(listing.repo, listing.about) for listing in search(words)]


def with_previews(
    results: Sequence[SearchResult],
    situation: Situation,
    home: Home,
    job: Job,
    on_more: Callable[[list[SearchResult]], None],
) -> list[SearchResult]:
    """Plan the first few results, at the quant that nearly every repository has."""
    previewed, situation = list(results), replace(situation, goal=replace(situation.goal, pins=Pins()))
    for index, result in enumerate(results[:_PREVIEWED]):
        on_more(list(previewed))
        with suppress(Problem):
            plan = choose_quant(open_model(f"{result.reference}:Q4_K_M", home, job).writing(), situation)[0]
            previewed[index] = replace(result, entry=Entry(result.about, plan))
    return previewed


@dataclass(frozen=True)
class AvailablePicks:
    picks: list[Pick]
    gone: tuple[str, ...] = ()  # references
    notes: tuple[str, ...] = ()
    none_served: bool = False


def available_picks(situation: Situation, job: Job) -> AvailablePicks:
    """A repository that has gone is reported, and the next pick takes its place."""
    first = chosen = picks(situation)
    answers: dict[str, Problem | None] = {}
    gone: dict[str, str] = {}
    job.report("Checking that these models are still on offer")
    while unasked := [name for pick in chosen if (name := pick.entry.plan.model.reference) not in answers]:
        job.check()
        with ThreadPoolExecutor(len(unasked)) as pool:
            answers |= zip(unasked, pool.map(_problem_with, unasked), strict=True)
        missing = {name: problem.what for name in unasked if isinstance(problem := answers[name], Missing)}
        if not missing:
            break
        gone |= missing
        # Three repositories do not vanish together: this mirror or network carries few, or none.
        if len(gone) == len(answers) >= 3 or not (chosen := picks(situation, gone)):
            note = f"{next(iter(gone.values()))} Nor could the other picks be had from there, so they may not download."
            return AvailablePicks(first, notes=(note,), none_served=True)
    notes = [f"{what} The next best is offered instead." for what in gone.values()]
    others = (problem for problem in answers.values() if problem and not isinstance(problem, Missing))
    if problem := next(others, None):
        notes.append(f"Not every pick could be checked. {problem}")
    return AvailablePicks(chosen, tuple(gone), tuple(notes))


def _problem_with(reference: str) -> Problem | None:
    from elbowroom.app.models.hub.client import get_json

    try:
        get_json(f"/api/models/{reference}", reference, seconds=_SECONDS)
    except Problem as problem:
        return problem
    return None
