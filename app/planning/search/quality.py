"""Estimates how much a quant loses, from published measurements."""

import math
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

from elbowroom.app.common.tables import csv_table
from elbowroom.app.models.model import Variant

_MEASURED_AT = 8e9  # parameters
# Small models lose more: Qwen3.5 at IQ4_XS loses 0.075 at 0.8B, 0.037 at 4B and 0.015 at 27B.
_SIZE_EXPONENT = 0.45
# The best known quant at each size, for names that are not in the table.
_FRONTIER = ("IQ1_S", "IQ1_M", "IQ2_XS", "IQ2_M", "IQ3_XXS", "IQ3_M", "Q4_K_M", "Q5_K_M", "Q6_K", "Q8_0")
_TRAINED_IN_MXFP4 = ("gpt-oss",)
_LEFT_BY_TRAINING = 0.46  # of a 4-bit quant's loss: Google reports that such training spared Gemma 3 54% of it
_FOUR_BITS = (4, 5.5)  # bits for each weight, in the files that are sold as 4-bit
_GRADES = (
    (0.008, "Near perfect", "You would not tell it from the original"),
    (0.02, "Excellent", "It stays very close to the original"),
    (0.06, "Good", "It loses a little, which seldom shows"),
    (0.15, "Fair", "It makes noticeably more mistakes than the original"),
    (0.45, "Poor", "It makes many more mistakes than the original"),
    (math.inf, "Very poor", "It is badly degraded, and a smaller model at more bits would answer better"),
)


@dataclass(frozen=True)
class Quality:
    loss: float  # estimated KL divergence from the unquantized model
    label: str
    sentence: str


def quality_of(variant: Variant) -> Quality:
    shape = variant.shape
    # A mixture of experts loses about as much as a dense model between its two sizes.
    size = math.sqrt(shape.parameters * shape.active_parameters) if shape.experts else shape.parameters
    loss = _loss_at_8b(variant) * (_MEASURED_AT / min(max(size, 5e8), 7e10)) ** _SIZE_EXPONENT
    if shape.trained_for_4_bits and _FOUR_BITS[0] <= variant.bits_per_weight <= _FOUR_BITS[1]:
        loss *= _LEFT_BY_TRAINING
    return next(Quality(loss, label, sentence) for limit, label, sentence in _GRADES if loss <= limit)


def _loss_at_8b(variant: Variant) -> float:
    table = _table()
    floor = table["Q8_0"][1]  # nobody can tell more bits than these apart
    if variant.shape.architecture in _TRAINED_IN_MXFP4 and "MXFP4" in variant.shape.type_shares:
        return max(floor, _by_bits(variant.bits_per_weight) / 20)  # its experts are the originals
    if variant.quant in table:
        return max(table[variant.quant][1], floor)
    if variant.quant in ("MXFP4", "NVFP4"):
        return table["Q4_0"][1]
    # UD and _L mixes spend extra bits where they matter, so their true size says more than their name.
    return max(_by_bits(variant.bits_per_weight), floor)


def _by_bits(bits: float) -> float:
    points = [_table()[quant] for quant in _FRONTIER]
    (low, low_loss), (high, high_loss) = next(
        (pair for pair in pairwise(points) if bits <= pair[1][0]), (points[-2], points[-1])
    )
    return float(low_loss * (high_loss / low_loss) ** ((bits - low) / (high - low)))


@cache
def _table() -> dict[str, tuple[float, float]]:
    rows = csv_table("quant_quality.csv")
    return {row["quant"]: (float(row["bits_per_weight"]), float(row["mean_kld"])) for row in rows}
