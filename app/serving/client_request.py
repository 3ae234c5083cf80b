"""Reads a client's request, and changes what llama.cpp would stumble over."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from elbowroom.app.engine.http_client import parse_event
from elbowroom.app.serving.tool_translation import ClientTool, keep_chosen_tools, objects_in, translate_tools

_GENERATING = ("/completion", "/completions", "/infill", "/responses", "/messages")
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

    @property
    def has_live_timings(self) -> bool:
        return self.streams and self.api is Api.COMPLETIONS


def read_client_request(path: str, body: bytes) -> ClientRequest:
    api, generates = Api.of(path), path.endswith(_GENERATING)
    if not body.lstrip().startswith(b"{") or not isinstance(content := parse_event(body), dict):
        return ClientRequest(api, body, generates)
    streams = generates and content.get("stream") is True
    translation = translate_tools(content) if api is Api.RESPONSES else keep_chosen_tools(content)
    changes = translation.changes | _one_system_message(content | translation.changes, api)
    if streams and api in (Api.COMPLETIONS, Api.RESPONSES):
        changes |= {"timings_per_token": True, "return_progress": True}
    return ClientRequest(
        api,
        _encoded(content | changes) if changes else body,
        generates,
        streams,
        name if isinstance(name := content.get("model"), str) else "",
        bool(content.get("return_progress")),
        _conversation(content),
        translation.dropped,
        translation.tools,
        translation.mistake,
    )


def _encoded(content: dict[str, Any]) -> bytes:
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
