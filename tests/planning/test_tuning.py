import json
from dataclasses import asdict, replace

import pytest

from elbowroom.app.common.units import MIB
from elbowroom.app.engine.flags import llama_args, server_args
from elbowroom.app.measuring.candidates import changes_for
from elbowroom.app.planning.inputs.calibration import Calibration
from elbowroom.app.planning.inputs.goal import Goal, Pins, Purpose
from elbowroom.app.planning.inputs.oom_limits import OomLimits, model_machine_key
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.inputs.traits import EngineTraits
from elbowroom.app.planning.inputs.tuning import Tuning, supposing, tuning_key
from elbowroom.app.planning.memory.reconcile import with_measured
from elbowroom.app.planning.recommendation import recommend
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.app.planning.settings import DraftModel
from elbowroom.app.session.loading.calibration_store import CalibrationStore
from tests.support.machines import card, machine, model

LLAMA = model("llama-3.1-8b")
SHAPE = LLAMA.variants[0].shape
DRAFT = DraftModel("/models/small.gguf", 5, 400 * MIB, 50 * MIB, 12_000, 200_000)
ROOMY, TIGHT = Situation(machine(card(16384))), Situation(machine(card(8192, 3500)))


def planned(situation, tuning=None, **pins):
    situation = replace(situation, goal=replace(situation.goal, pins=Pins(**pins)))
    return recommend(LLAMA, supposing(tuning, SHAPE, situation) if tuning else situation).best


def test_a_tuning_sets_the_flags_and_says_so():
    plan = planned(ROOMY, Tuning(threads=3, batch_threads=12, ubatch=128, flash_attn=False, ngram=True))
    flags = " ".join(llama_args(plan) + server_args(plan))
    assert all(part in flags for part in ("-t 3", "-tb 12", "-ub 128", "-fa off", "--spec-type ngram-simple"))
    assert plan.settings.context.size == planned(ROOMY).settings.context.size
    assert plan.situation.goal.pins == Pins()
    assert any(reason.startswith("Tuning measured") and "3 threads" in reason for reason in plan.reasons)


def test_pins_are_above_a_tuning():
    tuning = Tuning(3, 12, 128, False, extra_layers=2, decode_scale=0.5)
    pins = {"threads": 5, "ubatch_size": 256, "flash_attn": True, "n_gpu_layers": 7}
    plan, plain = planned(TIGHT, tuning, **pins), planned(TIGHT, **pins)
    assert (plan.settings, plan.speed, plan.tuned) == (plain.settings, plain.speed, False)


def test_measured_speeds_feed_the_prediction():
    on_cpu = Situation(machine())
    plan, plain = planned(on_cpu, Tuning(threads=4, decode_scale=0.8)), planned(on_cpu)
    assert plan.speed.decode.value == pytest.approx(plain.speed.decode.value / 0.8)
    assert plan.speed.prefill.value == pytest.approx(plain.speed.prefill.value)


def test_extra_layers_leave_half_of_the_reserve_and_pass_the_dry_run():
    plan, plain = planned(TIGHT, Tuning(extra_layers=2)), planned(TIGHT)
    assert plan.gpu_weights > plain.gpu_weights
    assert TIGHT.machine.gpus[0].free - plan.memory.gpus[0].taken >= plain.memory.gpus[0].reserve // 2
    assert with_measured(plan, plan.allocation).fits
    assert recommend(LLAMA, plan.situation).best.settings == plan.settings


@pytest.mark.parametrize("on_gpu", [True, False])
def test_a_draft_is_budgeted(on_gpu):
    plan, plain = planned(TIGHT, Tuning(draft=replace(DRAFT, on_gpu=on_gpu))), planned(TIGHT)
    gpu, host = plan.memory.gpus[0], plan.memory.host
    assert (gpu if on_gpu else host).draft > DRAFT.weights
    assert (plan.gpu_weights < plain.gpu_weights - DRAFT.weights / 2) == on_gpu
    assert gpu.taken + gpu.reserve <= TIGHT.machine.gpus[0].free
    assert "-md" in server_args(plan) and "-md" not in llama_args(plan)


def test_a_draft_is_given_its_type():
    assert "draft-simple" in server_args(planned(Situation(machine()), Tuning(draft=DRAFT)))


