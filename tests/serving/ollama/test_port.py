"""Who is answered at Ollama's port, and what. No engine runs."""

import json
import socket
import subprocess
import sys
from concurrent.futures import Future
from contextlib import closing, contextmanager
from types import SimpleNamespace

import httpx2
import pytest

from elbowroom.app.serving.gateway import Gateway
from elbowroom.app.serving.ollama.port import ollama_port, ollama_url
from elbowroom.app.session.address import Serving
from elbowroom.app.session.tickets import Unavailable
from tests.support.commands import eventually
from tests.support.systems import IS_WINE

HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}


@contextmanager
def opened(**serving):
    """A gateway whose requests wait for `.admission`, with a client for each of its ports."""
    made = SimpleNamespace(admission=Future(), tickets=[])
    parts = SimpleNamespace(models=list, routes_by_name=bool, current=lambda: None, release=lambda *_: None)
    parts.resident, parts.named_by, parts.requests = list, lambda name: None, SimpleNamespace(add=id)
    parts.admit = lambda ticket: made.tickets.append(ticket) or made.admission
    with (
        closing(Gateway(Serving(**{"ollama": True, **serving}), parts, parts)) as made.gateway,
        httpx2.Client(base_url=ollama_url(), trust_env=False) as made.keyless,
        httpx2.Client(
            base_url=made.gateway.endpoint.url, headers=made.gateway.endpoint.headers, trust_env=False
        ) as own,
    ):
        made.own = own
        yield made


@pytest.fixture
def served():
    with opened() as made:
        yield made


def test_only_ollamas_port_needs_no_key(served):
    assert (served.keyless.get("/").text, served.keyless.head("/").status_code) == ("Ollama is running", 200)
    assert served.keyless.get("/api/tags").json() == served.own.get("/api/tags").json() == {"models": []}
    assert served.keyless.get("/v1/models").json() == {"object": "list", "data": []}
    refused = served.own.get("/api/tags", headers={"Authorization": "", "Host": f"127.0.0.1:{ollama_port()}"})
    assert (refused.status_code, refused.json()) == (401, {"error": "The API key is missing or wrong."})


def test_it_is_off_by_default_and_closes_with_the_gateway():
    assert not Serving().ollama
    with opened() as made:
        assert made.keyless.get("/api/version").is_success
    with opened(ollama=False) as made, pytest.raises(httpx2.ConnectError):
        made.keyless.get("/api/version")


def test_it_stays_on_loopback_when_our_own_address_does_not(monkeypatch):
    asked, create = [], socket.create_server
    monkeypatch.setenv("OLLAMA_HOST", f"0.0.0.0:{ollama_port()}")
    monkeypatch.setattr(socket, "create_server", lambda at, **_: asked.append(at[0]) or create(("127.0.0.1", 0)))
    Gateway(Serving(network=True, ollama=True), None, None).close()
    assert asked == ["0.0.0.0", "127.0.0.1"]


@pytest.mark.parametrize(
    ("variable", "port"),
    [
        *(("", 11434), ("0.0.0.0", 11434), ("elsewhere.example:9", 11434), ("localhost:many", 11434), ("[", 11434)),
        *((":9", 9), ("localhost:9", 9), ("http://127.0.0.1:9/", 9), ('"[::]:9"', 9)),
    ],
)
def test_the_port_follows_ollama_host_where_that_means_this_computer(monkeypatch, variable, port):
    monkeypatch.setenv("OLLAMA_HOST", variable)
    assert ollama_port() == port


def test_no_control_route_is_there_even_with_the_key(served):
    paths = ["/control/status", "/control/pause", "/models/load", "/v1/models/unload", "/slots", "/slots/0", "/props"]
    paths += ["/lora-adapters", "/metrics", "/models/sse", "/completion", "/api/%2e%2e/props", "/v1/messages/../props"]
    for path in paths:
        reply = served.keyless.post(path, json=HELLO, headers=served.gateway.endpoint.headers)
        assert reply.status_code == 404, path
    assert {served.keyless.get(path).status_code for path in paths if not path.startswith("/v1/models/")} == {404}
    assert not served.tickets


@pytest.mark.parametrize(
    "headers",
    [
        *({"Origin": each} for each in ("https://page.example", "http://localhost:3000", "null", "https://app://")),
        *({"Host": each} for each in ("page.example:11434", "localhost.page.example", "printer.local", "[")),
        {"Origin": "app://editor", "Host": "page.example"},
    ],
)
def test_a_web_page_is_refused(served, headers):
    for method, path in (("GET", "/api/tags"), ("POST", "/api/chat"), ("OPTIONS", "/api/chat"), ("GET", "/v1/models")):
        reply = served.keyless.request(method, path, headers=headers, json=HELLO)
        assert reply.status_code == 403
        assert reply.headers.get("Access-Control-Allow-Origin") in (None, "app://editor")
    assert not served.tickets


