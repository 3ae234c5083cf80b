"""Reads Ollama's requests, and words each as one for llama-server."""

import base64
import json
import math
import re
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Annotated, Any

from elbowroom.app.serving.client_request import RequestOptions
from elbowroom.app.session.tickets import Json
from elbowroom.app.store.schema import BadValue, Range, Value, json_object, load

CHAT_ROUTE = "/v1/chat/completions"

# These have the same names in llama-server. Ollama knows the first few, and passing the others on costs nothing.
_WHOLE_OPTIONS = ("seed", "top_k", "repeat_last_n", "mirostat", "min_keep", "dry_allowed_length", "dry_penalty_last_n")
_REAL_OPTIONS = (
    *("temperature", "top_p", "min_p", "typical_p", "repeat_penalty", "presence_penalty", "frequency_penalty"),
    *("mirostat_tau", "mirostat_eta", "top_n_sigma", "xtc_probability", "xtc_threshold", "dry_multiplier", "dry_base"),
    *("dynatemp_range", "dynatemp_exponent", "adaptive_target", "adaptive_decay"),
)
_LARGEST_WHOLE = (1 << 31) - 1
_WHOLE_CONTEXT = 1 << 18  # This stands for a window of -1 tokens, which the current llama-server refuses.
_SECONDS_IN = {"ns": 1e-9, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_AMOUNT = r"([0-9]++(?:\.[0-9]*+)?|\.[0-9]++)"
_SPAN = re.compile(f"{_AMOUNT}({'|'.join(_SECONDS_IN)})")
_LONGEST_STAY = 1 << 24  # seconds. Half a year is as good as for ever, and timers refuse much longer ones
_ONLY_THE_PROMPT = re.compile(r"\s*\{\{-?\s*\.Prompt\s*-?\}\}\s*")
_CONTEXT_MARK = 1 << 24  # This is larger than any token's number, and than any three bytes.
_PROMPT_SHARE = 0.75  # of the context, once a conversation has been cut. The rest is for the answer


class Mistake(Exception):
    """The request is refused with status 400, in these words."""


def _seconds(value: object) -> float:
    """Read a number of seconds, or a duration as Go writes it."""
    if isinstance(value, str) and re.fullmatch(f"[-+]?{_AMOUNT}", value):
        seconds = float(value)
    elif isinstance(value, str) and re.fullmatch(f"[-+]?(?:{_SPAN.pattern})+", value):
        seconds = sum(float(amount) * _SECONDS_IN[unit] for amount, unit in _SPAN.findall(value))
        seconds *= -1 if value.startswith("-") else 1
    elif type(value) in (int, float):
        seconds = load(float, value)
    else:
        raise BadValue(value, 'a number of seconds, or a duration such as "5m" or "1h30m"')
    return seconds if 0 <= seconds <= _LONGEST_STAY else math.inf


def _thinking(value: object) -> Json:
    """Return the arguments for the chat template."""
    if isinstance(value, bool):
        return {"enable_thinking": value}
    if value not in ("low", "medium", "high", "max"):
        raise BadValue(value, 'true, false, "low", "medium", "high" or "max"')
    return {"enable_thinking": True, "reasoning_effort": "high" if value == "max" else value}


def _schema(value: object) -> Json | None:
    if value == "":
        return None
    if value == "json" or isinstance(value, dict):
        return value if value and isinstance(value, dict) else {"type": "object"}
    raise BadValue(value, '"json" or a JSON schema')


def _image(text: str) -> str:
    """Return bare base64 as a data URL. The engine goes by the bytes, whatever type the URL names."""
    encoded = "".join((text.partition(",")[2] if text.startswith("data:") else text).split())
    try:
        if base64.b64decode(encoded, validate=True):
            return f"data:image/png;base64,{encoded}"
    except ValueError:
        pass
    raise BadValue(text[:40], "an image in base64")


def _arguments(value: object) -> str:
    if not isinstance(content := json_object(value) if isinstance(value, str) else value, dict):
        raise BadValue(value, "an object in braces")
    return json.dumps(content, ensure_ascii=False)


def _texts(value: object) -> list[str]:
    return [value] * bool(value) if isinstance(value, str) else load(list[str], value)


def _name(name: str) -> str:
    if not name.strip():
        raise BadValue(name, "a name")
    return name


@dataclass(frozen=True)
class _Called:
    name: Annotated[str, _name]
    arguments: Annotated[Any, _arguments] = "{}"


@dataclass(frozen=True)
class _Call:
    function: _Called
    id: str = ""


@dataclass(frozen=True)
class _Offered:
    name: Annotated[str, _name]
    description: str = ""
    parameters: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class _Tool:
    function: _Offered


@dataclass(frozen=True)
class _Message:
    role: Annotated[str, _name]
    content: str = ""
    thinking: str = ""
    images: tuple[Annotated[str, _image], ...] = ()
    tool_calls: tuple[_Call, ...] = ()
    tool_name: str = ""
    tool_call_id: str = ""


@dataclass(frozen=True)
class ForModel:
    """Holds what every request for a model may say."""

    model: Annotated[str, _name]
    keep_alive: Annotated[Any, _seconds] = None
    options: dict[str, Any] = field(default_factory=dict)
    truncate: bool = True

    @property
    def wishes(self) -> RequestOptions:
        return RequestOptions(self.keep_alive, max(_whole(_option(self.options, "num_ctx") or 0), 0))


@dataclass(frozen=True)
class ForEmbeddings(ForModel):
    input: Annotated[Any, _texts] = ()
    prompt: str = ""  # The older route has this in place of `input`.
    dimensions: int = 0


@dataclass(frozen=True)
class ForText(ForModel):
    stream: bool = True
    format: Annotated[Any, _schema] = None
    think: Annotated[Any, _thinking] = None
    logprobs: bool = False
    top_logprobs: Annotated[int, Range(0, 20)] = 0


@dataclass(frozen=True)
class ForChat(ForText):
    messages: tuple[_Message, ...] = ()
    tools: tuple[_Tool, ...] = ()


@dataclass(frozen=True)
class ForGenerate(ForText):
    prompt: str = ""
    suffix: str = ""
    system: str = ""
    template: str = ""
    raw: bool = False
    context: list[Any] = field(default_factory=list)
    images: tuple[Annotated[str, _image], ...] = ()


def read_request(kind: type[Value], body: bytes) -> Value:
    """Read a body as leniently as Ollama does: keys in any letter case, and `name` as the older word for `model`."""
    if (content := json_object(body.decode(errors="replace"))) is None:
        raise Mistake("The request's body must be a JSON object.")
    content = _lowered(content)
    if isinstance(messages := content.get("messages"), list):
        content["messages"] = [_lowered(each) if isinstance(each, dict) else each for each in messages]
    if content.get("name") and not content.get("model"):
        content["model"] = content["name"]
    return load(kind, content)


def _lowered(content: Json) -> Json:
    return {key.lower(): value for key, value in content.items()}


def chat_request(asked: ForChat) -> Json:
    content = _sampling(asked) | {"messages": _messages(asked.messages)}
    if asked.tools:
        content["tools"] = [_tool(each.function) for each in asked.tools]
    if asked.format:
        content["response_format"] = {"type": "json_schema", "json_schema": {"name": "reply", "schema": asked.format}}
    if asked.think:
        content["chat_template_kwargs"] = asked.think
    if asked.logprobs:
        content |= {"logprobs": True, "top_logprobs": max(asked.top_logprobs, 1)}
        content["stream"] = asked.stream and not asked.tools  # llama-server refuses the three together.
    return content


def generate_request(asked: ForGenerate) -> tuple[str, Json]:
    """Return the engine's route that does what is asked, and the request for it."""
    if asked.template and not _ONLY_THE_PROMPT.fullmatch(asked.template):
        raise Mistake("Elbowroom cannot run a Go template. Leave `template` out, or fill it in and send it with `raw`.")
    if asked.raw and (asked.system or asked.context):
        raise Mistake("A raw prompt goes to the model as it is, so it cannot have `system` or `context`.")
    if not (asked.raw or asked.template or asked.suffix):
        earlier = _unpacked(asked.context)
        if asked.system:
            earlier = (_Message("system", asked.system), *(each for each in earlier if each.role != "system"))
        shared = {name: getattr(asked, name) for name in ForText.__dataclass_fields__}
        last = _Message("user", asked.prompt, images=asked.images)
        return CHAT_ROUTE, chat_request(replace(ForChat(**shared), messages=(*earlier, last)))
    if asked.images:
        raise Mistake("Images need the model's chat template, so they cannot go with `raw`, `template` or `suffix`.")
    content = _sampling(asked) | ({"json_schema": asked.format} if asked.format else {})
    if asked.logprobs:
        content["n_probs"] = max(asked.top_logprobs, 1)
    if asked.suffix and not (asked.raw or asked.template):
        return "/infill", content | {"input_prefix": asked.prompt, "input_suffix": asked.suffix}
    return "/completion", content | {"prompt": asked.prompt}


def _sampling(asked: ForText) -> Json:
    """Leave out what is not given, so that the model's own defaults hold, and what llama-server does not know."""
    content: Json = {"model": asked.model, "stream": asked.stream}
    for name in (*_WHOLE_OPTIONS, *_REAL_OPTIONS, "num_predict", "num_keep"):
        if (value := _option(asked.options, name)) is None:
            continue
        if name in _REAL_OPTIONS:
            content[name] = value
        elif name == "seed":
            content[name] = int(value) % (1 << 32) if value >= 0 else -1
        elif name.startswith("num_"):
            content[name.replace("num_", "n_")] = max(_whole(value), -1)
        else:
            content[name] = _WHOLE_CONTEXT if value < 0 and name.endswith("_last_n") else _whole(value)
    if (stop := asked.options.get("stop")) is not None:
        try:
            content["stop"] = _texts(stop)
        except BadValue as bad:
            raise BadValue(bad.value, bad.wanted, f"options.stop{bad.path}") from None
    return content


def _option(options: Json, name: str) -> float | None:
    try:
        return None if options.get(name) is None else load(float, options[name])
    except BadValue as bad:
        raise BadValue(bad.value, bad.wanted, f"options.{name}") from None


def _whole(value: float) -> int:
    return int(max(min(value, _LARGEST_WHOLE), -_LARGEST_WHOLE))


def _tool(offered: _Offered) -> Json:
    """Fill in what Ollama's clients leave out or send as null, and chat templates rely on."""
    given = {key: value for key, value in offered.parameters.items() if value is not None}
    parameters = given | {"type": given.get("type") or "object", "properties": given.get("properties", {})}
    function = {"name": offered.name, "description": offered.description, "parameters": parameters}
    return {"type": "function", "function": function}


def _messages(messages: tuple[_Message, ...]) -> list[Json]:
    """Tie each tool's result to its call by an id, which templates need and Ollama's clients seldom send."""
    # Mistral's templates want nine letters or digits. They are the same at every turn, or the cache would be lost.
    ids = (f"call{number:05}" for number in count())
    unanswered: list[_Call] = []
    translated = []
    for message in messages:
        entry: Json = {"role": message.role.lower(), "content": message.content}
        if message.images:
            entry["content"] = [{"type": "image_url", "image_url": {"url": each}} for each in message.images]
            entry["content"] += [{"type": "text", "text": message.content}] * bool(message.content)
        if message.thinking:
            entry["reasoning_content"] = message.thinking
        if message.tool_calls:
            unanswered = [replace(each, id=each.id or next(ids)) for each in message.tool_calls]
            entry["tool_calls"] = [
                {"id": each.id, "type": "function", "function": vars(each.function)} for each in unanswered
            ]
        if entry["role"] == "tool":
            call = _take_call(unanswered, message)
            entry["tool_call_id"] = call.id if call else message.tool_call_id or next(ids)
            if name := message.tool_name or (call and call.function.name):
                entry["name"] = name
        translated.append(entry)
    return translated


def _take_call(unanswered: list[_Call], result: _Message) -> _Call | None:
    by_id = (at for at, each in enumerate(unanswered) if each.id == result.tool_call_id)
    by_name = (at for at, each in enumerate(unanswered) if each.function.name == result.tool_name)
    return unanswered.pop(next(by_id, next(by_name, 0))) if unanswered else None


def without_oldest_turns(content: Json, tokens: int, context: int) -> Json | None:
    """Cut a conversation of so many tokens down to fit, or return None if only its last turn is left.

    System messages stay. A turn goes whole, since templates refuse a reply or a result that nothing led to.
    """
    messages = content.get("messages", [])
    sizes = [len(_text_of(each)) + len(str(each.get("tool_calls", ""))) + 1 for each in messages]
    excess = (sum(sizes) + len(str(content.get("tools", "")))) * (1 - _PROMPT_SHARE * context / tokens)
    cut = dropped = 0
    for at, message in enumerate(messages):
        if message["role"] == "user" and dropped:
            cut = at
            if dropped >= excess:
                break
        dropped += 0 if message["role"] == "system" else sizes[at]
    kept = [each for at, each in enumerate(messages) if at >= cut or each["role"] == "system"]
    return content | {"messages": kept} if cut else None


def _text_of(message: Json) -> str:
    content = message["content"]
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def packed_context(messages: list[Json], answer: str) -> list[int]:
    """Return a conversation's text as the numbers of `context`, three bytes in each.

    Ollama gives tokens there, which clients only send back. Text needs no more requests to the engine, and still goes
    through the chat template at the next turn.
    """
    turns = [*([each["role"], _text_of(each)] for each in messages), ["assistant", answer]]
    packed = json.dumps(turns, ensure_ascii=False).encode(errors="replace")
    packed += b" " * (-len(packed) % 3)
    return [_CONTEXT_MARK, *(int.from_bytes(packed[at : at + 3]) for at in range(0, len(packed), 3))]


def _unpacked(context: list[Any]) -> tuple[_Message, ...]:
    if not context:
        return ()
    try:
        if context[0] == _CONTEXT_MARK:
            turns = load(list[list[str]], json.loads(b"".join(int.to_bytes(each, 3) for each in context[1:])))
            return tuple(_Message(role, text) for role, text in turns)
    except (ValueError, TypeError, OverflowError):
        pass
    raise Mistake("`context` is not one that Elbowroom gave. Send it back as it came, or leave it out to start anew.")
