"""Reads the Hub's cache on disk, laid out as huggingface-hub and llama.cpp expect it."""

from contextlib import suppress
from pathlib import Path

from huggingface_hub import constants

from elbowroom.app.models.model import HubFile


def repo_folder(repo: str) -> Path:
    return Path(constants.HF_HUB_CACHE).absolute() / f"models--{repo.replace('/', '--')}"


def snapshot_folder(repo: str, commit: str) -> Path:
    return repo_folder(repo) / "snapshots" / commit


def cached_path(file: HubFile) -> Path:
    return snapshot_folder(file.repo, file.commit) / file.name


def blob_path(file: HubFile) -> Path:
    return repo_folder(file.repo) / "blobs" / file.blob


def lock_path(file: HubFile) -> Path:
    folder = repo_folder(file.repo)
    return folder.parent / ".locks" / folder.name / f"{file.blob}.lock"


def is_cached(file: HubFile) -> bool:
    path = cached_path(file)
    return path.is_file() and path.stat().st_size == file.size


def snapshots(repo: str, revision: str = "main") -> list[Path]:
    """List snapshots, newest first. Any will do for the main branch, but another revision gets only its own."""
    folders = sorted(repo_folder(repo).glob("snapshots/*"), key=lambda folder: -folder.stat().st_mtime)
    if revision == "main":
        return folders
    with suppress(OSError, ValueError):
        revision = (repo_folder(repo) / "refs" / revision).read_text().strip() or revision
    return [folder for folder in folders if folder.name.startswith(revision)]