def test_a_desktop_app_may_read_replies_and_nobody_gets_a_wildcard(served):
    app = {"Origin": "vscode-webview://1a2b", "Host": "localhost:11434"}
    asking = served.keyless.options("/api/chat", headers=app | {"Access-Control-Request-Headers": "content-type"})
    assert (asking.status_code, asking.headers["Access-Control-Allow-Headers"]) == (204, "content-type")
    for reply in (asking, served.keyless.get("/api/tags", headers=app)):
        assert reply.headers["Access-Control-Allow-Origin"] == app["Origin"]
    assert "Access-Control-Allow-Origin" not in served.keyless.get("/api/tags").headers


@pytest.mark.parametrize("file", ["/home/ann lee/my models/a.gguf", r"C:\Users\ann lee\a.gguf", r"\\nas\ann\a.gguf"])
def test_a_failure_names_a_file_only_to_a_client_with_the_key(served, file):
    served.admission.set_exception(Unavailable(f"{file} is damaged.", "Download it again."))
    assert file in served.own.post("/api/chat", json=HELLO).json()["error"]
    for path in ("/api/chat", "/v1/chat/completions", "/v1/messages"):
        reply = served.keyless.post(path, json=HELLO)
        assert (reply.status_code, "ann" in reply.text) == (503, False)
        assert "`elbowroom status`" in str(reply.json()["error"])


def test_nor_does_a_failure_that_follows_a_ping(served, monkeypatch):
    monkeypatch.setattr("elbowroom.app.serving.client_reply.PING_INTERVAL", 0.01)
    with served.keyless.stream("POST", "/v1/messages", json=HELLO | {"stream": True}) as reply:
        served.admission.set_exception(Unavailable("/home/ann/a.gguf is damaged.", "Download it again."))
        text = reply.read().decode()
    assert (reply.status_code, "ann" in text, "event: error" in text) == (200, False, True)


def test_every_refusal_is_in_ollamas_form(served, monkeypatch):
    served.admission.set_exception(Unavailable("The model is being tuned.", "Wait.", retry_after=30))
    monkeypatch.setattr("elbowroom.app.serving.proxy.LARGEST_BODY", 100_000)
    cases = [
        ("POST", "/api/chat", json.dumps(HELLO), 503, "being tuned"),
        ("POST", "/api/chat", "", 400, "JSON object"),
        ("POST", "/api/chat", "[" * 90_000, 400, "JSON object"),
        ("POST", "/api/generate", "{}", 400, "model is missing"),
        ("POST", "/api/embed", '{"model": "m", "input": [1]}', 400, "input[0]"),
        ("POST", "/api/chat", " " * 100_001, 413, "larger than"),
        ("GET", "/api/chat", "", 405, "POST"),
        ("POST", "/api/me", "", 404, "no such route"),
        ("DELETE", "/api/delete", "{}", 501, "elbowroom models --delete"),
        ("POST", "/api/blobs/sha256:00", " " * 100_001, 501, "--add-folder"),
        *(("POST", f"/api/{name}", "{}", 501, "Elbowroom does not") for name in ("create", "copy", "push")),
    ]
    for client in (served.own, served.keyless):
        for method, path, body, status, words in cases:
            reply = client.request(method, path, content=body)
            assert (reply.status_code, list(reply.json())) == (status, ["error"])
            assert words in reply.json()["error"]
        assert client.post("/api/chat", json=HELLO).headers["Retry-After"] == "30"


def test_both_ports_share_the_limit_on_open_requests(served, monkeypatch):
    monkeypatch.setattr("elbowroom.app.serving.proxy.MOST_OPEN_REQUESTS", 1)
    monkeypatch.setattr("elbowroom.app.serving.client_reply.PING_INTERVAL", 0.01)
    with served.own.stream("POST", "/v1/chat/completions", json=HELLO | {"stream": True}):
        reply = served.keyless.post("/api/chat", json=HELLO)
    assert (reply.status_code, reply.headers["Retry-After"]) == (429, "5")
    assert reply.json()["error"].startswith("1 requests are open")
    eventually(lambda: served.keyless.get("/api/tags").is_success)


@pytest.mark.skipif(IS_WINE, reason="Wine does not say which process has a port")
def test_a_taken_port_is_blamed_on_its_holder_and_our_own_address_serves():
    code = f"import os, socket; s = socket.create_server(('127.0.0.1', {ollama_port()})); print(os.getpid()); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-uc", code], **pipes) as holder:
        pid = int(holder.stdout.readline())
        with opened() as made:
            assert f"{ollama_port()}, is in use by python" in made.gateway.caveat.casefold()
            assert f"(process {pid})" in made.gateway.caveat
            assert made.own.get("/api/version").is_success
        holder.communicate("\n")


def test_our_own_address_at_that_port_still_needs_the_key():
    with opened(port=ollama_port()) as made:
        assert ("is in use by" if IS_WINE else "Elbowroom's own address") in made.gateway.caveat
        assert made.keyless.get("/api/tags").status_code == 401
