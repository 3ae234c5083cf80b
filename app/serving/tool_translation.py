"""Offers the Responses API's other tools to llama.cpp as plain functions, and translates the model's calls back.

llama.cpp skips every tool that is not a plain function, and refuses a conversation that holds a call to one. Codex
offers MCP servers and sub-agents in namespaces, edits files with a custom tool, and finds more tools by a tool search.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, count
from typing import Any

from elbowroom.app.engine.http_client import parse_event
from elbowroom.app.session.tickets import Json

_KIND_OF_CALL = {"function_call": "function", "custom_tool_call": "custom", "tool_search_call": "tool_search"}
_NO_SUCH_TOOL = "tool_choice names no tool that the model can call. Name one from tools."
_ITEMS_WITH_TOOLS = ("additional_tools", "tool_search_output")
_TEXT_PARAMETER = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
_TEXT_OPENING = re.compile(r'\s*\{\s*"input"\s*:\s*"')
# This stops at the closing quote, before half an escape, and before half a surrogate pair.
_WHOLE_CHARACTERS = re.compile(
    r'(?:[^"\\]|\\["\\/bfnrt]|(?:\\u(?i:d[89ab][0-9a-f]{2}))?\\u(?i:(?!d[89ab])[0-9a-f]{4}))*'
)


@dataclass(frozen=True)
class ClientTool:
    """Identifies a tool as the client knows it."""

    kind: str  # function, custom or tool_search
    name: str
    namespace: str = ""

    @property
    def is_plain(self) -> bool:
        return self.kind == "function" and not self.namespace


@dataclass(frozen=True)
class ToolTranslation:
    changes: Json = field(default_factory=dict)  # the fields of the request to replace
    tools: Mapping[str, ClientTool] = field(default_factory=dict)  # the translated ones, by the name the model sees
    dropped: int = 0  # tools that have no form as a function, such as web search
    mistake: str = ""  # why the request must be refused


def keep_chosen_tools(request: Json) -> ToolTranslation:
    """Make a chat completion or an Anthropic message obey a `tool_choice` that names tools, which llama.cpp ignores."""
    if not isinstance(choice := request.get("tool_choice"), dict):
        return ToolTranslation()
    if choice.get("type") == "allowed_tools" and isinstance(allowed := choice.get("allowed_tools"), dict):
        chosen, mode = objects_in(allowed.get("tools")), allowed.get("mode", "auto")
    elif choice.get("type") in ("function", "tool"):
        chosen, mode = [choice], "required"
    else:
        return ToolTranslation()
    names = [_name_in(each) for each in chosen]
    tools = [tool for tool in objects_in(request.get("tools")) if _name_in(tool) in names]
    if mode == "required" and not tools:
        return ToolTranslation(mistake=_NO_SUCH_TOOL)
    return ToolTranslation({"tools": tools, "tool_choice": {"type": "any"} if choice["type"] == "tool" else mode})


def _name_in(described: Json) -> Any:
    function = described.get("function")
    return (function if isinstance(function, dict) else described).get("name")


def translate_tools(request: Json) -> ToolTranslation:
    """Turn a Responses request's tools into plain functions.

    A request that has only plain functions and built-in tools, and chooses none of them, gets no changes.
    """
    items = objects_in(request.get("input"))
    holders = [request, *(item for item in items if item.get("type") in _ITEMS_WITH_TOOLS)]
    listed = [pair for holder in holders for pair in _definitions(holder)]
    offered = {tool: definition for tool, definition in listed if tool}
    dropped = sum(tool is None for tool, _ in listed)
    called = [tool for item in items if (tool := _called(item))]
    has_outputs = any(item.get("type") == "custom_tool_call_output" for item in items)
    choice = request.get("tool_choice")
    chooses = isinstance(choice, dict) and choice.get("type") in ("allowed_tools", "function")
    if len(holders) == 1 and not has_outputs and not chooses and all(tool.is_plain for tool in (*offered, *called)):
        return ToolTranslation(dropped=dropped)

    names = _function_names([*offered], called)
    changes, allowed = Json(), [*offered]
    if items:
        changes["input"] = [plain for item in request["input"] for plain in _plain_items(item, names)]
    # llama.cpp takes a choice that is an object for "auto", so the model is shown only the tools that it may call.
    if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        chosen = {tool for each in objects_in(choice.get("tools")) for tool in _chosen(each, allowed)}
        allowed, changes["tool_choice"] = [tool for tool in allowed if tool in chosen], choice.get("mode", "auto")
    elif isinstance(choice, dict) and choice.get("type") in _KIND_OF_CALL.values():
        allowed, changes["tool_choice"] = _chosen(choice, allowed), "required"
    if changes.get("tool_choice") == "required" and not allowed:
        return ToolTranslation(mistake=_NO_SUCH_TOOL)
    changes["tools"] = [_function(tool, offered[tool], names[tool]) for tool in allowed]
    return ToolTranslation(changes, {name: tool for tool, name in names.items() if not tool.is_plain}, dropped)


def objects_in(value: Any) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _definitions(holder: Json) -> Iterator[tuple[ClientTool | None, Json]]:
    """Yield each tool with its definition. A tool that cannot become a function is None."""
    for definition in objects_in(holder.get("tools")):
        if definition.get("type") != "namespace":
            yield _tool(definition.get("type"), definition, None), definition
            continue
        about = definition.get("description")
        for member in objects_in(definition.get("tools")):
            if about:  # It can be an MCP server's whole manual, so only the first member carries it.
                about = f"About the {definition.get('name')} tools: {about}"
                member, about = member | {"description": _paragraphs(member.get("description"), about)}, None
            yield _tool(member.get("type"), member, definition.get("name")), member


def _tool(kind: Any, described: Json, namespace: Any) -> ClientTool | None:
    if kind == "tool_search" and described.get("execution") == "client":
        return ClientTool(kind, kind)
    if kind in ("function", "custom") and isinstance(name := described.get("name"), str):
        return ClientTool(kind, name, namespace if isinstance(namespace, str) else "")
    return None


def _called(item: Json) -> ClientTool | None:
    return _tool(_KIND_OF_CALL.get(str(item.get("type"))), item, item.get("namespace"))


def _chosen(choice: Json, offered: list[ClientTool]) -> list[ClientTool]:
    """Return the tools that a choice names. A name without a namespace means the tool outside any, if there is one."""
    kind, name, namespace = choice.get("type"), choice.get("name"), choice.get("namespace")
    if kind == "namespace":
        return [tool for tool in offered if tool.namespace == name]
    alike = [tool for tool in offered if tool.kind == kind and (tool.name == name or kind == "tool_search")]
    exact = [tool for tool in alike if tool.namespace == (namespace or "")]
    return exact if exact or namespace else alike


def _function_names(offered: list[ClientTool], called: list[ClientTool]) -> dict[ClientTool, str]:
    """Name each tool for the model.

    Plain functions keep their names, and every other tool gets one of its own, with a number if that is taken.
    """
    names = {tool: tool.name for tool in (*offered, *called) if tool.is_plain}
    taken = {_rule_name(tool.name) for tool in offered if tool.is_plain}
    numbers = count(2)
    for tool in (*offered, *called):
        if tool not in names:
            wanted = re.sub(r"[^\w-]", "_", f"{tool.namespace}__{tool.name}" if tool.namespace else tool.name)
            candidates = chain([wanted], (f"{wanted}_{number}" for number in numbers))
            names[tool] = next(name for name in candidates if _rule_name(name) not in taken)
            taken.add(_rule_name(names[tool]))
    return names


def _rule_name(name: str) -> str:
    """Return the name that some builds give to a tool's grammar rule, which `a_b` and `a__b` would share."""
    return re.sub(r"[^a-zA-Z0-9-]+", "-", name)


