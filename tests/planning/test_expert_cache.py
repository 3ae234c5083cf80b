"""The expert cache is chosen by rule, and dropped where it proves slower."""

import json
from dataclasses import replace

import pytest

from elbowroom.app.common.units import GIB, MIB
from elbowroom.app.diagnosis.engine_exit import judge_exit
from elbowroom.app.diagnosis.live.rules import examine
from elbowroom.app.engine.flags import memory_args
from elbowroom.app.engine.reading import Phase, Reading
from elbowroom.app.measuring.candidates import changes_for
from elbowroom.app.planning.inputs.goal import Goal, Pins
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.inputs.traits import EngineTraits
from elbowroom.app.planning.inputs.tuning import Tuning, supposing
from elbowroom.app.planning.memory.allocation import Correction
from elbowroom.app.planning.search.after_oom import OomFailure, Shrink, plan_after
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.app.planning.wording.reasons import lever_reasons
from elbowroom.app.session.loading.calibration_store import CalibrationStore
from elbowroom.app.session.loading.recovery import plainer_limits
from tests.diagnosis.test_live import observe
from tests.support.commands import elbowroom_json
from tests.support.loads import buffers_mib, load_log, planned_mib
from tests.support.machines import card, machine, model

GEMMA = "gemma-4-26b-a4b"
TWELVE = Situation(machine(card(12288, 10800, 360), ram=32768))


def planned(situation=TWELVE, shape=GEMMA, cache=None):
    offered = model(shape)
    return plan_variant(offered, offered.variants[0], situation, Correction(expert_cache=cache))


CACHED, FIXED = planned(), planned(cache=False)


def reply(tokens, slowness):
    seconds = (tokens - 1) * CACHED.step_time_at(20 + tokens / 2).total * slowness
    return Reading(1, 0, Phase.IDLE, prompt_tokens=20, written_tokens=tokens, write_seconds=seconds)


def test_it_takes_the_room_of_the_experts_and_its_gain_is_called_a_prediction():
    use = CACHED.memory.gpus[0]
    assert f"--moe-cache-mib {use.expert_cache // MIB} --moe-cache-cpu-share 0.5" in " ".join(memory_args(CACHED))
    assert (CACHED.settings.n_cpu_moe, CACHED.gpu_layers, CACHED.fits) == (30, FIXED.gpu_layers, True)
    assert replace(CACHED.settings.context, expert_cache=0) == FIXED.settings.context
    assert 10600 * MIB < use.taken + use.reserve <= 10800 * MIB
    assert "Its gain is predicted" in " ".join(lever_reasons(CACHED))


def test_a_prediction_head_keeps_its_experts_on_the_card():
    chosen = planned(Situation(machine(card(16384, 14800, 448), ram=32768)), "qwen3.5-35b-a3b-mtp")
    assert chosen.settings.context.guesses and chosen.settings.context.expert_cache
    assert chosen.settings.n_cpu_moe == len(chosen.variant.shape.blocks) - 1


@pytest.mark.parametrize(("free", "writing", "reading"), [(7700, 0.96, 0.86), (12500, 1.44, 0.94), (17000, 1.15, 0.66)])
def test_the_model_is_near_what_was_published_for_an_l4(free, writing, reading):
    """These are Unsloth's figures for 0.23, 0.53 and 0.82 of the experts. Its processor and RAM are assumed."""
    l4 = Situation(machine(card(23034, free, 300, "CUDA", "NVIDIA L4"), cores=4))
    cached, fixed = (planned(l4, cache=each).speed for each in (True, False))
    assert cached.decode.value / fixed.decode.value == pytest.approx(writing, rel=0.15)
    assert cached.prefill.value / fixed.prefill.value == pytest.approx(reading, rel=0.15)


@pytest.mark.parametrize(
    "situation",
    [
        Situation(machine(card(4096))),
        Situation(machine(card(8192, 6900))),
        Situation(machine(card(24576, 17500))),
        Situation(machine(card(12288, 10800), ram=16384)),
        Situation(machine(card(12288, 10800, pcie={"generation": 3, "width": 4}))),
        replace(TWELVE, traits=EngineTraits(frozenset({"--ctx-size"}), described=True)),
        *(TWELVE.with_pins(**pin) for pin in ({"moe_cache_mib": 0}, {"n_cpu_moe": 30}, {"n_gpu_layers": 31})),
        replace(TWELVE, goal=Goal(pins=Pins(flags=("-ot", "blk.1.=CPU")))),
    ],
)
def test_it_stays_off_where_reports_or_the_user_say_so(situation):
    assert not planned(situation).settings.context.expert_cache


