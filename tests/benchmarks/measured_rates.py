"""After `elbowroom measure`, how close are the predictions for models that have never run? Compared with llama-bench.

    python -m tests.benchmarks.measured_rates [--homes N] [--only TEXT] [--keep FILE]

It runs on the real processor, which must be otherwise idle, and takes about ten minutes on two cores. The models have
real shapes and weights of noise. --keep saves llama-bench's speeds and each home's rates, and reuses those it finds.
"""

import argparse
import json
import subprocess
import tempfile
import time
from dataclasses import asdict, replace
from pathlib import Path
from statistics import median

from elbowroom.app.common.jobs import Job
from elbowroom.app.hardware.measured_rates import MeasuredRates
from elbowroom.app.hardware.reader import MachineReader
from elbowroom.app.measuring.rates.measure import measure
from elbowroom.app.measuring.rates.models import NoiseFile
from elbowroom.app.models.gguf_header import tensor_of
from elbowroom.app.models.local import open_file
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.app.store.home import Home
from elbowroom.app.store.schema import load
from tests.support import hollow, real

PROMPT, WRITTEN = 128, 16
# The method was developed on the first group. The second was first run once it was finished.
DEVELOPED_ON = (
    "llama-3.2-1b Q8_0",
    "qwen3-1.7b Q4_K_M",
    "qwen3.5-2b Q5_K_M",
    "llama-3.2-3b IQ4_XS",
    "qwen3.5-4b Q4_0",
)
LEFT_OUT = (
    "llama-3.2-1b F16",
    "qwen3-1.7b Q2_K",
    "qwen3.5-2b Q8_0",
    "phi-3-mini Q3_K_M",
    "qwen3-4b Q6_K",
    "qwen3.5-4b Q4_K_M",
    "mistral-7b Q4_0",
    "llama-3.1-8b Q4_K_M",
)


def bench_speeds(name, engine, threads, folder):
    """Return llama-bench's tokens a second, for writing and for reading."""
    shape, quant = name.split()
    model, file = hollow.load_shape(shape), NoiseFile(folder / "noise.gguf")
    keys = {f"{model['architecture']}.{key}": value for key, value in model["keys"].items()}
    tensors = [tensor_of(*each) for each in hollow.tensors(model, quant)]
    vocabulary = model["tensors"]["token_embd.weight"][1]
    file.hold(keys | {"general.architecture": model["architecture"]}, tensors, Job(), vocabulary)
    flags = f"-p {PROMPT} -n {WRITTEN} -r 2 -t {threads} -fa 1 -ngl 0 -o json"
    program = engine.executable(engine.tool("llama-bench")).without_gpus()
    output = subprocess.run(
        [program.path, "-m", file.path, *flags.split()], env=program.variables, capture_output=True, check=True
    )
    file.path.unlink()
    reading, writing = (row["avg_ts"] for row in json.loads(output.stdout))
    return writing, reading


def predicted_speeds(name, situation, folder):
    model = open_file(hollow.write_hollow(*name.split(), folder / f"{name}.gguf"))
    plan = plan_variant(
        model,
        model.variants[0],
        situation.with_pins(ctx_size=4096, ubatch_size=512, cache_type_k="f16", cache_type_v="f16"),
    )
    token = plan.speed.model.token(plan.settings.context, plan.settings.placement, WRITTEN / 2)
    return 1 / token.total, PROMPT / plan.prompt_time_at(PROMPT, 0).total


def measured_in_fresh_home(engine, folder):
    home = Home(Path(tempfile.mkdtemp(dir=folder)))
    machine, began = replace(MachineReader(home).read(), gpus=()), time.monotonic()
    (result,) = measure(machine, engine, home, Job())
    print(f"Measured for {time.monotonic() - began:.0f} s. RAM: {machine.ram.bandwidth.value / 1e9:.1f} GB/s.", end=" ")
    print(f"Not kept, because {result.why_not}." if result.why_not else f"Types left out: {[*result.left_out]}")
    return result.rates and asdict(result.rates)


def summary(errors):
    return f"median {median(map(abs, errors)):.1%}, worst {max(map(abs, errors)):.1%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--homes", type=int, default=4)
    parser.add_argument("--only", nargs="*", default=DEVELOPED_ON + LEFT_OUT, metavar="'SHAPE QUANT'")
    parser.add_argument("--keep", type=Path)
    options, engine = parser.parse_args(), real.engine()
    known = {"bench": {}, "homes": []}
    if options.keep and options.keep.exists():
        known = json.loads(options.keep.read_text())
    with tempfile.TemporaryDirectory(dir=real.CACHE.root) as scratch:
        folder = Path(scratch)
        machine = replace(MachineReader(Home(folder)).read(), gpus=())
        try:
            for name in (name for name in options.only if name not in known["bench"]):
                known["bench"][name] = bench_speeds(name, engine, Situation(machine).threads, folder)
            for _ in range(options.homes - len(known["homes"])):
                known["homes"] += filter(None, [measured_in_fresh_home(engine, folder)])
        finally:
            if options.keep:
                options.keep.write_text(json.dumps(known))
        homes = [(), *((load(MeasuredRates, rates),) for rates in known["homes"])]
        situations = [Situation(replace(machine, rates=rates), traits=engine.traits) for rates in homes]
        errors = {}
        print("Model, llama-bench's tokens/s, and the errors: unmeasured | each home")
        for name in options.only:
            predictions = [predicted_speeds(name, situation, folder) for situation in situations]
            for index, work in enumerate(("writing", "reading")):
                true = known["bench"][name][index]
                before, *after = errors[name, work] = [each[index] / true - 1 for each in predictions]
                print(f"{name:22} {work} {true:6.1f} {before:+5.0%} |", *(f"{error:+5.0%}" for error in after))
    for title, names in (("Developed on", DEVELOPED_ON), ("Left out", LEFT_OUT)):
        for work in ("writing", "reading"):
            if (rows := [errors[name, work] for name in names if name in options.only]) and known["homes"]:
                measured = summary([error for row in rows for error in row[1:]])
                print(f"{title}, {work}: {measured}. Unmeasured: {summary([row[0] for row in rows])}")


if __name__ == "__main__":
    main()
