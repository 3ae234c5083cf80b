"""Keeps what each header said until its file changes, since a large vocabulary takes a tenth of a second to skip."""

import json
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any

from elbowroom.app import VERSION
from elbowroom.app.common.errors import Problem
from elbowroom.app.models.families import source_date
from elbowroom.app.models.library.ollama import upstream_refusal
from elbowroom.app.models.library.places import LibrarySource
from elbowroom.app.models.library.search import ModelFile
from elbowroom.app.models.local import read_file_header, read_variant
from elbowroom.app.models.model import Variant
from elbowroom.app.models.shape import Attention, Block, Head, ModelRole, Part, Shape, Weights
from elbowroom.app.store.document import Content, Document
from elbowroom.app.store.home import Home

_KINDS = {kind.__name__: kind for kind in (Attention, Block, Head, Part, Weights)}
LAYOUT = " ".join(field.name for kind in (Shape, *_KINDS.values()) for field in fields(kind))

# Another release, or another table of families, may make something else of the same header.
_READER = f"{VERSION} {zlib.crc32(LAYOUT.encode())} {source_date()}"


def shape_to_text(shape: Shape) -> str:
    """Write a shape as text, so that equal shapes give equal text."""
    kinds = {block: number for number, block in enumerate(dict.fromkeys(shape.blocks))}
    others = {field.name: _packed(getattr(shape, field.name)) for field in fields(shape) if field.name != "blocks"}
    content = [_packed(tuple(kinds)), [kinds[block] for block in shape.blocks], others]
    return json.dumps(content, separators=(",", ":"))


def shape_from_text(text: str) -> Shape:
    kinds, order, others = json.loads(text)
    blocks = _unpacked(kinds)
    values = {name: _unpacked(value) for name, value in others.items()}
    values["role"] = ModelRole(values.get("role", ModelRole.CHAT))
    return Shape(blocks=tuple(blocks[number] for number in order), **values)


def _packed(value: Any) -> Any:
    if is_dataclass(value):
        return [type(value).__name__, *(_packed(getattr(value, field.name)) for field in fields(value))]
    return ["", *map(_packed, value)] if isinstance(value, tuple) else value


def _unpacked(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    members = [_unpacked(each) if isinstance(each, list) else each for each in value[1:]]
    return _KINDS[value[0]](*members) if value[0] else tuple(members)


@dataclass(frozen=True)
class Contents:
    """Holds a variant that llama.cpp can run, or else the reason why there is none."""

    variant: Variant | None
    problem: Problem | None = None
    needs_ollama: bool = False
    shape_key: str = ""  # equal for equal shapes

    @property
    def may_have_mended(self) -> bool:
        """Permissions change and downloads finish without the file changing."""
        return self.problem is not None and not self.needs_ollama


class HeaderCache:
    """Keeps what was read from headers. All of it can be read again, so damage and failed saves cost only time."""

    def __init__(self, home: Home, wanted: Iterable[ModelFile]) -> None:
        """Files that are not `wanted` are forgotten at the next save."""
        self._document = Document(home.root / "cache" / "library.json")
        content = self._document.read()
        files = content.get("files") if content.get("reader") == _READER else None
        known = files if isinstance(files, dict) else {}
        self._files: Content = {key: known[key] for found in wanted if (key := str(found.path)) in known}
        self._shapes: dict[str, Shape] = {}
        self._unsaved = False

    def recall(self, found: ModelFile) -> Contents | None:
        with suppress(LookupError, TypeError, ValueError, AttributeError, RecursionError):
            entry = self._files[str(found.path)]
            if entry["stamp"] == found.stamp and entry["check"] == _checksum(found, entry["says"]):
                return self._contents(found, entry["says"])
        return None

    def read(self, found: ModelFile) -> Contents:
        says: Content
        try:
            if refusal := _ollama_refusal(found):
                says = {"problem": [refusal.what, refusal.next_step], "needs_ollama": True}
            else:
                variant = read_variant(found.path)
                shape = shape_to_text(variant.shape)
                says = {"quant": variant.quant, "size": variant.size, "first": str(variant.path), "shape": shape}
        except Problem as problem:
            what = problem.what
            if found.source is LibrarySource.OLLAMA:  # its files are named for their hashes
                what = what.replace(found.path.name, found.name)
            says = {"problem": [what, problem.next_step]}
        entry = {"stamp": found.stamp, "says": says, "check": _checksum(found, says)}
        self._unsaved |= self._files.get(str(found.path)) != entry
        self._files[str(found.path)] = entry
        return self._contents(found, says)

    def save(self) -> None:
        if self._unsaved:
            self._unsaved = False
            with suppress(Problem):
                self._document.write({"reader": _READER, "files": dict(self._files)})

    def _contents(self, found: ModelFile, says: Content) -> Contents:
        if "problem" in says:
            return Contents(None, Problem(*says["problem"]), says.get("needs_ollama", False))
        if (text := says["shape"]) not in self._shapes:
            self._shapes[text] = shape_from_text(text)
        return Contents(Variant(says["quant"], says["size"], self._shapes[text], Path(says["first"])), shape_key=text)


def _ollama_refusal(found: ModelFile) -> Problem | None:
    from_ollama = found.source is LibrarySource.OLLAMA or found.path.resolve().name.startswith("sha256-")
    return upstream_refusal(read_file_header(found.path), found.name) if from_ollama else None


def _checksum(found: ModelFile, says: Any) -> int:
    """The name counts too, since a problem quotes it."""
    return zlib.crc32(ascii((found.name, says)).encode())
