"""Compares each candidate with the best so far. A Benchmark supplies the timings, so this needs no engine."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from elbowroom.app.engine.flags import llama_args, server_args
from elbowroom.app.measuring.candidates import Change
from elbowroom.app.measuring.judging import Pair, Timing, TrialOutcome, gain, holds_up, judge
from elbowroom.app.planning.inputs.tuning import Tuning
from elbowroom.app.planning.plan import Plan

_FINAL_PAIRS, _FEWEST_FINAL_PAIRS = 5, 2
_PAIRS_AT_EASE = 10
_MOST_FOR_THE_FINAL = 0.3  # The final check may reserve at most this share of the time.


class OutOfTime(Exception):
    pass


class TrialFailed(Exception):
    """The engine crashed, refused or hung. The message says which."""


class Benchmark(Protocol):
    @property
    def seconds_left(self) -> float: ...

    @property
    def reaches_depth(self) -> bool:
        """Tell whether the prompts that there is time for are long enough to stand for the goal's."""

    def plan_for(self, tuning: Tuning, to_run: bool) -> Plan | None:
        """Plan with this tuning, or return None where it does not fit.

        Only a plan that is `to_run` is worth the time of a dry run.
        """

    def announce(self, stage: str) -> None: ...

    def check_answers(self, plan: Plan, proven: Plan) -> None:
        """Raise TrialFailed unless `plan` predicts the same tokens as `proven`."""

    def time(self, plan: Plan, rival: Plan, text: int) -> Timing:
        """Time `plan` on the numbered text, on which `rival` is timed just before or after.

        Raises TrialFailed or OutOfTime.
        """


@dataclass(frozen=True)
class Trial:
    label: str
    verdict: TrialOutcome
    gain: float | None = None  # This is relative to the best plan until then.
    pairs: int = 0
    note: str = ""


class Contest:
    def __init__(self, benchmark: Benchmark, start: Plan) -> None:
        self.start = self.best = start
        self.trials: list[Trial] = []
        self.before: list[Timing] = []
        self.after: list[Timing] = []  # empty unless something was kept
        self._benchmark = benchmark
        self._turn = start.situation.goal.turn
        self._met = {_identity(start)}
        self._texts = 0
        self._pair_seconds: list[float] = []  # These include the time to start the engines.
        self._most_reserved = _MOST_FOR_THE_FINAL * benchmark.seconds_left

    def run(self, changes: Sequence[Change]) -> None:
        for change in changes:
            if trial := self._try(change):
                self.trials.append(trial)
        if self.best is not self.start:
            self._final()

    def _try(self, change: Change) -> Trial | None:
        """Measure one change against the best so far, or return None where it changes nothing."""
        tuning, pairs = change.applied_to(self.best.tuning, self.best), list[Pair]()
        if tuning == self.best.tuning or tuning.allowed(self.start.situation, self.start.variant.shape) != tuning:
            return None
        in_time = self._has_time()
        try:
            if not (plan := self._benchmark.plan_for(tuning, in_time)):
                return Trial(change.label, TrialOutcome.DOES_NOT_FIT)
            if _identity(plan) in self._met:
                return None
            self._met.add(_identity(plan))
            if not in_time or (change.needs_depth and not self._benchmark.reaches_depth):
                raise OutOfTime
            if change.may_miscalculate:
                self._benchmark.announce(f"Checking the answers with {change.label}")
                self._benchmark.check_answers(plan, self.best)
            verdict = self._duel(plan, change.label, pairs)
        except OutOfTime:
            verdict = TrialOutcome.NO_TIME
        except TrialFailed as failure:
            return Trial(change.label, TrialOutcome.FAILED, note=str(failure))
        return Trial(change.label, verdict, gain(pairs, self._turn) if pairs else None, len(pairs))

    def _duel(self, plan: Plan, label: str, pairs: list[Pair]) -> TrialOutcome:
        while not pairs or not (verdict := judge(pairs, self._turn, self._is_hurried())):
            if not self._has_time():
                raise OutOfTime
            self._benchmark.announce(f"Trying {label}")
            pairs.append(self._pair(self.best, plan))
            if self.best is self.start:
                self.before.append(pairs[-1][0])
        if verdict is TrialOutcome.KEPT:
            if self.best is self.start:
                self.before = [old for old, _ in pairs]
            self.best, self.after = plan, [new for _, new in pairs]
        return verdict

    def _is_hurried(self) -> bool:
        return self._benchmark.seconds_left < _PAIRS_AT_EASE * self._pair_seconds[-1]

    def _has_time(self) -> bool:
        """Tell whether there is time for one more pair, and for the final check once there is a winner."""
        pair = statistics.median_low(self._pair_seconds or [0.0])
        final = min(_FINAL_PAIRS * pair, self._most_reserved) if self.after else 0
        return self._benchmark.seconds_left > final + pair

    def _final(self) -> None:
        """Time the starting plan against the winner afresh. These timings are shown as before and after."""
        pairs: list[Pair] = []
        self._benchmark.announce("Checking the result")
        try:
            while len(pairs) < _FINAL_PAIRS:
                pairs.append(self._pair(self.start, self.best))
        except OutOfTime:
            pass
        except TrialFailed as failure:
            self._withdraw(TrialOutcome.FAILED, str(failure))
            return
        if len(pairs) >= _FEWEST_FINAL_PAIRS:
            self.before, self.after = [old for old, _ in pairs], [new for _, new in pairs]
            if not holds_up(pairs, self._turn):
                self._withdraw(TrialOutcome.UNCONFIRMED)

    def _withdraw(self, verdict: TrialOutcome, note: str = "") -> None:
        self.best, self.after = self.start, []
        self.trials = [
            replace(trial, verdict=verdict, note=note) if trial.verdict is TrialOutcome.KEPT else trial
            for trial in self.trials
        ]

    def _pair(self, old: Plan, new: Plan) -> Pair:
        """Time both plans. They take turns to go first, which cancels a drift and halves the restarts."""
        self._texts += 1
        left = self._benchmark.seconds_left
        if self._texts % 2:
            of_old, of_new = self._time_proven(old, new), self._benchmark.time(new, old, self._texts)
        else:
            of_new, of_old = self._benchmark.time(new, old, self._texts), self._time_proven(old, new)
        self._pair_seconds.append(left - self._benchmark.seconds_left)
        return of_old, of_new

    def _time_proven(self, plan: Plan, rival: Plan) -> Timing:
        """Time a plan that has worked before, with one retry, so that a mishap of its own is not held against its
        rival.
        """
        try:
            return self._benchmark.time(plan, rival, self._texts)
        except TrialFailed:
            return self._benchmark.time(plan, rival, self._texts)


def _identity(plan: Plan) -> tuple[str, ...]:
    return (*llama_args(plan), *server_args(plan))
