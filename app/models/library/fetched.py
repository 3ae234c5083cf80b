"""Finds what Elbowroom fetched or made besides models: the sources of conversions, and unfinished work."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from elbowroom.app.models.downloads.record import PARTIAL_SUFFIX, DownloadRecord, settled
from elbowroom.app.models.importing.offer import conversion_identity
from elbowroom.app.store.files import delete_file
from elbowroom.app.store.home import Home


class Fetched:
    """Finds the files in the Hub's cache that are ours, and the conversions that they belong to."""

    def __init__(self, home: Home) -> None:
        self.downloaded = DownloadRecord(home).paths()
        self.converted = Path(os.path.realpath(home.imported_models))
        self._folders = {folder.name.rpartition("-")[2]: folder for folder in self.converted.glob("*-*")}
        self._sources: dict[Path, list[Path]] = {}  # by snapshot
        for file in sorted(self.downloaded):
            if file.suffix.lower() != ".gguf" and file.parent.parent.name == "snapshots":
                self._sources.setdefault(file.parent, []).append(file)

    def sources_of(self, quant: Path) -> list[Path]:
        """Return the safetensors, configuration and tokenizer that were fetched to make a converted file."""
        folder = settled(quant).parent
        return [file for snapshot, files in self._sources.items() if self._folder(snapshot) == folder for file in files]

    def unused_sources(self, repository: Path) -> list[Path]:
        """Return those from which no quant has been made, or whose quants have all gone."""
        ours = (snapshot for snapshot in self._sources if snapshot.parent.parent == repository)
        unused = (each for each in ours if not ((folder := self._folder(each)) and quants_in(folder)))
        return [file for snapshot in unused for file in self._sources[snapshot]]

    def is_in_use(self, repository: Path) -> bool:
        """Say whether any instance is downloading from the repository, or converting it, at this moment."""
        folders = (self._folder(snapshot) for snapshot in self._sources if snapshot.parent.parent == repository)
        locks = (repository.parent / ".locks" / repository.name).glob("*.lock")
        return any(map(_is_held, (*locks, *(folder / ".lock" for folder in folders if folder))))

    def sweep(self) -> None:
        """Remove the 16-bit copies of conversions that were killed. A conversion cannot go on from them."""
        from filelock import FileLock

        for folder in {file.parent for file in self.converted.glob("*/*.partial")}:
            with suppress(OSError), FileLock(folder / ".lock", timeout=0):  # its Timeout is an OSError
                for file in folder.glob("*.partial"):
                    delete_file(file)

    def _folder(self, snapshot: Path) -> Path | None:
        return self._folders.get(conversion_identity(repository_name(snapshot.parent.parent), snapshot.name))


def repository_name(repository: Path) -> str:
    return repository.name.removeprefix("models--").replace("--", "/", 1)


def quants_in(conversion: Path) -> list[Path]:
    return list(conversion.glob("*.gguf"))


def partial_downloads(repository: Path) -> list[Path]:
    return sorted((repository / "blobs").glob(f"*{PARTIAL_SUFFIX}"))


def size_of(files: Iterable[Path]) -> int:
    size = 0
    for file in files:
        with suppress(OSError):  # another instance may have removed it
            size += file.stat().st_size
    return size


def _is_held(lock_file: Path) -> bool:
    from filelock import FileLock, Timeout

    try:
        if lock_file.exists():
            with FileLock(lock_file, timeout=0):
                pass
    except OSError as error:
        return isinstance(error, Timeout)
    return False
