"""What the app relies on llama-server to do."""

import json
import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.diagnosis.engine_exit import judge_exit
from elbowroom.app.engine.quantize import quantize
from elbowroom.app.engine.reading import Reading
from elbowroom.app.models.local import read_variant
from elbowroom.app.serving.meter import only_busy_slot
from tests.support.commands import eventually
from tests.support.hollow import write_hollow
from tests.support.serving import KEY, served

CHAT = "/v1/chat/completions"
ASKED = [{"role": "user", "content": "What is the capital of France?"}]
QUESTION = {"messages": ASKED, "temperature": 0, "max_tokens": 7}
ENDLESS = {"prompt": "One", "ignore_eos": True, "n_predict": 8000}


@pytest.fixture(scope="module")
def server(engine, real_model, tmp_path_factory):
    flags = ("--alias", "smol", "-c", 8192, "-b", 32, "-ub", 32)
    with served(engine.server_program, real_model, tmp_path_factory.mktemp("served"), *flags) as started:
        yield started


def streamed(events, part="content"):
    return "".join(choice["delta"].get(part) or "" for event in events[:-1] for choice in event["choices"])


def test_only_health_is_open_and_only_on_loopback(server):
    wrong = {"Authorization": "Bearer other"}
    assert server.client.get("/health", headers=wrong).json() == {"status": "ok"}
    for refused in (server.client.get("/slots", headers=wrong), server.client.post(CHAT, json=QUESTION, headers=wrong)):
        assert (refused.status_code, refused.json()["error"]["type"]) == (401, "authentication_error")
    assert server.client.get("/v1/models").json()["data"][0]["id"] == "smol"
    assert server.client.get("/nothing").status_code == 404
    listening = [each for each in psutil.Process(server.child.pid).net_connections() if each.status == "LISTEN"]
    assert {each.laddr.ip for each in listening} == {"127.0.0.1"}


def test_a_whole_answer_and_the_same_from_the_cache(server):
    first, second = server.post(CHAT, **QUESTION, cache_prompt=False), server.post(CHAT, **QUESTION)
    (choice,), usage, timings = first["choices"], first["usage"], first["timings"]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("The capital of France is Paris.", "length")
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (timings["prompt_n"], timings["predicted_n"])
    assert (timings["cache_n"], timings["predicted_n"]) == (0, 7)
    assert min(timings["prompt_ms"], timings["predicted_ms"], timings["predicted_per_second"]) > 0
    assert second["choices"] == first["choices"]
    assert (second["timings"]["cache_n"], second["timings"]["prompt_n"]) == (timings["prompt_n"] - 1, 1)


def test_a_stream_has_progress_then_timings_for_each_token(server):
    messages = [{"role": "user", "content": "Count on: " + " ".join(map(str, range(15)))}]
    live = {"timings_per_token": True, "return_progress": True, "stream_options": {"include_usage": True}}
    events = server.events(CHAT, messages=messages, max_tokens=4, temperature=0, cache_prompt=False, **live)
    assert events[-1] == "[DONE]"
    progress = [event["prompt_progress"] for event in events[:-1] if "prompt_progress" in event]
    done = [each["processed"] for each in progress]
    assert len(set(done)) > 1
    assert done == sorted(done)
    assert done[-1] == progress[-1]["total"] == events[-2]["usage"]["prompt_tokens"]
    reading, written = Reading(0, 0), set()
    for event in events[:-1]:
        if "prompt_progress" not in event:  # build 9222 puts the previous request's count in those
            written.add((reading := reading.after(event, 1)).written_tokens)
    assert written - {0} == {1, 2, 3, 4}
    assert min(reading.decode_tps, reading.prefill_tps) > 0
    assert events[-3]["choices"][0]["finish_reason"] == "length"


def test_a_stop_string_across_tokens_is_never_sent(server):
    events = server.events(CHAT, **QUESTION, stop=["of Fra"])
    assert (streamed(events), events[-2]["choices"][0]["finish_reason"]) == ("The capital ", "stop")
    assert server.post(CHAT, **QUESTION, stop="of Spain")["choices"][0]["message"]["content"].endswith("is Paris.")


def test_characters_of_several_tokens_arrive_whole(server):
    text = "é🦩世"
    events = server.events("/completion", prompt="Say", grammar=f'root ::= "{text}"', temperature=0, n_predict=20)
    assert "".join(event["content"] for event in events) == text
    assert (events[-1]["stop"], events[-1]["stop_type"]) == (True, "eos")
    tokens = server.post("/tokenize", content=text)["tokens"]
    assert len(tokens) > len(text)
    assert server.post("/detokenize", tokens=tokens)["content"] == text


def test_sampling_follows_the_settings_and_the_seed(server):
    def text(**settings):
        request = {"prompt": "Once", "n_predict": 5, "temperature": 2, "cache_prompt": False} | settings
        return server.post("/completion", **request)["content"]

    assert text(seed=1) == text(seed=1) != text(seed=2)
    assert text(seed=1, top_k=1) == text(temperature=0)
    (token,) = server.post("/tokenize", content=" cat")["tokens"]
    assert text(logit_bias=[[token, 100]]) == " cat" * 5


