"""Deletes what Elbowroom downloaded or converted, and nothing else."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from elbowroom.app.common.errors import Problem, using_file
from elbowroom.app.common.units import count_text, size_text
from elbowroom.app.models.downloads.record import DownloadRecord, settled
from elbowroom.app.models.file_names import model_file_sets
from elbowroom.app.models.library.disk_use import identity_of, space_taken
from elbowroom.app.models.library.fetched import Fetched, partial_downloads, repository_name, size_of
from elbowroom.app.models.library.places import SOURCE_NAMES, LibrarySource, matching, settings_text
from elbowroom.app.models.library.search import ModelFile
from elbowroom.app.models.local import read_variant
from elbowroom.app.store.files import delete_file
from elbowroom.app.store.home import Home

_CONVERSION_FOLDER = re.compile(r".+-[0-9a-f]{12}")
_MODEL_FLAGS = ("-m", "--model", "-md", "--model-draft", "--mmproj")
_TOOLS = (LibrarySource.OLLAMA, LibrarySource.LM_STUDIO, LibrarySource.JAN, LibrarySource.GPT4ALL)


class Ownership(Fetched):
    def __init__(self, home: Home) -> None:
        super().__init__(home)
        self._names = {path.name for path in self.downloaded}

    def files_of(self, found: ModelFile) -> list[Path]:
        """List the model's shards and links that are ours."""
        likely = (p for p in found.shards if p.name in self._names or _CONVERSION_FOLDER.fullmatch(p.parent.name))
        return [path for path in dict.fromkeys(map(settled, likely)) if self._is_ours(path)]

    def share_of_sources(self, found: ModelFile) -> int:
        """Return the bytes of the safetensors behind a conversion, which all of its quants share equally."""
        if not _CONVERSION_FOLDER.fullmatch(found.path.parent.name):
            return 0
        return size_of(self.sources_of(found.path)) // max(len(self.quants_beside(found.path)), 1)

    def _is_ours(self, path: Path) -> bool:
        return path in self.downloaded or (path.parent.parent in self.converted and os.path.isfile(path))  # noqa: PTH113 - never raises


@dataclass(frozen=True)
class Deletion:
    name: str
    files: tuple[Path, ...]
    blobs: tuple[Path, ...]  # that nothing else in the Hub's cache links to
    freed: int
    size: int = 0  # of the model itself
    sources: int = 0  # bytes of safetensors that go with it
    kept_sources: int = 0  # bytes of safetensors that stay for another quant

    @property
    def consequence(self) -> str:
        files, freed = f"This removes {count_text(len(self.files), 'file')} for good", size_text(self.freed)
        if self.freed < self.size + self.sources:
            return f"{files}. It frees only {freed}, because the same data is also kept under another name."
        if self.sources:
            return f"{files} and frees {freed}, including the {size_text(self.sources)} that it was converted from."
        kept = f" The {size_text(self.kept_sources)} that it was converted from stay until its last quant is deleted."
        return f"{files} and frees {freed}." + (kept if self.kept_sources else "")


def plan_deletion(found: ModelFile, home: Home) -> Deletion:
    ownership = Ownership(home)
    if not (files := ownership.files_of(found)):
        where = f"Delete it in {SOURCE_NAMES[found.source]}." if found.source in _TOOLS else f"It is at {found.path}."
        raise Problem(f"Elbowroom did not download {found.name}, so it will not delete it.", where)
    with using_file(found.path):
        for repository in _repositories_of(files):
            files += _side_files(repository, files, ownership)
        sources, kept = ownership.sources_of(found.path), []
        if set(ownership.quants_beside(settled(found.path))) - set(files):
            sources, kept = [], sources
        files += sources
        for repository in _repositories_of(sources):
            if ownership.is_in_use(repository):
                what = f"Another quant of {found.name} is being made from the same files."
                raise Problem(what, "Let that finish or stop it, and then delete this one.")
            files += ownership.unused_sources(repository)  # those of the repository's other commits
        deletion = _deletion(found.name, list(dict.fromkeys(files)))
    return replace(deletion, size=size_of(found.shards), sources=size_of(sources), kept_sources=size_of(kept))


def unfinished(home: Home) -> list[Deletion]:
    """Return what stopped downloads and conversions have left, by repository. It is kept so that they can go on."""
    fetched, found = Fetched(home), []
    listed = {
        Path(os.path.realpath(folder)) for cache in fetched.folders.caches for folder in matching(cache, "models--*")
    }
    ours = _repositories_of(fetched.downloaded)
    for repository in sorted(listed | ours):
        with suppress(OSError):
            files = partial_downloads(repository)
            if repository in ours:
                side_files = (each for each in _side_files(repository, (), fetched) if repository in each.parents)
                files += [*fetched.unused_sources(repository), *side_files]
            # Merely planning a conversion fetches its config.json, which is not worth a word.
            if any(file.name != "config.json" for file in files) and not fetched.is_in_use(repository):
                found.append(_deletion(repository_name(repository), files))
    return found


