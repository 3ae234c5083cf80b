"""Finds model files by their names and sizes, without reading a header. Whatever is in the way costs only itself."""

import os
import re
import stat
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from elbowroom.app.common.errors import file_problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.text import one_line
from elbowroom.app.common.units import MIB
from elbowroom.app.models.file_names import is_side_file, shard_names, shards_of, title_of
from elbowroom.app.models.library.disk_use import identity_of
from elbowroom.app.models.library.ollama import tag_of, tagged_blobs
from elbowroom.app.models.library.places import LibrarySource, Place
from elbowroom.app.models.local import magic_of

_DEEPEST = 10
_NEVER_MODELS = ("node_modules", "site-packages", "__pycache__", "$RECYCLE.BIN", "System Volume Information")
_NEVER_CHATS = ("incomplete-", "ggml-vocab-")  # GPT4All's partial downloads, and llama.cpp's test files
_OTHER_ENDING = re.compile(r".+\.(?!bin$)[a-z]+\d?", re.IGNORECASE | re.DOTALL)
_SMALLEST_UNNAMED = MIB

Stamp = list[list[int] | None]  # for each shard, whatever changes when it does; None for one that is missing


@dataclass(frozen=True)
class ModelFile:
    name: str
    path: Path  # the first of its shards that is there
    source: LibrarySource
    size: int
    stamp: Stamp
    links: tuple[Path, ...] = ()  # other names of the same file

    @property
    def paths(self) -> tuple[Path, ...]:
        return self.path, *self.links

    @property
    def shards(self) -> list[Path]:
        """List every shard, under each of the file's names."""
        return [shard for path in self.paths for shard in shards_of(path)]


@dataclass(frozen=True)
class ScanResult:
    models: tuple[ModelFile, ...]
    notes: tuple[str, ...]  # places that could not be read
    doubtful: tuple[ModelFile, ...]  # named like side files, so that only their headers can tell


def find_models(places: Iterable[Place], job: Job) -> ScanResult:
    """A file that is in several places is listed under the first."""
    search = _Search(job)
    for place in places:
        search.look_at(place)
    models, doubtful = list[ModelFile](), list[ModelFile]()
    for found in search.models.values():
        is_doubtful = all(is_side_file(f"{path.parent.name}/{path.name}") for path in found.paths)
        (doubtful if is_doubtful else models).append(found)
    return ScanResult(tuple(models), tuple(dict.fromkeys(search.notes)), tuple(doubtful))


def name_of(path: Path) -> str:
    """Find a better name than the file's: Ollama names a file for its hash, and Jan calls every file model.gguf."""
    title = tag_of(path) or title_of(path.name)
    if title.lower() in ("model", "ggml-model"):
        folder = next((part for part in path.parts if part.startswith("models--")), path.parent.name)
        title = title_of(folder.rpartition("--")[2]) or title
    return one_line(title, 200)


class _Search:
    def __init__(self, job: Job) -> None:
        self.models: dict[object, ModelFile] = {}
        self.notes: list[str] = []
        self._job = job
        self._visited: set[object] = set()

    def look_at(self, place: Place) -> None:
        try:
            if stat.S_ISDIR(place.path.stat().st_mode):
                self._walk(place.path, place.source, 0)
            else:
                self._add(place.path, place.source)
        except (FileNotFoundError, NotADirectoryError, ValueError):
            if place.source is LibrarySource.FOLDER:
                self.notes.append(f"{place.path} is not there. Connect its disk, or stop looking in it.")
        except OSError as error:
            self._note(error)

    def _note(self, error: OSError) -> None:
        self.notes.append(f"{file_problem(error, error.filename).what} Models in it are not listed.")

    def _walk(self, folder: Path, source: LibrarySource, depth: int) -> None:
        self._job.check()
        try:
            if (identity := identity_of(folder, folder.stat())) in self._visited:
                return
            self._visited.add(identity)
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            self._note(error)
            return
        folders = {entry.name: entry for entry in entries if _is_folder(entry)}
        if "blobs" in folders and "manifests" in folders:
            for tag, blob in tagged_blobs(folder, self._note):
                self._add(blob, LibrarySource.OLLAMA, one_line(tag, 200))
            del folders["blobs"], folders["manifests"]
        elif folder.name.startswith("models--"):
            folders.pop("blobs", None)  # the snapshots give them their names
        models = (entry.name for entry in entries if entry.name not in folders and _may_be_model(entry))
        for first in dict.fromkeys(shard_names(name)[0] for name in models):
            self._add(folder / first, source)
        for name in folders if depth < _DEEPEST else ():
            if not name.startswith(".") and name not in _NEVER_MODELS:
                self._walk(folder / name, source, depth + 1)

    def _add(self, path: Path, source: LibrarySource, name: str | None = None) -> None:
        shards = {shard: _file_stat(shard) for shard in shards_of(path)}
        present = {shard: facts for shard, facts in shards.items() if facts}
        if not present:
            return
        path = next(iter(present))
        identity = tuple(identity_of(shard, facts) for shard, facts in present.items())
        if not (known := self.models.get(identity)):
            stamp: Stamp = [[each.st_size, each.st_mtime_ns, each.st_ino] if each else None for each in shards.values()]
            size = sum(facts.st_size for facts in present.values())
            self.models[identity] = ModelFile(name or name_of(path), path, source, size, stamp)
        elif path != known.path and path not in known.links:
            self.models[identity] = replace(known, links=(*known.links, path))


def _file_stat(path: Path) -> os.stat_result | None:
    try:
        facts = path.stat()
    except OSError:
        return None
    return facts if stat.S_ISREG(facts.st_mode) else None


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself
        return False


def _may_be_model(entry: os.DirEntry[str]) -> bool:
    named = entry.name.lower().endswith(".gguf")
    if (not named and _OTHER_ENDING.fullmatch(entry.name)) or entry.name.startswith(_NEVER_CHATS):
        return False
    return not entry.name.startswith(".") and (named or _is_unnamed_gguf(Path(entry.path)))


def _is_unnamed_gguf(path: Path) -> bool:
    facts = _file_stat(path)
    return facts is not None and facts.st_size >= _SMALLEST_UNNAMED and magic_of(path) == b"GGUF"
