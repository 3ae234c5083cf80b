"""Published speed measurements, each as the planner would see it.

data/speeds.csv has the rows for one card and a model in support/shapes, from 2024 on, each with its source.
"""

import csv
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from elbowroom.app.common.units import GIB
from elbowroom.app.planning.inputs.calibration import Work
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.memory.layout import Layout
from elbowroom.app.planning.settings import Context, Placement
from elbowroom.app.planning.speed.times import SpeedModel
from tests.support.machines import machine, variant

CONSUMER = re.compile(r"GeForce|TITAN|Radeon (RX|VII|8060S)|Arc [AB]|Apple")
ASSUMED_RAM_GBS = 60  # nearly all rows with weights in RAM come from one DDR5 laptop, whose speed is not stated


@dataclass(frozen=True)
class Row:
    cells: dict
    situation: Situation
    layout: Layout
    context: Context
    placement: Placement

    @property
    def gpu(self):
        return self.situation.machine.gpus[0]

    @property
    def depth(self):
        return int(self.cells["depth"] or 0)

    @property
    def all_on_gpu(self):
        return self.placement == Placement((0,), (self.layout.layers,))

    @property
    def consumer(self):
        return bool(CONSUMER.search(self.gpu.name))

    def measured(self, work):
        """Seconds for each token, or None."""
        rate, tokens = self.cells[f"{work}_tps"], self.cells["prompt_tokens"]
        return 1 / float(rate) if rate and (work is Work.DECODE or tokens) else None

    def predicted(self, work, rates=None):
        model = SpeedModel(self.layout, self.situation)
        model.gpus = [rates] if rates else model.gpus
        if work is Work.DECODE:
            return model.token(self.context, self.placement, self.depth + int(self.cells["gen_tokens"] or 0) / 2).total
        tokens = int(self.cells["prompt_tokens"])
        return model.prompt(self.context, self.placement, tokens, self.depth).total / tokens


@cache
def rows():
    with (Path(__file__).parent / "data" / "speeds.csv").open() as file:
        return [_row(cells) for cells in csv.DictReader(file)]


def _row(cells):
    card = {"name": cells["gpu"], "backend": cells["backend"], "total_mib": float(cells["vram_gib"] or 64) * 1024}
    layout = _layout(cells["shape"], cells["quant"], float(cells["file_gib"]) * GIB)
    layers = layout.layers if cells["n_gpu_layers"] == "all" else min(int(cells["n_gpu_layers"]), layout.layers)
    return Row(
        cells,
        Situation(machine(card | {"free_mib": 0}, bandwidth=ASSUMED_RAM_GBS)),
        layout,
        Context(1 << 20, int(cells["ubatch"] or 512), cells["flash_attn"] != "0"),
        Placement((0,), (layers,), layout.first_part[min(int(cells["n_cpu_moe"] or 0), layout.layers - 1)]),
    )


@cache
def _layout(name, quant, size):
    """The nearest hollow quant, scaled to the real file's size."""
    exact = quant if quant in ("Q4_0", "Q4_K_M", "Q8_0", "F16") else "Q6_K"
    shape = variant(name, "MXFP4" if name == "gpt-oss-20b" else exact).shape
    return Layout(shape.scaled(size / shape.size))
