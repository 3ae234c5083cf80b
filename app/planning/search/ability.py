"""Rates catalog models for a purpose on one scale, though each maker chose which benchmarks to publish."""

import math

from elbowroom.app.models.catalog import Listing, yardstick
from elbowroom.app.planning.inputs.goal import Purpose
from elbowroom.app.planning.search.quality import Quality

_WEIGHTS = {
    Purpose.CHAT: {"MMLU-Pro": 2, "GPQA": 1},
    Purpose.CODING: {"LiveCodeBench v6": 1, "SWE-bench Verified": 1},
    Purpose.DOCUMENTS: {"MMLU-Pro": 1, "GPQA": 1},
    Purpose.AGENT: {"LiveCodeBench v6": 1, "SWE-bench Verified": 2},
}
_OUT_OF_ITS_FIELD = 0.5
# Between 0.2 and 0.6, Qwen3.5 9B beats 4B at 3 bits and loses to it at 2, as was measured.
_PER_UNIT_OF_LOSS = 0.4


def rating(listing: Listing, purpose: Purpose) -> float:
    """Rate the unquantized model, where the yardstick has 100. Unrated models and misplaced specialists get 0."""
    if not listing.scores:
        return 0.0
    if purpose not in listing.purposes:
        return _OUT_OF_ITS_FIELD * rating(listing, Purpose.CHAT) if Purpose.CHAT in listing.purposes else 0.0
    weights = {name: weight for name, weight in _WEIGHTS[purpose].items() if name in listing.scores}
    shares = sum(weight * listing.scores[name] / yardstick()[name] for name, weight in weights.items())
    return 100 * shares / sum(weights.values())


def ability(listing: Listing, purpose: Purpose, quality: Quality) -> float:
    return rating(listing, purpose) * math.exp(-_PER_UNIT_OF_LOSS * quality.loss)
