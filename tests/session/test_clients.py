"""What other programs can and cannot do to a running model, and what they are told. The engine is real."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import httpx2
import psutil
import pytest

from elbowroom.app.engine.loopback import Endpoint
from elbowroom.app.engine.reading import Reading
from elbowroom.app.engine.server_output import ServerOutput
from elbowroom.app.measuring.bench import EngineBenchmark
from elbowroom.app.planning.request import LoadRequest
from elbowroom.app.serving.meter import Meter
from elbowroom.app.session.address import Serving
from elbowroom.app.session.status import State, Status
from elbowroom.app.store.document import Document, Records
from tests.support.machines import reference_desktop
from tests.support.systems import AFTER_A_KILL, IS_WINDOWS

CHAT = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 2, "grammar": 'root ::= "a" root'}
WORDS = "CUDA error: out of memory"
TOOL = {"type": "function", "name": "f", "description": f"Explains errors such as {WORDS}", "parameters": {}}
QUOTING = {
    "in a tool": ("/v1/chat/completions", json.dumps(CHAT | {"tools": [TOOL]})),
    "in broken JSON": ("/v1/chat/completions", f'{{"messages":[{{"role":"user","content":"Why {WORDS}\nThanks"}}]}}'),
    "on a route that is not metered": ("/tokenize", f'{{"content":"{WORDS}\n"}}'),
    "on a line of its own": (
        "/completion",
        json.dumps({"prompt": "a", "n_predict": 1, "grammar": f"root ::= ?\n{WORDS}\nvk::DeviceLostError\n"}),
    ),
}


def post(status, path="/v1/chat/completions", content=None):
    address, body = status.address, content or json.dumps(CHAT)
    return httpx2.post(address.url + path, content=body, headers=address.headers, trust_env=False, timeout=120)


def started(bench, path, **serving):
    bench.supervisor.rebind(Serving(**serving))
    bench.start(path, ctx_size=512)
    return bench.supervisor.wait(State.READY)


@pytest.mark.parametrize(("path", "body"), QUOTING.values(), ids=QUOTING)
@pytest.mark.each_engine
def test_a_clients_words_are_no_evidence_and_reach_no_log(bench, hollow, home, path, body):
    status = started(bench, hollow("tiny"))
    post(status, path, body)
    after = bench.supervisor.wait_until(lambda now: now.state is not State.READY, seconds=1.5)
    assert (after.state, after.engines, post(status).status_code) == (State.READY, 1, 200)

    post(status, path, body)
    psutil.Process(bench.supervisor._tasks.run_of(0)._server.pid).kill()
    ended = bench.supervisor.wait()
    assert (ended.recoveries, AFTER_A_KILL in ended.problem.what) == ((), True)
    assert WORDS not in repr(bench.of_kind(Reading))
    assert [file for file in home.root.rglob("*") if file.is_file() and WORDS.encode() in file.read_bytes()] == []
    assert not (home.root / "lessons.json").exists()


@pytest.mark.parametrize("death", [signal.SIGTERM if IS_WINDOWS else signal.SIGKILL, signal.SIGABRT])
def test_words_that_the_engine_repeats_from_a_request_in_hand_are_no_evidence(bench, hollow, home, death):
    status = started(bench, hollow("tiny"))
    server = bench.supervisor._tasks.run_of(0)._server
    endless = CHAT | {"samplers": [WORDS], "max_tokens": 400, "stream": True}
    address = status.address
    with httpx2.stream(
        "POST", f"{address.url}/v1/chat/completions", json=endless, headers=address.headers, trust_env=False
    ):
        os.kill(server.pid, death)
    assert bench.supervisor.wait(seconds=20).state is State.FAILED
    assert (bench.supervisor.status.recoveries, WORDS.lower() in server.log.read_text("utf-8").lower()) == ((), False)


def test_a_quote_is_known_by_its_request_and_the_engines_own_line_beside_it_is_kept():
    (printed := ServerOutput()).is_open = True
    printed.request_began("open", b'/completion\n{"samplers": ["\\u0043UDA error: out of memory"]}')
    printed.request_began("ended", b"/no such route as this")
    printed.request_ended("ended")
    own = "alloc_tensor_range: failed to allocate Vulkan0 buffer of size 9"
    for line in ("unable to match sampler 'cuda error: out of memory'", "GET /no such route as this 404", own):
        printed.add(line)
    assert printed.last_words == own


def test_a_failed_wake_tells_its_cause_and_the_next_request_tries_again(bench, hollow, tmp_path):
    path = Path(shutil.copy(hollow("tiny"), tmp_path))
    status = started(bench, path, idle_seconds=1)
    bench.supervisor.wait(State.ASLEEP)
    away = path.rename(tmp_path / "away")
    reply = post(status)
    assert (reply.status_code, "deleted or moved" in reply.json()["error"]["message"]) == (503, True)
    assert bench.supervisor.status.state is State.FAILED
    away.rename(path)
    assert post(status).is_success


def test_clients_are_told_of_tuning_and_when_to_come_back(bench, hollow, monkeypatch):
    def until_cancelled(benchmark):
        while True:
            benchmark._clock.sleep(0.05)

    monkeypatch.setattr(EngineBenchmark, "begin", until_cancelled)  # A tiny model could be tuned before the request.
    bench.supervisor.rebind(Serving())
    bench.start(hollow("tiny"))
    status = bench.supervisor.wait(State.READY)
    bench.supervisor.tune(status.request, status.opened, 100, resume=True)
    bench.supervisor.wait_until(lambda now: now.progress and now.progress.unit == "seconds", seconds=60)
    reply = post(status)
    assert (bench.supervisor.status.state, reply.status_code) == (State.TUNING, 503)
    assert "tuned" in reply.json()["error"]["message"]
    assert 10 < int(reply.headers["Retry-After"]) <= 110
    bench.supervisor.cancel_tuning()
    assert bench.supervisor.wait(State.READY).address == status.address
    assert post(status).is_success


def test_the_last_key_wins_however_it_races_with_a_load(bench, hollow):
    for number in range(5):
        bench.start(hollow("tiny"))
        bench.supervisor.rebind(Serving(key=f"key{number}"))
    status = bench.supervisor.wait(State.READY)
    assert status.endpoint.key == "key4"
    assert post(status).is_success


@pytest.mark.parametrize("stream", [False, True])
def test_a_bug_in_the_relay_is_an_error_for_the_client_and_a_traceback_in_the_log(
    bench, hollow, home, monkeypatch, stream
):
    take = Meter.take

    def broken(self, raw):
        if b"predicted_n" in raw and b'"finish_reason":"' in raw:
            raise KeyError(raw.decode() + WORDS)
        return take(self, raw)

    monkeypatch.setattr(Meter, "take", broken)
    reply = post(started(bench, hollow("tiny")), content=json.dumps(CHAT | {"stream": stream}))
    assert "unexpected error (KeyError)" in reply.text
    logged = (home.logs / "crash.log").read_text()
    assert ("in broken" in logged, "out of memory" in logged) == (True, False)


def test_a_subscriber_that_never_returns_holds_nothing_up(bench, hollow):
    stuck, seen = threading.Event(), []
    mailbox = bench.supervisor.subscribe(lambda event: stuck.wait() and seen.append(event))
    status = started(bench, hollow("tiny"))
    for number in range(3000):
        mailbox.put(Reading(number, 0))
    assert post(status).is_success
    stuck.set()
    mailbox.flush(10)
    assert len(seen) < 1100
    assert [event for event in seen if isinstance(event, Status)][-1] == status


@pytest.mark.skipif(sys.platform != "linux", reason="it shrinks the pipe")
def test_serving_goes_on_and_can_be_ended_when_nobody_reads_standard_error(hollow, with_engine):
    import fcntl

    command = [sys.executable, "-m", "elbowroom.app.cli", "run", str(hollow("tiny")), "--port", "0", "-c", "512"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        try:
            fcntl.fcntl(run.stderr, fcntl.F_SETPIPE_SZ, 4096)
            url, key = (run.stdout.readline().split()[-1] for _ in range(2))
            status = Status(address=Endpoint(url.removesuffix("/v1"), key))
            assert all(post(status).is_success for _ in range(80))  # each prints a line of over 100 bytes
            run.terminate()
            assert run.wait(20) == 0
        finally:
            run.kill()


def test_a_request_can_be_stored_and_loads_the_same_plan(bench, hollow, home):
    status = started(bench, hollow("tiny"))
    for request in (status.request, replace(status.request, machine=reference_desktop())):
        (records := Records(Document(home.root / "requests.json"), "requests", LoadRequest)).save("last", request)
        assert records.load() == {"last": request}
    bench.supervisor.load(replace(records.load()["last"], machine=None))
    assert bench.supervisor.wait(State.READY).plan.settings == status.plan.settings
