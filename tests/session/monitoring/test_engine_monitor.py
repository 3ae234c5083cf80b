"""The monitor looks less often at an engine that needs the whole processor."""

import os
from dataclasses import replace

import psutil
import pytest

from elbowroom.app.diagnosis.live.rules import FindingDebouncer
from elbowroom.app.engine.reading import Phase
from elbowroom.app.history.record import setup_of
from elbowroom.app.history.recorder import EngineHistory, HistoryRecorder
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.recommendation import recommend
from elbowroom.app.session.monitoring.engine_monitor import EngineMonitor
from tests.support.machines import card, machine, model


@pytest.mark.parametrize(
    ("cards", "threads", "other_cores", "wants_peace"),
    [
        ((), 4, (0, 0, 0, 0), True),
        ((), 4, (0, 0), False),
        ((), 4, (0, 0, 0, 0, 1), False),
        ((), 8, (0, 0, 0, 0), False),
        ((card(8192),), 4, (0, 0, 0, 0), False),
    ],
)
def test_only_a_calm_and_full_processor_is_spared(home, monkeypatch, cards, threads, other_cores, wants_peace):
    monkeypatch.setattr(psutil, "cpu_count", lambda logical=True: threads)
    computer = machine(*cards, cores=4)
    plan = recommend(model("llama-3.2-1b"), Situation(computer)).best
    history = EngineHistory(HistoryRecorder(home), setup_of(plan, "official"))
    monitor = EngineMonitor(os.getpid(), plan, computer, FindingDebouncer(), history)
    sample = monitor.sampler.take(computer, Phase.DECODE)
    samples = (replace(sample, other_cores=each) for each in other_cores)
    monkeypatch.setattr(monitor.sampler, "take", lambda *_: next(samples))
    for _ in other_cores:
        monitor.sample(computer)
    assert monitor.wants_peace is wants_peace
