"""Stores the history in SQLite, whose own locks and journal make it safe from a second instance and from a kill."""

import json
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import asdict
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from elbowroom.app.common.errors import Problem, using_file
from elbowroom.app.history.record import EngineSetup, Programs, RequestRecord
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.store.files import delete_file, locked, replace_file
from elbowroom.app.store.home import Home

FORMAT = 2
KEPT = 100_000  # records of chat models
KEPT_OF_HELPERS = 20_000  # The other roles have a bound of their own, so that they never push a chat's record out.
_SLACK = 1000  # This many more may gather before the oldest go, so that most writes delete nothing.
_PAGE = 2000  # rows that are read under one lock
_LOCK_WAIT = 3.0  # seconds
_RECENT_DAYS, _RECENT_PER_DAY = 8, 120
# A missing table or column is a plain SQLITE_ERROR.
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
_FIRST_FORMAT = """
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS setups (id INTEGER PRIMARY KEY, model TEXT NOT NULL, details TEXT UNIQUE NOT NULL);
CREATE TABLE IF NOT EXISTS requests (
    id INTEGER PRIMARY KEY, setup INTEGER NOT NULL, time REAL NOT NULL, client TEXT NOT NULL, outcome TEXT NOT NULL,
    alone INTEGER NOT NULL, engine_timed INTEGER NOT NULL, prompt_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL, answer_tokens INTEGER NOT NULL, accepted_tokens INTEGER NOT NULL,
    prefill_tps REAL, decode_tps REAL, first_token_seconds REAL, free_vram INTEGER, busy_program TEXT, programs TEXT
);
CREATE INDEX IF NOT EXISTS requests_by_setup ON requests (setup, time);
COMMIT;
"""
_TO_SECOND_FORMAT = (
    "ALTER TABLE setups ADD COLUMN is_chat INTEGER NOT NULL DEFAULT 1",
    "ALTER TABLE requests ADD COLUMN requests INTEGER NOT NULL DEFAULT 1",
    f"PRAGMA user_version = {FORMAT}",
)
_OF_KIND = "FROM requests WHERE setup IN (SELECT id FROM setups WHERE is_chat = ?)"
_INSERT = f"INSERT INTO requests VALUES (NULL{', ?' * len(RequestRecord._fields)})"
_OF_MODEL = """SELECT * FROM requests WHERE id IN (SELECT id FROM requests
WHERE setup IN (SELECT id FROM setups WHERE model = ?) AND time < ? ORDER BY time DESC LIMIT ?) ORDER BY time DESC"""

Result = TypeVar("Result")


class DamagedHistory(Problem):
    """The file was damaged and has been set aside, so the next use starts a new one."""


class _Nonsense(Exception):
    """A stored value makes no sense. SQLite has no checksums, so damage can show in this way too."""


