"""Embeddings, reranking and autocomplete at our address, with real models on the real engine."""

import math
import shutil

import openai
import pytest

from elbowroom.app.store.settings import SettingsStore
from tests.support.hollow import load_shape
from tests.support.served_app import serving
from tests.support.serving import served

LIMIT = 512  # all-MiniLM-L6-v2's, of which two tokens are its own
FILLS_IN = {f"tokenizer.ggml.fim_{part}_token_id": 300 + at for at, part in enumerate(("pre", "suf", "mid"))}


@pytest.fixture
def app(library, embedding_model, reranking_model):
    folder = library("alpha").parent
    shutil.copy(embedding_model, folder / "minilm-F16.gguf")
    shutil.copy(reranking_model, folder / "ranker-F16.gguf")
    with serving("serve") as made:
        yield made


def vectors(reply):
    assert reply.is_success, reply.text
    return [each["embedding"] for each in reply.json()["data"]]


def message_of(reply, status):
    assert reply.status_code == status, reply.text
    return reply.json()["error"]["message"]


def pooled(context, pooling=3):
    """A model that is built like a chat model, as Qwen3's embedding models are."""
    shape = load_shape("tiny")
    return shape | {"keys": shape["keys"] | {"pooling_type": pooling, "context_length": context}}


@pytest.mark.main_job
def test_openais_client_gets_the_engines_own_vectors_and_the_chat_model_stays(app, engine, embedding_model, tmp_path):
    app.ask(model="alpha")
    chat_engine, texts = app.engine, ["A cat sits on the mat.", "A kitten lies on a rug.", "Taxes are due in April."]
    with openai.OpenAI(base_url=f"{app.url}/v1", api_key=app.key, max_retries=0) as client:
        cat, kitten, taxes = ours = [
            each.embedding for each in client.embeddings.create(model="minilm", input=texts).data
        ]
        [short] = client.embeddings.create(model="MiniLM:latest", input=texts[0], dimensions=64).data
    with served(engine.server_program, embedding_model, tmp_path, "--embeddings") as plain:
        theirs = [each["embedding"] for each in plain.post("/v1/embeddings", input=texts)["data"]]
    assert all(mine == pytest.approx(own, abs=2e-3) for mine, own in zip(ours, theirs, strict=True))
    assert math.dist(cat, kitten) < math.dist(cat, taxes)
    assert short.embedding == pytest.approx([each / math.hypot(*cat[:64]) for each in cat[:64]], abs=5e-3)
    assert (app.engines["alpha"], app.status()["model"], app.ask()["model"]) == (chat_engine, "alpha", "alpha")
    assert {name: each["role"] for name, each in app.loaded().items()} == {"alpha": "chat", "minilm": "embedding"}
    listed = {each["id"]: each for each in app.http.get("/v1/models").json()["data"]}
    assert (listed["minilm"]["memory"]["ram_mib"] > 0, listed["ranker"]["memory"]) == (True, None)


def test_no_model_stands_in_for_an_embedding_and_a_refusal_loads_nothing(app):
    for name in ("text-embedding-3-small", "nomic-embed-text", "local", "gpt-4o"):
        assert "'minilm'" in message_of(app.embed(name), 404)
    assert "must name an embedding model" in message_of(app.embed(""), 400)
    assert "alpha is a chat model" in message_of(app.embed("alpha"), 400)
    assert "ranker is a reranking model" in message_of(app.embed("ranker"), 400)
    assert "needs a chat model. Name one that is here: 'alpha'" in message_of(app.post(model="minilm"), 400)
    assert "not a JSON object" in message_of(app.http.post("/v1/embeddings", content=b"[1"), 400)
    assert "whole number" in message_of(app.embed("minilm", dimensions=0), 400)
    assert app.http.post("/api/embed", json={"model": "alpha", "input": ""}).status_code == 400
    assert app.engine is None
    assert "384 numbers" in message_of(app.embed("minilm", dimensions=385), 400)
    assert [each["id"] for each in app.http.get("/v1/models").json()["data"]] == ["alpha", "minilm", "ranker"]
    assert app.ask(model="gpt-4o")["model"] == "alpha"


