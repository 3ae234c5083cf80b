from dataclasses import replace

import pytest

from elbowroom.app.common.units import MIB
from elbowroom.app.engine.flags import server_args
from elbowroom.app.models.model import Model, Projector
from elbowroom.app.planning.inputs.goal import Goal, Pins
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.search.variant_plan import plan_variant
from tests.benchmarks.memory import BUILD_9222, CURRENT, errors_of, recorded_cases
from tests.benchmarks.report import spread
from tests.benchmarks.whole_process import overhead_errors, whole_process_errors
from tests.support.hollow import load_shape, tensors
from tests.support.machines import card, machine, model, plan, reference_desktop, variant_from


@pytest.mark.parametrize(("records", "traits"), [("current", CURRENT), ("9222", BUILD_9222)])
def test_the_calculation_agrees_with_what_llama_cpp_took(records, traits):
    worst, totals = errors_of(list(recorded_cases(records)), traits)
    median, ninetieth = spread(totals)
    assert worst <= 2
    assert median <= 10
    assert ninetieth <= 60


def test_a_whole_process_is_near_published_readings():
    median, ninetieth = spread(whole_process_errors())
    assert median <= 150
    assert ninetieth <= 300
    assert min(whole_process_errors()) >= -300


def test_the_overhead_follows_the_card_and_covers_every_reading():
    assert min(overhead_errors()) >= 0
    assert max(overhead_errors()) <= 150


def long_context(backend, cache, traits=CURRENT):
    goal = Goal(pins=Pins(131072, 99, 512, True, cache, cache))
    offered = model("qwen3.5-27b")
    return plan_variant(offered, offered.variants[0], Situation(machine(card(49152, backend=backend)), goal, traits))


@pytest.mark.parametrize("backend", ["CUDA", "ROCm"])
def test_a_quantized_cache_is_copied_to_16_bits(backend):
    """One layer's keys and values are 512 MiB at this length. Older builds take that outside the compute buffer."""
    plain, quantized = (long_context(backend, cache).memory.gpus[0] for cache in ("f16", "q8_0"))
    assert 400 * MIB < quantized.buffers.compute - plain.buffers.compute <= 512 * MIB
    assert quantized.overhead == plain.overhead
    plain, quantized = (long_context(backend, cache, BUILD_9222).memory.gpus[0] for cache in ("f16", "q8_0"))
    assert (quantized.buffers.compute, quantized.overhead) == (plain.buffers.compute, plain.overhead + 512 * MIB)


def test_vulkan_reads_a_quantized_cache_where_it_is():
    assert len({long_context("Vulkan", cache).memory.gpus[0].buffers.compute for cache in ("f16", "q8_0")}) == 1


def test_an_unknown_family_gets_a_wider_reserve_and_says_so():
    novel = load_shape("llama-2-7b") | {"architecture": "novel"}
    offered = Model("", "", (variant_from(novel, tensors(novel, "Q4_K_M")),))
    known, unknown = (plan(each, reference_desktop()) for each in ("llama-2-7b", offered))
    assert unknown.memory.gpus[0].reserve > known.memory.gpus[0].reserve
    assert "does not know the novel family" in unknown.warnings[0]
    assert not known.warnings


def test_the_cap_and_the_reserve_are_the_users():
    roomy = machine(card(24576))
    assert 2500 * MIB < plan("llama-3.1-8b", roomy, Goal(vram_cap=3000 * MIB)).memory.gpus[0].taken <= 3000 * MIB
    use = plan("llama-3.1-8b", roomy, Goal(reserve=21000 * MIB)).memory.gpus[0]
    assert use.reserve == 21000 * MIB
    assert 0 < use.taken <= 3576 * MIB


def test_unified_memory_is_one_pool():
    def on_mac(available):
        gpu = card(12288, backend="Metal", name="Apple M2", bandwidth=100)
        return plan("phi-4", machine(gpu, ram=16384, available=available))

    assert on_mac(13000).all_on_gpu
    assert on_mac(13000).fits
    assert not on_mac(7000).fits


@pytest.mark.parametrize(("free", "on_gpu"), [(8000, True), (2250, False)])
def test_a_projector_goes_on_the_card_unless_layers_would_pay_for_it(free, on_gpu):
    seeing = replace(model("qwen3-1.7b"), projector=Projector(800 * MIB, 100 * MIB, None))
    chosen = plan(seeing, machine(card(8192, free)), Goal(vision=True))
    assert chosen.all_on_gpu
    assert (chosen.memory.gpus[0] if on_gpu else chosen.memory.host).projector == 900 * MIB
    assert ("--no-mmproj-offload" in server_args(chosen)) != on_gpu


@pytest.mark.parametrize(
    ("shape", "size", "logged"),
    [
        ("qwen3.5-35b-a3b", 2048, 276),
        ("qwen3.5-35b-a3b", 4096, 448),
        ("gemma-4-26b-a4b", 4096, 335),
        ("gemma-4-26b-a4b", 6144, 564),
    ],
)
def test_from_some_length_the_mask_keeps_copied_experts_from_reusing_their_place(shape, size, logged):
    chosen = plan(shape, machine(card(24576)), ctx_size=size, ubatch_size=512, n_gpu_layers=99, n_cpu_moe=25)
    assert chosen.memory.gpus[0].buffers.compute / MIB == pytest.approx(logged, abs=32)
