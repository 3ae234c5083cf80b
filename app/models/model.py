"""Describes a model, and the files on offer for it."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.units import size_text
from elbowroom.app.models.labels import FileChoice, meant_by
from elbowroom.app.models.shape import UNLOADED, Head, ModelRole, Shape


@dataclass(frozen=True)
class HubFile:
    repo: str
    commit: str
    name: str
    size: int
    blob: str  # its name in the Hub's cache: the SHA-256 of a large file, git's hash of a small one
    branch: str = "main"  # what was asked for, which led to this commit


@dataclass(frozen=True)
class Download:
    """Lists GGUF files that are on the Hub."""

    files: tuple[HubFile, ...]


@dataclass(frozen=True)
class Import:
    """Describes safetensors that are still to be converted."""

    folder: Path  # where they are, or will be
    files: tuple[HubFile, ...]  # what must be fetched into it first
    target: Path


@dataclass(frozen=True)
class Variant:
    """Describes one quant of a model."""

    quant: str  # what it is shown as and chosen by: no other file of its model has the same
    size: int
    shape: Shape
    path: Path | None = None  # None until it is on disk
    origin: Download | Import | None = None
    choice: FileChoice | None = field(default=None, compare=False)  # what else it answers to, among its neighbours

    @property
    def needs_download(self) -> bool:
        return self.path is None and bool(self.origin and self.origin.files)

    @property
    def bits_per_weight(self) -> float:
        return 8 * self.shape.size / max(self.shape.parameters, 1)


@dataclass(frozen=True)
class Projector:
    size: int
    compute: int  # its own scratch space
    path: Path | None
    remote: HubFile | None = None

    @property
    def memory(self) -> int:
        return self.size + self.compute


@dataclass(frozen=True)
class SideHead:
    """Describes a prediction head in a file of its own."""

    head: Head
    path: Path | None
    remote: HubFile | None = None


@dataclass(frozen=True)
class Twin:
    """Names a repository with the same model and file names, and the prediction head inside each file."""

    reference: str
    head: Head

    def of(self, variant: "Variant") -> "Variant":
        """Approximate the twin's file for `variant`. The head's size is that of one quant only."""
        trunk = [block for block in variant.shape.blocks if block.weights.size]
        shape = replace(variant.shape, blocks=(*trunk, *[UNLOADED] * len(self.head.blocks)), head=self.head)
        return Variant(variant.quant, variant.size + self.head.size, shape)


@dataclass(frozen=True)
class Model:
    name: str
    reference: str  # opens it again
    variants: tuple[Variant, ...]
    notes: tuple[str, ...] = ()  # files that were passed over, and why
    projector: Projector | None = None
    side_files: tuple[str, ...] = ()  # GGUF files beside it that are not quants of it, each with what it is
    quantizations: tuple[str, ...] = ()  # repositories that spare converting it
    unread: int = 0  # quants whose headers are still on their way
    side_head: SideHead | None = None
    twin: Twin | None = None
    unusable: tuple[tuple[FileChoice, Problem], ...] = field(default=(), compare=False)  # so that choosing one says why

    def writing(self) -> "Model":
        """Return this model where text is wanted of it, or raise Problem if it only gives numbers."""
        for variant in self.variants:
            if problem := writes_nothing(self.name, variant.shape.role):
                to_get = f"Choose a chat model. `elbowroom pull {self.reference}` gets this one for other programs."
                raise problem if variant.path else Problem(problem.what, to_get)
        return self

    def head_for(self, variant: Variant) -> Head | None:
        return variant.shape.head or (self.side_head.head if self.side_head else None)

    def only(self, quant: str) -> "Model":
        """Keep every file that `quant` may mean."""
        usable = [each.choice or FileChoice(each.quant, "", each.quant) for each in self.variants]
        places = meant_by(quant, [*usable, *(choice for choice, _ in self.unusable)])
        if not places:
            raise no_such_quant(self.name, quant, [variant.quant for variant in self.variants])
        if places[0] >= len(usable):
            raise self.unusable[places[0] - len(usable)][1]
        return replace(self, variants=tuple(self.variants[place] for place in places if place < len(usable)))

    def one(self, quant: str) -> "Model":
        """Keep the one file that `quant` means. If it means several, raise Problem with the candidates."""
        model = self.only(quant)
        if len(model.variants) > 1:
            labels = ", ".join(f"{each.quant} ({size_text(each.size)})" for each in model.variants)
            raise Problem(
                f"{self.name} has {len(model.variants)} files that match {quant}.", f"Choose one of {labels}."
            )
        return model


class NoGguf(Problem):
    """The repository cannot be run, though others have published it as GGUF."""

    def __init__(self, what: str, quantizations: tuple[str, ...]) -> None:
        super().__init__(what, f"Choose one of its published quantizations: {', '.join(quantizations[:3])}.")
        self.quantizations = quantizations


def no_such_quant(name: str, quant: str, offered: list[str]) -> Problem:
    return Problem(f"{name} is not on offer as {quant}.", f"Choose one of {', '.join(dict.fromkeys(offered))}.")


def writes_nothing(name: str, role: ModelRole) -> Problem | None:
    if role.writes:
        return None
    return Problem(
        f"{name} is {role.noun}. It cannot chat.", "Choose a chat model. A program's request loads this one."
    )
