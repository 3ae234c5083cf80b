"""The catalog's picks on several kinds of machine, and the processor time that they take.

python -m tests.benchmarks.picks
"""

import time
from functools import partial

from elbowroom.app.common.units import rate_text
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.picks.picks import picks
from elbowroom.app.planning.search.catalog_filter import smaller_model
from tests.benchmarks.report import print_table
from tests.planning.picks.test_picks import MACHINES
from tests.support.machines import variant


def timed(call):
    start = time.process_time()
    return call(), f"{1000 * (time.process_time() - start):.0f}"


def cell(pick):
    plan = pick.entry.plan
    return f"{plan.model.name}, {rate_text(plan.speed.decode.value)}"


def main():
    large, rows = variant("mistral-small-24b", "Q8_0").shape, []
    for name, machine in MACHINES.items():
        _, advice = timed(partial(smaller_model, large, Situation(machine)))
        chosen, picking = timed(partial(picks, Situation(machine)))
        rows.append((name, *map(cell, chosen), picking, advice))
    print_table(("Machine", "Fastest", "Balanced", "Smartest", "Picks, ms", "A smaller model, ms"), rows)


if __name__ == "__main__":
    main()
