"""Requests that llama.cpp alone would refuse or answer wrongly: images, and last assistant messages."""

import base64
import json
import string

import pytest

from elbowroom.app.profiles.last_loads import LastLoads
from elbowroom.app.serving.client_request import read_client_request
from tests.support.hollow import load_shape, write_projector
from tests.support.served_app import ENDLESS, serving

PICTURE = base64.b64encode(b"P6 2 2 255\n" + bytes(12)).decode()
URL, ASKED = f"data:image/png;base64,{PICTURE}", {"type": "text", "text": "What colour?"}
FOR_ANTHROPIC = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PICTURE}}
WITH_AN_IMAGE = {
    "/v1/chat/completions": {
        "messages": [{"role": "user", "content": [ASKED, {"type": "image_url", "image_url": {"url": URL}}]}]
    },
    "/v1/messages": {"messages": [{"role": "user", "content": [ASKED, FOR_ANTHROPIC]}]},
    "/v1/responses": {"input": [{"role": "user", "content": [{"type": "input_image", "image_url": URL}]}]},
}
USER = {"role": "user", "content": "Hi"}


def with_image(app, path="/v1/chat/completions", model="alpha"):
    limits = {"model": model, "max_tokens": 2, "max_output_tokens": 2, **ENDLESS}
    return app.http.post(path, json=WITH_AN_IMAGE[path] | limits)


@pytest.mark.each_engine
def test_an_image_loads_the_projector_beside_the_model_for_as_long_as_that_runs(library, home):
    write_projector(library("alpha").with_name("mmproj-F16.gguf"), 256, layers=1, side=56)
    with serving("serve") as app:
        [listed] = app.http.get("/v1/models").json()["data"]
        assert "image" in listed["architecture"]["input_modalities"]
        app.ask(model="alpha")
        blind, context = app.engine, app.status()["context"]
        assert ("--mmproj" in blind.cmdline(), app.http.get("/props").json()["modalities"]["vision"]) == (False, True)
        assert (reply := with_image(app)).is_success, reply.text
        seeing = app.engine
        assert ("--mmproj" in seeing.cmdline(), app.status()["context"]) == (True, context)
        assert all(with_image(app, path).is_success for path in WITH_AN_IMAGE)
        assert app.engine == seeing
        sound = {"type": "input_audio", "input_audio": {"data": PICTURE, "format": "wav"}}
        for part in (sound, {"type": "image_url", "image_url": {"url": "file://a.png"}}):
            refused = app.post(model="alpha", messages=[{"role": "user", "content": [part]}])
            assert (refused.status_code, "--" in refused.text, "mmproj" in refused.text) == (400, False, False)
        app.http.post("/control/unload")
        assert with_image(app, model="gpt-4o").is_success
    assert [each.goal.vision for each in LastLoads(home).load().values()] == [False]


def test_without_a_projector_each_api_is_told_so_and_nothing_is_loaded(library):
    library("alpha")
    with serving("serve") as app:
        for path in WITH_AN_IMAGE:
            reply = with_image(app, path)
            assert (reply.status_code, "no projector lies beside" in reply.json()["error"]["message"]) == (400, True)
            assert (reply.json().get("type") == "error") == (path == "/v1/messages")
        form = {"data": {"model": "nosuch"}, "files": {"file": ("a.wav", b"RIFF")}}
        assert app.http.post("/v1/audio/transcriptions", **form).status_code == 404
        assert app.engine is None
        app.ask(model="alpha")
        assert "--" not in app.http.post("/props", json={}).json()["error"]["message"]


def test_a_projector_that_cannot_load_leaves_the_model_serving_text(library):
    write_projector(library("alpha").with_name("mmproj-F16.gguf"), 256, layers=0, side=57)
    broken = library("alpha").with_name("mmproj-F16.gguf")
    broken.write_bytes(broken.read_bytes().replace(b"gemma3", b"gemmaX"))
    with serving("serve") as app:
        app.ask(model="alpha")
        assert with_image(app).status_code == 503
        assert app.ask(model="alpha")["model"] == "alpha"


@pytest.mark.parametrize(
    ("body", "has_media"),
    [
        ({"messages": [{"role": "user", "content": [{"type": "tool_result", "content": [FOR_ANTHROPIC]}]}]}, True),
        ({"input": [{"type": "function_call_output", "output": [{"type": "input_image", "image_url": URL}]}]}, True),
        ({"prompt": {"prompt_string": "a", "multimodal_data": [PICTURE]}}, True),
        ({"messages": [{"role": "user", "content": json.dumps(FOR_ANTHROPIC)}], "tools": [{"type": "image"}]}, False),
        ({"messages": [{"content": [{"type": "tool_use", "input": {"type": "image"}}, {"type": []}]}]}, False),
    ],
)
def test_an_image_is_found_wherever_an_api_allows_one_and_nowhere_else(body, has_media):
    assert read_client_request("/v1/messages", json.dumps(body).encode()).has_media is has_media


