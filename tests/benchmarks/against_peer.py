"""Our plan against plain `llama-server -m MODEL -c CONTEXT`, which places the model with its own --fit.

    python -m tests.benchmarks.against_peer

On simulated desktops, each placement is read from a real load and priced by the planner's speed model, so those
figures are modelled. chat_turn.py measures both on this computer's processor.
"""

import math
import re
import statistics
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from elbowroom.app.common.units import MIB, mib
from elbowroom.app.engine.flags import llama_args, memory_args
from elbowroom.app.planning.inputs.goal import Goal, Purpose
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.memory.layout import Layout
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.app.planning.settings import DEFAULT_MIN_BATCH, HEAD_TYPE, Context, Placement
from elbowroom.app.planning.speed.times import SpeedModel
from tests.benchmarks.report import print_table
from tests.support import real
from tests.support.hollow import write_hollow
from tests.support.loads import buffers_mib, load_log
from tests.support.machines import machine, model, reference_desktop
from tests.support.simulated_gpu import SimulatedDesktop


def _desktop(name, total, used, ram, bandwidth, cores, generation, width):
    card = {"name": name, "backend": "Vulkan", "total_mib": total, "free_mib": total - used}
    card["pcie"] = {"generation": generation, "width": width}
    return machine(card, ram=ram * 1024, available=(ram - 5) * 1024, cores=cores, bandwidth=bandwidth)


# Each desktop with a dense model, one with a head, and a mixture of experts. The list was fixed before any run.
DESKTOPS = (
    (reference_desktop(), "llama-3.2-3b:Q4_K_M qwen3.5-4b-mtp:Q4_K_M gpt-oss-20b:MXFP4"),
    (
        _desktop("GeForce RTX 2060", 6144, 1200, 32, 35, 6, 3, 16),
        "qwen3-8b:Q4_K_M qwen3.5-4b-mtp:Q4_K_M gpt-oss-20b:MXFP4",
    ),
    (
        _desktop("GeForce RTX 4060", 8192, 1300, 32, 40, 6, 4, 8),
        "qwen3.5-9b:Q4_K_M qwen3.5-4b-mtp:Q8_0 qwen3.5-35b-a3b:Q4_K_M",
    ),
    (
        _desktop("GeForce RTX 3060", 12288, 1500, 32, 40, 8, 4, 16),
        "gemma-3-12b:Q4_K_M qwen3.5-27b-mtp:Q2_K gemma-4-26b-a4b:Q4_K_M",
    ),
    (
        _desktop("GeForce RTX 5060 Ti", 16384, 1600, 32, 60, 8, 5, 8),
        "mistral-small-24b:Q4_K_M qwen3.5-27b-mtp:Q3_K_M qwen3-30b-a3b:Q4_K_M",
    ),
    (
        _desktop("GeForce RTX 3090", 24576, 1800, 64, 60, 12, 4, 16),
        "gemma-4-31b:Q4_K_M qwen3.5-27b-mtp:Q4_K_M qwen3.5-35b-a3b:Q6_K",
    ),
)
GOALS = (Purpose.CHAT, Purpose.CODING, Purpose.DOCUMENTS)
KINDS = ("Dense", "With a head", "Mixture of experts")
LEVERS = (
    "Margin",
    "Placement and cache type",
    "Micro-batch",
    "Pinned RAM",
    "Prediction head",
    "N-gram",
    "Expert cache",
)


def loaded_placement(layout, log):
    """The loaded layers, with as many parts in RAM as leave the logged weights on the card."""
    layers = min(int(re.search(r"offloaded (\d+)/", log)[1]), layout.layers)
    held = buffers_mib(log).get("Vulkan0", (0,))[0] * MIB
    parts = min(
        range(layout.parts + 1), key=lambda n: abs(layout.size(layout.layers - layers, layout.layers, n) - held)
    )
    return Placement((0,), (layers,), parts)


