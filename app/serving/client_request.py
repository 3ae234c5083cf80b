"""Reads a client's request, and changes what llama.cpp would stumble over."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import reduce
from itertools import groupby, takewhile
from typing import Any

from elbowroom.app.engine.http_client import parse_event
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.serving.tool_translation import ClientTool, keep_chosen_tools, objects_in, translate_tools

_GENERATING = ("/completion", "/completions", "/infill", "/responses", "/messages")
_CONVERSING = ("/chat/completions", "/responses", "/messages")
_ROLES = {
    **dict.fromkeys(("/embedding", "/embeddings"), ModelRole.EMBEDDING),
    **dict.fromkeys(("/rerank", "/reranking"), ModelRole.RERANKING),
    "/infill": ModelRole.AUTOCOMPLETE,
    **dict.fromkeys(("/completion", "/completions", *_CONVERSING), ModelRole.CHAT),
}
_MEDIA = ("image_url", "input_image", "image", "input_audio", "input_video")
_DEEPEST_MEDIA = 5  # An image in a tool's result lies inside four lists.
_BESIDE_CONTENT = ("reasoning_content", "tool_calls")
_LIMITS, _USUAL_ANSWER = ("max_tokens", "n_predict"), 2048  # tokens
_MODEL_IN_FORM = re.compile(rb'; name="model"\r\n(?:[^\r\n]{1,200}\r\n){0,3}\r\n([^\r\n]{0,4096})\r\n--')
_SYSTEM_ROLES = ("system", "developer")
_OPENING = 200  # A conversation is recognised by this many of its first characters.


class Api(Enum):
    COMPLETIONS = auto()  # OpenAI's chat and text completions, and llama.cpp's own
    RESPONSES = auto()  # OpenAI's newer one, which Codex speaks
    MESSAGES = auto()  # Anthropic's
    OTHER = auto()

    @classmethod
    def of(cls, path: str) -> "Api":
        names = {"/completion": cls.COMPLETIONS, "/responses": cls.RESPONSES, "/messages": cls.MESSAGES}
        return next((api for name, api in names.items() if name in path), cls.OTHER)


@dataclass(frozen=True)
class RequestOptions:
    """Holds what a client asks of Elbowroom itself, and not of the engine."""

    keep_seconds: float | None = None  # The model stays loaded for this long after the request. It may be infinite.
    longest_context: int = 0  # If the prompt does not fit, the model is loaded with a longer context, up to this.
    truncates: bool = False  # An input past an embedding model's limit is cut short, and not refused.


@dataclass(frozen=True)
class ClientRequest:
    api: Api
    body: bytes  # This is the body as it goes to the engine.
    generates: bool = False
    streams: bool = False
    model: str = ""
    wants_progress: bool = False
    conversation: int = 0  # This is the same for requests that begin alike, and 0 where it is unknown.
    dropped_tools: int = 0  # This counts built-in tools, such as web search, which llama.cpp leaves out.
    # The keys are the names that the model sees.
    translated_tools: Mapping[str, ClientTool] = field(default_factory=dict)
    mistake: str = ""  # why it is refused without asking the engine
    role: ModelRole | None = None  # what its route needs of a model, if anything
    is_chat: bool = False
    has_media: bool = False  # It holds an image, a sound or a video.
    truncates: bool = False  # Inputs that are too long are cut short.
    dimensions: int = 0  # Its vectors are cut to this length.
    longest_context: int = 0  # The model may be loaded again with a context of up to this length.
    answer_tokens: int = 0  # Such a context should leave this many for the answer.
    likely_tokens: int = 0  # This is set where prompt and answer will probably not fit the present context.

    @property
    def only_reads(self) -> bool:
        return self.role is not None and not self.role.writes

    @property
    def has_live_timings(self) -> bool:
        return self.streams and self.api is Api.COMPLETIONS


def read_client_request(path: str, body: bytes) -> ClientRequest:
    api, generates = Api.of(path), path.endswith(_GENERATING)
    role = next((each for ending, each in _ROLES.items() if path.endswith(ending)), None)
    plain = ClientRequest(api, body, generates, role=role, is_chat=path.endswith(_CONVERSING))
    if "/audio/" in path and (found := _MODEL_IN_FORM.search(body)):
        return replace(plain, model=found[1].decode(errors="replace"), role=ModelRole.CHAT, has_media=True)
    if not body.lstrip().startswith(b"{") or not isinstance(content := parse_event(body), dict):
        return replace(plain, mistake="The request is not a JSON object.") if plain.only_reads else plain
    plain = replace(plain, model=name if isinstance(name := content.get("model"), str) else "")
    if plain.only_reads:
        dimensions = content.get("dimensions") if role is ModelRole.EMBEDDING else None
        if dimensions is not None and (type(dimensions) is not int or dimensions < 1):
            return replace(plain, mistake="`dimensions` must be a whole number above 0.")
        if objects_in(content.get("documents")):  # Cohere's clients wrap each text, which build 9222 refuses.
            texts = [each.get("text", each) if isinstance(each, dict) else each for each in content["documents"]]
            plain = replace(plain, body=encoded(content | {"documents": texts}))
        return replace(plain, truncates=content.get("truncate") is True, dimensions=dimensions or 0)
    streams = generates and content.get("stream") is True
    translation = translate_tools(content) if api is Api.RESPONSES else keep_chosen_tools(content)
    changes = translation.changes | _one_system_message(content | translation.changes, api)
    changes |= _one_last_assistant_message(content | changes, api)
    if streams and api in (Api.COMPLETIONS, Api.RESPONSES):
        changes |= {"timings_per_token": True, "return_progress": True}
    return replace(
        plain,
        body=encoded(content | changes) if changes else body,
        streams=streams,
        wants_progress=bool(content.get("return_progress")),
        conversation=_conversation(content),
        dropped_tools=translation.dropped,
        translated_tools=translation.tools,
        mistake=translation.mistake,
        answer_tokens=next((n for key in _LIMITS if type(n := content.get(key)) is int and n > 0), _USUAL_ANSWER),
        has_media=_has_media([content.get(key) for key in ("messages", "input", "prompt")]),
    )


def encoded(content: dict[str, Any]) -> bytes:
    """Encode JSON as UTF-8, since escapes would double Chinese text past the engine's own limit.

    Only half a surrogate pair is escaped.
    """
    return json.dumps(content, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")


def _one_system_message(content: dict[str, Any], api: Api) -> dict[str, Any]:
    """Return the fields to replace. Many templates, such as Qwen's, refuse a system message anywhere but first.

    A later one becomes a user message where it stands. At the front, it would spoil the cache at every turn.
    See https://github.com/ollama/ollama/issues/17918.
    """
    key = "input" if api is Api.RESPONSES else "messages"
    if not isinstance(messages := content.get(key), list):
        return {}
    own_field = {Api.RESPONSES: "instructions", Api.MESSAGES: "system"}.get(api)
    has_own = own_field is not None and content.get(own_field) is not None
    leading = 0 if has_own else next((at for at, each in enumerate(messages) if not _is_system(each)), len(messages))
    first, rest = messages[:leading], messages[leading:]
    if leading <= 1 and not any(map(_is_system, rest)):
        return {}
    if leading > 1:
        first = [first[0] | {"content": "\n\n".join(_text(each.get("content")) for each in first)}]
    return {key: [*first, *(each | {"role": "user"} if _is_system(each) else each for each in rest)]}


def _one_last_assistant_message(content: dict[str, Any], api: Api) -> dict[str, Any]:
    """Return the fields to replace. llama.cpp goes on from a last assistant message, and refuses two.

    After an empty one, some templates never open the assistant's turn. So empty ones go, and the rest are joined.
    """
    key = "input" if api is Api.RESPONSES else "messages"
    if not isinstance(messages := content.get(key), list):
        return {}
    last = list(takewhile(_is_assistant, reversed(messages)))[::-1]
    said = [each for each, _ in groupby(filter(_says_something, last))]
    if len(last) == len(said) <= 1 or len(last) == len(messages):
        return {}
    return {key: [*messages[: -len(last)], *([reduce(_joined, said)] if said else [])]}


def _is_assistant(message: Any) -> bool:
    return isinstance(message, dict) and message.get("role") == "assistant"


def _says_something(message: dict[str, Any]) -> bool:
    has_more_than_text = any("text" not in each for each in objects_in(message.get("content")))
    return bool(_text(message.get("content")).strip() or has_more_than_text or any(map(message.get, _BESIDE_CONTENT)))


def _joined(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    joined = first | second
    for key in ("content", *_BESIDE_CONTENT):
        values = [each[key] for each in (first, second) if each.get(key)]
        if all(isinstance(each, str) for each in values):
            joined |= {key: "\n\n".join(values)} if values else {}
        else:
            kind = next((it.get("type") for each in values for it in objects_in(each) if "text" in it), "text")
            lists = (each if isinstance(each, list) else [{"type": kind, "text": each}] for each in values)
            joined[key] = [part for parts in lists for part in parts]
    return joined


def _has_media(value: Any, depth: int = _DEEPEST_MEDIA) -> bool:
    """Look through messages and their parts, and through tool results, for what only a projector can read."""
    if isinstance(value, list):
        return depth > 0 and any(_has_media(each, depth - 1) for each in value if not isinstance(each, int | str))
    if not isinstance(value, dict):
        return False
    inner = [each for key in ("content", "output") if isinstance(parts := value.get(key), list) for each in parts]
    return value.get("type") in _MEDIA or bool(value.get("multimodal_data")) or _has_media(inner, depth)


def _is_system(message: Any) -> bool:
    return isinstance(message, dict) and message.get("role") in _SYSTEM_ROLES


def _text(content: Any) -> str:
    """Return a message's text, which clients send sometimes as a string and sometimes as a list of parts."""
    return (
        content if isinstance(content, str) else "\n\n".join(str(each.get("text", "")) for each in objects_in(content))
    )


def _conversation(content: dict[str, Any]) -> int:
    messages = objects_in(content.get("messages") or content.get("input"))
    said = next((_text(each.get("content")) for each in messages if each.get("role") == "user"), "")
    opening = said or content.get("prompt") or content.get("input")
    # An agent's side questions, such as for a title, open with the same words and have no tools.
    return hash((str(opening)[:_OPENING], bool(content.get("tools")))) if opening else 0
