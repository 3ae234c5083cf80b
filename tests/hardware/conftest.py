import pytest

from elbowroom.app.common.units import GIB
from elbowroom.app.hardware import host


@pytest.fixture
def ram(monkeypatch):
    """32 GiB, with 20 available."""
    monkeypatch.setattr(host, "read_memory", lambda: (32 * GIB, 20 * GIB))
    monkeypatch.setattr("elbowroom.app.hardware.measurements.measure_ram_bandwidth", lambda *_: (40e9, True))
