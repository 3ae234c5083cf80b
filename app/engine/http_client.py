"""The one HTTP client that speaks to an engine, or to the gateway in front of it.

The engine may need every core, so a fast stream is handed on in a few pieces a second. A general HTTP client cannot
gather them: see "Decisions" in docs/developing/architecture.md.
"""

import asyncio
import json
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar
from urllib.parse import urlsplit

import h11

from elbowroom.app.engine.loopback import Endpoint

Headers = Sequence[tuple[bytes, bytes]]
Value = TypeVar("Value")

OWN_CLIENT = "Elbowroom"  # the user agent of our own requests
_GATHER_SECONDS = 0.1
_GATHER_BYTES = 32 << 10


class EngineGone(Exception):
    """The engine refused the connection, dropped it, or was silent for too long."""


class EngineResponse(asyncio.Protocol):
    status = 0
    headers: Headers = ()

    def __init__(self) -> None:
        self.http = h11.Connection(h11.CLIENT)
        self._arrived, self._closed = asyncio.Event(), asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = transport.get_extra_info("socket")

    def data_received(self, data: bytes) -> None:
        self.http.receive_data(data)
        self._arrived.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.http.receive_data(b"")
        self._arrived.set()
        self._closed.set()

    @property
    def is_stream(self) -> bool:
        return any(name == b"content-type" and b"event-stream" in value for name, value in self.headers)

    async def read_head(self) -> None:
        while not isinstance(event := self._next_event(), h11.Response):
            if event is h11.NEED_DATA:
                await self._more()
        self.status, self.headers = event.status_code, list(event.headers)

    async def pieces(self, gathering: bool = True) -> AsyncIterator[bytes]:
        while True:
            gathered, failure = [], None
            try:
                while isinstance(event := self._next_event(), h11.Data):
                    gathered.append(event.data)
            except EngineGone as gone:
                failure = gone
            if gathered:
                yield b"".join(gathered)
            if failure:
                raise failure
            if isinstance(event, h11.EndOfMessage):
                return
            if gathering and gathered and self.is_stream:
                await self._gather()
            await self._more()

    async def read(self) -> bytes:
        return b"".join([piece async for piece in self.pieces()])

    async def _gather(self) -> None:
        """Let tokens pile up in the socket, since each time that we wake, all of the engine's threads wait for one."""
        self._wake_at(_GATHER_BYTES)
        with suppress(TimeoutError):
            async with asyncio.timeout(_GATHER_SECONDS):
                await self._closed.wait()
        self._wake_at(1)

    def _wake_at(self, size: int) -> None:
        """The connection's end wakes us at any size. Windows has no such option."""
        if sys.platform != "win32" and not self._closed.is_set():
            with suppress(OSError):  # The engine has just reset the connection.
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, size)

    def _next_event(self) -> object:
        try:
            event = self.http.next_event()
        except h11.RemoteProtocolError as error:
            raise EngineGone from error
        if isinstance(event, h11.ConnectionClosed):
            raise EngineGone
        return event

    async def _more(self) -> None:
        await self._arrived.wait()
        self._arrived.clear()


@asynccontextmanager
async def ask_engine(
    engine: Endpoint, method: str, target: bytes, headers: Headers = (), body: bytes = b""
) -> AsyncIterator[EngineResponse]:
    """Send a request on a connection of its own, since closing that is what makes the engine stop writing."""
    address = urlsplit(engine.url)
    own = {"Host": address.netloc, "Connection": "close", "Content-Length": str(len(body)), **engine.headers}
    try:
        transport, reply = await asyncio.get_running_loop().create_connection(
            EngineResponse, address.hostname or "", address.port or 0
        )
    except OSError as error:
        raise EngineGone from error
    try:
        request = h11.Request(
            method=method, target=target, headers=[*headers, *((k.encode(), v.encode()) for k, v in own.items())]
        )
        transport.write(
            reply.http.send(request) + reply.http.send(h11.Data(data=body)) + reply.http.send(h11.EndOfMessage())
        )
        await reply.read_head()
        yield reply
    finally:
        transport.abort()


def json_headers(agent: str = OWN_CLIENT) -> Headers:
    return (b"User-Agent", agent.encode()), (b"Content-Type", b"application/json")


async def ask_json(
    engine: Endpoint, path: str, content: object = None, agent: str = OWN_CLIENT, seconds: float | None = None
) -> tuple[int, Any]:
    """POST `content`, or GET without any. Return the status and the reply's JSON, which is None if it is not JSON."""
    method, body = ("GET", b"") if content is None else ("POST", json.dumps(content).encode())
    headers = json_headers(agent)
    try:
        async with asyncio.timeout(seconds), ask_engine(engine, method, path.encode(), headers, body) as reply:
            return reply.status, _parsed(await reply.read())
    except TimeoutError as error:
        raise EngineGone from error


async def ask_object(engine: Endpoint, path: str) -> dict[str, Any]:
    """GET a JSON object. Return an empty one if that fails."""
    with suppress(EngineGone):
        status, reply = await ask_json(engine, path, seconds=5)
        if status == 200 and isinstance(reply, dict):
            return reply
    return {}


def health(engine: Endpoint) -> int | None:
    """Return the status of /health, which is 503 during the load and then 200, or None if nothing listens."""
    with suppress(EngineGone):
        return asyncio.run(ask_json(engine, "/health", seconds=1))[0]
    return None


def parse_event(block: bytes) -> Any:
    """Return the JSON in one server-sent event or in a whole reply, if there is any."""
    return _parsed(block[start:]) if (start := block.find(b"{")) >= 0 else None


def error_message(reply: Any) -> str:
    """Return the words of an error reply, or nothing. They may quote the request."""
    error = reply.get("error") if isinstance(reply, dict) else None
    return str((error.get("message") if isinstance(error, dict) else error) or "")


def _parsed(text: bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


async def first_to_end(work: Awaitable[Value], stop: Awaitable[object]) -> Value | None:
    """Return the result of `work`, or None if `stop` came first. Whichever is left is cancelled."""
    tasks = asyncio.ensure_future(work), asyncio.ensure_future(stop)
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:  # dropping our connection is what makes the engine stop writing
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return tasks[0].result() if tasks[0] in done else None
