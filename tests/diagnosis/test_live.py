"""Each finding, raised and not raised."""

from dataclasses import replace

import pytest

from elbowroom.app.common.units import GIB, MIB
from elbowroom.app.diagnosis.finding import Finding
from elbowroom.app.diagnosis.live.observation import GpuSample, Observation, Pool, Sample
from elbowroom.app.diagnosis.live.rules import FindingDebouncer, examine
from elbowroom.app.diagnosis.verdicts import live_verdict
from elbowroom.app.engine.reading import Phase, Reading
from elbowroom.app.hardware.machine import GpuProcess, Pcie
from elbowroom.app.planning.inputs.goal import Goal, Pins
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.inputs.traits import EngineTraits
from elbowroom.app.planning.pace import Grade
from elbowroom.app.planning.recommendation import recommend
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.app.planning.wording.verdict import ALL_IT_CAN_DO, verdict_on
from tests.support.machines import model, reference_desktop

OFFICIAL = EngineTraits(frozenset(), cpu_features=frozenset({"SSE3", "AVX2"}))


def desktop(avx2=True, available=None, **card):
    base = reference_desktop()
    gpu = replace(base.gpus[0], **{"device": "Vulkan0", "uuid": "GPU-1"} | card)
    ram = replace(base.ram, available=available or base.ram.available)
    return replace(base, gpus=(gpu,), cpu=replace(base.cpu, avx2=avx2), ram=ram)


def observe(
    shape="llama-3.1-8b", before=None, now=None, traits=OFFICIAL, pins=None, speed=1.0, requests=None, **sampled
):
    """`speed` is the share of the prediction that was measured. `held` is the share of the plan on the card."""
    before = before or desktop()
    now = now or before
    plan = recommend(model(shape), Situation(before, Goal(pins=Pins(**pins or {})), traits)).best
    gpu, planned = now.gpus[0], plan.memory.gpus[0].buffers.total
    pool = Pool(
        gpu.name, gpu.total, gpu.total - gpu.free, int(planned * sampled.pop("held", 1)), sampled.pop("named", True)
    )
    cards = (GpuSample(gpu, pool, planned, sampled.pop("spilled", None)),) if planned else ()
    sample = Sample(0, Phase.DECODE, now, cards, Pool("RAM", 1, 0, 0), 0.5, **sampled)
    seconds = 99 * plan.token_time_at(70).total / speed
    readings = requests or [Reading(1, 0, Phase.IDLE, 20, 0, 20, 1, 100, seconds, 1)]

    def replan(situation):
        return plan_variant(plan.model, plan.variant, situation)

    return Observation(plan, before, replace(plan.situation, machine=now), replan, sample, [sample] * 5, readings)


def found(**options):
    return {finding.id: finding for finding in examine(observe(**options)).all}


def request(number, prompt, cached=0, written=10, conversation=7):
    return Reading(number, 0, Phase.IDLE, prompt, cached, prompt - cached, 9, written, 2, 9, conversation=conversation)


