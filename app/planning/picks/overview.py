"""Answers a newcomer's question at once: how their own models run here, and what to use."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.pace import Grade, Pace
from elbowroom.app.planning.picks.also import also_worth_trying
from elbowroom.app.planning.picks.picks import Pick, picks
from elbowroom.app.planning.picks.shortlist import Entry, quick_try
from elbowroom.app.planning.search.alternatives import is_same_model
from elbowroom.app.planning.wording.feel import writing_feel
from elbowroom.app.planning.wording.verdict import own_model_ceiling, own_model_feel

_TOY = 0.5e9  # parameters: a model below this is quick everywhere, and answers too poorly to advise


@dataclass(frozen=True)
class Offers:
    """Holds the catalog's models that are on offer for one machine and goal."""

    picks: Sequence[Pick]
    also: Sequence[Entry]
    quick: Entry

    @property
    def marked(self) -> Pick | None:
        return next((pick for pick in self.picks if pick.preferred), None)


@dataclass(frozen=True)
class Overview:
    headline: str
    detail: str
    tone: str
    button: str
    entry: Entry  # what the button leads to

    @property
    def summary(self) -> str:
        return _sentences(self.headline, self.detail)

    @property
    def is_here(self) -> bool:
        """Tell whether the advised model is on this computer, so that it can start at once."""
        return self.entry.plan.variant.path is not None


def offers_for(situation: Situation, gone: Collection[str] = ()) -> Offers:
    chosen = picks(situation, gone)
    return Offers(chosen, also_worth_trying(situation, chosen, gone), quick_try(situation))


def with_own_copies(offers: Offers, local: Sequence[Entry]) -> Offers:
    """Let a pick stand for the user's own file where that is the same model and quant, which spares its download."""

    def own_copy(entry: Entry) -> Entry:
        copies = (each for each in local if each.quant == entry.quant and is_same_model(each.plan, entry.plan))
        if not (own := next((each.plan for each in copies if _runs_well(each)), None)):
            return entry
        return replace(entry, plan=replace(own, model=replace(own.model, name=entry.plan.model.name)))

    return replace(offers, picks=[replace(pick, entry=own_copy(pick.entry)) for pick in offers.picks])


def overview_of(offers: Offers, local: Sequence[Entry]) -> Overview:
    """Judge the `local` chat models, and say what to use.

    Of those that run well, that is the marked pick or else the largest. If none does, it is the marked pick.
    """
    serious = [each for each in local if each.plan.variant.shape.parameters >= _TOY]
    if good := [each for each in serious if _runs_well(each)]:
        marked = offers.marked and offers.marked.entry.plan.variant
        best = max(good, key=lambda each: (each.plan.variant is marked, each.plan.variant.shape.parameters))
        poor = [each for each in serious if not _runs_well(each)]
        return Overview(own_model_feel(best.plan), _about_the_poor(poor), "good", "Use it, no download", best)
    offer = _offer(offers)
    if not local:
        return offer
    if not serious:
        small = f"Your {local[0].plan.model.name} is too small to answer well."
        return replace(offer, headline=small, detail=offer.summary)
    own = min(serious, key=lambda each: (not each.plan.fits, Pace.of(each.plan).seconds))
    tone = "warning" if own.grade is Grade.SLOW or own.grade.is_good else "bad"
    others = f"Your other model{'s' * (len(serious) > 2)} would do no better." if serious[1:] else ""
    headline, ceiling = own_model_feel(own.plan), others or own_model_ceiling(own.plan)
    if own.plan.fits and not _runs_well(offer.entry) and Pace.of(own.plan).seconds <= Pace.of(offer.entry.plan).seconds:
        return Overview(headline, "No model that we know would do better here.", tone, "Use it anyway", own)
    button = f"Switch, {offer.entry.size} download"
    return Overview(headline, _sentences(ceiling, offer.summary), tone, button, offer.entry)


def _offer(offers: Offers) -> Overview:
    pick = offers.marked
    if not pick or not pick.entry.plan.fits:
        why = "Too little memory is free for a useful model." if pick else "No recommended model can be downloaded."
        detail = f"{offers.quick.plan.model.name} is tiny, and enough to try Elbowroom."
        return Overview(why, detail, "warning", f"Try it, {offers.quick.size} download", offers.quick)
    entry, button = pick.entry, f"Get it, {pick.entry.size} download"
    name, rate = entry.plan.model.name, entry.plan.speed.decode.value
    if not _runs_well(entry):
        return Overview(f"{name} is the best that runs here.", pick.why, "warning", button, entry)
    cards = len(entry.plan.settings.placement.gpus)
    on_cards = entry.plan.all_on_gpu and not any(gpu.unified or gpu.link for gpu in entry.plan.used_gpus)
    fit = f"fits on your card{'s' * (cards > 1)} and " if on_cards else ""
    return Overview(f"{name} {fit}writes {writing_feel(rate)}.", "", "info", button, entry)


def _runs_well(entry: Entry) -> bool:
    plan = entry.plan
    return entry.grade.is_good and plan.context_per_request >= plan.situation.goal.turn.least_context


def _about_the_poor(poor: Sequence[Entry]) -> str:
    if len(poor) == 1:
        return own_model_feel(poor[0].plan)
    return f"{len(poor)} of your other models would not run well." if poor else ""


def _sentences(*sentences: str) -> str:
    return " ".join(filter(None, sentences))
