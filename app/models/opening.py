"""Turns what a user typed into a Model, and a Variant into a file on disk."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from elbowroom.app.common.errors import Problem, using_file
from elbowroom.app.common.jobs import Job
from elbowroom.app.models import local
from elbowroom.app.models.file_names import shard_names
from elbowroom.app.models.importing import offer
from elbowroom.app.models.library.download_folders import DownloadFolders
from elbowroom.app.models.library.search import name_of
from elbowroom.app.models.local import read_file_header
from elbowroom.app.models.model import Download, Import, Model, Projector, SideHead, Variant
from elbowroom.app.models.reference import HubReference, LocalReference, parse_reference
from elbowroom.app.store.home import Home


def loadable_path(first: Path, home: Home) -> Path:
    """Return `first`, or links to a set whose names are in upper case or lack .gguf. Nothing is copied or renamed."""
    names = shard_names(first.name)
    ending = f"-of-{len(names):05d}.gguf"
    if len(names) == 1 or first.name.endswith(ending) or not read_file_header(first).keys.get("split.count"):
        return first
    folder = home.root / "cache" / "shards" / hashlib.sha256(os.fsencode(first.absolute())).hexdigest()[:12]
    stem = first.name[: first.name.lower().rindex("-00001-of-")] if first.name.isascii() else "model"
    links = [folder / f"{stem}-{number:05d}{ending}" for number in range(1, len(names) + 1)]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for link, name in zip(links, names, strict=True):
            with suppress(FileExistsError):
                link.symlink_to(first.with_name(name).absolute())
    except OSError as error:  # Windows allows links only in developer mode
        what = f"llama.cpp cannot find the other parts of {first.name} under their names."
        raise Problem(what, f"Rename the parts so that they end in {ending}, in lower case.") from error
    return links[0]


def open_model(
    typed: str,
    home: Home,
    job: Job,
    on_partial: Callable[[Model], None] = lambda model: None,
    waits: bool = False,
    needed_quant: str | None = None,
) -> Model:
    """Open what was typed. `on_partial` gets a repository's quants as their headers arrive.

    Before a download, it `waits` out an outage or a rate limit, unless this computer has the `needed_quant` already.
    """
    reference = parse_reference(typed)
    if isinstance(reference, HubReference):
        from elbowroom.app.models.hub.repository import open_for_download, open_repository

        def named(model: Model) -> Model:
            return replace(model, reference=typed.strip())

        if waits:
            model = named(open_for_download(reference, needed_quant, home, job))
        else:
            model = named(open_repository(reference, home, job, lambda so_far: on_partial(named(so_far))))
    else:
        model = _open_local(reference, home, job)
    return model.one(reference.quant) if reference.quant else model


def _open_local(reference: LocalReference, home: Home, job: Job) -> Model:
    path = reference.path
    if path.suffix == ".safetensors" and (path.parent / "config.json").exists():
        path = path.parent
    elif not path.is_dir():
        model = local.open_file(path, DownloadFolders(home).snapshots_elsewhere)
        return replace(model, name=name_of(path) or model.name)
    elif names := local.gguf_files_in(path):
        return local.open_folder(path, names, job)
    with using_file(path):
        needed = offer.files_needed({file.name for file in path.iterdir()}, str(path))
        # A fine-tune that is trained further must be converted again.
        version = repr([(name, (stat := (path / name).stat()).st_size, stat.st_mtime_ns) for name in needed])
    return offer.importable_model(path.name, str(path), path, version, (), reference.quant, home)


def fetch(variant: Variant, quantize: offer.Quantize, job: Job, home: Home) -> Variant:
    """Download or convert what is not on disk, and describe the file as it really is."""
    path: Path | None = variant.path
    origin = variant.origin
    if origin and variant.needs_download:
        from elbowroom.app.models.hub.download import download

        paths = download(origin.files, job, home)
        if isinstance(origin, Download):
            path = paths[0]
        else:
            origin = replace(origin, folder=paths[0].parent)
    if path is None and isinstance(origin, Import):
        from elbowroom.app.models.importing.convert import import_model

        path = import_model(origin, variant.quant, quantize, job, DownloadFolders(home))
    if path is None:
        raise Problem("This model is only an estimate, with no file behind it.", "Choose it again.")
    return replace(local.read_variant(loadable_path(path, home)), quant=variant.quant)


def fetch_projector(projector: Projector, job: Job, home: Home) -> Projector:
    if projector.path or not projector.remote:
        return projector
    from elbowroom.app.models.hub.download import download

    return replace(projector, path=download([projector.remote], job, home, "Downloading the vision projector")[0])


def fetch_head(head: SideHead, job: Job, home: Home) -> SideHead:
    if head.path or not head.remote:
        return head
    from elbowroom.app.models.hub.download import download

    return replace(head, path=download([head.remote], job, home, "Downloading the prediction head")[0])
