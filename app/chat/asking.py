"""Asks the running model, through the gateway like any other program."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.text import one_line
from elbowroom.app.engine.http_client import (
    EngineGone,
    ask_engine,
    error_message,
    json_headers,
    parse_event,
)
from elbowroom.app.engine.loopback import Endpoint
from elbowroom.app.engine.reading import Phase, Reading
from elbowroom.app.session.status import State, Status
from elbowroom.app.session.supervisor import Supervisor
from elbowroom.app.session.tickets import INTERRUPTED, ServedModel


@dataclass(frozen=True)
class Message:
    role: str  # system, user or assistant
    content: str
    images: tuple[str, ...] = ()  # data: addresses
    reasoning: str = ""

    def as_sent(self) -> dict[str, Any]:
        # A command line in another encoding leaves lone surrogates, which are not valid JSON.
        text = self.content.encode(errors="replace").decode()
        parts = [{"type": "image_url", "image_url": {"url": image}} for image in self.images]
        sent = {"role": self.role, "content": [*parts, {"type": "text", "text": text}] if parts else text}
        return sent | ({"reasoning_content": self.reasoning} if self.reasoning else {})


@dataclass(frozen=True)
class Piece:
    text: str
    is_reasoning: bool


RESTART = Piece("", False)  # the pieces that follow are a new answer
ON_THE_WAY = (State.PREPARING, State.LOADING, State.STOPPING)
_FAILURE_IS_KNOWN = 5.0  # seconds within which the supervisor knows that its engine has failed


@dataclass(frozen=True)
class Answer:
    reading: Reading
    text: str = ""
    reasoning: str = ""
    cut_off: bool = False  # by the token limit or the end of the context
    earlier_tokens: int = 0  # written before it made way for another program

    @property
    def tokens(self) -> int:
        return self.earlier_tokens + self.reading.written_tokens


class EngineLost(Problem):
    """The supervisor knows why."""

    def __init__(self, what: str = "The engine stopped before it had answered.") -> None:
        super().__init__(what, "Try again, or start the model again.")


class Interrupted(EngineLost):
    """The GPU was given to another program in mid-answer."""


class ModelStopped(Problem):
    """By the user, so it is no failure."""

    def __init__(self) -> None:
        super().__init__("The model was stopped before it had answered.", "Start it again.")


class ContextFull(Problem):
    def __init__(self, tokens: int, room: int) -> None:
        super().__init__(
            f"The conversation has {tokens:,} tokens, and the context holds {room:,}.",
            "Shorten it or start a new one, or run the model with a larger context.",
        )
        self.tokens, self.room = tokens, room


def ask_through_restarts(
    supervisor: Supervisor,
    messages: Sequence[Message],
    on_piece: Callable[[Piece], None],
    job: Job,
    limit: int | None = None,
    fields: Mapping[str, object] | None = None,
    model: ServedModel | None = None,
) -> Answer:
    """An answer that made way for another program carries on from where it was.

    Where a recovery or a fix replaces the engine, the question is sent again, and RESTART comes between.
    """
    said: list[Piece] = []

    def take(piece: Piece) -> None:
        said.append(piece)
        on_piece(piece)

    has_asked = False
    while True:
        status = supervisor.wait_until(lambda now: now.state not in ON_THE_WAY and not (said and now.holds), job)
        # Asking again would load by name a model that has just failed, or that the user has stopped.
        if not status.endpoint or (has_asked and status.state in (State.STOPPED, State.FAILED)):
            raise status.problem or (status.unavailable() if status.holds else ModelStopped)
        begun, count, has_asked = _joined(said), len(said), True
        try:
            sent = [*messages, begun] if count else messages
            named = {**(fields or {}), **_naming(model, status)}
            answer = ask(status.endpoint, sent, take, job, limit and max(limit - count, 1), named)
        except Interrupted:
            continue
        except EngineLost as lost:
            now = supervisor.wait_until(partial(_has_moved_on, status), job, _FAILURE_IS_KNOWN)
            if now.state is State.FAILED or not (count or _has_moved_on(status, now)):
                raise now.problem or lost from None
            if now.state in (State.STOPPING, State.STOPPED, State.PAUSED):
                raise now.unavailable() if now.holds else ModelStopped from None
        except Problem:
            if not count:  # or else this engine cannot go on from half an answer
                raise
        else:
            whole = _joined(said)
            return replace(answer, text=whole.content, reasoning=whole.reasoning, earlier_tokens=count)
        said.clear()
        on_piece(RESTART)


def is_swapped_out(files: frozenset[str], status: Status) -> bool:
    """Whether another program's model has taken the place of the one with these files."""
    return bool(status.request and status.request.alias) and files.isdisjoint(status.files)


