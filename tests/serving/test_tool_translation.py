"""Namespaces, custom tools and tool searches reach the model, and its calls come back in the client's form."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from elbowroom.app.engine.loopback import Endpoint
from elbowroom.app.serving.client_request import read_client_request
from elbowroom.app.serving.gateway import Gateway
from elbowroom.app.serving.tool_translation import CallTranslator
from elbowroom.app.session.address import Serving
from elbowroom.app.session.status import State
from tests.serving.test_gateway import OneEngine
from tests.support.served_app import events_in

PATCH = '*** Begin Patch\n+say "héllo" \\n 😀 function_call\n\n*** End Patch'
FORMAT = {"type": "grammar", "syntax": "lark", "definition": 'start: "*** Begin Patch"'}
SEARCH = {"type": "tool_search", "execution": "client", "parameters": {"type": "object"}}


def function(name, **more):
    return {"type": "function", "name": name, "parameters": {"type": "object", "properties": {}}, **more}


def custom(name, **more):
    return {"type": "custom", "name": name, **more}


def namespace(name, *tools):
    return {"type": "namespace", "name": name, "description": f"All about {name}.", "tools": list(tools)}


TOOLS = [function("find"), namespace("crm", function("find"), custom("note")), custom("patch", format=FORMAT), SEARCH]


def read(path="/v1/responses", **request):
    return read_client_request(path, json.dumps({"input": "hi"} | request).encode())


def sent(**request):
    return json.loads(read(**request).body)


def names(request):
    return [tool["name"] for tool in request["tools"]]


def call(name, arguments="{}", number=0):
    ids = {"id": f"fc_{number}", "call_id": f"call_{number}"}
    return {"type": "function_call", "status": "completed", "name": name, "arguments": arguments, **ids}


def stream_of(calls, step=3):
    """The events in llama.cpp's order, which closes every item at the end."""
    events = [{"type": "response.created", "response": {"id": "r", "status": "in_progress"}}]
    for at, each in enumerate(calls):
        opened, text = each | {"arguments": "", "status": "in_progress"}, each["arguments"]
        events.append({"type": "response.output_item.added", "output_index": at, "item": opened})
        delta = {"type": "response.function_call_arguments.delta", "output_index": at, "item_id": each["id"]}
        events += [delta | {"delta": text[start : start + step]} for start in range(0, len(text), step)]
    events += [{"type": "response.output_item.done", "output_index": at, "item": each} for at, each in enumerate(calls)]
    events.append({"type": "response.completed", "response": {"id": "r", "status": "completed", "output": calls}})
    return "".join(f"event: {e['type']}\ndata: {json.dumps(e, ensure_ascii=False)}\n\n" for e in events).encode()


def translated(calls, tools=TOOLS, step=3):
    return events_in(CallTranslator(read(tools=tools).translated_tools).events(stream_of(calls, step)).decode())


def client_of(endpoint):
    http = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=f"{endpoint.url}/v1", api_key=endpoint.key, max_retries=0, http_client=http)


