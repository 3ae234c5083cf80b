"""Passes one request on to the engine, and its reply back."""

import asyncio
import re
from dataclasses import replace

from starlette.requests import Request
from starlette.responses import JSONResponse

from elbowroom.app.common.text import one_line
from elbowroom.app.engine.http_client import EngineResponse, ask_engine, error_message, parse_event
from elbowroom.app.engine.loopback import Endpoint
from elbowroom.app.engine.reading import Reading
from elbowroom.app.serving.client_reply import ClientReply, bad_request, error_response, refusal, unexpected
from elbowroom.app.serving.client_request import Api, ClientRequest, encoded
from elbowroom.app.serving.effort import with_another_effort
from elbowroom.app.serving.embeddings import truncated, with_dimensions
from elbowroom.app.serving.meter import EngineTotals, Meter, follow_slot, read_totals
from elbowroom.app.serving.tool_translation import CallTranslator
from elbowroom.app.session.retrying import Break, until_answered
from elbowroom.app.session.tickets import INTERRUPTED, Dispatcher, Ending, Ticket, Unavailable, WrongModel

_NOT_PASSED = {"host", "authorization", "x-api-key", "content-length", "connection", "transfer-encoding", "expect"}
_NOT_PASSED |= {"content-encoding", "accept-encoding"}  # The body is unpacked, and the meter must read the reply.
# With this header, llama.cpp writes on after a hang-up, while we would think it idle.
_NOT_PASSED |= {"x-conversation-id"}
_LAST_EVENTS = (b"event: message_stop", b"event: response.completed")
_TOO_LONG = re.compile(r"(?:input|request) \((\d+) tokens\) (is too large|is larger than|exceeds)")
_MOST_CUTS = 8
# These refusals of the engine's tell the client to start it with a flag or a file, which a client cannot do.
_ABOUT_FLAGS = {
    r"file:// URLs are not allowed": "A request may not name a file. Send the image as a data: URL.",
    r"(audio|video) input is not supported": "This model's projector cannot take sound or video. Name one that can.",
    r"image input is not supported|multimodal rerank|This server does not support image": (
        "This model cannot take an image here. Send only text, or name a model that can see."
    ),
}


