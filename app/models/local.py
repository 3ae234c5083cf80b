"""Reads GGUF files on this computer."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path

from elbowroom.app.common.errors import Problem, using_file
from elbowroom.app.common.jobs import Job
from elbowroom.app.models.derive_shape import derive_side_head
from elbowroom.app.models.file_names import (
    file_sets,
    head_names,
    is_side_file,
    model_file_sets,
    quant_in_name,
    shard_names,
    shards_of,
)
from elbowroom.app.models.foreign_files import OLD_GGML, finished_name, problem_in_name, unfinished_download
from elbowroom.app.models.gguf_reader import Header, read_header
from elbowroom.app.models.model import Model, Projector, SideHead, Variant
from elbowroom.app.models.variants import likest_first, model_of, projector_names, projector_of, variant_of

Elsewhere = Callable[[Path], list[Path]]  # gives other folders that may hold the side files of a folder's models
_SETTLED_SECONDS = 3  # A file that was written more recently could change again without its times changing.
_MOST_LINKS = 40
# Endings that spare a look inside. A name such as qwen2.5-7b has no real one.
_NEVER_GGUF = (".json", ".txt", ".md", ".py", ".safetensors", ".png", ".jpg", ".jpeg", ".pdf", ".html", ".yaml")


def read_file_header(path: Path) -> Header:
    with using_file(path):
        if problem := problem_in_name(path.name):
            raise problem
        if path.is_symlink() and not path.exists():
            what = f"{path.name} is a link to {path.readlink()}, which is not there."
            raise Problem(what, "Connect the drive that it was on, or choose the model where it is now.")
        if not path.is_file() and path.exists():
            raise Problem(f"{path} is not a file.", "Choose a file that ends in .gguf.")
        if _is_arriving(path):
            raise unfinished_download(path.name)
        status = path.stat()
        is_settled = time.time() - status.st_mtime > _SETTLED_SECONDS
        read = _remembered_header if is_settled else _header_of
        return read(path, status.st_size, (status.st_ino, status.st_mtime_ns, status.st_ctime_ns))


def _header_of(path: Path, size: int, version: tuple[int, ...]) -> Header:
    with path.open("rb", buffering=0) as file:
        return read_header(file.read, size, path.name)


# A start reads its model's header twice: to plan, and to see that the file is still the same.
_remembered_header = lru_cache(maxsize=2)(_header_of)


def _is_arriving(path: Path) -> bool:
    """aria2 keeps a control file beside a full-length one. Browsers leave the name free, or the file empty."""
    if os.path.lexists(f"{path}.aria2"):
        return True
    if path.exists() and path.stat().st_size:
        return False
    with suppress(OSError):
        # Firefox puts a few random letters after the first dot.
        names = filter(None, (finished_name(each.name) for each in path.parent.iterdir()))
        stem, _, ending = path.name.partition(".")
        return any(name.partition(".")[0] == stem and name.endswith(ending) for name in names)
    return False


def read_variant(path: Path) -> Variant:
    """Read the whole set that `path` is a shard of."""
    header = read_file_header(path)
    with using_file(path):
        # A merged file may still have a shard's name.
        shards = _find_shards(path) if header.keys.get("split.count") not in (None, 0, 1) else [path]
        headers = [header if shard == path else read_file_header(shard) for shard in shards]
        size = sum(shard.stat().st_size for shard in shards)
    return replace(variant_of(shards[0].name, headers, size), path=shards[0])


def _find_shards(path: Path) -> list[Path]:
    """The rest of a set may lie beside a link, or beside what it points to."""
    problem, step = None, path
    for _ in range(_MOST_LINKS):
        shards = shards_of(step)
        if missing := next((shard for shard in shards if not os.path.lexists(shard)), None):
            what = f"{missing.name} is missing: this model is split into {len(shards)} files."
            problem = problem or Problem(what, f"Download it into {step.parent}, or let its download finish.")
        elif len(shards) > 1:
            return shards
        if not step.is_symlink():
            break
        step = step.parent / step.readlink()
    if problem:
        raise problem
    return [path]


def _nowhere(folder: Path) -> list[Path]:
    return []


def open_file(path: Path, elsewhere: Elsewhere = _nowhere) -> Model:
    model = model_of(None, str(path), {path.name: read_variant(path)})
    return with_side_files(model, path.parent, elsewhere)


def read_projector(path: Path) -> Projector:
    return projector_of(read_file_header(path), path.name, path.absolute())


def with_side_files(model: Model, folder: Path, elsewhere: Elsewhere = _nowhere) -> Model:
    projector = ProjectorFinder(elsewhere).find(folder, model.name, model.variants[0])
    return replace(model, projector=projector, side_head=HeadFinder(elsewhere).find(folder, model.variants[0]))


class HeadFinder:
    """Finds the prediction heads that lie beside models. It lists each folder and reads each header only once."""

    def __init__(self, elsewhere: Elsewhere = _nowhere) -> None:
        self._elsewhere, self._headers = elsewhere, cache(self._headers_in)

    def find(self, folder: Path, variant: Variant) -> SideHead | None:
        """Find the smallest that was made for this model."""
        heads = []
        for each in (folder, *self._elsewhere(folder)):
            for name, header in self._headers(each).items():
                with suppress(Problem):
                    if head := derive_side_head(header, name, variant.shape):
                        heads.append(SideHead(head, (each / name).absolute()))
        return min(heads, key=lambda each: each.head.size, default=None)

    def _headers_in(self, folder: Path) -> dict[str, Header]:
        headers = {}
        with suppress(OSError):
            paths = [*folder.iterdir(), *folder.glob("[Mm][Tt][Pp]/*")]
            for name in head_names(path.relative_to(folder).as_posix() for path in paths):
                with suppress(Problem):
                    headers[name] = read_file_header(folder / name)
        return headers


class ProjectorFinder:
    """Finds the projectors that lie beside models. It lists each folder and reads each header only once."""

    def __init__(self, elsewhere: Elsewhere = _nowhere) -> None:
        self._elsewhere = elsewhere
        self._names: dict[Path, list[str]] = {}
        self._headers: dict[Path, Header] = {}

    def find(self, folder: Path, name: str, variant: Variant) -> Projector | None:
        found = (self._find_in(each, name, variant) for each in (folder, *self._elsewhere(folder)))
        return next(filter(None, found), None)

    def _find_in(self, folder: Path, name: str, variant: Variant) -> Projector | None:
        """A folder may hold many models' projectors. One that is made for this model gives vectors of its width."""
        if folder not in self._names:
            self._names[folder] = []
            with suppress(OSError):
                self._names[folder] = projector_names(path.name for path in folder.iterdir())
        for path in (folder / each for each in likest_first(self._names[folder], name)):
            with suppress(Problem, OSError):
                header = self._headers[path] = self._headers.get(path) or read_file_header(path)
                if header.keys.get("clip.vision.projection_dim") in (None, variant.shape.width):
                    return projector_of(header, path.name, path)
        is_a_quants_folder = quant_in_name(f"{folder.name}.gguf") and not self._names[folder]
        return self._find_in(folder.parent, name, variant) if is_a_quants_folder else None