def test_an_answer_follows_a_json_schema(server):
    schema = {"type": "object", "properties": {"a": {"enum": ["Paris"]}}, "required": ["a"]}
    form = {"type": "json_schema", "json_schema": {"schema": schema | {"additionalProperties": False}}}
    (choice,) = server.post(CHAT, **QUESTION | {"response_format": form, "max_tokens": 40})["choices"]
    assert (json.loads(choice["message"]["content"]), choice["finish_reason"]) == ({"a": "Paris"}, "stop")


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_that_is_too_long_says_by_how_much(server, stream):
    reply = server.client.post(CHAT, json={"messages": [{"role": "user", "content": "word " * 9000}], "stream": stream})
    error = reply.json()["error"]
    assert (reply.status_code, error["type"], error["n_ctx"]) == (400, "exceed_context_size_error", 8192)
    assert 9000 < error["n_prompt_tokens"] < 9100


@pytest.mark.parametrize("stream", [False, True])
def test_slots_show_the_work_until_the_client_hangs_up(server, stream):
    body = json.dumps(ENDLESS | {"stream": stream})
    head = f"POST /completion HTTP/1.1\r\nHost: here\r\nAuthorization: Bearer {KEY}\r\nContent-Length: {len(body)}"
    with socket.create_connection(("127.0.0.1", server.client.base_url.port)) as connection:
        connection.sendall(f"{head}\r\nContent-Type: application/json\r\n\r\n{body}".encode())
        eventually(lambda: (slot := only_busy_slot(server.client.get("/slots").json())) and slot.written)
    for pause in (0.2, 1.5, 3, 6):  # llama-server looks at a silent connection only after a second with no request
        time.sleep(pause)
        if not server.client.get("/slots").json()[0]["is_processing"]:
            return
    pytest.fail("it is still writing")


def test_requests_at_once_each_get_their_own_answer(server):
    def repeat(word):
        return server.post("/completion", prompt="Say", grammar=f'root ::= "{word}"', n_predict=9)["content"]

    words = ["cat", "dog", "fish"]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(repeat, words)) == words


def test_bad_requests_cost_nothing_and_no_prompt_is_printed(server):
    for body in (b"not json", b"{}", b'{"messages": "zebra"}', b'{"messages": [{"content": 1}]}'):
        assert server.client.post(CHAT, content=body).json()["error"]["message"]
    assert server.client.post("/completion", json={"prompt": [10**8]}).status_code == 400
    server.post("/completion", prompt="A zebra", n_predict=1)
    assert "zebra" not in server.child.output


def test_reasoning_and_the_templates_variables(engine, tmp_path):
    template = (
        "{# <tool_call> #}"  # Qwen's template has this too.
        "{% for m in messages %}<|im_start|>{{ m.role }}\n"
        "{% if m.reasoning_content %}<think>\n{{ m.reasoning_content }}\n</think>\n\n{% endif %}"
        "{{ m.content }}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n"
        "<think>\n{% if enable_thinking is false %}\n</think>\n\n{% endif %}{% endif %}"
    )
    model = write_hollow("tiny", "Q8_0", tmp_path / "thinks.gguf", {"tokenizer.chat_template": template})
    request = QUESTION | {"max_tokens": 3, "logit_bias": [[3 + ord("x"), 100]]}
    with served(engine.server_program, model, tmp_path) as server:
        events = server.events(CHAT, **request)
        plain = server.post(CHAT, **request, chat_template_kwargs={"enable_thinking": False})["choices"][0]
        filling = server.post("/completion", prompt=[5] * 500, ignore_eos=True)
    assert (streamed(events, "reasoning_content"), streamed(events)) == ("xxx", "")
    assert plain["message"] == {"role": "assistant", "content": "xxx"}
    assert (filling["stop_type"], filling["tokens_predicted"]) == ("limit", 12)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="a pipe stands in for a slow disk")
def test_health_is_503_while_it_loads(engine, tmp_path):
    os.mkfifo(model := tmp_path / "slow.gguf")
    with served(engine.server_program, model, tmp_path, ready=False) as server:
        eventually(server.health)
        assert server.health() == 503


@pytest.mark.parametrize(
    ("cut", "flags", "said"),
    [(50_000, (), "damaged or incomplete"), (0, ("--no-such-flag",), "refused one of the settings")],
)
def test_a_failed_start_is_understood(engine, tmp_path, cut, flags, said):
    model = write_hollow("tiny", "Q8_0", tmp_path / "model.gguf")
    os.truncate(model, model.stat().st_size - cut)
    with served(engine.server_program, model, tmp_path, *flags, ready=False) as server:
        eventually(lambda: not server.child.running)
        outcome = server.child.close()
    assert said in judge_exit(outcome.status, outcome.output, tmp_path).problem.what


def test_it_quantizes_or_says_why_not(engine, tmp_path):
    source, target = write_hollow("tiny", "F16", tmp_path / "é.gguf"), tmp_path / "made.gguf"
    quantize(engine, source, target, "Q4_K_M", Job())
    assert read_variant(target).quant == "Q4_K_M"
    os.truncate(source, 30_000)
    with pytest.raises(Problem, match=r"could not quantize.*failed to quantize"):
        quantize(engine, source, target, "Q4_K_M", Job())
