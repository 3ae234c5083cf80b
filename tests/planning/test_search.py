from dataclasses import replace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from elbowroom.app.common.units import MIB
from elbowroom.app.engine.flags import llama_args
from elbowroom.app.planning.inputs.goal import Goal, Purpose
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.search.variant_plan import plan_variant
from tests.support.hollow import SHAPES
from tests.support.machines import card, machine, model, plan, reference_desktop

shapes = st.sampled_from(sorted(path.stem for path in SHAPES.glob("*.json")))
cards = st.builds(
    lambda total, share, bandwidth: card(total, int(total * share), bandwidth),
    st.sampled_from([2048, 4096, 8192, 15360, 24576]),
    st.floats(0.05, 1),
    st.sampled_from([112, 300, 900]),
)
machines = st.builds(
    lambda gpus, ram: machine(*gpus, ram=ram), st.lists(cards, max_size=4), st.sampled_from([8192, 32768, 131072])
)
goals = st.builds(
    Goal,
    st.sampled_from(Purpose),
    reserve=st.none() | st.integers(0, 2000 * MIB),
    vram_cap=st.none() | st.integers(0, 9000 * MIB),
)


def figures(shape, on, goal):
    return plan_variant(model(shape), model(shape).variants[0], Situation(on, goal))


@given(shapes, machines, goals)
def test_a_plan_that_fits_never_exceeds_its_budget(shape, on, goal):
    chosen = figures(shape, on, goal)
    for gpu, use in zip(on.gpus, chosen.memory.gpus, strict=True):
        assert use.taken + use.reserve <= gpu.free
        assert goal.vram_cap is None or use.taken <= goal.vram_cap
    assert chosen.fits == (chosen.memory.host.taken + chosen.memory.host.reserve <= on.ram.available)


@given(shapes, machines.filter(lambda on: on.gpus), goals, st.integers(0, 3), st.floats(0, 1))
@example(
    "deepseek-v2-lite", machine(card(2048, 1536, 112), card(4096, 3072, 300)), Goal(Purpose.CODING, reserve=0), 0, 1
)
def test_more_free_memory_never_gives_a_worse_plan(shape, on, goal, which, share):
    gpus = list(on.gpus)
    gpu = gpus[which % len(gpus)]
    gpus[which % len(gpus)] = replace(gpu, free=gpu.free + int((gpu.total - gpu.free) * share))
    before, after = figures(shape, on, goal), figures(shape, replace(on, gpus=tuple(gpus)), goal)
    frees_a_card = after.all_on_gpu and len(after.settings.placement.gpus) < len(before.settings.placement.gpus)
    assert frees_a_card or (not after.fits, after.cost) <= (not before.fits, before.cost * 1.001)


@pytest.mark.parametrize(("shape", "used"), [("llama-3.1-8b", 1), ("qwen3-30b-a3b", 2), ("llama-3.3-70b", 3)])
def test_the_fewest_cards_that_serve_are_used(shape, used):
    chosen = plan(shape, machine(*[card(15872)] * 4))
    assert (chosen.all_on_gpu, len(chosen.settings.placement.gpus)) == (True, used)


def test_each_card_takes_what_its_own_free_memory_allows():
    chosen = plan("llama-3.1-8b", machine(card(15360, 400), card(15360, 5500), card(15360, 3500)))
    assert chosen.all_on_gpu
    assert chosen.memory.gpus[0].taken == 0 < chosen.memory.gpus[2].taken < chosen.memory.gpus[1].taken


def test_the_faster_of_two_cards_is_chosen():
    assert plan("llama-3.1-8b", machine(card(12288), card(12288, bandwidth=900))).settings.placement.gpus == (1,)


def test_experts_leave_the_card_before_layers_do():
    chosen = plan("qwen3-30b-a3b", reference_desktop())
    assert "49 of 49 layers on the GPU, with parts in RAM" in chosen.summary
    assert "--n-cpu-moe" in llama_args(chosen)
    assert chosen.speed.decode.value > plan("qwen3-30b-a3b", reference_desktop(), n_cpu_moe=0).speed.decode.value


def test_long_prompts_get_a_larger_micro_batch_where_weights_are_copied():
    chat, documents = (plan("phi-4", machine(card(8192)), Goal(each)) for each in (Purpose.CHAT, Purpose.DOCUMENTS))
    assert documents.settings.context.ubatch > chat.settings.context.ubatch


@pytest.mark.parametrize("cores", [2, 4])
@pytest.mark.parametrize("shape", ["qwen3-4b", "llama-3.2-3b", "llama-3.1-8b"])
def test_a_chat_starts_to_write_as_fast_as_with_whole_layers_and_the_usual_cache(shape, cores):
    offered = model(shape)
    for free in (1900, 2100, 2250, 2900):
        situation = Situation(machine(card(4096, free, 112), cores=cores, bandwidth=16))
        chosen = plan_variant(offered, offered.variants[0], situation)
        plain = situation.with_pins(ctx_size=chosen.settings.context.size, ubatch_size=512, cache_type_k="f16")
        whole = (plan_variant(offered, offered.variants[0], plain.with_pins(n_gpu_layers=n)) for n in range(1, 30))
        assert chosen.speed.decode.value >= 0.98 * max(each.speed.decode.value for each in whole if each.fits)
