"""Stores conversations in SQLite. A thread writes the queued changes, so that no caller waits for the disk."""

import json
import sqlite3
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, field
from typing import Any, TypeVar

from elbowroom.app.chat.listing import ChatSummary, excerpt, search_words
from elbowroom.app.common.errors import Missing, Problem, using_file
from elbowroom.app.store.files import locked, replace_file
from elbowroom.app.store.home import Home
from elbowroom.app.store.schema import load

# Format 2 added attachments. In format 3 a turn names the turn that it follows, so that a message can have versions.
# A turn that names none follows the row before it, so an older file reads whole. The first write raises its format.
# Format 4 added pins and edited answers, and a question may follow a question whose answer was deleted.
FORMAT = 4
_DRAFT = "draft"  # A draft's attachments have a row with this role, so that typing does not write them again.
_WRITE_DELAY, _RETRY_DELAY = 0.25, 3.0  # seconds
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE chats (id TEXT PRIMARY KEY, title TEXT NOT NULL, updated REAL NOT NULL, details TEXT NOT NULL);
CREATE TABLE turns (
    place INTEGER PRIMARY KEY, id TEXT UNIQUE NOT NULL, chat TEXT NOT NULL,
    role TEXT NOT NULL, text TEXT NOT NULL, details TEXT NOT NULL
);
CREATE INDEX turns_by_chat ON turns (chat);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_SAVE_TURN = """INSERT INTO turns (id, chat, role, text, details) VALUES (?, ?, ?, ?, ?)
ON CONFLICT (id) DO UPDATE SET text = excluded.text, details = excluded.details"""
_SUMMARIES = """SELECT id, title, updated, CASE WHEN json_valid(details) THEN json_extract(details, '$.pinned') END
FROM chats ORDER BY updated DESC"""
Result = TypeVar("Result")


def new_id() -> str:
    return uuid.uuid4().hex


@dataclass(frozen=True)
class Attachment:
    """Holds a document's text. The file itself is not kept."""

    name: str
    text: str
    pages: int | None = None  # This counts a PDF's pages, a presentation's slides or a workbook's sheets.
    blank_pages: int = 0  # These pages have no text, as with scans.
    encoding: str | None = None  # This is set for a text file that was not Unicode.
    unit: str = "page"  # This is what `pages` counts.
    starts: tuple[int, ...] = ()  # Each page begins at this index of the text.


@dataclass(frozen=True)
class ChatModel:
    name: str
    file: str = ""  # This is the real path. Chats from older releases have only the name.


@dataclass(frozen=True)
class Turn:
    role: str  # user or assistant
    text: str = ""
    reasoning: str = ""
    images: tuple[str, ...] = ()  # Each is a `data:` URL.
    model: str = ""
    tokens: int = 0
    prefill_tps: float | None = None
    decode_tps: float | None = None
    note: str = ""  # why it ended early
    id: str = field(default_factory=new_id)
    attachments: tuple[Attachment, ...] = ()
    version: int = 1  # Versions are numbered among the turns that follow the same turn.
    edited: bool = False  # The user has changed this answer's words.


@dataclass(frozen=True)
class Options:
    system_prompt: str = ""
    thinking: bool = True
    thinking_budget: int | None = None  # tokens; None follows the model's speed, and 0 sets no limit
    answer_limit: int | None = None
    sampling: dict[str, float] = field(default_factory=dict)  # what is missing is left to the model


