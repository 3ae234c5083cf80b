"""Decides when this computer is measured, and gives that work to the supervisor."""

import time
from dataclasses import dataclass, replace
from datetime import date
from functools import partial

import psutil

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job, Progress
from elbowroom.app.common.units import age_text
from elbowroom.app.engine.build import Engine
from elbowroom.app.hardware.host import on_battery
from elbowroom.app.hardware.machine import Gpu
from elbowroom.app.hardware.measurements import measurements
from elbowroom.app.measuring.rates.load_check import check_load
from elbowroom.app.measuring.rates.measure import DeviceResult, RatesState, kept, measure
from elbowroom.app.measuring.rates.result import RatesResult
from elbowroom.app.measuring.rates.shortfall import Circumstances, shortfalls
from elbowroom.app.planning.inputs.goal import Goal
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.session.loading.planner import Planner
from elbowroom.app.session.measuring import Obstacle
from elbowroom.app.session.status import Status
from elbowroom.app.session.supervisor import Supervisor
from elbowroom.app.store.home import Home

_FAILURES, _MOST_FAILURES = "failures", 6
_CALM, _CALM_SECONDS = (
    30,
    20,
)  # Unasked, it waits so many seconds for the processor's load to fall below so many percent.
_READING_INTERVAL = 1.5  # seconds between readings of a card at work


class NeverCalm(Problem):
    def __init__(self) -> None:
        super().__init__("Other programs kept the processor too busy to measure it.", "Measure when it is idle.")


class Reluctance:
    """Remembers the reasons not to measure unasked, and the offers that were turned down."""

    def __init__(self, home: Home) -> None:
        self._records = measurements(home, "measuring")

    @property
    def allows_unasked(self) -> bool:
        return self._records.load().get(_FAILURES, 0) < _MOST_FAILURES

    def count_failure(self) -> None:
        self._records.learn(lambda known: {_FAILURES: known.get(_FAILURES, 0) + 1})

    def stop_unasked(self) -> None:
        self._records.learn(lambda _: {_FAILURES: _MOST_FAILURES})

    def turn_down(self, offer: "Offer") -> None:
        self._records.learn(lambda _: {offer.key: round(time.time())})

    def has_turned_down(self, offer: "Offer") -> bool:
        return offer.key in self._records.load()


@dataclass(frozen=True)
class Offer:
    reason: str
    key: str  # It changes with the engine, the drivers and the power source.


@dataclass(frozen=True)
class RatesStanding:
    """Says how well this computer is known."""

    measurement: RatesResult
    offer: Offer | None = None
    is_turned_down: bool = False
    is_due: bool = False  # It should be measured without asking.

    @property
    def summary(self) -> str:
        if self.offer:
            return self.offer.reason
        if not self.measurement.kept:
            return "Speeds come from data sheets until it is measured. That takes a minute, and downloads nothing."
        taken = max(each.rates.taken for each in self.measurement.devices if each.rates)
        age = age_text(max((date.today() - date.fromtimestamp(taken)).days, 0))
        power = ", on battery" if self.measurement.situation.machine.on_battery else ""
        missing = " and ".join(each.name for each in self.measurement.devices if not each.rates)
        but = f", except for {missing}" if missing else ""
        return f"Measured {age}{power}{but}. Plans and picks use these rates."


