"""The verdict, and the order of the advice."""

import re
from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.units import GIB
from elbowroom.app.models.local import open_file
from elbowroom.app.planning.inputs.goal import Goal, Pins, Purpose
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.inputs.traits import EngineTraits
from elbowroom.app.planning.pace import Grade, Pace, felt_gain
from elbowroom.app.planning.recommendation import recommend
from elbowroom.app.planning.search.alternatives import felt_alternatives
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.app.planning.wording.feel import writing_feel
from elbowroom.app.planning.wording.verdict import ALL_IT_CAN_DO, BETTER_ENGINE, verdict_on
from tests.support import machines
from tests.support.commands import REFERENCE_DESKTOP, elbowroom_json
from tests.support.machines import card, machine, reference_desktop

GTX_1080 = machine(card(8192, 8000, 320, name="NVIDIA GeForce GTX 1080"), ram=32768, available=29000, bandwidth=26)


def planned(path, computer, purpose=Purpose.CHAT, **pins):
    return recommend(open_file(path), Situation(computer, Goal(purpose, pins=Pins(**pins)))).best


def test_the_reference_user_is_told_to_switch_first(hollow):
    plan = elbowroom_json("plan", hollow("mistral-small-24b", "Q8_0"), "--machine", REFERENCE_DESKTOP)
    assert (plan["verdict"]["grade"], plan["alternatives"][0]["kind"]) == ("too_slow", "model")
    assert plan["verdict"]["summary"].startswith("Too slow to chat: it writes about half a word a second")
    assert plan["verdict"]["summary"].endswith("No setting makes this file fast here.")
    picks = elbowroom_json("recommend", "--machine", REFERENCE_DESKTOP)["picks"]
    (marked,) = (pick for pick in picks if pick["preferred"])
    assert plan["verdict"]["fix"].startswith(f"{marked['name']} ")
    assert "writes faster than you read" in plan["verdict"]["fix"]


def test_when_nothing_would_help_it_says_so(hollow):
    verdict = verdict_on(planned(hollow("llama-3.2-1b"), reference_desktop()))
    assert (verdict.grade, verdict.ceiling, verdict.fix) == (Grade.INSTANT, ALL_IT_CAN_DO, None)


def test_a_pin_that_costs_the_speed_is_named(hollow):
    verdict = verdict_on(planned(hollow("gemma-4-26b-a4b"), GTX_1080, ctx_size=131072, n_cpu_moe=20))
    assert "--n-cpu-moe" in verdict.ceiling
    assert verdict.fix.plan


def test_a_pin_that_leaves_no_room_is_named_and_letting_it_go_is_the_fix(hollow):
    verdict = verdict_on(planned(hollow("llama-3.1-8b"), reference_desktop(), n_gpu_layers=33))
    assert (verdict.grade, "-ngl" in verdict.ceiling) == (Grade.DOES_NOT_FIT, True)
    assert verdict.fix.plan.situation.goal.pins == Pins()


def test_a_slow_build_is_not_all_that_the_hardware_can_do(hollow):
    situation = Situation(machine(bandwidth=60), traits=EngineTraits(cpu_features=frozenset({"SSE3"})))
    situation = replace(situation, machine=replace(situation.machine, cpu=replace(situation.machine.cpu, avx2=True)))
    assert verdict_on(recommend(open_file(hollow("llama-3.2-1b")), situation).best).fix is BETTER_ENGINE


@pytest.mark.parametrize("purpose", Purpose)
@pytest.mark.parametrize("shape", ["llama-3.1-8b", "qwen3-30b-a3b", "mistral-small-24b", "llama-3.3-70b"])
def test_advice_comes_best_first_is_never_slower_and_a_fix_is_felt(hollow, shape, purpose):
    plan = planned(hollow(shape), reference_desktop(), purpose)
    if plan.fits:
        seconds = [Pace.of(each.plan).seconds for each in plan.alternatives]
        assert seconds == sorted(seconds)
        assert all(each < Pace.of(plan).seconds for each in seconds)
        assert all(felt_gain(plan, each.plan) >= 1.15 for each in felt_alternatives(plan))
    assert not any(re.search(r"([\d.]+) to \1 tokens", each.summary) for each in plan.alternatives)


@pytest.mark.parametrize(
    ("rate", "said"),
    [
        (0.11, "a word every 12 s"),
        (0.67, "half a word"),
        (3, "2 words"),
        (6, "as fast as you read"),
        (15, "faster than you"),
    ],
)
def test_speeds_are_put_as_people_feel_them(rate, said):
    assert said in writing_feel(rate)


def test_advice_from_beside_a_game_keeps_none_of_its_limits():
    asked = Goal(pins=Pins(threads=3))
    aside = machines.plan(
        "mistral-small-24b", machines.reference_desktop(), Goal(pins=Pins(8192, threads=3), vram_cap=0)
    )
    goals = [each.plan.situation.goal for each in aside.with_goal(asked).alternatives]
    assert goals
    assert all(goal.vram_cap is None and goal.pins.ctx_size != 8192 for goal in goals)


def test_a_flag_that_only_an_older_engine_knows_does_not_keep_the_verdict_from_being_given():
    desktop = machine(card(8192))
    idle = replace(desktop, gpus=(replace(desktop.gpus[0], device=None),))
    older = EngineTraits(frozenset({"--of-last-year"}))
    model = machines.model("llama-3.1-8b")
    plan = recommend(model, Situation(idle, Goal(pins=Pins(flags=("--of-last-year",))), older)).best
    assert verdict_on(plan).fix is BETTER_ENGINE


