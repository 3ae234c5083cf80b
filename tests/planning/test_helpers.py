"""Plans for embedding, reranking and autocomplete models."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.units import GIB
from elbowroom.app.diagnosis.plan_json import plan_to_json
from elbowroom.app.engine.export import Form, export
from elbowroom.app.engine.flags import server_args
from elbowroom.app.planning.inputs.goal import Goal, Pins, Purpose
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.inputs.traits import EngineTraits
from elbowroom.app.planning.recommendation import recommend
from elbowroom.app.planning.search.after_oom import OomFailure, Shrink, plan_after
from tests.support import hollow
from tests.support.machines import card, machine, model, plan, variant_from

EMBEDDING, RERANKER, ENCODER = "qwen3-embedding-0.6b", "qwen3-reranker-0.6b", "nomic-embed-text"
HELPERS = (EMBEDDING, RERANKER, ENCODER, "embeddinggemma-300m")
OLDER = EngineTraits(all_logits=True, older_graph=True)


@given(
    st.sampled_from(HELPERS),
    st.lists(st.integers(0, 4096), max_size=3),
    st.sampled_from(Purpose),
    st.none() | st.integers(1, 50_000),
    st.sampled_from([EngineTraits(), OLDER]),
)
def test_it_is_whole_on_one_card_or_on_none(name, free, purpose, pinned, traits):
    on = machine(*(card(8192, each) for each in free))
    found = recommend(model(name, "Q8_0"), Situation(on, Goal(purpose, pins=Pins(ctx_size=pinned)), traits)).best
    settings, trained = found.settings, found.variant.shape.trained_context
    assert settings.placement.layers in ((), (found.variant.shape.layers,))
    assert all(use.taken + use.reserve <= gpu.free for gpu, use in zip(on.gpus, found.memory.gpus, strict=True))
    assert (settings.context.speculation, settings.context.quantized) == ((), False)
    assert (settings.cache_ram, settings.checkpoints) == (0, 0)
    assert min(pinned or 2048, trained) <= found.context_per_request < (pinned or 2048) + 256


@pytest.mark.parametrize("name", HELPERS)
def test_spare_memory_is_used_unless_the_card_is_barred(name):
    on = machine(card(8192, 900), card(8192, 4000))
    assert plan(name, on).all_on_gpu
    for goal in (Goal(vram_cap=0), Goal(reserve=4 * GIB), Goal(pins=Pins(n_gpu_layers=0))):
        kept_off = plan(name, on, goal)
        assert (kept_off.fits, [use.taken for use in kept_off.memory.gpus]) == (True, [0, 0])


def test_the_purpose_changes_nothing():
    for name in (*HELPERS, "qwen2.5-coder-1.5b"):
        plans = [plan(name, machine(card(8192)), Goal(purpose)) for purpose in Purpose]
        assert len({(each.settings, each.reasons, each.warnings) for each in plans}) == 1


def test_each_role_has_its_flag():
    flags = [set(server_args(plan(name, machine()))) & {"--embeddings", "--rerank"} for name in (*HELPERS[:3], "tiny")]
    assert flags == [{"--embeddings"}, {"--rerank"}, {"--embeddings"}, set()]


def test_a_smaller_micro_batch_comes_before_leaving_the_card():
    def on_older(free):
        return recommend(model(EMBEDDING, "Q8_0"), Situation(machine(card(8192, free)), traits=OLDER)).best

    found = [(each.all_on_gpu, each.settings.context.ubatch) for each in map(on_older, (2200, 1800, 1500))]
    assert found == [(True, 512), (True, 128), (False, 512)]


def test_an_older_engines_logits_are_counted_in_ram():
    new, old = (
        recommend(model("embeddinggemma-300m"), Situation(machine(), traits=traits)).best.memory
        for traits in (EngineTraits(), OLDER)
    )
    assert old.host.overhead - new.host.overhead == 2 * GIB
    assert new.ram_spare - old.ram_spare == pytest.approx(2 * GIB, rel=0.05)


def test_a_short_head_does_without_flash_attention_on_cuda():
    shape = hollow.load_shape(ENCODER)
    shape["keys"]["attention.head_count"] = 24
    narrow = replace(model(ENCODER), variants=(variant_from(shape, hollow.tensors(shape, "F16")),))
    flash = [plan(narrow, machine(card(8192, backend=each))).settings.context.flash_attn for each in ("CUDA", "Vulkan")]
    assert flash == [False, True]


@pytest.mark.parametrize("shrink", [*Shrink, None])
@pytest.mark.parametrize("name", HELPERS)
def test_running_out_of_vram_never_shortens_its_inputs(name, shrink):
    failed = plan(name, machine(card(8192)))
    again = plan_after(OomFailure(failed, True, shrink), failed.situation, 0)
    assert again.memory.gpus[0].taken < failed.memory.gpus[0].taken
    assert again.context_per_request == failed.context_per_request
    assert again.all_on_gpu or not again.used_gpus


def test_the_quant_does_not_follow_the_free_memory():
    quants = model(EMBEDDING, "F16", "Q8_0", "Q4_K_M")
    assert {plan(quants, on).variant.quant for on in (machine(), machine(card(24576)), machine(card(1536)))} == {"Q8_0"}


@pytest.mark.parametrize("on", [machine(), machine(card(8192)), machine(card(8192, 100), ram=1024)])
@pytest.mark.parametrize("name", [EMBEDDING, RERANKER, ENCODER])
def test_its_words_name_no_writing_speed(name, on):
    found = plan(name, on)
    content = plan_to_json(found)
    words = json.dumps([content["verdict"], content["reasons"], content["alternatives"], found.summary]).lower()
    assert not any(word in words.replace("writes no text", "") for word in ("writ", "chat", "context"))
    assert content["role"] == ("reranking" if name == RERANKER else "embedding")
    assert (content["speed"]["decode_tps"], content["speed"]["prefill_tps"] > 0) == (None, True)


def test_pins_that_do_not_apply_are_named():
    found = plan(EMBEDDING, machine(card(8192)), cache_type_k="q8_0", spec_type="draft-mtp", n_gpu_layers=3)
    assert (found.all_on_gpu, found.settings.context.type_k) == (True, "f16")
    assert "never split" in found.warnings[0]
    assert found.warnings[1].endswith("--cache-type-k, --spec-type.")


def test_exports_keep_the_role():
    assert "embedding=True" in export(plan(EMBEDDING, machine()), Form.PYTHON)
    with pytest.raises(Problem, match="Only llama-server"):
        export(plan(RERANKER, machine()), Form.OLLAMA)


def test_autocomplete_gets_a_modest_context_and_a_large_micro_batch():
    def context(goal):
        found = plan("qwen2.5-coder-1.5b", machine(card(24576)), goal).settings.context
        return found.size, found.ubatch, found.batch(1)

    assert context(Goal(Purpose.AGENT)) == (8192, 1024, 1024)
    assert context(Goal(pins=Pins(ctx_size=32768, ubatch_size=256))) == (32768, 256, 512)
