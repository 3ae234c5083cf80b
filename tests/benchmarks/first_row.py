"""How soon a repository's first quant is planned, from a loopback Hub that waits 50 ms before each reply.

python -m tests.benchmarks.first_row
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.report import print_table
from tests.support.hollow import QUANTS, write_hollow
from tests.support.web import Hub

# In a process of its own, so that loading the Hub's client is counted and the server is not in its way.
CLIENT = """
import time
from elbowroom.app.common.jobs import Job
from elbowroom.app.models.opening import open_model
from elbowroom.app.planning.recommendation import recommend
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.store.home import Home
from tests.support.machines import reference_desktop
times, start = [], time.monotonic()
def plan(model):
    if not times or not model.unread:
        recommend(model, Situation(reference_desktop()))
        times.append(time.monotonic() - start)
plan(open_model("maker/model", Home.default(), Job(), plan))
print(f"{times[0]:.2f} {times[-1]:.2f}")
"""


def main():
    with Hub() as hub, tempfile.TemporaryDirectory() as folder:
        files = {f"m-{q}.gguf": write_hollow("qwen3-4b", q, Path(folder, f"{q}.gguf")) for q in QUANTS if q != "MXFP4"}
        hub.publish("maker/model", files, digest=lambda path: path.stem.encode().hex().ljust(64, "0"))
        hub.latency = 0.05
        env = os.environ | {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": f"{folder}/hub", "ELBOWROOM_HOME": f"{folder}/home"}
        rows = [
            (title, *subprocess.check_output([sys.executable, "-c", CLIENT], env=env, text=True).split())
            for title in ("First visit", "Headers cached")
        ]
    print_table((f"Seconds, {len(files)} quants", "First row", "All rows"), rows)


if __name__ == "__main__":
    main()
