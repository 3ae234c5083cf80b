"""Finds mixtures of experts to try beside the picks, where the card is too small for the smartest one.

The picks go by scores, which some of these lack, and of which others have only one.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from elbowroom.app.models.catalog import Listing, catalog
from elbowroom.app.models.shape import Shape
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.picks.options import Option, is_hopeful, options_for
from elbowroom.app.planning.picks.picks import Pick
from elbowroom.app.planning.picks.shortlist import Entry, listed_entry

_MOST = 2


def mixtures_to_try(situation: Situation, chosen: Sequence[Pick], gone: Collection[str] = ()) -> list[Entry]:
    """Each outpaces the smartest pick, and has more weights than any pick that is as fast. The lightest come first."""
    if not chosen or chosen[-1].entry.plan.all_on_gpu:
        return []
    picked = [Option(pick.listing, pick.entry.plan) for pick in chosen]
    return [listed_entry(each.listing, each.plan) for each in islice(_worth_trying(situation, picked, gone), _MOST)]


def _worth_trying(situation: Situation, picked: Sequence[Option], gone: Collection[str]) -> Iterator[Option]:
    passed_over = {*gone, *(pick.listing.reference for pick in picked)}
    suited = (each for each in catalog() if situation.goal.purpose in each.purposes and _shape(each).experts)
    for listing in sorted(suited, key=lambda each: _shape(each).active_parameters):
        if listing.reference in passed_over or not is_hopeful(listing, situation):
            continue
        option = options_for(listing, situation, gone)[0]
        adds_weights = all(pick.parameters < option.parameters for pick in picked if pick.seconds <= option.seconds)
        if option.is_usable and option.outpaces(picked[-1]) and adds_weights:
            yield option


def _shape(listing: Listing) -> Shape:
    return listing.everyday.variants[0].shape
