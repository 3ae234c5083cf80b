"""Offers a safetensors model at several quants, before any of them is made."""

import hashlib
import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from elbowroom.app.common.errors import Problem, using_file
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.text import one_line
from elbowroom.app.models.importing.config import read_config
from elbowroom.app.models.importing.files import files_needed as files_needed
from elbowroom.app.models.importing.files import tokenizer_files, weight_files
from elbowroom.app.models.library.download_folders import DownloadFolders
from elbowroom.app.models.local import read_variant
from elbowroom.app.models.model import HubFile, Import, Model, Variant, no_such_quant
from elbowroom.app.models.sketch import MIXES, USUAL_QUANTS, Dimensions, sketch_variant
from elbowroom.app.store.home import Home

Quantize = Callable[[Path, Path, str, Job], None]  # source, target, quant


def has_weights(folder: Path) -> bool:
    """Say whether all that an import needs is there."""
    try:
        names = {file.name for file in folder.iterdir()}
        return bool(files_needed(names, folder.name) and tokenizer_files(names))
    except (Problem, OSError):
        return False


def importable_model(
    title: str, reference: str, folder: Path, version: str, files: tuple[HubFile, ...], quant: str | None, home: Home
) -> Model:
    """Offer the quants that `folder` can become. It holds config.json, and `version` changes with the weights."""
    with using_file(folder):
        names = {file.name for file in files} or {file.name for file in folder.iterdir()}
    config = read_config(folder, reference)
    if weight_files(names) and not tokenizer_files(names):
        what = f"{reference} has weights but no tokenizer.json, vocab.json with merges.txt, or tokenizer.model."
        raise Problem(what, "Save the tokenizer there with save_pretrained(), or copy the base model's files.")
    dimensions = config.dimensions
    if not files and has_weights(folder):
        from elbowroom.app.models.importing.architectures import list_pending  # it loads numpy

        dimensions, _ = list_pending(folder, config)
    if quant and quant.upper() not in MIXES:
        raise no_such_quant(title, quant, list(MIXES))
    stem = re.sub(r"[^\w.-]+", "-", title, flags=re.ASCII).strip("-.")[:80] or "model"
    identity = conversion_identity(reference, version)
    folders = DownloadFolders(home)
    targets = {each: conversion_path(f"{stem}-{identity}", f"{stem}-{each}.gguf", folders) for each in MIXES}
    offered = [quant.upper()] if quant else [each for each in MIXES if each in USUAL_QUANTS or targets[each].exists()]
    variants = (_variant(dimensions, each, Import(folder, files, targets[each])) for each in offered)
    notes = ("The adapter beside the weights is left out. Merge it first if they do not already hold it.",)
    return Model(one_line(title, 200), reference, tuple(variants), notes if "adapter_config.json" in names else ())


def conversion_path(folder: str, name: str, folders: DownloadFolders) -> Path:
    """Return where a quant has been made, or else where it would be made now."""
    paths = [each / folder / name for each in folders.conversions]
    return next(filter(os.path.isfile, paths), paths[0])


def conversion_identity(reference: str, version: str) -> str:
    """Return the end of the name of a conversion's folder, by which its fetched safetensors are found again."""
    return hashlib.sha256(f"{reference}\n{version}".encode(errors="replace")).hexdigest()[:12]


def _variant(dimensions: Dimensions, quant: str, origin: Import) -> Variant:
    try:
        return replace(read_variant(origin.target), quant=quant)
    except Problem:  # not made yet, or damaged since: either way it is made afresh
        return replace(sketch_variant(dimensions, quant), origin=origin)
