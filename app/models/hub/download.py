"""Downloads into the Hub's cache. The library's own downloads neither resume after a cancel nor check a hash."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import httpx2
from huggingface_hub import constants

from elbowroom.app.common.errors import Problem, using_file
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import GIB, MIB
from elbowroom.app.models.downloads.record import PARTIAL_SUFFIX, DownloadRecord
from elbowroom.app.models.downloads.resuming import RemoteFile, complete, size_on_disk
from elbowroom.app.models.hub import cache
from elbowroom.app.models.hub.client import hub_patience, open_remote
from elbowroom.app.models.hub.refusals import NotNow, hub_name
from elbowroom.app.models.model import HubFile
from elbowroom.app.store.files import delete_file, locked, replace_file, require_space, write_atomically
from elbowroom.app.store.home import Home

_SHA256_DIGITS = 64
_PIECE = GIB  # of a file that the Hub's CDN will not send in one reply


def download(files: Sequence[HubFile], job: Job, home: Home, stage: str = "Downloading the model") -> list[Path]:
    missing = [file for file in files if not is_here(file, home) and not _found_in_older_snapshot(file, home, job)]
    total, done = sum(file.size for file in missing), 0
    if missing:
        held = sum(max(size_on_disk(_partial(file)), size_on_disk(cache.blob_path(file))) for file in missing)
        require_space(cache.repo_folder(missing[0].repo), total - held, "the download")
    for file in missing:
        with locked(cache.lock_path(file), job), using_file(cache.cached_path(file)):
            if not cache.is_cached(file):  # another instance may have fetched it meanwhile
                if not _has_blob(file):
                    _fetch(file, job, stage, done, total)
                _publish(file)
                DownloadRecord(home).add([cache.cached_path(file)])
        done += file.size
    return [cache.cached_path(file) for file in files]


def is_here(file: HubFile, home: Home) -> bool:
    """Say whether the file is cached. After a commit that left it unchanged, only a new link is needed."""
    if not cache.is_cached(file) and _has_blob(file):
        with suppress(OSError):
            _publish(file)
            DownloadRecord(home).add_link(cache.cached_path(file))
    return cache.is_cached(file)


def _has_blob(file: HubFile) -> bool:
    return 0 < size_on_disk(cache.blob_path(file)) == file.size


def _found_in_older_snapshot(file: HubFile, home: Home, job: Job) -> bool:
    """Look for the file by its hash. Without symbolic links, as on Windows, only the snapshots hold its content."""
    for older in (folder / file.name for folder in cache.snapshots(file.repo)):
        with suppress(OSError):
            if not older.is_symlink() and size_on_disk(older) == file.size and _sha256(older, job) == file.blob:
                cache.cached_path(file).parent.mkdir(parents=True, exist_ok=True)
                os.link(older, cache.cached_path(file))
                DownloadRecord(home).add_link(cache.cached_path(file))
                return True
    return False


def _partial(file: HubFile) -> Path:
    return cache.blob_path(file).with_name(f"{file.blob}{PARTIAL_SUFFIX}")


def _fetch(file: HubFile, job: Job, stage: str, before: int, total: int) -> None:
    def open_from(start: int) -> AbstractContextManager[httpx2.Response]:
        end = min(start + _PIECE, file.size) if file.size > constants.MAX_HTTP_DOWNLOAD_SIZE else None
        return open_remote(file, start, end)

    partial, remote = _partial(file), RemoteFile(file.name, file.size, hub_name(), open_from, NotNow)
    complete(partial, remote, hub_patience(job), stage, before, total)
    if size_on_disk(partial) != file.size or (len(file.blob) == _SHA256_DIGITS and _sha256(partial, job) != file.blob):
        delete_file(partial)
        raise Problem(f"{file.name} arrived damaged: its checksum is wrong.", "Try again, and it is fetched afresh.")
    replace_file(partial, cache.blob_path(file))


def _sha256(path: Path, job: Job) -> str:
    digest, size = hashlib.sha256(), size_on_disk(path)
    with path.open("rb") as file:
        while chunk := file.read(4 * MIB):
            digest.update(chunk)
            job.report("Checking the download", file.tell(), size)
    return digest.hexdigest()


def _publish(file: HubFile) -> None:
    link, blob = cache.cached_path(file), cache.blob_path(file)
    link.parent.mkdir(parents=True, exist_ok=True)
    delete_file(link)
    try:
        link.symlink_to(os.path.relpath(blob, link.parent))
    except OSError:  # Windows allows links only in developer mode
        replace_file(blob, link)
    if file.branch != file.commit:
        write_atomically(cache.repo_folder(file.repo) / "refs" / file.branch, file.commit.encode())