def turn_seconds(speed, turn, context, placement):
    writing = speed.token(context, placement, turn.history + turn.prompt + turn.answer / 2).total
    return speed.prompt(context, placement, turn.prompt, turn.history).total + turn.answer * writing


def seconds_by_lever(offered, path, situation, env):
    """The turn of plain llama-server, and then after each of LEVERS in turn. The last is our plan's."""
    variant, turn = offered.variants[0], situation.goal.turn
    plan = plan_variant(offered, variant, situation)
    context, use = plan.settings.context, plan.memory.gpus[0]
    plain = SpeedModel(Layout(variant.shape), replace(situation, own_min_batch=DEFAULT_MIN_BATCH))
    seconds = []
    for margin in ([], ["-np", 1, "-fitt", mib(use.reserve + use.overhead)]):
        placement = loaded_placement(plain.layout, load_log(path, ["-c", context.size, *margin], env, fit="on"))
        seconds.append(turn_seconds(plain, turn, Context(context.size, 512), placement))
    pins = {"ctx_size": context.size, "ubatch_size": 512, "load_mode": "mmap", "spec_type": "none", "moe_cache_mib": 0}
    head = HEAD_TYPE if context.guesses else "none"
    for change in ({}, {"ubatch_size": None}, {"load_mode": None}, {"spec_type": head}, {"spec_type": None}):
        pins |= change
        seconds.append(plan_variant(offered, variant, situation.with_pins(**pins)).turn_seconds)
    # Pinning changes no placement, and would take the model's size in real RAM.
    log = load_log(path, [*llama_args(plan), *memory_args(plan)], env)
    assert log, f"our plan for {offered.name} did not load"
    ours = replace(loaded_placement(plan.speed.model.layout, log), pinned=plan.settings.placement.pinned)
    return [*seconds, turn_seconds(plan.speed.model, turn, context, ours)]


def simulated():
    results = {}
    for described, models in DESKTOPS:
        gpu = described.gpus[0]
        with (
            SimulatedDesktop(f"{mib(gpu.total)}:Xorg={mib(gpu.used)}") as desktop,
            tempfile.TemporaryDirectory() as folder,
        ):
            for kind, named in zip(KINDS, models.split(), strict=True):
                shape, quant = named.split(":")
                path = write_hollow(shape, quant, Path(folder, "model.gguf"))
                for goal in GOALS:
                    seconds = seconds_by_lever(model(shape, quant), path, Situation(described, Goal(goal)), desktop.env)
                    results[f"{mib(gpu.total) // 1024} GiB", kind, goal.capitalize()] = seconds
                    print(gpu.name, named, goal, *(f"{each:.1f}" for each in seconds), file=sys.stderr, flush=True)
    return results


def report(results):
    def gain(chosen, before, after=-1):
        return statistics.geometric_mean(each[before] / each[after] for each in chosen)

    groups = {"All": list(results.values())}
    for column in range(3):
        for key, seconds in results.items():
            groups.setdefault(key[column], []).append(seconds)
    rows = [(name, f"{gain(each, 0):.2f}", f"{gain(each, 1):.2f}") for name, each in groups.items()]
    print_table(("Turns, modelled", "Times as fast as llama-server", "With --fit at our margin"), rows)
    gains = [gain(groups["All"], step, step + 1) for step in range(len(LEVERS))]
    shares = [math.log(each) / math.log(gain(groups["All"], 0)) for each in gains]
    print_table(
        ("Lever", "Times", "Share"),
        [(n, f"{g:.2f}", f"{s:.0%}") for n, g, s in zip(LEVERS, gains, shares, strict=True)],
    )
    print("The worst single turn:", *(f"{min(each[n] / each[-1] for each in groups['All']):.2f}" for n in (0, 1)), "\n")


def main():
    assert not real.engine().traits.all_logits, "name a current engine in ELBOWROOM_TEST_ENGINE"
    report(simulated())


if __name__ == "__main__":
    main()
