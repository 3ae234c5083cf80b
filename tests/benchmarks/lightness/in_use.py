"""Uses Elbowroom, started through its own entry point, and prints what that cost.

Its arguments are the real model, a folder of large quants, a folder of many models, and a repository to download.
"""

import json
import os
import re
import subprocess
import sys
import time
import traceback
from itertools import pairwise
from pathlib import Path

import psutil
from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QApplication

from elbowroom.widgets.main import main
from tests.support.driving import open_plan, run_events, start_model, wait_until

WATCHED_SECONDS, BEAT_MS = 30, 5
GPU_LIBRARIES = re.compile(r"lib(?:cuda|vulkan|GLX_|EGL_|gallium|amdhip)|_dri\.so")


def core_share(work):
    wall, used = time.perf_counter(), time.process_time()
    work()
    return (time.process_time() - used) / (time.perf_counter() - wall)


def longest_stall(work):
    """The most that a timer on the UI thread was late."""
    beats, timer = [time.perf_counter()], QTimer(interval=BEAT_MS, timerType=Qt.TimerType.PreciseTimer)
    timer.timeout.connect(lambda: beats.append(time.perf_counter()))
    timer.start()
    work()
    run_events(0.2)
    timer.stop()
    return max(after - before for before, after in pairwise(beats)) - BEAT_MS / 1000


def answer(app):
    from elbowroom.app.chat.store import Options

    chats = app.chat.chats
    app.show_page(app.chat)
    for topic in ("a lighthouse", "a fox", "a train"):
        chats.set_options(Options(answer_limit=128, sampling={"temperature": 0}))
        chats.set_draft(f"Write a long story about {topic}.", ())
        chats.send()
        wait_until(lambda: not chats.answering, 0.2)
        assert chats.chat.turns[-1].tokens, chats.problem


def serve(app):
    """Another process asks, so that its work is not counted."""
    endpoint = app.link.status.endpoint
    body = json.dumps({"prompt": "Once upon a time", "n_predict": 384, "ignore_eos": True, "stream": True})
    curl = ["curl", "-sSf", "--noproxy", "*", "-H", f"X-Api-Key: {endpoint.key}", "-d", body]
    with subprocess.Popen([*curl, f"{endpoint.url}/completion"], stdout=subprocess.DEVNULL) as asker:
        wait_until(lambda: asker.poll() is not None, 0.5)
    assert not asker.returncode


def in_tray(app):
    client, readings = app.link.client, []
    app.window.hide()
    run_events(2)
    read = client.engines.reader.read
    client.engines.reader.read = lambda: readings.append(None) or read()
    share = core_share(lambda: run_events(WATCHED_SECONDS))
    figures = {"tray": share, "readings_in_tray": len(readings)}  # showing the window takes a reading at once
    app.window.show()
    return figures


def plan(app, quants):
    open_plan(app, quants)
    app.wizard.plan.sizes.toggle.setChecked(True)
    for slider in (app.wizard.plan.sliders.context, app.wizard.plan.sliders.layers):
        for position in range(min(slider.maximum(), 10)):
            slider.setValue(position)
            run_events(0.05)
    wait_until(lambda: not app.wizard_state.planning)


def scan(app):
    app.models.refresh()
    wait_until(lambda: not app.models.library.scan_worker.busy)
    assert len(app.models.library.local_models) > 500


def download(app, repository):
    from elbowroom.app.models.downloads.queue import QueuedDownload, Stage

    queue = app.downloads.queue
    queue.add(QueuedDownload("Model", repository, "Q4_K_M"))
    wait_until(lambda: queue.transfers[0].stage in (Stage.DONE, Stage.FAILED))
    assert queue.transfers[0].stage is Stage.DONE, queue.transfers[0].problem


def use(model, quants, shelf, repository):
    from elbowroom.widgets.desktop.start import Opening

    opening = next(filter(None, (each.findChild(Opening) for each in QApplication.topLevelWidgets())))
    wait_until(lambda: opening.workspace)
    app, us = opening.workspace, psutil.Process()
    start_model(app, model, n_gpu_layers=0)  # on the processor, so that the answer is a real one at a real pace
    found = {"stalls": (stalls := {"an answer": longest_stall(lambda: answer(app))})}
    found["answering"] = core_share(lambda: answer(app))
    found["answer_tps"] = app.chat.chats.chat.turns[-1].decode_tps
    app.show_page(app.monitor)
    found["serving"] = core_share(lambda: serve(app))
    found["monitoring"] = core_share(lambda: run_events(WATCHED_SECONDS))
    found["memory"] = us.memory_info().rss
    found["gpu_libraries"] = [each.path for each in us.memory_maps() if GPU_LIBRARIES.search(each.path)]
    found |= in_tray(app)
    app.link.supervisor.unload()
    app.show_page(app.wizard)
    wait_until(lambda: not app.link.status.active)
    stalls["a plan"] = longest_stall(lambda: plan(app, quants))
    app.show_page(app.models)
    wait_until(lambda: not app.models.library.scan_worker.busy)
    stalls["a download"] = longest_stall(lambda: download(app, repository))
    app.link.client.settings.keep_model_folder(str(Path(shelf)), True)
    stalls["a scan"] = longest_stall(lambda: scan(app))
    print(json.dumps(found), flush=True)
    app.window.close()


def use_or_fail(*given):
    try:
        use(*given)
    except Exception:  # or the app would show it in a dialog, and wait
        traceback.print_exc()
        os._exit(1)


if __name__ == "__main__":
    given, sys.argv[1:], run = sys.argv[1:], [], QApplication.exec
    QApplication.exec = lambda *_: QTimer.singleShot(0, lambda: use_or_fail(*given)) or run()
    main()
