"""Turns one entry of a batch into a request, or says why it cannot be asked."""

import json
import math
import re
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from elbowroom.app.common.text import one_line

WHOLE_NUMBERS = ("max_tokens", "max_completion_tokens", "n_predict", "seed", "top_k")
# llama-server would quietly use its default for one of these that is not a number.
NUMBERS = (*WHOLE_NUMBERS, "temperature", "top_p", "min_p", "repeat_penalty", "presence_penalty", "frequency_penalty")
OURS = ("id", "custom_id", "prompt", "system", "stream", "method", "url")
# These are the other fields of OpenAI's requests and of llama-server's.
_FIELDS = """
body messages model n stop logit_bias logprobs top_logprobs response_format tools tool_choice parallel_tool_calls user
metadata store stream_options reasoning_effort echo suffix grammar grammar_lazy grammar_triggers json_schema samplers
typical_p top_n_sigma dynatemp_range dynatemp_exponent repeat_last_n dry_multiplier dry_base dry_allowed_length
dry_penalty_last_n dry_sequence_breakers xtc_probability xtc_threshold mirostat mirostat_tau mirostat_eta ignore_eos
adaptive_target adaptive_decay n_probs min_keep n_keep n_discard n_indent n_cmpl n_cache_reuse t_max_predict_ms id_slot
cache_prompt return_tokens return_progress timings_per_token post_sampling_probs response_fields lora preserved_tokens
chat_template_kwargs reasoning_format add_generation_prompt parse_tool_calls backend_sampling thinking_budget_tokens
"""
_KNOWN = frozenset((*NUMBERS, *OURS, *_FIELDS.split()))
# Other programs have these names for the same things.
_SYNONYMS = {
    "prompt": ("prompts", "user_prompt"),
    "system": ("system_prompt", "system_message", "system_instruction", "system_instructions", "sys_prompt"),
    "max_tokens": ("max_token", "max_new_tokens", "max_output_tokens", "num_predict"),
    "repeat_penalty": ("repetition_penalty",),
    "seed": ("random_seed",),
    "stop": ("stop_sequences", "stop_sequence"),
}
_SLIP = 0.82  # A key that is at least this similar to a setting's name is taken for a slip of the finger.
_SETTINGS = (*NUMBERS, "system", "stop", "grammar", "json_schema", "response_format", "logit_bias")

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


def _letters(key: str) -> str:
    return re.sub(r"[\s_-]+", "", key).lower()


_MEANINGS = {_letters(key): key for key in (*_SETTINGS, "id", "custom_id", "prompt", "messages")} | {
    _letters(other): key for key, others in _SYNONYMS.items() for other in others
}
# Short names are left out, since changing one of their letters makes another word.
_EASILY_MISTYPED = [spelling for spelling, key in _MEANINGS.items() if key in _SETTINGS and len(spelling) > 4]


def is_remark(key: str) -> bool:
    """A user marks a key or column as their own by beginning it with an underscore."""
    return key.startswith("_")


@lru_cache(1024)
def meaning_of(key: str) -> str | None:
    """Return the known key that this one spells, in any case, with any separators, or as another program does."""
    return key if key in _KNOWN else None if is_remark(key) else _MEANINGS.get(_letters(key))


@lru_cache(1024)
def mistyped_setting(key: str) -> str | None:
    """Return the setting that an unknown key nearly spells."""
    if is_remark(key) or meaning_of(key) or meaning_of(re.sub(r"([\s_-][a-z]|\d)$", "", key)):
        return None  # "temperature_c" and "system2" are names of their own
    # "temp" may as well mean the weather, so it is only a suspected slip and no synonym.
    if (letters := _letters(key)) == "temp":
        return "temperature"
    alike = [each for each in _EASILY_MISTYPED if abs(len(each) - len(letters)) < 2]
    return next((_MEANINGS[each] for each in get_close_matches(letters, alike, 1, _SLIP)), None)


@dataclass(frozen=True, slots=True)
class Prompt:
    line: int
    key: str  # The key derives from the text, so the prompt is recognised after other lines are added or mended.
    id: Any = None
    request: dict[str, Any] | None = None
    error: str = ""
    route: str = CHAT
    unused_keys: tuple[str, ...] = ()

    def record(self, **result: Any) -> Record:
        return {"line": self.line, "id": self.id, **result, "key": self.key, "format": FORMAT}


@dataclass(frozen=True, slots=True)
class PromptEntry:
    """Holds one line, JSON object or table row of a prompt file, before it becomes a request."""

    line: int
    text: str  # This text identifies the entry between runs.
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
    if isinstance(body := line.get("body"), dict):  # OpenAI's batch files keep the request in "body".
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
    """Return the API route that the line names. Beside a bare prompt, a `url` may be just the page that it is about."""
    url = str(content.get("url") or "").strip()
    return url if isinstance(content.get("body"), dict) or _LIKE_A_ROUTE.search(url) else ""


def _route(url: str) -> str | None:
    """Map a URL to our route for it. A provider's host, prefix and query say nothing about the kind of request."""
    path = url.partition("?")[0].strip("/").lower()
    if path.endswith("/chat/completions"):
        return CHAT
    return COMPLETIONS if path.endswith("/v1/completions") else _ROUTES.get(path)
