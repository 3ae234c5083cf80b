"""Takes spoiled headers through to a plan. Anything but a plan or a Problem is a fault.

python -m tests.benchmarks.header_fuzz [COUNT]
"""

import random
import sys
import time
import traceback
from collections import Counter

from elbowroom.app.common.errors import Problem
from tests.benchmarks.report import print_table
from tests.support.fuzzing import SHAPES, mutated, plan_of


def main(count=2000):
    outcomes, slowest = Counter(), {}
    for seed in range(int(count)):
        chance = random.Random(seed)
        case, start = mutated(chance.choice(SHAPES), chance), time.process_time()
        try:
            outcome = plan_of(*case) and "A plan"
        except Problem:
            outcome = "A Problem"
        except Exception as error:
            where = traceback.extract_tb(error.__traceback__)[-1]
            outcome = f"{error!r} at {where.filename}:{where.lineno}"
        outcomes[outcome] += 1
        slowest[outcome] = max(slowest.get(outcome, (0, 0)), (time.process_time() - start, seed))
    rows = [(name, total, f"{slowest[name][0]:.2f}", slowest[name][1]) for name, total in outcomes.items()]
    print_table(("Outcome", "Headers", "Slowest, processor seconds", "Its seed"), rows)
    return len(outcomes.keys() - {"A plan", "A Problem"})


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