class Relay:
    """Implements Asker for another program's request."""

    def __init__(self, request: Request, asked: ClientRequest, reply: ClientReply, dispatcher: Dispatcher) -> None:
        self._request, self._asked, self._reply, self._dispatcher = request, asked, reply, dispatcher
        self._agent = request.headers.get("user-agent", "")
        self._ticket = Ticket()  # of the attempt
        self._meter: Meter | None = None
        self._ended: EngineResponse | None = None
        self._too_many = 0  # The engine has found an input of this many tokens too long for it.
        self._refused_efforts: list[str] = []
        self._was_dropped = self._was_stopped = False
        self.reading: Reading | None = None  # its last
        self.failure = ""

    async def run(self, ticket: Ticket) -> None:
        text = b"%b\n%b" % (self._request.scope["path"].encode(errors="replace"), self._asked.body)
        pings = asyncio.ensure_future(self._reply.keep_alive()) if self._asked.streams else None
        try:
            if failure := await self._failure_of_attempts(replace(ticket, text=text)):
                self.failure = error_message(parse_event(bytes(failure.body)))
                if self._meter and not self._meter.failed:
                    self._meter.fail("stopped" if self._was_stopped else failure.status_code)
                await self._reply.fail(failure)
        finally:
            if pings:
                pings.cancel()
            self._finish_meter()

    async def _failure_of_attempts(self, ticket: Ticket) -> JSONResponse | None:
        try:
            broken = await self._in_a_context_that_fits(ticket)
            if not broken and self._too_many:
                return self._too_long()
        except Unavailable as cause:
            return _engine_gone(f" {cause}") if self._was_dropped else refusal(cause)
        except WrongModel as wrong:
            return bad_request(str(wrong), self._asked.api)
        except Exception as error:
            return unexpected(error)
        if not broken:
            assert self._ended
            await self._reply.end(self._ended)
            return None
        return error_response(503, str(broken.reason), INTERRUPTED) if broken.reason else _engine_gone()

    async def _in_a_context_that_fits(self, ticket: Ticket) -> Break | None:
        """Have the request answered, with a longer context if it needs one and may have it."""
        needed = self._asked.likely_tokens
        while True:
            if needed:  # Each longer context costs a load, so it gets more than this request needs.
                least = min(1 << (needed - 1).bit_length(), self._asked.longest_context)
                ticket = replace(ticket, least_context=least, named=ticket.model is not None)
            try:
                broken = await until_answered(self._dispatcher, ticket, self)
            except Unavailable:
                if not needed or self._asked.only_reads:
                    raise
                # The longer context may not fit in memory. The present one then answers, or refuses the prompt.
                self._asked = replace(self._asked, longest_context=0)
                ticket, needed = replace(ticket, least_context=0), 0
                continue
            if broken or not self._too_many or not self._could_grow():
                return broken
            needed = self._too_many + self._asked.answer_tokens

    def _could_grow(self) -> bool:
        needed = self._too_many + self._asked.generates  # An answer needs a place too.
        return self._ticket.least_context < needed <= self._asked.longest_context

    def _too_long(self) -> JSONResponse:
        name, limit = one_line(model.id, 80) if (model := self._ticket.model) else "", self._asked.longest_context
        why = f"{name} takes at most {limit}" if self._too_many > limit else f"the settings of {name} allow fewer"
        what = f"An input has {self._too_many} tokens, and {why}. Split it, or shorten it."
        return bad_request(what, self._asked.api, "exceed_context_size_error")

    @property
    def was_refused(self) -> bool:
        return self._meter is not None and self._meter.failed

    async def attempt(self, engine: Endpoint, ticket: Ticket) -> Ending:
        self._ticket, self._too_many, limit = ticket, 0, self._asked.longest_context
        if self._asked.truncates and ticket.model and limit < ticket.model.context:  # The engine would take more.
            await self._cut_inputs(engine)
        reply, cuts = await self._pass_on(engine), _MOST_CUTS if self._asked.truncates else 0
        while self._too_many > limit and (cuts := cuts - 1) >= 0:
            await self._cut_inputs(engine)
            reply = await self._pass_on(engine)
        ending = Ending.REFUSED if (reply.status >= 400 and not self._too_many) or self.was_refused else Ending.ANSWERED
        # This comes first, since a client acts on the end of its reply at once.
        self._finish_meter("" if not self._too_many else "outgrown" if self._could_grow() else "too long")
        self._ended = reply
        return ending

    async def _cut_inputs(self, engine: Endpoint) -> None:
        content = await truncated(engine, parse_event(self._asked.body), self._asked.longest_context, self._too_many)
        self._asked = replace(self._asked, body=encoded(content))

    def after(self, broken: Break, ticket: Ticket) -> Ticket | None:
        """Send the request again only if the client has received none of it, since half an answer cannot be
        taken back.
        """
        self._was_dropped, self._was_stopped = not broken.reason, broken.was_stopped
        if broken.reason:
            self._finish_meter("recalled")
        return None if self._reply.has_content else ticket

    async def _pass_on(self, engine: Endpoint) -> EngineResponse:
        asked, self._too_many = self._asked, 0
        if not (asked.generates or asked.only_reads) or not self._ticket.uses_model:
            return await self._exchange(engine, None)
        meter = self._meter = self._meter or Meter(asked, self._agent, self._report)
        if meter.has_timings or asked.only_reads:
            return await self._exchange(engine, meter)
        polling = asyncio.ensure_future(
            follow_slot(engine, lambda: self._is_alone() and not meter.has_timings, meter.take_slot)
        )
        try:
            untimed = asked.api in (Api.MESSAGES, Api.RESPONSES) and self._is_alone()
            return await self._exchange(engine, meter, await read_totals(engine) if untimed else None)
        finally:
            polling.cancel()

    def _is_alone(self) -> bool:
        return self._dispatcher.is_alone(self._ticket)

    def _report(self, reading: Reading) -> None:
        self.reading = reading
        self._dispatcher.report(self._ticket, reading)

    async def _exchange(
        self, engine: Endpoint, meter: Meter | None, totals: EngineTotals | None = None
    ) -> EngineResponse:
        request, asked = self._request, self._asked
        headers = [(name, value) for name, value in request.headers.raw if name.decode() not in _NOT_PASSED]
        query = request.scope["query_string"]
        target = request.scope["raw_path"] + (b"?" + query if query else b"")
        calls = CallTranslator(tools) if meter and (tools := asked.translated_tools) else None
        async with ask_engine(engine, request.method, target, headers, asked.body) as reply:
            if reply.status >= 400 and not reply.is_stream:
                if self._changes_effort(body := await reply.read()):
                    return await self._exchange(engine, meter, totals)
                await self._take_refusal(reply, body, meter)
                return reply
            async for chunk in meter.watch(reply) if meter else reply.pieces():
                # The totals are read before the last piece is sent, after which the client may hang up.
                is_last = not reply.is_stream or any(name in chunk for name in _LAST_EVENTS)
                if meter and totals and is_last and not meter.has_timings and (now := await read_totals(engine)):
                    meter.take_totals(now.since(totals))
                if calls:
                    chunk = calls.events(chunk) if reply.is_stream else calls.whole_reply(chunk)
                elif asked.dimensions:
                    chunk = with_dimensions(chunk, asked.dimensions)
                await self._reply.forward(reply, chunk)
        return reply

    def _changes_effort(self, refusal: bytes) -> bool:
        """Change the request's reasoning effort, if that is what the model's template has refused."""
        if changed := with_another_effort(self._asked.body, error_message(parse_event(refusal)), self._refused_efforts):
            self._asked = replace(self._asked, body=changed[0])
            self._refused_efforts.append(changed[1])
        return changed is not None

    async def _take_refusal(self, reply: EngineResponse, body: bytes, meter: Meter | None) -> None:
        """Pass the engine's refusal on, unless it is of an input's length and we can do better."""
        if found := _TOO_LONG.match(said := error_message(parse_event(body))):
            self._too_many = int(found[1])
            if self._asked.only_reads or self._could_grow():
                return
            self._too_many = 0
        if reworded := next((ours for theirs, ours in _ABOUT_FLAGS.items() if re.match(theirs, said)), None):
            reply.status, body = 400, bytes(bad_request(reworded, self._asked.api).body)
        if meter:
            meter.take(body)
        await self._reply.forward(reply, body)

    def _finish_meter(self, failure: str = "") -> None:
        if meter := self._meter:
            self._meter = None
            if failure:
                meter.fail(failure)
            meter.finish()


def _engine_gone(cause: str = "") -> JSONResponse:
    return error_response(502, f"The engine stopped before it had answered.{cause}", "server_error")
