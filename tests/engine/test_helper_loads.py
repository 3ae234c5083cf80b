"""Plans for embedding and reranking models, held against the real engine."""

import json
import urllib.error
import urllib.request
from contextlib import contextmanager
from dataclasses import replace

import numpy
import pytest

from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import MIB
from elbowroom.app.engine.dry_run import dry_run
from elbowroom.app.engine.flags import llama_args, server_args
from elbowroom.app.models.local import open_file
from elbowroom.app.planning.inputs.goal import Goal, Pins
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.search.variant_plan import plan_variant
from tests.support import loads, machines
from tests.support.hollow import cut_down, write_hollow


def plan_for(path, engine, on_card=False, **pins):
    machine = machines.machine(*[machines.card(8192)] * on_card)
    situation = Situation(machine, Goal(pins=Pins(threads=1, **pins)), replace(engine.traits, blas=False))
    model = open_file(path)
    return plan_variant(
        model, model.variants[0], situation.with_gpus(replace(g, device="Vulkan0") for g in machine.gpus)
    )


@contextmanager
def asking(plan, env=None):
    def ask(route, **body):
        request = urllib.request.Request(f"http://127.0.0.1:{port}/v1/{route}", json.dumps(body).encode())
        try:
            with urllib.request.urlopen(request) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as refusal:
            with refusal:
                return json.load(refusal)

    with loads.serving(plan.variant.path, [*llama_args(plan), *server_args(plan)], env) as (port, log):
        assert log, "it did not load"
        yield ask


def test_a_real_embedding_model_tells_meanings_apart(engine, embedding_model):
    texts = ["A cat sits on the mat.", "A kitten is lying on a rug.", "Interest rates rose again."]
    with asking(plan_for(embedding_model, engine)) as ask:
        cat, kitten, rates = (numpy.array(each["embedding"]) for each in ask("embeddings", input=texts)["data"])
    assert (len(cat), cat @ kitten > 0.5, abs(cat @ rates) < 0.2) == (384, True, True)


def test_a_real_reranker_scores_each_document(engine, reranking_model):
    with asking(plan_for(reranking_model, engine)) as ask:
        results = ask("rerank", query="Where is Paris?", documents=["In France.", "Bananas are yellow."])["results"]
    assert len({each["relevance_score"] for each in results}) == 2


SMALL = {
    "encoder": ("nomic-embed-text", {}),
    "encoder without pooling": ("nomic-embed-text", {"pooling_type": 0}),
    "decoder": ("qwen3-embedding-0.6b", {}),
    "decoder with mean pooling": ("qwen3-embedding-0.6b", {"pooling_type": 1}),
    "decoder that looks both ways": ("qwen3-embedding-0.6b", {"attention.causal": False}),
    "reranker": ("qwen3-reranker-0.6b", {}),
}


@pytest.mark.parametrize("kind", SMALL)
@pytest.mark.parametrize(("pin", "limit"), [(600, 768), (5000, 1024)], ids=["pinned", "the model's own"])
def test_an_input_of_exactly_the_limit_works(engine, tmp_path, kind, pin, limit):
    name, keys = SMALL[kind]
    shape = cut_down(name, 1)
    shape["keys"] |= {"context_length": 1024, **keys}
    plan = plan_for(write_hollow(shape, "Q8_0", tmp_path / "m.gguf"), engine, ctx_size=pin)
    assert plan.context_per_request == limit
    with asking(plan) as ask:  # This route takes tokens, and a reranker's server answers it too.
        assert ask("embeddings", input=[[300] * limit]).get("usage", {}).get("prompt_tokens") == limit


@pytest.mark.parametrize(
    ("name", "pins"),
    [
        ("nomic-embed-text", {}),
        ("nomic-embed-text", {"flash_attn": False}),
        ("embeddinggemma-300m", {}),
        ("qwen3-embedding-0.6b", {}),
        ("qwen3-embedding-0.6b", {"ctx_size": 8192}),
        ("qwen3-reranker-0.6b", {}),
        ("qwen2.5-coder-1.5b", {}),
    ],
)
def test_the_calculation_and_the_dry_run_match_a_real_load(engine, desktop, hollow, monkeypatch, name, pins):
    env, plan = desktop("8192").env, plan_for(hollow(name, "Q8_0"), engine, on_card=True, **pins)
    assert plan.all_on_gpu
    true = loads.loaded_mib(plan.variant.path, [*llama_args(plan), *server_args(plan)], env)["Vulkan0"]
    planned = plan.memory.gpus[0].buffers
    assert (planned.weights / MIB, planned.context / MIB) == pytest.approx(true[:2], abs=1)
    assert planned.compute / MIB == pytest.approx(true[2], abs=20, rel=0.1)
    for variable, value in env.items():
        monkeypatch.setenv(variable, value)
    assert dry_run(engine, plan, plan.variant.path, Job()).cards[0].total / MIB == pytest.approx(sum(true), abs=4)


def test_on_the_processor_it_takes_nothing_of_the_card(engine, desktop, embedding_model):
    plan = plan_for(embedding_model, engine, on_card=True, n_gpu_layers=0)
    assert loads.loaded_mib(embedding_model, [*llama_args(plan), *server_args(plan)], desktop("8192").env) == {}


def test_a_plan_is_confirmed_by_the_dry_run(bench, embedding_model):
    plan = bench.client.planner.confirm(bench.plan(embedding_model), (), Job())
    assert (plan.memory.confirmed, plan.fits, plan.context_per_request) == (True, True, 512)