def _function(tool: ClientTool, definition: Json, name: str) -> Json:
    """Describe a tool as a plain function.

    `defer_loading` is left out, since it would hide the tool until a search that may never run.
    """
    description, parameters = definition.get("description"), definition.get("parameters")
    if tool.kind == "custom":
        form = definition.get("format")
        grammar = isinstance(form, dict) and form.get("definition")
        description = _paragraphs(
            description,
            "Pass the tool's whole free-form text as the `input` argument.",
            grammar and f"That text must match this {definition['format'].get('syntax')} grammar:\n{grammar}",
        )
        parameters = _TEXT_PARAMETER
    function = {"type": "function", "name": name, "description": description or ""}
    strict = {"strict": definition["strict"]} if definition.get("strict") is not None else {}
    return function | {"parameters": parameters or {"type": "object", "properties": {}}} | strict


def _paragraphs(*texts: Any) -> str:
    return "\n\n".join(str(text) for text in texts if text)


def _plain_items(item: Any, names: Mapping[ClientTool, str]) -> list[Any]:
    """Return what stands for one item of the conversation. One that only brought tools has no place in it."""
    if not isinstance(item, dict):
        return [item]
    kind, call_id = item.get("type"), item.get("call_id")
    if (tool := _called(item)) and not tool.is_plain:
        arguments = {"input": item.get("input")} if tool.kind == "custom" else item.get("arguments")
        text = arguments if tool.kind == "function" else json.dumps(arguments, ensure_ascii=False)
        return [{"type": "function_call", "call_id": call_id, "name": names[tool], "arguments": text}]
    if kind == "custom_tool_call_output":
        return [item | {"type": "function_call_output"}]
    if kind == "tool_search_output" and call_id and item.get("execution") != "server":
        found = ", ".join(names[tool] for tool, _ in _definitions(item) if tool)
        return [{"type": "function_call_output", "call_id": call_id, "output": f"Tools found: {found or 'none'}"}]
    return [] if kind in (*_ITEMS_WITH_TOOLS, "tool_search_call") else [item]


