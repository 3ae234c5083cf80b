"""A fast stream is gathered, but nothing of it is held back."""

import asyncio

import pytest

from elbowroom.app.engine import http_client
from elbowroom.app.engine.loopback import Endpoint

HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n"


@pytest.mark.parametrize(("hangs_up", "gather_seconds"), [(True, 3600), (False, 0.05)])
def test_a_few_last_bytes_arrive_at_the_streams_end_or_after_the_wait(monkeypatch, hangs_up, gather_seconds):
    monkeypatch.setattr(http_client, "_GATHER_SECONDS", gather_seconds)

    async def exchange():
        connected = asyncio.Queue()
        async with await asyncio.start_server(lambda *ends: connected.put_nowait(ends), "127.0.0.1", 0) as server:
            engine = Endpoint(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", "key")

            async def answer():
                reader, writer = await connected.get()
                await reader.readuntil(b"\r\n\r\n")
                writer.write(HEAD + b"first")
                return writer

            answering = asyncio.ensure_future(answer())
            async with asyncio.timeout(30), http_client.ask_engine(engine, "GET", b"/") as reply:
                pieces, writer = reply.pieces(), await answering
                first, waiting = await anext(pieces), asyncio.ensure_future(anext(pieces))
                await asyncio.sleep(0.01)
                writer.write(b"last")
                if hangs_up:
                    writer.close()
                last = await waiting
                writer.close()
                await pieces.aclose()
                return first, last

    assert asyncio.run(exchange()) == (b"first", b"last")