def said(content, **more):
    return {"role": "assistant", "content": content, **more}


@pytest.mark.parametrize(
    ("last", "mended"),
    [
        ([said("")], []),
        ([said(None), said([]), said([{"type": "text", "text": " "}])], []),
        ([said("One"), said("")], [said("One")]),
        ([said("One"), said("One")], [said("One")]),
        ([said("One"), said("Two")], [said("One\n\nTwo")]),
        ([said("One"), said([ASKED])], [said([{"type": "text", "text": "One"}, ASKED])]),
        ([said("One"), said(None, tool_calls=[{"id": "1"}])], [said("One", tool_calls=[{"id": "1"}])]),
        ([said("", reasoning_content="Hm")], [said("", reasoning_content="Hm")]),
        ([said(""), USER], [said(""), USER]),
    ],
)
@pytest.mark.parametrize(("path", "key"), [("/v1/chat/completions", "messages"), ("/v1/responses", "input")])
def test_empty_last_assistant_messages_go_and_repeated_ones_are_joined(path, key, last, mended):
    assert json.loads(read_client_request(path, json.dumps({key: [USER, *last]}).encode()).body)[key] == [USER, *mended]


@pytest.mark.each_engine
def test_the_engine_opens_the_assistants_turn_after_either(library):
    library("alpha")
    with serving("serve") as app:

        def prompt(*last):
            return app.http.post("/apply-template", json={"model": "alpha", "messages": [USER, *last]}).json()["prompt"]

        assert prompt(said("")) == prompt()
        assert prompt(said("One"), said("Two")) == f"{prompt()}One\n\nTwo"


def test_num_ctx_leaves_room_for_the_answer_and_a_context_that_cannot_be_had_costs_no_request(library):
    shape = load_shape("tiny")
    library("alpha", shape=shape | {"keys": shape["keys"] | {"context_length": 1 << 28}})
    with serving("serve") as app:

        def written(words, tokens, num_ctx):
            options = {
                "num_ctx": num_ctx,
                "num_predict": tokens,
                "stop": [] if tokens < 1000 else list(string.printable),
            }
            asked = {"model": "alpha", "prompt": "a" * words, "raw": True, "stream": False, "options": options}
            reply = app.http.post("/api/generate", json=asked)
            assert reply.is_success, reply.text
            return reply.json()["eval_count"], app.status()["context"]

        assert written(10, 5, 1 << 20) == (5, 8192)
        assert written(10, 1 << 27, 1 << 28)[1] == 8192
        assert written(10, 9000, 1 << 20)[1] == 16384


FUSSY = """{%- set effort = reasoning_effort | default('xhigh') %}
{%- if effort not in ('low', 'high', 'xhigh') %}
{{- raise_exception('Unexpected reasoning effort ' ~ effort ~ '. Supported types are xhigh, high, and low.') }}
{%- endif %}{{ effort }}{% for message in messages %}{{ message.content }}{% endfor %}"""
WITH_AN_EFFORT = {
    "/v1/chat/completions": {"messages": [USER], "reasoning_effort": "medium", "stream": True},
    "/chat/completions": {"messages": [USER], "chat_template_kwargs": {"reasoning_effort": "minimal"}},
    "/v1/responses": {"input": "Hi", "reasoning": {"effort": "medium"}},
    "/v1/messages": {"messages": [USER], "output_config": {"effort": "max"}},
    "/api/chat": {"messages": [USER], "think": "medium", "options": {"num_predict": 2}},
}


@pytest.mark.each_engine
def test_an_effort_that_the_template_refuses_becomes_the_nearest_that_it_takes(library):
    library("alpha", keys={"tokenizer.chat_template": FUSSY})
    with serving("serve") as app:
        for path, body in WITH_AN_EFFORT.items():
            reply = app.http.post(path, json={"model": "alpha", "max_tokens": 2, "max_output_tokens": 2} | body)
            assert reply.is_success and '"error":{' not in reply.text, reply.text
        asked = {"model": "alpha", "messages": [USER], "chat_template_kwargs": {"reasoning_effort": "medium"}}
        assert app.http.post("/apply-template", json=asked).json()["prompt"] == "highHi"
        misspelt = asked | {"chat_template_kwargs": {"reasoning_effort": "hihg"}}
        assert "hihg" in app.http.post("/v1/chat/completions", json=misspelt).json()["error"]["message"]