RTX_4070 = machine(card(12282, 11000, 504, "CUDA", "NVIDIA GeForce RTX 4070"), ram=31744, available=28000, bandwidth=45)


def test_pins_that_cost_speed_only_together_are_named_together():
    plan = machines.plan("qwen3.5-35b-a3b", RTX_4070, n_gpu_layers=99, n_cpu_moe=40, ctx_size=8192)
    verdict = verdict_on(plan)
    assert verdict.ceiling == "What you fixed (-ngl, --n-cpu-moe) costs speed."
    assert verdict.fix.plan.situation.goal.pins == Pins(ctx_size=8192)
    assert verdict.fix.plan.speed.decode.value > 1.25 * plan.speed.decode.value


def test_a_cap_on_vram_is_named_like_a_pin():
    verdict = verdict_on(machines.plan("llama-3.1-8b", RTX_4070, Goal(vram_cap=3 * GIB)))
    assert (verdict.ceiling, verdict.fix.plan.situation.goal) == ("What you fixed (--max-vram) costs speed.", Goal())


@pytest.mark.parametrize("shape", ["qwen3.5-27b", "llama-3.3-70b"])
def test_two_cards_have_an_untried_way_to_do_more(shape):
    two = machine(*[card(24126, 23850, 936, "CUDA", "NVIDIA GeForce RTX 3090")] * 2)
    assert "--split-mode tensor" in verdict_on(machines.plan(shape, two)).ceiling


@pytest.mark.parametrize("spare", [card(2048, 1900, 14, "CUDA"), card(24126, 23850, 936, "Vulkan")])
def test_cards_that_could_not_share_layers_are_not_told_to(spare):
    two = machine(card(24126, 23850, 936, "CUDA", "NVIDIA GeForce RTX 3090"), spare)
    assert "--split-mode" not in verdict_on(machines.plan("llama-3.1-8b", two)).ceiling


def test_nothing_is_claimed_of_flags_that_the_plan_does_not_count():
    assert "cannot tell" in verdict_on(machines.plan("llama-3.2-1b", RTX_4070, flags=("--no-kv-offload",))).ceiling


def test_a_smaller_quant_that_is_not_worth_a_button_is_still_named():
    verdict = verdict_on(machines.plan(machines.model("llama-3.1-8b", "Q8_0"), RTX_4070))
    assert (verdict.ceiling, verdict.fix) == ("It would be somewhat quicker with the quant Q4_K_M.", None)


@pytest.mark.parametrize(("holders", "advised"), [([], False), (["firefox"], False), (["dwm.exe"], True)])
def test_moving_the_monitors_is_advised_only_for_what_they_are_known_to_hold(holders, advised):
    processes = [{"pid": 7, "name": name, "mib": 760} for name in holders]
    plan = machines.plan("qwen3.5-9b", machine(card(5994, 5226, processes=processes)))
    assert any(each.kind == "integrated_gpu" for each in plan.alternatives) is advised


CARDS = st.builds(
    lambda total, used, bandwidth, backend: card(total, total - used, bandwidth, backend),
    st.sampled_from([4096, 6144, 8192, 12288, 16384, 24576]),
    st.integers(100, 2000),
    st.integers(100, 1000),
    st.sampled_from(["CUDA", "Vulkan", "ROCm"]),
)
PINS = st.fixed_dictionaries(
    {},
    optional={
        "n_gpu_layers": st.sampled_from([0, 10, 24, 99]),
        "n_cpu_moe": st.sampled_from([0, 10, 40]),
        "ctx_size": st.sampled_from([2048, 8192, 65536]),
        "ubatch_size": st.sampled_from([64, 512, 2048]),
        "cache_type_k": st.sampled_from(["f16", "q8_0"]),
        "cache_type_v": st.sampled_from(["f16", "q8_0"]),
        "threads": st.sampled_from([2, 8]),
        "parallel": st.sampled_from([1, 4]),
        "spec_draft_n_max": st.sampled_from([1, 3]),
        "load_mode": st.sampled_from(["mmap", "none"]),
    },
)
SHAPES = ["llama-3.2-3b", "llama-3.1-8b", "gemma-3-12b", "qwen3.5-4b-mtp", "qwen3.5-35b-a3b", "gpt-oss-20b"]


@settings(max_examples=150)
@given(
    st.builds(lambda cards, speed: machine(*cards, bandwidth=speed), st.lists(CARDS, max_size=1), st.integers(15, 90)),
    st.sampled_from(SHAPES),
    st.sampled_from([["Q4_K_M"], ["Q4_K_M", "Q8_0"]]),
    st.sampled_from(Purpose),
    PINS,
    st.lists(PINS, max_size=3),
)
def test_all_it_can_do_is_never_said_if_a_plan_is_15_percent_quicker(computer, shape, quants, purpose, pins, others):
    model = machines.model(shape, *quants)
    try:
        plan = recommend(model, Situation(computer, Goal(purpose, pins=Pins(**pins)))).best
    except Problem:  # these pins do not suit this model
        return
    if verdict_on(plan).ceiling != ALL_IT_CAN_DO:
        return
    for other_pins in ({}, *({k: v for k, v in pins.items() if k != name} for name in pins), *others):
        for variant in model.variants:
            with suppress(Problem):
                other = plan_variant(model, variant, Situation(computer, Goal(purpose, pins=Pins(**other_pins))))
                assert not other.fits or Pace.of(plan).seconds < 1.15 * Pace.of(other).seconds
