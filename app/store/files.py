"""Writes files so that a crash, a full disk or a second instance cannot damage them."""

import errno
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from elbowroom.app.common.errors import Problem, using_file
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import MIB, size_text

SPARE_SPACE = 32 * MIB
_DRAFT = ".elbowroom-draft"
_READERS_BLOCK = sys.platform == "win32"
_PATIENCE = 5.0  # A virus scanner finishes with a new file within this many seconds.
_PATIENCE_TO_READ = 0.5  # a file is unreadable only at the moment of its replacement
Result = TypeVar("Result")


def replace_file(source: Path, target: Path) -> Path:
    return _once_free(lambda: source.replace(target), target, _PATIENCE)


def delete_file(path: Path) -> None:
    """Delete a file. It is no error if the file is already missing."""
    _once_free(lambda: path.unlink(missing_ok=True), path, _PATIENCE)


def delete_folder(path: Path) -> None:
    _once_free(lambda: shutil.rmtree(path), path, _PATIENCE)


def read_file(path: Path) -> bytes:
    """Read a file that another thread or instance may be replacing."""
    return _once_free(path.read_bytes, path, _PATIENCE_TO_READ)


def _once_free(action: Callable[[], Result], path: Path, seconds: float) -> Result:
    """Retry `action` while the file is open elsewhere, since Windows refuses to replace or delete it until then."""
    deadline, pause = time.monotonic() + seconds, 0.001
    while True:
        try:
            return action()
        except PermissionError as error:
            if not _READERS_BLOCK or (path.exists() and not os.access(path, os.W_OK)):
                raise
            if time.monotonic() > deadline:
                raise PermissionError(errno.EBUSY, error.strerror, str(path)) from error
        time.sleep(pause)
        pause = min(2 * pause, 0.05)


def write_atomically(path: Path, content: bytes) -> None:
    import tempfile

    with using_file(path):
        if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
            path.write_bytes(content)
            return
        path = path.resolve() if path.is_symlink() else path.absolute()  # a link stays a link
        path.parent.mkdir(parents=True, exist_ok=True)
        handle, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.", suffix=_DRAFT)
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            replace_file(Path(draft), path)
        finally:
            delete_file(Path(draft))


def remove_drafts(path: Path) -> None:
    """Delete the drafts that a kill left beside `path`. The caller must hold its lock, or one might still be in use."""
    with suppress(OSError):
        path = path.resolve()
        for draft in path.parent.glob(f".*{_DRAFT}"):
            if draft.name.removesuffix(_DRAFT).rpartition(".")[0] == f".{path.name}":
                draft.unlink()


@contextmanager
def locked(lock_file: Path, job: Job | None = None) -> Iterator[None]:
    """Exclude other threads and instances. The system frees the lock of a process that is killed."""
    from filelock import FileLock, Timeout

    # The Hub client's own locks have this mode, for a cache that a group shares.
    lock = FileLock(lock_file, mode=0o664)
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


def real_path(path: Path | str) -> Path:
    """Resolve links where that is possible. On Windows, realpath raises for a locked drive or a server that is away."""
    try:
        return Path(os.path.realpath(path))
    except OSError:
        return Path(path).absolute()


def require_space(folder: Path, size: int, purpose: str) -> None:
    with using_file(folder):
        folder.mkdir(parents=True, exist_ok=True)
        free = shutil.disk_usage(folder).free
    if free < size + SPARE_SPACE:
        raise Problem(
            f"The disk is too full: {purpose} needs {size_text(size)} in {folder}, and {size_text(free)} is free.",
            f"Free {size_text(size + SPARE_SPACE - free)} there and try again.",
        )
