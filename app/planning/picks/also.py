"""Finds models to try beside the picks, which go by scores: popular new ones, and mixtures that run well from RAM."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from elbowroom.app.models.catalog import Listing, catalog
from elbowroom.app.models.shape import Shape
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.picks.options import Option, Quants, is_hopeful
from elbowroom.app.planning.picks.picks import Pick
from elbowroom.app.planning.picks.shortlist import Entry, listed_entry, once_updated

_MOST, _MOST_MIXTURES = 3, 2


def also_worth_trying(situation: Situation, chosen: Sequence[Pick], gone: Collection[str] = ()) -> list[Entry]:
    """List the new models that suit the machine and goal, the most popular first, and then the mixtures."""
    suited = [each for each in catalog() if situation.goal.purpose in each.purposes and each.reference not in gone]
    new = list(islice(_new_models(suited, situation, gone), _MOST))
    mixtures = islice(_mixtures(suited, situation, chosen, gone), min(_MOST_MIXTURES, _MOST - len(new)))
    return [
        *(replace(listed_entry(each.listing, each.plan, situation), new=True) for each in new),
        *(listed_entry(each.listing, each.plan, situation) for each in mixtures),
    ]


def _new_models(suited: Sequence[Listing], situation: Situation, gone: Collection[str]) -> Iterator[Option]:
    for listing in sorted((each for each in suited if each.new), key=lambda each: each.new):
        if is_hopeful(listing, updated := once_updated(listing, situation)):
            yield from islice(filter(_suits, Quants(listing, updated, gone)), 1)


def _suits(option: Option) -> bool:
    """The most popular need only be usable. No score says that the others are worth a wait, or the RAM."""
    is_at_home = not option.fills_ram and 2 * option.plan.gpu_weights >= option.plan.variant.size
    return option.is_usable and (option.listing.new == 1 or (option.is_quick_enough and is_at_home))


def _mixtures(
    suited: Sequence[Listing], situation: Situation, chosen: Sequence[Pick], gone: Collection[str]
) -> Iterator[Option]:
    """Where the card is too small for the smartest pick, yield those that outpace it, the lightest for a token first.

    Each has more weights than any pick that is as fast.
    """
    if not chosen or chosen[-1].entry.plan.all_on_gpu:
        return
    picked = [Option(pick.listing, pick.entry.plan) for pick in chosen]
    taken = {pick.listing.reference for pick in picked}
    mixtures = (each for each in suited if _shape(each).experts and not each.new and each.reference not in taken)
    for listing in sorted(mixtures, key=lambda each: _shape(each).active_parameters):
        if not is_hopeful(listing, situation):
            continue
        option = Quants(listing, situation, gone).first
        adds_weights = all(pick.parameters < option.parameters for pick in picked if pick.seconds <= option.seconds)
        if option.is_usable and option.outpaces(picked[-1]) and adds_weights:
            yield option


def _shape(listing: Listing) -> Shape:
    return listing.everyday.variants[0].shape
