"""Checks each request's key and size, and sends it to our own routes or on to the engine."""

import asyncio
import gzip
import secrets
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from io import BufferedIOBase, BytesIO

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from elbowroom.app.common.text import one_line
from elbowroom.app.common.units import MIB, size_text
from elbowroom.app.engine.http_client import first_to_end
from elbowroom.app.history.request_log import ServedRequest, client_name
from elbowroom.app.serving.client_reply import (
    CORS,
    ClientReply,
    error_response,
    json_response,
    model_not_found,
    off_thread,
    refusal,
    unexpected,
)
from elbowroom.app.serving.client_request import Api, RequestOptions, read_client_request
from elbowroom.app.serving.control_routes import CONTROL, ControlRoutes
from elbowroom.app.serving.ollama.keyless import guarded, is_compatible_route, preflight, why_forbidden
from elbowroom.app.serving.ollama.replies import as_ollama_error
from elbowroom.app.serving.ollama.routes import OllamaRoutes, is_ollama_route, refused_at_once
from elbowroom.app.serving.relay import Relay
from elbowroom.app.serving.router_routes import RouterRoutes, needs_model
from elbowroom.app.serving.routing import Routing
from elbowroom.app.session.tickets import Dispatcher, GatewayControls, Ticket, UnknownModel

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

LARGEST_BODY = 64 * MIB  # a million tokens of text are about 4 MiB, and a photograph about 7
# Parsed, a small value takes twenty times its bytes. Each needs a comma or a bracket, which are quick to count.
MOST_SEPARATORS = 4_000_000
MOST_OPEN_REQUESTS = 512
_MOST_BYTES_HELD = 4 * LARGEST_BODY
_HEALTH = ("/health", "/v1/health")
_KINDS = {401: "authentication_error", 413: "request_too_large", 429: "rate_limit_error"}
_NOT_PACKED = ("", "identity", "utf-8", "utf8")  # Some clients put the character set there, and llama.cpp bears it.
_UNPACKERS: dict[str, Callable[[BytesIO], BufferedIOBase]] = {"gzip": gzip.open, "x-gzip": gzip.open, "zstd": zstd.open}


