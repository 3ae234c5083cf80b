"""Runs the real measuring on three small models, and bears the other tests on the same cores."""

from elbowroom.app.common.units import MIB
from elbowroom.app.measuring.rates import device, load_check, measure, runs, service
from elbowroom.app.measuring.rates.models import MadeUpModel
from tests.support.commands import ROOT


def _refuse_cards(run, name, samples):
    """Times that are taken so briefly are too noisy to be judged, and a simulated card's mean nothing."""
    if run._gpu and name == "Q4_K":
        raise device.NotMeasured("the work cannot have been done")


CHANGES = (
    (device, "_ON_PROCESSOR", device._NEEDED),
    (device, "_ON_CARD", device._NEEDED),
    (device, "_LAYER_OF_3B", MadeUpModel(1, 1024, 4096, 8)),
    (device, "_PROCESSOR_SIZES", (24 * MIB, 24 * MIB)),
    (device, "_ROUNDS", 1),
    (device.DeviceRun, "_check_possible", _refuse_cards),
    (load_check, "_PROMPT_ON_THE_PROCESSOR", 2),
    (runs, "_IDLE_CORES", 1e9),
    (service, "_CALM", 101),
    (service, "measure", lambda *arguments: measure.measure(*arguments, seconds=600)),
)
PROGRAM = (
    "-c",
    f"import sys; sys.path.append({str(ROOT)!r}); from {__name__} import CHANGES\n"
    "for each in CHANGES: setattr(*each)\n"
    "import elbowroom.app.session.room.policy as policy; policy.RETURN_AFTER = 1; import elbowroom.app.cli.__main__",
)
