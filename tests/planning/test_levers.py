"""Speculation, pinned RAM and the micro-batch, by calculation."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.units import GIB, MIB
from elbowroom.app.engine.flags import llama_args, server_args
from elbowroom.app.models.model import Model, Twin
from elbowroom.app.planning.inputs.calibration import Calibration, Guessing
from elbowroom.app.planning.inputs.goal import Goal, Pins, Purpose
from elbowroom.app.planning.inputs.oom_limits import model_machine_key
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.inputs.traits import EngineTraits
from elbowroom.app.planning.recommendation import explain, recommend
from elbowroom.app.planning.search.variant_plan import plan_variant
from tests.benchmarks.records import measurements
from tests.benchmarks.report import spread
from tests.support.machines import card, machine, model, plan, variant

CODING, DOCUMENTS = Goal(Purpose.CODING), Goal(Purpose.DOCUMENTS)
ROOMY, MIDDLING = machine(card(24576, bandwidth=900)), machine(card(12288, 10800, 360))
FLAGS_OF_9222 = frozenset({"--spec-type", "--spec-draft-n-max", "--no-mmap", "--cache-reuse"})
BUILD_9222 = EngineTraits(FLAGS_OF_9222, all_logits=True, older_graph=True, described=True)
WITHOUT_LEVERS = EngineTraits(frozenset(), spec_types=frozenset({"none"}), described=True)


def planned(shape, on, goal=None, traits=None, **pins):
    offered = model(shape) if isinstance(shape, str) else shape
    situation = Situation(on, goal or Goal(), traits or EngineTraits()).with_pins(**pins)
    return explain(plan_variant(offered, offered.variants[0], situation))


def flags(chosen):
    return " ".join((*llama_args(chosen), *server_args(chosen)))


def about_the_head(chosen):
    (reason,) = (each for each in chosen.reasons if "prediction head" in each)
    return reason


def test_a_head_is_used_where_it_gains_and_its_memory_is_in_the_plan():
    on, off = planned("qwen3.5-27b-mtp", ROOMY), planned("qwen3.5-27b-mtp", ROOMY, spec_type="none")
    assert "--spec-type draft-mtp --spec-draft-n-max" in flags(on)
    assert "spec" not in flags(off)
    assert 1.35 < on.speed.decode.value / off.speed.decode.value < 1.75
    assert on.memory.gpus[0].taken - off.memory.gpus[0].taken > 500 * MIB
    assert " is on" in about_the_head(on)
    assert "your settings" in about_the_head(off)
    assert sum(on.speed.token_time.parts().values()) == pytest.approx(1 / on.speed.decode.value)


@pytest.mark.parametrize(
    ("shape", "on", "why"),
    [
        ("qwen3.5-4b-mtp", machine(cores=2, bandwidth=30), "checking guesses takes"),
        (
            "qwen3.5-27b-mtp",
            machine(card(36000, backend="Metal", name="Apple M4", bandwidth=120)),
            "checking guesses takes",
        ),
        ("qwen3.5-4b-mtp", machine(card(3250, bandwidth=900), cores=2, bandwidth=8), "crowd"),
    ],
)
def test_a_head_stays_off_where_it_would_not_gain_and_the_plan_says_why(shape, on, why):
    chosen = planned(shape, on)
    assert chosen.settings.context.speculation == ()
    assert why in about_the_head(chosen)


def test_a_head_that_guesses_badly_here_is_turned_off():
    shape, offered = variant("qwen3.5-4b-mtp", "Q4_K_M").shape, model("qwen3.5-4b-mtp")
    learned = Calibration(guessing={model_machine_key(shape, ROOMY): Guessing(0.2, steps=300)})
    chosen = recommend(offered, Situation(ROOMY, calibration=learned)).best
    assert not chosen.settings.context.guesses
    assert "too few of its guesses" in about_the_head(chosen)


@pytest.mark.parametrize(
    ("shape", "traits", "pins", "said"),
    [
        ("qwen3.5-4b", None, {"spec_type": "draft-mtp"}, "has no prediction head"),
        ("qwen3.5-4b", None, {"spec_draft_n_max": 2}, "has no prediction head"),
        ("qwen3.5-4b-mtp", WITHOUT_LEVERS, {"spec_type": "draft-mtp"}, "cannot speculate with draft-mtp"),
        ("qwen3.5-4b", EngineTraits(spec_types=frozenset({"none"})), {"spec_type": "ngram-mod"}, "with ngram-mod"),
        ("qwen3.5-4b", None, {"spec_type": "draft-simple"}, "needs a draft model"),
        ("qwen3.5-4b-mtp", None, {"spec_draft_n_max": 16, "ubatch_size": 16}, "Make both 18 or more"),
        ("qwen3.5-35b-a3b", None, {"moe_cache_mib": 8}, "cannot hold the experts of one token"),
        ("qwen3.5-4b", None, {"moe_cache_mib": 512}, "needs a mixture of experts"),
        ("qwen3.5-4b", EngineTraits(frozenset()), {"load_mode": "none"}, "has no --load-mode"),
    ],
)
def test_a_pin_that_the_file_or_the_engine_lacks_is_refused(shape, traits, pins, said):
    with pytest.raises(Problem, match=said):
        planned(shape, ROOMY, traits=traits, **pins)


def test_a_tiny_micro_batch_limits_the_guesses():
    guesses = [planned("qwen3.5-27b-mtp", ROOMY, ubatch_size=size).settings.context.guesses for size in (2, 3, 4)]
    assert guesses == [0, 1, 2]


def test_an_engine_without_the_levers_gets_a_plain_plan():
    chosen = planned("qwen3.5-35b-a3b-mtp", MIDDLING, CODING, WITHOUT_LEVERS)
    assert not any(word in flags(chosen) for word in ("spec", "mmap", "load-mode", "cache-reuse"))
    assert "cannot run it" in about_the_head(chosen)


def test_ngram_speculation_is_for_the_goal_that_rewrites_text():
    kinds = [planned("qwen3.5-4b-mtp", ROOMY, Goal(each)).settings.context.speculation for each in Purpose]
    assert ["ngram-mod" in each for each in kinds] == [False, True] * 2
    assert kinds[1] == ("draft-mtp", "ngram-mod")


def test_a_twin_with_a_head_is_offered_only_where_it_is_faster():
    twin = Twin("maker/Model-MTP-GGUF", variant("qwen3.5-4b-mtp", "Q4_K_M").shape.head)
    offered = replace(model("qwen3.5-4b"), twin=twin)
    (offer,) = (each for each in planned(offered, ROOMY).alternatives if each.kind == "twin")
    assert (offer.plan.model.reference, offer.can_be_applied) == (twin.reference, True)
    assert "twin" not in [each.kind for each in planned(offered, machine(cores=2)).alternatives]


@pytest.mark.parametrize(
    ("on", "goal", "traits", "flag"),
    [
        (MIDDLING, DOCUMENTS, None, "--load-mode none"),
        (MIDDLING, CODING, BUILD_9222, "--no-mmap"),
        (MIDDLING, Goal(), None, None),
        (machine(card(12288, 10800, 360), ram=16384, available=14500), DOCUMENTS, None, None),
        (machine(card(32768)), DOCUMENTS, None, None),
        (machine(), DOCUMENTS, None, None),
    ],
)
def test_ram_is_pinned_where_it_is_ample_and_the_goal_reads_much(on, goal, traits, flag):
    chosen = planned("qwen3.5-35b-a3b", on, goal, traits)
    assert [each for each in ("--load-mode none", "--no-mmap") if each in flags(chosen)] == [flag] * bool(flag)


def test_with_experts_in_ram_the_micro_batch_grows_for_long_prompts_and_never_shrinks_for_chat():
    assert planned("qwen3.5-35b-a3b", MIDDLING, DOCUMENTS).settings.context.ubatch == 8192
    assert planned("qwen3.5-35b-a3b", MIDDLING).settings.context.ubatch >= 512
    assert planned("qwen3.5-35b-a3b", MIDDLING, DOCUMENTS, batch_size=1024).settings.context.ubatch == 1024
    assert planned("qwen3.5-35b-a3b", machine(), DOCUMENTS).settings.context.ubatch == 512


situations = st.builds(
    lambda free, bandwidth, ram, cores, purpose: (
        machine(card(free, bandwidth=bandwidth), ram=ram, cores=cores),
        Goal(purpose),
    ),
    st.integers(1500, 24000),
    st.sampled_from([112, 300, 900]),
    st.sampled_from([16384, 32768, 65536]),
    st.sampled_from([2, 8]),
    st.sampled_from(Purpose),
)
shapes = st.sampled_from(["qwen3.5-4b-mtp", "qwen3.5-27b-mtp", "qwen3.5-35b-a3b-mtp", "llama-3.1-8b", "gpt-oss-20b"])


def figures(shape, on, goal, **pins):
    return plan_variant(model(shape), variant(shape, "Q4_K_M"), Situation(on, goal).with_pins(**pins))


@settings(max_examples=40)
@given(shapes, situations)
def test_an_automatic_plan_is_never_slower_than_with_a_lever_off(shape, situation):
    chosen = figures(shape, *situation)
    for off in ({"spec_type": "none"}, {"load_mode": "mmap"}):
        assert chosen.turn_seconds <= figures(shape, *situation, **off).turn_seconds


@settings(max_examples=40)
@given(shapes, situations)
def test_a_small_micro_batch_must_gain_a_twentieth_or_save_the_context(shape, situation):
    plain = {"spec_type": "none", "load_mode": "mmap"}
    chosen, usual = figures(shape, *situation, **plain), figures(shape, *situation, ubatch_size=512, **plain)
    if (
        chosen.settings.context.ubatch < 512
        and usual.fits
        and usual.settings.context.size >= situation[1].turn.least_context
    ):
        assert chosen.turn_seconds * 1.05 <= usual.turn_seconds


@pytest.mark.parametrize("shape", ["llama-3.1-8b", "qwen3.5-4b", "gemma-3-12b"])
def test_no_plan_shifts_what_was_read_after_other_words(shape):
    assert "--cache-reuse" not in flags(planned(shape, ROOMY))


def test_no_plan_samples_in_a_way_that_changes_a_seeded_answer():
    words = flags(planned("qwen3.5-27b-mtp", named("NVIDIA GeForce RTX 5090", "CUDA", 32607))).split()
    assert "draft-mtp" in words
    assert not {"-bs", "--backend-sampling", "probabilistic"}.intersection(words)


def test_a_table_that_stays_on_disk_needs_no_ram():
    whole, small = variant("gemma-4-e4b", "F16"), machine(card(16384), ram=6144)
    offered = Model("", "", (whole,))
    assert whole.shape.lazy_size > 5 * GIB
    chosen = planned(offered, small)
    assert (chosen.fits, "--load-mode mmap" in flags(chosen)) == (True, True)
    assert planned(offered, small, load_mode="none").fits
    assert not planned(offered, small, traits=BUILD_9222).fits


def test_a_pin_that_costs_much_is_pointed_out():
    gtx = machine({"name": "NVIDIA GeForce GTX 1080", "backend": "CUDA", "total_mib": 8192, "free_mib": 8000}, cores=4)
    advice = plan("gemma-4-26b-a4b", gtx, ctx_size=131072, n_cpu_moe=20).alternatives[0]
    assert (advice.kind, advice.plan.situation.goal.pins) == ("unpin", Pins(ctx_size=131072))
    assert "read long prompts" in advice.summary


@pytest.mark.parametrize(
    ("name", "shape", "quant", "bandwidth", "on_gpu"),
    [
        ("AMD Radeon 780M Graphics (RADV PHOENIX)", "qwen3.5-35b-a3b", "Q6_K", 60, True),
        ("AMD Radeon(TM) 890M Graphics", "llama-3.1-8b", "Q4_K_M", 80, True),
        ("Intel(R) Graphics (ADL GT2)", "qwen3.5-4b", "Q4_K_M", 38, False),
        ("Intel(R) UHD Graphics 770", "llama-3.2-1b", "Q4_K_M", 60, False),
        ("AMD Radeon Graphics (RADV RAPHAEL_MENDOCINO)", "llama-3.1-8b", "Q4_K_M", 60, False),
    ],
)
def test_an_integrated_gpu_is_judged_by_its_class(name, shape, quant, bandwidth, on_gpu):
    gpu = {"name": name, "backend": "Vulkan", "total_mib": 48000, "free_mib": 48000}
    assert plan(model(shape, quant), machine(gpu, bandwidth=bandwidth)).all_on_gpu is on_gpu


def test_published_records_are_predicted_within_their_targets():
    errors = {}
    for kind, _, measured, predict in measurements():
        errors.setdefault(kind, []).append(predict() / measured - 1)
    medians = {kind: spread(each)[0] for kind, each in errors.items()}
    targets = {"Decode": 0.15, "Prefill": 0.25, "MTP's gain, prose": 0.1, "MTP's gain, code": 0.1}
    assert {kind: median for kind, median in medians.items() if median > targets[kind]} == {}


def named(name, backend, *sizes):
    return machine(*({"name": name, "backend": backend, "total_mib": size, "free_mib": size - 500} for size in sizes))


def test_a_chat_guesses_two_ahead_on_the_fastest_card_until_more_prove_right():
    """An owner measured 1.69 times the speed at two guesses, and less at three and four (llama.cpp issue 28196)."""
    on = named("NVIDIA GeForce RTX 5090", "CUDA", 32607)
    chat, plain = planned("qwen3.5-27b-mtp", on), planned("qwen3.5-27b-mtp", on, spec_type="none")
    assert chat.settings.context.guesses == 2
    assert chat.speed.decode.value / plain.speed.decode.value == pytest.approx(1.69, rel=0.1)
    learned = Calibration(guessing={model_machine_key(chat.variant.shape, on): Guessing(0.9, steps=300)})
    assert plan_variant(chat.model, chat.variant, Situation(on, calibration=learned)).settings.context.guesses == 4


@pytest.mark.parametrize(("backend", "for_documents"), [("ROCm", False), ("Vulkan", True)])
def test_on_rocm_the_head_is_off_for_a_goal_that_mostly_reads(backend, for_documents):
    on = named("AMD Radeon RX 7900 XTX", backend, 24560)
    assert planned("qwen3.5-27b-mtp", on).settings.context.guesses
    chosen = planned("qwen3.5-27b-mtp", on, DOCUMENTS)
    assert bool(chosen.settings.context.guesses) is for_documents
    assert ("slow the reading" in about_the_head(chosen)) is not for_documents
