"""Runs many prompts through the model's slots."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from elbowroom.app.batch.answers import Answers
from elbowroom.app.batch.maker import EarlierAnswers, Maker, fingerprint, flag_settings, last_change
from elbowroom.app.batch.prompt_file import PromptFile, read_prompts
from elbowroom.app.batch.prompts import Prompt, Record
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.text import one_line
from elbowroom.app.engine.http_client import error_message, parse_event
from elbowroom.app.models.model import Model, Variant
from elbowroom.app.planning.inputs.goal import Goal, Preference, Purpose
from elbowroom.app.serving.own_request import EngineLost, ModelStopped, OwnRequest
from elbowroom.app.session.supervisor import Supervisor
from elbowroom.app.session.tickets import Ticket
from elbowroom.app.store.files import locked


@dataclass(frozen=True)
class SameJob:
    """Refuses to carry on with answers that another model or other settings made."""

    earlier: EarlierAnswers
    settings: dict[str, str]
    memory_flags: dict[str, str]

    @classmethod
    def of(cls, answers: Answers, goal: Goal, limit: int | None, projector: Path | None) -> "SameJob":
        pins = goal.pins
        settings = flag_settings(pins.flags or ()) | _given(
            {
                "-n": limit,
                "-ctk": pins.cache_type_k,
                "-ctv": pins.cache_type_v,
                "--prefer": None if goal.preference is Preference.BALANCED else goal.preference,
                "--vision": "" if goal.vision and not projector else None,
                "--mmproj": projector and f"file {fingerprint(projector)}",
            }
        )
        purpose = None if goal.purpose is Purpose.CHAT else goal.purpose
        memory_flags = _given({"-c": pins.ctx_size, "-np": pins.parallel, "--goal": purpose})
        return cls(EarlierAnswers(answers.path, answers.records.values()), settings, memory_flags)

    def narrowed(self, model: Model) -> Model:
        """Narrow the model to the file that began the job, since the planner might choose another quant this time."""
        if not self.earlier.has_maker:
            return model
        alike = [each for each in model.variants if not each.path or self.earlier.are_from(fingerprint(each.path))]
        same = [each for each in alike if each.path] or [each for each in alike if self.earlier.may_be_from(each.size)]
        if not same:
            only = model.variants[0].path if len(model.variants) == 1 else None
            raise self.earlier.other_model(only.name if only else model.name)
        self.earlier.require_settings(self.settings, self.memory_flags)
        return replace(model, variants=(same[0],))

    def maker(self, loaded: Variant, job: Job) -> Maker:
        assert loaded.path
        path, size = loaded.path, loaded.size
        if not self.earlier.are_from(sampled := fingerprint(path)):
            raise self.earlier.other_model(path.name)
        digest = self.earlier.digest_of(path, size, job)
        return Maker(path.name, size, sampled, digest, last_change(path), self.settings, self.memory_flags)


def _given(settings: dict[str, object]) -> dict[str, str]:
    return {flag: str(value) for flag, value in settings.items() if value is not None}


@contextmanager
def open_batch(
    source: Path, output: Path, goal: Goal, limit: int | None, projector: Path | None, job: Job
) -> Iterator[tuple[PromptFile, Answers, SameJob]]:
    """Yield the prompts and the answers so far, and lock the output against other batches meanwhile."""
    prompts = read_prompts(source)
    with locked(output.with_name(f".{output.name}.lock"), job):
        answers = Answers(output)
        yield prompts, answers, SameJob.of(answers, goal, limit, projector)
        answers.tidy(prompts)


async def answer_all(
    supervisor: Supervisor,
    prompts: Sequence[Prompt],
    slots: int,
    limit: int | None,
    on_record: Callable[[Record], None],
) -> None:
    """Send every prompt.

    Each waits through a recovery, a pause or a game, so an error means that the engine has gone for good.
    """
    queue = iter(prompts)

    async def work() -> None:
        for prompt in queue:
            await (request := PromptRequest(supervisor, prompt, limit)).send(Ticket(patient=True))
            on_record(request.record())

    try:
        await asyncio.gather(*(work() for _ in range(slots)))
    except (EngineLost, ModelStopped):
        raise Problem("The engine stopped.", "Run the same command to carry on.") from None


class PromptRequest(OwnRequest):
    def __init__(self, supervisor: Supervisor, prompt: Prompt, limit: int | None, client: str = "Batch") -> None:
        super().__init__(supervisor, prompt.route, client)
        self._prompt = prompt
        self._request = {**({"max_tokens": limit} if limit else {}), **(prompt.request or {})}
        self.status, self.reply = 0, dict[str, Any]()

    def content(self) -> Mapping[str, object]:
        return self._request

    def take(self, status: int, chunk: bytes) -> None:
        self.status, self.reply = status, reply if isinstance(reply := parse_event(chunk), dict) else {}

    def record(self) -> Record:
        return _record(self._prompt, self.status, self.reply)


def _record(prompt: Prompt, status: int, content: dict[str, Any]) -> Record:
    if status >= 400 or not content.get("choices"):
        return prompt.record(error=f"was refused by the engine: {one_line(error_message(content) or str(status))}")
    choice, usage = content["choices"][0], content.get("usage") or {}
    message = choice.get("message") or {}
    extras = {"reasoning": message.get("reasoning_content"), "tool_calls": message.get("tool_calls")}
    return prompt.record(
        text=message.get("content") or choice.get("text") or "",
        **{name: value for name, value in extras.items() if value},
        finish_reason=choice.get("finish_reason"),
        prompt_tokens=usage.get("prompt_tokens"),
        answer_tokens=usage.get("completion_tokens"),
    )
