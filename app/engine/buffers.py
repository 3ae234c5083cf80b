"""Reads the sizes of llama.cpp's buffers out of its log."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from elbowroom.app.common.units import MIB
from elbowroom.app.planning.memory.allocation import Buffers

HOST = "Host"
# Anchored at the start of a line, since a model's name and metadata are quoted further along others.
_START = r"^(?:[\d.]+ )?(?:[A-Z] )?(\w+): +"
_BUFFER = re.compile(rf"{_START}(\S+) +([\w ]+?) (?:buffer|cache) size += +(\d{{1,9}}(?:\.\d+)?) MiB(?: for .*)?\s*$")
_TABLE_ROW = re.compile(rf"{_START}\| +- (\w+) .*?(\d+) \+ +(\d+) \+ +(\d+)(?:\) \+ +-?\d+)? *\|\s*$")
_DEVICE = re.compile(r"[A-Za-z]+\d+")  # the other buffer types, such as CPU_REPACK and CUDA_Host, are in RAM

Breakdown = dict[str, Buffers]  # by the engine's name for a device, and HOST


@dataclass
class _Load:
    weights: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    context: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    compute: dict[str, float] = field(default_factory=dict)  # two back ends that share a buffer each print it

    def breakdown(self) -> Breakdown:
        sizes: dict[str, list[float]] = defaultdict(lambda: [0, 0, 0])
        for part, by_type in enumerate((self.weights, self.context, self.compute)):
            for buffer_type, size in by_type.items():
                sizes[found[0] if (found := _DEVICE.match(buffer_type)) else HOST][part] += size
        return {device: Buffers(*(round(size * MIB) for size in parts)) for device, parts in sizes.items()}


def logged_loads(output: str) -> list[Breakdown]:
    """Return the buffers of each context that was fully set up: the model's, a draft's, a head's or a trial's."""
    loads: list[Breakdown] = []
    load: _Load | None = None
    for line in (*output.splitlines(), ""):
        found = _BUFFER.match(line)
        _, buffer_type, kind, size = found.groups() if found else ("", "", "", "0")
        if load and load.compute and kind != "compute":
            loads.append(load.breakdown())
            load = None
        if kind == "model":
            load = load if load and not load.context else _Load()
            # A mapped buffer spans the file from its first tensor to its last, whoever holds those between.
            load.weights[buffer_type] += 0 if buffer_type.endswith("_Mapped") else float(size)
        elif kind == "KV" and loads and not load:  # a second context on the same weights
            load = _Load()
            load.context[buffer_type] = float(size)
        elif load and kind == "compute":
            load.compute[buffer_type] = float(size)
        elif load and kind not in ("", "output"):
            load.context[buffer_type] += float(size)
    return loads


def projection(output: str) -> Breakdown | None:
    """Return the first memory breakdown, which the server's fitting step prints before it loads any weight."""
    return next(projections(output), None)


def projections(output: str) -> Iterator[Breakdown]:
    """Yield each memory breakdown. If the file has a prediction head, the second is that head's."""
    rows: Breakdown = {}
    lines = output.splitlines()
    for number, line in enumerate(lines):
        if row := _TABLE_ROW.match(line):
            rows[row[2]] = Buffers(*(int(size) * MIB for size in row.groups()[2:]))
        if HOST in rows:  # its row is the last that matters
            # The table counts a shared buffer twice. Builds that have such a buffer also log the trial itself.
            for trial in logged_loads("\n".join(lines[:number]))[-1:]:
                rows[HOST] = replace(rows[HOST], compute=trial.get(HOST, Buffers()).compute)
            yield rows
            rows = {}
