"""Gets one answer in a conversation.

It decides what is sent, how long the model may think, and what to offer when the context is full.
"""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby

from elbowroom.app.chat.asking import BUDGET_FIELDS, RESTART, Answer, ContextFull, Message, Piece, ask, is_swapped_out
from elbowroom.app.chat.store import Options, Turn
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.planning.plan import Plan
from elbowroom.app.session.status import Status
from elbowroom.app.session.supervisor import Supervisor
from elbowroom.app.session.tickets import ServedModel

_THINKING_SECONDS = 30
_SMALLEST_BUDGET, _LARGEST_BUDGET = 64, 8192  # tokens
_OVERRUN = 16  # An engine that enforces the budget itself has ended the thinking within this many more tokens.


@dataclass(frozen=True)
class ContextOverflow:
    what: str
    tokens: int
    context_size: int
    longer: Plan | None


@dataclass(frozen=True)
class ChatResult:
    answer: Answer | None
    full: ContextOverflow | None = None


class _OverBudget(Exception):
    pass


def thinking_budget(options: Options, plan: Plan | None) -> int | None:
    """Return how many tokens the model may think for, or None for no limit."""
    if not options.thinking:
        return 0
    if options.thinking_budget is not None or not plan:
        return options.thinking_budget or None
    tokens = min(round(plan.speed.decode.value * _THINKING_SECONDS), plan.context_per_request // 2, _LARGEST_BUDGET)
    return max(tokens, _SMALLEST_BUDGET)


def content_of(turn: Turn) -> str:
    """Return a turn's text with its documents. They come before the question, where models use them best."""
    documents = [
        f"<document name={json.dumps(each.name, ensure_ascii=False)}>\n{each.text}\n</document>"
        for each in turn.attachments
    ]
    return "\n\n".join(filter(None, [*documents, turn.text]))


def reply(
    supervisor: Supervisor,
    model: ServedModel | None,
    turns: Sequence[Turn],
    options: Options,
    on_piece: Callable[[Piece], None],
    job: Job,
) -> ChatResult:
    """Answer the last turn, or continue it if it is an answer."""
    status = _status_of(model, supervisor)
    if model and is_swapped_out(model.files, status):
        blind = not model.request.goal.vision
    else:
        blind = status.plan is not None and not status.plan.projector
    messages = [Message("system", options.system_prompt)] if options.system_prompt.strip() else []
    # A deleted answer leaves two questions in a row, which many chat templates refuse. They are sent as one.
    for role, run in groupby(turns, lambda turn: turn.role):
        joined = list(run)
        images = () if blind else tuple(image for turn in joined for image in turn.images)
        messages.append(Message(role, "\n\n".join(filter(None, map(content_of, joined))), images))
    if turns[-1].role == "assistant":
        messages[-1] = replace(messages[-1], reasoning=turns[-1].reasoning)
    try:
        answer = _ask_within_budget(supervisor, model, messages, options, on_piece, job)
    except ContextFull as full:
        return ChatResult(
            None, ContextOverflow(full.what, full.tokens, full.context_size, _longer_context(supervisor, job))
        )
    if not answer.cut_off or (options.answer_limit and answer.tokens >= options.answer_limit):
        return ChatResult(answer)
    context_size = plan.context_per_request if (plan := _status_of(model, supervisor).plan) else answer.reading.depth
    what = f"The context is full at {context_size:,} tokens, so the answer stopped short."
    return ChatResult(answer, ContextOverflow(what, context_size, context_size, _longer_context(supervisor, job)))


def _status_of(model: ServedModel | None, supervisor: Supervisor) -> Status:
    return supervisor.status.of(model.files) if model else supervisor.status


def _ask_within_budget(
    supervisor: Supervisor,
    model: ServedModel | None,
    messages: list[Message],
    options: Options,
    on_piece: Callable[[Piece], None],
    job: Job,
) -> Answer:
    """Ask for an answer, and enforce the thinking budget where the engine does not.

    Thinking that runs on is cut off, and the model is asked to answer from its notes.
    """
    thoughts: list[str] = []

    def attempt(sent: list[Message], budget: int | None, shows_thinking: bool) -> Answer:
        count = 0

        def take(piece: Piece) -> None:
            nonlocal count
            count = 0 if piece == RESTART else count + piece.is_reasoning
            if budget is not None and count > budget + _OVERRUN:
                raise _OverBudget
            if shows_thinking and piece == RESTART:
                thoughts.clear()
            elif shows_thinking and piece.is_reasoning:
                thoughts.append(piece.text)
            if shows_thinking or not piece.is_reasoning:
                on_piece(piece)

        fields = options.sampling | _thinking_fields(budget)
        return ask(supervisor, sent, take, job, options.answer_limit, fields, model)

    budget, last = thinking_budget(options, _status_of(model, supervisor).plan), messages[-1]
    if last.role == "assistant" and last.content:  # The thinking is over, and a new start would repeat the answer.
        fields = options.sampling | _thinking_fields(None if budget else budget)
        return ask(supervisor, messages, on_piece, job, options.answer_limit, fields, model)
    if budget != 0 or not last.reasoning:
        with suppress(_OverBudget):
            return attempt(messages, budget, True)
    *earlier, question = messages[:-1] if last.role == "assistant" else messages
    notes = f"Your notes so far:\n{last.reasoning}{''.join(thoughts)}\n\nNow answer, without thinking more."
    hurried = [*earlier, replace(question, content=f"{question.content}\n\n{notes}")]
    # A model whose thinking cannot be switched off still continues an answer that has been begun for it.
    for sent in (hurried, [*hurried, Message("assistant", "Answer:")]):
        with suppress(_OverBudget):
            return attempt(sent, 0, False)
    raise Problem(
        "This model cannot answer within the thinking budget.", "Turn thinking on, and raise its budget in Options."
    )


def _thinking_fields(budget: int | None) -> dict[str, object]:
    if budget is None:
        return {}
    fields: dict[str, object] = dict.fromkeys(BUDGET_FIELDS, budget)
    return (
        fields if budget else fields | {"chat_template_kwargs": {"enable_thinking": False, "reasoning_effort": "low"}}
    )


def _longer_context(supervisor: Supervisor, job: Job) -> Plan | None:
    for _ in range(10):  # the gateway's reading may arrive just after the reply
        findings = supervisor.findings()
        for finding in findings.others if findings else ():
            if finding.id in ("context_full", "context_filling"):
                return finding.remedy
        job.sleep(0.05)
    return None
