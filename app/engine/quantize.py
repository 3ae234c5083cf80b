"""Quantizes a GGUF file with the engine's own tool."""

import re
import shutil
from pathlib import Path

from elbowroom.app.common.errors import Problem, using_file
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.text import one_line
from elbowroom.app.common.units import MIB
from elbowroom.app.engine.build import Engine
from elbowroom.app.engine.child import Child, unless_blocked
from elbowroom.app.engine.plain_paths import parent_for_scratch

_STEP = re.compile(r"\[\s*(\d+)/\s*(\d+)\]")


def quantize(engine: Engine, source: Path, target: Path, quant: str, job: Job) -> None:
    if not (tool := engine.tool("llama-quantize")):
        what = f"There is no llama-quantize beside {engine.server}."
        raise Problem(what, "Install llama.cpp's other tools there, or add :F16 to the model's name to do without.")
    size = source.stat().st_size
    with using_file(target):
        target.touch()  # only a file that exists can be given a plainer path
    arguments = [str(source), str(target), quant]
    with Child(engine.executable(tool), arguments, scratch_parent=parent_for_scratch(target)) as child:
        while child.running:
            done, total = ([(0, 1), *_STEP.findall(child.output)])[-1]
            job.report(f"Quantizing to {quant}", size * int(done) // int(total), size)
            job.sleep(0.1)
        outcome = unless_blocked(child.close())
    if not outcome.status:
        return
    if shutil.disk_usage(target.parent).free < 16 * MIB:
        raise Problem(f"The disk is full: there is no space for {target}.", "Free some space there and try again.")
    said = [line for line in outcome.output.splitlines() if "failed to quantize:" in line or "error" in line.lower()]
    reason = one_line(said[-1], 200) if said else f"exit status {outcome.status}"
    raise Problem(f"llama.cpp could not quantize this model to {quant} ({reason}).", "Try another quant, such as Q8_0.")
