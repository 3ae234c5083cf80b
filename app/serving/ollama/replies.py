"""Turns the replies of our other routes into Ollama's: JSON lines, one whole object, or an error."""

import json
import time
from dataclasses import dataclass
from datetime import UTC, datetime

from starlette.responses import Response
from starlette.types import Message, Send

from elbowroom.app.engine.http_client import error_message, parse_event
from elbowroom.app.serving.client_reply import CORS, json_response
from elbowroom.app.serving.embeddings import of_length_one
from elbowroom.app.serving.ollama.requests import ForChat, ForText
from elbowroom.app.session.tickets import Json
from elbowroom.app.store.schema import json_object

_LINES_HEADERS = [
    (name.lower().encode(), value.encode()) for name, value in {"Content-Type": "application/x-ndjson", **CORS}.items()
]
_BROKEN_OFF = "The engine stopped before it had answered."


def ollama_error(status: int, message: str, retry_after: str | None = None) -> Response:
    response = json_response({"error": message}, status)
    if retry_after:
        response.headers["Retry-After"] = retry_after
    return response


def as_ollama_error(response: Response) -> Response:
    """Reword an error of our other routes. Any other response is returned as it is."""
    if response.status_code < 400:
        return response
    message = error_message(parse_event(bytes(response.body)))
    return ollama_error(response.status_code, message, response.headers.get("Retry-After"))


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


class InnerReply:
    """Receives, as an ASGI `send`, what one of our other routes answers. Pings are dropped."""

    def __init__(self) -> None:
        self.error: Json | None = None
        self._status, self._is_stream = 200, False
        self._retry_after: str | None = None
        self._pending = bytearray()

    def take(self, message: Message) -> list[Json]:
        """Return the events that this message completes. A reply that is not a stream counts as one event."""
        if message["type"] == "http.response.start":
            headers = {name.lower(): value.decode("latin-1") for name, value in message["headers"]}
            self._status, self._retry_after = message["status"], headers.get(b"retry-after")
            self._is_stream = "event-stream" in headers.get(b"content-type", "")
            return []
        self._pending += message.get("body", b"")
        if self._is_stream:
            *blocks, self._pending = self._pending.split(b"\n\n")
            events = [event for block in blocks if isinstance(event := parse_event(bytes(block)), dict)]
        elif message.get("more_body"):
            return []
        else:
            events = [json_object(self._pending.decode(errors="replace")) or {"error": _BROKEN_OFF}]
        for at, event in enumerate(events):
            if "error" in event or self._status >= 400:
                self.error = self.error or (event["error"] if isinstance(event.get("error"), dict) else {})
                self.error |= {"message": self.error.get("message") or error_message(event) or _BROKEN_OFF}
                return events[:at]
        return events

    def failure(self) -> Response:
        """Return the error. One that came after a ping has its status in the event."""
        error = self.error or {"message": _BROKEN_OFF}
        status = next((each for each in (self._status, error.get("code")) if each in range(400, 600)), 502)
        # llama.cpp says 501 for what this model cannot do, and Ollama 400.
        return ollama_error(400 if status == 501 else status or 502, str(error["message"]), self._retry_after)


@dataclass
class _Call:
    id: str = ""
    name: str = ""
    arguments: str = ""


