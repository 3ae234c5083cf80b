"""Gathers a comparison's prompts, which are typed, read from a file or taken from past chats."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from elbowroom.app.batch.prompt_file import PromptFile, PromptLimits, read_prompts
from elbowroom.app.batch.prompts import Prompt, PromptEntry, prompt_of
from elbowroom.app.chat.answering import content_of
from elbowroom.app.chat.store import ChatStore
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.text import one_line, printable
from elbowroom.app.common.units import MIB, count_text
from elbowroom.app.serving.tool_translation import objects_in

MOST_PROMPTS, MOST_BYTES = 1000, 16 * MIB
_FEWER = "Choose fewer. Ten or twenty that are typical of your work usually show which model suits it."
_FILE_LIMITS = PromptLimits(MOST_BYTES, 50_000, _FEWER)  # One prompt may take many lines.
_LATEST_CHATS = 200


def typed_prompt(text: str, system: str = "") -> Prompt:
    return prompt_of(PromptEntry(0, text, {"prompt": text, "system": system}), "")


def prompts_in_file(path: Path) -> PromptFile:
    prompts = read_prompts(path, _FILE_LIMITS)
    require_few(prompts)
    return prompts


def prompts_in_chats(chats: ChatStore, job: Job) -> list[Prompt]:
    """Return the opening questions of the latest chats, with their documents and system prompts.

    A later question builds on one model's answers, which would favour that model. A question about an image is left
    out, since few models could see it.
    """
    found: dict[str, Prompt] = {}
    for title in chats.titles()[:_LATEST_CHATS]:
        job.check()
        with suppress(Problem):  # One damaged chat must not hide the others.
            chat = chats.load(title.id)
            if chat.turns and not chat.turns[0].images:
                prompt = typed_prompt(content_of(chat.turns[0]), chat.options.system_prompt.strip())
                found.setdefault(_content(prompt), prompt)
    return [each for each in found.values() if each.request]


def require_few(prompts: Sequence[Prompt]) -> None:
    if len(prompts) > MOST_PROMPTS:
        raise Problem(f"A comparison takes up to {MOST_PROMPTS:,} prompts, and these are {len(prompts):,}.", _FEWER)
    if sum(map(size_of, prompts)) > MOST_BYTES:
        raise Problem(f"A comparison takes up to {MOST_BYTES // MIB} MiB of prompts, and these are more.", _FEWER)


def keyed(prompts: Sequence[Prompt]) -> tuple[Prompt, ...]:
    """Key each prompt by what is sent, so that it keeps its answers wherever it stands and however it is written."""
    seen, result = Counter[str](), []
    for place, prompt in enumerate(prompts, 1):
        seen[digest := hashlib.sha256(_content(prompt).encode()).hexdigest()[:16]] += 1
        result.append(replace(prompt, line=prompt.line or place, key=f"{digest}-{seen[digest]}"))
    return tuple(result)


def _content(prompt: Prompt) -> str:
    return json.dumps([prompt.route, prompt.request, prompt.error], sort_keys=True)


def prompt_text(prompt: Prompt) -> str:
    """Return the prompt as a person reads it. Where it has several messages, each begins with its role."""
    request = prompt.request or {}
    messages = [(each.get("role"), _words(each.get("content"))) for each in objects_in(request.get("messages"))]
    if len(messages) > 1:
        return "\n\n".join(f"{str(role).capitalize()}: {words}" for role, words in messages)
    return messages[0][1] if messages else str(request.get("prompt", ""))


def shortened_text(prompt: Prompt, most: int) -> str:
    """Return the prompt's start and end, since a question comes before or after a long document."""
    text = printable(prompt_text(prompt))
    return text if len(text) <= most else f"{text[: most // 2]}\n[…]\n{text[-most // 2 :]}"


def summary_of(prompt: Prompt) -> str:
    """Return one line of the question itself, without the system prompt or the documents that may precede it."""
    messages = objects_in((prompt.request or {}).get("messages"))
    text = _words(messages[-1].get("content")) if messages else prompt_text(prompt)
    return one_line((text.rpartition("</document>")[2].strip() or text)[:1000])


def file_notes(prompts: PromptFile) -> str:
    """Say what was guessed or left out when a file was read."""
    notes = []
    if broken := [each for each in prompts if each.error]:
        notes.append(f"Left out {count_text(len(broken), 'line')}: line {broken[0].line} {broken[0].error}.")
    if prompts.encoding:
        notes.append(f"The file is not Unicode, so it was read as {prompts.encoding}.")
    if prompts.unused_keys:
        notes.append(f"These keys or columns are not used: {', '.join(prompts.unused_keys)}.")
    return " ".join(notes)


def _words(content: object) -> str:
    parts = (str(each.get("text", f"[{each.get('type')}]")) for each in objects_in(content))
    return content if isinstance(content, str) else "\n".join(parts)


def size_of(prompt: Prompt) -> int:
    return len(prompt_text(prompt).encode(errors="replace"))
