"""Records which files Elbowroom downloaded. Other tools share the Hub's cache, and we never delete their files."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from elbowroom.app.common.errors import Problem
from elbowroom.app.store.document import Document, Records
from elbowroom.app.store.files import real_path
from elbowroom.app.store.home import Home

PARTIAL_SUFFIX = ".elbowroom.incomplete"  # of a download that is not finished, so its name shows that it is ours
_Stamp: Any = list[int] | None  # size and mtime


class DownloadRecord:
    """Remembers which files we downloaded. A failed save is no error: at worst, we decline to delete a file."""

    def __init__(self, home: Home) -> None:
        self._stamps = Records(Document(home.root / "downloads.json"), "files", _Stamp, most=sys.maxsize)

    def paths(self) -> set[Path]:
        """Return our files as the cache's snapshots name them. One that another tool fetched again is that tool's."""
        files = self._stamps.load()
        return {settled(Path(name)) for name, stamp in files.items() if (now := _stamp(name)) and stamp in (now, None)}

    def names_any_in(self, folder: Path) -> bool:
        """Say whether we downloaded into a folder, even if it cannot be reached now."""
        return any(folder in Path(name).parents for name in self._stamps.load())

    def add(self, paths: Sequence[Path]) -> None:
        if paths:
            self._stamps.learn(lambda _: {str(settled(path)): _stamp(path) for path in paths})

    def add_link(self, link: Path) -> None:
        """Record another name for a file, if the file is ours. This may raise OSError."""
        if any(link.samefile(path) for path in self.paths()):
            self.add([link])

    def forget(self, paths: Sequence[Path]) -> None:
        gone = {settled(path) for path in paths}
        with suppress(Problem):
            self._stamps.forget(lambda name: "\0" in name or settled(Path(name)) in gone)


def settled(path: Path) -> Path:
    """Return one spelling of a path, however its folder was reached. The file itself may be a link."""
    return real_path(path.parent) / path.name


def _stamp(path: Path | str) -> list[int] | None:
    try:
        stat = Path(path).stat()
    except (OSError, ValueError):  # ValueError is for a name with a NUL in it
        return None
    return [stat.st_size, int(stat.st_mtime)]