class HistoryStore:
    """Opens the file anew for each call, so that any thread may use it. Each call may raise a Problem."""

    def __init__(self, home: Home) -> None:
        self.path = home.root / "history.sqlite"

    def add(self, records: Sequence[RequestRecord]) -> None:
        try:
            self._write(lambda file: _add(file, records))
        except DamagedHistory:
            self._write(lambda file: _add(file, records))

    def after(self, row: int = 0) -> Iterator[tuple[int, RequestRecord]]:
        """Yield the records after `row`, oldest first and each with its row.

        No lock is held between pages, so a slow reader keeps no writer waiting.
        """
        query = "SELECT * FROM requests WHERE id > ? ORDER BY id LIMIT ?"
        while page := self._read(lambda file: _select(file, query, row, _PAGE)):  # noqa: B023
            yield from page
            row = page[-1][0]

    def oldest(self) -> tuple[int, RequestRecord] | None:
        found = self._read(lambda file: _select(file, "SELECT * FROM requests ORDER BY id LIMIT 1"))
        return found[0] if found else None

    def recent(self, model_key: str) -> list[RequestRecord]:
        """Return the last requests of each of the last days on which this model was used, oldest first."""
        return self._read(lambda file: _recent(file, model_key))

    def clear(self) -> int:
        """Delete the history, and return how many requests it had."""
        count = 0
        with using_file(self.path):
            with suppress(DamagedHistory):
                count = self._write(_clear) if self.path.exists() else 0
            for set_aside in self.path.parent.glob(f"{self.path.name}.damaged-*"):
                delete_file(set_aside)
        return count

    def _write(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        with using_file(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                self.path.touch(0o600, exist_ok=False)

        def in_transaction(file: sqlite3.Connection, is_new: bool) -> Result:
            if is_new:
                file.executescript(_FIRST_FORMAT)
            file.execute("BEGIN IMMEDIATE")
            with file:
                # The format is read again under the lock, since another instance may have just upgraded it.
                if file.execute("PRAGMA user_version").fetchone()[0] < FORMAT:
                    for statement in _TO_SECOND_FORMAT:
                        file.execute(statement)
                return work(file)

        return self._use(in_transaction)

    def _read(self, work: Callable[[sqlite3.Connection], list[Result]]) -> list[Result]:
        def in_transaction(file: sqlite3.Connection, is_new: bool) -> list[Result]:
            file.execute("BEGIN")  # One transaction reads the requests and their setups as of one moment.
            file.text_factory = bytes.decode  # the default reports bad UTF-8 like any other failure
            try:
                return [] if is_new else work(file)
            except (ValueError, TypeError, KeyError, OverflowError) as error:
                raise _Nonsense from error

        with using_file(self.path):
            return self._use(in_transaction) if self.path.exists() else []

    def _use(self, work: Callable[[sqlite3.Connection, bool], Result]) -> Result:
        with using_file(self.path):
            inode = self.path.stat().st_ino
            # mode=rw never creates the file, which SQLite would leave readable by everyone.
            address = f"{self.path.absolute().as_uri()}?mode=rw"
            try:
                with closing(sqlite3.connect(address, _LOCK_WAIT, isolation_level=None, uri=True)) as file:
                    if (version := file.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
                        what = f"{self.path} was written by a newer Elbowroom, so no request is added to it."
                        raise Problem(what, "Update Elbowroom, or move that file away to start a new history.")
                    return work(file, not version)
            except sqlite3.Error as error:
                if (code := getattr(error, "sqlite_errorcode", 0) & 0xFF) not in _DAMAGE:
                    raise self._unusable(error, code) from error
            except _Nonsense:
                pass
            raise self._set_aside(inode)

    def _unusable(self, error: sqlite3.Error, code: int) -> Problem:
        what = f"The history in {self.path} cannot be used: {error}."
        if code == sqlite3.SQLITE_BUSY:
            return Problem(what, "Close the program that has it open, and try again.")
        return Problem(what, "Check the disk's free space and the file's permissions.")

    def _set_aside(self, inode: int) -> DamagedHistory:
        kept = self.path.with_name(f"{self.path.name}.damaged-{time.time_ns()}")
        with locked(self.path.with_name(f".{self.path.name}.lock")), suppress(FileNotFoundError):
            # Otherwise another instance has already set it aside, and begun a new one.
            if self.path.stat().st_ino == inode:
                with suppress(FileNotFoundError):
                    replace_file(Path(f"{self.path}-journal"), Path(f"{kept}-journal"))
                replace_file(self.path, kept)
        where = kept if kept.exists() else self.path.parent
        what = f"The history was damaged, and has been set aside in {where}."
        return DamagedHistory(what, "A new history begins with the next request. Delete the old file if you wish.")


def _add(file: sqlite3.Connection, records: Sequence[RequestRecord]) -> None:
    ids = {}
    # Equal setups may differ in their memory, so they are told apart by identity.
    for setup in {id(record.setup): record.setup for record in records}.values():
        details = json.dumps(asdict(setup) | {"settings": dict(setup.settings)})
        values = (setup.model_key, details, setup.role is ModelRole.CHAT)
        file.execute("INSERT OR IGNORE INTO setups VALUES (NULL, ?, ?, ?)", values)
        ids[id(setup)] = file.execute("SELECT id FROM setups WHERE details = ?", (details,)).fetchone()[0]
    file.executemany(
        _INSERT,
        ((ids[id(each.setup)], *each[1:-2], _as_json(each.programs), each.requests) for each in records),
    )
    for is_chat in {record.setup.role is ModelRole.CHAT for record in records}:
        _trim(file, is_chat)


def _as_json(programs: Programs | None) -> str | None:
    return None if programs is None else json.dumps(dict(programs))


def _trim(file: sqlite3.Connection, is_chat: bool) -> None:
    count = file.execute(f"SELECT count(*) {_OF_KIND}", (is_chat,)).fetchone()[0]
    if (spare := count - (KEPT if is_chat else KEPT_OF_HELPERS)) > _SLACK:
        file.execute(f"DELETE FROM requests WHERE id IN (SELECT id {_OF_KIND} ORDER BY id LIMIT ?)", (is_chat, spare))
        file.execute("DELETE FROM setups WHERE NOT EXISTS (SELECT 1 FROM requests WHERE setup = setups.id)")


def _clear(file: sqlite3.Connection) -> int:
    file.execute("PRAGMA secure_delete = ON")
    count = file.execute("DELETE FROM requests").rowcount
    file.execute("DELETE FROM setups")
    file.commit()
    with suppress(sqlite3.OperationalError):  # it only gives the space back
        file.execute("VACUUM")
    return count


def _recent(file: sqlite3.Connection, model_key: str) -> list[RequestRecord]:
    found: list[RequestRecord] = []
    before = float("inf")
    for _ in range(_RECENT_DAYS):
        if not (rows := _select(file, _OF_MODEL, model_key, before, _RECENT_PER_DAY)):
            break
        before = datetime.fromtimestamp(rows[0][1].time).replace(hour=0, minute=0, second=0, microsecond=0).timestamp()
        found += [record for _, record in rows if record.time >= before]
    return found[::-1]


def _select(file: sqlite3.Connection, query: str, *values: object) -> list[tuple[int, RequestRecord]]:
    rows = file.execute(query, values).fetchall()
    setups = {
        number: _setup(file.execute("SELECT details FROM setups WHERE id = ?", (number,)).fetchone()[0])
        for number in {row[1] for row in rows}
    }
    return [(row[0], _record(setups[row[1]], row)) for row in rows]


def _record(setup: EngineSetup, row: tuple[Any, ...]) -> RequestRecord:
    # Adding the figures up is the quickest way to find one that is not a number.
    requests = row[17] if row[17:] else 1  # A file of the first format is upgraded only when it is written to.
    if not 0 <= row[2] < 1e10 or not 0 <= sum(filter(None, row[5:15]), requests) < 1e18:
        raise ValueError(row[0])
    return RequestRecord._make((setup, *row[2:16], row[16] and _programs(row[16]), requests))


@lru_cache(maxsize=64)
def _setup(details: str) -> EngineSetup:
    fields = json.loads(details)
    fields["settings"] = tuple(dict(fields["settings"]).items())
    fields["role"] = ModelRole(fields.get("role", ModelRole.CHAT))
    fields |= {name: int(size) for name in ("vram", "ram") if (size := fields.get(name)) is not None}
    return EngineSetup(**fields)


@lru_cache(maxsize=64)
def _programs(text: str) -> Programs:
    return tuple((name, int(size)) for name, size in dict(json.loads(text)).items())