def test_a_small_card_never_gets_one_even_for_a_small_mixture():
    offered = model(GEMMA)
    small = replace(offered.variants[0], shape=offered.variants[0].shape.scaled(0.3))
    chosen = plan_variant(offered, small, Situation(machine(card(4096, 3700))))
    assert 0.35 < chosen.gpu_weights / small.shape.size < 0.75
    assert not chosen.settings.context.expert_cache


@pytest.mark.parametrize(
    ("slowness", "unhindered", "kept"),
    [((1, 1, 1), True, True), ((9, 1, 1), True, True), ((2, 2, 2), False, True), ((2, 2, 2), True, False)],
)
def test_later_plans_drop_it_only_if_it_loses_once_it_is_warm(home, slowness, unhindered, kept):
    store = CalibrationStore(home)
    for number, each in enumerate(slowness):
        store.learn_speed(CACHED, reply(300, each), unhindered, 300 * number)
    later = planned(replace(TWELVE, calibration=store.load()))
    assert (bool(later.settings.context.expert_cache), store.load().factors) == (kept, {})
    said = "is off" if not kept else "was measured here" if unhindered else "is predicted"
    assert said in " ".join(lever_reasons(later))
    store.forget(CACHED.model)
    assert planned(replace(TWELVE, calibration=store.load())).settings == CACHED.settings


@pytest.mark.parametrize(("slowness", "raised"), [((2, 2), True), ((2, 1), False), ((1.1, 1.1), False)])
def test_the_monitor_offers_to_turn_it_off(slowness, raised):
    seen = observe(GEMMA, TWELVE.machine, traits=EngineTraits(), requests=[reply(300, each) for each in slowness])
    remedies = [each.remedy for each in examine(seen).others if each.id == "expert_cache_loses"]
    assert [each.settings.context.expert_cache for each in remedies] == [0] * raised


def test_tuning_can_turn_it_off_and_an_earlier_releases_tuning_did_not_count_on_it():
    (off,) = (each for each in changes_for(CACHED, 8) if each.label == "no expert cache")
    earlier = Tuning(threads=3, gpu_weights=FIXED.gpu_weights, head_known=True)
    for tuning in (off.applied_to(CACHED.tuning, CACHED), earlier):
        assert planned(supposing(tuning, CACHED.variant.shape, TWELVE)).settings.placement == FIXED.settings.placement
    gained = Tuning(expert_cache_share=0.5, decode_scale=0.7, gpu_weights=CACHED.held_by_cards, head_known=True)
    assert planned(supposing(gained, CACHED.variant.shape, TWELVE)).speed.decode == CACHED.speed.decode


def test_after_a_failure_the_model_starts_without_it_and_still_uses_the_card(tmp_path):
    limits, _, _ = plainer_limits(CACHED, judge_exit(-6, "GGML_ASSERT(slots) failed", tmp_path / "log", False), True)
    assert planned(TWELVE.with_limits(limits, CACHED.variant.shape)).settings == FIXED.settings
    smaller = plan_after(OomFailure(CACHED, True, Shrink.CONTEXT), TWELVE, 0)
    assert 6 * GIB < smaller.held_by_cards < CACHED.held_by_cards + GIB


def test_a_real_load_takes_what_was_planned(desktop, hollow, with_engine):
    if not with_engine.traits.has("--moe-cache-mib"):
        pytest.skip("this engine has no expert cache")
    env, path = desktop("12288:Xorg=1500").env, hollow(GEMMA)
    found = elbowroom_json("plan", path, "--machine", _described(path), env=env)
    use = found["memory"]["gpus"][0]
    log = load_log(path, [*found["llama_args"], *found["server_args"]], env | found["env"])
    assert "MoE cache size" in log
    assert planned_mib(use) == pytest.approx(buffers_mib(log)["Vulkan0"], abs=40)
    assert use["expert_cache_mib"] == found["settings"]["moe_cache_mib"] > 4096


def _described(beside):
    path = beside.with_name("machine.json")
    ram = {"total_mib": 32768, "available_mib": 28000, "bandwidth_gbs": 40}
    path.write_text(json.dumps({"cpu": {"cores": 8}, "ram": ram, "gpus": [card(12288, 10788, 360)]}))
    return path
