"""Reads the Hub's caches on disk, laid out as huggingface-hub and llama.cpp expect. Each download folder is one."""

from contextlib import suppress
from pathlib import Path

from huggingface_hub import constants

from elbowroom.app.models.library.download_folders import DownloadFolders
from elbowroom.app.models.model import HubFile
from elbowroom.app.store.home import Home


def folders(home: Home) -> DownloadFolders:
    return DownloadFolders(home, Path(constants.HF_HUB_CACHE).absolute())


def repo_folder(repo: str, root: Path) -> Path:
    return root / f"models--{repo.replace('/', '--')}"


def cached_path(file: HubFile, root: Path) -> Path:
    return repo_folder(file.repo, root) / "snapshots" / file.commit / file.name


def blob_path(file: HubFile, root: Path) -> Path:
    return repo_folder(file.repo, root) / "blobs" / file.blob


def lock_path(file: HubFile, root: Path) -> Path:
    return root / ".locks" / repo_folder(file.repo, root).name / f"{file.blob}.lock"


def is_cached(file: HubFile, root: Path) -> bool:
    with suppress(OSError):
        return (path := cached_path(file, root)).is_file() and path.stat().st_size == file.size
    return False


def snapshots(repo: str, roots: list[Path], revision: str = "main") -> list[Path]:
    """List snapshots, newest first. Any will do for the main branch, but another revision gets only its own."""
    found = []
    for repository in (repo_folder(repo, root) for root in roots):
        commit = "" if revision == "main" else revision
        with suppress(OSError, ValueError):
            commit = commit and ((repository / "refs" / revision).read_text().strip() or revision)
        with suppress(OSError):
            found += [folder for folder in repository.glob("snapshots/*") if folder.name.startswith(commit)]
    return sorted(found, key=lambda folder: -folder.stat().st_mtime)
