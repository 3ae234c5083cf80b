"""With two suitable cards, tuning tries to split every layer between them."""

import asyncio
import re
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest

from elbowroom.app.client import Client
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import MIB
from elbowroom.app.diagnosis.engine_exit import judge_exit
from elbowroom.app.engine.flags import llama_args
from elbowroom.app.engine.loopback import Endpoint
from elbowroom.app.measuring.agreement import agree, predictions
from elbowroom.app.measuring.bench import EngineBenchmark, prompt_of
from elbowroom.app.measuring.candidates import changes_for
from elbowroom.app.measuring.clock import Clock
from elbowroom.app.measuring.contest import Contest, TrialFailed
from elbowroom.app.measuring.judging import Timing, TrialOutcome
from elbowroom.app.planning.inputs.goal import Purpose
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.inputs.tuning import Tuning, supposing
from elbowroom.app.planning.request import LoadRequest
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.app.planning.wording.verdict import verdict_on
from elbowroom.app.session.loading.preparation import prepare
from elbowroom.app.session.loading.recovery import plainer_limits
from tests.support.hollow import cut_down, write_hollow
from tests.support.loads import serving
from tests.support.machines import card, machine, model

QWEN = model("qwen3.5-27b", "Q6_K")
RTX_3090 = card(24126, 23850, 936, "CUDA", "NVIDIA GeForce RTX 3090")
TWO = Situation(machine(RTX_3090, RTX_3090))


def planned(situation=TWO, tuning=None):
    return plan_variant(QWEN, QWEN.variants[0], supposing(tuning or Tuning(), QWEN.variants[0].shape, situation))


def splits_for(plan):
    return [each for each in changes_for(plan, 8) if each.values.get("split_tensors")]


class Course:
    seconds_left, reaches_depth = 1000, True

    def __init__(self, gain, fault=""):
        self._gain, self._fault = gain, fault

    def plan_for(self, tuning, to_run):
        return planned(TWO, tuning)

    def announce(self, stage):
        pass

    def check_answers(self, plan, proven):
        if self._fault:
            raise TrialFailed(self._fault)

    def time(self, plan, rival, text):
        return Timing(1000, 30 * (self._gain if plan.settings.split_tensors else 1))


@pytest.mark.parametrize(
    ("course", "outcome"),
    [(Course(1.4), TrialOutcome.KEPT), (Course(0.8), TrialOutcome.NO_GAIN), (Course(2, "Wrong."), TrialOutcome.FAILED)],
)
def test_it_is_kept_only_if_it_is_faster_and_its_answers_hold(course, outcome):
    contest = Contest(course, start := planned())
    contest.run(splits_for(start))
    assert [each.verdict for each in contest.trials] == [outcome]
    assert contest.best.settings.split_tensors is (outcome is TrialOutcome.KEPT)


def test_each_card_takes_half_and_the_verdict_follows():
    split = planned(TWO, Tuning(split_tensors=True, cache_type="q8_0"))
    flags = " ".join(llama_args(split))
    assert "-sm tensor" in flags and "-ts " not in flags and "-fa on -ctk f16 -ctv f16" in flags
    assert split.memory.gpus[0] == split.memory.gpus[1]
    assert split.memory.gpus[0].buffers.weights == pytest.approx(planned().gpu_weights / 2, abs=500 * MIB)
    assert verdict_on(planned()).ceiling.endswith("(--split-mode tensor). Tuning tries that.")
    assert "--split-mode" not in verdict_on(split).ceiling


@pytest.mark.parametrize(
    "situation",
    [
        Situation(machine(RTX_3090)),
        Situation(machine(RTX_3090, card(24576, bandwidth=300, backend="CUDA"))),
        Situation(machine(RTX_3090, card(24576, bandwidth=900))),
        *(TWO.with_pins(**pin) for pin in ({"tensor_split": (3, 1)}, {"flash_attn": False}, {"cache_type_k": "q8_0"})),
        TWO.with_pins(flags=("-sm", "row")),
    ],
)
def test_it_is_not_tried_on_unlike_cards_or_against_a_pin(situation):
    assert not splits_for(planned(situation))


def test_it_is_left_out_once_a_half_no_longer_fits_or_it_has_failed(tmp_path):
    tuning, shape = Tuning(split_tensors=True), QWEN.variants[0].shape
    first, second = TWO.machine.gpus
    assert planned(TWO.with_gpus([first, replace(second, free=8000 * MIB)]), tuning).tuning_held_back
    ending = judge_exit(-6, "GGML_ASSERT(split_state) failed", tmp_path / "log", False)
    limits, _, _ = plainer_limits(planned(TWO, tuning), ending, False)
    assert not planned(TWO.with_limits(limits, shape), tuning).settings.split_tensors


@pytest.mark.each_engine
def test_answers_agree_across_rounding_and_not_across_a_miscalculation(real_model):
    def predicted(*flags):
        with serving(real_model, ["-c", 512, "-ngl", 0, "-t", 1, *flags], more=()) as (port, _):
            server = SimpleNamespace(endpoint=Endpoint(f"http://127.0.0.1:{port}", "none"))
            return asyncio.run(predictions(server, prompt_of(96, Purpose.CHAT, 1)))

    expected = predicted("-fa", "on")
    assert agree(expected, predicted("-fa", "off", "-ub", 32))
    assert not agree(expected, predicted("--rope-freq-base", 2))


def test_on_simulated_cards_it_keeps_to_its_plan_and_is_checked_and_timed(desktop, home, tmp_path, monkeypatch):
    path = write_hollow(cut_down("llama-3.2-1b", 2), "Q4_K_M", tmp_path / "model.gguf")
    for name, value in desktop("2048", "2048").env.items():
        monkeypatch.setenv(name, value)
    with closing(Client(home)) as client:
        start = prepare(LoadRequest(str(path)), None, client.planner, Job())
        with closing(EngineBenchmark(client.planner, start, Clock(600, Job()))) as bench:
            bench.begin()
            split = bench.plan_for(splits_for(start)[0].applied_to(start.tuning, start), to_run=True)
            bench.check_answers(split, start)
            assert bench.time(split, start, 1).decode > 0
            bench.close(but=split)  # so that its log is written last
    on_each = sum(map(float, re.findall(r"Meta\(.*\) .*buffer size = +([\d.]+)", bench.log.read_text("utf-8"))))
    assert all(0 < on_each * MIB <= use.buffers.total for use in split.memory.gpus)
