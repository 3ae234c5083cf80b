"""Works out a comparison before it starts: which files it runs, what it downloads, and how long it should take."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from elbowroom.app.batch.maker import fingerprint
from elbowroom.app.batch.prompts import Prompt
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import GB, count_text, duration_text, rate_text, size_text
from elbowroom.app.comparing.comparison import FEWEST_MODELS, MOST_MODELS, ComparisonRecord, Entrant, ModelComparison
from elbowroom.app.comparing.prompts import keyed, require_few, size_of
from elbowroom.app.models.library.download_folders import ANOTHER_DRIVE, DownloadFolders
from elbowroom.app.models.library.fetched import Fetched
from elbowroom.app.models.model import Import, Model
from elbowroom.app.models.opening import open_model
from elbowroom.app.models.reference import parse_reference
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.picks.shortlist import Entry
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.request import LoadRequest
from elbowroom.app.planning.search.quant_choice import choose_quant, plan_each
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.app.profiles.local_model import LocalModel, repository_of
from elbowroom.app.store.home import Home

# These are assumed, since no model's tokenizer or disk has been tried yet.
_BYTES_A_TOKEN, _FEWEST_BYTES_A_TOKEN, _TEMPLATE_TOKENS = 4, 3, 32
_START_SECONDS, _DISK_RATE = 4.0, 0.5 * GB
_CONTEXT_STEP = 1024


@dataclass(frozen=True)
class Proposal:
    comparison: ModelComparison
    plans: tuple[Plan, ...]  # for each entrant
    seconds: tuple[float, ...]  # This is each entrant's predicted time for the answers that it still owes.
    longest_seconds: float  # This is the whole time, if every answer reaches its limit.
    download: int
    needed_space: int  # This also counts the files that are converted.
    free_space: int | None  # This is None where no space is needed.

    @property
    def time_text(self) -> str:
        usual = max(sum(self.seconds), 1)
        after = ", after the download" if self.download else ""
        longest = f" It may take {duration_text(self.longest_seconds)} if every answer runs to its limit."
        return f"Predicted time: about {duration_text(usual)}{after}.{longest * (self.longest_seconds > 1.5 * usual)}"

    @property
    def download_text(self) -> str:
        if self.free_space is None:
            return "Nothing to download."
        what = f"{size_text(self.download)} to download" if self.download else "Nothing to download"
        if self.needed_space > self.download:
            what += f", and {size_text(self.needed_space - self.download)} to convert"
        return f"{what}. The disk has {size_text(self.free_space)} free."

    @property
    def warnings(self) -> list[str]:
        found = []
        if self.free_space is not None and self.needed_space > self.free_space:
            lack = size_text(self.needed_space - self.free_space)
            found.append(f"A model will fail for lack of space. Free {lack} on the disk, or {ANOTHER_DRIVE}.")
        for entrant, plan in zip(self.comparison.entrants, self.plans, strict=True):
            too_long = sum(_tokens(each) > plan.context_per_request for each in self.comparison.asked)
            if not plan.fits:
                found.append(f"{entrant.label} is too large for the memory that is free, and may fail or crawl.")
            elif too_long:
                context = f"{entrant.label}, which holds {plan.context_per_request:,} tokens here"
                found.append(f"{count_text(too_long, 'prompt')} may be too long for {context}.")
        if len({_file_of(each) for each in self.plans}) < len(self.plans):
            found.append("The same file is given twice. Choose another quant for one, as in owner/repo:Q8_0.")
        return found


def outlook(plan: Plan) -> str:
    """Say in one line how a model would run, and whether it is here."""
    variant, speed = plan.variant, f"about {rate_text(plan.speed.decode.value)} tokens/s"
    absent = "once converted" if isinstance(variant.origin, Import) else "to download"
    here = "on this computer" if variant.path else absent
    size = plan.download_size if here == "to download" else variant.size
    return " · ".join((Entry("", plan).fit[0], *[speed] * plan.fits, f"{size_text(size)} {here}"))


def propose(
    plans: Sequence[Plan],
    prompts: Sequence[Prompt],
    limit: int | None,
    home: Home,
    name: str = "",
    so_far: ComparisonRecord | None = None,
) -> Proposal:
    """`name` is the id to store it under, and `so_far` is an earlier run of that id, whose answers are kept."""
    if not FEWEST_MODELS <= len(plans) <= MOST_MODELS:
        raise Problem(f"A comparison takes two to four models, and these are {len(plans)}.", "Choose so many.")
    require_few(prompts)
    plans = tuple(_with_context_for(prompts, limit, each) for each in plans)
    entrants = tuple(
        Entrant(_request(plan), label, plan.variant.path) for plan, label in zip(plans, _labels(plans), strict=True)
    )
    comparison = ModelComparison(entrants, keyed(prompts), limit)
    earlier = so_far.comparison if so_far else comparison
    comparison = replace(comparison, id=name or comparison.id, made=earlier.made, seed=earlier.seed)
    owed = [_owed(comparison, number, plan, so_far) for number, plan in enumerate(plans)]
    usual, longest = (
        tuple(_seconds(plan, left, limit, to_limit) for plan, left in zip(plans, owed, strict=True))
        for to_limit in (False, True)
    )
    return Proposal(comparison, plans, usual, sum(longest), *_space(plans, home))


def job_id(typed: Sequence[str], models: Sequence[Model], source: Path, situation: Situation, limit: int | None) -> str:
    """Return the id that the same command gets again. Other models, options or files of prompts get another."""
    goal, quants = situation.goal, [parse_reference(each).quant for each in typed]
    projectors = (
        [fingerprint(path) for each in models if (own := each.projector) and not own.remote and (path := own.path)]
        if goal.vision
        else []
    )
    # Settings that are not set do not count, so that a later release with more of them finds the same comparison.
    every = vars(goal) | vars(goal.pins) | {"pins": None}
    settings = {name: str(value) for name, value in every.items() if value is not None}
    job = repr(([each.reference for each in models], quants, projectors, str(source.absolute()), settings, limit))
    return hashlib.sha256(job.encode(errors="replace")).hexdigest()[:16]


def plan_for(model: Model, situation: Situation, earlier: Entrant | None = None) -> Plan:
    """Plan the quant that suits this computer. A comparison that carries on stays with the one that it began with."""
    with suppress(Problem):  # That quant has gone, so its answers are made again.
        if earlier and (variant := earlier.request.variant_in(model)):
            return plan_variant(model, variant, situation)
    return choose_quant(model, situation)[0]


def quants_of(
    reference: str, name: str, situation: Situation, library: Sequence[LocalModel], home: Home, job: Job
) -> tuple[Plan, list[Plan]]:
    """Return the plan that suits this computer best, and the plans for all of a model's quants.

    A file's other quants are its namesakes in the library.
    """
    model = open_model(reference, home, job).writing()
    best, plans = choose_quant(model := replace(model, name=name or model.name), situation)
    found = list(plans)
    for other in (each for each in library if each.found.name == model.name and Path(model.reference).is_file()):
        with suppress(Problem):
            namesake = replace(open_model(str(other.found.path), home, job).writing(), name=model.name)
            found += _without(plan_each(namesake, situation), found)
    return best, found


def published_quants(plan: Plan, known: Sequence[Plan], home: Home, job: Job) -> list[Plan]:
    """Return the other quants of the repository that a file was downloaded or converted from, if it can be reached."""
    if not (path := plan.variant.path) or not Path(plan.model.reference).is_file():
        return []
    if repository := next(filter(None, map(repository_of, (path, *Fetched(home).sources_of(path)))), None):
        with suppress(Problem):
            model = replace(open_model(repository, home, job).writing(), name=plan.model.name)
            return _without(plan_each(model, plan.situation), known)
    return []


def _without(plans: Iterable[Plan], others: Sequence[Plan]) -> list[Plan]:
    files = set(map(_file_of, others))
    return [each for each in plans if _file_of(each) not in files]


def first_unused(wanted: Plan, plans: Sequence[Plan], used: Sequence[Plan]) -> Plan | None:
    """Return `wanted`, or if that is compared already the nearest other quant. One that is on disk comes first."""

    def distance(plan: Plan) -> tuple[bool, bool, bool, int]:
        return plan is not wanted, not plan.fits, not plan.variant.path, abs(plan.variant.size - wanted.variant.size)

    return min(_without((wanted, *plans), used), key=distance, default=None)


def _request(plan: Plan) -> LoadRequest:
    return replace(LoadRequest.of(plan), machine=plan.situation.machine if plan.situation.traits.described else None)


def _file_of(plan: Plan) -> object:
    return plan.variant.path.resolve() if plan.variant.path else plan.variant.origin


def _labels(plans: Sequence[Plan]) -> list[str]:
    """Name each model and quant. Namesakes are told apart by where they are from, or else by their number."""
    names = [f"{each.model.name} {each.variant.quant}" for each in plans]
    places = [Path(each.model.reference).parent.name for each in plans]
    places = [repository_of(Path(each.model.reference)) or place for each, place in zip(plans, places, strict=True)]
    alike, same_place = Counter(names), Counter(zip(names, places, strict=True))
    return [
        name if alike[name] == 1 else f"{name} ({place if same_place[name, place] == 1 else number})"
        for number, (name, place) in enumerate(zip(names, places, strict=True), 1)
    ]


def _tokens(prompt: Prompt, bytes_a_token: int = _BYTES_A_TOKEN) -> int:
    return size_of(prompt) // bytes_a_token + _TEMPLATE_TOKENS


def _with_context_for(prompts: Sequence[Prompt], limit: int | None, plan: Plan) -> Plan:
    """Lengthen the context for the longest prompt that the model can hold, unless the user has fixed it."""
    trained, situation = plan.variant.shape.trained_context, plan.situation
    held = (each for each in prompts if _tokens(each) < trained)
    needs = (_tokens(each, _FEWEST_BYTES_A_TOKEN) + (limit_of(each, limit) or 0) for each in held)
    need = min(-(-max(needs, default=0) // _CONTEXT_STEP) * _CONTEXT_STEP, trained)
    if situation.goal.pins.ctx_size is not None or need <= plan.context_per_request:
        return plan
    longer = plan_variant(plan.model, plan.variant, situation.with_pins(ctx_size=need * plan.settings.context.slots))
    return longer if longer.fits else plan


def limit_of(prompt: Prompt, limit: int | None) -> int | None:
    """Return the most tokens of this prompt's answer. Its own limit comes before the comparison's."""
    own = ((prompt.request or {}).get(key) for key in ("n_predict", "max_completion_tokens", "max_tokens"))
    tokens = next((int(each) for each in own if each is not None), limit)
    return tokens if tokens and tokens > 0 else None


def _owed(comparison: ModelComparison, entrant: int, plan: Plan, so_far: ComparisonRecord | None) -> list[Prompt]:
    records = so_far.answers[entrant] if so_far else {}
    kept = {key for key, each in records.items() if each.get("made_by", {}).get("size") == plan.variant.size}
    return [each for each in comparison.asked if each.key not in kept]


def _seconds(plan: Plan, prompts: Sequence[Prompt], limit: int | None, to_limit: bool) -> float:
    """Predict the time to load a model and to answer. A model that thinks is taken to write three times as much."""
    total = _START_SECONDS + plan.variant.size / _DISK_RATE if prompts else 0.0
    usual = plan.situation.goal.turn.answer * (3 if plan.variant.shape.thinks else 1)
    for prompt in prompts:
        if (left := plan.context_per_request - (read := _tokens(prompt))) > 0:
            written = min(limit_of(prompt, limit) or left, left if to_limit else min(usual, left))
            total += plan.prompt_time_at(read, 0).total + written * plan.token_time_at(read + written / 2).total
    return total


def _space(plans: Sequence[Plan], home: Home) -> tuple[int, int, int | None]:
    """Return the bytes to download, all the bytes that are needed, and those that are free where they go."""
    absent = [each for each in plans if not each.variant.path and each.variant.origin]
    files = {file for each in plans for file in each.files_to_fetch}  # Two quants may share some.
    converted = sum(each.variant.size for each in absent if isinstance(each.variant.origin, Import))
    download = 0
    if files:
        from elbowroom.app.models.hub.download import stored_path  # The Hub's library is slow to import.

        download = sum(each.size for each in files if not stored_path([each], home))
    if not download and not converted:
        return 0, 0, None
    if fault := (folders := DownloadFolders(home)).fault:
        raise fault
    return download, download + converted, folders.free_space()
