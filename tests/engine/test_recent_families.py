"""Checks the memory of two families that build 9222 lacks against the engine's dry run, on hollow models."""

import struct

import pytest

from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import MIB
from elbowroom.app.engine.dry_run import dry_run
from elbowroom.app.models.local import open_file
from elbowroom.app.planning.inputs.goal import Goal, Pins
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.search.variant_plan import plan_variant
from tests.support.hollow import Packed, write_hollow
from tests.support.machines import card, machine

ROWS = 10_000_000  # of Qwen4's table, for each of its 16 heads
HASHING = {"layer_multipliers": [3, 5, 7], "head_offsets": range(0, 16 * ROWS, ROWS), "head_vocab_sizes": [ROWS] * 16}
KEYS = {
    f"qwen4exp.ple.{key}": Packed((9, struct.pack(f"<IQ{len(values)}Q", 10, len(values), *values)))
    for key, values in HASHING.items()
}


@pytest.mark.parametrize(
    ("shape", "pins"),
    [
        ("inkling-2-mini", {"ctx_size": 32768, "ubatch_size": 256, "n_gpu_layers": 99}),
        ("inkling-2-mini", {"ctx_size": 8192, "ubatch_size": 512, "n_gpu_layers": 99, "n_cpu_moe": 16}),
        ("inkling-2-mini", {"ctx_size": 16384, "ubatch_size": 512, "n_gpu_layers": 35}),
        ("qwen4-35b-a3b", {"ctx_size": 65536, "ubatch_size": 512, "n_gpu_layers": 99, "spec_type": "none"}),
    ],
)
def test_the_cards_buffers_are_as_calculated(engine, desktop, tmp_path, monkeypatch, shape, pins):
    if engine.traits.older_graph:
        pytest.skip("this engine is older than the family")
    for name, value in desktop("49152").env.items():
        monkeypatch.setenv(name, value)
    model = open_file(path := write_hollow(shape, "Q4_0", tmp_path / "model-Q4_0.gguf", KEYS))
    plan = plan_variant(model, model.variants[0], Situation(machine(card(49152)), Goal(pins=Pins(**pins))))
    (true,), (calculated,) = dry_run(engine, plan, path, Job()).cards, plan.allocation.cards
    assert calculated.weights == pytest.approx(true.weights, abs=2 * MIB)
    assert calculated.context == pytest.approx(true.context, abs=4 * MIB)
    assert calculated.compute == pytest.approx(true.compute, rel=0.05)
