"""Writing files so that a crash, a full disk or a second instance cannot damage them."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from elbowroom.app.errors import Problem, using_file
from elbowroom.app.jobs import Job
from elbowroom.app.units import MIB, size_text

_SPARE_SPACE = 32 * MIB
_DRAFT = ".elbowroom-draft"


def write_atomically(path: Path, content: bytes) -> None:
    import tempfile

    with using_file(path):
        if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
            path.write_bytes(content)
            return
        path = path.resolve()  # a link stays a link
        path.parent.mkdir(parents=True, exist_ok=True)
        handle, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.", suffix=_DRAFT)
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            Path(draft).replace(path)
        finally:
            Path(draft).unlink(missing_ok=True)


def remove_drafts(path: Path) -> None:
    """Those that a kill left beside `path`. Only under its lock, or one might still be in use."""
    with suppress(OSError):
        path = path.resolve()
        for draft in path.parent.glob(f".*{_DRAFT}"):
            if draft.name.removesuffix(_DRAFT).rpartition(".")[0] == f".{path.name}":
                draft.unlink()


@contextmanager
def locked(lock_file: Path, job: Job | None = None) -> Iterator[None]:
    """Exclude other threads and instances. The system frees the lock of a process that is killed."""
    from filelock import FileLock, Timeout

    lock = FileLock(lock_file, mode=0o664)  # as the Hub client's own, for a cache that a group shares
    with using_file(lock_file.parent):
        lock_file.parent.mkdir(parents=True, exist_ok=True)
        while not lock.is_locked:
            try:
                lock.acquire(timeout=0.2)
            except Timeout:
                if job:
                    job.report("Waiting for the same work, which is already under way")
    try:
        yield
    finally:
        lock.release()


def require_space(folder: Path, size: int, purpose: str) -> None:
    with using_file(folder):
        folder.mkdir(parents=True, exist_ok=True)
        free = shutil.disk_usage(folder).free
    if free < size + _SPARE_SPACE:
        raise Problem(
            f"The disk is too full: {purpose} needs {size_text(size)} in {folder}, and {size_text(free)} is free.",
            f"Free {size_text(size + _SPARE_SPACE - free)} there and try again.",
        )
