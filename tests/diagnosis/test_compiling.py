"""The seconds in which a driver compiles kernels are not the card's speed."""

import os
from dataclasses import replace

import pytest

from elbowroom.app.diagnosis.live.rules import FindingDebouncer
from elbowroom.app.engine.reading import Phase, Reading
from elbowroom.app.history.record import setup_of
from elbowroom.app.history.recorder import EngineHistory, HistoryRecorder
from elbowroom.app.planning.inputs.calibration import Work, device_key, factor_keys
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.inputs.traits import EngineTraits
from elbowroom.app.planning.recommendation import recommend
from elbowroom.app.session.loading.calibration_store import CalibrationStore
from elbowroom.app.session.monitoring.engine_monitor import EngineMonitor
from tests.support.machines import card, machine, model

RTX_2060 = machine(card(6144, backend="CUDA", name="NVIDIA GeForce RTX 2060"))


def planned(store, engine="b1"):
    situation = Situation(RTX_2060, traits=EngineTraits(identity=engine), calibration=store.load())
    return recommend(model("llama-3.2-1b"), situation).best


@pytest.fixture
def store(home):
    return CalibrationStore(home)


@pytest.fixture
def true(store):
    return planned(store)


def request(true, number=1, tokens=600, compiling=0.0, slowness=1.0):
    reading = true.prompt_time_at(tokens, 0).total * slowness + compiling
    writing = 99 * true.token_time_at(tokens + 50).total * slowness + compiling / 2
    return Reading(number, 0, Phase.IDLE, tokens, 0, tokens, reading, 100, writing)


def shares(store, true):
    now = planned(store).speed
    return now.prefill.value / true.speed.prefill.value, now.decode.value / true.speed.decode.value


def test_compiling_is_not_learned_at_first_or_for_new_kernels_or_after_a_new_engine_or_driver(store, true):
    for engine, tokens in [("b1", 100), ("b1", 600), ("b2", 600), ("b2", 600)]:
        for compiling in (8.2, 0):
            store.learn_speed(planned(store, engine), request(true, tokens=tokens, compiling=compiling))
            assert shares(store, true) == pytest.approx((1, 1), rel=0.05)


@pytest.mark.parametrize("slowness", [2, 4])
def test_a_card_that_really_is_slow_is_learned_at_its_second_request_even_after_a_restart(home, store, true, slowness):
    for _ in range(2):
        CalibrationStore(home).learn_speed(planned(store), request(true, slowness=slowness))
    assert shares(store, true) == pytest.approx((1 / slowness,) * 2, rel=0.1)


@pytest.mark.parametrize(("factor", "requests"), [(20.0, 0), (2.5, 1)])
def test_a_factor_that_holds_compiling_recovers(store, true, factor, requests):
    for work in Work:
        store.speed_factors.save(factor_keys(device_key(true.used_gpus[0]), work, true.variant.shape)[0], factor)
    for _ in range(requests):
        store.learn_speed(planned(store), request(true))
    assert shares(store, true) == pytest.approx((1, 1), rel=0.1)


def test_only_a_second_slow_request_is_held_back_or_kept_as_a_speed(home, true):
    history = EngineHistory(recorder := HistoryRecorder(home), setup_of(true, "official"))
    monitor = EngineMonitor(os.getpid(), true, RTX_2060, FindingDebouncer(), history)
    for number, is_believed in ((1, False), (2, True)):
        slow = request(true, number, compiling=8.2)
        for reading in (replace(slow, phase=Phase.DECODE), slow):
            monitor.note(reading)
            findings = monitor.findings_now()
            assert (findings.held_back, bool(findings.reading.measured)) == (is_believed, is_believed)
        record = monitor.record(monitor.take_finished()[0][0])
        assert (bool(record.reading), bool(record.writing)) == (is_believed, is_believed)
    recorder.wait(10)
