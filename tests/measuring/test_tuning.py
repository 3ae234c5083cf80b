"""The decisions, on made-up noisy timings."""

import random
from dataclasses import replace

import pytest

from elbowroom.app.measuring.bench import fits_both
from elbowroom.app.measuring.candidates import changes_for
from elbowroom.app.measuring.contest import Contest, OutOfTime, TrialFailed
from elbowroom.app.measuring.judging import Timing, TrialOutcome
from elbowroom.app.measuring.result import TuningResult
from elbowroom.app.planning.inputs.goal import Goal, Pins, Purpose
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.inputs.tuning import supposing
from elbowroom.app.planning.search.variant_plan import plan_variant
from tests.support.machines import card, machine, model

LLAMA = model("llama-3.1-8b")
VARIANT = LLAMA.variants[0]


def start_on(computer, goal=None):
    return plan_variant(LLAMA, VARIANT, Situation(computer, goal or Goal()))


ON_CPU = start_on(machine())


class NoisyCourse:
    """Each timing takes a second. `speeds` gives the true (prefill, decode) of some settings."""

    reaches_depth = True

    def __init__(self, speeds, seed=0, noise=0.05, seconds=120, drift=1.0):
        self.speeds, self.chance, self.noise, self.seconds_left = speeds, random.Random(seed), noise, seconds
        self.drift, self.pace = drift, 1.0

    def plan_for(self, tuning, to_run):
        return plan_variant(LLAMA, VARIANT, supposing(tuning, VARIANT.shape, ON_CPU.situation))

    def announce(self, stage):
        pass

    def time(self, plan, rival, text):
        if self.seconds_left < 1:
            raise OutOfTime
        self.seconds_left -= 1
        self.pace *= self.drift
        factor = self.pace * self.chance.lognormvariate(0, self.noise)
        return Timing(*(speed * factor for speed in self.speeds(plan.settings)))


def contest_on(benchmark):
    contest = Contest(benchmark, ON_CPU)
    contest.run(changes_for(ON_CPU, 16))
    return contest


def headline(contest):
    return TuningResult(ON_CPU, contest.best, Timing(1, 1), None, tuple(contest.trials), 0).headline


@pytest.mark.parametrize(("noise", "drift"), [(0.02, 1.0), (0.15, 1.0), (0.02, 1.03)])
def test_noise_and_drift_are_seldom_taken_for_a_gain(noise, drift):
    contests = [contest_on(NoisyCourse(lambda _: (100, 10), seed, noise, 400, drift)) for seed in range(40)]
    assert sum(each.best is not ON_CPU for each in contests) <= 2
    assert headline(next(each for each in contests if each.best is ON_CPU)) == "Your settings were already the best."


def test_real_gains_are_found_and_add_up():
    def speeds(settings):
        return 20 * (2 if settings.batch_threads == 16 else 1), 10 * (1.3 if settings.threads == 4 else 1)

    found = [contest_on(NoisyCourse(speeds, seed, 0.03)).best.settings for seed in range(20)]
    assert sum((each.threads, each.batch_threads) == (4, 16) for each in found) >= 19


def test_faster_reading_does_not_pay_for_slower_writing_in_a_chat():
    benchmark = NoisyCourse(lambda settings: (100, 10) if settings.context.flash_attn else (300, 9), noise=0.001)
    assert contest_on(benchmark).best is ON_CPU


def test_one_disturbed_timing_does_not_end_a_candidate():
    benchmark = NoisyCourse(lambda settings: (100, 2 if benchmark.seconds_left == 118 else 10), noise=0.001)
    assert contest_on(benchmark).trials[0].pairs > 1


def test_a_crash_costs_only_its_candidate():
    def speeds(settings):
        if settings.threads == 4:
            raise TrialFailed("It crashed.")
        return 100, 20 if settings.context.speculation else 10

    contest = contest_on(NoisyCourse(speeds, noise=0.01))
    assert [trial.label for trial in contest.trials if trial.verdict is TrialOutcome.FAILED] == [
        "4 threads for writing"
    ]
    assert contest.best.tuning.ngram


def test_a_gain_that_does_not_repeat_is_withdrawn():
    benchmark = NoisyCourse(
        lambda settings: (100, 15 if settings.threads == 4 and benchmark.seconds_left > 112 else 10)
    )
    benchmark.noise = 0.001
    contest = contest_on(benchmark)
    assert (contest.best, contest.after, contest.trials[0].verdict) == (ON_CPU, [], TrialOutcome.UNCONFIRMED)


def test_what_there_was_no_time_for_is_said():
    assert "of those measured" in headline(contest_on(NoisyCourse(lambda _: (100, 10), noise=0.001, seconds=15)))
    assert "no time" in headline(contest_on(NoisyCourse(lambda _: (100, 10), seconds=0)))


def test_no_candidate_touches_a_pin_or_coarsens_the_cache():
    tight = machine(card(8192, 3500))
    changes = changes_for(start_on(tight, Goal(Purpose.CODING)), 16)
    assert {"threads", "ubatch", "flash_attn", "cache_type", "extra_layers", "ngram"} <= {
        name for change in changes for name in change.values
    }
    assert {change.values.get("cache_type", "f16") for change in changes} <= {"f16", "q8_0"}
    pins = Pins(n_gpu_layers=5, ubatch_size=256, flash_attn=True, cache_type_k="f16", threads=2)
    pinned = start_on(tight, Goal(pins=pins))
    tunings = [change.applied_to(pinned.tuning, pinned) for change in changes_for(pinned, 16)]
    assert {replace(each, ngram=False) for each in tunings} == {pinned.tuning}


def test_two_engines_are_loaded_only_where_both_fit():
    for computer, expected in ((machine(card(24576)), True), (machine(card(8192)), False), (machine(ram=10000), False)):
        plan = start_on(computer)
        assert fits_both(plan, plan) is expected
