"""Planned memory against real loads on simulated cards, and against published readings of whole processes.

python -m tests.benchmarks.memory [--check] [--record]

It measures the engine that ELBOWROOM_TEST_ENGINE names. With --check, the exit status is 1 if a target is missed.
--record rewrites data/memory-current.csv, which the tests replay.
"""

import argparse
import csv
import json
import random
import sys
import tempfile
from pathlib import Path

from elbowroom.app.cli.arguments import goal_of, parse_arguments
from elbowroom.app.common.units import MIB
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.inputs.traits import EngineTraits
from elbowroom.app.planning.search.variant_plan import plan_variant
from tests.benchmarks.report import print_table, spread
from tests.benchmarks.whole_process import whole_process_errors
from tests.support import hollow, real
from tests.support.commands import elbowroom_json
from tests.support.loads import loaded_mib, planned_mib
from tests.support.machines import card, machine, model
from tests.support.simulated_gpu import SimulatedDesktop

DATA = Path(__file__).parent / "data"
CARD_MIB = 200_000
# The scratch formulas were fitted without these. Keep it so.
HELD_OUT = (
    *("llama-3.2-3b", "phi-3-mini", "olmo-2-7b", "qwen3-8b", "gemma-2-9b", "qwen3.5-9b", "deepseek-v2-lite"),
    *("mistral-small-24b", "qwen3.5-27b-mtp", "gemma-4-31b", "qwen3.5-35b-a3b-mtp", "glm-4.5-air"),
)
SETTINGS_PER_SHAPE = 8
CURRENT, BUILD_9222 = EngineTraits(), EngineTraits(all_logits=True, older_graph=True)


def recorded_cases(name):
    """(shape, quant, arguments, the engine's three figures for each card)"""
    with (DATA / f"memory-{name}.csv").open() as file:
        for shape, quant, arguments, *figures in list(csv.reader(file))[1:]:
            yield (
                shape,
                quant,
                arguments.split(),
                list(zip(*(map(float, each.split()) for each in figures), strict=True)),
            )


def calculated(shape, quant, arguments, cards, traits):
    offered, goal = model(shape, quant), goal_of(parse_arguments(["plan", "-", "--spec-type", "none", *arguments]))
    plan = plan_variant(offered, offered.variants[0], Situation(machine(*[card(CARD_MIB)] * cards), goal, traits))
    return [
        (use.buffers.weights / MIB, use.buffers.context / MIB, use.buffers.compute / MIB) for use in plan.memory.gpus
    ]


def errors_of(cases, traits):
    """The worst error in weights or context, and the error of each card's total."""
    differences = [
        [a - b for a, b in zip(ours, theirs, strict=True)]
        for *case, loaded in cases
        for ours, theirs in zip(calculated(*case, len(loaded), traits), loaded, strict=True)
    ]
    return max(abs(error) for each in differences for error in each[:2]), [sum(each) for each in differences]


def random_arguments(keys, cards, chance):
    layers, flash = keys["block_count"] + 1, chance.random() < 0.9
    longest = min(keys["context_length"], 98304 if flash else 8192)
    size = chance.choice([size for size in (3072, 4096, 8192, 12288, 32768, 49152, 98304) if size <= longest])
    on_gpu = chance.choice([layers, chance.randint(2 * cards, layers)])
    cache = chance.choice(["f16", "q8_0"]) if flash else "f16"
    moved = chance.choice([0, chance.randint(1, layers - 1)]) if "expert_count" in keys else 0
    split = ",".join(str(chance.randint(1, 2)) for _ in range(cards))
    ubatch = chance.choice([128, 256, 384, 512, 1024, 1536, 2048])
    return (
        f"-c {size} -ngl {on_gpu} -ub {ubatch} -ctk {cache} -ctv {cache} "
        f"-fa {'on' if flash else 'off'} -np {chance.choice([1, 1, 1, 2, 4])} --n-cpu-moe {moved} -ts {split}"
    ).split()


def fresh_cases():
    """Each as a recorded case, with the confirmed plan's figures for each card."""
    chance = random.Random(2029)
    with (
        SimulatedDesktop(str(CARD_MIB)) as one,
        SimulatedDesktop(*[str(CARD_MIB)] * 2) as two,
        tempfile.TemporaryDirectory() as folder,
    ):
        for shape in HELD_OUT:
            quant = chance.choice(["Q2_K", "IQ4_XS", "Q5_K_M"][: 1 if shape == "glm-4.5-air" else 3])
            path = hollow.write_hollow(shape, quant, Path(folder, "model.gguf"))
            for _ in range(SETTINGS_PER_SHAPE):
                cards = chance.choice([1, 1, 1, 2])
                arguments = random_arguments(hollow.load_shape(shape)["keys"], cards, chance)
                env = (one, two)[cards - 1].env | {"ELBOWROOM_HOME": folder}
                plan = elbowroom_json("plan", path, *arguments, "--engine", real.engine().server, env=env)
                flags = plan["llama_args"]
                if not plan["memory"]["confirmed"] or not (loaded := loaded_mib(path, flags, env)):
                    print("llama.cpp itself failed on", shape, *arguments, file=sys.stderr)
                    continue
                figures = [loaded.get(name, (0, 0, 0)) for name in flags[flags.index("--device") + 1].split(",")]
                print(shape, *arguments, json.dumps(figures), file=sys.stderr, flush=True)
                yield (shape, quant, arguments, figures), list(map(planned_mib, plan["memory"]["gpus"]))


def record(cases):
    with (DATA / "memory-current.csv").open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(("shape", "quant", "arguments", "weights_mib", "context_mib", "compute_mib"))
        for shape, quant, arguments, cards in cases:
            parts = (" ".join(f"{size:.1f}" for size in part) for part in zip(*cards, strict=True))
            writer.writerow((shape, quant, " ".join(arguments), *parts))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for flag in ("--check", "--record"):
        parser.add_argument(flag, action="store_true")
    options, fresh = parser.parse_args(), list(fresh_cases())
    cases = [case for case, _ in fresh]
    if options.record:
        record(cases)
    engine = real.engine().traits
    worst, totals = errors_of(cases, EngineTraits(all_logits=engine.all_logits, older_graph=engine.older_graph))
    confirmed = [sum(a) - sum(b) for case, plan in fresh for a, b in zip(plan, case[-1], strict=True)]
    whole = whole_process_errors()
    rows = {"Calculated buffers": totals, "Confirmed buffers": confirmed, "Whole process, published": whole}
    print(f"{len(cases)} loads. The worst calculated weights or context are out by {worst:.1f} MiB.\n")
    print_table(
        ("Error in MiB", "Readings", "Median", "90th percentile", "Most under", "Most over"),
        [
            (name, len(errors), *(f"{each:.0f}" for each in (*spread(errors), max(-min(errors), 0), max(*errors, 0))))
            for name, errors in rows.items()
        ],
    )
    within = [
        (spread(totals), (10, 60)),
        (spread(whole), (150, 300)),
        ((max(map(abs, confirmed)), -min(whole)), (16, 300)),
    ]
    met = all(figure <= target for figures, targets in within for figure, target in zip(figures, targets, strict=True))
    loaded_most = len(cases) >= 0.9 * len(HELD_OUT) * SETTINGS_PER_SHAPE
    return int(options.check and not (met and loaded_most))


if __name__ == "__main__":
    sys.exit(main())
