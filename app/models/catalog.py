"""Lists well-known models to choose from. Their figures are approximate until the real headers are read."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

from elbowroom.app.common.tables import json_table
from elbowroom.app.models.derive_shape import derive_side_head
from elbowroom.app.models.model import Model, SideHead, Twin, Variant
from elbowroom.app.models.outline import Outline, Quant
from elbowroom.app.models.shape import ModelRole

UNNAMED_QUANT = "4-bit"  # It stands for a file whose size is published, and whose name is not known.


@dataclass(frozen=True)
class ListedTwin:
    reference: str
    additions: Outline  # what its files hold beyond the original's

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        return cls(content["reference"], Outline.from_json(content["outline"]))


@dataclass(frozen=True)
class ListedSideHead:
    quant: Quant
    outline: Outline

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        return cls(Quant(content["quant"]), Outline.from_json(content["outline"]))


@dataclass(frozen=True)
class Listing:
    name: str
    reference: str
    about: str
    licence: str
    purposes: tuple[str, ...]
    scores: Mapping[str, float]  # its maker's own, by benchmark. A model without any is unrated
    score_source: str
    thinks: bool
    quants: tuple[Quant, ...]  # the everyday one first
    outline: Outline
    original: str  # the reference of the model that this one is a build of, which is usually its own
    twin: ListedTwin | None
    side_head: ListedSideHead | None
    trained_for_4_bits: bool
    least_build: int  # the oldest llama.cpp that runs it, or 0 where that was not looked up
    new: int  # its place among the popular models that have no scores yet, from 1. The others have 0

    @classmethod
    def from_json(cls, row: Mapping[str, Any]) -> Self:
        return cls(
            name=row["name"],
            reference=row["reference"],
            about=row["about"],
            licence=row["licence"],
            purposes=tuple(row["purposes"]),
            scores=row["scores"],
            score_source=row["score_source"],
            thinks=row["thinks"],
            quants=tuple(Quant(name, **sizes) for name, sizes in row["quants"].items()),
            outline=Outline.from_json(row["outline"]),
            original=row.get("original", row["reference"]),
            twin=ListedTwin.from_json(row["twin"]) if "twin" in row else None,
            side_head=ListedSideHead.from_json(row["side_head"]) if "side_head" in row else None,
            trained_for_4_bits=row.get("trained_for_4_bits", False),
            least_build=row.get("least_build", 0),
            new=row.get("new", 0),
        )

    def _variant(self, quant: Quant) -> Variant:
        return self.outline.variant(quant, self.thinks, self.trained_for_4_bits)

    @cached_property
    def everyday(self) -> Model:
        """Build the model at one quant only, for advice that must be quick."""
        variant = self._variant(self.quants[0])
        model = Model(self.name, self.reference, (variant,))
        if self.twin:
            whole = self.outline.extended(self.twin.additions).variant(Quant(variant.quant), self.thinks).shape
            return replace(model, twin=Twin(self.twin.reference, whole.head) if whole.head else None)
        if side := self.side_head:
            head = derive_side_head(side.outline.header(side.quant), "The head", variant.shape)
            return replace(model, side_head=SideHead(head, None) if head else None)
        return model

    @cached_property
    def model(self) -> Model:
        variants = (*self.everyday.variants, *map(self._variant, self.quants[1:]))
        return replace(self.everyday, variants=tuple(sorted(variants, key=lambda variant: -variant.size)))


@cache
def catalog() -> tuple[Listing, ...]:
    """Return the catalog's models, smallest first."""
    return tuple(map(Listing.from_json, json_table("catalog.json")["models"]))


@cache
def first_try() -> Listing:
    """Return a model that downloads in moments and runs anywhere, but is too small to recommend."""
    return Listing.from_json(json_table("catalog.json")["first_try"])


@dataclass(frozen=True)
class HelperListing:
    """Describes the model that is recommended for a role other than chat."""

    role: ModelRole
    name: str
    repo: str
    quant: str
    size: int  # approximate
    about: str


@cache
def helper_listings() -> tuple[HelperListing, ...]:
    return tuple(HelperListing(ModelRole(role), **row) for role, row in json_table("helper_models.json").items())


def recommended(role: ModelRole) -> HelperListing:
    """Return the model to get for a role. Chat has none, since its best model depends on the machine."""
    return {listing.role: listing for listing in helper_listings()}[role]


def bundled_build() -> int:
    """Return the latest `least_build` that the bundled llama.cpp is known to meet. Its source bears no number."""
    return int(json_table("catalog.json")["bundled_build"])


def yardstick() -> Mapping[str, float]:
    """Return the scores of one model that was measured on every benchmark."""
    scores: Mapping[str, float] = json_table("catalog.json")["yardstick"]["scores"]
    return scores
