"""Plans use what was measured, where it holds."""

import json
from dataclasses import replace

import pytest

from elbowroom.app.common.errors import Problem
from elbowroom.app.diagnosis.plan_json import plan_to_json
from elbowroom.app.engine.reading import Phase, Reading
from elbowroom.app.hardware.machine_file import machine_from_json, machine_to_json, read_machine_file
from elbowroom.app.hardware.measured_rates import MeasuredRates
from elbowroom.app.measuring.rates.measure import RatesState, kept, with_kept_rates
from elbowroom.app.models.tensor_types import TYPES
from elbowroom.app.planning.inputs.calibration import Calibration, Work, factor_keys
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.inputs.traits import EngineTraits
from elbowroom.app.planning.plan import SpeedSource
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.app.planning.speed.rates import cpu_rates, gpu_rates
from elbowroom.app.planning.speed.times import SpeedModel
from elbowroom.app.session.loading.calibration_store import CalibrationStore
from tests.support.machines import card, machine, model, variant

TRAITS = EngineTraits(identity="/home/somebody/llama-server")
LAPTOP = replace(machine(card(8192, device="Vulkan0", driver="1.0")), rates=None)
NO_CARD = replace(LAPTOP, gpus=())
CARD = MeasuredRates(
    "Test card, Vulkan", {"Q4_K": 150}, {"Q4_K": 4000}, 50, engine=TRAITS.digest, driver="1.0", taken=1
)
PROCESSOR = MeasuredRates(LAPTOP.cpu.name, {"Q4_K": 30, "Q8_0": 25}, {"Q4_K": 100}, 30, threads=8, engine=TRAITS.digest)
HERE = Situation(LAPTOP, traits=TRAITS, calibration=Calibration(rates=(CARD, PROCESSOR)))


def planned(situation, shape="llama-3.1-8b", quant="Q4_K_M"):
    return plan_variant(model(shape), variant(shape, quant), situation)


def test_a_slow_card_is_planned_as_measured_with_a_narrower_range():
    usual, measured = planned(Situation(LAPTOP)), planned(HERE)
    assert measured.speed.decode.value == pytest.approx(150 / 7.5, rel=0.15)
    assert measured.speed.prefill.value == pytest.approx(4000 / 7, rel=0.2)
    assert usual.speed.decode.value > 1.5 * measured.speed.decode.value
    for before, after in ((usual.speed.decode, measured.speed.decode), (usual.speed.prefill, measured.speed.prefill)):
        assert after.high / after.low < before.high / before.low
    assert [plan_to_json(each)["speed"]["source"] for each in (usual, measured)] == ["data_sheet", "measured"]


def test_a_split_plan_says_when_only_one_device_was_measured():
    situation = replace(HERE, calibration=Calibration(rates=(PROCESSOR,)))
    assert planned(situation, "mistral-small-24b").speed.source is SpeedSource.PARTLY_MEASURED


def test_the_processor_writes_at_its_measured_rate_and_slower_on_fewer_threads():
    situation = replace(HERE, machine=NO_CARD)
    speed = planned(situation, quant="Q8_0").speed.decode.value
    assert speed == pytest.approx(25 / 7.5, rel=0.02)
    assert speed / 8 < planned(situation.with_pins(threads=1), quant="Q8_0").speed.decode.value < speed / 1.5


@pytest.mark.parametrize("kind", [*TYPES, "A type to come"])
def test_every_type_has_a_rate(kind):
    shape = replace(variant("llama-3.1-8b", "Q4_K_M").shape, type_shares={kind: 1.0})
    for rates in (cpu_rates(shape, HERE), gpu_rates(LAPTOP.gpus[0], shape, HERE)):
        assert min(rates.byte, rates.weight, rates.prefill_weight) > 0


def test_a_hybrid_pays_for_its_recurrent_state():
    slow_state = replace(PROCESSOR, writing_state_bytes=1, reading_state_bytes=5)
    before, after = (
        planned(Situation(NO_CARD, calibration=Calibration(rates=(each,))), "qwen3.5-4b").speed
        for each in (PROCESSOR, slow_state)
    )
    assert after.decode.value < 0.8 * before.decode.value
    assert after.prefill.value < 0.85 * before.prefill.value


