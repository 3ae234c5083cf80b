"""Plans against published readings of what llama.cpp's whole process held on real cards (data/real-memory.csv)."""

import csv
from pathlib import Path

from elbowroom.app.cli.arguments import goal_of, parse_arguments
from elbowroom.app.common.units import MIB
from elbowroom.app.models.model import Model
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.memory.budget import usual_overhead
from elbowroom.app.planning.search.variant_plan import plan_variant
from tests.support import hollow
from tests.support.machines import machine, variant_from


def records(kind):
    with (Path(__file__).parent / "data" / "real-memory.csv").open() as file:
        return [row for row in csv.DictReader(file) if row["kind"] == kind]


def machine_of(row):
    size = int(row["vram_mib"])
    return machine({"name": row["gpu"], "backend": row["backend"], "total_mib": size, "free_mib": size})


def planned_use(row):
    """Only the size of each record's file is known, so a hollow model of that size stands in."""
    shape = hollow.load_shape(row["shape"])
    variant = variant_from(shape, hollow.sized_tensors(shape, row["quant"], int(row["file_mib"]), row["other_type"]))
    plain = [] if "--spec-type" in row["args"] else ["--spec-type", "none"]
    goal = goal_of(parse_arguments(["plan", "-", *plain, *row["args"].split()]))
    return plan_variant(Model("", "", (variant,)), variant, Situation(machine_of(row), goal)).memory.gpus[0]


def planned_bytes(row):
    """The rows with four slots left -np to the server, whose slots then share one cache.

    Its mask covers the whole context, as for one slot. Elbowroom's own slots have a cache each, and so a smaller mask.
    """
    use, one_slot = planned_use(row), planned_use(row | {"args": row["args"].replace("-np 4", "-np 1")})
    return use.taken - use.buffers.compute + one_slot.buffers.compute


def whole_process_errors():
    """In MiB. A reading with no figure for its desktop counts as the process's alone."""
    return [planned_bytes(row) / MIB - int(row["total_mib"]) + int(row["desktop_mib"] or 0) for row in records("total")]


def overhead_errors():
    """In MiB, after work."""
    return [
        usual_overhead(machine_of(row).gpus[0]) / MIB - int(row["unaccounted_mib"]) for row in records("after work")
    ]