@pytest.fixture
def stand_in():
    """The gateway, before an engine that makes the calls in `.calls` and cuts its reply in the middle of events."""
    state = SimpleNamespace(calls=[], requests=[])

    class Engine(BaseHTTPRequestHandler):
        def do_POST(self):
            state.requests.append(request := json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            streams = request.get("stream")
            body = stream_of(state.calls) if streams else json.dumps({"id": "r", "output": state.calls}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream" if streams else "application/json")
            self.end_headers()
            for start in range(0, len(body), 997):
                self.wfile.write(body[start : start + 997])
                threading.Event().wait(0.03)  # The gateway gathers what arrives together.

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Engine) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        dispatcher = OneEngine(Endpoint(f"http://127.0.0.1:{server.server_port}", "key"), lambda reading: None)
        dispatcher.is_alone = lambda ticket: False
        gateway = Gateway(Serving(port=0), dispatcher, dispatcher)
        with client_of(gateway.endpoint) as state.client:
            yield state
        gateway.close()
        server.shutdown()


@pytest.mark.parametrize("streams", [True, False])
def test_openais_client_gets_each_call_in_its_own_form_and_can_send_it_back(stand_in, streams):
    text = json.dumps({"input": PATCH}, ensure_ascii=False)
    written = [("find", "{}"), ("crm__find", "{}"), ("crm__note", text), ("patch", text), ("tool_search", '{"q": 1}')]
    stand_in.calls = [call(*each, number) for number, each in enumerate(written)]
    responses, asked = stand_in.client.responses, {"model": "local", "tools": TOOLS}
    if streams:
        with responses.stream(input="hi", **asked) as stream:
            events, output = list(stream), stream.get_final_response().output
        deltas = [each for each in events if each.type == "response.custom_tool_call_input.delta"]
        assert "".join(each.delta for each in deltas if each.item_id == "fc_3") == PATCH
        assert [each.input for each in events if each.type == "response.custom_tool_call_input.done"] == [PATCH] * 2
        assert {each.item_id for each in events if "function_call_arguments" in each.type} == {"fc_0", "fc_1"}
        for stage in ("added", "done"):
            items = [each.item for each in events if each.type == f"response.output_item.{stage}"]
            assert list(map(identity, items)) == list(map(identity, output))
    else:
        output = responses.create(input="hi", **asked).output
    assert list(map(identity, output)) == [
        ("function_call", None, "find"),
        ("function_call", "crm", "find"),
        ("custom_tool_call", "crm", "note"),
        ("custom_tool_call", None, "patch"),
        ("tool_search_call", None, None),
    ]
    assert (output[3].input, output[4].arguments, output[4].execution) == (PATCH, {"q": 1}, "client")

    responses.create(input=[*output, {"type": "custom_tool_call_output", "call_id": "call_3", "output": "Ok"}], **asked)
    *earlier, result = stand_in.requests[-1]["input"]
    assert [(each["name"], each["arguments"]) for each in earlier] == written
    assert {each["type"] for each in earlier} == {"function_call"}
    assert result == {"type": "function_call_output", "call_id": "call_3", "output": "Ok"}


def identity(item):
    return item.type, getattr(item, "namespace", None), getattr(item, "name", None)


def test_a_choice_of_a_tool_that_is_not_offered_is_refused(stand_in):
    with pytest.raises(openai.BadRequestError, match="tool_choice names no tool"):
        stand_in.client.responses.create(model="local", input="hi", tools=TOOLS, tool_choice=custom("absent"))
    assert not stand_in.requests


@pytest.mark.parametrize("path", ["/v1/responses", "/responses", "/v1/responses/input_tokens"])
def test_the_model_is_told_all_that_the_client_said_of_its_tools(path):
    asked = read(path, tools=[*TOOLS, {"type": "web_search"}, {"type": "tool_search"}])
    request = json.loads(asked.body)
    assert names(request) == ["find", "crm__find", "crm__note", "patch", "tool_search"]
    assert {tool["type"] for tool in request["tools"]} == {"function"}
    assert json.dumps(request).count("All about crm.") == 1
    assert FORMAT["definition"] in request["tools"][3]["description"]
    assert asked.dropped_tools == 2


def test_a_request_with_only_plain_and_built_in_tools_is_untouched():
    request = {"input": [call("find")], "tools": [function("find"), {"type": "web_search"}]}
    body = json.dumps(request | {"tool_choice": "required"}, indent=1).encode()
    asked = read_client_request("/v1/responses", body)
    assert (asked.body, asked.translated_tools, asked.dropped_tools) == (body, {}, 1)


@pytest.mark.parametrize(
    ("choice", "mode", "offered"),
    [
        ("none", "none", ["find", "crm__find", "crm__note", "patch", "tool_search"]),
        (custom("patch"), "required", ["patch"]),
        (custom("note"), "required", ["crm__note"]),
        (function("find"), "required", ["find"]),
        (function("find", namespace="crm"), "required", ["crm__find"]),
        ({"type": "allowed_tools", "mode": "auto", "tools": [namespace("crm")]}, "auto", ["crm__find", "crm__note"]),
        ({"type": "allowed_tools", "mode": "required", "tools": [custom("patch")]}, "required", ["patch"]),
    ],
)
def test_a_choice_of_tools_binds_the_model(choice, mode, offered):
    request = sent(tools=TOOLS, tool_choice=choice)
    assert (request["tool_choice"], names(request)) == (mode, offered)


def test_tools_that_arrive_within_the_conversation_are_offered():
    found = [namespace("mail", function("send", defer_loading=True, description=None))]
    search = {"call_id": "c", "execution": "client"}
    items = [
        {"type": "additional_tools", "role": "developer", "tools": [custom("patch")]},
        {"role": "user", "content": "hi"},
        {"type": "tool_search_call", "arguments": {"query": "mail"}, **search},
        {"type": "tool_search_output", "tools": found, **search},
    ]
    request = sent(tools=[SEARCH], input=items)
    assert names(request) == ["tool_search", "patch", "mail__send"]
    assert "defer_loading" not in request["tools"][2]
    assert [each.get("type") for each in request["input"]] == [None, "function_call", "function_call_output"]
    assert "mail__send" in request["input"][2]["output"]


def test_an_earlier_call_is_translated_when_its_tool_is_no_longer_offered():
    earlier = {"type": "custom_tool_call", "call_id": "c", "name": "find", "input": "x"}
    assert sent(input=[earlier])["input"][0]["arguments"] == '{"input": "x"}'
    assert sent(input=[earlier], tools=[function("find")])["input"][0]["name"] != "find"


NAMES = st.sampled_from(["a", "b", "a_b", "a__b", "a.b", "a__b_2", "b__a", "a_", "_b", "tool_search"])
QUICK = settings(max_examples=100, derandomize=True, deadline=None, database=None)


@QUICK
@given(st.lists(st.tuples(st.sampled_from(["function", "custom"]), st.none() | NAMES, NAMES), unique=True))
def test_each_call_goes_to_its_own_tool_however_alike_the_names(wanted):
    tools = [{"type": kind, "name": name} for kind, _, name in wanted]
    tools = [namespace(group, tool) if group else tool for tool, (_, group, _) in zip(tools, wanted, strict=True)]
    calls = [call(name, '{"input": ""}', at) for at, name in enumerate(names(sent(tools=tools)))]
    output = translated(calls, tools)[-1]["response"]["output"]
    assert [(each["type"].split("_")[0], each.get("namespace"), each["name"]) for each in output] == wanted


@QUICK
@given(st.text() | st.just(PATCH), st.booleans(), st.sampled_from([{}, {"why": "x"}]), st.integers(1, 9))
def test_the_deltas_of_a_custom_call_add_up_to_its_input(text, escaped, before, step):
    events = translated([call("patch", json.dumps(before | {"input": text}, ensure_ascii=escaped))], step=step)
    assert "".join(each.get("delta", "") for each in events) == text == events[-2]["item"]["input"]


def test_half_a_custom_call_does_not_pass_for_a_whole_one():
    (item,) = translated([call("patch", '{"input": "DELETE FROM users')])[-1]["response"]["output"]
    assert (item["status"], item["input"]) == ("incomplete", '{"input": "DELETE FROM users')


@pytest.mark.parametrize("odd", [None, 3, "x", [], [[]], {}, {"a": []}])
def test_a_field_of_the_wrong_type_is_left_for_the_engine_to_judge(odd):
    def spoiled(value):
        return [value | {key: odd} for key in (*value, "namespace", "description")]

    tools = [each for tool in TOOLS for each in spoiled(tool)]
    items = [odd, *spoiled(call("find")), *spoiled({"type": "tool_search_output", "call_id": "c", "tools": TOOLS})]
    for choice in (odd, {"type": "allowed_tools", "tools": tools}):
        request = sent(tools=[odd, *tools, *TOOLS], input=items, tool_choice=choice)
        assert "patch" in names(request)
        assert request["input"][0] == odd


# SmolLM2's own template has no tools.
TEMPLATE = (
    "{% if tools %}<|im_start|>system\nTools: {{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for each in messages %}<|im_start|>{{ each.role }}\n{{ each.content or '' }}"
    "{% for call in each.tool_calls or [] %}<tool_call>\n"
    '{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}\n</tool_call>'
    "{% endfor %}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


@pytest.mark.each_engine
def test_the_real_engine_calls_a_namespaced_and_a_custom_tool(bench, real_model, tmp_path):
    (template := tmp_path / "tools.jinja").write_text(TEMPLATE)
    bench.start(real_model, flags=("--chat-template-file", str(template)))
    earlier = [
        {"role": "user", "content": "Find Ann."},
        call("find") | {"namespace": "crm"},
        {"type": "function_call_output", "call_id": "call_0", "output": "Found."},
        {"role": "user", "content": "Patch hello."},
        {"type": "custom_tool_call", "call_id": "call_1", "name": "patch", "input": "hello"},
        {"type": "custom_tool_call_output", "call_id": "call_1", "output": "Done."},
    ]
    cases = [
        ("Find Ann.", function("find", namespace="crm"), ("function_call", "crm", "find")),
        ("Patch hello.", custom("patch"), ("custom_tool_call", None, "patch")),
    ]
    with client_of(bench.supervisor.wait(State.READY).address) as client:
        for words, choice, expected in cases:
            said = [*earlier * 2, {"role": "user", "content": words}]
            asked = {"model": "local", "input": said, "tools": TOOLS, "tool_choice": choice, "temperature": 0}
            asked |= {"parallel_tool_calls": False, "max_output_tokens": 60}
            whole = client.responses.create(**asked).output[-1]
            events = list(client.responses.create(**asked, stream=True))
            items = [whole, *(each.item for each in events if hasattr(each, "item")), *events[-1].response.output]
            assert [identity(each) for each in items if each.type != "message"] == [expected] * 4
    assert whole.input == "hello"
    assert "".join(each.delta for each in events if each.type == "response.custom_tool_call_input.delta") == "hello"


@pytest.mark.parametrize(
    ("path", "tool", "choice", "sent"),
    [
        ("/v1/chat/completions", lambda name: {"type": "function", "function": {"name": name}}, None, "required"),
        ("/v1/messages", lambda name: {"name": name}, {"type": "tool", "name": "b"}, {"type": "any"}),
        ("/v1/responses", lambda name: {"type": "function", "name": name}, None, "required"),
    ],
)
def test_a_choice_of_one_plain_function_is_obeyed_in_every_api(path, tool, choice, sent):
    def read(*names):
        request = {"tools": [tool(name) for name in names], "tool_choice": choice or tool("b")}
        return read_client_request(path, json.dumps(request).encode())

    body = json.loads(read("a", "b").body)
    assert ([each.get("function", each)["name"] for each in body["tools"]], body["tool_choice"]) == (["b"], sent)
    assert "names no tool" in read("a").mistake
