"""Finds what Elbowroom fetched or made besides models: the sources of conversions, and unfinished work."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from elbowroom.app.models.downloads.record import PARTIAL_SUFFIX, DownloadRecord, settled
from elbowroom.app.models.importing.offer import conversion_identity
from elbowroom.app.models.library.disk_use import disk_use, total_of
from elbowroom.app.models.library.download_folders import DownloadFolders
from elbowroom.app.models.library.places import matching
from elbowroom.app.store.files import delete_file, real_path
from elbowroom.app.store.home import Home


class Fetched:
    """Finds the files in the Hub's cache that are ours, and the conversions that they belong to."""

    def __init__(self, home: Home) -> None:
        self.record = DownloadRecord(home)
        self.downloaded = self.record.paths()
        self.folders = DownloadFolders(home)
        self.converted = [real_path(each) for each in self.folders.conversions]
        self._conversions: dict[str, list[Path]] = {}  # A model's quants may have been made on several drives.
        for folder in (folder for each in dict.fromkeys(self.converted) for folder in matching(each, "*-*")):
            self._conversions.setdefault(_identity(folder), []).append(folder)
        self._sources: dict[Path, list[Path]] = {}  # by snapshot
        for file in sorted(self.downloaded):
            if file.suffix.lower() != ".gguf" and file.parent.parent.name == "snapshots":
                self._sources.setdefault(file.parent, []).append(file)

    def sources_of(self, quant: Path) -> list[Path]:
        """Return the safetensors, configuration and tokenizer that were fetched to make a converted file."""
        folder = settled(quant).parent
        return [file for snapshot, files in self._sources.items() if folder in self._made(snapshot) for file in files]

    def quants_beside(self, quant: Path) -> list[Path]:
        """Return all that were made from the same files as this one."""
        return _quants_in(self._conversions.get(_identity(quant.parent), []))

    def unused_sources(self, repository: Path) -> list[Path]:
        """Return those from which no quant has been made, or whose quants have all gone."""
        if self.folders.absent:  # Their quants may be on the drive that is unplugged.
            return []
        ours = (snapshot for snapshot in self._sources if snapshot.parent.parent == repository)
        unused = (each for each in ours if not _quants_in(self._made(each)))
        return [file for snapshot in unused for file in self._sources[snapshot]]

    def is_in_use(self, repository: Path) -> bool:
        """Say whether any instance is downloading from the repository, or converting it, at this moment."""
        folders = (folder for each in self._sources if each.parent.parent == repository for folder in self._made(each))
        locks = (repository.parent / ".locks" / repository.name).glob("*.lock")
        return any(map(_is_held, (*locks, *(folder / ".lock" for folder in folders))))

    def sweep(self) -> None:
        """Remove the 16-bit copies of conversions that were killed. A conversion cannot go on from them."""
        from filelock import FileLock

        for folder in {file.parent for each in self.converted for file in matching(each, "*/*.partial")}:
            with suppress(OSError), FileLock(folder / ".lock", timeout=0):  # its Timeout is an OSError
                for file in folder.glob("*.partial"):
                    delete_file(file)

    def _made(self, snapshot: Path) -> list[Path]:
        return self._conversions.get(conversion_identity(repository_name(snapshot.parent.parent), snapshot.name), [])


def _identity(conversion: Path) -> str:
    return conversion.name.rpartition("-")[2]


def repository_name(repository: Path) -> str:
    return repository.name.removeprefix("models--").replace("--", "/", 1)


def _quants_in(conversions: Iterable[Path]) -> list[Path]:
    return [quant for each in conversions for quant in each.glob("*.gguf")]


def partial_downloads(repository: Path) -> list[Path]:
    return sorted((repository / "blobs").glob(f"*{PARTIAL_SUFFIX}"))


def size_of(files: Iterable[Path]) -> int:
    return total_of(disk_use(files))


def _is_held(lock_file: Path) -> bool:
    from filelock import FileLock, Timeout

    try:
        if lock_file.exists():
            with FileLock(lock_file, timeout=0):
                pass
    except OSError as error:
        return isinstance(error, Timeout)
    return False
