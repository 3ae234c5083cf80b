"""Times the catalog's picks on several kinds of machine, and on the reference desktop beside an earlier commit's.

python -m tests.benchmarks.picks [COMMIT]
"""

import io
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from functools import partial
from pathlib import Path

from elbowroom.app.common.units import rate_text
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.picks.also import also_worth_trying
from elbowroom.app.planning.picks.picks import picks
from tests.benchmarks.report import print_table
from tests.planning.picks.test_picks import MACHINES
from tests.support.commands import REFERENCE_DESKTOP, ROOT

YARDSTICK, ROUNDS = "1d070e7", 7
# Each round is a fresh process, so that the time includes working out the catalog's shapes, as a user's does.
FIRST_PICKS = """
import sys, time
from pathlib import Path
from elbowroom.app.hardware.machine_file import read_machine_file
from elbowroom.app.planning.inputs.situation import Situation
from {module} import picks
situation = Situation(read_machine_file(Path(sys.argv[1])))
start = time.process_time()
picks(situation)
print(time.process_time() - start)
"""


def timed(call):
    start = time.process_time()
    return call(), f"{1000 * (time.process_time() - start):.0f}"


def cell(pick):
    plan = pick.entry.plan
    return f"{plan.model.name}, {rate_text(plan.speed.decode.value)}"


def first_picks(module, env):
    command = [sys.executable, "-c", FIRST_PICKS.format(module=module), REFERENCE_DESKTOP]
    return float(subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout)


def beside(commit):
    archive = subprocess.run(
        ["git", "archive", commit, "app", "resources"], cwd=ROOT, stdout=subprocess.PIPE, check=True
    )
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(Path(folder, "elbowroom"), filter="data")
        moved = Path(folder, "elbowroom", "app", "recommend").exists()
        earlier = ("elbowroom.app.recommend.picks" if moved else picks.__module__, os.environ | {"PYTHONPATH": folder})
        rounds = [(first_picks(*earlier), first_picks(picks.__module__, os.environ)) for _ in range(ROUNDS)]
    theirs, ours = map(statistics.median, zip(*rounds, strict=True))
    return "Three picks, reference desktop", f"{ours:.2f} s", f"{commit}, {theirs:.2f} s", f"{ours / theirs:.2f}"


def main():
    rows = []
    for name, machine in MACHINES.items():
        chosen, picking = timed(partial(picks, Situation(machine)))
        _, more = timed(partial(also_worth_trying, Situation(machine), chosen))
        rows.append((name, *map(cell, chosen), picking, more))
    print_table(("Machine", "Fastest", "Balanced", "Smartest", "Picks, ms", "Also worth a try, ms"), rows)
    print_table(
        ("Processor time", "Elbowroom", "Against", "Ratio"), [beside(sys.argv[1] if sys.argv[1:] else YARDSTICK)]
    )


if __name__ == "__main__":
    main()
