"""What loads, requests and tuning have shown about this computer, kept for later plans."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from elbowroom.app.common.errors import Problem
from elbowroom.app.diagnosis.compiling import kernels_of, slow_kernels, without_compiling
from elbowroom.app.diagnosis.expert_cache import learn_caching, shows_the_cache
from elbowroom.app.diagnosis.learning import is_telling, knows_writing, learn
from elbowroom.app.diagnosis.speeds import head_may_slow_reading, is_by_head_alone, learn_guessing, learn_head_reading
from elbowroom.app.engine.reading import Reading
from elbowroom.app.hardware.machine import Backend
from elbowroom.app.hardware.measurements import measurements, stored_rates
from elbowroom.app.models.model import Model
from elbowroom.app.planning.inputs.calibration import Caching, Calibration, Footprint, Guessing, device_key
from elbowroom.app.planning.inputs.oom_limits import NO_OOM_LIMITS, OomLimits, model_machine_key, shape_key
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.inputs.tuning import Tuning, model_key
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.speed.network import links_of
from elbowroom.app.store.document import Document, Records
from elbowroom.app.store.home import Home

_SLOW_KERNELS_LAST = 7 * 24 * 3600  # seconds, after which a new driver may have come
_STEP_GREW = 1.1  # times, for the four guesses that release 1d070e7 mostly chose
_IMPLAUSIBLE = 3  # times slower than a card of its kind


class CalibrationStore:
    def __init__(self, home: Home) -> None:
        self.speed_factors = measurements(home, "speed_factors")
        self._slow_kernels = measurements(home, "slow_kernels")  # with the time of each one's last slow run
        self._confirmed = measurements(home, "confirmed_factors")  # implausible ones that compiling cannot explain
        self.oom_limits = Records(Document(home.root / "lessons.json"), "lessons", OomLimits, most=200)
        self.footprints = Records(Document(home.root / "footprints.json"), "footprints", Footprint, most=200)
        self.guessing = Records(Document(home.root / "guessing.json"), "guessing", Guessing, most=200)
        self.caching = Records(Document(home.root / "expert_caches.json"), "caches", Caching, most=200)
        self.tunings = Records(Document(home.root / "tunings.json"), "tunings", Tuning)
        self.rates = stored_rates(home)

    def load(self) -> Calibration:
        tunings = {key: _without_lost_draft(tuning) for key, tuning in self.tunings.load().items()}
        limits = {key: each for key, each in self.oom_limits.load().items() if each.loads_left > 0}
        factors = self._believed(self.speed_factors.load())
        guessing = {key: _by_guess(each) for key, each in self.guessing.load().items()}
        rates, caching = tuple(self.rates.load().values()), self.caching.load()
        return Calibration(factors, limits, tunings, self.footprints.load(), guessing, rates=rates, caching=caching)

    def slow_before(self) -> set[str]:
        """Return the kernels whose last run was slow. They are compiled by now, so another slow run is believed."""
        return {kernels for kernels, ran in self._slow_kernels.load().items() if time.time() - ran < _SLOW_KERNELS_LAST}

    def learn_speed(self, plan: Plan, reading: Reading, unhindered: bool = True, written_before: int = 0) -> None:
        """Any request shows the rate of the model's head. Only an unhindered one shows this computer's speed.

        `written_before` counts the tokens that the same engine had written before the request.
        """
        if unhindered and is_telling(plan, reading) and shows_the_cache(plan, reading, written_before):
            key = model_machine_key(plan.variant.shape, plan.situation.machine)
            self.caching.learn(lambda known: {key: learn_caching(known.get(key, Caching()), plan, reading)})
        reading = self._without_compiling(plan, reading)
        if is_by_head_alone(plan, reading) and is_telling(plan, reading):
            timed = unhindered and not plan.settings.context.expert_cache
            timed = timed and knows_writing(plan.situation.calibration.factors, plan)
            self._learn_of_head(plan, lambda known: learn_guessing(known, plan, reading, timed))
        if head_may_slow_reading(plan):  # That is the head's doing, and must not be learned as the card's speed.
            if unhindered and is_telling(plan, reading):
                self._learn_of_head(plan, lambda known: learn_head_reading(known, plan, reading))
            reading = replace(reading, read_seconds=0.0)
        if unhindered:
            self._learn_factors(plan, reading)

    def _learn_of_head(self, plan: Plan, change: Callable[[Guessing], Guessing]) -> None:
        key = model_machine_key(plan.variant.shape, plan.situation.machine)
        self.guessing.learn(lambda known: {key: change(_by_guess(known.get(key, plan.situation.usual_guessing)))})

    def _learn_factors(self, plan: Plan, reading: Reading) -> None:
        learned: dict[str, float] = {}

        def change(known: dict[str, float]) -> dict[str, float]:
            learned.update(_blaming_remotes(learn(self._believed(known), plan, reading), plan))
            return learned

        self.speed_factors.learn(change)
        if confirmed := {key: factor for key, factor in learned.items() if _is_implausible(key, factor)}:
            self._confirmed.learn(lambda _: confirmed)

    def _believed(self, factors: dict[str, float]) -> dict[str, float]:
        """Earlier releases stored compiling as speed. Plans would shun that card, and so never measure it again."""
        doubted = {key for key, factor in factors.items() if _is_implausible(key, factor)}
        doubted -= self._confirmed.load().keys() if doubted else set()
        return {key: factor for key, factor in factors.items() if key not in doubted}

    def _without_compiling(self, plan: Plan, reading: Reading) -> Reading:
        before, slow = self.slow_before(), set(slow_kernels(plan, reading).values())
        if slow:
            self._slow_kernels.learn(lambda _: dict.fromkeys(slow, time.time()))
        if recovered := (before & set(kernels_of(plan, reading).values())) - slow:
            with suppress(Problem):
                self._slow_kernels.forget(recovered.__contains__)
        return without_compiling(plan, reading, before)

    def remember_limits(self, plan: Plan) -> None:
        """Keep the limits that made a load succeed. A lesson that has to be learned again lasts twice as long."""
        key = model_machine_key(plan.variant.shape, plan.situation.machine)
        if limits := plan.situation.calibration.oom_limits.get(key):
            lasts = 2 * earlier.lasts if (earlier := self.oom_limits.load().get(key)) else limits.lasts
            self.oom_limits.learn(lambda _: {key: replace(limits, good_loads=0, lasts=lasts)})

    def count_good_load(self, plan: Plan) -> None:
        key = model_machine_key(plan.variant.shape, plan.situation.machine)
        was_limited = plan.situation.learned(plan.variant.shape) != NO_OOM_LIMITS
        if was_limited and (limits := self.oom_limits.load().get(key)):
            self.oom_limits.learn(lambda _: {key: replace(limits, good_loads=limits.good_loads + 1)})

    def forget(self, model: Model | None = None) -> int:
        """Forget what loads have taught about one model, or about all. Return how many of its limits still held."""
        shapes = [shape_key(variant.shape) for variant in model.variants] if model else [""]

        def is_meant(key: str) -> bool:
            return any(shape in key for shape in shapes)

        held = sum(map(is_meant, self.load().oom_limits))
        self.oom_limits.forget(is_meant)
        self.footprints.forget(is_meant)
        self.guessing.forget(is_meant)
        self.caching.forget(is_meant)
        return held

    def forget_tunings(self, model: Model, situation: Situation) -> int:
        """Forget a model's tunings for every quant, goal and engine. Return how many there were."""
        prefixes = tuple(model_key(variant.shape, situation) for variant in model.variants)
        return self.tunings.forget(lambda key: key.startswith(prefixes))