@dataclass
class Chat:
    """The turns form a tree. `turns` is the path that is shown and sent, and `other_versions` holds the rest."""

    id: str = field(default_factory=new_id)
    title: str = ""
    updated: float = field(default_factory=time.time)
    options: Options = field(default_factory=Options)
    left_out: int = 0  # This many of the oldest turns are shown but not sent.
    draft: str = ""
    draft_images: tuple[str, ...] = ()
    turns: list[Turn] = field(default_factory=list)
    draft_attachments: tuple[Attachment, ...] = ()
    model: ChatModel | None = None  # the one that writes the next answer
    slow_accepted: tuple[str, ...] = ()  # The user has chosen Send anyway for the models with these files.
    # The key is the id of the turn before, or "" at the start of the chat.
    other_versions: dict[str, list[Turn]] = field(default_factory=dict)
    pinned: bool = False

    @property
    def has_draft(self) -> bool:
        return bool(self.draft.strip() or self.draft_images or self.draft_attachments)

    def every_turn(self) -> Iterator[tuple[str, Turn]]:
        """Yield each turn after the id of the turn that it follows. The shown turns come first."""
        yield from zip(["", *(turn.id for turn in self.turns)], self.turns, strict=False)
        for follows, turns in self.other_versions.items():
            yield from ((follows, turn) for turn in turns)

    def following(self) -> dict[str, list[Turn]]:
        """Return the turns that follow each turn, oldest first, by its id."""
        tree: dict[str, list[Turn]] = {}
        for follows, turn in self.every_turn():
            tree.setdefault(follows, []).append(turn)
        return {follows: oldest_first(turns) for follows, turns in tree.items()}

    def versions(self, index: int) -> list[Turn]:
        """Return every version of the message at `index`, oldest first."""
        others = self.other_versions.get(self.turns[index - 1].id if index else "", [])
        return oldest_first([*others, *self.turns[index : index + 1]])

    def branch(self, index: int) -> int:
        """Move the turns from `index` on to the other versions. Return the version of a turn that takes their place."""
        version = max((turn.version for turn in self.versions(index)), default=0) + 1
        others = dict(self.other_versions)  # A copy of the chat may share the dictionary.
        for place, turn in enumerate(self.turns[index:], index):
            follows = self.turns[place - 1].id if place else ""
            others[follows] = oldest_first([*others.get(follows, []), turn])
        self.turns, self.other_versions = self.turns[:index], others
        return version

    def show_turn(self, turn_id: str) -> None:
        """Show the path that leads through this turn, and after it the newest version of each message."""
        before = {turn.id: follows for follows, turn in self.every_turn()}
        wanted = set()
        while turn_id in before:
            wanted.add(turn_id)
            turn_id = before.pop(turn_id)
        self.branch(0)
        follows = ""
        while versions := self.other_versions.pop(follows, []):
            turn = next((each for each in versions if each.id in wanted), versions[-1])
            if others := [each for each in versions if each is not turn]:
                self.other_versions[follows] = others
            self.turns.append(turn)
            follows = turn.id


def oldest_first(versions: Iterable[Turn]) -> list[Turn]:
    """Sort a message's versions. Two instances may have given the same number, and the id then decides."""
    return sorted(versions, key=lambda turn: (turn.version, turn.id))


class DamagedChat(Problem):
    pass


class SetAside(Problem):
    """Reports that the file was damaged, and that a new one has been started."""


