"""Ollama's own Python client, against the real engine."""

import json
import shutil
from contextlib import contextmanager
from datetime import UTC, datetime

import gguf
import httpx2
import numpy as np
import ollama
import openai
import pytest
from gguf.scripts.gguf_new_metadata import MetadataDetails, copy_with_new_metadata

from elbowroom.app.engine.reading import Phase, Reading
from elbowroom.app.serving.ollama.port import ollama_url
from elbowroom.app.session.address import Serving
from elbowroom.app.session.status import State
from tests.serving.test_tool_translation import TEMPLATE
from tests.support.commands import eventually
from tests.support.hollow import write_projector
from tests.support.served_app import serving

pytestmark = pytest.mark.each_engine

SURE = {"temperature": 0, "num_predict": 12}
FEW = {"num_predict": 2}
THINKING = TEMPLATE.replace("{{ each.content or '' }}", "{{ thought(each) }}{{ each.content or '' }}").replace(
    "assistant\n{% endif %}",
    "assistant\n<think>\n{% if enable_thinking is false %}\n</think>\n\n{% endif %}{% endif %}",
)
THINKING = (
    "{% macro thought(each) %}{% if each.reasoning_content %}<think>\n{{ each.reasoning_content }}\n</think>\n\n"
    "{% endif %}{% endmacro %}" + THINKING
)


def user(text):
    return {"role": "user", "content": text}


@contextmanager
def client_at(url, **options):
    with ollama.Client(url, trust_env=False, **options) as client:
        yield client


@contextmanager
def running(bench, model, **more):
    """A client with the key, at our own address."""
    bench.start(model, **more)
    address = bench.supervisor.wait(State.READY).address
    with client_at(address.url, headers=address.headers) as client:
        yield client


def ended(bench, count):
    return eventually(lambda: [each for each in bench.of_kind(Reading) if each.phase is Phase.IDLE][count - 1 :])[0]


def test_a_real_model_chats_and_completes(bench, real_model):
    question = [user("What is the capital of France?")]
    with running(bench, real_model) as client:
        whole = client.chat("local", question, options=SURE | {"stop": ["."], "made_up": 1, "repeat_last_n": -1})
        assert ("Paris" in whole.message.content, whole.done_reason) == (True, "stop")
        assert whole.total_duration >= whole.prompt_eval_duration + whole.eval_duration > 0
        reading = ended(bench, 1)
        assert (reading.client, reading.written_tokens) == ("ollama-python", whole.eval_count)

        *pieces, last = client.chat("local", question, options=SURE | {"num_predict": 3}, stream=True)
        assert len(pieces) == 3
        assert whole.message.content.startswith("".join(each.message.content for each in pieces))
        assert (last.done_reason, last.eval_count, last.prompt_eval_count) == ("length", 3, whole.prompt_eval_count)

        counting = {"model": "local", "prompt": "1, 2, 3, 4,", "raw": True, "options": SURE | {"stop": [" 7"]}}
        raw = client.generate(**counting)
        assert (raw.response, raw.done_reason, raw.context) == (" 5, 6,", "stop", None)
        assert "".join(each.response for each in client.generate(**counting, stream=True)) == raw.response

        first = client.generate("local", "My name is Ann.", system="Be brief.", options=SURE)
        second = client.generate("local", "What is my name?", context=first.context, options=SURE)
        assert "Ann" in second.response

        wild = [{"temperature": 2, "num_predict": 8, "seed": seed} for seed in (1, 1, 2)]
        one, same, other = (client.generate("local", "Tell a story.", options=each).response for each in wild)
        assert one == same != other


def test_formats_and_logprobs(bench, real_model):
    schema = {"type": "object", "properties": {"sure": {"type": "boolean"}}, "required": ["sure"]}
    schema["additionalProperties"] = False
    with running(bench, real_model) as client:
        for raw in (False, True):
            asked = {"model": "local", "prompt": "Is ice cold? Answer in JSON.", "raw": raw}
            reply = client.generate(**asked, format=schema, options=SURE | {"num_predict": 60})
            assert list(json.loads(reply.response)) == ["sure"]
            assert client.generate(**asked, format="json", options=SURE).response.lstrip().startswith("{")
            whole = client.generate(**asked, logprobs=True, top_logprobs=3, options=SURE)
            assert "".join(each.token for each in whole.logprobs) == whole.response
            assert {len(each.top_logprobs) for each in whole.logprobs} == {3}
            piece, *_ = client.generate(**asked, logprobs=True, options=SURE, stream=True)
            assert (piece.logprobs[0].token, piece.logprobs[0].top_logprobs) == (piece.response, None)
        with pytest.raises(ollama.ResponseError, match="does not support tools") as refused:
            client.chat("local", [user("Hi")], tools=[weather])
        assert refused.value.status_code == 400


