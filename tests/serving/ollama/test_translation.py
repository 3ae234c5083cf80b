"""Ollama's requests become llama-server's, and its replies Ollama's. No engine runs."""

import asyncio
import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from elbowroom.app.serving.client_reply import PING, data_event
from elbowroom.app.serving.client_request import RequestOptions
from elbowroom.app.serving.ollama.replies import TextReply, shortened
from elbowroom.app.serving.ollama.requests import (
    ForChat,
    ForGenerate,
    Mistake,
    chat_request,
    generate_request,
    packed_context,
    read_request,
    without_oldest_turns,
)
from elbowroom.app.store.schema import BadValue

TIMINGS = {"cache_n": 3, "prompt_n": 4, "prompt_ms": 1.5, "predicted_n": 2, "predicted_ms": 2.5}


def read(kind=ForChat, **fields):
    return read_request(kind, json.dumps({"model": "m", **fields}).encode())


def chat(**fields):
    return chat_request(read(**fields))


def generate(**fields):
    return generate_request(read(ForGenerate, **{"prompt": "Hi", **fields}))


@pytest.mark.parametrize(
    ("sent", "seconds"),
    [
        *((None, None), (0, 0), ("0", 0), ("0s", 0), ("-0s", 0), (90, 90), (1.5, 1.5), ("5m", 300), ("1h30m", 5400)),
        *(("1.5h", 5400), (".5s", 0.5), ("250ms", 0.25), ("+2s", 2), ("600", 600)),
        *((-1, math.inf), ("-1", math.inf), ("-1m", math.inf), ("2562047h", math.inf), (1e18, math.inf)),
    ],
)
def test_keep_alive_is_seconds_or_a_duration(sent, seconds):
    assert read(keep_alive=sent).wishes.keep_seconds == seconds


def test_options_get_the_engines_names_and_unknown_ones_are_left_out():
    known = {"temperature": 0, "top_k": 20.0, "mirostat": 2, "min_p": 0.1, "seed": 7, "stop": ["\n"]}
    others = {"num_gpu": 99, "use_mmap": False, "tfs_z": 1, "made_up": [], "top_p": None, "lora": [], "num_ctx": 9000}
    options = known | others | {"num_predict": -2, "num_keep": 5}
    expected = {"model": "m", "stream": True, "messages": [], "n_predict": -1, "n_keep": 5}
    assert chat(options=options) == expected | known
    assert read(options=options).wishes == RequestOptions(longest_context=9000)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"model": ""}, "model is"),
        ({"keep_alive": "5 minutes"}, "keep_alive is"),
        ({"keep_alive": True}, "keep_alive is"),
        ({"keep_alive": math.nan}, "keep_alive is"),
        ({"think": "hard"}, "think is"),
        ({"format": "yaml"}, "format is"),
        ({"top_logprobs": 21}, "from 0 to 20"),
        ({"options": {"temperature": "hot"}}, "options.temperature is"),
        ({"options": {"stop": [1]}}, r"options.stop\[0\] is"),
        ({"messages": [{"role": "user", "content": []}]}, r"messages\[0\].content is"),
        ({"messages": [{"role": "user", "images": ["http://127.0.0.1/cat.png"]}]}, "an image in base64"),
        ({"tools": [{"function": {}}]}, r"tools\[0\].function.name is missing"),
    ],
)
def test_a_wrong_value_is_named(fields, words):
    with pytest.raises(BadValue, match=words):
        chat(**fields)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["role", "function", "name", "seed", "stop", "num_ctx"]), inner)
    ),
)


@pytest.mark.parametrize("name", sorted({*ForChat.__dataclass_fields__, *ForGenerate.__dataclass_fields__}))
@given(value=JSON)
def test_any_value_is_translated_or_refused_in_words(name, value):
    for translate in (chat, generate, lambda **fields: read(**fields).wishes):
        try:
            assert translate(**{name: value})
        except (BadValue, Mistake) as refused:
            assert str(refused)


def test_keys_may_be_in_any_case_and_the_model_may_be_called_name():
    asked = read_request(ForChat, b'{"Name": "m", "Messages": [{"Role": "User", "Content": "Hi"}], "Stream": false}')
    assert chat_request(asked) == {"model": "m", "stream": False, "messages": [{"role": "user", "content": "Hi"}]}


def test_each_result_is_tied_to_its_call_by_id_by_name_or_by_order():
    calls = [{"function": {"name": name, "arguments": {"city": "Zürich"}}} for name in ("rain", "sun", "sun", "wind")]
    calls[2]["id"] = "own"
    results = [{"tool_call_id": "own"}, {"tool_name": "sun"}, {"tool_name": "wind"}, {}]
    messages = [{"role": "assistant", "tool_calls": calls}, *({"role": "tool", **each} for each in results)]
    caller, *answers = chat(messages=messages)["messages"]
    ids = [each["id"] for each in caller["tool_calls"]]
    assert len(set(ids)) == 4
    assert [(ids.index(each["tool_call_id"]), each["name"]) for each in answers] == [
        (2, "sun"),
        (1, "sun"),
        (3, "wind"),
        (0, "rain"),
    ]
    assert caller["tool_calls"][0]["function"] == {"name": "rain", "arguments": '{"city": "Zürich"}'}


