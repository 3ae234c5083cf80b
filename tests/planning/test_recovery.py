from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from elbowroom.app.common.units import MIB
from elbowroom.app.planning.inputs.goal import Goal, Pins, Purpose
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.recommendation import recommend
from elbowroom.app.planning.search.after_oom import MOST_RETRIES, OomFailure, Shrink, offer_after, plan_after
from tests.support.machines import card, machine, model


def situation(free=6000, **pins):
    return Situation(machine(card(8192, free, device="Vulkan0")), Goal(pins=Pins(**pins)))


def failing(give, shape="qwen3-4b", on_gpu=True, **options):
    now = situation(**options)
    return OomFailure(recommend(model(shape), now).best, on_gpu, give, "Vulkan0" if on_gpu else None), now


def figures(plan):
    return plan.memory.gpus[0].buffers.weights, plan.settings.context.size, plan.settings.context.ubatch


def test_a_stale_reading_is_planned_afresh_and_teaches_nothing():
    failure, _ = failing(Shrink.WEIGHTS)
    after = plan_after(failure, situation(free=2000), 0)
    assert after.settings == recommend(model("qwen3-4b"), situation(free=2000)).best.settings
    assert not after.situation.calibration.oom_limits


def test_a_stale_reading_may_change_the_quant():
    offered = model("qwen3-4b", "Q8_0", "Q4_K_M")
    failed = recommend(offered, situation(free=8000)).best
    after = plan_after(OomFailure(failed, True, Shrink.WEIGHTS), situation(free=3800), 0)
    assert (failed.variant.quant, after.variant.quant) == ("Q8_0", "Q4_K_M")


@pytest.mark.parametrize(("give", "which"), [(Shrink.WEIGHTS, 0), (Shrink.CONTEXT, 1), (Shrink.UBATCH, 2)])
def test_the_failed_buffer_says_what_gives(give, which):
    failure, now = failing(give)
    before, after = failure.plan, plan_after(failure, now, 0)
    assert (
        figures(after)[which] < figures(before)[which]
        if give is Shrink.WEIGHTS
        else (figures(after)[which] == figures(before)[which] // 2)
    )
    assert figures(after)[:which] == figures(before)[:which]
    assert after.memory.gpus[0].reserve > before.memory.gpus[0].reserve


def test_the_lesson_holds_until_much_more_is_free():
    failure, now = failing(Shrink.CONTEXT)
    taught = plan_after(failure, now, 0).situation
    again = recommend(failure.plan.model, taught).best
    assert again.settings.context.size == 4096
    assert "has run out of memory here before" in again.reasons[-1]
    assert recommend(model("llama-3.2-3b"), taught).best.settings.context.size == 8192
    assert (
        recommend(failure.plan.model, replace(taught, machine=situation(8000).machine)).best.settings.context.size
        == 8192
    )


@pytest.mark.parametrize("give", Shrink)
@pytest.mark.parametrize("purpose", [Purpose.CODING, Purpose.AGENT])
def test_what_a_chat_taught_does_not_bind_another_goal(give, purpose):
    failure, now = failing(give, "llama-3.2-3b")
    taught, goal = plan_after(failure, now, 0).situation, Goal(purpose)
    before, after = (recommend(failure.plan.model, replace(each, goal=goal)).best for each in (now, taught))
    assert (after.settings, after.reasons) == (before.settings, before.reasons)


@pytest.mark.parametrize("pins", [{"ctx_size": 256}, {"ctx_size": 32768}, {"parallel": 4}, {"ubatch_size": 64}])
def test_what_a_pinned_run_taught_binds_only_runs_with_that_pin(pins):
    failure, now = failing(Shrink.WEIGHTS, **pins)
    after, of = plan_after(failure, now, 0), failure.plan.model
    assert recommend(of, after.situation).best.settings == after.settings
    assert (
        recommend(of, replace(after.situation, goal=Goal())).best.settings == recommend(of, situation()).best.settings
    )


def test_weights_that_failed_do_not_limit_the_context():
    failure, now = failing(Shrink.WEIGHTS)
    limits = plan_after(failure, now, 0).situation.learned(failure.plan.variant.shape)
    assert (bool(limits.most_weights), limits.most_context) == (True, 0)


def test_in_ram_the_context_and_the_prompt_cache_give():
    now = Situation(machine())
    failed = recommend(model("qwen3-4b"), now).best
    after = plan_after(OomFailure(failed, False, Shrink.CONTEXT), now, 0)
    assert (after.settings.context.size, after.settings.cache_ram) == (4096, 0)
    assert plan_after(OomFailure(failed, False, Shrink.WEIGHTS), now, 0) is None


def test_a_pinned_setting_is_offered_and_never_changed():
    failure, now = failing(Shrink.WEIGHTS, "phi-4", n_gpu_layers=41, ctx_size=2048)
    assert plan_after(failure, now, 0) is None
    offer = offer_after(failure, now)
    assert offer.fits
    assert offer.situation.goal.pins == Pins(ctx_size=2048)


@given(
    st.sampled_from(["llama-3.2-1b", "qwen3-4b", "gemma-3-12b", "qwen3-30b-a3b"]),
    st.integers(1500, 8000),
    st.lists(st.sampled_from([None, *Shrink]), min_size=MOST_RETRIES, max_size=MOST_RETRIES),
    st.sampled_from([{}, {"ctx_size": 4096}, {"ubatch_size": 512}, {"ctx_size": 2048, "ubatch_size": 256}]),
)
def test_every_retry_asks_for_less_and_keeps_the_pins(shape, free, gives, pins):
    failure, now = failing(None, shape, free=free, **pins)
    plan = failure.plan
    for retries, give in enumerate(gives):
        if not plan.gpu_layers:
            break
        after = plan_after(OomFailure(plan, True, give, "Vulkan0"), now, retries)
        assert after.memory.gpus[0].taken < plan.memory.gpus[0].taken + 8 * MIB
        assert after.settings != plan.settings
        context = after.settings.context
        assert (context.size, context.ubatch) == (
            pins.get("ctx_size", context.size),
            pins.get("ubatch_size", context.ubatch),
        )
        plan, now = after, after.situation