def weather(city: str):
    """Tell the weather.

    Args:
        city: Its name
    """


def test_a_tool_is_called_with_an_object_of_arguments(bench, real_model, tmp_path):
    (template := tmp_path / "tools.jinja").write_text(TEMPLATE)
    shown = []  # So small a model calls a tool only after examples.
    for city in ("Rome", "Oslo", "Lima"):
        call = {"function": {"name": "weather", "arguments": {"city": city}}}
        shown += [user(f"Weather in {city}?"), {"role": "assistant", "tool_calls": [call]}]
        shown += [{"role": "tool", "tool_name": "weather", "content": "Sunny"}]
    asked = {"model": "local", "messages": [*shown, user("Weather in Paris?")], "tools": [weather]}
    asked["options"] = SURE | {"num_predict": 60}
    with running(bench, real_model, flags=("--chat-template-file", str(template))) as client:
        for replies in (
            [client.chat(**asked)],
            list(client.chat(**asked, stream=True)),
            list(client.chat(**asked, stream=True, logprobs=True)),
        ):
            call = next(call for each in replies for call in each.message.tool_calls or ())
            assert (call.function.name, call.function.arguments) == ("weather", {"city": "Paris"})
            assert replies[-1].done


def test_thinking_is_kept_apart_and_can_be_switched_off(bench, real_model, tmp_path):
    (template := tmp_path / "thinking.jinja").write_text(THINKING)
    with running(bench, real_model, flags=("--chat-template-file", str(template))) as client:
        for think in (None, True, "low"):
            said = client.chat("local", [user("Why is ice cold?")], think=think, options=SURE).message
            assert (bool(said.thinking), said.content) == (True, "")
        assert any(each.thinking for each in client.generate("local", "Why?", options=SURE, stream=True))
        said = client.chat("local", [user("Why is ice cold?")], think=False, options=SURE).message
        assert (said.thinking, bool(said.content)) == (None, True)


def test_the_library_is_listed_shown_loaded_and_unloaded_without_a_key(library, tmp_path):
    middle = {f"tokenizer.ggml.fim_{name}_token_id": 900 + at for at, name in enumerate(("pre", "suf", "mid"))}
    library("alpha", keys={"general.source.file": str(tmp_path / "alpha.bin"), "tokenizer.chat_template": THINKING})
    file = library("beta", keys=middle)
    library("beta", "Q4_0")
    with serving("serve", "--ollama") as app, client_at(ollama_url()) as client:
        listed = {each.model: each for each in client.list().models}
        assert sorted(listed) == ["alpha:latest", "beta:Q4_0", "beta:Q8_0"]
        beta = listed["beta:Q8_0"]
        assert (beta.size, beta.details.family, beta.details.quantization_level) == (
            file.stat().st_size,
            "llama",
            "Q8_0",
        )
        assert len({each.digest for each in listed.values()}) == 3
        shown = client.show("alpha:latest")
        assert shown.capabilities == ["completion", "tools", "thinking"]
        assert (shown.modelinfo["llama.context_length"], shown.template) == (8192, THINKING)
        assert "insert" in client.show("beta:Q8_0").capabilities
        assert client.pull("alpha").status == "success"
        with pytest.raises(ollama.ResponseError, match="`elbowroom pull`"):
            client.pull("gamma")
        with pytest.raises(ollama.ResponseError, match=r"not found.*The nearest: 'alpha'") as refused:
            next(client.chat("alfa", [user("Hi")], stream=True))
        assert (refused.value.status_code, client.ps().models, app.engine) == (404, [], None)

        assert client.generate("alpha:latest").done_reason == "load"
        (loaded,) = client.ps().models
        assert (loaded.name, loaded.digest) == ("alpha:latest", listed["alpha:latest"].digest)
        assert (loaded.context_length, loaded.size > 0) == (app.status()["context"], True)
        assert loaded.expires_at > datetime.now(UTC)
        with pytest.raises(ollama.ResponseError, match="Infill is not supported") as refused:
            client.generate("alpha", "a", suffix="b")
        assert refused.value.status_code == 400

        with openai.OpenAI(base_url=f"{ollama_url()}/v1", api_key="ollama") as compatible:
            reply = compatible.chat.completions.create(model="alpha:latest", messages=[user("Hi")], max_tokens=2)
            told = [
                reply,
                compatible.models.list(),
                compatible.models.retrieve("alpha"),
                shown,
                loaded,
                *listed.values(),
            ]
        assert reply.usage.completion_tokens == 2
        assert tmp_path.name not in "".join(each.model_dump_json() for each in told)

        assert client.chat("alpha", keep_alive=0).done_reason == "unload"
        assert (client.ps().models, app.engine) == ([], None)
        filled = client.generate("beta:Q8_0", "def one():", suffix="\n", options=FEW)
        assert (filled.model, filled.eval_count, filled.done_reason) == ("beta:Q8_0", 2, "length")


