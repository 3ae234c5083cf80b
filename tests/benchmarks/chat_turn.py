"""A chat turn through `elbowroom run`, against plain `llama-server -m MODEL -c CONTEXT`, on this computer's processor.

    python -m tests.benchmarks.chat_turn [STARTS [MODEL.gguf]]

Each is timed by the client, from sending the message to the answer's end. A bare server with our flags tells their
share from that of Elbowroom's own process. Run it on a computer that is otherwise idle.
"""

import http.client
import json
import os
import random
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from urllib.parse import urlsplit

import psutil

from elbowroom.app.measuring.bench import prompt_of
from elbowroom.app.planning.inputs.goal import TURNS, Purpose
from tests.benchmarks.report import print_table
from tests.support import loads, real, served_app
from tests.support.commands import elbowroom_json

PLAIN, FLAGS, THROUGH = "Plain", "Our flags alone", "Through Elbowroom"
PROMPT, ANSWER = TURNS[Purpose.CHAT].prompt, TURNS[Purpose.CHAT].answer
TURNS_FOR_A_START = 2  # Two processes with the same flags can differ for as long as they run.


def turn(port, key, messages, answer=ANSWER):
    """Return the turn's seconds and the engine's own timings. The client parses nothing meanwhile."""
    body = {"messages": messages, "max_tokens": answer, "ignore_eos": True, "seed": 1, "stream": True}
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    connection, started = http.client.HTTPConnection("127.0.0.1", port), time.perf_counter()
    connection.request("POST", "/v1/chat/completions", json.dumps(body), headers)
    text = connection.getresponse().read().decode()
    seconds = time.perf_counter() - started
    connection.close()
    time.sleep(0.1)  # What a server does after its answer must not fall into the next one's turn.
    timings = served_app.events_in(text)[-1]["timings"]
    assert timings["predicted_n"] == answer
    return seconds, timings["prompt_ms"] / 1000, timings["predicted_ms"] / 1000


def one_start(path, chance):
    """Start all three afresh, and give each the same conversation. Yield each turn's times, and our processor time."""
    with tempfile.TemporaryDirectory() as home, ExitStack() as stack:
        env = os.environ | {"ELBOWROOM_HOME": home, "ELBOWROOM_ENGINE": str(real.engine().server)}
        plan = elbowroom_json("plan", path, env=env)
        plain = ["-c", plan["settings"]["ctx_size"]]
        flags = {PLAIN: plain, FLAGS: [*plan["llama_args"], *plan["server_args"]]}
        servers = {}
        for name in chance.sample([*flags, THROUGH], 3):
            if name == THROUGH:
                app = stack.enter_context(served_app.serving("run", path, env=env))
                servers[name] = urlsplit(app.url).port, app.key
            else:
                servers[name] = stack.enter_context(loads.serving(path, flags[name], more=()))[0], "none"
        messages, ours = [], psutil.Process(app.process.pid)
        for server in servers.values():  # The first request warms up.
            turn(*server, [{"role": "user", "content": "Hello"}], 20)
        for _ in range(TURNS_FOR_A_START):
            messages.append({"role": "user", "content": prompt_of(PROMPT, Purpose.CHAT, chance.randrange(1 << 20))})
            times = {}
            for name in chance.sample(list(servers), 3):
                before = sum(ours.cpu_times()[:2])
                times[name] = turn(*servers[name], messages)
                if name == THROUGH:
                    share = (sum(ours.cpu_times()[:2]) - before) / times[name][0]
            messages.append({"role": "assistant", "content": "I see."})
            yield times, share


def interval(ratios):
    """Return the median's 90% interval, by the bootstrap."""
    chance = random.Random(0)
    medians = [statistics.median(chance.choices(ratios, k=len(ratios))) for _ in range(2000)]
    return "{0:.3f} to {18:.3f}".format(*statistics.quantiles(medians, n=20))


def main(starts="12", path=None):
    chance, ratios, outside = random.Random(), defaultdict(lambda: ([], [], [])), defaultdict(list)
    shares = []
    for _ in range(int(starts)):
        for times, share in one_start(path or real.model(), chance):
            shares.append(share)
            print(json.dumps(times), file=sys.stderr, flush=True)
            for name, (whole, reading, writing) in times.items():
                outside[name].append(1000 * (whole - reading - writing))
                for column, plain, own in zip(ratios[name], times[PLAIN], times[name], strict=True):
                    column.append(plain / own)
    rows = [
        (
            name,
            *(f"{statistics.median(column):.3f}" for column in ratios[name]),
            interval(ratios[name][0]),
            f"{statistics.median(outside[name]):.1f}",
        )
        for name in (PLAIN, FLAGS, THROUGH)
    ]
    print_table(("Times as fast as plain", "Turn", "Reading", "Writing", "Turn, 90%", "Outside the engine, ms"), rows)
    print(f"Elbowroom's own process took {statistics.fmean(shares):.1%} of a core during its turns.")


if __name__ == "__main__":
    main(*sys.argv[1:])
