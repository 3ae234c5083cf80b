"""Advises on options that llama.cpp has replaced, and on what would be faster on a given machine.

For the second, it plans for a model that is rebuilt from the figures in the log.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import replace

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.units import MIB, rate_text
from elbowroom.app.diagnosis.finding import Finding
from elbowroom.app.diagnosis.logs.controls import Controls
from elbowroom.app.diagnosis.logs.loading import LoadReport
from elbowroom.app.diagnosis.logs.log import Log, evidence_of
from elbowroom.app.hardware.machine import Machine
from elbowroom.app.models.model import Model, Variant
from elbowroom.app.models.sketch import MIXES, Dimensions, sketch_variant
from elbowroom.app.planning.inputs.goal import Goal, Pins
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.plan import SLOW_WRITING, Plan
from elbowroom.app.planning.search.alternatives import alternatives_for
from elbowroom.app.planning.search.variant_plan import plan_variant

_REFUSED = (
    r"error: (?:invalid|unknown) (?:argument|parameter)(?: for argument)?: [\"']?([\w-]{1,40})",
    r"error while handling argument \"([\w-]{1,40})",
)
_REPLACED = {
    "--no-mmap": "--load-mode none",
    "--mmap": "--load-mode mmap",
    "--mlock": "--load-mode mmap+mlock",
    "--direct-io -dio": "--load-mode dio",
    "--no-direct-io -ndio": "--load-mode auto",
    "--draft --draft-n --draft-max": "--spec-draft-n-max",
    "--draft-min --draft-n-min": "--spec-draft-n-min",
    "--spec-ngram-size-n": "--spec-ngram-simple-size-n",
    "--spec-ngram-size-m": "--spec-ngram-simple-size-m",
    "--spec-ngram-min-hits": "--spec-ngram-simple-min-hits",
    "--memory-f32": "-ctk f32 -ctv f32",
    "--low-vram": "--no-kv-offload",
    "--instruct -ins": "--conversation",
    "--chatml -cml": "--chat-template chatml",
    "--logdir": "--log-file",
    "--log-format": "--log-jsonl",
}
_DROPPED = "--defrag-thold -dt --ctx-size-draft -cd --penalize-nl --no-penalize-nl --tfs --gqa -gqa --no-mul-mat-q"
_NEWER = (
    "--load-mode -lm --n-cpu-moe -ncmoe --cpu-moe -cmoe --fit -fit --fit-target --cache-ram --kv-unified -hf "
    "--override-tensor -ot --spec-type --spec-draft-n-max --spec-draft-n-min"
)

_HEAD_LENGTH = 128
_WEIGHTS_IN_A_BLOCK = 14  # A typical model's block has this many weights, times the width squared.
_MOST_BLOCKS = 256
_WORTH_CHANGING = 1.1  # A change must multiply the speed by this much.


def advice_on_option(log: Log, since: int) -> str | None:
    if not (hit := log.last(*_REFUSED, since=since)):
        return None
    option = hit.groups[0].replace("_", "-")
    if successor := next((new for old, new in _REPLACED.items() if option in old.split()), None):
        return f"Use `{successor}`, which replaced `{option}`."
    if named := re.search(r"has been removed\. use (?:the respective )?(--[\w*-]{1,40})", hit.after):
        return f"Use `{named[1]}`, which replaced `{option}`."
    if option in _DROPPED.split():
        return f"Leave `{option}` out. It was removed, and nothing replaced it."
    if option in _NEWER.split():
        return f"Update llama.cpp: this version is older than `{option}`."
    if "_" in hit.groups[0]:
        return f"Write it with hyphens, as `{option}`. If that is refused too, `--help` lists what this version takes."
    if option in ("-fa", "--flash-attn"):
        return "Write `-fa on`. It now takes a value: on, off or auto."
    if option in ("on", "off", "auto"):
        return f"Update llama.cpp, or leave `{option}` out: older versions take `-fa` and such switches alone."
    return None


def recommendations(load: LoadReport, machine: Machine, controls: Controls) -> Iterator[Finding]:
    if not (plan := best_plan(load, machine)):
        return
    evidence = evidence_of(*load.placement_lines)
    others = alternatives_for(plan, ())
    speed = plan.speed.decode.value
    if not load.has_experts:  # The rebuilt model is dense, so its layers say nothing about a mixture of experts.
        layers = f"{plan.gpu_layers} of {plan.variant.shape.layers} layers"
        detail = f"At best, with {layers} on the GPU, it would write about {rate_text(speed)} tokens/s (predicted)."
        gains = plan.gpu_layers > (load.gpu_layers or 0) and speed > (load.decode or 0) * _WORTH_CHANGING
        fix = [f"Set {controls.layers} to {plan.gpu_layers}."] if gains and plan.fits else []
        fix += [each.summary for each in others if each.kind in ("close_program", "integrated_gpu")]
        if not plan.fits:
            summary, detail = "This file does not fit in this machine's memory.", ""
        elif speed < SLOW_WRITING:
            summary = "No setting makes this file fast here."
        else:
            summary = "More of it fits on this machine's GPU." if gains else "It is placed about as well as it can be."
        otherwise = "Keep the settings as they are." if plan.fits else "Choose a smaller quant, or a smaller model."
        yield Finding("best_settings", summary, detail, evidence, " ".join(fix) or otherwise)
    smaller = next((each for each in others if each.kind == "model"), None)
    if smaller and (load.decode or (math.inf if load.has_experts else 0)) < SLOW_WRITING:
        fix_text = f"Switch to {smaller.plan.model.reference}:{smaller.plan.variant.quant}."
        detail = "It is one of the picks for this machine, and may know less. The speed is predicted."
        yield Finding("smaller_model", smaller.summary, detail, evidence, fix_text, remedy=smaller.plan)


def best_plan(load: LoadReport, machine: Machine) -> Plan | None:
    blocks = load.numbers.get("n_layer") or (load.layers or 0) - 1
    size = load.file_size or (load.ram_weights or 0) + (load.gpu_weights or 0)
    if not 0 < blocks <= _MOST_BLOCKS or not 16 * MIB < size < 1 << 42:
        return None
    try:
        variant = _variant(load, blocks, size)
        goal = Goal(pins=Pins(ctx_size=load.numbers.get("n_ctx") or None))
        return plan_variant(Model("The model", "", (variant,)), variant, Situation(machine, goal))
    except Problem:  # The log gave figures that no model has.
        return None


def _variant(load: LoadReport, blocks: int, size: int) -> Variant:
    """Rebuild a model with the log's size, which is what decides its speed.

    Dimensions that the log lacks get typical values.
    """
    known = {name: value for name, value in load.numbers.items() if value}
    quant = load.quant if load.quant in MIXES else "Q4_K_M" if (load.bits or 8) < 6 else "Q8_0"
    weights = 8 * size / (load.bits or 8.5)
    width = known.get("n_embd") or 256 * max(round(math.sqrt(weights / blocks / _WEIGHTS_IN_A_BLOCK) / 256), 1)
    heads = known.get("n_head", max(width // _HEAD_LENGTH, 1))
    dimensions = Dimensions(
        blocks=blocks,
        width=width,
        ffn_width=known.get("n_ff", 4 * width),
        heads=heads,
        kv_heads=known.get("n_head_kv", min(heads, 8)),
        head_length=max(width // heads, 32),
        vocabulary=known.get("n_vocab", 131072),
        context=max(known.get("n_ctx_train", 32768), known.get("n_ctx", 0)),
        tied=False,
    )
    variant = sketch_variant(dimensions, quant)
    return replace(variant, size=size, shape=variant.shape.scaled(size / variant.size))
