"""Sends a client its reply: the engine's own, signs of life while it waits, or an error in its API's form."""

import asyncio
import json
import time
from collections.abc import Callable
from typing import TypeVar

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Send

from elbowroom.app.common.errors import log_unexpected
from elbowroom.app.common.jobs import in_background
from elbowroom.app.common.text import printable
from elbowroom.app.engine.http_client import EngineResponse, Headers, parse_event
from elbowroom.app.serving.client_request import Api
from elbowroom.app.session.tickets import Json, Unavailable, UnknownModel

Value = TypeVar("Value")

CORS = {
    "Access-Control-Allow-Origin": "*",
    "Access-Control-Allow-Headers": "*, Authorization",
    "Access-Control-Allow-Methods": "*",
}
# A failure that comes within this many seconds, before the first ping, still gets its own HTTP status.
PING_INTERVAL = 5.0
PING = b":\n\n"
_NOT_PASSED_BACK = {"content-length", "connection", "keep-alive", "transfer-encoding", "server", "date"}
_STREAM_HEADERS = [
    (name.encode(), value.encode()) for name, value in {"Content-Type": "text/event-stream", **CORS}.items()
]


async def off_thread(call: Callable[[], Value]) -> Value:
    """Run `call` on a daemon thread. asyncio's own threads are waited for when the gateway closes, and a scan of a
    sleeping disk can take long.
    """
    return await asyncio.shield(asyncio.wrap_future(in_background(call, "gateway-call")))


class ClientReply:
    def __init__(self, send: Send, api: Api) -> None:
        self._send, self._api = send, api
        self._last_sent = time.monotonic()
        self._opened = self._ended = False
        self._is_stream = False
        self.has_content = False  # Until content has been sent, another engine can still answer instead.

    async def keep_alive(self) -> None:
        """Ping a silent stream until this is cancelled, since clients give up on one that is silent for minutes."""
        while not self._ended and (self._is_stream or not self._opened):
            if (due := self._last_sent + PING_INTERVAL - time.monotonic()) > 0:
                await asyncio.sleep(due)
            else:
                await self.send_event(PING)

    async def send_event(self, event: bytes) -> None:
        """Send an event of our own, opening the stream if need be."""
        await self._open(200, _STREAM_HEADERS, is_stream=True)
        await self._write(event)

    async def forward(self, reply: EngineResponse, chunk: bytes) -> None:
        if self._is_stream and not reply.is_stream:  # a refusal that came after our first ping
            refused = parse_event(chunk)
            error = refused.get("error") if isinstance(refused, dict) else None
            chunk = self._error_event(
                error if isinstance(error, dict) else error_body(reply.status, "It failed.", "server_error")
            )
        elif reply.is_stream and not chunk.strip(b":\n"):  # the engine's own ping
            return
        await self._open_like(reply)
        self.has_content = True
        await self._write(chunk)

    async def end(self, reply: EngineResponse) -> None:
        await self._open_like(reply)
        await self._write(b"", more=False)

    async def fail(self, failure: JSONResponse) -> None:
        if self._opened:
            await self._write(self._error_event(json.loads(bytes(failure.body))["error"]), more=False)
        else:
            await self._open(failure.status_code, failure.raw_headers, is_stream=False)
            await self._write(bytes(failure.body), more=False)

    def _error_event(self, error: Json) -> bytes:
        """Word an error as this API's own event.

        A client skips an event that it does not know, and would take half an answer for a whole one.
        """
        name, content = "", Json(error=error)
        if self._api is Api.MESSAGES:
            name = "error"
        elif self._api is Api.RESPONSES:
            name = "response.failed"
            failure = {"code": "server_error", "message": error.get("message")}
            content["response"] = {"id": "", "object": "response", "status": "failed", "output": [], "error": failure}
        return (f"event: {name}\n" * bool(name)).encode() + data_event(content | ({"type": name} if name else {}))

    async def _open_like(self, reply: EngineResponse) -> None:
        passed = [pair for pair in reply.headers if pair[0].decode() not in _NOT_PASSED_BACK]
        await self._open(reply.status, passed, reply.is_stream)

    async def _open(self, status: int, headers: Headers, is_stream: bool) -> None:
        if not self._opened:
            self._opened, self._is_stream = True, is_stream
            await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def _write(self, chunk: bytes, more: bool = True) -> None:
        self._last_sent, self._ended = time.monotonic(), not more
        await self._send({"type": "http.response.body", "body": chunk, "more_body": more})


def data_event(content: Json) -> bytes:
    return b"data: %b\n\n" % json.dumps(content).encode()


def error_body(status: int, message: str, kind: str) -> Json:
    return {"code": status, "message": printable(message), "type": kind}


def error_response(status: int, message: str, kind: str) -> JSONResponse:
    return JSONResponse({"error": error_body(status, message, kind)}, status, CORS)


def json_response(content: object, status: int = 200) -> Response:
    """Reply with JSON in ASCII, since a file's name need not be valid Unicode."""
    return Response(json.dumps(content), status, CORS, "application/json")


def refusal(cause: Unavailable, plain: bool = False) -> JSONResponse:
    response = error_response(503, "No model is ready." if plain else str(cause), "unavailable_error")
    if cause.retry_after:
        response.headers["Retry-After"] = str(cause.retry_after)
    return response


def bad_request(message: str, api: Api, kind: str = "invalid_request_error") -> JSONResponse:
    form = {"type": "error"} if api is Api.MESSAGES else {}
    return JSONResponse({**form, "error": error_body(400, message, kind)}, 400, CORS)


def model_not_found(unknown: UnknownModel, request: Request) -> JSONResponse:
    path, error = request.scope["path"], error_body(404, str(unknown), "not_found_error")
    if Api.of(path) is Api.MESSAGES or "anthropic-version" in request.headers:
        return JSONResponse({"type": "error", "error": error}, 404, CORS)
    # The routes under /models keep llama.cpp's form of the error.
    if request.method == "POST" and not path.startswith(("/models", "/v1/models")):
        error |= {"type": "invalid_request_error", "param": "model", "code": "model_not_found"}
    return JSONResponse({"error": error}, 404, CORS)


def unexpected(error: Exception) -> JSONResponse:
    log_unexpected(error, private=True)
    what = f"Elbowroom met an unexpected error ({type(error).__name__}). Its crash.log has the details."
    return error_response(500, what, "server_error")
