"""Opens a Hub repository as a Model, without downloading its weights."""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from elbowroom.app.common.errors import Missing, Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.models import local
from elbowroom.app.models.derive_shape import derive_shape, derive_side_head
from elbowroom.app.models.families import family_of
from elbowroom.app.models.file_names import (
    file_sets,
    head_names,
    is_side_file,
    model_file_sets,
    quant_in_name,
    shard_names,
    title_of_repository,
)
from elbowroom.app.models.hub import cache
from elbowroom.app.models.hub.client import hub_patience, list_files
from elbowroom.app.models.hub.download import download, stored_path
from elbowroom.app.models.hub.refusals import Gated, Unreachable
from elbowroom.app.models.hub.remote_header import remote_header
from elbowroom.app.models.hub.search import quantizations_of
from elbowroom.app.models.importing import offer
from elbowroom.app.models.labels import FileChoice, labels_of, may_mean
from elbowroom.app.models.library.places import matching
from elbowroom.app.models.model import Download, HubFile, Model, NoGguf, Projector, SideHead, Twin, Variant
from elbowroom.app.models.reference import HubReference
from elbowroom.app.models.variants import model_of, projector_names, projector_of, variant_of
from elbowroom.app.store.home import Home

_MOST_HEADERS = 4

_HEADERS_AT_ONCE = 6
_ASKING = "Asking Hugging Face what is on offer"


def side_head(model: Model, files: dict[str, HubFile], home: Home, job: Job) -> SideHead | None:
    """Choose a prediction head that is on this computer, or else the smallest."""
    paths = {files[name]: stored_path([files[name]], home) for name in head_names(files)}
    for file in sorted(paths, key=lambda file: (not paths[file], file.size))[:_MOST_HEADERS]:
        with suppress(Problem):
            if head := derive_side_head(remote_header(file, home, job), file.name, model.variants[0].shape):
                return SideHead(head, paths[file], file)
    return None


def twin_of(repo: str, model: Model, home: Home, job: Job) -> Twin | None:
    """Publishers put the head into a second repository, named as the first with -MTP-GGUF at its end."""
    shape, twin = model.variants[0].shape, re.sub(r"-GGUF$", "-MTP-GGUF", repo, flags=re.IGNORECASE)
    if twin == repo or "-MTP-" in repo.upper() or not family_of(shape.architecture).guesses:
        return None
    with suppress(Problem):  # it is only an offer
        files = {file.name: file for file in list_files(twin, "main")}
        sets = [names for names in model_file_sets(files) if all(name in files for name in names)]
        for names in sorted(sets, key=lambda names: "Q4" not in (quant_in_name(names[0]) or ""))[:1]:
            other = derive_shape([remote_header(files[name], home, job) for name in names], names[0])
            if other.head and (other.architecture, other.parameters) == (shape.architecture, shape.parameters):
                return Twin(twin, other.head)
    return None


def open_repository(reference: HubReference, home: Home, job: Job, on_partial: Callable[[Model], None]) -> Model:
    job.report(_ASKING)
    try:
        return _open_online(reference, home, job, on_partial)
    except (Unreachable, Missing) as problem:
        if model := _open_cached(reference, home, job):
            if isinstance(problem, Missing):
                return replace(model, notes=(f"Only what is on this computer is offered. {problem}",))
            return replace(model, notes=("Hugging Face is out of reach, so only what is on this computer is offered.",))
        raise


def open_for_download(reference: HubReference, quant: str | None, home: Home, job: Job) -> Model:
    """Wait out an outage, unless `quant`, or with none named any quant, is on this computer already."""

    def ask() -> Model:
        if quant and not _open_cached(replace(reference, quant=quant), home, job):
            job.report(_ASKING)
            return _open_online(reference, home, job, lambda model: None)
        return open_repository(reference, home, job, lambda model: None)

    return hub_patience(job).outlast(ask)


def _is_within(name: str, reference: HubReference) -> bool:
    within = reference.within
    return not within or within in shard_names(name) or name.startswith(f"{within}/")


