"""Downloads into the Hub's cache. The library's own downloads neither resume after a cancel nor check a hash."""

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import httpx2
from huggingface_hub import constants

from elbowroom.app.errors import Problem, using_file
from elbowroom.app.jobs import Job
from elbowroom.app.models.hub import cache
from elbowroom.app.models.hub.client import open_remote
from elbowroom.app.models.hub.refusals import NotNow, Unreachable, hub_name
from elbowroom.app.models.model import HubFile
from elbowroom.app.store.download_reply import fault_in_reply, is_web_page, peek
from elbowroom.app.store.downloads import PARTIAL_SUFFIX, DownloadRecord
from elbowroom.app.store.files import locked, require_space, write_atomically
from elbowroom.app.store.home import Home
from elbowroom.app.units import GIB, MIB

_ATTEMPTS_WITHOUT_PROGRESS = 3
_SHA256_DIGITS = 64
_PIECE = GIB  # of a file that the Hub's CDN will not send in one reply


def download(files: Sequence[HubFile], job: Job, home: Home, stage: str = "Downloading the model") -> list[Path]:
    missing = [file for file in files if not is_here(file, home) and not _found_in_older_snapshot(file, home, job)]
    total, done = sum(file.size for file in missing), 0
    if missing:
        held = sum(max(_size(_partial(file)), _size(cache.blob_path(file))) for file in missing)
        require_space(cache.repo_folder(missing[0].repo), total - held, "the download")

    def report(position: int) -> None:
        job.report(stage, done + position, total)

    for file in missing:
        with locked(cache.lock_path(file), job), using_file(cache.cached_path(file)):
            if not cache.is_cached(file):  # another instance may have fetched it meanwhile
                if not _has_blob(file):
                    _fetch(file, job, report)
                _publish(file)
                DownloadRecord(home).add([cache.cached_path(file)])
        done += file.size
    return [cache.cached_path(file) for file in files]


def is_here(file: HubFile, home: Home) -> bool:
    """A new commit that left the file as it was needs only a new link."""
    if not cache.is_cached(file) and _has_blob(file):
        with suppress(OSError):
            _publish(file)
            DownloadRecord(home).add_link(cache.cached_path(file))
    return cache.is_cached(file)


def _has_blob(file: HubFile) -> bool:
    return 0 < _size(cache.blob_path(file)) == file.size


def _found_in_older_snapshot(file: HubFile, home: Home, job: Job) -> bool:
    """Without symbolic links, as on Windows, the content sits in a snapshot and only its hash can vouch for it."""
    for older in (folder / file.name for folder in cache.snapshots(file.repo)):
        with suppress(OSError):
            if not older.is_symlink() and _size(older) == file.size and _sha256(older, job) == file.blob:
                cache.cached_path(file).parent.mkdir(parents=True, exist_ok=True)
                os.link(older, cache.cached_path(file))
                DownloadRecord(home).add_link(cache.cached_path(file))
                return True
    return False


def _partial(file: HubFile) -> Path:
    return cache.blob_path(file).with_name(f"{file.blob}{PARTIAL_SUFFIX}")


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _fetch(file: HubFile, job: Job, report: Callable[[int], None]) -> None:
    partial = _partial(file)
    partial.parent.mkdir(parents=True, exist_ok=True)
    with partial.open("a+b") as kept:
        kept.seek(0)
        if is_web_page(file.name, kept.read(512)):  # an earlier release took it for the file
            kept.truncate(0)
    failures, furthest, resumes = 0, 0, True
    report(_size(partial))
    while (held := _size(partial)) < file.size:
        failures, furthest = (0, held) if held > furthest else (failures, furthest)
        end = min(held + _PIECE, file.size) if file.size > constants.MAX_HTTP_DOWNLOAD_SIZE else None
        try:
            with open_remote(file, held, end) as response:
                resumes = response.status_code == 206 or (resumes and not held)
                _append(response, file, partial, report)
            if _size(partial) < (end if end and response.status_code == 206 else file.size):
                raise Unreachable(f"The download of {file.name} keeps ending early.", "Try again later: it resumes.")
        except NotNow:
            raise
        except Unreachable as error:
            if (failures := failures + 1) == _ATTEMPTS_WITHOUT_PROGRESS:
                if resumes:
                    raise
                what = f"{hub_name()} cuts the download short and ignores range requests, so it cannot be resumed."
                raise Problem(what, "Use a steadier connection, or another mirror.") from error
            job.sleep(failures / 2)
    if held != file.size or (len(file.blob) == _SHA256_DIGITS and _sha256(partial, job) != file.blob):
        partial.unlink()
        raise Problem(f"{file.name} arrived damaged: its checksum is wrong.", "Try again, and it is fetched afresh.")
    partial.replace(cache.blob_path(file))


def _append(response: httpx2.Response, file: HubFile, partial: Path, report: Callable[[int], None]) -> None:
    """What is held is never written over. Where a server starts again from the beginning, it is compared instead."""
    held, (opening, chunks) = _size(partial), peek(response.iter_bytes())
    if fault := fault_in_reply(file.name, file.size, held, response.status_code, response.headers, opening):
        raise _not_the_file(file, fault)
    with partial.open("r+b") as out:
        out.seek(held if response.status_code == 206 else 0)
        for chunk in chunks:
            known = out.read(min(len(chunk), max(held - out.tell(), 0)))
            if not chunk.startswith(known):
                raise _not_the_file(file, "other bytes than before", f" If this goes on, delete {partial}.")
            if out.tell() + len(chunk) - len(known) > file.size:
                out.truncate(held)
                raise _not_the_file(file, f"more than its {file.size:,} bytes")
            out.write(chunk[len(known) :])
            report(max(out.tell(), held))


def _not_the_file(file: HubFile, fault: str, last_resort: str = "") -> NotNow:
    what = f"{hub_name()} was asked for {file.name}, and the reply was {fault}."
    check = "Check whether this network wants you to sign in first, and try again: what was downloaded is kept."
    return NotNow(what, check + last_resort)


def _sha256(path: Path, job: Job) -> str:
    digest, size = hashlib.sha256(), _size(path)
    with path.open("rb") as file:
        while chunk := file.read(4 * MIB):
            digest.update(chunk)
            job.report("Checking the download", file.tell(), size)
    return digest.hexdigest()


def _publish(file: HubFile) -> None:
    link, blob = cache.cached_path(file), cache.blob_path(file)
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    try:
        link.symlink_to(os.path.relpath(blob, link.parent))
    except OSError:  # Windows allows links only in developer mode
        blob.replace(link)
    if file.branch != file.commit:
        write_atomically(cache.repo_folder(file.repo) / "refs" / file.branch, file.commit.encode())
