"""Measuring, on the real engine. Only what a real device cannot be made to do here is pretended."""

import math
import subprocess
import sys
import threading
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest

from elbowroom.app.client import Client
from elbowroom.app.common.errors import Cancelled
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import MIB
from elbowroom.app.hardware.measurements import stored_rates
from elbowroom.app.measuring import clock
from elbowroom.app.measuring.rates import device, runs
from elbowroom.app.measuring.rates import measure as measuring
from elbowroom.app.measuring.rates.derive import Probe
from elbowroom.app.measuring.rates.measure import RatesState, kept, measure
from elbowroom.app.measuring.rates.models import MadeUpModel, NoiseFile
from elbowroom.app.models.local import open_file
from elbowroom.app.planning.inputs.goal import Goal
from elbowroom.app.planning.speed.rates import read_in_prompt
from tests.support.machines import card, machine

TYPES = sorted({name for name in (*device._ON_PROCESSOR, *device._ON_CARD) if not isinstance(name, Probe)})
LAPTOP = machine(card(4096, 2250, 200, device="Vulkan0", fp32_tflops=5), ram=16384, cores=4)


@pytest.fixture(autouse=True)
def known_ram(monkeypatch):
    monkeypatch.setattr(measuring, "ram_bandwidth", lambda *_, **__: 100e9)


@pytest.fixture
def loaded_cores(monkeypatch):
    """Other tests run beside this one, which is therefore given one thread and only a few small models."""
    monkeypatch.setattr(runs, "_IDLE_CORES", math.inf)
    monkeypatch.setattr(device, "_SCATTER", math.inf)
    monkeypatch.setattr(device, "_ON_PROCESSOR", (*device._NEEDED, Probe.ATTENTION))
    monkeypatch.setattr(device, "_DEEP_PROMPT", 128)
    monkeypatch.setattr(device, "_LAYER_OF_3B", MadeUpModel(1, 1024, 4096, 8))
    monkeypatch.setattr(device, "_PROCESSOR_SIZES", (24 * MIB, 24 * MIB))


def on_one_core(computer):
    return replace(computer, cpu=replace(computer.cpu, cores=1), gpus=())


def leftovers(home):
    engines = [each for each in psutil.Process().children(recursive=True) if "llama" in each.name()]
    return [*engines, *home.root.glob("cache/elbowroom-scratch-*")]


def test_every_generated_model_gives_finite_scores_that_differ(engine, tmp_path):
    file = NoiseFile(tmp_path / "noise.gguf")
    models = [MadeUpModel(3, 256, 256, 2, recurrent=True), *(MadeUpModel(2, 1024, 1024, 8, kind) for kind in TYPES)]
    for model in models:
        file.hold(model.keys, model.tensors, Job())
        assert open_file(file.path).variants[0].shape.size == model.shape.size
        with runs.timed_engine(engine.server_program.without_gpus(), file.path, [], 1, Job()) as running:
            scores = running.scores()
        assert all(isinstance(score, float) and score > -1e30 for score in scores), model
        assert len(set(scores)) > 1, model


def test_the_processor_is_measured_and_then_planned_with(home, with_engine, loaded_cores):
    (client := Client(home)).engines.require(Job())
    stages = set()
    computer = on_one_core(client.planner.machine())
    (result,) = measure(computer, with_engine, home, Job(lambda progress: stages.add(progress.stage)), seconds=200)
    assert result.rates, result.why_not
    assert 0.01 < result.rates.writing["Q4_K"] < 1000
    assert result.rates.reading_attention
    assert [each.rates for each in kept(client.planner.situation(Goal(), computer))] == [result.rates]
    assert f"Measuring {computer.cpu.name}" in stages
    assert not leftovers(home)


def test_cancelling_ends_the_engine_and_removes_the_model(home, engine, loaded_cores, monkeypatch):
    job, timed = Job(), runs.TimedEngine.time

    def cancelled_meanwhile(self, *sizes):
        threading.Timer(0.01, job.cancel).start()
        return timed(self, 32, 1200)

    monkeypatch.setattr(runs.TimedEngine, "time", cancelled_meanwhile)
    with pytest.raises(Cancelled):
        measure(on_one_core(LAPTOP), engine, home, job)
    assert not leftovers(home)
    assert not stored_rates(home).load()


def test_a_busy_computer_is_not_measured(home, engine, monkeypatch):
    monkeypatch.setattr(device, "_PAUSE", 0)
    monkeypatch.setattr(psutil, "cpu_count", lambda: 1)  # One busy core is enough.
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as rival:
        try:
            (result,) = measure(on_one_core(LAPTOP), engine, home, Job())
        finally:
            rival.kill()
    assert "other programs were using" in result.why_not
    assert not stored_rates(home).load()


def test_a_card_that_skips_its_work_is_not_believed(home, with_engine, desktop, loaded_cores, monkeypatch):
    for name, value in desktop("4096:Xorg=1100,firefox=746").env.items():
        monkeypatch.setenv(name, value)
    on_card, _ = measure(replace(on_one_core(LAPTOP), gpus=LAPTOP.gpus), with_engine, home, Job(), seconds=200)
    assert "cannot have been done" in on_card.why_not
    assert [each.device for each in stored_rates(home).load().values()] == [LAPTOP.cpu.name]


