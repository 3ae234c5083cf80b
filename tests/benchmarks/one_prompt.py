"""Times `run --prompt hi -n 1`, as a whole process, beside a plain llama-server. The target is 1.6 times as long.

python -m tests.benchmarks.one_prompt [ROUNDS]

The plain server gets the plan's flags, is asked the same, and is ended. The two take turns, so that other work on the
computer falls on both alike. The first run is shown apart, since it also measures the RAM and tries the engine.
"""

import os
import statistics
import sys
import tempfile
import time
from contextlib import suppress

import httpx2

from elbowroom.app.engine.child import Child
from elbowroom.app.engine.loopback import free_port
from tests.benchmarks.report import print_table
from tests.support import real
from tests.support.commands import elbowroom, elbowroom_json

TARGET = 1.6
QUESTION = {"messages": [{"role": "user", "content": "hi"}], "max_tokens": 1}


def timed(work):
    """Return the seconds on the clock, and the processor's seconds in child processes."""
    began, used = time.perf_counter(), sum(os.times()[2:4])
    work()
    return time.perf_counter() - began, sum(os.times()[2:4]) - used


def plain(flags, client):
    port = free_port()
    with Child(real.engine().server, ["-m", str(real.model()), *flags, "--port", str(port)]) as server:
        while server.running:
            with suppress(httpx2.TransportError):
                if client.get(f"http://127.0.0.1:{port}/health").status_code == 200:
                    break
            time.sleep(0.01)
        client.post(f"http://127.0.0.1:{port}/v1/chat/completions", json=QUESTION).raise_for_status()
        server.close()


def main(rounds=9):
    command = ("run", real.model(), "--engine", real.engine().server, "--prompt", "hi", "-n", 1)
    limits = httpx2.Limits(max_keepalive_connections=0)
    with tempfile.TemporaryDirectory() as home, httpx2.Client(trust_env=False, timeout=120, limits=limits) as client:
        env = os.environ | {"ELBOWROOM_HOME": home, "PYTHONDONTWRITEBYTECODE": ""}  # An installed one has bytecode.

        def ours():
            elbowroom(*command, env=env).check_returncode()

        first, plan = timed(ours), elbowroom_json(*command, env=env)["plan"]
        flags = [*plan["llama_args"], *plan["server_args"]]
        pairs = [(timed(ours), timed(lambda: plain(flags, client))) for _ in range(rounds)]
    rows = []
    for index, name in enumerate(("Clock", "Processor")):
        mine, theirs = (statistics.median(pair[side][index] for pair in pairs) for side in (0, 1))
        rows.append([name, *(f"{each:.2f}" for each in (mine, theirs, mine / theirs, first[index]))])
    print_table(["Time", "Elbowroom, s", "llama-server, s", "Ratio", "Elbowroom's first run, s"], rows)
    return 0 if float(rows[0][3]) <= TARGET else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
