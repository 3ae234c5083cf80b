"""Tells a gain from noise, in timings that were taken in pairs."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from elbowroom.app.planning.inputs.goal import TypicalTurn

LEAST_GAIN = 0.03
FEWEST_PAIRS, MOST_PAIRS = 3, 7
# These are Student's one-sided 99% limits, by the number of pairs.
_STUDENT_99 = {3: 6.96, 4: 4.54, 5: 3.75, 6: 3.36, 7: 3.14}
_LEAST_NOISE = 0.005  # a few pairs can agree by chance
_HOPELESS = -0.4  # Where time is short, one pair that loses this much, as a logarithm, is enough to give up.


@dataclass(frozen=True)
class Timing:
    """Holds a sample's speeds, in tokens a second."""

    prefill: float
    decode: float

    def turn_seconds(self, turn: TypicalTurn) -> float:
        return turn.prompt / self.prefill + turn.answer / self.decode


Pair = tuple[Timing, Timing]  # the incumbent's and the candidate's, one straight after the other


class TrialOutcome(StrEnum):
    KEPT = "kept"
    NO_GAIN = "no_gain"
    UNCONFIRMED = "unconfirmed"  # it won, but the gain did not come back when it was measured afresh
    FAILED = "failed"
    DOES_NOT_FIT = "no_room"
    NO_TIME = "no_time"


def typical(timings: Sequence[Timing]) -> Timing:
    """Average the timings geometrically, so that the averages have the same ratios as the pairs."""
    mean = statistics.geometric_mean
    return Timing(mean(each.prefill for each in timings), mean(each.decode for each in timings))


def gain(pairs: Sequence[Pair], turn: TypicalTurn) -> float:
    """Return how much faster the candidate gets through the turn, where 0.1 means a tenth."""
    return math.expm1(statistics.fmean(_log_gains(pairs, turn)))


def scatter(timings: Sequence[Timing], turn: TypicalTurn) -> float:
    """Return how much a turn's time varies with the same settings, where 0.1 means a tenth either way."""
    logs = [math.log(each.turn_seconds(turn)) for each in timings]
    return math.expm1(statistics.stdev(logs)) if logs[1:] else 0.0


def judge(pairs: Sequence[Pair], turn: TypicalTurn, hurried: bool) -> TrialOutcome | None:
    """Decide a trial, or return None while another pair could settle it.

    One bad pair may be another program's doing.
    """
    gains, least = _log_gains(pairs, turn), math.log1p(LEAST_GAIN)
    count, mean = len(gains), statistics.fmean(gains)
    if count < FEWEST_PAIRS:
        loses = max(gains) < 0 if count > 1 else hurried and mean < _HOPELESS
        return TrialOutcome.NO_GAIN if loses else None
    noise = max(statistics.stdev(gains), _LEAST_NOISE) / math.sqrt(count)
    if mean >= least and mean > _STUDENT_99[min(count, MOST_PAIRS)] * noise:
        return TrialOutcome.KEPT
    return TrialOutcome.NO_GAIN if count >= MOST_PAIRS or mean < least / 2 or mean + noise < least else None


def holds_up(pairs: Sequence[Pair], turn: TypicalTurn) -> bool:
    """Tell whether fresh pairs confirm a gain.

    The best of many candidates is flattered by the very timings that chose it.
    """
    gains = _log_gains(pairs, turn)
    noise = statistics.stdev(gains) / math.sqrt(len(gains))
    return statistics.fmean(gains) >= max(math.log1p(LEAST_GAIN) / 2, 2 * noise)


def _log_gains(pairs: Sequence[Pair], turn: TypicalTurn) -> list[float]:
    return [math.log(old.turn_seconds(turn) / new.turn_seconds(turn)) for old, new in pairs]
