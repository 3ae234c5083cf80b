"""Lists models to choose from, each with its fit and speed on this machine."""

from dataclasses import dataclass

from elbowroom.app.common.units import rate_text, size_text
from elbowroom.app.models.catalog import Listing, catalog, first_try
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.picks.options import plan_listing
from elbowroom.app.planning.plan import Plan


@dataclass(frozen=True)
class Entry:
    about: str
    plan: Plan
    licence: str | None = None
    unrated: bool = False  # on offer beside models that have scores, without any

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
    def speed(self) -> str:
        return f"about {rate_text(self.plan.speed.decode.value)} tokens/s"

    @property
    def reading_speed(self) -> str:
        return f"about {rate_text(self.plan.speed.prefill.value)} tokens/s"

    @property
    def size(self) -> str:
        return size_text(self.plan.variant.size)


def listed_entry(listing: Listing, plan: Plan) -> Entry:
    return Entry(listing.about, plan, listing.licence, unrated=bool(listing.purposes) and not listing.scores)


def entry_for(listing: Listing, situation: Situation) -> Entry:
    """Plan the listing at the quant that suits this machine and goal."""
    return listed_entry(listing, plan_listing(listing, situation)[0])


def catalog_entries(situation: Situation) -> list[Entry]:
    """Plan every model of the catalog, smallest first."""
    return [entry_for(listing, situation) for listing in catalog()]


def quick_try(situation: Situation) -> Entry:
    return entry_for(first_try(), situation)
