"""One prompt of a batch: the request that a line stands for, or why it cannot be asked."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any

from elbowroom.app.store.prompt_keys import NUMBERS, OURS, is_remark, meaning_of, mistyped_setting
from elbowroom.app.text import one_line

FORMAT = 1
Record = dict[str, Any]
CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
_ROUTES = {
    "chat/completions": CHAT,
    "v1/chat/completions": CHAT,
    "completions": COMPLETIONS,
    "v1/completions": COMPLETIONS,
}
_LIKE_A_ROUTE = re.compile(r"^/|(^|/)(v1/[a-z_/]+|completions?|responses|embeddings?)/?$")


@dataclass(frozen=True, slots=True)
class Prompt:
    line: int
    key: str  # follows its text, so that it is known again after other lines are added or mended
    id: Any = None
    request: dict[str, Any] | None = None
    error: str = ""
    route: str = CHAT
    unused_keys: tuple[str, ...] = ()

    def record(self, **result: Any) -> Record:
        return {"line": self.line, "id": self.id, **result, "key": self.key, "format": FORMAT}


@dataclass(frozen=True, slots=True)
class PromptEntry:
    """A line, an object or a row, in whichever form the file has."""

    line: int
    text: str  # what it is known by
    content: Any = None
    error: str = ""
    unused_keys: tuple[str, ...] = ()  # the columns of a row that were not read

    @classmethod
    def of_json(cls, line: int, text: str) -> "PromptEntry":
        try:
            return cls(line, text, json.loads(text, strict=False))
        except (ValueError, RecursionError) as error:
            return cls(line, text, error=f"is not valid JSON ({getattr(error, 'msg', 'too deeply nested')})")


def prompt_of(entry: PromptEntry, key: str) -> Prompt:
    content = {"prompt": entry.content} if isinstance(entry.content, str) else entry.content
    if not isinstance(content, dict):
        return Prompt(entry.line, key, error=entry.error or "is neither a text nor an object")
    url = _named_url(content)
    content, slip, was_respelled = _understood(content)
    name = content.get("id", content.get("custom_id"))
    route = _route(url) if url else CHAT
    if route != CHAT:
        key = f"{key}-{'completions' if route else 'unsent'}"  # an earlier release answered such a line as a chat
    if was_respelled or slip:
        key = f"{key}-respelled"  # an earlier release answered such a line without that setting

    def failed(error: str) -> Prompt:
        return Prompt(entry.line, key, name, error=error)

    if entry.error or slip:
        return failed(entry.error or slip)
    if not route:
        return failed(f"names {one_line(url, 80)}, and a batch can ask only {CHAT} and {COMPLETIONS}")
    request, prompt = {k: v for k, v in content.items() if k not in OURS and not is_remark(k)}, content.get("prompt")
    has_prompt = isinstance(prompt, str) and bool(prompt.strip())
    if route == COMPLETIONS:
        if not has_prompt or content.get("system") or request.get("messages"):
            return failed(f'names {COMPLETIONS}, which takes one "prompt" text, and no "messages" or "system"')
        request["prompt"] = prompt
    else:
        if not request.get("messages") and has_prompt:
            request["messages"] = [{"role": "user", "content": prompt}]
        if not isinstance(request.get("messages"), list) or not request["messages"]:
            return failed('has no "prompt" text and no "messages" list')
        if content.get("system"):
            request["messages"] = [{"role": "system", "content": content["system"]}, *request["messages"]]
    if wrong := next((each for each in NUMBERS if not _is_number(request.get(each, 0))), None):
        return failed(f'needs a number, without quotes, for "{wrong}"')
    # An unknown key is still sent, since a newer llama.cpp may know it.
    unused = tuple(each for each in request if not meaning_of(each))
    unused += ("prompt",) if has_prompt and content.get("messages") else ()
    return Prompt(entry.line, key, name, request, route=route, unused_keys=entry.unused_keys + unused)


def _is_number(value: object) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _understood(line: dict[str, Any]) -> tuple[dict[str, Any], str, bool]:
    """Return a line's fields under their known names, what is wrong with its keys, and whether that changed any."""
    given, was_respelled = list(line.items()), False
    if isinstance(body := line.get("body"), dict):  # as OpenAI's batch files have it
        beside = [(key, value) for key, value in given if key != "body" and key not in body]
        was_respelled = any(meaning_of(key) in ("system", *NUMBERS) for key, _ in beside)
        given = [*beside, *body.items()]
    fields: dict[str, Any] = {}
    slip = ""
    for key, value in given:
        if value is None:  # exports write null for an empty cell, which must not replace the batch's own limit
            continue
        name = meaning_of(key) or key
        if name != key and name not in ("id", "custom_id"):
            was_respelled = True
        if name in fields and fields[name] != value:
            slip = f'gives "{name}" twice, under two names: keep one of them'
        elif meant := mistyped_setting(key):
            slip = f"has the key {slip_advice(key, meant)}"
        fields[name] = value
    return fields, slip, was_respelled


def slip_advice(key: str, meant: str) -> str:
    return f'"{one_line(key, 40)}", which is not known: write "{meant}", or begin it with _ if it is your own'


def _named_url(content: dict[str, Any]) -> str:
    """Beside a bare prompt, a `url` may as well be the page that the prompt is about."""
    url = str(content.get("url") or "").strip()
    return url if isinstance(content.get("body"), dict) or _LIKE_A_ROUTE.search(url) else ""


def _route(url: str) -> str | None:
    """A provider's host, prefix and query say nothing about the kind of request."""
    path = url.partition("?")[0].strip("/").lower()
    if path.endswith("/chat/completions"):
        return CHAT
    return COMPLETIONS if path.endswith("/v1/completions") else _ROUTES.get(path)
