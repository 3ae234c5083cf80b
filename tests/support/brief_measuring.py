"""Runs the real measuring on its three needed models alone, and bears the other tests on the same cores."""

from elbowroom.app.measuring.rates import device, measure, runs, service
from tests.support.commands import ROOT

CHANGES = (
    (device, "_ON_PROCESSOR", device._NEEDED),
    (device, "_ON_CARD", device._NEEDED),
    (device, "_SCATTER", 1e9),
    (runs, "_IDLE_CORES", 1e9),
    (service, "_CALM", 101),
    (service, "measure", lambda *arguments: measure.measure(*arguments, seconds=600)),
)
PROGRAM = (
    "-c",
    f"import sys; sys.path.append({str(ROOT)!r}); from {__name__} import CHANGES; [setattr(*each) for each in CHANGES]\n"
    "import elbowroom.app.session.room.policy as policy; policy.RETURN_AFTER = 1; import elbowroom.app.cli.__main__",
)
