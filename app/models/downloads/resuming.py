"""Downloads a file into a partial one, and waits out whatever a home network does meanwhile."""

import os
import queue
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import httpx2

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import duration_text

_OPENING = 512  # bytes
_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|meta|script|title|!--)", re.IGNORECASE)
_RANGE = re.compile(r"bytes[ =](\d{1,20})-(\d{1,20})/(\d{1,20}|\*)", re.IGNORECASE)
_SIGNATURES = {".gguf": (0, b"GGUF"), ".safetensors": (8, b"{"), ".zip": (0, b"PK"), ".gz": (0, b"\x1f\x8b")}
_MARKUP = (".html", ".htm", ".md")

PATIENCE = 15 * 60.0  # seconds without a new byte
_PATIENCE_WITH_A_STRANGER = 1.0  # for a host that has never answered, since this computer may just be offline
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 10.0
_UNSAID_LIMIT = 30.0  # the pause after a rate limit that names none
_LONGEST_TRY = 120.0  # No request takes longer to time out, so a longer gap means that the computer slept.
_SILENCE, _GLANCE = 5.0, 0.05
_CHUNKS_AHEAD = 16
_FRESH_STARTS = 3  # in a row that get no further, from a server that ignores ranges
_EXPIRED = (400, 403, 410)
# Unlike a malformed address or a loop of redirects, these may pass.
NETWORK_ERRORS = (httpx2.NetworkError, httpx2.TimeoutException, httpx2.RemoteProtocolError, httpx2.ProxyError)

Result = TypeVar("Result")


def peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """Return a reply's first bytes, and the whole reply."""
    opening = b""
    while len(opening) < _OPENING and (chunk := next(chunks, None)) is not None:
        opening += chunk
    return opening[:_OPENING], chain([opening], chunks)


def is_web_page(name: str, opening: bytes) -> bool:
    return bool(_PAGE.match(opening)) and not name.lower().endswith(_MARKUP)


def fault_in_reply(name: str, size: int, start: int, status: int, headers: Mapping[str, str], opening: bytes) -> str:
    """Describe what came instead of the file from byte `start` on, if anything. A 200 starts at the beginning."""
    if status not in (200, 206):
        return f"status {status}"
    start = start if status == 206 else 0
    said_range = headers.get("content-range") if status == 206 else None
    is_typed_as_page = "html" in headers.get("content-type", "").lower() and not name.lower().endswith(_MARKUP)
    # The middle of a file may hold anything.
    if is_typed_as_page or (is_web_page(name, opening) and not (start and said_range)):
        return "a web page"
    expected = size - start
    if said_range:
        found = _RANGE.fullmatch(said_range.strip())
        if not found or int(found[1]) != start or not start <= int(found[2]) < size:
            return "another part than the one asked for"
        if found[3] != "*" and int(found[3]) != size:
            return f"part of a file of {int(found[3]):,} bytes instead of {size:,}"
        expected = int(found[2]) + 1 - start
    length = headers.get("content-length", "")
    if length.isdecimal() and headers.get("content-encoding", "identity") == "identity":
        may_be_less = status == 206 and not said_range
        if int(length) > expected or (int(length) < expected and not may_be_less):
            return f"{int(length):,} bytes instead of {expected:,}"
    at, signature = _SIGNATURES.get(f".{name.lower().rpartition('.')[2]}", (0, b""))
    if not start and not signature.startswith(opening[at : at + len(signature)]):
        return "another kind of file"
    return ""


class Outage(Problem):
    """Waiting may mend this failure. `pause` is the seconds that a rate limit asks for, or 0 if it does not say."""

    def __init__(self, what: str, next_step: str, pause: float | None = None) -> None:
        super().__init__(what, next_step)
        self.pause = pause


def may_pass(status: int) -> bool:
    return status == 408 or (status >= 500 and status not in (501, 505, 511))


def retry_after(headers: Mapping[str, str]) -> float:
    """Read Retry-After, which holds seconds or a date. Return 0 where it is missing."""
    if (said := headers.get("Retry-After", "").strip()).isdecimal():
        return float(said[:9])
    with suppress(ValueError, OverflowError):
        return max(parsedate_to_datetime(said).timestamp() - time.time(), 0)
    return 0


class Patience:
    """Decides how long to wait before the next try, and when to give up."""

    def __init__(
        self,
        job: Job,
        host: str,
        has_answered: Callable[[], bool] = lambda: True,
        seconds: float = PATIENCE,
        longest_limit: float = 3600,
        clock: Callable[[], float] = time.time,  # Only this clock counts a sleep on every system.
    ) -> None:
        self.job, self.stage = job, f"Waiting for the connection to {host}"
        self._host, self._has_answered, self._clock = host, has_answered, clock
        self._seconds, self._longest_limit = seconds, longest_limit
        self.renew()

    def renew(self) -> None:
        self._waited, self._pause, self._since = 0.0, _FIRST_PAUSE, self._clock()

    def wait(self, outage: Outage, done: int = 0, total: int | None = None) -> None:
        """Return when it is time to try again, or raise the outage. `done` of `total` bytes stay on show."""
        self._count(0)
        allowed = self._seconds if self._has_answered() else min(self._seconds, _PATIENCE_WITH_A_STRANGER)
        if self._waited >= allowed or (outage.pause or 0) > self._longest_limit:
            raise outage
        pause, stage = self._pause, self.stage
        if outage.pause is not None:
            pause = max(outage.pause or _UNSAID_LIMIT, pause)
            stage = f"Waiting {duration_text(pause)} for the rate limit of {self._host}"
        self.job.report(stage, done, total)
        self.job.sleep(pause)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        self._count(pause)

    def outlast(self, ask: Callable[[], Result]) -> Result:
        while True:
            try:
                return ask()
            except Outage as outage:
                self.wait(outage)

    def _count(self, pause: float) -> None:
        now = self._clock()
        if now - self._since > pause + _LONGEST_TRY:
            self.renew()  # The network needs time to come back after a sleep.
        else:
            self._waited, self._since = self._waited + max(now - self._since, pause), now


