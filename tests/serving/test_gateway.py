"""The gateway, with the real engine behind it."""

import json
import socket
import threading
import time
from concurrent.futures import Future
from contextlib import closing

import httpx2
import pytest

from elbowroom.app.engine.loopback import Endpoint, listener_on
from elbowroom.app.engine.reading import Phase, Reading
from elbowroom.app.history.request_log import RequestLog
from elbowroom.app.serving.gateway import Gateway
from elbowroom.app.session.address import Serving
from elbowroom.app.session.status import State
from tests.support.commands import eventually

CHAT = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 5, "grammar": 'root ::= "a" root'}


@pytest.fixture
def client(bench, hollow):
    bench.start(hollow("tiny"))
    endpoint = bench.supervisor.wait(State.READY).endpoint
    with httpx2.Client(base_url=endpoint.url, headers=endpoint.headers, trust_env=False, timeout=60) as made:
        yield made


def finished(bench, count=1):
    def ended():
        return [reading for reading in bench.of_kind(Reading) if reading.phase is Phase.IDLE][count - 1 :]

    return eventually(ended)[0]


def test_only_health_needs_no_key_and_it_follows_the_engine(bench, client):
    wrong = {"Authorization": "Bearer wrong"}
    assert client.get("/health", headers=wrong).status_code == 200
    assert client.get("/v1/models", headers=wrong).status_code == 401
    assert "key is missing or wrong" in bench.client.controls.requests.runs[0].last.failure
    assert client.get("/v1/models").json()["data"]
    bench.supervisor.unload()
    bench.supervisor.wait()
    assert client.get("/health").status_code == 503


@pytest.mark.each_engine
def test_a_whole_reply_is_measured_and_a_repeat_shows_as_cached(bench, client):
    timings = client.post("/v1/chat/completions", json=CHAT).json()["timings"]
    first = finished(bench)
    assert first.prefill_tps == pytest.approx(timings["prompt_per_second"])
    assert first.decode_tps == pytest.approx(4000 / timings["predicted_ms"])
    client.post("/v1/chat/completions", json=CHAT)
    assert (finished(bench, 2).cached, finished(bench, 2).prefill_tps) == (True, None)


@pytest.mark.each_engine
def test_a_stream_is_measured_live_without_events_that_the_client_did_not_ask_for(bench, client):
    lines = client.post("/v1/chat/completions", json=CHAT | {"stream": True}).text.split("\n\n")
    assert lines[-2:] == ["data: [DONE]", ""]
    assert not any("prompt_progress" in json.loads(line[6:]) for line in lines[:-2])
    assert finished(bench).written_tokens == 5
    assert any(reading.phase is Phase.PREFILL and reading.prompt_tokens for reading in bench.of_kind(Reading))


@pytest.mark.each_engine
def test_hanging_up_stops_the_engines_work(bench, client):
    with client.stream("POST", "/v1/chat/completions", json=CHAT | {"stream": True, "max_tokens": 8000}) as reply:
        next(reply.iter_raw())
    assert finished(bench).written_tokens < 8000
    eventually(lambda: not client.get("/slots").json()[0]["is_processing"])


@pytest.mark.each_engine
def test_the_engines_refusals_pass_through(bench, client):
    reply = client.post("/v1/chat/completions", content=b"not json")
    assert reply.is_error
    assert "parse" in reply.json()["error"]["message"]
    assert "told the client why" in finished(bench).error


@pytest.mark.each_engine
def test_a_reply_that_is_not_streamed_is_followed_while_it_is_written(bench, client):
    def written_so_far():
        return [each for each in bench.of_kind(Reading) if each.phase is Phase.DECODE and each.decode_tps]

    with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
        body = json.dumps(CHAT | {"max_tokens": -1})
        head = (
            f"Authorization: {client.headers['Authorization']}\r\nUser-Agent: editor/1.0\r\nContent-Length: {len(body)}"
        )
        connection.sendall(f"POST /v1/chat/completions HTTP/1.1\r\nHost: x\r\n{head}\r\n\r\n{body}".encode())
        first = eventually(written_so_far)[0]
    assert (first.client, first.prompt_tokens) == ("editor", 0)


