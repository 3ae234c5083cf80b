"""Gives llama.cpp on Windows paths that every build can open: in ASCII, and within Windows's limit on length.

Many builds read their command line in the ANSI code page, and then take it for UTF-8
(https://github.com/ggml-org/llama.cpp/issues/18571). A working folder is passed on apart from the command line and may
have any name. So the program starts in a scratch folder, and reaches its files from there by relative paths and links.
"""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from urllib.parse import quote

from elbowroom.app.common.errors import Problem
from elbowroom.app.models.file_names import shards_of
from elbowroom.app.store.scratch import scratch_folder

NEEDED = sys.platform == "win32"
_LONGEST = 240  # of Windows's 260 characters, since llama.cpp adds a slot's name to its folder
_LONGEST_PARENT = 160  # leaves space for a scratch folder's name, and for a link in it


def parent_for_scratch(path: Path | None) -> Path | None:
    """Return the folder from which `path` is sure to be reached, or None where the temporary folder will do."""
    if NEEDED and path and not str(path).isascii() and len(str(path.parent)) <= _LONGEST_PARENT:
        return path.parent
    return None


def plain_alias(alias: str) -> str:
    """Other letters may arrive as bytes that are not UTF-8, which the engine could not put in its replies."""
    return re.sub(r"[^\x00-\x7f]+", lambda letters: quote(letters[0], errors="replace"), alias) if NEEDED else alias


class PlainPaths:
    """Rewrites each argument that is the absolute path of something that exists. Nothing is copied or moved."""

    def __init__(self, arguments: Sequence[str], parent: Path | None = None) -> None:
        self.folder: Path | None = None  # the program must start here, if it is set
        self._parent, self._scratch, self._numbers = parent, ExitStack(), count()
        self.arguments = [self._plain(each) for each in arguments] if NEEDED else list(arguments)

    def remove(self) -> None:
        self._scratch.close()

    def _plain(self, argument: str) -> str:
        if not (path := Path(argument)).is_absolute() or not os.path.lexists(path):
            return argument
        if argument.isascii():
            return _lengthened(argument)
        self.folder = self.folder or self._new_folder(self._parent)
        # Where there is no way, a recent build may still take the path as it is.
        return self._reach(path, self.folder) or self._reach_by_neighbour(path, self.folder) or argument

    def _reach(self, path: Path, folder: Path) -> str | None:
        for spelling in self._spellings(path, folder):
            with suppress(OSError):
                if spelling.isascii() and len(str(folder / spelling)) <= _LONGEST and path.samefile(folder / spelling):
                    return spelling
        return None

    def _spellings(self, path: Path, folder: Path) -> Iterator[str]:
        """Windows lets anybody make junctions and hard links on NTFS, and symbolic links only in developer mode."""
        with suppress(ValueError):  # it is on another drive
            yield os.path.relpath(path, folder)
        if sys.platform == "win32":
            import _winapi

            with suppress(OSError):
                target, name = (path, "") if path.is_dir() else (path.parent, path.name)
                _winapi.CreateJunction(str(target), str(junction := folder / str(next(self._numbers))))
                yield str(Path(junction.name, name))
        for hard in (True, False):
            with suppress(OSError):
                yield self._link(path, folder, hard).name
        yield _short_name(path)

    def _reach_by_neighbour(self, path: Path, folder: Path) -> str | None:
        """A hard link cannot leave its drive, and a junction cannot rename a file. Together they do both."""
        with suppress(OSError, Problem):
            link = self._link(path, self._new_folder(path.parent), hard=True)
            return _lengthened(str(link)) if str(link).isascii() else self._reach(link, folder)
        return None

    def _link(self, path: Path, folder: Path, hard: bool) -> Path:
        """llama.cpp finds a model's other shards by their names, so they are linked too."""
        shards, stem = shards_of(path), f"file{next(self._numbers)}"  # llama-quantize takes a number for a quant
        endings = [f"-{number:05d}-of-{len(shards):05d}.gguf" for number in range(1, len(shards) + 1)]
        if len(shards) == 1 and not path.name.endswith(endings[0]):
            endings = [path.suffix if path.suffix.isascii() else ""]
        links = [folder / f"{stem}{ending}" for ending in endings]
        for link, shard in zip(links, shards, strict=True):
            if hard:
                os.link(shard.resolve() if shard.is_symlink() else shard, link)
            else:
                link.symlink_to(shard, shard.is_dir())
        return links[shards.index(path)]

    def _new_folder(self, parent: Path | None) -> Path:
        return Path(self._scratch.enter_context(scratch_folder(parent)))


def _lengthened(path: str) -> str:
    """Return the spelling with which Windows lifts its limit on length, where that is needed."""
    if sys.platform != "win32" or len(path) <= _LONGEST or path.startswith("\\\\?\\"):
        return path
    path = os.path.normpath(path)
    return f"\\\\?\\UNC{path[1:]}" if path.startswith("\\\\") else f"\\\\?\\{path}"


def _short_name(path: Path) -> str:
    """Return the path with its folders under their 8.3 names, on a drive that keeps those."""
    if sys.platform == "win32":
        import ctypes

        kept = path.name if path.name.isascii() else ""  # shards are found by it
        short = ctypes.create_unicode_buffer(_LONGEST)
        if 0 < ctypes.windll.kernel32.GetShortPathNameW(str(path.parent if kept else path), short, _LONGEST) < _LONGEST:
            return str(Path(short.value, kept))
    return str(path)
