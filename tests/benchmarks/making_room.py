"""A program arrives on a simulated card and leaves again at seeded moments, while two clients ask.

    ELBOWROOM_TEST_ENGINE=... python -m tests.benchmarks.making_room [MOMENTS] [--evicts | --games] [--three]

With --evicts the card moves the engine's memory to RAM and keeps some free, instead of filling up. With --games the
program is a game from Steam, on both kinds of card. It takes the whole card two seconds after its start, or gives up.
With --three an autocomplete model and an embedding model are loaded beside the chat model at each moment.

Times are taken from outside: from the card's own ledger, and from /control/status.
"""

import argparse
import os
import random
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import repeat
from pathlib import Path

import httpx2
import psutil

from elbowroom.app.session.room import policy
from elbowroom.app.store.home import Home
from elbowroom.app.store.settings import SettingsStore
from tests.support import commands, real
from tests.support.commands import elbowroom_json, eventually, has_ended
from tests.support.hollow import cut_down, write_hollow
from tests.support.served_app import ENDLESS, events_in, serving
from tests.support.simulated_gpu import SimulatedDesktop

CARD, DESKTOP, KEPT_FREE = {False: 2048, True: 3072}, 300, 400  # MiB. The larger card is for three models.
PHASES = ("loading", "idle", "reading", "writing")
SHAPES = (("llama-3.2-1b", 8), ("gemma-3-12b", 6), ("qwen3.5-0.8b", 24))  # plain, sliding window and hybrid


class Talker:
    """One client, with a conversation that it asks about again and again."""

    def __init__(self, app, word):
        self.app, self.text, self.writing = app, f"{word} " * 250, threading.Event()
        self.endings, self.known = [], 0

    def ask(self, tokens=4):
        """Return the share of the conversation that the engine still knew, if the answer was whole."""
        body = {"model": "local", "messages": [{"role": "user", "content": self.text}], "stream": True}
        text = ""
        try:
            with self.app.http.stream(
                "POST", "/v1/chat/completions", json=body | ENDLESS | {"max_tokens": tokens}
            ) as reply:
                for piece in reply.iter_text():
                    text += piece
                    if '"content":"a"' in piece:
                        self.writing.set()
        except httpx2.TransportError as error:
            self.endings.append("hung" if isinstance(error, httpx2.TimeoutException) else "cut")
            return None
        last = (events_in(text) or [{}])[-1]
        whole = text.endswith("[DONE]\n\n") and "timings" in last
        self.endings.append(
            "whole" if whole else "error event" if "error" in last else "cut" if reply.is_success else "refused"
        )
        if not whole:
            return None
        before, self.known = self.known, last["timings"]["cache_n"] + last["timings"]["prompt_n"]
        return min(last["timings"]["cache_n"] / (before or 1), 1)


def is_settled(app):
    return (status := app.status())["state"] == "ready" and not status["note"]


def moment(app, card, talkers, phase, chance, pool, arrive, three):
    """Return the seconds to leave and to come back, and the shares of the conversations that were kept."""
    asking, other = chance.sample(talkers, 2)
    open_requests = []
    if phase == "loading":
        app.http.post("/models/unload", json={"model": "talker"})
    if three:
        assert app.embed("embed").is_success
        assert app.http.post("/v1/completions", json={"model": "coder", "prompt": "a", "max_tokens": 1}).is_success
    if phase == "loading":
        open_requests = [pool.submit(each.ask) for each in talkers]
        eventually(lambda: "talker" in app.engines)
    elif phase == "reading":
        asking.text += "more " * 700
        open_requests = [pool.submit(asking.ask), pool.submit(other.ask)]
    elif phase == "writing":
        asking.writing.clear()
        open_requests = [pool.submit(asking.ask, 4000), pool.submit(other.ask)]
        asking.writing.wait(60)
    time.sleep(chance.uniform(0, 0.3))
    engines, held = app.engines, card.held_mib()
    assert sum(held.get(each.pid, 0) > 0 or name == "talker" for name, each in engines.items()) == 1 + 2 * three
    # A loading engine has not taken its share yet, so the program takes what the engine would leave.
    planned = app.status()["plan"]["memory"]["gpus"][0]
    share = sum(planned[f"{part}_mib"] for part in ("weights", "context", "compute"))
    ours = sum(max(held.get(each.pid, 0), share * (name == "talker")) for name, each in engines.items())
    arrived = time.monotonic()
    game = arrive(CARD[three] - DESKTOP - ours - 40)
    eventually(lambda: all(map(has_ended, engines.values())))
    left = time.monotonic() - arrived
    if had_room := getattr(game, "had_room", None):
        had_room.result()
        card.end(game)
        time.sleep(1.5)
        for order in ("pause", "resume"):  # This recalls a prompt that the processor would read for minutes.
            app.http.post(f"/control/{order}")
    kept = [share for each in open_requests if (share := each.result()) is not None]
    if not had_room:
        kept += pool.map(Talker.ask, talkers)
        time.sleep(chance.uniform(0, 3))
        card.end(game)
    gone = time.monotonic()
    eventually(lambda: is_settled(app), 120)
    back = time.monotonic() - gone
    kept += pool.map(Talker.ask, talkers)
    asking.text = asking.text.partition("more")[0]  # or the conversation would outgrow its context
    asking.ask()
    return left, back, kept


