"""Presents what a tuning run found, in figures and in words."""

from dataclasses import dataclass

from elbowroom.app.common.units import count_text, duration_text, rate_text
from elbowroom.app.measuring.contest import Trial
from elbowroom.app.measuring.judging import Timing, TrialOutcome
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.wording.changes import describe_change

_VERDICTS = {
    TrialOutcome.KEPT: "Kept",
    TrialOutcome.NO_GAIN: "No gain beyond the noise",
    TrialOutcome.UNCONFIRMED: "The gain did not repeat",
    TrialOutcome.FAILED: "Failed",
    TrialOutcome.DOES_NOT_FIT: "Does not fit",
    TrialOutcome.NO_TIME: "No time",
}
_NOISY = 0.15
_DECIDED = (TrialOutcome.KEPT, TrialOutcome.NO_GAIN, TrialOutcome.UNCONFIRMED)


@dataclass(frozen=True)
class TuningResult:
    start: Plan
    plan: Plan  # what runs from now on
    before: Timing | None  # This is None where there was no time to measure even the starting plan.
    after: Timing | None  # None where nothing was kept
    trials: tuple[Trial, ...]
    seconds: float
    noise: float = 0.0  # between timings of the same settings
    unsaved: str = ""  # why it could not be remembered

    @property
    def speedup(self) -> float:
        """Return how many times as fast the goal's typical turn has become."""
        turn = self.start.situation.goal.turn
        return self.before.turn_seconds(turn) / self.after.turn_seconds(turn) if self.before and self.after else 1.0

    @property
    def untried(self) -> list[str]:
        return [trial.label for trial in self.trials if trial.verdict is TrialOutcome.NO_TIME]

    @property
    def headline(self) -> str:
        if self.after:
            return f"A typical turn is now {self.speedup:.2f} times as fast."
        if any(trial.verdict in _DECIDED for trial in self.trials):
            return f"Your settings were already the best{' of those measured' if self.untried else ''}."
        if self.untried or not self.before:
            return "There was no time to compare any settings, so yours stay as they are."
        return "There was nothing else that could be tried, so your settings stay as they are."

    @property
    def details(self) -> list[str]:
        lines = [f"It runs with {describe_change(self.start, self.plan)}."] if self.after else []
        if self.noise > _NOISY:
            lines.append(
                f"The same settings' speed varied by about {self.noise:.0%}, which can hide a gain. "
                "Close busy programs, and tune again."
            )
        if self.unsaved:
            lines.append(f"The result could not be remembered. {self.unsaved}")
        if untried := self.untried:
            lines.append(f"There was no time for {count_text(len(untried), 'candidate')}: {'; '.join(untried)}.")
        return lines + [f"With {trial.label}: {trial.note}" for trial in self.trials if trial.note]

    def speed_rows(self) -> list[tuple[str, str, str]]:
        """Return the table of measured speeds, before and after."""
        if not self.before:
            return []
        both, turn = (self.before, self.after or self.before), self.start.situation.goal.turn
        rows = {
            "Reading the prompt (prefill)": [f"{rate_text(each.prefill)} tokens/s" for each in both],
            "Writing (decode)": [f"{rate_text(each.decode)} tokens/s" for each in both],
            "A typical turn at those speeds": [duration_text(each.turn_seconds(turn)) for each in both],
        }
        return [(name, before, after) for name, (before, after) in rows.items()]

    def trial_rows(self) -> list[tuple[str, str, str, str]]:
        return [
            (
                trial.label[0].upper() + trial.label[1:],
                _VERDICTS[trial.verdict],
                "" if trial.gain is None else f"{round(trial.gain * 100):+d}%",
                str(trial.pairs or ""),
            )
            for trial in self.trials
        ]


SPEED_HEADINGS = ("Measured", "Before", "After")
TRIAL_HEADINGS = ("Candidate", "Result", "Speed", "Rounds")
