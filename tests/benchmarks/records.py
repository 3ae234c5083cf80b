"""Published records of 2026, most with weights in RAM and some with speculation, each as the planner would see it.

data/real-speeds.csv has each with its source, and says under `basis` what was assumed. data/head-speeds.csv has
Qwen3.8 27B wholly on a card, with one to four guesses. Its prompts ask for a paragraph or a shell script.
data/reports.csv has runs that no constant was fitted to, but for a head's on two cards.
"""

import csv
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from elbowroom.app.common.tables import json_table
from elbowroom.app.hardware.machine_file import machine_from_json
from elbowroom.app.models.shape import Shape
from elbowroom.app.planning.inputs.calibration import Guessing
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.memory.layout import Layout
from elbowroom.app.planning.settings import Context, Placement
from elbowroom.app.planning.speed.times import SpeedModel
from tests.support import hollow
from tests.support.machines import machine, variant, variant_from

ASSUMED_RAM_GBS = 50  # for rows whose RAM is not stated. Their writing speed is scored only as a gain
_UNKNOWN_RAM = {"cpu": {"cores": 1}, "ram": {"total_mib": 65536, "available_mib": 60000}}
USUAL_GUESSES = 3  # llama.cpp's default


@dataclass(frozen=True, eq=False)
class Record:
    cells: dict
    situation: Situation
    shape: Shape

    def flag(self, name, default=None):
        found = re.search(rf"(?:^| ){name} (\S+)", self.cells["args"])
        return found[1] if found else default

    def number(self, name):
        return float(self.cells[name] or 0)

    @property
    def in_ram(self):
        return self.cells["kind"] != "resident"

    def settings(self, head=None, n_cpu_moe=None):
        shape = self.shape
        layout, layers = Layout(shape, head), self.flag("-ngl").replace("all", str(shape.layers))
        parts = layout.first_part[min(int(n_cpu_moe or self.flag("--n-cpu-moe", 0)), shape.layers - 1)]
        context = Context(1 << 20, int(self.flag("-ub")), True, self.flag("-ctk"), self.flag("-ctv"))
        pinned = self.cells["load_mode"] == "none"
        return SpeedModel(layout, self.situation), context, Placement((0,), (int(layers),), parts, pinned)

    def decode_tps(self):
        model, context, placement = self.settings()
        return 1 / model.token(context, placement, self.number("depth") + 64).total

    def prefill_tps(self):
        (model, context, placement), tokens = self.settings(), int(self.number("prompt_tokens"))
        return tokens / model.prompt(context, placement, tokens, 0).total

    def gain(self):
        guesses, moved = (re.search(rf"{name}(\d+)", self.cells["spec"]) for name in ("n=", "--n-cpu-moe "))
        model, context, placement = self.settings(self.shape.head, moved and moved[1])
        model.guessing = Guessing(json_table("split_speed.json")["acceptance"][self.cells.get("text") or "code"])
        context = replace(context, guesses=int(guesses[1]) if guesses else USUAL_GUESSES)
        return 1 / model.token(context, placement, self.number("depth") + 64).total / self.decode_tps()


class Report(Record):
    """A run with the settings that it names, a head's guesses among them."""

    def settings(self):
        guesses = int(self.cells["spec"].partition("n=")[2] or 0)
        model, context, placement = super().settings(self.shape.head if guesses else None)
        return model, replace(context, guesses=guesses), placement if placement.gpu_layers else Placement()


@cache
def records():
    return [_record(cells) for cells in (*table("real-speeds"), *map(_head_cells, table("head-speeds")))]


@cache
def reports():
    found = []
    for cells in table("reports"):
        record = _record(defaultdict(str, cells, other_type="Q4_K"))
        described = record.situation.machine
        ram = described.ram if cells["ram_gbs"] else machine_from_json(_UNKNOWN_RAM).ram
        described = replace(described, ram=ram, on_battery=bool(cells["on_battery"]))
        found.append(Report(record.cells, Situation(described), record.shape))
    return found


def table(name):
    with (Path(__file__).parent / "data" / f"{name}.csv").open() as file:
        return list(csv.DictReader(file))


def _head_cells(cells):
    """Spell a row of head-speeds.csv as one of real-speeds.csv."""
    return defaultdict(
        str,
        cells,
        kind="resident",
        shape="qwen3.5-27b-mtp",
        other_type=next((kind for kind in ("Q6_K", "Q8") if kind in cells["quant"]), "Q4_K").replace("Q8", "Q8_0"),
        args=f"-ngl all -ub 512 -ctk {cells['cache']} -ctv {cells['cache']}",
        spec=f"draft-mtp n={cells['guesses']}",
        decode_tps=cells["plain_tps"],
        decode_tps_spec=cells["head_tps"],
    )


def _record(cells):
    card = {"name": cells["gpu"], "backend": cells["backend"], "total_mib": int(cells["vram_mib"]), "free_mib": 0}
    if cells["pcie"]:
        card["pcie"] = dict(zip(("generation", "width"), map(int, cells["pcie"].split("x")), strict=True))
    described = machine(card, cores=int(cells["cores"] or 8), bandwidth=float(cells["ram_gbs"] or ASSUMED_RAM_GBS))
    described = replace(described, cpu=replace(described.cpu, name=cells["cpu"]))
    with_head = "mtp" in cells["spec"] and not cells["shape"].endswith("-mtp")
    shape = _shape(
        cells["shape"] + "-mtp" * with_head, cells["quant"], int(cells["file_mib"] or 0), cells["other_type"]
    )
    record = Record(cells, Situation(described), shape)
    return replace(record, situation=record.situation.with_pins(threads=int(record.flag("-t", 0)) or None))


@cache
def _shape(name, quant, mib, other_type):
    if not mib:
        return variant(name, quant).shape
    content = hollow.load_shape(name)
    return variant_from(content, hollow.sized_tensors(content, quant, mib, other_type)).shape


def measurements():
    """(kind, record, measured, its prediction). An unstated RAM speed leaves only reading and gains to score."""
    for each in records():
        if each.in_ram and each.number("decode_tps") and each.number("ram_gbs"):
            yield "Decode", each, each.number("decode_tps"), each.decode_tps
        if each.in_ram and each.number("prefill_tps"):
            yield "Prefill", each, each.number("prefill_tps"), each.prefill_tps
        if "mtp" in each.cells["spec"]:
            yield (
                f"MTP's gain, {each.cells.get('text') or 'code'}",
                each,
                each.number("decode_tps_spec") / each.number("decode_tps"),
                each.gain,
            )