def test_with_none_on_the_computer_the_refusal_says_what_to_get(library):
    library("alpha")
    with serving("serve") as app:
        assert "elbowroom pull " in message_of(app.embed("anything"), 404)
        ranking = app.http.post("/v1/rerank", json={"query": "a", "documents": ["a"]})
        assert "Reranker" in message_of(ranking, 400)
        assert app.engine is None


@pytest.mark.each_engine
def test_an_input_works_up_to_the_models_limit_and_past_it_is_refused_or_cut_as_asked(app):
    longest, too_long = "word " * (LIMIT - 2), "word " * (LIMIT - 2) + "and a long tail"
    [whole] = vectors(app.embed("minilm", longest))
    assert f"516 tokens, and minilm takes at most {LIMIT}" in message_of(app.embed("minilm", ["hi", too_long]), 400)
    _, cut = vectors(app.embed("minilm", ["hi", too_long], truncate=True))
    assert cut == pytest.approx(whole, abs=2e-3)
    ranking = {"model": "ranker", "query": "a cat", "documents": ["a dog", "word " * 600, "tail " * 900]}
    assert f"at most {LIMIT}" in message_of(app.http.post("/v1/rerank", json=ranking), 400)
    for changes in ({}, {"documents": ["a", "word " * 520, {"text": "tail " * 5000}]}, {"query": "cat " * 700}):
        results = app.http.post("/v1/rerank", json=ranking | changes | {"truncate": True}).json()["results"]
        assert sorted(each["index"] for each in results) == [0, 1, 2]
    within_five = {"model": "minilm", "input": too_long, "options": {"num_ctx": 5}}
    [by_ollama] = app.http.post("/api/embed", json=within_five).json()["embeddings"]
    assert by_ollama == pytest.approx(vectors(app.embed("minilm", "word word word"))[0], abs=2e-3)


@pytest.mark.each_engine
@pytest.mark.parametrize("pooling", [1, 3], ids=["mean", "last"])
def test_a_long_input_gets_a_longer_context_which_is_not_remembered(library, pooling):
    library("long", shape=pooled(4096, pooling))
    with serving("serve") as app:
        vectors(app.embed("long", [5] * 100))
        assert "2,048 tokens" in app.loaded()["long"]["summary"]
        assert app.loaded()["long"]["context"] == 4096
        assert app.embed("long", [5] * 4096).json()["usage"]["prompt_tokens"] == 4096
        assert "at most 4096" in message_of(app.embed("long", [5] * 5000), 400)
        app.http.post("/models/unload", json={"model": "long"})
        vectors(app.embed("long"))
        assert "2,048 tokens" in app.loaded()["long"]["summary"]


@pytest.mark.each_engine
def test_autocomplete_has_its_own_model_and_does_not_wait_for_the_chat(library):
    library("alpha", keys={"tokenizer.chat_template": "{{ messages[-1].content }}"})
    library("tiny-coder", keys=FILLS_IN)
    with serving("serve") as app:
        endless = {"model": "alpha", "prompt": "a", "grammar": 'root ::= "a" root', "n_predict": -1, "stream": True}
        app.ask(model="alpha")
        with app.http.stream("POST", "/completion", json=endless) as answer:
            next(pieces := answer.iter_text())
            for name in ({"model": "tiny-coder"}, {}):
                filled = app.http.post(
                    "/infill", json={"input_prefix": "a", "input_suffix": "b", "n_predict": 2} | name
                )
                assert filled.json()["model"] == "tiny-coder"
            assert "error" not in next(pieces)
        assert (app.ask()["model"], app.loaded()["tiny-coder"]["role"]) == ("alpha", "autocomplete")


def test_run_keeps_its_one_chat_model_and_still_serves_embeddings_by_name(library, embedding_model, home):
    SettingsStore(home).keep_model_folder(str(embedding_model.parent), True)
    with serving("run", library("alpha")) as app:
        assert len(vectors(app.embed(embedding_model.name))[0]) == 384
        assert app.ask(model="whatever")["model"] == "alpha"
        assert "--embeddings" not in message_of(app.embed("alpha"), 400)
    with serving("run", library("alpha"), "--", "--embeddings", "--pooling", "mean") as app:
        assert len(vectors(app.embed("any-name"))[0]) == 256
    with serving("run", embedding_model) as app:
        assert len(vectors(app.embed("local"))[0]) == 384
        assert message_of(app.embed("text-embedding-3-small"), 404)
        assert "needs a chat model" in message_of(app.post(), 400)
