import time

import pytest

from elbowroom.app.common.units import GIB
from elbowroom.app.hardware import measurements
from elbowroom.app.hardware.machine import Cpu

CPU = Cpu("Some CPU", 8)
DAY = 24 * 3600


@pytest.fixture
def read(home, monkeypatch):
    """read(seconds from now, what a measurement would give) returns the bandwidth that plans then use."""
    now = time.time()

    def at(seconds, reading, on_battery=False):
        monkeypatch.setattr(measurements.time, "time", lambda: now + seconds)
        monkeypatch.setattr(measurements, "measure_ram_bandwidth", lambda *_: reading)
        return measurements.ram_bandwidth(home, CPU, 32 * GIB, 20 * GIB, on_battery)

    return at


def test_a_disturbed_reading_is_soon_taken_again_and_a_good_one_lasts(read):
    assert [read(0, (23, False)), read(600, (40, True)), read(DAY, (1, True))] == [23, 40, 40]


def test_only_an_undisturbed_reading_lowers_the_figure(read):
    assert [read(0, (40, True)), read(8 * DAY, (23, False)), read(9 * DAY, (30, True))] == [40, 40, 30]


def test_a_reading_that_an_earlier_release_kept_is_checked(home, read):
    measurements.measurements(home, "ram_bandwidth").save("Some CPU, 8 cores, 32 GiB", 23)
    assert read(0, (40, True)) == 40


def test_a_reading_on_battery_is_kept_apart(read):
    assert [read(0, (40, True)), read(1, (25, True), on_battery=True), read(2, (1, True))] == [40, 25, 40]


def test_threads_that_share_a_core_are_noticed(monkeypatch):
    monkeypatch.setattr(measurements.time, "thread_time", lambda: time.perf_counter() / 2)
    monkeypatch.setattr(measurements, "_WINDOW", 0.01)
    bandwidth, undisturbed = measurements.measure_ram_bandwidth(2, 0)
    assert (bandwidth > 0, undisturbed) == (True, False)