GROWN = desktop(free=1950 * MIB, programs=(GpuProcess(1, "Xorg", 1100 * MIB), GpuProcess(2, "firefox", 1046 * MIB)))
SSE3 = replace(OFFICIAL, cpu_features=frozenset({"SSE3"}))
BLAS = replace(OFFICIAL, blas=True)
SMALL = {"shape": "llama-3.2-1b"}
SHORT = {"pins": {"ctx_size": 4096}}
# id: (what raises it, the words that it must then use, what does not raise it)
CASES = {
    "decode_ram_bandwidth": ({}, "GPU is busy only for the prompt", [SMALL]),
    "decode_gpu_bandwidth": (SMALL, "all that the hardware can do", [{}]),
    "weights_paging": (
        {"now": desktop(available=GIB), "disk_rate": 400 * MIB, "speed": 0.1},
        "Close programs to free",
        [{"disk_rate": 400 * MIB}, {"now": desktop(available=GIB)}],
    ),
    "vram_spilling": (
        SMALL | {"held": 0.6, "speed": 0.2},
        "moved part of the model",
        [SMALL | {"speed": 0.2}, SMALL | {"held": 0.6}],
    ),
    "gpu_not_used": ({"before": desktop(device=None)}, "cannot use Entry-level", [{}, {"named": False}]),
    "no_avx2": (
        {"traits": SSE3},
        "writing goes from",
        [{}, SMALL | {"traits": SSE3}, {"traits": SSE3, "before": desktop(avx2=False)}],
    ),
    "blas_prefill": ({"traits": BLAS}, "reading goes from", [{}, SMALL | {"traits": BLAS}]),
    "too_many_threads": (
        {"pins": {"threads": 16}},
        "-t 4",
        [{"pins": {"threads": 4}}, SMALL | {"pins": {"threads": 16}}],
    ),
    "cpu_taken": (
        {"other_cores": 2, "busiest_program": "ffmpeg", "speed": 0.4},
        "Close ffmpeg",
        [{"other_cores": 0.2, "speed": 0.4}, {"other_cores": 2}, SMALL | {"other_cores": 2, "speed": 0.4}],
    ),
    "throttling": ({"now": desktop(throttle="heat", temperature=91)}, "91 °C", [{"now": desktop(temperature=70)}]),
    "narrow_pcie": (
        {"before": desktop(pcie=Pcie(3, 16), lanes_now=1)},
        "PCIe 3 x1",
        [{"before": desktop(pcie=Pcie(3, 16), lanes_now=16)}, SMALL | {"before": desktop(pcie=Pcie(3, 1))}],
    ),
    "context_filling": (
        SHORT | {"requests": [request(1, 3500)]},
        "-c 8192",
        [SHORT | {"requests": [request(1, 2000)]}],
    ),
    "context_full": (SHORT | {"requests": [request(1, 4086)]}, "-c 8192", [SHORT | {"requests": [request(1, 3500)]}]),
    "context_reread": (
        {"requests": [request(1, 1000), request(2, 1100, cached=5)]},
        "only add at the end",
        [
            {"requests": [request(1, 1000), request(2, 1100, cached=1010)]},
            {"requests": [request(1, 1000), request(2, 1100, conversation=8)]},
        ],
    ),
    "desktop_growing": (
        {"now": GROWN},
        "Close firefox, or restart with",
        [{"now": desktop(free=2200 * MIB)}, SMALL | {"now": GROWN}],
    ),
    "room_came_free": (
        {"now": desktop(free=3000 * MIB)},
        "writing goes from",
        [{}, SMALL | {"now": desktop(free=3000 * MIB)}],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_it_is_raised_with_its_evidence(name):
    options, words, _ = CASES[name]
    finding = found(**options)[name]
    assert finding.evidence
    assert words in " ".join((finding.summary, finding.detail, *finding.evidence, finding.fix))


@pytest.mark.parametrize(("name", "options"), [(name, each) for name, case in CASES.items() for each in case[2]])
def test_it_is_not_raised(name, options):
    assert name not in found(**options)


@pytest.mark.parametrize("shape", ["llama-3.2-1b", "llama-3.1-8b", "qwen3-30b-a3b"])
def test_a_run_that_goes_as_planned_raises_only_its_limits(shape):
    assert examine(observe(shape)).others == ()


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"pins": {"n_gpu_layers": 0}}, "gpu_not_used"),
        ({"held": 0, "named": False}, "gpu_not_used"),
        ({"on_battery": True, "speed": 0.5}, "throttling"),
        (SMALL | {"spilled": GIB, "speed": 0.3}, "vram_spilling"),
    ],
)
def test_other_ways_to_the_same_finding(options, name):
    assert name in found(**options)


def test_a_card_far_below_its_limit_is_not_said_to_be_at_it():
    assert "something else is holding it back" in found(**SMALL, speed=0.3)["decode_gpu_bandwidth"].detail


def test_remedies_are_plans_for_the_memory_that_is_free_now():
    remedy = found(now=GROWN)["desktop_growing"].remedy
    assert remedy.memory.gpus[0].taken + remedy.memory.gpus[0].reserve <= 1950 * MIB


def test_findings_neither_flicker_nor_nag():
    debouncer, growing = FindingDebouncer(), [Finding("desktop_growing", "", "")]
    moments = [(0, growing), (1, []), (2, growing), (4, growing), (5, []), (6, growing), (13, []), (15, [])]
    assert [len(debouncer.steady(each, now)) for now, each in moments] == [0, 0, 0, 1, 1, 1, 1, 0]
    debouncer = FindingDebouncer({"desktop_growing"})
    assert [debouncer.steady(growing, now) for now in (20, 30)] == [(), ()]


def verdict_for(seen):
    return live_verdict(verdict_on(seen.plan), seen.plan, examine(seen))


def test_what_was_measured_outranks_what_was_predicted():
    seen = observe(traits=SSE3, speed=0.045, other_cores=3.5, busiest_program="ffmpeg")
    findings, verdict = examine(seen), verdict_for(seen)
    assert [each.id for each in findings.others][:2] == ["cpu_taken", "no_avx2"]
    assert findings.decode.summary == "Writing is 22.2 times slower than it should be."
    assert findings.decode.detail.startswith("ffmpeg is taking the processor.")
    assert (verdict.grade, verdict.ceiling) == (Grade.TOO_SLOW, "ffmpeg is taking the processor.")


def test_a_slow_run_without_a_known_cause_is_never_called_all_that_the_hardware_can_do():
    assert verdict_for(observe(**SMALL)).ceiling == ALL_IT_CAN_DO
    assert "should manage about" in verdict_for(observe(**SMALL, speed=0.2)).ceiling


def test_a_program_that_keeps_the_card_busy_is_named():
    busy = desktop(
        free=1950 * MIB, load=1.0, programs=(*desktop().gpus[0].programs, GpuProcess(9, "blender", 300 * MIB))
    )
    assert found(**SMALL, now=busy, speed=0.2)["gpu_taken"].summary == "blender is using the GPU."
    assert "gpu_taken" not in found(**SMALL, now=busy)
