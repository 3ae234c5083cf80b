"""Watches one engine: samples the machine, follows the requests, and says what it finds."""

import threading
import time
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, replace

import psutil

from elbowroom.app.diagnosis.compiling import kernels_of, without_compiling
from elbowroom.app.diagnosis.live.observation import Observation, Sample
from elbowroom.app.diagnosis.live.rules import HINDRANCES, FindingDebouncer, Findings, by_gain, examine
from elbowroom.app.diagnosis.speeds import Before
from elbowroom.app.engine.reading import Phase, Reading
from elbowroom.app.hardware.machine import Machine
from elbowroom.app.history.record import RequestRecord, record_of
from elbowroom.app.history.recorder import EngineHistory
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.search.replanning import worth_replanning
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.app.session.monitoring.sampler import Sampler

_BUSY_SAMPLES = 10
_READINGS_KEPT = 16
_CALM, _CALM_SAMPLES = 0.25, 4  # Other programs have kept fewer cores than this busy, in this many samples.


@dataclass(frozen=True)
class EndedRequest:
    reading: Reading
    alone: bool
    time: float  # in seconds since 1970
    sample: Sample | None  # the last that was taken while it ran
    believed: Reading  # without the times that may hold the compiling of kernels


class EngineMonitor:
    """Watches one engine. It is safe to call from several threads, and `note` never waits for the others' work."""

    def __init__(
        self,
        pid: int,
        plan: Plan,
        before: Machine,
        debouncer: FindingDebouncer,
        history: EngineHistory,
        compiled: Collection[str] = (),
        desktop: Machine | None = None,
    ) -> None:
        """`compiled` names the kernels that earlier runs have left in the driver's cache.

        `desktop` is `before` without our other engines, where there are any.
        """
        self.plan, self.started = plan, time.monotonic()
        self.sampler = Sampler(pid, plan, before)
        self._before, self._debouncer, self._history = before, debouncer, history
        # This is the computer as it was when the plan was made, with none of our engines on it.
        self.desktop = desktop or (before if plan.situation.traits.described else plan.situation.machine)
        self._now = replace(plan.situation, machine=before)
        self._plans: list[tuple[Situation, Plan]] = []
        self._sample: Sample | None = None
        self._busy: deque[Sample] = deque(maxlen=_BUSY_SAMPLES)
        self._readings: dict[int, Reading] = {}
        self._overlapped: set[int] = set()
        self._finished: deque[EndedRequest] = deque()
        self._newest: tuple[EndedRequest, ...] = ()
        self._compiled = frozenset(compiled)
        self._lock = threading.Lock()

    @property
    def phase(self) -> Phase:
        phases = {reading.phase for reading in self._readings.copy().values()}
        return next((phase for phase in (Phase.DECODE, Phase.PREFILL) if phase in phases), Phase.IDLE)

    @property
    def tokens_done(self) -> int:
        return sum(reading.depth for reading in self._readings.copy().values())

    @property
    def wants_peace(self) -> bool:
        """Tell whether the engine needs every thread of the processor, and nothing has lately been in its way.

        All of its threads then wait while we take a sample.
        """
        token, recent = self.plan.speed.token_time, list(self._busy)[-_CALM_SAMPLES:]
        needs_all = token.on_cpu > token.on_gpu and self.plan.settings.threads >= (psutil.cpu_count() or 1)
        return needs_all and len(recent) == _CALM_SAMPLES and all(each.other_cores < _CALM for each in recent)

    def note(self, reading: Reading) -> None:
        """Note a request's newest reading. Only the gateway's thread may call this."""
        readings = self._readings | {reading.number: reading}
        at_work = {number for number, each in readings.items() if each.phase is not Phase.IDLE}
        if at_work - {reading.number}:
            self._overlapped |= at_work | {reading.number}
        if reading.phase is Phase.IDLE:
            self._finished.append(ended := self._ended(reading))
            self._newest = (*self._newest[1 - _READINGS_KEPT :], ended)
            self._compiled |= frozenset(kernels_of(self.plan, reading).values())
            self._overlapped.discard(reading.number)
        old = set(list(readings)[:-_READINGS_KEPT]) - at_work
        self._readings = {number: each for number, each in readings.items() if number not in old}

    def note_shared_work(self) -> None:
        """Note that another of our engines is at work too, so that these requests' speeds are not the machine's own."""
        self._overlapped |= {number for number, each in self._readings.items() if each.phase is not Phase.IDLE}

    def take_finished(self) -> list[tuple[EndedRequest, bool]]:
        """Take the requests that have ended, each with whether its speed is the machine's own.

        It is not if the request ran beside another, or was hindered.
        """
        finished = [self._finished.popleft() for _ in range(len(self._finished))]
        has_written = any(each.reading.writes for each in finished)
        hindered = has_written and any(each.id in HINDRANCES for each in self.findings_now().others)
        return [(each, each.alone and not hindered and not each.reading.by_our_clock) for each in finished]

    def record(self, ended: EndedRequest) -> RequestRecord:
        return record_of(self._history.setup, ended.believed, ended.alone, ended.time, ended.sample or self._sample)

    def unfinished_records(self) -> dict[int, RequestRecord]:
        """Return the records of the requests that are still at work, by their number."""
        readings = self._readings.values()
        return {each.number: self.record(self._ended(each)) for each in readings if each.phase is not Phase.IDLE}

    def has_sampled_since(self, moment: float) -> bool:
        return self._sample is not None and self._sample.time >= moment

    def sample(self, machine: Machine, neighbours: Collection[int] = ()) -> Sample:
        sample = self.sampler.take(machine, self.phase, neighbours)
        with self._lock:
            self._sample = sample
            if sample.phase is not Phase.IDLE:
                self._busy.append(sample)
            if worth_replanning(self._now, now := replace(self._now, machine=sample.machine)):
                self._now, self._plans = now, []
        return sample

    def findings_now(self) -> Findings:
        with self._lock:
            found = examine(self._observation())
            newest = self._newest
            slowdown = self._history.slowdown(newest[-1].time, map(self.record, newest)) if newest else None
        if not slowdown or any(each.id == "gpu_lost" for each in found.others):
            return found
        # This ranks after a finding that names a cause, since it names only what has changed.
        gain = min([slowdown.gain or 1, *(each.gain for each in found.others if each.id in HINDRANCES and each.gain)])
        return replace(found, others=by_gain((*found.others, replace(slowdown, gain=gain))))

    def steady_findings(self) -> Findings:
        found = self.findings_now()
        return replace(found, others=self._debouncer.steady(found.others, time.monotonic()))

    def as_before(self) -> Before:
        readings = list(reversed(self._readings.values()))
        prefill = next((each.prefill_tps for each in readings if each.prefill_tps), None)
        return Before(self.plan, prefill, next((each.decode_tps for each in readings if each.decode_tps), None))

    def _ended(self, reading: Reading) -> EndedRequest:
        sample = self._sample
        during = sample if sample and sample.time >= reading.started else None
        believed = without_compiling(self.plan, reading, self._compiled)
        return EndedRequest(reading, reading.number not in self._overlapped, time.time(), during, believed)

    def _observation(self) -> Observation:
        readings, ended = list(self._readings.values()), {each.reading.number: each for each in self._newest}
        believed = ((each, (ended.get(each.number) or self._ended(each)).believed) for each in readings)
        compiling = {each.number: kept for each, kept in believed if kept != each}
        return Observation(
            self.plan, self._before, self._now, self._replan, self._sample, list(self._busy), readings, compiling
        )

    def _replan(self, situation: Situation) -> Plan:
        """Plan for a situation and cache the result, since the rules ask the same questions twice a second."""
        if plan := next((plan for asked, plan in self._plans if asked == situation), None):
            return plan
        self._plans.append((situation, plan := plan_variant(self.plan.model, self.plan.variant, situation)))
        return plan
