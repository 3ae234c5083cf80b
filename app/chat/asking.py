"""Asks the running model for one answer, and carries on with it if the engine is replaced meanwhile."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.text import one_line
from elbowroom.app.engine.http_client import (
    EngineGone,
    error_message,
    parse_event,
)
from elbowroom.app.engine.loopback import Endpoint
from elbowroom.app.engine.reading import Reading
from elbowroom.app.planning.request import LoadOrigin
from elbowroom.app.serving.own_request import EngineLost, OwnRequest
from elbowroom.app.session.retrying import Break
from elbowroom.app.session.status import State, Status
from elbowroom.app.session.supervisor import Supervisor
from elbowroom.app.session.tickets import Ending, ServedModel, Ticket


@dataclass(frozen=True)
class Message:
    role: str  # system, user or assistant
    content: str
    images: tuple[str, ...] = ()  # Each is a `data:` URL.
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
# llama-server has used both names, and ignores fields that it does not know.
BUDGET_FIELDS = ("thinking_budget_tokens", "reasoning_budget_tokens")
ON_THE_WAY = (State.PREPARING, State.LOADING, State.STOPPING)


@dataclass(frozen=True)
class Answer:
    reading: Reading
    text: str = ""
    reasoning: str = ""
    cut_off: bool = False  # The token limit or the end of the context stopped the answer.
    earlier_tokens: int = 0  # These were written before the engine made way for another program.

    @property
    def tokens(self) -> int:
        return self.earlier_tokens + self.reading.written_tokens


class ContextFull(Problem):
    def __init__(self, tokens: int, context_size: int) -> None:
        super().__init__(
            f"The conversation has {tokens:,} tokens, and the context holds {context_size:,}.",
            "Shorten it or start a new one, or run the model with a larger context.",
        )
        self.tokens, self.context_size = tokens, context_size


def ask(
    supervisor: Supervisor,
    messages: Sequence[Message],
    on_piece: Callable[[Piece], None],
    job: Job,
    limit: int | None = None,
    fields: Mapping[str, object] | None = None,
    model: ServedModel | None = None,
    patient: bool = False,
) -> Answer:
    """Ask one question, and stream the answer to `on_piece`.

    `fields` join the request as they are. A `patient` question waits even for a pause that began before it. If the
    last message is the assistant's, the model continues it, and only what it adds is streamed and returned.

    An answer that has made way for another program carries on from where it was. Where a recovery or a fix replaces the
    engine, the question is sent again, and RESTART comes between.
    """
    question = _Question(supervisor, messages, on_piece, limit, fields or {}, model)
    job.run(question.send(question.naming(Ticket(own=True, patient=patient))))
    return question.answer()


def is_swapped_out(files: frozenset[str], status: Status) -> bool:
    """Tell whether a model that the user did not start has taken the place of the one with these files."""
    is_users = not status.request or status.request.origin is LoadOrigin.USER
    return not is_users and files.isdisjoint(status.files)


class _Question(OwnRequest):
    def __init__(
        self,
        supervisor: Supervisor,
        messages: Sequence[Message],
        on_piece: Callable[[Piece], None],
        limit: int | None,
        fields: Mapping[str, object],
        model: ServedModel | None,
    ) -> None:
        super().__init__(supervisor, "/v1/chat/completions")
        self._messages, self._on_piece, self._limit, self._fields = messages, on_piece, limit, fields
        self._model = model
        self._said: list[Piece] = []
        self._earlier = 0  # An earlier engine wrote this many of the pieces in `_said`.
        self._finish_reason: str | None = None
        self._refusal: Problem | None = None
        self._failed_on: Endpoint | None = None

    def naming(self, ticket: Ticket) -> Ticket:
        """Name the chat's model on the ticket, so that a model which another program loaded does not answer.

        If the user has since started another model, the ticket names none, and that one answers.
        """
        model, status = self._model, self.supervisor.status
        status = status.of(model.files) if model else status
        is_named = model is not None and (
            is_swapped_out(model.files, status) or not model.files.isdisjoint(status.files)
        )
        return replace(ticket, model=model if is_named else None, named=is_named)

    def content(self) -> Mapping[str, object]:
        sent, fields = list(self._messages), self._fields
        if self._earlier:
            said = self._joined()
            begun = sent.pop() if sent[-1].role == "assistant" else Message("assistant", "")
            sent.append(replace(said, content=begun.content + said.content, reasoning=begun.reasoning + said.reasoning))
        if sent[-1].reasoning:
            # The engine would count the earlier thinking against the budget, and write part of a tag into the answer.
            fields = {name: value for name, value in fields.items() if name not in BUDGET_FIELDS}
        limit = max(self._limit - self._earlier, 1) if self._limit else -1
        return {**fields, "messages": [each.as_sent() for each in sent], "stream": True, "max_tokens": limit}

    async def attempt(self, engine: Endpoint, ticket: Ticket) -> Ending:
        if engine == self._failed_on and self._refusal:  # The engine is still running, so the request was at fault.
            return Ending.REFUSED
        if not self._earlier:
            self._begin_again()
        ending = await self._read(engine, ticket)
        if self._refusal and self._earlier:  # this engine cannot go on from half an answer
            self._begin_again()
            ending = await self._read(engine, ticket)
        # An engine that has run out of memory may say so and stay up. The supervisor then replaces it.
        if isinstance(self._refusal, EngineLost) or not (self._refusal or self._finish_reason):
            self._failed_on = engine
            raise EngineGone
        return ending

    async def _read(self, engine: Endpoint, ticket: Ticket) -> Ending:
        self._finish_reason, self._refusal = None, None
        return await super().attempt(engine, ticket)

    def take(self, status: int, chunk: bytes) -> None:
        if status >= 400:
            self._refusal = _refusal(parse_event(chunk), status)
            return
        for event in filter(None, map(parse_event, chunk.split(b"\n\n"))):
            if "error" in event:
                self._refusal = _refusal(event, 500)
                return
            for choice in event.get("choices", ()):
                self._finish_reason = choice.get("finish_reason") or self._finish_reason
                delta = choice.get("delta") or {}
                for text, is_reasoning in ((delta.get("reasoning_content"), True), (delta.get("content"), False)):
                    if text:
                        self._said.append(piece := Piece(text, is_reasoning))
                        self._on_piece(piece)

    def after(self, broken: Break, ticket: Ticket) -> Ticket | None:
        self._earlier = len(self._said) if broken.reason else 0
        return super().after(broken, self.naming(ticket))

    def answer(self) -> Answer:
        if self._refusal:
            raise self._refusal
        whole = self._joined()
        return Answer(self.reading, whole.content, whole.reasoning, self._finish_reason == "length", self._earlier)

    def _begin_again(self) -> None:
        if self._said:
            self._on_piece(RESTART)
        self._said, self._earlier = [], 0

    def _joined(self) -> Message:
        text, thoughts = (
            "".join(each.text for each in self._said if each.is_reasoning is kind) for kind in (False, True)
        )
        return Message("assistant", text, reasoning=thoughts)


def _refusal(event: Any, status: int) -> Problem:
    error = event.get("error") if isinstance(event, dict) else None
    error = error if isinstance(error, dict) else {}
    if error.get("type") == "exceed_context_size_error":
        return ContextFull(error.get("n_prompt_tokens", 0), error.get("n_ctx", 0))
    said = one_line(error_message(event) or f"error {status}", 200).rstrip(".")
    what = f"The engine could not answer: {said}."
    return EngineLost(what) if error.get("code", status) >= 500 else Problem(what, "Change the request, and try again.")