def _naming(model: ServedModel | None, status: Status) -> dict[str, str]:
    """The name keeps another program's model from answering. One that the user has started since is not replaced."""
    if model and (is_swapped_out(model.files, status) or not model.files.isdisjoint(status.files)):
        return {"model": model.id}
    return {}


def _joined(pieces: Sequence[Piece]) -> Message:
    text, reasoning = ("".join(each.text for each in pieces if each.is_reasoning is kind) for kind in (False, True))
    return Message("assistant", text, reasoning=reasoning)


def _has_moved_on(before: Status, now: Status) -> bool:
    is_same_engine = now.engines == before.engines and now.address == before.address
    return now.state not in (State.READY, State.ASLEEP) or not is_same_engine


def ask(
    endpoint: Endpoint,
    messages: Sequence[Message],
    on_piece: Callable[[Piece], None],
    job: Job,
    limit: int | None = None,
    fields: Mapping[str, object] | None = None,
) -> Answer:
    """`fields` join the request as they are."""
    sent = [each.as_sent() for each in messages]
    request = {**(fields or {}), "messages": sent, "stream": True, "max_tokens": limit or -1}
    return job.run(_stream(endpoint, request, on_piece))


async def _stream(endpoint: Endpoint, request: dict[str, Any], on_piece: Callable[[Piece], None]) -> Answer:
    answer, pending, finished = Answer(Reading(0, time.monotonic())), b"", False
    body = json.dumps(request).encode()
    try:
        async with ask_engine(endpoint, "POST", b"/v1/chat/completions", json_headers(), body) as reply:
            if reply.status >= 400:
                raise _refusal(parse_event(await reply.read()), reply.status)
            async for chunk in reply.pieces(gathering=False):  # the gateway has done that
                *events, pending = (pending + chunk).split(b"\n\n")
                for event in filter(None, map(parse_event, events)):
                    answer = _take(answer, event, on_piece)
                    finished = finished or any(choice.get("finish_reason") for choice in event.get("choices", ()))
    except EngineGone as error:
        raise EngineLost from error
    if not finished:
        raise EngineLost
    return replace(answer, reading=replace(answer.reading, phase=Phase.IDLE))


def _take(answer: Answer, event: dict[str, Any], on_piece: Callable[[Piece], None]) -> Answer:
    if "error" in event:
        raise _refusal(event, 500)
    answer = replace(answer, reading=answer.reading.after(event, time.monotonic()))
    for choice in event.get("choices", ()):
        delta = choice.get("delta") or {}
        if reasoning := delta.get("reasoning_content"):
            answer = replace(answer, reasoning=answer.reasoning + reasoning)
            on_piece(Piece(reasoning, True))
        if text := delta.get("content"):
            answer = replace(answer, text=answer.text + text)
            on_piece(Piece(text, False))
        if choice.get("finish_reason") == "length":
            answer = replace(answer, cut_off=True)
    return answer


def _refusal(event: Any, status: int) -> Problem:
    error = event.get("error") if isinstance(event, dict) else None
    error = error if isinstance(error, dict) else {}
    if error.get("type") == INTERRUPTED:
        return Interrupted()
    if error.get("code", status) in (502, 503):
        return EngineLost()
    if error.get("type") == "exceed_context_size_error":
        return ContextFull(error.get("n_prompt_tokens", 0), error.get("n_ctx", 0))
    said = one_line(error_message(event) or f"error {status}", 200).rstrip(".")
    what = f"The engine could not answer: {said}."
    return EngineLost(what) if error.get("code", status) == 500 else Problem(what, "Change the request, and try again.")