class Measurer:
    def __init__(self, planner: Planner, supervisor: Supervisor) -> None:
        self._planner, self._supervisor = planner, supervisor
        self.reluctance = Reluctance(planner.home)
        self._busy_cards: list[Gpu] = []  # These are from the latest run.

    def start(self, checks_load: bool = False) -> None:
        """Measure as soon as the card is free. The status's `measuring` gets a RatesResult, or a Problem."""
        self._supervisor.measure(partial(self._run, checks_load))

    def start_unasked(self) -> None:
        self._supervisor.measure(self._run_unasked, _is_spoiled)

    def conditions(self) -> object:
        """Return a value that changes when `standing` is worth asking again. It wakes no card."""
        return self._planner.traits.identity, on_battery(), self._planner.calibration.load().rates

    def require_engine(self, job: Job) -> Engine:
        if not (engine := self._planner.engines.find(job)):
            what = "Measuring needs llama.cpp, which is not installed yet."
            raise Problem(what, "Install it in Settings, or with `elbowroom engines --install`, and measure again.")
        return engine

    def standing(self, situation: Situation) -> RatesStanding:
        devices, seen = kept(situation), Circumstances.here(situation, self._busy_cards)
        measurement = RatesResult(situation, tuple(devices), seen, tuple(shortfalls(devices, situation, seen)))
        if situation.traits.assumed:  # There is no engine yet.
            return RatesStanding(measurement)
        is_due = any(_is_new(each, situation) for each in devices) and self.reluctance.allows_unasked
        offer = None if is_due else _offer(devices, situation)
        return RatesStanding(measurement, offer, bool(offer and self.reluctance.has_turned_down(offer)), is_due)

    def _run_unasked(self, job: Job) -> RatesResult:
        _wait_for_calm(job)
        if not (standing := self.standing(self._planner.situation(Goal()))).is_due:
            return standing.measurement  # Another Elbowroom has measured meanwhile.
        try:
            measurement = self._run(False, job)
        except Problem:
            self.reluctance.count_failure()
            raise
        if not measurement.is_whole:
            self.reluctance.count_failure() if measurement.is_worth_repeating else self.reluctance.stop_unasked()
        return measurement

    def _run(self, checks_load: bool, job: Job) -> RatesResult:
        began, engine = time.monotonic(), self.require_engine(job)
        planner = self._planner.on(engine.traits.engine)
        planner.refresh_devices(job)
        machine, report = planner.machine(), job.on_progress
        busy_cards, read_at = list[Gpu](), began

        def follow(progress: Progress) -> None:
            """Read the card whose turn it is. Throttling and the link's width show only while it works."""
            nonlocal read_at
            report(progress)
            if time.monotonic() - read_at >= _READING_INTERVAL and any(
                each.name in progress.stage for each in machine.gpus
            ):
                busy_cards.extend(each for each in planner.machine().gpus if each.name in progress.stage)
                read_at = time.monotonic()

        job.on_progress = follow
        devices = measure(machine, engine, planner.home, job, planner.machine)
        planner.engines.reader.forget_ram_bandwidth()
        self._busy_cards = busy_cards
        seconds, load = time.monotonic() - began, check_load(planner, job) if checks_load else None
        # The cards are given as they were before the run, since a driver may be slow to notice its end.
        situation = planner.situation(Goal(), replace(planner.machine(), gpus=machine.gpus))
        seen = Circumstances.here(situation, busy_cards)
        findings = tuple(shortfalls(devices, situation, seen))
        return RatesResult(situation, tuple(devices), seen, findings, seconds, engine.origin, load)


def waiting_line(status: Status) -> str:
    """Say why a measuring that is wanted does not run, or return an empty string if it does."""
    measuring = status.measuring
    if not measuring.wanted or measuring.is_running:
        return ""
    match measuring.obstacle:
        case Obstacle.PAUSE:
            return "Measuring waits until the pause ends."
        case Obstacle.PROGRAM if status.made_room:
            return f"Measuring waits until {status.made_room.name} has closed."
        case Obstacle.MODEL | Obstacle.MODEL_ELSEWHERE:
            return "Measuring waits until no model is loaded."
        case Obstacle.MEASURING_ELSEWHERE:
            return "Another Elbowroom is measuring, so this one waits."
    return "Measuring starts when the computer is idle."


def _wait_for_calm(job: Job) -> None:
    for _ in range(_CALM_SECONDS):
        psutil.cpu_percent()  # The next call gives the load since this one.
        job.sleep(1)
        if psutil.cpu_percent() < _CALM:
            return
    raise NeverCalm


def _is_spoiled(outcome: object) -> bool:
    return isinstance(outcome, NeverCalm) or (isinstance(outcome, RatesResult) and outcome.is_worth_repeating)


def _is_new(device: DeviceResult, situation: Situation) -> bool:
    """Tell whether a device has never been measured, on any engine or power source."""
    # A card's rates are named for it and its back end, and "RTX 4060" also begins "RTX 4060 Ti".
    return not any(f"{each.device}, ".startswith(f"{device.name}, ") for each in situation.calibration.rates)


def _offer(devices: list[DeviceResult], situation: Situation) -> Offer | None:
    """Offer nothing for a device that is new, since its measuring was cancelled or has failed."""
    machine, states = situation.machine, {each.state for each in devices if not _is_new(each, situation)}
    power = "on battery" if machine.on_battery else "while plugged in"
    if {each.on_battery for each in situation.calibration.rates} == {not machine.on_battery}:
        reason = f"This computer has not been measured {power}."
    elif RatesState.NEW_DRIVER in states:
        reason = "The graphics driver has changed since this computer was measured."
    elif RatesState.NEW_ENGINE in states:
        reason = "llama.cpp has changed since this computer was measured."
    elif RatesState.MISSING in states:
        reason = f"Part of this computer has not been measured with this llama.cpp {power}."
    else:
        return None
    return Offer(reason, "; ".join((situation.traits.digest, *(gpu.driver or "" for gpu in machine.gpus), power)))
