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
from elbowroom.app.models.library.deleting import discard_copies
from elbowroom.app.models.model import HubFile
from elbowroom.app.store.files import delete_file, locked, replace_file, write_atomically
from elbowroom.app.store.home import Home

_SHA256_DIGITS = 64
_PIECE = GIB  # of a file that the Hub's CDN will not send in one reply


def download(files: Sequence[HubFile], job: Job, home: Home, stage: str = "Downloading the model") -> list[Path]:
    """Return the files' paths, which are all in one snapshot, as the shards of a model must be."""
    folders = cache.folders(home)
    root, *earlier = folders.caches
    for each in folders.caches:
        if all(_is_in(each, file, home) or _found_in_older_snapshot(file, each, home, job) for file in files):
            return [cache.cached_path(file, each) for file in files]
    missing = [file for file in files if not _is_in(root, file, home)]
    missing = [file for file in missing if not _found_in_older_snapshot(file, root, home, job)]
    total, done = sum(file.size for file in missing), 0
    held = sum(max(size_on_disk(_partial(file, root)), size_on_disk(cache.blob_path(file, root))) for file in missing)
    folders.require_room(root, total - held, max((file.size for file in missing), default=0), "the download")
    for file in missing:
        with folders.writing(), locked(cache.lock_path(file, root), job), using_file(cache.cached_path(file, root)):
            if not cache.is_cached(file, root):  # another instance may have fetched it meanwhile
                if not _has_blob(file, root):
                    for other in earlier:
                        _take_over(file, other, root, home, job)
                    _fetch(file, root, job, stage, done, total)
                _publish(file, root)
                DownloadRecord(home).add([cache.cached_path(file, root)])
        done += file.size
    for other in earlier:
        # They were part of a set that is now whole here. A conversion in that folder is still found by its config.
        left = [cache.cached_path(file, other) for file in missing if file.name != "config.json"]
        discard_copies(left, home)
    return [cache.cached_path(file, root) for file in files]


def stored_path(files: Sequence[HubFile], home: Home) -> Path | None:
    """Return the first file's path in a download folder that has them all."""
    roots = (root for root in cache.folders(home).caches if all(_is_in(root, file, home) for file in files))
    return next((cache.cached_path(files[0], root) for root in roots), None)


def _is_in(root: Path, file: HubFile, home: Home) -> bool:
    """Say whether the file is cached. After a commit that left it unchanged, only a new link is needed."""
    with suppress(OSError):
        if not cache.is_cached(file, root) and _has_blob(file, root):
            _publish(file, root)
            DownloadRecord(home).add_link(cache.cached_path(file, root))
    return cache.is_cached(file, root)


def _has_blob(file: HubFile, root: Path) -> bool:
    return 0 < size_on_disk(cache.blob_path(file, root)) == file.size


def _found_in_older_snapshot(file: HubFile, root: Path, home: Home, job: Job) -> bool:
    """Look for the file by its hash. Without symbolic links, as on Windows, only the snapshots hold its content."""
    path = cache.cached_path(file, root)
    for older in (folder / file.name for folder in cache.snapshots(file.repo, [root])):
        with suppress(OSError):
            if not older.is_symlink() and size_on_disk(older) == file.size and _sha256(older, job) == file.blob:
                path.parent.mkdir(parents=True, exist_ok=True)
                os.link(older, path)
                DownloadRecord(home).add_link(path)
                return True
    return False


def _take_over(file: HubFile, earlier: Path, root: Path, home: Home, job: Job) -> None:
    """Bring along what had arrived in an earlier download folder. Its checksum is tested with the rest."""
    begun, partial = _partial(file, earlier), _partial(file, root)
    if _is_in(earlier, file, home):
        _copy_rest(cache.cached_path(file, earlier), partial, job)
    elif os.path.isfile(begun):  # noqa: PTH113 - never raises
        with locked(cache.lock_path(file, earlier), job):  # Another instance may still be downloading it there.
            source = cache.cached_path(file, earlier) if cache.is_cached(file, earlier) else begun
            if source.exists():
                _copy_rest(source, partial, job)
            delete_file(begun)
        with suppress(OSError):
            begun.parent.rmdir()
            begun.parent.parent.rmdir()


def _copy_rest(source: Path, partial: Path, job: Job) -> None:
    partial.parent.mkdir(parents=True, exist_ok=True)
    size = size_on_disk(source)
    with source.open("rb") as old, partial.open("ab") as new:
        old.seek(size_on_disk(partial))
        while chunk := old.read(4 * MIB):
            new.write(chunk)
            job.report("Moving what had arrived to the new folder", old.tell(), size)


def _partial(file: HubFile, root: Path) -> Path:
    return cache.blob_path(file, root).with_name(f"{file.blob}{PARTIAL_SUFFIX}")


def _fetch(file: HubFile, root: Path, job: Job, stage: str, before: int, total: int) -> None:
    def open_from(start: int) -> AbstractContextManager[httpx2.Response]:
        end = min(start + _PIECE, file.size) if file.size > constants.MAX_HTTP_DOWNLOAD_SIZE else None
        return open_remote(file, start, end)

    partial, remote = _partial(file, root), RemoteFile(file.name, file.size, hub_name(), open_from, NotNow)
    complete(partial, remote, hub_patience(job), stage, before, total)
    if size_on_disk(partial) != file.size or (len(file.blob) == _SHA256_DIGITS and _sha256(partial, job) != file.blob):
        delete_file(partial)
        raise Problem(f"{file.name} arrived damaged: its checksum is wrong.", "Try again, and it is fetched afresh.")
    replace_file(partial, cache.blob_path(file, root))


def _sha256(path: Path, job: Job) -> str:
    digest, size = hashlib.sha256(), size_on_disk(path)
    with path.open("rb") as file:
        while chunk := file.read(4 * MIB):
            digest.update(chunk)
            job.report("Checking the download", file.tell(), size)
    return digest.hexdigest()


def _publish(file: HubFile, root: Path) -> None:
    link, blob = cache.cached_path(file, root), cache.blob_path(file, root)
    link.parent.mkdir(parents=True, exist_ok=True)
    delete_file(link)
    try:
        link.symlink_to(os.path.relpath(blob, link.parent))
    except OSError:  # Windows allows links only in developer mode
        replace_file(blob, link)
    if file.branch != file.commit:
        write_atomically(cache.repo_folder(file.repo, root) / "refs" / file.branch, file.commit.encode())
