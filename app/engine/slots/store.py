"""The saved slots on disk. They hold the user's words, so only the user can read them, and they go with the app."""

import shutil
import threading
import zlib
from collections.abc import Collection, Hashable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.units import GIB, MIB
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.settings import Context
from elbowroom.app.store.files import delete_file
from elbowroom.app.store.home import Home
from elbowroom.app.store.scratch import GuardedFolder, remove_stale_scratch

MOST_BYTES = 8 * GIB
_SPARE_SPACE = GIB  # left free on the disk
_CHECKED_AT_ONCE = 4 * MIB


@dataclass(frozen=True)
class SavedSlot:
    model: Hashable
    number: int
    context: Context  # the settings that it was read with
    tokens: int
    file: Path
    size: int
    checksum: int | None = None  # None until the engine has left the card, since it takes time


class SlotStore:
    """Its methods are safe to call from several threads."""

    def __init__(self, home: Home) -> None:
        self._parent = home.root / "slots"
        self._folder: GuardedFolder | None = None
        self._saved: list[SavedSlot] = []  # the oldest first
        self._names = count()
        self._lock = threading.RLock()
        self.times_cleared = 0
        remove_stale_scratch(self._parent)

    def folder(self) -> Path | None:
        """Return the folder in which an engine saves its slots, or None if it cannot be made."""
        with self._lock, suppress(Problem, OSError):
            if not self._folder or not self._folder.path.is_dir():
                if self._folder:
                    self._folder.remove()
                self._folder = GuardedFolder(self._parent)
            return self._folder.path
        return None

    def saved_for(self, plan: Plan) -> list[SavedSlot]:
        model = _model_of(plan)
        with self._lock:
            return [each for each in self._saved if each.model == model]

    def new_file(self, size: int) -> Path | None:
        """Free about so many bytes, and return a new file's path. Return None if they cannot be freed."""
        if size > MOST_BYTES or not (folder := self.folder()):
            return None
        self._shrink_to(MOST_BYTES - size)
        has_room = shutil.disk_usage(folder).free >= size + _SPARE_SPACE
        return folder / f"{next(self._names)}.bin" if has_room else None

    def keep(self, plan: Plan, number: int, tokens: int, file: Path, times_cleared: int) -> None:
        """`times_cleared` is from before the save began."""
        with self._lock:
            if times_cleared != self.times_cleared:
                _remove(file)
                return
            file.chmod(0o600)
            for old in self.saved_for(plan):
                if old.number == number:
                    self.drop(old)
            self._saved.append(
                SavedSlot(_model_of(plan), number, plan.settings.context, tokens, file, file.stat().st_size)
            )
            self._shrink_to(MOST_BYTES)

    def seal(self, written: Collection[Path]) -> None:
        """Note the checksums of one engine's files, and remove what it wrote only in part. Call this after its end.

        Another engine may be writing to the same folder meanwhile.
        """
        new = [each.file for each in list(self._saved) if each.checksum is None and each.file in written]
        sums = {file: _checksum(file) for file in new}
        with self._lock:
            self._saved = [replace(each, checksum=sums.get(each.file, each.checksum)) for each in self._saved]
            made = {path for file in written for path in file.parent.glob(f"{file.name}*")}
            for file in made - {each.file for each in self._saved}:
                _remove(file)

    def is_whole(self, slot: SavedSlot) -> bool:
        """llama.cpp checks only a file's structure, and would answer nonsense from damaged numbers."""
        return slot.checksum is not None and _checksum(slot.file) == slot.checksum

    def drop(self, slot: SavedSlot) -> None:
        with self._lock:
            self._saved = [each for each in self._saved if each.file != slot.file]
            _remove(slot.file)

    def clear(self) -> None:
        with self._lock:
            self.times_cleared += 1
            self._shrink_to(-1)

    def close(self) -> None:
        with self._lock:
            self.clear()
            if self._folder:
                self._folder.remove()

    def _shrink_to(self, size: int) -> None:
        with self._lock:
            while self._saved and sum(each.size for each in self._saved) > size:
                self.drop(self._saved[0])


def _model_of(plan: Plan) -> Hashable:
    """Return all that a state's meaning depends on. llama.cpp would take one from any model of the same shape."""
    identity: Hashable = object()
    with suppress(OSError):
        if path := plan.variant.path:
            identity = path.resolve(), (stat := path.stat()).st_size, stat.st_mtime_ns
    return identity, plan.situation.traits.identity, plan.situation.goal.pins.flags


def _checksum(file: Path) -> int | None:
    checksum = 0
    with suppress(OSError), file.open("rb") as stream:
        while piece := stream.read(_CHECKED_AT_ONCE):
            checksum = zlib.crc32(piece, checksum)
        return checksum
    return None


def _remove(file: Path) -> None:
    with suppress(OSError):
        delete_file(file)
