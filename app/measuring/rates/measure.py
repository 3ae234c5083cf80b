"""Measures each device of this computer within a minute, keeps what can be believed, and says what is kept."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import StrEnum

from elbowroom.app.common.jobs import Job
from elbowroom.app.engine.build import Engine
from elbowroom.app.hardware.machine import Figure, Gpu, Machine, Source
from elbowroom.app.hardware.measured_rates import MeasuredRates
from elbowroom.app.hardware.measurements import ram_bandwidth, stored_rates
from elbowroom.app.measuring.clock import Clock
from elbowroom.app.measuring.rates.device import DeviceRun, NotMeasured
from elbowroom.app.measuring.rates.models import MadeUpModel, NoiseFile
from elbowroom.app.planning.inputs.calibration import device_key
from elbowroom.app.planning.inputs.situation import STANDARD_PROMPT, Situation
from elbowroom.app.planning.memory.layout import Layout
from elbowroom.app.planning.settings import Context, Placement
from elbowroom.app.planning.speed.times import SpeedModel
from elbowroom.app.store.home import Home
from elbowroom.app.store.scratch import GuardedFolder

SECONDS = 52.0  # The rest of a minute is for finding the engine, and for clearing up.
_CARDS_SHARE = 0.55  # of the time, at most
_TYPICAL = MadeUpModel(32, 4096, 14336, 32)  # like Llama 3.1 8B


class RatesState(StrEnum):
    MISSING = "missing"
    CURRENT = "current"
    NEW_ENGINE = "engine"  # The rates are still used, but are from before this changed.
    NEW_DRIVER = "driver"


@dataclass(frozen=True)
class TypicalSpeeds:
    """Gives the tokens a second for an 8B model of 4 bits, wholly on one device."""

    writing: float
    reading: float
    usual_writing: float  # by the data sheet
    usual_reading: float

    @property
    def writing_ratio(self) -> float:
        return self.writing / self.usual_writing

    @property
    def reading_ratio(self) -> float:
        return self.reading / self.usual_reading


@dataclass(frozen=True)
class DeviceResult:
    name: str
    gpu: Gpu | None  # None for the processor
    state: RatesState
    rates: MeasuredRates | None = None
    typical: TypicalSpeeds | None = None
    why_not: str = ""  # This completes "It was not kept, because ...".
    remedy: str = ""  # It was not kept for a reason that may pass, and this says what to do.
    left_out: dict[str, str] = field(default_factory=dict)  # the types and costs that were not timed, and why


def measure(
    machine: Machine,
    engine: Engine,
    home: Home,
    job: Job,
    read: Callable[[], Machine] | None = None,
    seconds: float = SECONDS,
) -> list[DeviceResult]:
    """Measure each card and then the processor, and store each one's rates as soon as they are known.

    `read` gives the machine anew, so that each model is fitted to the memory that is free just then.
    """
    clock, ram = Clock(seconds, job), machine.ram
    clock.begin("Measuring the RAM", seconds)
    bandwidth = ram_bandwidth(home, machine.cpu, ram.total, ram.available, bool(machine.on_battery), anew=True)
    machine = replace(machine, ram=replace(ram, bandwidth=Figure(bandwidth, Source.MEASURED)))
    unmeasured = Situation(replace(machine, rates=()), traits=engine.traits)
    cards, results = [] if engine.hides_gpus else _cards(machine), []
    with GuardedFolder(home.root / "cache") as folder:  # The temporary folder may be in RAM.
        file = NoiseFile(folder / "noise.gguf")
        for number, gpu in enumerate((*cards, None), 1):
            name = gpu.name if gpu else machine.cpu.name
            clock.begin(f"Measuring {name}", seconds * (_CARDS_SHARE * number / len(cards) if gpu else 1))
            run = DeviceRun(gpu, unmeasured, engine, file, read or (lambda: machine))
            try:
                rates = run.measure(clock)
            except NotMeasured as why:
                results.append(DeviceResult(name, gpu, RatesState.MISSING, why_not=str(why), remedy=run.remedy))
                continue
            stored_rates(home).save(rates.key, rates)
            typical = _typical(unmeasured, gpu, rates)
            results.append(DeviceResult(name, gpu, RatesState.CURRENT, rates, typical, left_out=run.left_out))
    return results


def kept(situation: Situation) -> list[DeviceResult]:
    """Say for each card, and then for the processor, which rates the plans of this situation use."""
    results = []
    for gpu in (*_cards(situation.machine), None):
        name = gpu.name if gpu else situation.machine.cpu.name
        if rates := situation.rates(gpu):
            state = RatesState(situation.changed_since(rates, gpu) or RatesState.CURRENT)
            results.append(DeviceResult(name, gpu, state, rates, _typical(situation, gpu, rates)))
        else:
            results.append(DeviceResult(name, gpu, RatesState.MISSING))
    return results


def with_kept_rates(situation: Situation) -> Machine:
    """Return the machine with the rates that its plans use, so that its machine file plans alike elsewhere."""
    return replace(situation.machine, rates=tuple(each.rates for each in kept(situation) if each.rates))


def _cards(machine: Machine) -> list[Gpu]:
    """List this computer's cards that the engine can use. Of several alike, the freest stands for all."""
    usable = sorted((gpu for gpu in machine.gpus if gpu.device and not gpu.link), key=lambda gpu: gpu.free)
    return sorted({device_key(gpu): gpu for gpu in usable}.values(), key=machine.gpus.index)


def _typical(situation: Situation, gpu: Gpu | None, rates: MeasuredRates) -> TypicalSpeeds:
    context, layout = Context(4096, STANDARD_PROMPT), Layout(_TYPICAL.shape)
    placement = Placement((0,), (layout.layers,)) if gpu else Placement()

    def speeds(*known: MeasuredRates) -> tuple[float, float]:
        machine = replace(situation.machine, gpus=(gpu,) if gpu else (), rates=known)
        model = SpeedModel(layout, Situation(machine, traits=situation.traits))
        prompt = model.prompt(context, placement, STANDARD_PROMPT, 0)
        return 1 / model.token(context, placement, 0).total, STANDARD_PROMPT / prompt.total

    return TypicalSpeeds(*speeds(rates), *speeds())
