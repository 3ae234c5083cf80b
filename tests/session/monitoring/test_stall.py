"""The real engine, stopped in its tracks."""

import os
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from types import SimpleNamespace

import httpx2
import psutil
import pytest

from elbowroom.app.cli.live import LiveView
from elbowroom.app.cli.terminal import ProgressLine
from elbowroom.app.engine.server import Server
from elbowroom.app.session.monitoring import health
from elbowroom.app.session.status import State, Status
from tests.support.commands import engine_of, eventually, has_ended


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(health, "_PATIENCE", 0.6)


def stops(bench, engine):
    bench.supervisor.unload()
    return bench.supervisor.wait(seconds=30).state is State.STOPPED and has_ended(engine)


def test_a_hang_while_loading_is_said_and_can_be_stopped(bench, hollow, monkeypatch):
    wait, engines = Server.wait_until_ready, []

    def frozen_first(server, *arguments):
        engines.append(psutil.Process(server.pid))
        engines[0].suspend()
        return wait(server, *arguments)

    monkeypatch.setattr(Server, "wait_until_ready", frozen_first)
    bench.start(hollow("tiny"))
    eventually(lambda: "may be stuck" in bench.supervisor.status.change(None))
    assert bench.supervisor.status.state is State.LOADING
    assert stops(bench, engines[0])
    assert not bench.supervisor.status.change(None)


def test_a_hang_while_answering_is_said_and_taken_back_when_the_engine_goes_on(bench, hollow):
    bench.start(hollow("tiny"))
    endpoint, engine = bench.supervisor.wait(State.READY).endpoint, engine_of(None)
    request = {"prompt": "Hi", "n_predict": 2}
    engine.suspend()
    with ThreadPoolExecutor() as pool:
        options = {"json": request, "headers": endpoint.headers, "trust_env": False, "timeout": 60}
        reply = pool.submit(httpx2.post, f"{endpoint.url}/completion", **options)
        eventually(lambda: bench.supervisor.status.stalled)
        engine.resume()
        assert reply.result().is_success
        eventually(lambda: not bench.supervisor.status.stalled)
        engine.suspend()
        pool.submit(httpx2.post, f"{endpoint.url}/completion", **options)
        eventually(lambda: bench.supervisor.status.stalled)
        assert stops(bench, engine)


def test_an_idle_or_slow_engine_is_not_called_stuck(monkeypatch):
    clock, said = count(), []
    monkeypatch.setattr(health, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    monkeypatch.setattr(health, "_PATIENCE", 20)
    watch = health.StallWatch(os.getpid(), said.append)
    for _ in range(100):
        watch.look(False)
    for second in range(100):
        watch.look(True, second // 15)
    assert said == []


def test_the_terminal_says_it_once(capsys):
    view = LiveView(ProgressLine(), serving=False)
    for _ in range(2):
        view.show(Status(State.READY, stalled=True))
    assert capsys.readouterr().err.count("may be stuck") == 1
