"""What the gateway costs: decode through the open monitor, against bare llama-server with the same flags.

python -m tests.benchmarks.overhead

ELBOWROOM_TEST_ENGINE names another build. The two are measured in turn. Run it on a computer that is otherwise idle.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import httpx2

from elbowroom.app.engine.loopback import free_port
from tests.benchmarks.report import print_table
from tests.support import real
from tests.support.commands import eventually, read_json
from tests.support.homes import decline_measuring

ROUNDS, TOKENS = 30, 128
REQUEST = {"prompt": "Once upon a time", "n_predict": TOKENS, "ignore_eos": True, "stream": True, "seed": 1}
WINDOW = """
import json, sys
from PySide6.QtWidgets import QApplication
from elbowroom.app.engine.flags import llama_args, server_args
from elbowroom.app.common.jobs import Job
from elbowroom.app.models.opening import open_model
from elbowroom.app.planning.inputs.goal import Goal
from elbowroom.app.planning.recommendation import recommend
from elbowroom.app.planning.request import LoadRequest
from elbowroom.app.client import Client
from elbowroom.app.store.home import Home
from elbowroom.widgets.window import Window
from elbowroom.widgets.workspace import Workspace
application, client = QApplication([]), Client(Home.default())
client.engines.require(Job())
window = Window("light")
window.show()
app = Workspace(window, client)
app.show_page(app.monitor)
def tell(status):
    if at := status.endpoint:
        flags = llama_args(status.plan) + server_args(status.plan)
        print(json.dumps({"url": at.url, "key": at.key, "flags": flags}, indent=1), flush=True)
app.link.status_changed.connect(tell)
plan = recommend(open_model(sys.argv[1], client.home, Job()), client.planner.situation(Goal())).best
app.link.supervisor.load(LoadRequest.of(plan), plan.model)
application.exec()
"""


def decode_rate(url, key):
    """By the client's clock, from the first token to the last."""
    headers = {"Authorization": f"Bearer {key}"}
    with httpx2.stream(
        "POST", f"{url}/completion", json=REQUEST, headers=headers, trust_env=False, timeout=99
    ) as reply:
        times = [time.perf_counter() for line in reply.iter_lines() if line]
    return (TOKENS - 1) / (times[-1] - times[0])


def start_bare(flags):
    port = free_port()
    command = [real.engine().server, "-m", real.model(), *flags, "--port", str(port)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def is_ready():
        with suppress(httpx2.TransportError):
            return client.get(f"http://127.0.0.1:{port}/health").is_success

    with httpx2.Client(trust_env=False, verify=False) as client:
        eventually(is_ready)
    return process, f"http://127.0.0.1:{port}"


def main():
    with tempfile.TemporaryDirectory() as home:
        decline_measuring(home)
        env = {"QT_QPA_PLATFORM": "offscreen", **os.environ, "ELBOWROOM_HOME": home}
        env["ELBOWROOM_ENGINE"] = str(real.engine().server)
        with subprocess.Popen(
            [sys.executable, "-c", WINDOW, real.model()], env=env, stdout=subprocess.PIPE, text=True
        ) as app:
            ours = read_json(app.stdout)
            bare, url = start_bare(ours["flags"])
            with bare:
                rates = [(decode_rate(url, "none"), decode_rate(ours["url"], ours["key"])) for _ in range(ROUNDS)]
                bare.terminate()
            app.terminate()
    columns = (*zip(*rates, strict=True), [through / bare for bare, through in rates])
    medians = (f"{statistics.median(column):.3g}" for column in columns)
    print_table(("Median", "Bare llama-server", "Through Elbowroom", "Ratio"), [("Decode, tokens/s", *medians)])


if __name__ == "__main__":
    main()
