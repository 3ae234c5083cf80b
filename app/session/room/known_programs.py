"""Stores what each game or program has taken of the card, and whether Elbowroom makes room when it starts."""

from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Annotated, Any

from elbowroom.app.common.units import size_text
from elbowroom.app.store.document import Document, Records
from elbowroom.app.store.home import Home
from elbowroom.app.store.schema import Range


class StartRule(StrEnum):
    AUTOMATIC = "automatic"
    ALWAYS = "always"
    WHEN_FULL = "when_full"  # Room is made only once the card fills up, as for any other program.


@dataclass(frozen=True)
class KnownProgram:
    title: str
    is_game: bool = False
    took: Annotated[int, Range(0, 1 << 60)] | None = None  # the most VRAM that it was seen to hold
    heavy: tuple[str, ...] = ()  # its processes that have held much
    light: tuple[str, ...] | None = None  # These processes ran when it was found to need little.
    rule: StartRule = StartRule.AUTOMATIC

    @property
    def needs_little(self) -> bool:
        return self.light is not None and not self.heavy

    @property
    def gets_room_unasked(self) -> bool:
        return bool(self.heavy) or (self.is_game and not self.needs_little)

    @property
    def description(self) -> str:
        kind = "Needs little" if self.needs_little else "A game" if self.is_game else "Filled the card once"
        return kind if self.took is None else f"{kind} · took {size_text(self.took)}"


class KnownPrograms:
    """Keeps the programs by their case-folded titles."""

    def __init__(self, home: Home) -> None:
        self._path = home.root / "programs.json"
        self._records = Records(Document(self._path), "programs", KnownProgram)
        self._read: tuple[object, dict[str, KnownProgram]] = (None, {})

    def load(self) -> dict[str, KnownProgram]:
        """Return the known programs.

        It is the same object until the file changes, so that this is cheap to call at every look.
        """
        version = None
        with suppress(OSError):
            version = (stat := self._path.stat()).st_mtime_ns, stat.st_size, stat.st_ino
        if version != self._read[0]:
            self._read = version, self._records.load()
        return self._read[1]

    def learn(self, title: str, **facts: Any) -> None:
        key = title.casefold()
        self._records.learn(lambda known: {key: replace(known.get(key) or KnownProgram(title), **facts)})

    def overrule(self, program: KnownProgram, rule: StartRule) -> None:
        key = program.title.casefold()
        self._records.save(key, replace(self.load().get(key, program), rule=rule))
