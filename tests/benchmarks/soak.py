"""Whether the app grows while it serves, chats, swaps models and pauses, with the monitor open.

python -m tests.benchmarks.soak [MINUTES]
"""

import json
import os
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import psutil
from PySide6.QtWidgets import QApplication

from elbowroom.app.chat.store import Options
from elbowroom.app.client import Client
from elbowroom.app.common.units import MIB
from elbowroom.app.engine.loopback import free_port
from elbowroom.app.session.address import Serving, ServingStore
from elbowroom.app.session.status import State
from elbowroom.app.store.home import Home
from elbowroom.widgets.desktop.memory import shorten_pauses
from elbowroom.widgets.window import Window
from elbowroom.widgets.workspace import Workspace
from tests.benchmarks.report import print_table
from tests.support import real
from tests.support.driving import run_events, start_model, wait_until
from tests.support.hollow import write_hollow
from tests.support.homes import decline_measuring

SECONDS_A_REQUEST, REQUESTS_A_TURN, TURNS_A_CHAT, TOKENS = 3, 10, 4, 8
REQUESTS_A_PAUSE, REQUESTS_A_SWAP = 23, 26
WARM_UP = 1 / 6  # of the run: the charts and the list of requests fill in the first three minutes


def open_monitor(home):
    decline_measuring(home.root)
    ServingStore(home).save(Serving(port=free_port()))
    app = Workspace(Window("light"), Client(home, str(real.engine().server)))
    app.window.show()
    for model in (write_hollow("tiny", "Q8_0", home.root / "other.gguf"), real.model()):
        app.link.supervisor.unload()
        wait_until(lambda: app.link.status.state is State.STOPPED)
        start_model(app, model, threads=1, ctx_size=2048)
    app.show_page(app.monitor)
    return app


def ask(endpoint, number, model):
    """Every other one is streamed."""
    request = {
        "messages": [{"role": "user", "content": f"Name {number} animals."}],
        "max_tokens": TOKENS,
        "model": model,
    }
    connection = HTTPConnection(urlsplit(endpoint.url).netloc, timeout=120)
    body = json.dumps(request | {"stream": number % 2 == 0})
    connection.request("POST", "/v1/chat/completions", body, endpoint.headers)
    with connection.getresponse() as reply:
        assert reply.status == 200 and reply.read()
    connection.close()


def chat(chats, number):
    if len(chats.chat.turns) >= 2 * TURNS_A_CHAT:
        chats.new_chat()
    chats.set_options(Options(answer_limit=2 * TOKENS, sampling={"temperature": 0}))
    chats.set_draft(f"Name {number} colours.", ())
    chats.send()
    wait_until(lambda: not chats.answering)
    assert not chats.problem and chats.chat.turns[-1].text, chats.problem


def resources_held(process):
    files = process.num_handles() if sys.platform == "win32" else process.num_fds()
    memory = process.memory_info()  # less the libraries' pages, which the system may drop and so hide a growth
    return (memory.rss - getattr(memory, "shared", 0)) / MIB, process.num_threads(), files


def main():
    minutes, done = float(sys.argv[1]) if sys.argv[1:] else 30, Counter()
    os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
    application, us = QApplication([]), psutil.Process()
    application.setStyle("Fusion")
    shorten_pauses()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as other_program:
        app = open_monitor(Home(Path(folder)))
        started, samples = time.monotonic(), [(0.0, *resources_held(us))]
        while samples[-1][0] < minutes:
            due = time.monotonic() + SECONDS_A_REQUEST
            if done["requests"] % REQUESTS_A_PAUSE == REQUESTS_A_PAUSE - 1:
                app.link.supervisor.pause()
                wait_until(lambda: app.link.status.state is State.PAUSED)
                app.link.supervisor.resume()
                done["pauses"] += 1
            done["swaps"] += (swaps := done["requests"] % REQUESTS_A_SWAP == REQUESTS_A_SWAP // 2)
            reply = other_program.submit(
                ask, app.link.status.address, done["requests"], "other" if swaps else real.model().name
            )
            wait_until(reply.done)
            reply.result()
            done["requests"] += 1
            if turn_is_due := done["requests"] % REQUESTS_A_TURN == 0:
                app.show_page(app.chat)
                chat(app.chat.chats, done["chat turns"])
                app.show_page(app.monitor)
                done["chat turns"] += 1
            run_events(due - time.monotonic())
            samples.append(((time.monotonic() - started) / 60, *resources_held(us)))
            if turn_is_due:
                print(*(round(each, 1) for each in samples[-1]), file=sys.stderr, flush=True)
        app.window.close()
    warm = [each for each in samples if each[0] >= WARM_UP * minutes]
    times, *series = zip(*warm, strict=True)
    moments = {"Model ready": samples[0], "After warm-up": warm[0], "End": warm[-1]}
    rows = [(name, *(round(each, 1) for each in sample)) for name, sample in moments.items()]
    slopes = [f"{60 * statistics.linear_regression(times, each).slope:+.1f}" for each in series]
    print_table(
        ("", "Minute", "Private memory, MiB", "Threads", "Open files"),
        [*rows, ("Slope when warm, an hour", "", *slopes)],
    )
    print(", ".join(f"{count} {name}" for name, count in done.items()))


if __name__ == "__main__":
    main()
