from dataclasses import replace

import pytest

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.units import GIB, MIB
from elbowroom.app.engine.flags import llama_args
from elbowroom.app.planning.inputs.goal import Goal, Pins, Preference, Purpose
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.inputs.traits import EngineTraits
from elbowroom.app.planning.plan import Limit
from elbowroom.app.planning.recommendation import recommend
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.app.planning.wording.changes import describe_change
from tests.support.machines import card, machine, model, plan, reference_desktop

QUANTS = ("F16", "Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "Q3_K_M", "Q2_K")


def test_the_users_own_run_is_predicted_and_explained():
    slow = plan(model("mistral-small-24b", "Q8_0"), reference_desktop())
    assert slow.speed.decode.value == pytest.approx(0.67, rel=0.1)
    assert slow.speed.decode_limit is Limit.RAM_BANDWIDTH
    assert slow.reasons[0].startswith("Writing is limited by your system memory, not your GPU.")
    assert "No setting makes this file fast here." in slow.reasons[1]
    assert "Qwen3.5 4B writes faster than you read" in slow.reasons[1]


def test_the_quant_follows_the_preference():
    offered = model("mistral-small-24b", *QUANTS)
    chosen = [plan(offered, reference_desktop(), Goal(preference=each)).variant for each in Preference]
    assert chosen[1].quant == "Q4_K_M"
    assert chosen[0].size < chosen[1].size < chosen[2].size


def test_room_to_spare_goes_to_quality_but_not_beyond_what_shows():
    assert plan(model("qwen3-1.7b", *QUANTS), machine(card(24576, bandwidth=900))).variant.quant == "Q8_0"


def test_a_quant_that_fits_the_card_beats_a_better_one_that_spills():
    chosen = plan(model("llama-3.1-8b", *QUANTS), machine(card(8192, 6500)))
    assert (chosen.variant.quant, chosen.all_on_gpu) in (("Q4_K_M", True), ("Q5_K_M", True))


def test_a_small_model_is_not_split():
    assert plan("qwen3-1.7b", reference_desktop()).all_on_gpu


def test_longer_work_gets_a_longer_context():
    sizes = [plan("llama-3.1-8b", machine(card(24576)), Goal(each)).settings.context.size for each in Purpose]
    assert sizes == [8192, 32768, 65536, 131072]
    assert plan("llama-2-7b", machine(card(24576)), Goal(Purpose.DOCUMENTS)).settings.context.size == 4096


@pytest.mark.parametrize("cards", [[], [card(4096, 300)]])
def test_without_a_useful_gpu_the_processor_runs_it(cards):
    chosen = plan("llama-3.2-1b", machine(*cards, cores=6))
    assert (chosen.fits, chosen.gpu_layers, chosen.settings.threads) == (True, 0, 6)
    assert llama_args(chosen)[-2:] == ["--device", "none"]


def test_a_card_that_the_engine_cannot_use_is_said():
    chosen = recommend(model("qwen3-1.7b"), Situation(reference_desktop(), traits=EngineTraits(frozenset()))).best
    assert chosen.gpu_layers == 0
    assert "cannot use Entry-level 4 GB card" in chosen.warnings[0]


def test_a_model_larger_than_ram_does_not_fit_and_a_smaller_quant_wins():
    small = machine(card(4096, 2250), ram=16384, available=14500)
    too_large = plan(model("mistral-small-24b", "Q8_0"), small)
    assert not too_large.fits
    assert "more system memory" in too_large.warnings[0]
    assert plan(model("mistral-small-24b", "Q8_0", "Q4_K_M"), small, Goal(preference=Preference.SMARTER)).fits


@pytest.mark.parametrize("available", [9500, 11000, 14000, 60000])
def test_the_prompt_cache_and_the_checkpoints_stay_within_ram(available):
    chosen = plan("gemma-3-12b", machine(available=available))
    assert chosen.fits
    assert chosen.memory.host.taken + chosen.memory.host.reserve <= available * MIB
    assert chosen.settings.checkpoints > 0 or available < 14000
    assert chosen.settings.cache_ram <= 4 * GIB


def test_pins_are_kept_even_when_they_do_not_fit():
    chosen = plan(
        "llama-3.1-8b",
        reference_desktop(),
        n_gpu_layers=99,
        ctx_size=5000,
        ubatch_size=64,
        threads=3,
        cache_type_k="f16",
    )
    assert not chosen.fits
    assert "more GPU memory" in chosen.warnings[0]
    assert " ".join(llama_args(chosen)) == "-c 5000 -ngl 33 -b 512 -ub 64 -fa on -ctk f16 -ctv f16 -np 1 -t 3"


def test_pinned_layers_are_the_whole_placement():
    settings = plan("qwen3-30b-a3b", reference_desktop(), n_gpu_layers=3).settings
    assert (settings.placement.gpu_layers, settings.n_cpu_moe, settings.ram_tensors) == (3, 0, ())


@pytest.mark.parametrize(
    ("pins", "message"),
    [
        ({"flash_attn": False, "cache_type_v": "q8_0"}, "needs flash attention"),
        ({"tensor_split": (1, 1)}, "2 shares, and this machine has 1 GPU"),
        ({"tensor_split": (0,)}, "no card a share"),
        ({"ctx_size": 2, "parallel": 4}, "cannot be shared"),
    ],
)
def test_impossible_settings_are_named(pins, message):
    with pytest.raises(Problem, match=message):
        plan("llama-3.1-8b", reference_desktop(), **pins)


def test_a_build_without_avx2_is_named_as_the_limit():
    traits = replace(EngineTraits(), cpu_features=frozenset({"SSE3"}))
    chosen = recommend(model("llama-3.1-8b"), Situation(machine(cores=4), traits=traits)).best
    assert chosen.speed.decode_limit is Limit.CPU_COMPUTE
    assert "lacks AVX2" in chosen.reasons[0]


def test_a_change_is_told_in_the_singular_and_names_both_cache_types():
    offered = model("llama-3.2-1b")
    old, new = (
        plan_variant(offered, offered.variants[0], Situation(reference_desktop(), Goal(pins=pins)))
        for pins in (
            Pins(n_gpu_layers=4, threads=2, cache_type_k="f16", cache_type_v="f16"),
            Pins(n_gpu_layers=1, threads=1, cache_type_k="f16", cache_type_v="q8_0"),
        )
    )
    said = describe_change(old, new)
    assert all(each in said for each in ("1 layer on", "1 thread instead", "f16 and q8_0 instead of f16"))