def test_with_less_memory_or_after_running_out_only_what_takes_none_is_used():
    tuning = Tuning(threads=3, ubatch=2048, draft=replace(DRAFT, on_gpu=True), decode_scale=0.5)
    tuning = replace(tuning, gpu_weights=planned(ROOMY, tuning).gpu_weights)
    assert planned(ROOMY, tuning).settings.draft
    taught = replace(
        ROOMY, calibration=Calibration(oom_limits={model_machine_key(SHAPE, ROOMY.machine): OomLimits(MIB)})
    )
    for today in (Situation(machine(card(16384, 4000))), taught):
        plan, plain = planned(today, tuning), planned(today)
        assert (plan.settings, plan.speed) == (replace(plain.settings, threads=3), plain.speed)
        assert any("are left out" in reason for reason in plan.reasons)


def test_a_tuning_is_for_one_machine_engine_and_goal():
    tuned = supposing(Tuning(threads=3), SHAPE, ROOMY)
    slow_build = EngineTraits(cpu_features=frozenset({"SSE3"}))
    for other in ({"machine": machine()}, {"traits": slow_build}, {"goal": Goal(Purpose.CODING)}):
        assert not planned(replace(tuned, **other)).tuned
    assert planned(tuned).tuned


def test_damaged_values_and_a_lost_draft_cost_only_themselves(home, tmp_path):
    store, key = CalibrationStore(home), tuning_key(SHAPE, ROOMY)
    (file := tmp_path / "small.gguf").write_text("12345")
    stored = asdict(Tuning(threads=3, draft=replace(DRAFT, path=str(file))))
    store.tunings.save(key, stored | {"ubatch": -1, "cache_type": "q4_0", "decode_scale": float("nan"), "ngram": "yes"})

    def used():
        return planned(replace(ROOMY, calibration=store.load())).tuning

    assert used() == Tuning(threads=3, draft=replace(DRAFT, path=str(file)))
    file.unlink()
    assert used() == Tuning(threads=3)
    (home.root / "tunings.json").write_text(json.dumps({"tunings": {key: [1], "other": {"draft": 7}}}))
    assert used() == Tuning()


def test_an_expert_cache_takes_the_room_of_the_experts_and_no_more():
    offered, situation = model("qwen3.5-35b-a3b"), Situation(machine(card(8192)))
    (quant,) = offered.variants
    usual = plan_variant(offered, quant, situation)
    assert 0.5 in [each.values.get("expert_cache_share") for each in changes_for(usual, 8)]
    cached = plan_variant(offered, quant, supposing(Tuning(expert_cache_share=0.5), quant.shape, situation))
    use, size = cached.memory.gpus[0], cached.settings.context.expert_cache
    assert f"--moe-cache-mib {size // MIB} --moe-cache-cpu-share 0.5" in " ".join(server_args(cached))
    assert (cached.settings.n_cpu_moe, cached.gpu_layers) == (40, usual.gpu_layers)
    assert use.buffers.context == usual.memory.gpus[0].buffers.context + size
    assert 8000 * MIB < use.taken + use.reserve <= 8192 * MIB


def test_tuning_can_turn_the_head_off():
    offered, situation = model("qwen3.5-4b-mtp"), Situation(machine(card(8192)))
    (quant,) = offered.variants
    usual = plan_variant(offered, quant, situation)
    tuning = changes_for(usual, 8)[0].applied_to(usual.tuning, usual)
    assert usual.settings.context.guesses
    assert not plan_variant(offered, quant, supposing(tuning, quant.shape, situation)).settings.context.guesses


def test_a_tuning_from_before_heads_were_planned_keeps_only_its_threads():
    offered, situation = model("qwen3.5-4b-mtp"), Situation(machine(card(8192)))
    (quant,) = offered.variants
    usual = plan_variant(offered, quant, situation)
    old = Tuning(threads=3, ngram=True, decode_scale=0.5, gpu_weights=usual.gpu_weights)
    chosen = plan_variant(offered, quant, supposing(old, quant.shape, situation))
    assert (chosen.settings.threads, chosen.settings.context, chosen.speed) == (3, usual.settings.context, usual.speed)
