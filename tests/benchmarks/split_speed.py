"""Fits the speed model for weights in RAM and for speculation, and scores each machine on a fit that never saw it.

    python -m tests.benchmarks.split_speed [--write]

--write saves the fit on all rows as resources/split_speed.json.
"""

import json
import statistics
import sys
from collections import Counter

import numpy
from scipy.optimize import least_squares

from elbowroom.app.common.tables import json_table, resource_path
from tests.benchmarks.records import measurements
from tests.benchmarks.report import print_table, spread

# Where each constant starts, and is held near. ROCm's runtime pins mapped memory in place, so it stages little.
# Acceptance is held near what the sources counted: 0.66 to 0.75 for prose, and about 0.8 for code.
PRIORS = {
    ("divided_layer",): 2.2e-4,
    ("staging", "CUDA"): 4e-11,
    ("staging", "Vulkan"): 4e-11,
    ("staging", "ROCm"): 4e-12,
    ("acceptance", "prose"): 0.68,
    ("acceptance", "code"): 0.8,
    ("guess",): 3e-4,
    ("checking", "CUDA"): 0.08,
    ("checking", "Vulkan"): 0.08,
    ("checking", "ROCm"): 0.08,
    ("checking", "Metal"): 0.6,
}
PULLS = numpy.array([1 if path[0] == "acceptance" else 0.05 for path in PRIORS])
TYPICAL_ERROR = 0.1


def machine_of(record):
    """The table of MTP results has one row for each machine."""
    return record.cells["machine"], record.cells["gpu"]


def use(values):
    table = json_table("split_speed.json")
    for ((*group, name), prior), value in zip(PRIORS.items(), values, strict=True):
        (table[group[0]] if group else table)[name] = float(f"{prior * numpy.exp(value):.6g}")


def errors(rows):
    return numpy.log([predict() / measured for _, _, measured, predict in rows])


def fit(rows):
    repeats = Counter((kind, machine_of(record)) for kind, record, *_ in rows)
    weights = numpy.array([repeats[kind, machine_of(record)] ** -0.4 for kind, record, *_ in rows])

    def residuals(values):
        use(values)
        return numpy.concatenate(
            (TYPICAL_ERROR * numpy.arcsinh(errors(rows) / TYPICAL_ERROR) * weights, values * PULLS)
        )

    use(least_squares(residuals, numpy.ones(len(PRIORS)) / 10, diff_step=1e-2, ftol=1e-4).x)


def main():
    rows, scored = list(measurements()), []
    for machine in dict.fromkeys(machine_of(record) for _, record, *_ in rows):
        own = [row for row in rows if machine_of(row[1]) == machine]
        fit([row for row in rows if row not in own])
        scored += [(row[0], row[1], error) for row, error in zip(own, numpy.expm1(errors(own)), strict=True)]
    fit(rows)
    if "--write" in sys.argv:
        resource_path("split_speed.json").write_text(json.dumps(json_table("split_speed.json"), indent=1) + "\n")
    table = []
    for kind in dict.fromkeys(kind for kind, _, _ in scored):
        by = "backend" if "MTP" in kind else "machine"
        for machine in (None, *dict.fromkeys(record.cells[by] for each, record, _ in scored if each == kind)):
            found = [e for each, record, e in scored if each == kind and machine in (None, record.cells[by])]
            figures = (*(f"{each:.0%}" for each in spread(found)), f"{statistics.median(found):+.0%}")
            table.append((f"- {machine}" if machine else kind, len(found), *figures))
    print_table(("Rows", "Count", "Median error", "90th", "Bias"), table)


if __name__ == "__main__":
    main()