class CallTranslator:
    """Puts the calls in one reply into the client's own form."""

    def __init__(self, tools: Mapping[str, ClientTool]) -> None:
        self._tools = tools
        # The key is the item's id. A tool search has no deltas, so its value is None.
        self._texts: dict[str, _StreamedText | None] = {}

    def whole_reply(self, body: bytes) -> bytes:
        reply = parse_event(body)
        if not isinstance(reply, dict) or (translated := self._response(reply)) == reply:
            return body
        return json.dumps(translated).encode()

    def events(self, chunk: bytes) -> bytes:
        """Translate the calls in `chunk`, which holds whole events as the meter yields them.

        Events without a call are not parsed.
        """
        *events, rest = chunk.split(b"\n\n")
        return b"".join(self._event(raw) if b"function_call" in raw else raw + b"\n\n" for raw in events) + rest

    def _event(self, raw: bytes) -> bytes:
        event = parse_event(raw)
        if not isinstance(event, dict) or (events := self._translated(event)) == [event]:
            return raw + b"\n\n"
        return "".join(f"event: {each.get('type')}\ndata: {json.dumps(each)}\n\n" for each in events).encode()

    def _translated(self, event: Json) -> list[Json]:
        if isinstance(response := event.get("response"), dict):
            return [event | {"response": self._response(response)}]
        if isinstance(item := event.get("item"), dict):
            return self._item_events(event, item)
        if (item_id := event.get("item_id")) not in self._texts:
            return [event]
        if (text := self._texts[item_id]) and event.get("type") == "response.function_call_arguments.delta":
            return [event | {"type": "response.custom_tool_call_input.delta", "delta": text.add(event["delta"])}]
        return []

    def _item_events(self, event: Json, item: Json) -> list[Json]:
        is_open = event.get("type") == "response.output_item.added"
        call = self._call(item, is_open)
        last = event | {"item": call}
        if call.get("type") == item.get("type"):
            return [last]
        item_id = call["id"]
        text = _StreamedText() if "input" in call else None
        if is_open:
            self._texts[item_id] = text
        if is_open or not text:
            return [last]
        place = {"item_id": item_id} | {key: event[key] for key in ("output_index",) if key in event}
        sent = (self._texts.get(item_id) or text).sent
        rest = call["input"][len(sent) :] if call["input"].startswith(sent) else ""
        delta = [{"type": "response.custom_tool_call_input.delta", "delta": rest, **place}] if rest else []
        return [*delta, {"type": "response.custom_tool_call_input.done", "input": call["input"], **place}, last]

    def _response(self, response: Json) -> Json:
        output = objects_in(response.get("output"))
        return response | {"output": [self._call(item) for item in output]} if output else response

    def _call(self, item: Json, is_open: bool = False) -> Json:
        if item.get("type") != "function_call" or not (tool := self._tools.get(item.get("name", ""))):
            return item
        call = item | {"name": tool.name} | ({"namespace": tool.namespace} if tool.namespace else {})
        if tool.kind == "function":
            return call
        call.setdefault("id", item.get("call_id"))  # Older builds give none, and their deltas name the call_id.
        written = call.pop("arguments", "")
        arguments = _arguments(written)
        if tool.kind == "tool_search":
            del call["name"]
            return call | {"type": "tool_search_call", "execution": "client", "arguments": arguments}
        if isinstance(text := arguments.get("input"), str) or is_open:
            return call | {"type": "custom_tool_call", "input": "" if is_open else text}
        # A call that was cut off stays in its JSON, since half a command could run as a different one.
        return call | {"type": "custom_tool_call", "input": written, "status": "incomplete"}


def _arguments(written: str) -> Json:
    with suppress(ValueError, RecursionError):
        if isinstance(arguments := json.loads(written, strict=False), dict):
            return arguments
    return {}


class _StreamedText:
    """Reads the string out of `{"input": "…"}` while that arrives in pieces."""

    def __init__(self) -> None:
        self.sent, self._unread, self._has_begun = "", "", False

    def add(self, piece: str) -> str:
        """Return the characters that this piece completes."""
        self._unread += piece
        if not self._has_begun and (opening := _TEXT_OPENING.match(self._unread)):
            self._unread, self._has_begun = self._unread[opening.end() :], True
        if not self._has_begun or not (whole := _WHOLE_CHARACTERS.match(self._unread)):
            return ""
        text: str = json.loads(f'"{whole[0]}"', strict=False)
        self.sent, self._unread = self.sent + text, self._unread[whole.end() :]
        return text