def watching_cost(app, seconds=30):
    process = psutil.Process(app.process.pid)
    before = sum(process.cpu_times()[:2])
    time.sleep(seconds)
    return (sum(process.cpu_times()[:2]) - before) / seconds


def series(shape, phases, folder, evicts, games, three):
    if games:  # Only leaving is timed, so the wait before a return is cut short.
        waits = f"import {policy.__name__} as policy; policy.RETURN_AFTER = policy._RETURN_WARILY_AFTER = 1"
        commands.PROGRAM = ("-c", f"{waits}; import elbowroom.app.cli.__main__")
    chance, found, started = random.Random(shape[0]), defaultdict(list), []
    os.environ["ELBOWROOM_HOME"] = str(home := folder / f"{shape[0]}-{evicts}")
    path = write_hollow(cut_down(*shape), "Q4_K_M", home / "talker-Q4_K_M.gguf")
    if three:
        write_hollow(cut_down("qwen2.5-coder-1.5b", 2), "Q4_K_M", home / "helpers" / "coder-Q4_K_M.gguf")
        write_hollow("nomic-embed-text", "Q8_0", home / "helpers" / "embed-Q8_0.gguf")
        SettingsStore(Home(home)).keep_model_folder(str(home / "helpers"), True)
    size = CARD[three]

    def arrive(free):
        """Each has a new name, since Elbowroom would make room for a known one before it had pressed."""
        number = len(started)
        if games:
            started.append(card.start_game(card.install_on_steam(f"Game {number}", 1000 + number), size - DESKTOP))
        else:
            started.append(card.start(f"program{shape[1]}-{number}", free))
        return started[-1]

    with SimulatedDesktop(f"{size}:Xorg={DESKTOP}", evicts=evicts, games=games) as card, ThreadPoolExecutor(2) as pool:
        # The layers are typed, because the planner would otherwise learn that the simulated card is slow and leave it.
        elbowroom_json("run", path, "-ngl", 99, "-np", 2, "--remember", "--prompt", "Hi", "-n", 1, env=card.env)
        with serving("serve", env=card.env) as app:
            talkers = [Talker(app, word) for word in ("one", "two")]
            list(pool.map(Talker.ask, talkers))
            first = app.status()["plan"]["llama_args"]
            found["watching"].append(watching_cost(app))
            for phase in phases:
                left, back, kept = moment(app, card, talkers, phase, chance, pool, arrive, three)
                print(
                    shape[0],
                    phase,
                    f"{left:.2f} s",
                    f"{back:.1f} s",
                    [each and round(each, 3) for each in kept],
                    file=sys.stderr,
                )
                if back > 60:
                    print(*app.said[-30:], sep="", file=sys.stderr)
                found["left"].append(left)
                found["back"].append(back)
                found["kept"] += [each or 0 for each in kept]
            found["same plan"].append(app.status()["plan"]["llama_args"] == first)
            found["endings"] += [ending for each in talkers for ending in each.endings]
        found["orphans"].append(len(card.held_mib()) - 1)
        found["had room"] += [game.had_room.result() for game in started if games]
    return found


def main(moments, evicts, games, three):
    os.environ["ELBOWROOM_ENGINE"] = str(real.engine().server)
    chance, found = random.Random(14), defaultdict(list)
    phases = [PHASES[each % len(PHASES)] for each in range(moments)]
    chance.shuffle(phases)
    # Side by side, each on a card of its own, since most of the time is spent waiting to come back.
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(len(SHAPES)) as pool:
        shares = [phases[number :: len(SHAPES)] for number in range(len(SHAPES))]
        kinds = (None, KEPT_FREE, None) if games else [KEPT_FREE if evicts else None] * len(SHAPES)
        for result in pool.map(series, SHAPES, shares, repeat(Path(folder)), kinds, repeat(games), repeat(three)):
            for name, values in result.items():
                found[name] += values
    for name in ("left",) if games else ("left", "back"):
        print(f"{name}: median {statistics.median(found[name]):.2f} s, worst {max(found[name]):.2f} s")
    if games:
        print(f"games that found the card free: {sum(found['had room'])} of {len(found['had room'])}")
    kept = found["kept"]
    below = sum(each < 0.95 for each in kept)
    print(f"kept: mean {statistics.fmean(kept):.1%}, least {min(kept):.1%}; {below} of {len(kept)} below 95%")
    print(f"requests: {dict(Counter(found['endings']))}")
    print(f"orphans: {sum(found['orphans'])}; last plan as the first: {found['same plan']}")
    print(f"share of a core while loaded and idle: {[f'{each:.2%}' for each in found['watching']]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("moments", type=int, nargs="?", default=50)
    parser.add_argument("--evicts", action="store_true")
    parser.add_argument("--games", action="store_true")
    parser.add_argument("--three", action="store_true")
    main(**vars(parser.parse_args()))
