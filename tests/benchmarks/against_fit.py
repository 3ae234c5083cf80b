"""Our placement against that of llama.cpp's --fit, on the reference desktop, for three goals.

python -m tests.benchmarks.against_fit

--fit gets the plan's context. At our margin it also gets our one slot. Each placement is really loaded, and turned
into a speed by one plain formula that is not the planner's: bytes over bandwidth, on the card and in RAM.
"""

import statistics
import sys
import tempfile
from pathlib import Path

from elbowroom.app.common.units import MIB, mib
from elbowroom.app.planning.memory.layout import Layout
from tests.benchmarks.against_peer import GOALS
from tests.benchmarks.report import print_table
from tests.support import real
from tests.support.commands import REFERENCE_DESKTOP, elbowroom_json
from tests.support.hollow import write_hollow
from tests.support.loads import loaded_mib
from tests.support.machines import reference_desktop, variant
from tests.support.simulated_gpu import REFERENCE_CARD, SimulatedDesktop

MODELS = (
    *("llama-3.2-1b", "qwen3-1.7b", "qwen3.5-2b", "llama-3.2-3b", "qwen3-4b", "qwen3.5-4b"),
    *("llama-2-7b", "mistral-7b", "qwen2.5-7b", "llama-3.1-8b", "qwen3-8b"),
)
CARD_EFFICIENCY = 0.76
SECONDS_PER_LAYER = 47e-6
OUR_MARGIN_MIB = 512


def modelled_decode(shape, weights_on_card_mib):
    desktop, total = reference_desktop(), Layout(shape).total.read
    on_card = min((weights_on_card_mib + 1) * MIB, total)
    card_seconds = on_card / (CARD_EFFICIENCY * desktop.gpus[0].bandwidth.value) + shape.layers * SECONDS_PER_LAYER
    return 1 / (card_seconds + (total - on_card) / desktop.ram.bandwidth.value)


def compare(name, path, goal, env):
    """Our speed over that of --fit and of --fit at our margin, and the MiB that our plan leaves free."""
    plan = elbowroom_json("plan", path, "--goal", goal, "--machine", REFERENCE_DESKTOP)
    context, like_ours = ["-c", plan["settings"]["ctx_size"]], ["-np", 1, "-fitt", OUR_MARGIN_MIB]
    loads = [loaded_mib(path, plan["llama_args"], env)]
    loads += [loaded_mib(path, context + rest, env, fit="on") for rest in ([], like_ours)]
    used = [load.get("Vulkan0", (0, 0, 0)) for load in loads]
    ours, *theirs = (modelled_decode(variant(name, "Q4_K_M").shape, weights) for weights, _, _ in used)
    return *(ours / each for each in theirs), mib(reference_desktop().gpus[0].free) - sum(used[0])


def main():
    assert not real.engine().traits.all_logits, "plans for a machine file are for the current engine"
    results = {}
    with SimulatedDesktop(REFERENCE_CARD) as desktop, tempfile.TemporaryDirectory() as folder:
        for name in MODELS:
            path = write_hollow(name, "Q4_K_M", Path(folder, "model.gguf"))
            results[name] = [compare(name, path, goal, desktop.env) for goal in GOALS]
            print(name, results[name], file=sys.stderr, flush=True)

    def cell(compared):
        default, same_margin = (statistics.geometric_mean(each[column] for each in compared) for column in (0, 1))
        return f"{default:.2f} ({same_margin:.2f})"

    everything = [each for goals in results.values() for each in goals]
    rows = [
        (name, *(cell([each]) for each in goals), f"{min(each[2] for each in goals):.0f}")
        for name, goals in results.items()
    ]
    means = ("Geometric mean", *map(cell, zip(*results.values(), strict=True)), "")
    print_table(("Model at Q4_K_M", *(goal.capitalize() for goal in GOALS), "Least MiB left"), [*rows, means])
    print("Over all goals:", cell(everything))


if __name__ == "__main__":
    main()