def _is_implausible(key: str, factor: float) -> bool:
    return factor > _IMPLAUSIBLE and any(f", {backend}, " in key for backend in Backend if backend is not Backend.RPC)


def _by_guess(guessing: Guessing) -> Guessing:
    """Restate a step's scale that an earlier release measured. It calculated too short a step, and learned the rest."""
    is_current = guessing.by_guess or guessing.step_scale == 1
    return replace(
        guessing, step_scale=max(guessing.step_scale / (1 if is_current else _STEP_GREW), 0.2), by_guess=True
    )


def _without_lost_draft(tuning: Tuning) -> Tuning:
    """A draft model that was deleted or replaced takes the speeds that were measured with it along."""
    try:
        if not tuning.draft or Path(tuning.draft.path).stat().st_size == tuning.draft.file_size:
            return tuning
    except (OSError, ValueError):
        pass
    return replace(tuning, draft=None, decode_scale=1.0, prefill_scale=1.0)


def _blaming_remotes(factors: dict[str, float], plan: Plan) -> dict[str, float]:
    """Another computer's speed is a guess, and its error must not be learned as this one's."""
    devices = tuple(f"{device_key(plan.situation.machine.gpus[index])}," for index in links_of(plan))
    return {key: factor for key, factor in factors.items() if key.startswith(devices)} if devices else factors
