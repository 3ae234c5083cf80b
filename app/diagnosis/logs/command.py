"""Reads what a command line shows, for logs that do not say how the model was placed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from elbowroom.app.diagnosis.finding import Cause, Finding, warning
from elbowroom.app.diagnosis.logs.controls import Controls
from elbowroom.app.diagnosis.logs.log import Hit, Log, evidence_of
from elbowroom.app.diagnosis.logs.programs import Frontend

# A command goes on over lines that end in the continuation mark of a shell, cmd or PowerShell, and over lines that
# begin with an option.
_COMMAND = (
    r"(?:llama[-_](?:server|cli|bench|completion)|runner|koboldcpp|/server|/main)[\w.]{0,12}[\"',]{0,2}[ \n]"
    r"((?:[\\^`]? ?\n)? ?[\"']?-(?:.{0,400}(?:[\\^`] ?\n|(?<![\\^`])(?<![\\^`] )\n(?= ?-))){0,60}.*)"
)
_OLLAMA_REQUEST = r"operation:commit .{0,80}parallel:(\d{1,4}) .{0,80}kvsize:(\d{1,9})"
_OLLAMA_SLOTS = r"ollama_num_parallel[=:]\"?(\d{1,4})\b"
_NO_CARD_VISIBLE = r"(?:cuda|hip|rocr)_visible_devices=(?:-1\b|\"\"|'')"
_LAYERS = ("-ngl", "--n-gpu-layers", "--gpu-layers", "--gpulayers")
# These are the layer counts of well-known models, with the output layer. Someone who asks for just so many most likely
# has them all.
_WHOLE_MODELS = (25, 27, 29, 33, 35, 37, 41, 43, 47, 49, 57, 61, 63, 65, 81)
_MOST_LAYERS = 64
_SHORT_OF_MEMORY = (Cause.PARTIAL_OFFLOAD, Cause.GPU_OUT_OF_MEMORY, Cause.HOST_OUT_OF_MEMORY)


@dataclass(frozen=True)
class Command:
    hit: Hit
    options: dict[str, str]

    def number(self, *names: str) -> int | None:
        values = (self.options.get(name, "") for name in names)
        return next((int(value) for value in values if re.fullmatch(r"-?\d{1,9}", value)), None)

    def has(self, *names: str) -> bool:
        return any(name in self.options for name in names)


def read_command(log: Log) -> Command | None:
    if not (hit := log.last(_COMMAND)):
        return None
    words = re.findall(r"[^\s\"',=\]]+", hit.groups[0])
    pairs = zip(words, [*words[1:], ""], strict=True)
    return Command(hit, {name.replace("_", "-"): value for name, value in pairs if name.startswith("-")})


def placement_asked(log: Log, command: Command | None, controls: Controls) -> tuple[Cause, Finding] | None:
    if hidden := log.last(_NO_CARD_VISIBLE):
        detail, fix = "A variable hides every card from the program.", "Unset that variable."
        return Cause.GPU_NOT_USED, warning("gpu_not_used", "The GPU is not used.", detail, evidence_of(hidden), fix)
    if not command:
        return None
    if "none" in (command.options.get("--device"), command.options.get("-dev")) or command.has("--usecpu"):
        detail, fix = "The command turns it off.", "Leave that option out."
        evidence = evidence_of(command.hit)
        return Cause.GPU_NOT_USED, warning("gpu_not_used", "The GPU is not used.", detail, evidence, fix)
    tensors = command.options.get("-ot") or command.options.get("--override-tensor") or ""
    experts = command.has("-cmoe", "--cpu-moe") or command.number("-ncmoe", "--n-cpu-moe") or "exps" in tensors
    return placement_of(command.number(*_LAYERS), bool(experts), command.hit, controls)


def placement_of(
    layers: int | None, experts_in_ram: bool, hit: Hit, controls: Controls
) -> tuple[Cause, Finding] | None:
    """Judge the placement from the number of layers that was asked for, without knowing how many the model has."""
    evidence = evidence_of(hit)
    if layers == 0:
        detail, fix = "It was asked to put no layer there.", f"Raise {controls.layers}."
        return Cause.GPU_NOT_USED, warning("gpu_not_used", "The GPU is not used.", detail, evidence, fix)
    if experts_in_ram:
        summary = "Some of the model's experts are kept in system memory, which slows writing."
        detail = "That is the best way to run a mixture of experts that is larger than the card."
        fix = f"If the card has room left, keep fewer of them in RAM, with {controls.fewer_experts}."
    elif layers and 0 < layers < _MOST_LAYERS and layers not in _WHOLE_MODELS:
        summary = "Part of the model is probably in system memory, which slows writing."
        detail = f"Only {layers} layers were sent to the GPU. Most models have more, but this one's are not given."
        fix = f"Lower {controls.context}, or choose a smaller quant. If the card has room, raise {controls.layers}."
    else:
        return None
    return Cause.PARTIAL_OFFLOAD, warning("partly_in_ram", summary, detail, evidence, fix)


def costly_options(log: Log, command: Command | None, cause: Cause, controls: Controls) -> Iterator[Finding]:
    is_ollama = controls.program is Frontend.OLLAMA
    slots, context, hit = _slots(log, command)
    shares = f"The context of {context:,} tokens is {slots} slots of {context // slots:,} each." if context > 0 else ""
    if slots > 1 and is_ollama and cause in _SHORT_OF_MEMORY:
        summary = f"{slots} slots multiply the context, which takes room from the model."
        fix = "Lower `OLLAMA_NUM_PARALLEL`, to 1 if you ask one thing at a time."
        yield warning("slots_multiply_context", summary, shares or "Each has its own.", evidence_of(hit), fix)
    if not command:
        return
    if slots > 1 and not is_ollama and cause is Cause.CONTEXT_OVERFLOW and not command.has("-kvu", "--kv-unified"):
        summary = "Each request gets only a part of the context."
        fix = f"{controls.share_context}."
        yield warning("slots_divide_context", summary, shares, evidence_of(hit), fix)
    if command.has("-nkvo", "--no-kv-offload") and cause in (Cause.HEALTHY, Cause.UNKNOWN, Cause.PARTIAL_OFFLOAD):
        summary = "The context is kept in system memory, which slows a long conversation."
        fix = f"{controls.cache_on_gpu}, and lower {controls.context} if it then does not fit."
        yield warning("context_in_ram", summary, "The command asks for that.", evidence_of(command.hit), fix)


def _slots(log: Log, command: Command | None) -> tuple[int, int, Hit | None]:
    """Return the number of slots, their total context (or 0), and the line that shows them."""
    if hit := log.last(_OLLAMA_REQUEST):
        return max(int(hit.groups[0]), 1), int(hit.groups[1]), hit
    if command and (slots := command.number("-np", "--parallel")):
        return max(slots, 1), command.number("-c", "--ctx-size") or 0, command.hit
    hit = log.last(_OLLAMA_SLOTS)
    return max(int(hit.groups[0]), 1) if hit else 1, 0, hit
