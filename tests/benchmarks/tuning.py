"""Tunes the real model from scratch, then times the result against llama-server's defaults, in turn.

python -m tests.benchmarks.tuning [SECONDS [ROUNDS]]
"""

import asyncio
import os
import statistics
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

from elbowroom.app.client import Client
from elbowroom.app.common.jobs import Job
from elbowroom.app.engine import server
from elbowroom.app.engine.flags import llama_args, server_args
from elbowroom.app.measuring.bench import SampleSize, ask, prompt_of
from elbowroom.app.measuring.judging import Timing
from elbowroom.app.measuring.result import TRIAL_HEADINGS
from elbowroom.app.measuring.tuner import tune
from elbowroom.app.models.opening import open_model
from elbowroom.app.planning.inputs.goal import Goal
from elbowroom.app.planning.search.quant_choice import choose_quant
from elbowroom.app.store.home import Home
from tests.benchmarks.report import print_table
from tests.support import real

SIZE = SampleSize(prompt=192, answer=64)


def time_once(running, goal, number):
    reading = asyncio.run(ask(running, prompt_of(SIZE.prompt, goal.purpose, number), SIZE, number))
    return Timing(reading.prefill_tps, reading.decode_tps)


def compare(engine, plan, home, rounds):
    with ExitStack() as stack:
        with patch.multiple(server, llama_args=lambda _: [], server_args=lambda _: []):
            servers = {"llama-server's defaults": server.Server(engine, plan, home.logs / "defaults.log")}
        servers["Tuned"] = server.Server(engine, plan, home.logs / "tuned.log")
        for running in servers.values():
            stack.callback(running.close)
        for running in servers.values():
            assert running.wait_until_ready(Job())
            time_once(running, plan.situation.goal, 0)
        timings = {name: [] for name in servers}
        for number in range(1000, 1000 + rounds):  # texts that the tuning has not seen
            for name in list(servers)[:: 1 if number % 2 else -1]:
                timings[name].append(time_once(servers[name], plan.situation.goal, number))
    return timings


def main(seconds=120, rounds=12):
    with tempfile.TemporaryDirectory() as folder:
        home, goal = Home(Path(folder)), Goal()
        client = Client(home, str(real.engine().server))
        engine = client.engines.require(Job())
        plan = choose_quant(open_model(str(real.model()), home, Job()), client.planner.situation(goal))[0]
        result = tune(client.planner.confirm(plan, (), Job()), client.planner, Job(), seconds)
        print(result.headline, *result.details, f"It took {result.seconds:.0f} s.", sep="\n")
        print(*llama_args(result.plan), *server_args(result.plan), end="\n\n")
        print_table(TRIAL_HEADINGS, result.trial_rows())
        timings = compare(engine, result.plan, home, rounds)
    median = statistics.median
    rows = [
        (name, f"{median(t.prefill for t in each):.0f}", f"{median(t.decode for t in each):.1f}")
        for name, each in timings.items()
    ]
    print_table(("Settings", "Prefill, tokens/s", "Decode, tokens/s"), rows)
    pairs = zip(*timings.values(), strict=True)
    ratios = [old.turn_seconds(goal.turn) / new.turn_seconds(goal.turn) for old, new in pairs]
    print(f"A chat turn, tuned over defaults: median {median(ratios):.2f}, {min(ratios):.2f} to {max(ratios):.2f}.")
    print(f"{plan.situation.machine.cpu.name}, {plan.situation.machine.cpu.cores} cores.")
    if hasattr(os, "getloadavg"):
        print(f"Load average: {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