def discard_unfinished(repository: str, home: Home) -> list[Deletion]:
    """Delete an unfinished download. It is looked for again, since it may have gone on since it was listed."""
    chosen = [each for each in unfinished(home) if each.name.casefold() == repository.casefold()]
    for deletion in chosen:
        carry_out(deletion, home)
    return chosen


def discard_copies(files: Iterable[Path], home: Home) -> None:
    """Delete those of these files that are ours. One that cannot go stays on the Models page."""
    if present := [settled(file) for file in files if os.path.lexists(file)]:
        with suppress(Problem, OSError):
            carry_out(_deletion("", DownloadRecord(home).paths().intersection(present)), home)


def _side_files(repository: Path, going: Collection[Path], fetched: Fetched) -> list[Path]:
    """Our projectors and prediction heads go with their repository's last model."""
    if any(fetched.record.names_any_in(each / repository.name) for each in fetched.folders.absent):
        return []  # The model may be on a drive that is unplugged.
    files = (file for each in (repository, *fetched.folders.counterparts(repository)) for file in _snapshot_files(each))
    left = [file for file in files if file not in going and file.suffix.lower() == ".gguf"]
    return [] if any(map(_is_model, left)) else [file for file in left if file in fetched.downloaded]


def _deletion(name: str, files: Collection[Path]) -> Deletion:
    kept = {_blob_of(file) for each in _repositories_of(files) for file in _snapshot_files(each) if file not in files}
    blobs = [blob for blob in dict.fromkeys(map(_blob_of, files)) if blob and blob not in kept]
    data = ((path, path.stat()) for path in (*files, *blobs) if not path.is_symlink())
    names = Counter((identity_of(path, each), each.st_nlink, space_taken(path, each)) for path, each in data)
    freed = sum(size for (_, links, size), count in names.items() if links <= count)
    return Deletion(name, tuple(files), tuple(blobs), freed)


def _repositories_of(files: Iterable[Path]) -> set[Path]:
    return {repository for file in files if (repository := _repository_of(file))}


def _is_model(file: Path) -> bool:
    if model_file_sets([file.name]):
        return True
    with suppress(Problem):
        return bool(read_variant(file))
    return False


def carry_out(deletion: Deletion, home: Home) -> None:
    # Blobs first: one that cannot go keeps its name, and so stays in the list.
    for path in (*deletion.blobs, *deletion.files):
        with using_file(path):
            delete_file(path)
    DownloadRecord(home).forget(deletion.files)
    for file in deletion.files:
        with suppress(OSError):
            _tidy(file)


def refuse_if_running(found: ModelFile, ours: Iterable[Path] = ()) -> None:
    """Refuse if a server uses the model. `ours` are this instance's files, and others show in their command lines."""
    paths = {os.path.realpath(path) for path in found.paths}
    in_use = [*map(str, ours), *_served_files()]
    if any(os.path.realpath(path) in paths for path in in_use):
        raise Problem(f"{found.name} is running.", "Stop it, and then delete it.")


def _served_files() -> Iterable[str]:
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):  # Windows gives plain errors for a process that is starting or ending.
            for flag, value in pairwise(process.cmdline()):
                if flag in _MODEL_FLAGS:
                    yield value if Path(value).is_absolute() else str(Path(process.cwd(), value))


def _repository_of(file: Path) -> Path | None:
    snapshots = (each for each in file.parents if each.name == "snapshots" and each.parent.name.startswith("models--"))
    return next((each.parent for each in snapshots), None)


def _snapshot_files(repository: Path) -> Collection[Path]:
    def refuse(error: OSError) -> None:
        raise error  # a snapshot that cannot be read may link to anything

    walk = os.walk(repository / "snapshots", onerror=refuse)
    return [Path(folder, name) for folder, _, names in walk for name in names]


def _blob_of(file: Path) -> Path | None:
    """Follow the link one step only, since the blob may itself link into a store that other repositories share."""
    if not file.is_symlink() or not (repository := _repository_of(file)):
        return None
    target = settled(file.parent / file.readlink())
    return target if target.parent == Path(os.path.realpath(repository / "blobs")) else None


def _tidy(file: Path) -> None:
    """Remove what a deletion leaves behind. The Hub's client calls a branch without its snapshot corrupt."""
    if not (repository := _repository_of(file)):
        if [each.name for each in file.parent.iterdir()] == [".lock"]:
            (file.parent / ".lock").unlink(missing_ok=True)
        file.parent.rmdir()
        if file.parent.name == "blobs" and not any(file.parent.parent.iterdir()):  # nothing had arrived whole
            file.parent.parent.rmdir()
        return
    with suppress(OSError):
        for folder in file.parents[: file.parents.index(repository / "snapshots")]:
            folder.rmdir()
    commit = file.relative_to(repository / "snapshots").parts[0]
    if not (repository / "snapshots" / commit).exists():
        for branch in list((repository / "refs").rglob("*")):
            if settings_text(branch).strip() == commit:
                branch.unlink()
    if not any((repository / "snapshots").iterdir()):
        for name in ("blobs", "refs", "snapshots"):
            if (repository / name).exists():
                (repository / name).rmdir()
        repository.rmdir()