class TextReply:
    """Sends the answer to a chat or a prompt.

    Nothing is sent until the model has written something, so that a failure before that gets its own status.
    """

    def __init__(self, asked: ForText, send: Send) -> None:
        self._asked, self._send, self._started = asked, send, time.monotonic_ns()
        self.inner = InnerReply()
        self.has_begun = False
        self._text: list[str] = []
        self._thinking: list[str] = []
        self._logprobs: list[Json] = []
        self._calls: dict[int, _Call] = {}
        self._timings: Json = {}
        self._reason = ""

    @property
    def text(self) -> str:
        return "".join(self._text)

    async def take(self, message: Message) -> None:
        lines = [line for event in self.inner.take(message) if (line := self._read(event))]
        if lines and self._asked.stream:
            await self._write(lines)

    async def end(self, extra: Json) -> Response | None:
        """Return the whole answer, or send the last lines of a stream and return None."""
        if self.inner.error or not self._reason:
            return await self.fail(self.inner.failure())
        last, calls = {"done": True, "done_reason": self._reason, **extra, **self._figures()}, self._whole_calls()
        if not self._asked.stream:
            return json_response(self._line(self.text, "".join(self._thinking), self._logprobs, calls) | last)
        await self._write([*[self._line(calls=calls)] * bool(calls), self._line() | last], more=False)
        return None

    async def fail(self, failure: Response) -> Response | None:
        if not self.has_begun:
            return failure
        await self._write([json.loads(bytes(as_ollama_error(failure).body))], more=False)
        return None

    def without_text(self, reason: str) -> Response:
        return json_response(self._line() | {"done": True, "done_reason": reason})

    def _read(self, event: Json) -> Json | None:
        """Take in an event of the chat route or of a plain completion, and return its line if it has any words."""
        self._timings = event.get("timings") or self._timings
        if "choices" in event:
            choice: Json = next(iter(event["choices"]), {})
            said = choice.get("delta") or choice.get("message") or {}
            chances, reason = (choice.get("logprobs") or {}).get("content"), choice.get("finish_reason")
        else:
            said, chances = event, event.get("completion_probabilities")
            reason = event.get("stop") and (event.get("stop_type") or "stop")
        if reason:
            self._reason = "length" if reason in ("length", "limit") else "stop"
        for at, piece in enumerate(said.get("tool_calls") or ()):
            call, function = self._calls.setdefault(piece.get("index", at), _Call()), piece.get("function", {})
            call.id, call.name = piece.get("id") or call.id, function.get("name") or call.name
            call.arguments += function.get("arguments") or ""
        text, thinking = said.get("content") or "", said.get("reasoning_content") or ""
        logprobs = [_logprob(each, self._asked.top_logprobs) for each in chances or ()]
        self._text.append(text)
        self._thinking.append(thinking)
        self._logprobs += logprobs
        return self._line(text, thinking, logprobs) if text or thinking or logprobs else None

    def _whole_calls(self) -> list[Json]:
        """Leave out a call that the limit on tokens cut short, since its arguments are no object."""
        return [
            {"id": call.id, "function": {"index": index, "name": call.name, "arguments": arguments}}
            for index, call in enumerate(self._calls.values())
            if (arguments := json_object(call.arguments or ("{}" if self._reason == "stop" else ""))) is not None
        ]

    def _line(
        self, text: str = "", thinking: str = "", logprobs: list[Json] | None = None, calls: list[Json] | None = None
    ) -> Json:
        given = {key: value for key, value in (("thinking", thinking), ("tool_calls", calls)) if value}
        if isinstance(self._asked, ForChat):
            said: Json = {"message": {"role": "assistant", "content": text, **given}}
        else:
            said = {"response": text, **given}
        line = {"model": self._asked.model, "created_at": timestamp(time.time()), **said, "done": False}
        return line | ({"logprobs": logprobs} if logprobs else {})

    def _figures(self) -> Json:
        """Give the durations in nanoseconds. The load's is all the time in which the engine was not at work on this."""
        timings, total = self._timings, time.monotonic_ns() - self._started
        reading, writing = (round((timings.get(name) or 0) * 1e6) for name in ("prompt_ms", "predicted_ms"))
        return {
            "total_duration": total,
            "load_duration": max(total - reading - writing, 0),
            "prompt_eval_count": max(timings.get("cache_n", 0), 0) + timings.get("prompt_n", 0),
            "prompt_eval_duration": reading,
            "eval_count": timings.get("predicted_n", 0),
            "eval_duration": writing,
        }

    async def _write(self, lines: list[Json], more: bool = True) -> None:
        if not self.has_begun:
            self.has_begun = True
            await self._send({"type": "http.response.start", "status": 200, "headers": _LINES_HEADERS})
        body = "".join(f"{json.dumps(line, separators=(',', ':'))}\n" for line in lines).encode()
        await self._send({"type": "http.response.body", "body": body, "more_body": more})


def _logprob(chance: Json, rivals: int) -> Json:
    entry = {key: chance[key] for key in ("token", "logprob", "bytes") if key in chance}
    top = [_logprob(each, 0) for each in chance.get("top_logprobs", [])[:rivals]]
    return entry | ({"top_logprobs": top} if top else {})


def shortened(vector: list[float], dimensions: int) -> list[float]:
    """Keep the first dimensions of a vector of length one, and make it that long again."""
    return of_length_one(vector[:dimensions]) if 0 < dimensions < len(vector) else vector
