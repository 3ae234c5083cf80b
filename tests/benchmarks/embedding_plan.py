"""Compares an embedding model's plan with `llama-server --embeddings` as it comes, on the real processor.

python -m tests.benchmarks.embedding_plan
"""

import json
import statistics
import time
import urllib.request

import numpy

from elbowroom.app.engine.flags import llama_args, server_args
from elbowroom.app.models.local import open_file
from elbowroom.app.planning.inputs.goal import Goal, Pins
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.search.variant_plan import plan_variant
from tests.support import loads, machines, real

ROUNDS = 15
TEXTS = [f"Note {number} says that {'the river rose again and ' * (1 + number % 4)}we left." for number in range(64)]


def embed(port):
    """Return the inputs a second, and their vectors."""
    request = urllib.request.Request(f"http://127.0.0.1:{port}/v1/embeddings", json.dumps({"input": TEXTS}).encode())
    start = time.perf_counter()
    with urllib.request.urlopen(request) as reply:
        body = reply.read()
    rate = len(TEXTS) / (time.perf_counter() - start)
    return rate, numpy.array([each["embedding"] for each in json.loads(body)["data"]])


def main():
    """Both get one thread and take turns, so that other work on the machine slows them alike."""
    model = open_file(path := real.embedding_model())
    situation = Situation(machines.machine(), Goal(pins=Pins(threads=1)), real.engine().traits)
    plan = plan_variant(model, model.variants[0], situation)
    with (
        loads.serving(path, ["--embeddings", "-t", 1, "--device", "none"], more=()) as (plain, _),
        loads.serving(path, [*llama_args(plan), *server_args(plan)], more=()) as (planned, _),
    ):
        pairs = [(embed(plain), embed(planned)) for _ in range(ROUNDS)]
    print(f"Plain: {statistics.median(theirs[0] for theirs, _ in pairs):.0f} inputs a second")
    print(f"Planned: {statistics.median(ours[0] / theirs[0] for theirs, ours in pairs):.2f} times that rate")
    print(f"Largest difference in a vector: {max(abs(ours[1] - theirs[1]).max() for theirs, ours in pairs):.1e}")


if __name__ == "__main__":
    main()
