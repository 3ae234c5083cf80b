"""Checks whether llama.cpp's quicker ways to sample leave a real model's answers as they are.

    python -m tests.benchmarks.sampling

No small model has a prediction head, so the model is its own draft model. Both kinds of guess are checked by the same
code. It runs on the processor, where sampling "on the card" builds the same graph.
"""

import httpx

from tests.benchmarks.report import print_table
from tests.support import real
from tests.support.loads import serving

WAYS = {"-bs": ["-bs"], "Probabilistic": ["--spec-draft-sampling", "probabilistic"]}
REQUESTS = {
    "Temperature 0": {"temperature": 0},
    "Seeded": {"temperature": 0.8},
    "Seeded, top_p 1": {"temperature": 0.8, "top_p": 1},
    "Seeded, with a penalty": {"temperature": 0.8, "presence_penalty": 1.5},
    "Seeded, with a grammar": {"temperature": 0.8, "grammar": "root ::= [a-z ]+"},
}
SEEDS = range(1, 9)


def answers(flags):
    guessing = ["--spec-type", "draft-simple", "-md", real.model(), "--spec-draft-n-max", 2, "--spec-draft-p-min", 0]
    placed = ["--device", "none", "-devd", "none", "-c", 512, "-np", 1, "-t", 1]
    with serving(real.model(), [*placed, *guessing, *flags]) as (port, _):

        def answer(seed, sampling):
            body = {"prompt": f"Story {seed}: Once upon a time", "n_predict": 16, "seed": seed, "cache_prompt": False}
            reply = httpx.post(f"http://127.0.0.1:{port}/completion", json=body | sampling, timeout=60, trust_env=False)
            return reply.json()["content"]

        return {name: [answer(seed, sampling) for seed in SEEDS] for name, sampling in REQUESTS.items()}


def main():
    usual, others = answers([]), [answers(flags) for flags in ([], *WAYS.values())]
    rows = [(name, *(sum(map(str.__ne__, usual[name], each[name])) for each in others)) for name in REQUESTS]
    print_table((f"Answers that change, of {len(SEEDS)}", "A second run", *WAYS), rows)


if __name__ == "__main__":
    main()