def test_a_conversation_that_has_outgrown_the_context_loses_its_start(bench, hollow):
    turns = [user("w1 " * 10), {"role": "assistant", "content": "w2 " * 10}] * 20
    with running(bench, hollow("tiny"), ctx_size=512) as client:
        for stream in (False, True):
            reply = client.chat("local", [*turns, user("Hi")], options=FEW, stream=stream)
            assert 200 < (list(reply)[-1] if stream else reply).prompt_eval_count < 512
        with pytest.raises(ollama.ResponseError, match="context") as refused:
            client.chat("local", [*turns, user("w1 " * 900)], options=FEW)
        assert refused.value.status_code == 400
    address = bench.supervisor.status.address
    whole = {"model": "local", "messages": [*turns, user("Hi")], "truncate": False}
    assert (
        httpx2.post(f"{address.url}/api/chat", json=whole, headers=address.headers, trust_env=False).status_code == 400
    )


ENDLESS = {"type": "array", "items": {"const": 1}, "minItems": 1500}


def test_a_hang_up_stops_the_engine_and_a_pause_ends_a_stream_with_an_error(bench, real_model):
    with running(bench, real_model) as client:
        stream = client.generate("local", "Count.", format=ENDLESS, stream=True)
        next(stream)
        stream.close()
        assert ended(bench, 1).written_tokens < 1500
        engine = bench.supervisor.status.address
        slots = {"url": f"{engine.url}/slots", "headers": engine.headers, "trust_env": False}
        eventually(lambda: not any(each["is_processing"] for each in httpx2.get(**slots).json()))

        stream = client.generate("local", "Count.", format=ENDLESS, stream=True)
        next(stream)
        bench.supervisor.pause()
        with pytest.raises(ollama.ResponseError, match=r"(?i)paused") as broken:
            list(stream)
        assert isinstance(broken.value.error, str)


def test_the_port_is_switched_on_and_off_without_losing_the_model(bench, hollow):
    bench.start(hollow("tiny"))
    bench.supervisor.wait(State.READY)
    with client_at(ollama_url()) as client:
        bench.supervisor.rebind(Serving(ollama=True))
        assert bench.supervisor.catch_up().address_note == ""
        assert client.generate("local", "Hi", options=FEW).eval_count == 2
        bench.supervisor.rebind(Serving())
        status = bench.supervisor.catch_up()
        with pytest.raises(ConnectionError):
            client.list()
    assert (status.state, status.engines) == (State.READY, 1)


