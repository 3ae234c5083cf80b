"""Counts how many published runs lie inside the range that a plan states for a machine that was never measured.

    python -m tests.benchmarks.ranges

Each GPU of data/speeds.csv is predicted with constants that were fitted without it. The factors of the ranges were
chosen with those errors in view, and with the rows of data/reports.csv that are marked so. Its later rows were scored
after that, and led only to the factors for light models, old cards and an assumed figure.
"""

import statistics
from collections import Counter
from typing import NamedTuple

from elbowroom.app.planning.inputs.calibration import Work
from elbowroom.app.planning.speed.ranges import Ranges, is_laptop
from elbowroom.app.planning.speed.times import SpeedModel
from tests.benchmarks import published, records
from tests.benchmarks.report import print_table


class Scored(NamedTuple):
    machine: str
    laptop: bool
    work: Work
    inside: bool
    width: float  # the range's high end over its low end


def scored(name, work, settings, situation, tokens, depth, error):
    """`error` is the predicted speed over the measured one."""
    model, context, placement = settings
    ranges = Ranges(model, context, placement, situation)
    if work is Work.DECODE:
        stated = ranges.decode(model.token(context, placement, depth), depth)
    else:
        stated = ranges.prefill(model.prompt(context, placement, tokens, depth), tokens, depth)
    inside = bool(stated.low <= stated.value / error <= stated.high)
    return Scored(name, is_laptop(situation.machine), work, inside, stated.high / stated.low)


def scored_reports(in_view):
    for each in records.reports():
        if bool(each.cells["in_view"]) is in_view:
            for work, predict in ((Work.DECODE, each.decode_tps), (Work.PREFILL, each.prefill_tps)):
                if measured := each.number(f"{work}_tps"):
                    run = each.situation, int(each.number("prompt_tokens")), 0, predict() / measured
                    yield scored(each.cells["machine"], work, each.settings(), *run)


def scored_left_out():
    from tests.benchmarks.speed import Fit  # It needs the benchmarks extra, which the tests do without.

    for work in Work:
        partial = [row for row in published.rows() if not row.all_on_gpu and row.measured(work)]
        errors = [*Fit(work).left_out(), *((row, row.measured(work) / row.predicted(work) - 1) for row in partial)]
        for row, error in errors:
            settings = SpeedModel(row.layout, row.situation), row.context, row.placement
            tokens = int(row.cells["prompt_tokens"] or 0)
            yield scored(row.gpu.name, work, settings, row.situation, tokens, row.depth, 1 + error)


def share_inside(rows):
    """Each machine counts once, so that one with hundreds of rows does not outvote the rest."""
    repeats = Counter(row.machine for row in rows)
    return sum(row.inside / repeats[row.machine] for row in rows) / len(repeats)


def main():
    sets = {
        "Left out of the fit": [*scored_left_out(), *scored_reports(True)],
        "Later reports": list(scored_reports(False)),
    }
    table = []
    for title, rows in sets.items():
        for label, kinds in ((title, (False, True)), ("- desktops and Macs", (False,)), ("- laptops", (True,))):
            for work in Work:
                found = [row for row in rows if row.laptop in kinds and row.work is work]
                machines = {row.machine for row in found}
                widths = [statistics.median(row.width for row in found if row.machine == name) for name in machines]
                shares = f"{statistics.mean(row.inside for row in found):.0%}", f"{share_inside(found):.0%}"
                table.append((label, work, len(found), len(machines), *shares, f"{statistics.median(widths):.2f}"))
    print_table(("Rows", "Work", "Count", "Machines", "Inside", "By machine", "Median width"), table)


if __name__ == "__main__":
    main()
