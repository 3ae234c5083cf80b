"""The engine's own RAM is not another program's, and no more is pinned than the system allows."""

import os
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest

from elbowroom.app.common.units import GIB
from elbowroom.app.engine.environment import engine_environment
from elbowroom.app.planning.inputs.goal import Goal, Pins, Purpose
from elbowroom.app.session.monitoring.sampler import Sampler
from tests.support.machines import card, machine, plan


@pytest.mark.parametrize(
    ("windows", "load_mode", "counted"), [(True, None, True), (False, "none", True), (False, None, False)]
)
def test_weights_that_the_system_counts_as_in_use_come_free_with_the_engine(monkeypatch, windows, load_mode, counted):
    before = machine(card(8192), ram=16384, available=9000)
    aside = plan("llama-3.1-8b", before, Goal(pins=Pins(load_mode=load_mode), vram_cap=0))
    host = aside.memory.host.buffers
    memory = SimpleNamespace(rss=host.total, shared=host.weights)
    system = vars(psutil) | {"WINDOWS": windows, "Process": lambda pid: SimpleNamespace(memory_info=lambda: memory)}
    monkeypatch.setattr("elbowroom.app.session.monitoring.sampler.psutil", SimpleNamespace(**system))
    taken = host.total if counted else host.total - host.weights
    now = replace(before, ram=replace(before.ram, available=before.ram.available - taken))
    assert Sampler(os.getpid(), aside, before).without_engine(now).ram.available == before.ram.available


def test_no_more_is_pinned_than_the_system_allows():
    linux, coding = machine(card(4096), ram=28672, available=27000), Goal(Purpose.CODING)
    windows = replace(linux, ram=replace(linux.ram, pinnable=13 * GIB))
    assert [plan("qwen3-30b-a3b", each, coding).settings.placement.pinned for each in (linux, windows)] == [True, False]


@pytest.mark.parametrize(
    ("name", "battery", "kept_awake"),
    [
        ("AMD Radeon RX 6600", False, True),
        ("AMD Radeon RX 6600", True, False),
        ("AMD Radeon RX 6600M", False, False),  # A laptop's machine file is planned on a desktop.
        ("GeForce RTX 3060", False, False),
    ],
)
def test_a_card_that_pages_is_kept_awake_unless_a_battery_would_pay(monkeypatch, name, battery, kept_awake):
    monkeypatch.setattr(psutil, "sensors_battery", lambda: object() if battery else None)
    assert (
        "GGML_VK_KEEPALIVE" in engine_environment(plan("llama-3.2-1b", machine(card(8192, name=name))))
    ) is kept_awake