def test_images_and_thinking_are_carried():
    asked = chat(messages=[{"role": "user", "content": "What?", "images": ["aGVs\nbG8="]}], think="max")
    image, text = asked["messages"][0]["content"]
    assert (image["image_url"]["url"], text["text"]) == ("data:image/png;base64,aGVsbG8=", "What?")
    assert asked["chat_template_kwargs"] == {"enable_thinking": True, "reasoning_effort": "high"}
    assert chat(think=False)["chat_template_kwargs"] == {"enable_thinking": False}
    assert chat(messages=[{"role": "assistant", "thinking": "Hm."}])["messages"][0]["reasoning_content"] == "Hm."


def test_a_prompt_goes_to_the_route_that_does_what_it_asks():
    assert [each["role"] for each in generate(system="Be brief.")[1]["messages"]] == ["system", "user"]
    common = {"model": "m", "stream": True}
    assert generate(raw=True) == generate(template="{{ .Prompt }}") == ("/completion", common | {"prompt": "Hi"})
    assert generate(suffix="!") == ("/infill", common | {"input_prefix": "Hi", "input_suffix": "!"})
    for fields in ({"template": "[INST] {{ .Prompt }}"}, {"raw": True, "system": "x"}, {"context": [1, 2, 3]}):
        with pytest.raises(Mistake):
            generate(**fields)


@given(st.text(), st.text())
def test_a_context_brings_the_conversation_back(question, answer):
    context = packed_context([{"role": "system", "content": "Old"}, {"role": "user", "content": question}], answer)
    assert all(0 <= each < 1 << 31 for each in context)
    said = [each["content"] for each in generate(context=context, system="New")[1]["messages"]]
    assert said == ["New", question, answer, "Hi"]


def test_a_long_conversation_loses_whole_turns_from_its_start():
    turn = [{"role": role, "content": "x" * 99} for role in ("user", "assistant", "tool", "assistant")]
    system = {"role": "system", "content": ""}
    assert without_oldest_turns({"messages": [system, *turn * 10]}, 2000, 1000)["messages"] == [system, *turn * 3]
    assert without_oldest_turns({"messages": [system, *turn * 10]}, 10**6, 1000)["messages"] == [system, *turn]
    assert without_oldest_turns({"messages": [system, *turn]}, 2000, 1000) is None


def delta(finish=None, **said):
    return data_event({"choices": [{"delta": said, "finish_reason": finish}], "timings": TIMINGS})


def answered(stream, **fields):
    """The status and the lines that a client gets, where our own route sends `stream` a few bytes at a time."""
    sent = []

    async def send(message):
        sent.append(message)

    async def run():
        reply = TextReply(read(**fields), send)
        headers = [(b"Content-Type", b"text/event-stream")]
        await reply.take({"type": "http.response.start", "status": 200, "headers": headers})
        for at in range(0, len(stream), 7):
            await reply.take({"type": "http.response.body", "body": stream[at : at + 7], "more_body": True})
        if response := await reply.end({}):
            await response({"type": "http"}, None, send)

    asyncio.run(run())
    return sent[0]["status"], list(map(json.loads, b"".join(each["body"] for each in sent[1:]).splitlines()))


def test_a_stream_has_whole_calls_no_pings_and_its_figures_last():
    pieces = [
        {"index": 0, "id": "a", "function": {"name": "sun", "arguments": '{"ci'}},
        {"index": 0, "function": {"arguments": 'ty": "Bern"}'}},
        {"index": 1, "id": "b", "function": {"name": "sun", "arguments": '{"cut'}},
    ]
    stream = PING + delta(role="assistant", content=None) + delta(reasoning_content="Hm.") + PING + delta(content="é")
    stream += b"".join(delta(tool_calls=[each]) for each in pieces) + delta("length") + b"data: [DONE]\n\n"
    _, lines = answered(stream)
    call = {"id": "a", "function": {"index": 0, "name": "sun", "arguments": {"city": "Bern"}}}
    said = [{"thinking": "Hm."}, {"content": "é"}, {"tool_calls": [call]}, {}]
    assert [each["message"] for each in lines] == [{"role": "assistant", "content": ""} | each for each in said]
    assert [each["done"] for each in lines] == [False, False, False, True]
    figures = {"done_reason": "length", "prompt_eval_count": 7, "eval_count": 2, "eval_duration": 2_500_000}
    assert figures.items() <= lines[-1].items()


def test_a_failure_keeps_its_status_until_the_first_word_and_is_then_the_last_line():
    failure = data_event({"error": {"code": 503, "message": "Paused.", "type": "unavailable_error"}})
    assert answered(PING + failure) == (503, [{"error": "Paused."}])
    status, lines = answered(delta(content="Hi") + failure)
    assert (status, lines[1:]) == (200, [{"error": "Paused."}])
    assert answered(delta(content="Hi"))[1][1:] == [{"error": "The engine stopped before it had answered."}]


def test_a_shortened_vector_has_length_one_again():
    assert shortened([0.3, 0.4, 0.866], 2) == pytest.approx([0.6, 0.8])
    assert shortened([0.6, 0.8], 5) == shortened([0.6, 0.8], 0) == [0.6, 0.8]