class ChatStore:
    """Stores each turn in its own row, so that what two instances add to one conversation is kept as two versions."""

    def __init__(self, home: Home, on_written: Callable[[Problem | None], None] = lambda problem: None) -> None:
        self.path = home.root / "chats.sqlite"
        self._on_written = on_written
        self._queue: dict[tuple[str, str], tuple[str, tuple[object, ...]]] = {}
        self._queueing, self._writing = threading.RLock(), threading.Lock()
        self._timer: threading.Timer | None = None
        self._saved_drafts: dict[str, tuple[Attachment, ...]] = {}  # each draft's attachments, by its chat's id

    def save(self, chat: Chat, turns: Iterable[Turn] = (), deleted: Iterable[str] = ()) -> None:
        """Store the chat and these turns, and erase the turns with the `deleted` ids, all in one transaction."""
        names = ("left_out", "draft", "draft_images", "options", "model", "slow_accepted", "pinned")
        details = {name: getattr(chat, name) for name in names} | {"shown": chat.turns[-1].id if chat.turns else ""}
        values = (chat.id, _storable(chat.title), chat.updated, json.dumps(details, default=asdict))
        with self._queueing:
            self._add("chat", chat.id, "INSERT OR REPLACE INTO chats VALUES (?, ?, ?, ?)", *values)
            if changed := list(turns):
                before = {turn.id: follows for follows, turn in chat.every_turn()}
                for turn in changed:
                    self._save_turn(chat.id, turn, before.get(turn.id))
            if self._saved_drafts.get(chat.id) != chat.draft_attachments:
                self._saved_drafts[chat.id] = chat.draft_attachments
                draft = Turn(_DRAFT, id=f"{chat.id}-{_DRAFT}", attachments=chat.draft_attachments)
                if draft.attachments:
                    self._save_turn(chat.id, draft)
                else:
                    deleted = (*deleted, draft.id)
            for turn_id in deleted:
                self._add("turn", turn_id, "DELETE FROM turns WHERE id = ?", turn_id)

    def delete(self, chat_id: str) -> None:
        self._saved_drafts.pop(chat_id, None)
        with self._queueing:
            self._add("chat", chat_id, "DELETE FROM chats WHERE id = ?", chat_id)
            self._add("turns", chat_id, "DELETE FROM turns WHERE chat = ?", chat_id)

    def titles(self, search: str = "") -> list[ChatSummary]:
        """Return the matching chats, newest first. Each word must be in the title or in some version of a message."""
        return self._read(lambda file: _summaries(file, search_words(_storable(search))))

    def latest(self) -> Chat | None:
        found = self._read(lambda file: file.execute("SELECT id FROM chats ORDER BY updated DESC LIMIT 1").fetchone())
        return self.load(found[0]) if found else None

    def load(self, chat_id: str) -> Chat:
        try:
            return self._read(lambda file: _load(file, chat_id))
        except (ValueError, TypeError, KeyError) as error:
            raise DamagedChat(f"That conversation is damaged in {self.path}.", "Open another, or delete it.") from error

    def flush(self) -> None:
        """Write the queued changes now. What cannot be written stays queued."""
        with self._writing:
            with self._queueing:
                batch, self._timer = dict(self._queue), None
            if not batch:
                return
            problem = None
            try:
                statements = [*batch.values(), (f"PRAGMA user_version = {FORMAT}", ())]
                self._use(lambda file: [file.execute(*statement) for statement in statements])
            except Problem as error:
                problem = error
            with self._queueing:
                if problem:
                    self._write_after(_RETRY_DELAY)
                else:
                    self._queue = {key: each for key, each in self._queue.items() if each is not batch.get(key)}
            self._on_written(problem)

    def close(self) -> None:
        self.flush()
        if timer := self._timer:
            timer.cancel()

    def _save_turn(self, chat_id: str, turn: Turn, follows: str | None = None) -> None:
        rest = {name: value for name, value in vars(turn).items() if name not in ("id", "role", "text")}
        details = json.dumps(rest | {"follows": follows}, default=asdict)
        self._add("turn", turn.id, _SAVE_TURN, turn.id, chat_id, turn.role, _storable(turn.text), details)

    def _add(self, kind: str, name: str, statement: str, *values: object) -> None:
        with self._queueing:
            self._queue.pop((kind, name), None)  # Changes are written in the order in which they were last made.
            self._queue[kind, name] = (statement, values)
            self._write_after(_WRITE_DELAY)

    def _write_after(self, seconds: float) -> None:
        if not self._timer:
            self._timer = threading.Timer(seconds, self.flush)
            self._timer.daemon = True
            self._timer.start()

    def _read(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        self.flush()
        return self._use(work)

    def _use(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        with locked(self.path.with_name(f".{self.path.name}.lock")), using_file(self.path):
            try:
                return self._transact(work)
            except sqlite3.Error as error:
                if getattr(error, "sqlite_errorcode", 0) & 0xFF not in _DAMAGE:
                    what = f"Conversations cannot be kept in {self.path}: {error}."
                    raise Problem(what, "Check the disk's free space and the file's permissions.") from error
            kept = replace_file(self.path, self.path.with_name(f"{self.path.name}.damaged-{time.time_ns()}"))
            self._saved_drafts.clear()
            self._on_written(
                SetAside(f"The saved conversations were damaged. The file is kept as {kept}.", "A new one was started.")
            )
        return self._use(work)

    def _transact(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        with suppress(FileExistsError):
            self.path.touch(0o600, exist_ok=False)
        with closing(sqlite3.connect(self.path)) as file:
            if (version := file.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
                raise Problem(
                    f"{self.path} was written by a newer Elbowroom, so it was left as it is and nothing is saved.",
                    "Update Elbowroom, or set ELBOWROOM_HOME to another folder.",
                )
            if not version:
                file.executescript(_SCHEMA)
            file.execute("PRAGMA secure_delete = ON")
            with file:
                return work(file)


def has_chats(home: Home) -> bool:
    """Tell whether any chat is stored, without waiting for a lock or changing the file.

    A file that cannot be read counts, so that the chat page can say why.
    """
    path = home.root / "chats.sqlite"
    try:
        if not path.exists() or not path.stat().st_size:
            return False
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", timeout=0, uri=True)) as file:
            return file.execute("SELECT 1 FROM chats LIMIT 1").fetchone() is not None
    except (OSError, sqlite3.Error):
        return True


def _summaries(file: sqlite3.Connection, words: list[str]) -> list[ChatSummary]:
    found: dict[str, set[str]] = {}
    best: dict[str, tuple[int, str]] = {}  # each chat's first message with the most of the words, after their count
    for chat, text in file.execute("SELECT chat, text FROM turns ORDER BY place") if words else ():
        folded = text.casefold()
        if hits := [word for word in words if word in folded]:
            found.setdefault(chat, set()).update(hits)
            if chat not in best or len(hits) > best[chat][0]:
                best[chat] = len(hits), excerpt(text, hits)
    return [
        ChatSummary(chat, title, updated, bool(pinned), best[chat][1] if chat in best else "")
        for chat, title, updated, pinned in file.execute(_SUMMARIES)
        if all(word in found.get(chat, ()) or word in title.casefold() for word in words)
    ]


def _load(file: sqlite3.Connection, chat_id: str) -> Chat:
    if not (found := file.execute("SELECT title, updated, details FROM chats WHERE id = ?", (chat_id,)).fetchone()):
        raise Missing("That conversation has been deleted.", "Open another, or start a new one.")
    rows = file.execute("SELECT id, role, text, details FROM turns WHERE chat = ? ORDER BY place", (chat_id,))
    turns = [{**json.loads(details), "id": name, "role": role, "text": text} for name, role, text, details in rows]
    content = {**json.loads(found[2]), "id": chat_id, "title": found[0], "updated": found[1]}
    content["other_versions"] = _by_turn_before([turn for turn in turns if turn["role"] != _DRAFT])
    content["draft_attachments"] = next((turn["attachments"] for turn in turns if turn["role"] == _DRAFT), [])
    chat = load(Chat, content)
    chat.other_versions = {follows: oldest_first(versions) for follows, versions in chat.other_versions.items()}
    chat.show_turn(content.get("shown", ""))
    return chat


def _by_turn_before(turns: list[dict[str, Any]]) -> dict[str, list[dict[str, Any]]]:
    """Group the rows. A turn starts the chat if another instance has deleted the one that it followed."""
    grouped: dict[str, list[dict[str, Any]]] = {}
    known, previous = {turn["id"] for turn in turns}, ""
    for turn in turns:
        follows = previous if turn.get("follows") is None else turn["follows"]
        grouped.setdefault(follows if follows in known else "", []).append(turn)
        previous = turn["id"]
    return grouped


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode()