def _open_online(reference: HubReference, home: Home, job: Job, on_partial: Callable[[Model], None]) -> Model:
    repo = reference.repo
    try:
        files = {file.name: file for file in list_files(repo, reference.revision)}
    except Gated as gated:
        if published := quantizations_of(repo):
            raise NoGguf(f"{gated.what} {gated.next_step}", published) from gated
        raise
    sets = file_sets(name for name in files if _is_within(name, reference))
    if not all(is_side_file(names[0]) for names in sets) or any(_is_model(names, files, home, job) for names in sets):
        return _open_gguf(reference, _with_quant(sets, reference, files), files, home, job, on_partial)
    if reference.within.lower().endswith(".gguf"):
        raise Problem(f"{reference.within} is not a model in {repo}.", "Give only the repository's name.")
    try:
        needed = tuple(files[name] for name in offer.files_needed(files, repo))
        needed = _as_converted_before(needed, repo, home) or needed
        config = stored_path(needed, home) or download(needed[:1], job, home, "Reading the model's description")[0]
        folder, commit = config.parent, needed[0].commit
        model = offer.importable_model(title_of_repository(repo), repo, folder, commit, needed, reference.quant, home)
    except Problem as problem:
        if isinstance(problem, Unreachable) or not (published := quantizations_of(repo)):
            raise
        raise NoGguf(problem.what, published) from problem
    converted = any(variant.path for variant in model.variants)
    return model if converted else replace(model, quantizations=quantizations_of(repo))


def _as_converted_before(needed: tuple[HubFile, ...], repo: str, home: Home) -> tuple[HubFile, ...]:
    """Return the same files at a commit that was converted. A new README is no reason to convert them again."""
    folders = cache.folders(home)
    converted = [
        snapshot.name
        for snapshot in cache.snapshots(repo, folders.caches)
        for folder in folders.conversions
        if matching(folder, f"*-{offer.conversion_identity(repo, snapshot.name)}/*.gguf")
    ]
    for commit in () if needed[0].commit in converted else converted:
        with suppress(Problem):  # that commit may have been removed
            then = {(file.name, file.blob): file for file in list_files(repo, commit)}
            if all((file.name, file.blob) in then for file in needed):
                return tuple(then[file.name, file.blob] for file in needed)
    return ()


def _is_model(names: list[str], files: dict[str, HubFile], home: Home, job: Job) -> bool:
    try:
        return all(name in files for name in names) and bool(_read_variant(tuple(files[n] for n in names), home, job))
    except (Unreachable, Gated):
        raise
    except Problem:
        return False


def _with_quant(sets: list[list[str]], reference: HubReference, files: dict[str, HubFile]) -> list[list[str]]:
    """Keep only the files of the quant that was asked for, which spares reading the other headers."""
    if not (typed := reference.quant):
        return sets
    quants = {names[0]: quant_in_name(names[0]) for names in file_sets(files)}
    labels = labels_of(quants, title_of_repository(reference.repo))
    firsts = [names[0] for names in sets]
    usual = [name for name in firsts if not is_side_file(name)] or firsts
    meant = {name for name in firsts if may_mean(typed, FileChoice(labels[name], name, quants[name]))}
    if meant.isdisjoint(usual):
        return sets  # a header may say otherwise than its name, and a draft is known by being unlike the rest
    return [names for names in sets if names[0] in meant or (names[0] in usual and not quants[names[0]])]


def _open_gguf(
    reference: HubReference,
    sets: list[list[str]],
    files: dict[str, HubFile],
    home: Home,
    job: Job,
    on_partial: Callable[[Model], None],
) -> Model:
    def read(names: list[str]) -> Variant | Problem:
        try:
            if missing := [name for name in names if name not in files]:
                raise Problem(f"{missing[0]} is missing from {reference.repo}.", "Choose another quant.")
            return _read_variant(tuple(files[name] for name in names), home, job)
        except Unreachable:
            raise
        except Problem as problem:
            return problem

    def model_so_far() -> Model:
        unread = [names[0] for names in model_file_sets(files) if names[0] not in outcomes]
        model = model_of(title_of_repository(reference.repo), reference.repo, dict(sorted(outcomes.items())), unread)
        # The window follows a chosen variant from one partial model to the next, so it must stay the same object.
        variants = tuple(offered.setdefault(variant.choice, variant) for variant in model.variants)
        waiting = sum(names[0] in unread for names in sets)
        return replace(model, variants=variants, side_files=_side_files(files, model), unread=waiting)

    job.report("Reading the model's headers")
    outcomes: dict[str, Variant | Problem] = {}
    offered: dict[FileChoice | None, Variant] = {}
    likeliest, *others = _likeliest_first(sets, files)
    outcomes[likeliest[0]] = read(likeliest)  # alone, so that it has the whole connection
    pool = ThreadPoolExecutor(_HEADERS_AT_ONCE)
    try:
        projector, pending = pool.submit(_projector, files, home, job), {pool.submit(read, n): n[0] for n in others}
        arrivals, told = as_completed(pending), 0
        while len(outcomes) < len(sets):
            with suppress(Problem):
                so_far = model_so_far()
                if so_far.unread not in (0, told) and all(map(_has_final_label, so_far.variants)):
                    told = so_far.unread
                    on_partial(so_far)
            arrived = next(arrivals)
            outcomes[pending[arrived]] = arrived.result()
        model = replace(model_so_far(), projector=projector.result())
        if any(variant.shape.head for variant in model.variants):
            return model
        head = side_head(model, files, home, job)
        return replace(model, side_head=head, twin=None if head else twin_of(reference.repo, model, home, job))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _has_final_label(variant: Variant) -> bool:
    """A quant that only its header gave may turn out to be another file's too."""
    choice = variant.choice
    return not choice or choice.label != choice.quant or choice.quant == quant_in_name(choice.file)


