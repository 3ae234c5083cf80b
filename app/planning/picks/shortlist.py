"""Lists models to choose from, each with its fit and speed on this machine."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from elbowroom.app.common.units import rate_text, size_text
from elbowroom.app.models.catalog import UNNAMED_QUANT, Listing, bundled_build, catalog, first_try
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.inputs.traits import EngineTraits
from elbowroom.app.planning.pace import Grade, grade_of
from elbowroom.app.planning.picks.options import Quants
from elbowroom.app.planning.plan import Plan


@dataclass(frozen=True)
class Entry:
    about: str
    plan: Plan
    licence: str | None = None
    unrated: bool = False  # on offer beside models that have scores, without any
    new: bool = False  # on offer for being popular
    least_build: int | None = None  # of llama.cpp, where that is known
    needs_update: bool = False  # the engine in use is older than that
    download_size: int | None = None  # This is set where the plan's variant cannot tell.

    @property
    def quant(self) -> str | None:
        """Name the quant to open, or return None where only the Hub knows the file's name."""
        return None if (quant := self.plan.variant.quant) == UNNAMED_QUANT else quant

    @property
    def reference(self) -> str:
        if self.plan.variant.path and self.plan.model.reference == str(self.plan.variant.path):
            return self.plan.model.reference  # A file needs no quant after its path.
        return ":".join(filter(None, (self.plan.model.reference, self.quant)))

    @property
    def label(self) -> str:
        return "New, unrated" if self.new else "Unrated" if self.unrated else ""

    @property
    def approximate(self) -> bool:
        """Say whether the figures come from the catalog, with no real header behind them."""
        return self.plan.variant.path is None and self.plan.variant.origin is None

    @property
    def fit(self) -> tuple[str, str]:
        """Describe the fit in words, and say whether that is good, a warning, bad or neutral."""
        plan = self.plan
        if not plan.fits:
            return "Too large", "bad"
        if plan.all_on_gpu:
            return "Fits on the GPU", "good"
        return ("Partly on the GPU", "warning") if plan.gpu_layers else ("Runs from RAM", "neutral")

    @property
    def grade(self) -> Grade:
        return grade_of(self.plan)

    @property
    def standing(self) -> tuple[str, str]:
        """Describe the fit, unless the model is so slow that fitting is no good news."""
        return {Grade.TOO_SLOW: ("Too slow", "bad"), Grade.SLOW: ("Slow", "warning")}.get(self.grade) or self.fit

    @property
    def speed(self) -> str:
        return f"about {rate_text(self.plan.speed.decode.value)} tokens/s"

    @property
    def reading_speed(self) -> str:
        return f"about {rate_text(self.plan.speed.prefill.value)} tokens/s"

    @property
    def size(self) -> str:
        """Give the size of the download, or of the file where that is on this computer."""
        fetched = 0 if self.plan.variant.path else self.plan.download_size
        return size_text(self.download_size or fetched or self.plan.variant.size)


def update_needed(entries: Iterable[Entry]) -> str:
    """Say which of these models need a newer engine, or return nothing."""
    if not (waiting := [each for each in entries if each.needs_update]):
        return ""
    *others, last = (each.plan.model.name for each in waiting)
    who = f"{', '.join(others)} and {last} need" if others else f"{last} needs"
    return f"{who} a recent llama.cpp: build {max(each.least_build or 0 for each in waiting)} or later."


def _needs_update(listing: Listing, traits: EngineTraits) -> bool:
    """An engine without a number is taken for the bundled one, unless its graph shows that it is older than these."""
    return listing.least_build > (traits.build or (0 if traits.older_graph else bundled_build()))


def once_updated(listing: Listing, situation: Situation) -> Situation:
    """Return the situation in which this model would run, which may be with a newer engine."""
    return replace(situation, traits=EngineTraits()) if _needs_update(listing, situation.traits) else situation


def listed_entry(listing: Listing, plan: Plan, situation: Situation) -> Entry:
    return Entry(
        listing.about,
        plan,
        listing.licence,
        unrated=bool(listing.purposes) and not listing.scores,
        least_build=listing.least_build or None,
        needs_update=_needs_update(listing, situation.traits),
    )


def entry_for(listing: Listing, situation: Situation) -> Entry:
    """Plan the listing at the quant that suits this machine and goal."""
    return listed_entry(listing, Quants(listing, once_updated(listing, situation)).recommended.plan, situation)


def catalog_entries(situation: Situation) -> list[Entry]:
    """Plan every model of the catalog, smallest first."""
    return [entry_for(listing, situation) for listing in catalog()]


def quick_try(situation: Situation) -> Entry:
    entry = entry_for(first_try(), situation)
    # Its repository holds 16-bit safetensors, which are converted here.
    return replace(entry, download_size=2 * entry.plan.variant.shape.parameters)
