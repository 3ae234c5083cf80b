"""Prepares homes for tests and benchmarks."""

import time
from dataclasses import replace
from pathlib import Path

from elbowroom.app.hardware.measured_rates import MeasuredRates
from elbowroom.app.hardware.measurements import stored_rates
from elbowroom.app.measuring.rates.service import Reluctance
from elbowroom.app.planning.inputs.calibration import device_key
from elbowroom.app.store.home import Home


def decline_measuring(root):
    """Make this the home of a user who has cancelled the first start's measuring, which would take a minute."""
    Reluctance(Home(Path(root))).stop_unasked()


def keep_rates(home, situation, gpu=None, share=1.0, **changes):
    """Store rates for a card or the processor, as if it had reached this share of a middling card's speed."""
    rates = MeasuredRates(
        device_key(gpu) if gpu else situation.machine.cpu.name,
        {"Q4_K": 350 * share},
        {"Q4_K": 15_000 * share},
        45,
        threads=situation.threads,
        build="" if gpu else situation.traits.cpu_build,
        engine=situation.traits.digest,
        driver=gpu and gpu.driver,
        taken=round(time.time()),
    )
    stored_rates(home).save((rates := replace(rates, **changes)).key, rates)