def _likeliest_first(sets: list[list[str]], files: dict[str, HubFile]) -> list[list[str]]:
    doubtful = [names for names in sets if is_side_file(names[0])]
    sets = [names for names in sets if names not in doubtful]
    by_size = sorted(sets, key=lambda names: sum(files[name].size for name in names if name in files))
    usual = next((rank for rank, names in enumerate(by_size) if quant_in_name(names[0]) == "Q4_K_M"), len(sets) // 2)
    return [by_size[rank] for rank in sorted(range(len(sets)), key=lambda rank: abs(rank - usual))] + doubtful


def _side_files(files: dict[str, HubFile], model: Model) -> tuple[str, ...]:
    def kind(name: str) -> str:
        kinds = {"mmproj": "vision projector", "imatrix": "importance matrix", "mtp": "prediction head"}
        return next((kind for mark, kind in kinds.items() if mark in name.lower()), "draft model")

    quants = {variant.choice.file for variant in model.variants if variant.choice}
    firsts = (names[0] for names in file_sets(files))
    return tuple(f"{name} ({kind(name)})" for name in firsts if is_side_file(name) and name not in quants)


def _projector(files: dict[str, HubFile], home: Home, job: Job) -> Projector | None:
    for file in (files[name] for name in projector_names(files)):
        with suppress(Problem):
            return projector_of(remote_header(file, home, job), file.name, stored_path([file], home), file)
    return None


def _read_variant(files: tuple[HubFile, ...], home: Home, job: Job) -> Variant:
    if path := stored_path(files, home):
        return local.read_variant(path)
    headers = [remote_header(file, home, job) for file in files]
    return replace(variant_of(files[0].name, headers, sum(file.size for file in files)), origin=Download(files))


def _open_cached(reference: HubReference, home: Home, job: Job) -> Model | None:
    """Open a repository from the cache. Quants downloaded at different commits lie in different snapshots."""
    snapshots = cache.snapshots(reference.repo, cache.folders(home).caches, reference.revision)
    if not (models := [model for folder in snapshots if (model := _open_snapshot(folder, reference, home, job))]):
        return None
    newest, *older = models
    variants = {each.quant: each for model in reversed(older) for each in model.variants if each.path}
    variants |= {each.quant: each for each in newest.variants if each.path or each.quant not in variants}
    return replace(newest, variants=tuple(sorted(variants.values(), key=lambda each: -each.size))) if older else newest


def _open_snapshot(folder: Path, reference: HubReference, home: Home, job: Job) -> Model | None:
    title = title_of_repository(reference.repo)
    try:
        if names := [name for name in local.gguf_files_in(folder) if _is_within(name, reference)]:
            model = replace(local.open_folder(folder, names, job, title), reference=reference.repo)
            model = local.with_side_files(model, folder, cache.folders(home).snapshots_elsewhere)
            return model.only(reference.quant) if reference.quant else model
        model = offer.importable_model(title, reference.repo, folder, folder.name, (), reference.quant, home)
    except Problem:
        return None
    can_import = offer.has_weights(folder)
    variants = tuple(variant for variant in model.variants if variant.path or can_import)
    return replace(model, variants=variants) if variants else None