def gguf_files_in(folder: Path) -> list[str]:
    """List the first file of each model. Large quants often sit in a folder of their own, one level down.

    Where there is no model of any format, the files that were taken for one, so that opening them says what they are.
    """
    with using_file(folder):
        paths = [*folder.iterdir(), *folder.glob("*/*")]
    names = sorted(path.relative_to(folder).as_posix() for path in paths if not os.path.isdir(path))  # noqa: PTH112 - never raises
    names = [name for name in names if not any(part.startswith(".") for part in name.split("/"))]
    starts = {name: magic_of(folder / name) for name in names if not name.lower().endswith((".gguf", *_NEVER_GGUF))}
    unfinished = [name for name in names if problem_in_name(Path(name).name)]
    unnamed = [name for name, start in starts.items() if start == b"GGUF" and not is_side_file(name)]
    models = {files[0] for files in model_file_sets(names)} | {shard_names(name)[0] for name in unnamed}
    present = set(names)
    # A set that lacks its first file is opened by another, which then says so.
    firsts = sorted(next(filter(present.__contains__, shard_names(name))) for name in models.difference(unfinished))
    if firsts:
        doubtful = [files[0] for files in file_sets(names) if is_side_file(files[0])]  # their headers decide
        return list(dict.fromkeys([*firsts, *doubtful, *(name for name in unfinished if ".gguf" in name.lower())]))
    if any(name.endswith(".safetensors") and "/" not in name for name in names):
        return []
    others = (name for name in names if name.lower().endswith(".gguf") or starts.get(name) in (b"GGUF", *OLD_GGML))
    return list(dict.fromkeys([*unfinished, *others]))


def magic_of(path: Path) -> bytes:
    """Read the four bytes that name a file's format. Return no bytes where it cannot be read."""
    with suppress(OSError):
        if path.is_file():  # opening a pipe would wait for ever
            with path.open("rb", buffering=0) as file:
                return file.read(4)
    return b""


def open_folder(folder: Path, names: list[str], job: Job, title: str | None = None) -> Model:
    """Open the models in a folder. Where it is a copy of a repository, `title` is that repository's."""
    outcomes: dict[str, Variant | Problem] = {}
    seen = set()
    # A link to a file of the same folder is not another quant, and the file's own name says more.
    for name in sorted(names, key=lambda name: os.path.islink(folder / name)):  # noqa: PTH114 - never raises
        job.report("Reading the model's files")
        try:
            variant = read_variant(folder / name)
        except Problem as problem:
            outcomes[name] = problem
            continue
        if (real := os.path.realpath(variant.path or name)) not in seen:
            seen.add(real)
            outcomes[name] = variant
    model = model_of(title, str(folder), outcomes)
    return with_side_files(model, folder)
