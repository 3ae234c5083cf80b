"""Embeddings through Elbowroom: what they cost a chat on a simulated card, and their rate on the real processor.

ELBOWROOM_TEST_ENGINE=... python -m tests.benchmarks.embeddings [chat | rate]
"""

import os
import random
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from elbowroom.app.store.home import Home
from elbowroom.app.store.settings import SettingsStore
from tests.benchmarks.report import print_table
from tests.support import real
from tests.support.commands import elbowroom_json
from tests.support.hollow import write_hollow
from tests.support.served_app import ENDLESS, serving
from tests.support.serving import served
from tests.support.simulated_gpu import SimulatedDesktop

TURNS, PAIRS = 100, 15
WORDS = "the cat sat on a warm mat while rain fell over every quiet town and river".split()  # noqa: SIM905


def texts(chance, count, words):
    return [" ".join(chance.choices(WORDS, k=words)) for _ in range(count)]


def chat(library):
    """A conversation grows by a turn at a time, and a retrieval program embeds before each."""
    path = write_hollow("qwen3-8b", "Q4_K_M", library / "chat-Q4_K_M.gguf")
    write_hollow("qwen3-embedding-0.6b", "Q8_0", library / "large-Q8_0.gguf")
    chance, messages, kept, loads, known = random.Random(22), [], [], set(), 0
    with SimulatedDesktop("8192:Xorg=900") as card:
        # The layers are typed, because the planner would otherwise learn that the simulated card is slow and leave it.
        elbowroom_json("run", path, "-ngl", 99, "--remember", "--prompt", "Hi", "-n", 1, env=card.env)
        with serving("serve", env=card.env) as app:
            for turn in range(TURNS):
                messages.append({"role": "user", "content": texts(chance, 1, 2)[0]})
                reply = app.ask(model="chat", messages=messages, max_tokens=2, **ENDLESS)
                messages.append(reply["choices"][0]["message"])
                kept += [min(reply["timings"]["cache_n"] / known, 1)] if known else []
                known = reply["usage"]["prompt_tokens"]
                assert app.embed(("minilm", "large")[turn % 2], texts(chance, 2, 4)).is_success
                loads |= {(name, each.pid) for name, each in app.engines.items()}
            print_table(("Model", "Where", "Loads"), [
                (name, each["summary"], sum(load[0] == name for load in loads)) for name, each in app.loaded().items()
            ])  # fmt: skip
    print(f"Of the prompt so far, {statistics.fmean(kept):.1%} was kept on average, and {min(kept):.1%} at least.\n")


def rate(library):
    """The plain server has llama-server's own defaults, and both get the same requests in turn."""
    chance, rows = random.Random(22), []
    plain_flags = ("--embeddings", "-c", 0, "-np", -1, "-t", -1)
    with (
        serving("serve") as app,
        served(real.engine().server_program, library / "minilm.gguf", library, *plain_flags) as plain,
    ):
        for count, words, requests in ((64, 20, 1), (8, 200, 2), (1, 200, 10), (1, 20, 40)):
            ratios, difference, seconds = [], 0, []
            for pair in range(PAIRS + 1):
                bodies = [{"model": "minilm", "input": texts(chance, count, words)} for _ in range(requests)]
                took, vectors = {}, {}
                for client in (app.http, plain.client)[:: 1 if pair % 2 else -1]:
                    started = time.perf_counter()
                    replies = [client.post("/v1/embeddings", json=body).json() for body in bodies]
                    took[client] = time.perf_counter() - started
                    vectors[client] = [n for reply in replies for row in reply["data"] for n in row["embedding"]]
                if pair:  # The first loads the model.
                    ratios.append(took[plain.client] / took[app.http])
                    seconds.append(took[plain.client] / requests)
                    difference = max(difference, *(abs(a - b) for a, b in zip(*vectors.values(), strict=True)))
            direct = f"{1000 * statistics.median(seconds):.1f}"
            rows.append((f"{count} of {words} words", direct, f"{statistics.median(ratios):.2f}", f"{difference:.1g}"))
    print_table(("Inputs in a request", "Directly, ms", "Our rate over that", "Largest difference"), rows)


def main(parts):
    for part in (each for each in (chat, rate) if each.__name__ in parts or not parts):
        with tempfile.TemporaryDirectory() as folder:
            (library := Path(folder, "library")).mkdir()
            os.environ |= {"ELBOWROOM_HOME": f"{folder}/home", "ELBOWROOM_ENGINE": str(real.engine().server)}
            SettingsStore(Home.default()).keep_model_folder(str(library), True)
            shutil.copy(real.embedding_model(), library / "minilm.gguf")
            part(library)


if __name__ == "__main__":
    main(sys.argv[1:])