@contextmanager
def streamed(
    client: httpx2.Client, address: str, headers: Mapping[str, str], timeout: httpx2.Timeout
) -> Iterator[httpx2.Response]:
    """Open a streamed reply. A signed redirect can expire during sleep, so a refused one is asked for once more."""
    with client.stream("GET", address, headers=headers, timeout=timeout) as response:
        if not (response.history and response.status_code in _EXPIRED):
            yield response
            return
    with client.stream("GET", address, headers=headers, timeout=timeout) as response:
        yield response


@dataclass(frozen=True)
class RemoteFile:
    name: str
    size: int
    host: str  # as the start of a sentence
    open_from: Callable[[int], AbstractContextManager[httpx2.Response]]  # It raises an Outage for what may pass.
    wrong_reply: type[Problem] = Problem


def size_on_disk(path: Path) -> int:
    return path.stat().st_size if os.path.exists(path) else 0  # noqa: PTH110 - never raises, even for a locked drive


def complete(partial: Path, file: RemoteFile, patience: Patience, stage: str, before: int, total: int) -> None:
    """Fetch what `partial` lacks. The file is one part of a download of `total` bytes, of which `before` are done."""
    job = patience.job
    partial.parent.mkdir(parents=True, exist_ok=True)
    with partial.open("a+b") as kept:
        kept.seek(0)
        if is_web_page(file.name, kept.read(512)):  # an earlier release took it for the file
            kept.truncate(0)

    def say_waiting() -> None:
        job.report(patience.stage, before + size_on_disk(partial), total)

    job.report(stage, before + size_on_disk(partial), total)
    fresh_starts = 0
    while (held := size_on_disk(partial)) < file.size:
        status, outage = 0, None
        try:
            with closing(_Transfer(file, held, job, say_waiting)) as transfer:
                status = (response := transfer.take()).status_code
                for position in _append(response, iter(transfer.take, None), file, partial):
                    job.report(stage, before + position, total)
        except Outage as error:
            outage = error
        if (now := size_on_disk(partial)) > held:
            fresh_starts = 0
            patience.renew()
            if not outage or now == file.size:
                continue
        elif status == 200 and held and (fresh_starts := fresh_starts + 1) == _FRESH_STARTS:
            what = f"{file.host} cuts the download short and ignores range requests, so it cannot be resumed."
            raise Problem(what, "Use a steadier connection, or another mirror.") from outage
        outage = outage or Outage(f"The download of {file.name} keeps ending early.", "Try again later: it resumes.")
        patience.wait(outage, before + now, total)


class _Transfer:
    """Reads one reply on a thread of its own, because a read from a silent connection cannot be cancelled."""

    def __init__(self, file: RemoteFile, start: int, job: Job, on_silence: Callable[[], None]) -> None:
        self._job, self._on_silence, self._is_closed = job, on_silence, False
        self._arrived: queue.Queue[Any] = queue.Queue(_CHUNKS_AHEAD)
        threading.Thread(target=self._read, args=(file, start), name="download", daemon=True).start()

    def take(self) -> Any:
        """Return the response first, then each chunk of its body, and then None."""
        since = time.monotonic()
        while True:
            try:
                arrived = self._arrived.get(timeout=_GLANCE)
            except queue.Empty:
                self._job.check()
                if time.monotonic() - since > _SILENCE:
                    since = time.monotonic()
                    self._on_silence()
                continue
            if isinstance(arrived, Exception):
                raise arrived
            return arrived

    def close(self) -> None:
        self._is_closed = True
        while not self._arrived.empty():  # The thread may be waiting to add to the full queue.
            self._arrived.get()

    def _read(self, file: RemoteFile, start: int) -> None:
        try:
            with file.open_from(start) as response:
                self._arrived.put(response)
                for chunk in response.iter_bytes():
                    if self._is_closed:
                        return
                    self._arrived.put(chunk)
            self._arrived.put(None)
        except Exception as error:
            self._arrived.put(error)


def _append(response: httpx2.Response, body: Iterator[bytes], file: RemoteFile, partial: Path) -> Iterator[int]:
    """Yield the size as it grows. Where a server starts again, what is held is compared and never written over."""
    held, (opening, chunks) = size_on_disk(partial), peek(body)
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
            yield max(out.tell(), held)


def _not_the_file(file: RemoteFile, fault: str, last_resort: str = "") -> Problem:
    what = f"{file.host} was asked for {file.name}, and the reply was {fault}."
    check = "Check whether this network wants you to sign in first, and try again: what was downloaded is kept."
    return file.wrong_reply(what, check + last_resort)
