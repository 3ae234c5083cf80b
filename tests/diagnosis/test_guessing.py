"""What requests show of a prediction head."""

from dataclasses import replace

import pytest

from elbowroom.app.diagnosis.live.rules import examine
from elbowroom.app.diagnosis.speeds import compare_decode, gain_of, guessing_text
from elbowroom.app.engine.reading import Phase, Reading
from elbowroom.app.planning.inputs.calibration import Work, device_key, factor_keys
from elbowroom.app.planning.inputs.oom_limits import model_machine_key
from elbowroom.app.planning.inputs.traits import EngineTraits
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.app.session.loading.calibration_store import CalibrationStore
from elbowroom.app.store.document import Document
from tests.diagnosis.test_live import desktop, observe
from tests.support.machines import card, machine, plan

PLAN = plan("qwen3.5-4b-mtp", machine(card(12288)), spec_draft_n_max=2)


def reply(steps, accepted, guesses=2, slowness=1.0):
    seconds = steps * PLAN.step_time_at(20 + (steps + accepted) / 2).total * slowness
    timings = {"prompt_n": 20, "prompt_ms": 10, "predicted_n": 1 + steps + accepted, "predicted_ms": seconds * 1000}
    timings |= {"draft_n": guesses * steps, "draft_n_accepted": accepted}
    return replace(Reading(1, 0).after({"timings": timings}, 1), phase=Phase.IDLE)


def test_right_guesses_are_counted_and_their_gain_is_said():
    assert "150 of 200 guesses were right (75%). That makes writing 1.4 times as fast" in guessing_text(
        PLAN, reply(100, 150)
    )
    assert "slower" in guessing_text(PLAN, reply(100, 0))
    assert gain_of(PLAN, reply(10, 300, guesses=48)) is None  # those were n-grams


@pytest.mark.parametrize("accepted", [0, 80, 190])
def test_few_right_guesses_do_not_make_the_machine_look_slow(accepted):
    speed = compare_decode(PLAN, reply(100, accepted))
    assert speed.measured == pytest.approx(speed.predicted, rel=0.01)


def test_the_rate_is_learned_for_the_model_and_forgotten(home):
    store, shape = CalibrationStore(home), PLAN.variant.shape
    for _ in range(3):
        store.learn_speed(PLAN, reply(300, 225))  # a half, and a quarter
    learned = replace(PLAN.situation, calibration=store.load()).guessing(shape)
    assert (learned.acceptance, learned.step_scale) == pytest.approx((0.5, 1), abs=0.02)
    store.forget(PLAN.model)
    assert store.load().guessing == {}


def test_on_a_measured_machine_a_slow_step_is_blamed_on_guessing(home):
    store = CalibrationStore(home)
    store.speed_factors.save(key := factor_keys(device_key(PLAN.used_gpus[0]), Work.DECODE, PLAN.variant.shape)[0], 1.0)
    measured = replace(PLAN, situation=replace(PLAN.situation, calibration=store.load()))
    for _ in range(10):
        store.learn_speed(measured, reply(100, 150, slowness=2))
    assert store.load().factors[key] == 1
    assert [each.step_scale for each in store.load().guessing.values()] == pytest.approx([2], rel=0.05)


def test_a_head_that_does_not_slow_the_reading_on_rocm_is_believed_and_the_card_is_not_credited(home):
    store, on_rocm = CalibrationStore(home), machine(card(12288, backend="ROCm"))
    guessing, plain = (plan("qwen3.5-4b-mtp", on_rocm, spec_draft_n_max=guesses) for guesses in (2, 0))
    seconds = plain.prompt_time_at(2000, 0).total
    assert guessing.prompt_time_at(2000, 0).total > 2 * seconds
    timings = {"prompt_n": 2000, "prompt_ms": seconds * 1000, "predicted_n": 1, "predicted_ms": 1}
    store.learn_speed(guessing, Reading(1, 0).after({"timings": timings}, 1))
    again = plan_variant(guessing.model, guessing.variant, replace(guessing.situation, calibration=store.load()))
    assert again.prompt_time_at(2000, 0).total == pytest.approx(seconds, rel=0.02)
    assert store.load().factors == {}


def test_what_an_earlier_release_learned_is_not_counted_twice(home):
    store, key = CalibrationStore(home), model_machine_key(PLAN.variant.shape, PLAN.situation.machine)
    stored = {key: {"acceptance": 0.6, "step_scale": 1.65, "steps": 900}, "untimed": {"acceptance": 0.7, "steps": 9}}
    Document(home.root / "guessing.json").write({"guessing": stored})
    for _ in range(2):
        known = store.load().guessing
        assert (known[key].acceptance, known[key].step_scale) == pytest.approx((0.6, 1.5), abs=0.01)
        assert known["untimed"].step_scale == 1
        store.learn_speed(PLAN, reply(100, 96))


@pytest.mark.parametrize(("steps", "accepted", "raised"), [(100, 5, True), (100, 150, False), (5, 0, False)])
def test_turning_it_off_is_offered_where_it_loses(steps, accepted, raised):
    seen = observe(
        "qwen3.5-0.8b-mtp",
        desktop(),
        traits=EngineTraits(),
        pins={"spec_draft_n_max": 2},
        requests=[reply(steps, accepted)],
    )
    remedies = [each.remedy for each in examine(seen).others if each.id == "speculation_loses"]
    assert [each.settings.context.guesses for each in remedies] == [0] * raised