class _Refused(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.response = error_response(status, message, _KINDS.get(status, "invalid_request_error"))
        if status == 429:
            self.response.headers["Retry-After"] = "5"


def _answer_without_key(request: Request) -> Response | None:
    if reason := why_forbidden(request):
        return error_response(403, reason, "permission_error")
    if request.scope["path"].startswith(CONTROL):  # These would be let past the limit on open requests.
        return error_response(404, "There is no such route at Ollama's port.", "not_found_error")
    return preflight(request) if request.method == "OPTIONS" else None


class Proxy:
    """Handles every request to the address and to Ollama's port, as an ASGI application."""

    def __init__(
        self, key: str, dispatcher: Dispatcher, controls: GatewayControls, keyless: tuple[str, int] | None = None
    ) -> None:
        """A request that arrives at the local address `keyless` needs no key, and gets only what Ollama offers."""
        self._key, self._dispatcher, self._controls, self._keyless = key, dispatcher, controls, keyless
        self._ollama = OllamaRoutes(dispatcher, controls, self._route)
        self._router, self._control = RouterRoutes(dispatcher, controls), ControlRoutes(controls)
        self._routing = Routing(dispatcher, controls)
        self._open: dict[object, int] = {}  # This holds the size of each open request's body.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, token = Request(scope, receive), object()
        if is_keyless := self._keyless is not None and scope.get("server") == self._keyless:
            send = guarded(request, send)
        try:
            with suppress(ClientDisconnect):
                answer = _answer_without_key(request) if is_keyless else self._answer_at_once(request)
                if not answer and is_ollama_route(request):
                    answer = refused_at_once(request)
                if not answer:
                    body = await self._read_body(request, token)
                    answer = await first_to_end(self._answer(request, body, send, is_keyless), receive())
        except _Refused as refused:
            answer, client = refused.response, client_name(request.headers.get("user-agent", ""))
            self._controls.requests.add(
                ServedRequest(client, "", one_line(scope["path"][:200], 80), None, str(refused))
            )
        except UnknownModel as unknown:
            answer = model_not_found(unknown, request)
        except Exception as error:
            answer = unexpected(error)
        finally:
            self._open.pop(token, None)
        if answer:
            await (as_ollama_error(answer) if is_ollama_route(request) else answer)(scope, receive, send)

    async def _answer(self, request: Request, body: bytes, send: Send, is_keyless: bool) -> Response | None:
        if is_ollama_route(request):
            return await self._ollama.answer(request, body, send)
        if is_keyless and not is_compatible_route(request):
            return await self._ollama.answer_as_openai(request)
        return await self._route(request, body, send)

    def _answer_at_once(self, request: Request) -> Response | None:
        if request.method == "OPTIONS":  # a browser asks first, without the key
            return Response(status_code=204, headers=CORS)
        if request.scope["path"] in _HEALTH:
            cause = self._dispatcher.unavailable()
            # /health needs no key, so it must not give the cause of a failure, which can name files.
            return refusal(cause, plain=not cause.retry_after) if cause else json_response({"status": "ok"})
        if not self._has_key(request):
            raise _Refused(401, "The API key is missing or wrong.")
        return None

    def _has_key(self, request: Request) -> bool:
        offered = (request.headers.get("authorization", "").partition(" ")[2], request.headers.get("x-api-key", ""))
        return any(secrets.compare_digest(each.strip().encode("latin-1"), self._key.encode()) for each in offered)

    async def _read_body(self, request: Request, token: object) -> bytes:
        is_control = request.scope["path"].startswith(CONTROL)  # Pause must get through a flood
        if len(self._open) >= MOST_OPEN_REQUESTS and not is_control:
            raise _Refused(429, f"{MOST_OPEN_REQUESTS} requests are open already. Send fewer at a time.")
        pieces, size, declared = [], 0, int(request.headers.get("content-length", 0))
        self._hold(token, declared)
        async for piece in request.stream():
            pieces.append(piece)
            if (size := size + len(piece)) > declared:
                self._hold(token, size)
        body = b"".join(pieces)
        if body and (encoding := request.headers.get("content-encoding", "").strip().lower()) not in _NOT_PACKED:
            body = await self._unpacked(body, encoding, token)
        if len(body) > MOST_SEPARATORS and sum(map(body.count, b",[{")) > MOST_SEPARATORS:
            raise _Refused(
                413, f"The request has more than {MOST_SEPARATORS:,} commas and brackets. Send less at once."
            )
        return body

    async def _unpacked(self, body: bytes, encoding: str, token: object) -> bytes:
        """Unpack a body in pieces, each of which counts against the limits, since a small one can hold gigabytes."""
        if encoding not in _UNPACKERS:
            raise _Refused(415, "The request's Content-Encoding is not supported. Use gzip, zstd or none.")
        pieces, size = [], 0
        try:
            with _UNPACKERS[encoding](BytesIO(body)) as file:
                while piece := file.read(MIB):
                    pieces.append(piece)
                    self._hold(token, size := size + len(piece))
                    await asyncio.sleep(0)  # Other clients' answers go on meanwhile.
        except (OSError, EOFError, zlib.error, zstd.ZstdError):
            raise _Refused(400, f"The request is not valid {encoding}. Check its Content-Encoding.") from None
        return b"".join(pieces)

    def _hold(self, token: object, size: int) -> None:
        if size > LARGEST_BODY:
            raise _Refused(
                413, f"The request is larger than {size_text(LARGEST_BODY)}. Send less text, or smaller images."
            )
        self._open[token] = size
        if size > MIB and sum(self._open.values()) > _MOST_BYTES_HELD:
            raise _Refused(429, f"The open requests hold {size_text(_MOST_BYTES_HELD)} already. Send fewer at a time.")

    async def _route(
        self, request: Request, body: bytes, send: Send, options: RequestOptions | None = None
    ) -> Response | None:
        """Return the answer, or None once it has been sent."""
        path = request.scope["path"]
        reply = ClientReply(send, Api.of(path))
        if path.startswith(CONTROL):
            return await self._control.answer(request, body)
        looked_at = None if needs_model(request) else request.query_params.get("model")
        named = await off_thread(lambda: self._controls.named_by(looked_at)) if looked_at else None
        if answer := await self._router.answer(request, body, reply, named):
            return answer
        asked = read_client_request(path, body)
        if needs_model(request):
            return await self._routing.answer(request, asked, reply, options or RequestOptions())
        look = Ticket(uses_model=False, model=named, named=named is not None)
        await Relay(request, replace(asked, generates=False, role=None), reply, self._dispatcher).run(look)
        return None
