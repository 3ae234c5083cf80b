"""Failures that a user can act on."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

DISK_IS_FULL = "The disk is full"


class Problem(Exception):
    """Says what went wrong and what to do next, each as a sentence."""

    def __init__(self, what: str, next_step: str) -> None:
        super().__init__(f"{what} {next_step}")
        self.what = what
        self.next_step = next_step


class Missing(Problem):
    """What was asked for does not exist, or we have no access to it."""


class EngineTooOld(Problem):
    """The model needs a newer llama.cpp, so an update is the remedy."""


class Cancelled(Exception):
    """The user asked for the work to stop. This is not a failure."""


def file_problem(error: OSError, path: Path | str) -> Problem:
    """Say in plain words why `path` could not be read or written."""
    match error.errno:
        case errno.ENOSPC | errno.EDQUOT | errno.EFBIG:
            return Problem(f"{DISK_IS_FULL}: there is no room for {path}.", "Free some space there and try again.")
        case errno.ENOENT:
            return Problem(f"{path} does not exist.", "Check the path, or choose another.")
        case errno.EACCES | errno.EPERM | errno.EROFS:
            return Problem(f"Access to {path} was denied.", "Check its permissions, or choose another place.")
        case errno.EBUSY:
            what = f"{path} is open in another program, or is protected."
            return Problem(what, "Close the program that has it open, or check its permissions, and try again.")
    return Problem(f"{path} could not be used: {error.strerror or error}.", "Check the path and try again.")


@contextmanager
def using_file(path: Path | str) -> Iterator[None]:
    """Turn the system's errors about `path` into Problems."""
    try:
        yield
    except OSError as error:
        raise file_problem(error, path) from error


def log_unexpected(error: Exception, private: bool = False) -> None:
    """Keep the traceback of a bug. A `private` error may quote a client's request, so its message is left out."""
    import logging

    if (log := logging.getLogger("elbowroom")).handlers:
        logged = RuntimeError(type(error).__name__).with_traceback(error.__traceback__) if private else error
        log.error("Unexpected", exc_info=logged)


def as_problem(error: Exception) -> Problem:
    """Turn any error into a Problem, so that neither the window nor the command line shows a traceback."""
    if isinstance(error, Problem):
        return error
    if isinstance(error, OSError) and error.errno:
        return file_problem(error, error.filename or "a file that Elbowroom needs")
    log_unexpected(error)
    return Problem(
        f"Elbowroom met an unexpected error ({type(error).__name__}: {error}).",
        "Try again, and report it as a bug if it comes back.",
    )