def test_embeddings_are_made_beside_the_chat_model(library, embedding_model):
    shutil.copy(embedding_model, library("alpha").with_name("mini-F16.gguf"))
    texts = ["A cat sat on the mat.", "A kitten lay on the rug.", "Interest rates rose."]
    with serving("serve", "--ollama") as app, client_at(ollama_url()) as client:
        assert client.show("mini").capabilities == ["embedding"]
        client.chat("alpha", [user("Hi")], options=FEW)
        reply = client.embed("mini:latest", texts)
        cat, kitten, rates = map(np.array, reply.embeddings)
        assert (len(cat), cat @ cat) == (384, pytest.approx(1))
        assert cat @ kitten > cat @ rates + 0.3
        assert reply.prompt_eval_count > len(" ".join(texts).split())
        assert {each.model for each in client.ps().models} == {"alpha:latest", "mini:latest"}

        own = app.http.post("/v1/embeddings", json={"model": "mini", "input": texts[0]}).json()["data"][0]["embedding"]
        assert client.embed("mini", texts[0]).embeddings[0] == pytest.approx(own, abs=1e-4)
        assert client.embeddings("mini", texts[0]).embedding == pytest.approx(own, abs=1e-4)
        (short,) = client.embed("mini", texts[0], dimensions=8).embeddings
        assert short == pytest.approx(list(own[:8] / np.linalg.norm(own[:8])), abs=1e-3)

        assert client.embed("mini", "word " * 2000).prompt_eval_count == 512
        with pytest.raises(ollama.ResponseError, match="512") as refused:
            client.embed("mini", "word " * 2000, truncate=False)
        assert refused.value.status_code == 400
        for ask in (lambda: client.embed("alpha", "Hi"), lambda: client.chat("mini", [user("Hi")])):
            with pytest.raises(ollama.ResponseError, match="embedding") as refused:
                ask()
            assert refused.value.status_code == 400

        assert client.embed("mini", keep_alive=0).embeddings == []
        assert [each.model for each in client.ps().models] == ["alpha:latest"]


def test_the_older_route_leaves_the_vectors_unscaled_where_ollama_does(library, embedding_model):
    reader = gguf.GGUFReader(embedding_model)
    writer = gguf.GGUFWriter(library("alpha").with_name("raw-F16.gguf"), "bert")
    copy_with_new_metadata(
        reader, writer, {"bert.normalize_embeddings": MetadataDetails(gguf.GGUFValueType.BOOL, False)}, []
    )
    with serving("serve", "--ollama"), client_at(ollama_url()) as client:
        raw, (scaled,) = (
            np.array(client.embeddings("raw", "A cat.").embedding),
            client.embed("raw", "A cat.").embeddings,
        )
    assert np.linalg.norm(raw) > 2
    assert list(raw / np.linalg.norm(raw)) == pytest.approx(scaled, abs=1e-4)


def test_keep_alive_says_how_long_the_model_stays(library):
    library("alpha")
    with serving("serve", "--ollama", "--idle", 600) as app, client_at(ollama_url()) as client:

        def minutes_left():
            return round((client.ps().models[0].expires_at - datetime.now(UTC)).total_seconds() / 600) * 10

        client.generate("alpha", keep_alive="2h")
        eventually(lambda: minutes_left() == 120)
        client.generate("alpha", "Hi", options=FEW, keep_alive=-1)
        eventually(lambda: minutes_left() > 10**7)
        client.chat("alpha", [user("Hi")], options=FEW, keep_alive=1800)
        eventually(lambda: minutes_left() == 30)
        for stay in (0, "200ms"):
            assert client.generate("alpha", "Hi", options=FEW, keep_alive=stay).eval_count == 2
            eventually(lambda: not client.ps().models and not app.engine)


def test_num_ctx_grows_the_context_only_for_a_prompt_that_needs_it(library):
    library("alpha", keys={"llama.context_length": 65536})
    with serving("serve", "--ollama") as app, client_at(ollama_url()) as client:
        options = FEW | {"num_ctx": 65536}
        client.generate("alpha", "Hi", options=options)
        usual = app.status()["context"]
        assert usual < 65536
        turn = [user("\x01" * (usual // 4)), {"role": "assistant", "content": "w1"}]
        reply = client.chat("alpha", [*turn * 12, user("Hi")], options=FEW | {"num_ctx": 2 * usual})
        assert usual < reply.prompt_eval_count < client.ps().models[0].context_length == 2 * usual


def test_an_image_loads_the_projector_or_is_refused_in_words(library):
    folder = library("alpha").parent
    asked = {"model": "alpha", "messages": [user("What is this?") | {"images": [b"P6 1 1 255 abc"]}], "options": FEW}
    with serving("serve", "--ollama"), client_at(ollama_url()) as client:
        with pytest.raises(ollama.ResponseError, match="projector") as refused:
            client.chat(**asked)
        assert (refused.value.status_code, "--mmproj" in refused.value.error) == (400, False)
        write_projector(folder / "mmproj-F16.gguf", 256, 1)
        assert client.chat(**asked).prompt_eval_count > 256  # The projector makes so many tokens of any image.
        assert "vision" in client.show("alpha").capabilities
