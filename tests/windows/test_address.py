"""The address outlasts clients that reset, and holds more requests than Windows's select() could."""

import asyncio
import socket
import struct
import sys
from contextlib import closing

import pytest

from elbowroom.app.engine.http_client import ask_engine
from elbowroom.app.engine.loopback import Endpoint
from elbowroom.app.serving.gateway import Gateway
from elbowroom.app.serving.ollama.port import ollama_url
from elbowroom.app.session.address import Serving

RESET_ON_CLOSE = struct.pack("hh" if sys.platform == "win32" else "ii", 1, 0)


@pytest.fixture
def gateway_of(monkeypatch):
    def make(application, ollama=False):
        monkeypatch.setattr("elbowroom.app.serving.http_server.Proxy", lambda *_: application)
        return closing(Gateway(Serving(0, "key", ollama=ollama), None, None))

    return make


async def answer(scope, receive, send):
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": b"{}"})


def test_it_answers_after_a_thousand_clients_have_reset(gateway_of, caplog):
    with gateway_of(answer) as gateway:
        port = int(gateway.endpoint.url.rpartition(":")[2])
        for _ in range(1000):
            with socket.create_connection(("127.0.0.1", port), timeout=30) as client:
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
        assert asyncio.run(status_from(gateway.endpoint)) == 200
    assert not caplog.records


def test_resets_at_either_port_leave_the_other_answering(gateway_of, caplog):
    with gateway_of(answer, ollama=True) as gateway:
        endpoints = (gateway.endpoint, Endpoint(ollama_url(), "none"))
        for turn in range(1000):
            port = int(endpoints[turn % 2].url.rpartition(":")[2])
            with socket.create_connection(("127.0.0.1", port), timeout=30) as client:
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
        assert [asyncio.run(status_from(each)) for each in endpoints] == [200, 200]
    assert not caplog.records


async def status_from(endpoint, path=b"/"):
    async with asyncio.timeout(120), ask_engine(endpoint, "GET", path) as reply:
        return reply.status


def test_it_holds_512_relayed_requests_at_once(gateway_of):
    held, all_here = [], asyncio.Event()

    async def relay(scope, receive, send):
        """The gateway stands in for its own engine, which answers nobody until everybody waits."""
        if scope["path"] == "/":
            await status_from(gateway.endpoint, b"/engine")
        else:
            held.append(scope)
            if len(held) == 512:
                all_here.set()
            await all_here.wait()
        await answer(scope, receive, send)

    async def ask_all():
        return await asyncio.gather(*(status_from(gateway.endpoint) for _ in range(512)))

    with gateway_of(relay) as gateway:
        assert asyncio.run(ask_all()) == [200] * 512
