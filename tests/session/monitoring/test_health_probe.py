"""A stand-in, since the real engine cannot be made to lose its GPU and stay up."""

from types import SimpleNamespace

import pytest

from elbowroom.app.common.jobs import Job
from elbowroom.app.engine.server_output import ServerOutput
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.picks.shortlist import catalog_entries
from elbowroom.app.session.monitoring.health import HealthProbe
from tests.support.machines import reference_desktop

LOST = "decode() failed: vk::Queue::submit: ErrorDeviceLost"


@pytest.mark.parametrize(
    ("logged", "broken", "probes", "fails"),
    [(LOST, True, 1, True), (LOST, False, 1, False), ("bad JSON", True, 0, False)],
)
def test_only_the_failure_of_our_own_request_counts(monkeypatch, logged, broken, probes, fails):
    asked = []

    async def answer(engine, path, content):
        asked.append(content)
        return (500, {"error": {"message": LOST}}) if broken else (200, {})

    monkeypatch.setattr("elbowroom.app.session.monitoring.health.ask_json", answer)
    (printed := ServerOutput()).is_open = True
    plan = catalog_entries(Situation(reference_desktop()))[0].plan
    probe = HealthProbe(SimpleNamespace(printed=printed, endpoint=None), plan)
    printed.add(logged)
    probe.note_refusal()
    assert (probe.failure(Job()) is not None, len(asked)) == (fails, probes)
