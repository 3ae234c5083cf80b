"""GGML_OP_OFFLOAD_MIN_BATCH decides for how many tokens the weights in RAM are copied to the card."""

import os
import re

import pytest

from elbowroom.app.planning.inputs.goal import Goal, Pins
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.app.planning.settings import DEFAULT_MIN_BATCH, MIN_BATCH_VARIABLE
from elbowroom.app.planning.wording.reasons import warnings_for
from tests.support.commands import REFERENCE_DESKTOP, elbowroom_json
from tests.support.loads import buffers_mib, load_log, planned_mib
from tests.support.machines import card, machine, model, plan, reference_desktop
from tests.support.simulated_gpu import REFERENCE_CARD

RTX_4060 = machine(card(8188, 6900, 272, "CUDA", "NVIDIA GeForce RTX 4060"), ram=32768, cores=6)


def with_own(least, shape, on, **pins):
    offered = model(shape)
    return plan_variant(offered, offered.variants[0], Situation(on, Goal(pins=Pins(**pins)), own_min_batch=least))


def test_a_short_prompt_pays_for_no_copy_that_it_does_not_need():
    chosen, default = plan("qwen3.5-35b-a3b", RTX_4060), with_own(DEFAULT_MIN_BATCH, "qwen3.5-35b-a3b", RTX_4060)
    least = chosen.min_batch
    assert 64 <= least <= 256
    assert (chosen.prompt_time_at(least - 1, 0).copy, chosen.prompt_time_at(least, 0).cpu) == (0, 0)
    assert chosen.prompt_time_at(32, 0).total < 0.6 * default.prompt_time_at(32, 0).total
    assert all(chosen.prompt_time_at(n, 0).total <= 1.03 * default.prompt_time_at(n, 0).total for n in range(1, 700, 7))


def test_only_the_short_end_of_a_long_prompt_stays_on_the_processor():
    chosen = plan("qwen3.5-35b-a3b", RTX_4060, ubatch_size=512)
    whole, longer = chosen.prompt_time_at(512, 0), chosen.prompt_time_at(520, 0)
    assert longer.cpu > 0 == whole.cpu
    assert longer.copy == pytest.approx(whole.copy, rel=0.01)


@pytest.mark.parametrize("ubatch", [32, 64, 128])
def test_a_full_micro_batch_is_always_copied_since_the_scratch_space_is_planned_for_it(ubatch):
    assert plan("qwen3.5-35b-a3b", RTX_4060, ubatch_size=ubatch).min_batch <= ubatch


def test_it_is_left_alone_where_nothing_could_be_copied():
    assert [plan("qwen3.5-4b", on).min_batch for on in (RTX_4060, machine())] == [None, None]


def test_a_threshold_of_the_users_above_the_micro_batch_copies_nothing_and_needs_less_scratch_space():
    pins = {"ctx_size": 4096, "ubatch_size": 512, "n_gpu_layers": 10}
    usual, never = (with_own(least, "llama-3.1-8b", RTX_4060, **pins) for least in (None, 1000))
    assert (never.min_batch, never.prompt_time_at(4000, 0).copy) == (1000, 0)
    assert never.memory.gpus[0].buffers.compute < usual.memory.gpus[0].buffers.compute


def test_a_threshold_of_the_users_that_slows_writing_gets_a_warning():
    assert "for every token" in "".join(warnings_for(with_own(1, "llama-3.1-8b", reference_desktop())))


@pytest.mark.parametrize(("own", "kept"), [("300", True), ("lots", False), ("", False)])
def test_the_json_has_the_users_own_value_if_it_is_a_number(hollow, own, kept):
    env = os.environ | {MIN_BATCH_VARIABLE: own}
    found = elbowroom_json("plan", hollow("qwen3.5-9b"), "--machine", REFERENCE_DESKTOP, env=env)
    assert found["env"][MIN_BATCH_VARIABLE] == (own if kept else str(plan("qwen3.5-9b", reference_desktop()).min_batch))


@pytest.mark.each_engine
@pytest.mark.parametrize(("shape", "cache"), [("qwen3.5-4b", "q8_0"), ("qwen3.5-9b", "f16"), ("qwen3-8b", "q8_0")])
def test_the_layers_in_ram_do_not_cross_to_the_card_for_a_written_token(desktop, hollow, shape, cache):
    env, path = desktop(REFERENCE_CARD).env, hollow(shape)
    found = elbowroom_json("plan", path, "-ngl", 5, "-c", 4096, "-ctk", cache, "-ctv", cache, env=env)
    log = load_log(path, found["llama_args"], env | found["env"])
    assert found["memory"]["confirmed"]
    assert planned_mib(found["memory"]["gpus"][0]) == pytest.approx(buffers_mib(log)["Vulkan0"], abs=2)
    splits = re.search(r"splits = (?:\d+(?: \(with bs=\d+\),| /) )?(\d+)", log)  # for a prompt, and then for a token
    assert int(splits[1]) <= 4