@pytest.mark.parametrize(
    ("change", "states"),
    [
        ({}, ["current", "current"]),
        ({"machine": replace(LAPTOP, on_battery=True)}, ["missing", "missing"]),
        ({"traits": replace(TRAITS, identity="newer")}, ["engine", "engine"]),
        ({"traits": EngineTraits(identity="slow", cpu_features=frozenset({"SSE3"}))}, ["engine", "missing"]),
        ({"machine": replace(LAPTOP, gpus=(replace(LAPTOP.gpus[0], driver="2.0"),))}, ["driver", "current"]),
        ({"machine": replace(LAPTOP, gpus=(replace(LAPTOP.gpus[0], name="Other"),))}, ["missing", "current"]),
    ],
)
def test_rates_belong_to_their_hardware_engine_driver_and_power_source(change, states):
    assert [each.state for each in kept(replace(HERE, **change))] == list(map(RatesState, states))


@pytest.mark.parametrize("shape", ["llama-3.1-8b", "mistral-small-24b", "qwen3.5-4b"])
@pytest.mark.parametrize("computer", [LAPTOP, NO_CARD])
@pytest.mark.parametrize("learned", [1, 2])
def test_a_battery_promises_no_more_than_the_mains_gave_and_stays_in_doubt(shape, computer, learned):
    keys = (HERE.cpu_key, HERE.gpu_key(LAPTOP.gpus[0]))
    factors = {f"{key}, {work}": learned for key in keys for work in Work}
    plugged = replace(HERE, machine=computer, calibration=replace(HERE.calibration, factors=factors))
    plan = planned(replace(plugged, machine=replace(computer, on_battery=True)), shape)
    same = (plan.settings.context, plan.settings.placement)
    on_mains = SpeedModel(plan.speed.model.layout, plugged)
    assert plan.speed.model.token(*same, 0).total >= on_mains.token(*same, 0).total
    assert plan.speed.model.prompt(*same, 512, 0).total >= on_mains.prompt(*same, 512, 0).total
    assert plan.speed.source is SpeedSource.DATA_SHEET
    assert plan.speed.decode.low < plan.speed.decode.value / 3


def test_rates_from_the_battery_hold_on_it():
    rates = (CARD, replace(CARD, writing={"Q4_K": 160}, on_battery=True))
    plugged = replace(HERE, calibration=Calibration(rates=rates))
    speed = planned(replace(plugged, machine=replace(LAPTOP, on_battery=True))).speed
    assert speed.decode.value == pytest.approx(planned(plugged).speed.decode.value * 160 / 150, rel=0.02)


def test_the_present_engine_has_its_own_rates_even_if_another_was_measured_later():
    later = replace(CARD, engine="other", taken=2)
    assert replace(HERE, calibration=Calibration(rates=(CARD, later))).rates(LAPTOP.gpus[0]) == CARD


def test_earlier_factors_are_not_applied_to_new_rates_and_learning_goes_on(home):
    store, before = CalibrationStore(home), planned(HERE)
    key = factor_keys(Situation(LAPTOP).gpu_key(LAPTOP.gpus[0]), Work.DECODE, before.variant.shape)[0]
    store.speed_factors.save(key, 2.5)
    store.rates.save(CARD.key, CARD)

    def speed():
        return planned(replace(HERE, calibration=store.load())).speed.decode.value

    assert speed() == before.speed.decode.value
    quicker = 1.1 * speed()
    store.learn_speed(before, Reading(1, 0, Phase.IDLE, written_tokens=101, write_seconds=100 / quicker))
    assert speed() == pytest.approx(quicker, rel=0.02)
    store.rates.save(CARD.key, replace(CARD, taken=2))
    assert speed() == before.speed.decode.value


def test_a_machine_file_plans_with_its_own_rates_and_never_with_ours():
    text = json.dumps(machine_to_json(with_kept_rates(HERE)))
    assert "somebody" not in text
    reported = planned(Situation(machine_from_json(json.loads(text)))).speed
    assert (reported.decode, reported.source) == (planned(HERE).speed.decode, SpeedSource.MEASURED)
    twin = machine_from_json(machine_to_json(LAPTOP))
    assert planned(replace(HERE, machine=twin)).speed.source is SpeedSource.DATA_SHEET


@pytest.mark.parametrize("writing", [{}, {"Q4_K": 0}, {"Q4_K": "fast"}])
def test_a_machine_file_with_wrong_rates_is_refused(tmp_path, writing):
    content = machine_to_json(with_kept_rates(HERE))
    content["rates"][0]["writing"] = writing
    (path := tmp_path / "machine.json").write_text(json.dumps(content))
    with pytest.raises(Problem, match=r"rates\[0\]\.writing"):
        read_machine_file(path)