class PretendedDevices:
    """Answers as devices with known rates would, and notes each load."""

    WRITING, READING, LAYER, COPY = 100e9, 2000e9, 40e-6, 6e9

    def __init__(self, monkeypatch):
        self.loads, self.slowness = [], lambda: 1
        monkeypatch.setattr(NoiseFile, "hold", lambda *_: None)
        monkeypatch.setattr(device, "undisturbed", lambda *_: nullcontext())
        monkeypatch.setattr(device, "timed_engine", self._load)
        for name in ("GLANCE", "_PAUSE", "_CARD_WARMING"):
            monkeypatch.setattr(device, name, 0)
        flags = device.DeviceRun._flags

        def noted(run, name, model):
            self.loads.append((model, flags(run, name, model)))
            return self.loads[-1][1]

        monkeypatch.setattr(device.DeviceRun, "_flags", noted)

    @contextmanager
    def _load(self, *_):
        self._compiling = 5.0
        yield self

    def scores(self):
        return [-1.0, -2.0]

    def time(self, prompt, written=0):
        (model, flags), compiling, self._compiling = self.loads[-1], self._compiling, 0
        shape = model.shape
        copied = sum(part.weights.size for block in shape.blocks[:-1] for part in block.parts) if "-ot" in flags else 0
        token = shape.active_parameters / self.WRITING + model.layers * self.LAYER
        reading = read_in_prompt(shape) * (prompt / self.READING + 1 / self.WRITING) + copied / self.COPY
        slowness = self.slowness()
        return runs.RequestTime(slowness * reading + compiling, slowness * token if written else 0)


@pytest.fixture
def pretended(monkeypatch):
    return PretendedDevices(monkeypatch)


@pytest.fixture
def official(engine):
    return replace(engine, traits=replace(engine.traits, blas=False, cpu_features=None))


def test_a_throttled_card_gives_its_rates_back_without_its_first_run(home, official, pretended):
    on_card, on_processor = measure(LAPTOP, official, home, Job())
    rates = on_card.rates
    assert rates.writing["Q4_K"] == pytest.approx(100, rel=0.03)
    assert rates.reading["Q4_K"] == pytest.approx(2000, rel=0.2)  # The pretended card spends nothing on attention.
    assert rates.layer_microseconds == pytest.approx(40, rel=0.03)
    assert (rates.pinned_copy_bytes, rates.mapped_copy_bytes) == pytest.approx((6, 6), rel=0.01)
    assert on_card.typical.writing_ratio < 0.6
    assert list(stored_rates(home).load().values()) == [rates, on_processor.rates]


@pytest.mark.parametrize("free", [300, 900, 1100, 1500, 2250])
def test_no_model_takes_more_of_a_card_than_is_free(home, official, pretended, free):
    now = replace(LAPTOP, gpus=(replace(LAPTOP.gpus[0], free=free * MIB),))
    on_card, on_processor = measure(LAPTOP, official, home, Job(), read=lambda: now)
    assert all(model.shape.size < (free - 700) * MIB for model, flags in pretended.loads if "Vulkan0" in flags)
    assert on_card.why_not == ("too little VRAM was free" if free < 800 else "")
    assert on_processor.rates


def test_too_little_ram_starts_nothing(home, official, pretended):
    results = measure(replace(LAPTOP, ram=replace(LAPTOP.ram, available=1200 * MIB)), official, home, Job())
    assert ({each.why_not for each in results}, pretended.loads) == ({"too little RAM was free"}, [])


def test_a_full_disk_is_named_with_what_to_do(home, official, pretended, monkeypatch):
    monkeypatch.setattr(device.shutil, "disk_usage", lambda _: SimpleNamespace(free=100 * MIB))
    said = {(each.why_not, each.remedy) for each in measure(LAPTOP, official, home, Job())}
    assert said == {("too little disk space was free", "Free some disk space, and measure again.")}


def test_a_card_that_spends_its_time_compiling_is_worth_another_run(home, official, pretended, monkeypatch):
    monkeypatch.setattr(clock.time, "monotonic", lambda: 30.0 * bool(pretended.loads))
    monkeypatch.setattr(NoiseFile, "hold", lambda file, keys, tensors, job: job.check())
    on_card, on_processor = measure(LAPTOP, official, home, Job())
    assert ("time allowed" in on_card.why_not, "compiles" in on_card.remedy) == (True, True)
    assert on_processor.rates


def test_integrated_graphics_have_no_copy(home, official, pretended):
    shared = replace(LAPTOP, gpus=(replace(LAPTOP.gpus[0], unified=True),))
    assert measure(shared, official, home, Job())[0].rates.mapped_copy_bytes is None


def test_a_busy_card_is_left_alone(home, official, pretended):
    on_card, _ = measure(replace(LAPTOP, gpus=(replace(LAPTOP.gpus[0], load=0.9),)), official, home, Job())
    assert "90% busy" in on_card.why_not
    assert not any("Vulkan0" in flags for _, flags in pretended.loads)


def test_a_run_that_is_not_kept_leaves_the_earlier_rates(home, official, pretended):
    measure(LAPTOP, official, home, Job())
    earlier, ticks = stored_rates(home).load(), iter(range(10**6))
    pretended.slowness = lambda: 1 + next(ticks) % 7
    assert ["kept changing" in each.why_not for each in measure(LAPTOP, official, home, Job())] == [True, True]
    pretended.slowness = lambda: 0.01
    results = measure(LAPTOP, official, home, Job())
    assert ["cannot have been done" in each.why_not for each in results] == [True, True]
    assert {each.state for each in results} == {RatesState.MISSING}
    assert stored_rates(home).load() == earlier


def test_a_slow_device_measures_less(home, official, pretended, monkeypatch):
    monkeypatch.setattr(clock.time, "monotonic", lambda: 6.0 * len(pretended.loads))
    monkeypatch.setattr(NoiseFile, "hold", lambda file, keys, tensors, job: job.check())
    (result,) = measure(replace(LAPTOP, gpus=()), official, home, Job())
    assert len(pretended.loads) == 9
    assert "Q8_0" in result.rates.writing
    assert "time allowed" in result.left_out["F16"]
