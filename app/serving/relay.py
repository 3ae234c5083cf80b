"""Passes one request on to the engine, and its reply back."""

import asyncio
from dataclasses import replace

from starlette.requests import Request
from starlette.responses import JSONResponse

from elbowroom.app.engine.http_client import EngineResponse, ask_engine
from elbowroom.app.engine.loopback import Endpoint
from elbowroom.app.serving.client_reply import ClientReply, error_response, refusal, unexpected
from elbowroom.app.serving.client_request import Api, ClientRequest
from elbowroom.app.serving.meter import EngineTotals, Meter, follow_slot, read_totals
from elbowroom.app.serving.router_routes import needs_model
from elbowroom.app.serving.tool_translation import CallTranslator
from elbowroom.app.session.retrying import Break, until_answered
from elbowroom.app.session.tickets import INTERRUPTED, Dispatcher, Ending, ServedModel, Ticket, Unavailable

_NOT_PASSED = {"host", "authorization", "x-api-key", "content-length", "connection", "transfer-encoding", "expect"}
_NOT_PASSED |= {"accept-encoding"}  # the meter must be able to read the reply
# With this header, llama.cpp writes on after a hang-up, while we would think it idle.
_NOT_PASSED |= {"x-conversation-id"}
_LAST_EVENTS = (b"event: message_stop", b"event: response.completed")


class Relay:
    """Implements Asker for another program's request."""

    def __init__(self, request: Request, asked: ClientRequest, reply: ClientReply, dispatcher: Dispatcher) -> None:
        self._request, self._asked, self._reply, self._dispatcher = request, asked, reply, dispatcher
        self._agent = request.headers.get("user-agent", "")
        self._ticket = Ticket(
            uses_model=needs_model(request),
            text=b"%b\n%b" % (request.scope["path"].encode(errors="replace"), asked.body),
        )
        self._meter: Meter | None = None
        self._ended: EngineResponse | None = None
        self._was_dropped = self._was_stopped = False

    async def run(self, model: ServedModel | None, named: bool) -> None:
        self._ticket = replace(self._ticket, model=model, named=named)
        pings = asyncio.ensure_future(self._reply.keep_alive()) if self._asked.streams else None
        try:
            if failure := await self._failure_of_attempts():
                if self._meter and not self._meter.failed:
                    self._meter.fail("stopped" if self._was_stopped else failure.status_code)
                await self._reply.fail(failure)
        finally:
            if pings:
                pings.cancel()
            self._finish_meter()

    async def _failure_of_attempts(self) -> JSONResponse | None:
        if self._asked.mistake:
            return error_response(400, self._asked.mistake, "invalid_request_error")
        try:
            broken = await until_answered(self._dispatcher, self._ticket, self)
        except Unavailable as cause:
            return _engine_gone(f" {cause}") if self._was_dropped else refusal(cause)
        except Exception as error:
            return unexpected(error)
        if not broken:
            assert self._ended
            await self._reply.end(self._ended)
            return None
        return error_response(503, str(broken.reason), INTERRUPTED) if broken.reason else _engine_gone()

    @property
    def was_refused(self) -> bool:
        return self._meter is not None and self._meter.failed

    async def attempt(self, engine: Endpoint, ticket: Ticket) -> Ending:
        reply = await self._pass_on(engine)
        ending = Ending.REFUSED if reply.status >= 400 or self.was_refused else Ending.ANSWERED
        self._finish_meter()  # This comes first, since a client acts on the end of its reply at once.
        self._ended = reply
        return ending

    def after(self, broken: Break, ticket: Ticket) -> Ticket | None:
        """Send the request again only if the client has received none of it, since half an answer cannot be
        taken back.
        """
        self._was_dropped, self._was_stopped = not broken.reason, broken.was_stopped
        if broken.reason:
            self._finish_meter("recalled")
        return None if self._reply.has_content else ticket

    async def _pass_on(self, engine: Endpoint) -> EngineResponse:
        if not self._asked.generates or not self._ticket.uses_model:
            return await self._exchange(engine, None)
        meter = self._meter = self._meter or Meter(self._asked, self._agent, self._dispatcher.report)
        if meter.has_timings:
            return await self._exchange(engine, meter)
        polling = asyncio.ensure_future(
            follow_slot(engine, lambda: self._dispatcher.is_alone() and not meter.has_timings, meter.take_slot)
        )
        try:
            untimed = self._asked.api in (Api.MESSAGES, Api.RESPONSES) and self._dispatcher.is_alone()
            return await self._exchange(engine, meter, await read_totals(engine) if untimed else None)
        finally:
            polling.cancel()

    async def _exchange(
        self, engine: Endpoint, meter: Meter | None, totals: EngineTotals | None = None
    ) -> EngineResponse:
        request = self._request
        headers = [(name, value) for name, value in request.headers.raw if name.decode() not in _NOT_PASSED]
        query = request.scope["query_string"]
        target = request.scope["raw_path"] + (b"?" + query if query else b"")
        calls = CallTranslator(tools) if meter and (tools := self._asked.translated_tools) else None
        async with ask_engine(engine, request.method, target, headers, self._asked.body) as reply:
            async for chunk in meter.watch(reply) if meter else reply.pieces():
                # The totals are read before the last piece is sent, after which the client may hang up.
                is_last = not reply.is_stream or any(name in chunk for name in _LAST_EVENTS)
                if meter and totals and is_last and not meter.has_timings and (now := await read_totals(engine)):
                    meter.take_totals(now.since(totals))
                if calls:
                    chunk = calls.events(chunk) if reply.is_stream else calls.whole_reply(chunk)
                await self._reply.forward(reply, chunk)
        return reply

    def _finish_meter(self, failure: str = "") -> None:
        if meter := self._meter:
            self._meter = None
            if failure:
                meter.fail(failure)
            meter.finish()


def _engine_gone(cause: str = "") -> JSONResponse:
    return error_response(502, f"The engine stopped before it had answered.{cause}", "server_error")