@pytest.mark.each_engine
def test_a_prompt_that_overflows_raises_its_finding_and_the_fix_keeps_the_address(bench, client):
    bench.start(bench.supervisor.status.plan.variant.path, ctx_size=256)
    bench.supervisor.wait(State.READY)
    long = CHAT | {"messages": [{"role": "user", "content": "x" * 300}]}
    assert client.post("/v1/chat/completions", json=long).status_code == 400
    (finding,) = eventually(lambda: [each for each in bench.supervisor.findings().others if each.id == "context_full"])
    bench.supervisor.apply(finding.remedy)
    status = bench.supervisor.wait(State.READY)
    assert client.post("/v1/chat/completions", json=long).is_success
    assert "512 tokens of context instead of 256" in status.change(finished(bench, 2))


class OneEngine:
    """A Dispatcher that sends every request to the same place."""

    def __init__(self, engine, report):
        self.engine, self.report, self.requests = engine, lambda _, reading: report(reading), RequestLog()
        self.release = self.unavailable = self.current = self.routes_by_name = self.named_by = lambda *_: None
        self.models = self.resident = list

    def is_alone(self, ticket):
        return True

    def admit(self, ticket):
        (admission := Future()).set_result(self.engine)
        return admission


def relayed(path, events, cut=False, headers=None, delay=0):
    """What the client got, what the engine was asked and the last reading, where the engine streams `events`."""
    asked, readings = [], []

    def answer(listener):
        if path == "/v1/messages":
            listener.accept()[0].close()  # it is asked for its totals first
        with listener.accept()[0] as connection:
            asked.append(connection.recv(65536))
            time.sleep(delay)
            head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: %d\r\n\r\n"
            connection.sendall(head % (len(events) + cut) + events)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer, args=(listener,), daemon=True).start()
        dispatcher = OneEngine(Endpoint(f"http://127.0.0.1:{listener.getsockname()[1]}", "key"), readings.append)
        with closing(Gateway(Serving(port=0), dispatcher, dispatcher)) as gateway:
            sent = gateway.endpoint.headers | (headers or {})
            reply = httpx2.post(gateway.endpoint.url + path, json={"stream": True}, headers=sent, trust_env=False)
    return reply.text, asked[0], readings[-1]


def test_hidden_progress_becomes_a_ping_once_the_client_has_waited_long(monkeypatch):
    progress = b'data: {"prompt_progress": {"total": 9, "cache": 0, "processed": 3, "time_ms": 5}}\n\n'
    assert relayed("/v1/chat/completions", progress)[0] == ""
    monkeypatch.setattr("elbowroom.app.serving.client_reply.PING_INTERVAL", 0.05)
    assert set(relayed("/v1/chat/completions", progress, delay=0.5)[0].split("\n\n")) == {":", ""}


def test_failures_in_anthropics_format_are_read_and_written():
    bare = b'event: error\ndata: {"code": 500, "message": "Compute error.", "type": "server_error"}\n\n'
    reading = relayed("/v1/messages", bare)[2]
    assert reading.error == "the engine could not answer, and told the client why"
    text = relayed("/v1/messages", b"event: message_start\ndata: {}\n\n", cut=True)[0]
    assert text.split("\n\n")[1].startswith('event: error\ndata: {"error"')


def test_the_header_that_keeps_the_engine_writing_after_a_hang_up_is_not_passed_on():
    asked = relayed("/completion", b"data: {}\n\n", headers={"X-Conversation-Id": "1", "X-Other": "2"})[1]
    assert (b"x-conversation-id" in asked, b"x-other" in asked) == (False, True)


def test_a_web_page_may_read_what_is_answered_while_the_model_sleeps():
    with closing(Gateway(Serving(port=0), dispatcher := OneEngine(None, print), dispatcher)) as gateway:
        for path in ("/health", "/v1/models"):
            reply = httpx2.get(gateway.endpoint.url + path, headers=gateway.endpoint.headers, trust_env=False)
            assert (reply.status_code, reply.headers["Access-Control-Allow-Origin"]) == (200, "*")


def test_a_reply_never_waits_behind_its_own_headers():
    with listener_on("127.0.0.1", 0) as listener, socket.create_connection(listener.getsockname()):
        accepted = listener.accept()[0]
    with accepted:
        assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
