"""Compares a run that is all on the GPU with what the planner predicts for that card."""

import re
from dataclasses import dataclass, replace

from elbowroom.app.common.units import GIB, rate_text, size_text
from elbowroom.app.diagnosis.finding import Cause, Finding, warning
from elbowroom.app.diagnosis.logs.cards import LoggedCard
from elbowroom.app.diagnosis.logs.controls import Controls
from elbowroom.app.diagnosis.logs.loading import LoadReport
from elbowroom.app.diagnosis.logs.log import Log, evidence_of
from elbowroom.app.diagnosis.logs.programs import System
from elbowroom.app.diagnosis.logs.recommendation import best_plan
from elbowroom.app.hardware.gpu_table import describe_gpu, look_up
from elbowroom.app.hardware.machine import Backend, Cpu, Figure, Gpu, Machine, Ram, Source

# A run is slow below these shares of the prediction. Both are well outside its usual error, which is larger for
# reading.
_SLOW_WRITING, _SLOW_READING = 0.5, 0.2
# An all-clear needs more than that. The prediction for a mixture of experts errs low, so it must be met in full.
_FITTING, _FITTING_WITH_EXPERTS = 0.65, 1.0
_LEAST_PROMPT = 256  # A prompt of fewer tokens does not keep the card busy.
_LEAST_SIZE = GIB  # below this, overheads decide the speed
_AMPLE_BYTES = 1 << 42
_BACKENDS = {"cu": Backend.CUDA, "ro": Backend.ROCM, "sy": Backend.SYCL, "me": Backend.METAL, "mt": Backend.METAL}
_EXPERTS_IN_NAME = r"[-:_](\d{1,4})b-a(\d{1,3})b\b"
_DEPTH = r"(?:n_past|n_tokens) = (\d{1,7})\b"
_PROMPT = r"prompt eval (?:time = \S+ ms /|count:) (\d{1,7}) token"


@dataclass(frozen=True)
class Expectation:
    gpu: Gpu
    size: int  # bytes of weights
    has_experts: bool
    writing: float  # tokens a second
    reading: float | None  # None where the log's prompt cannot be judged

    def is_met_by(self, decode: float) -> bool:
        return decode >= self.writing * (_FITTING_WITH_EXPERTS if self.has_experts else _FITTING)

    def text(self, predicted: float) -> str:
        weights = size_text(self.size)
        return f"For {weights} of weights, {self.gpu.name} should manage about {rate_text(predicted)} (predicted)."


def expected_speed(log: Log, load: LoadReport, cards: list[LoggedCard], machine: Machine | None) -> Expectation | None:
    size = load.gpu_weights or load.file_size or 0
    if size < _LEAST_SIZE or not (gpu := _slowest(cards, machine)):
        return None
    read = int(size * _share_read(log, load))
    # The planner gets enough memory for everything, since the log says that all of it is on the card.
    ample = replace(gpu, total=_AMPLE_BYTES, free=_AMPLE_BYTES, unified=False)
    ram = Ram(_AMPLE_BYTES, _AMPLE_BYTES, Figure(gpu.bandwidth.value / 100, Source.ASSUMED))
    numbers = {name: value for name, value in load.numbers.items() if name != "n_ctx"}
    layers = load.layers or max(min(round(32 * (size / (4.5 * GIB)) ** 0.4), 80), 24)
    sketch = replace(load, file_size=read, layers=layers, numbers=numbers)
    if not (plan := best_plan(sketch, Machine(Cpu("", 8), ram, (ample,)))):
        return None
    prompt = int(hit.groups[0]) if (hit := log.last(_PROMPT)) else load.bench.tokens if load.bench else 0
    depth = max(prompt, int(hit.groups[0]) if (hit := log.last(_DEPTH)) else 0, load.bench.depth if load.bench else 0)
    has_experts, reading = read < size or load.has_experts, None
    if prompt >= _LEAST_PROMPT and not has_experts:
        reading = prompt / plan.prompt_time_at(prompt, depth - prompt).total
    return Expectation(gpu, size, has_experts, 1 / plan.token_time_at(depth).total, reading)


def far_too_slow(
    expected: Expectation, load: LoadReport, cards: list[LoggedCard], controls: Controls
) -> tuple[Cause, Finding] | None:
    if load.decode and load.decode < _SLOW_WRITING * expected.writing:
        work, measured, predicted = "writes", load.decode, expected.writing
    elif load.prefill and expected.reading and load.prefill < _SLOW_READING * expected.reading:
        work, measured, predicted = "reads", load.prefill, expected.reading
    else:
        return None
    evidence = evidence_of(*(card.hit for card in cards if card.in_use is not False), *load.lines)
    detail = f"It {work} {rate_text(measured)} tokens/s (measured). {expected.text(predicted)}"
    summary = f"The model {work} far more slowly than this GPU allows."
    fix = usual_causes(expected.gpu, controls)
    return Cause.UNKNOWN, warning("slower_than_predicted", summary, detail, evidence, fix)


def _slowest(cards: list[LoggedCard], machine: Machine | None) -> Gpu | None:
    """Return the slowest of the cards that may be at work, or None unless the bandwidth of each is known."""
    maybe = [card for card in cards if card.in_use is not False]
    if any(card.is_discrete for card in maybe):  # llama.cpp then leaves an integrated one out by itself
        maybe = [card for card in maybe if card.is_discrete or card.in_use]
    gpus = [_described(card) for card in maybe] or list(machine.gpus if machine else ())
    if not gpus or any(gpu.bandwidth.source is Source.ASSUMED for gpu in gpus):
        return None
    return min(gpus, key=lambda gpu: gpu.bandwidth.value)


def _described(card: LoggedCard) -> Gpu:
    row = look_up(card.name, 0)
    total = int(row.memory) if row and row.memory else 0
    return describe_gpu(card.name, _BACKENDS.get(card.device[:2], Backend.VULKAN), total, total)


def _share_read(log: Log, load: LoadReport) -> float:
    """Return the share of the weights that each token reads.

    It errs high, as a mixture of experts runs below its share of the bandwidth.
    """
    used, experts = load.numbers.get("n_expert_used"), load.numbers.get("n_expert")
    if used and experts:
        return min(0.2 + 2 * used / experts, 1)
    active = load.bench and re.search(r"\ba(\d{1,3}(?:\.\d)?)b\b", load.bench.model)
    if load.bench and active and load.bench.parameters:
        return min(0.1 + 2 * float(active[1]) * 1e9 / load.bench.parameters, 1)
    if "n_expert" not in load.numbers and (named := log.last(_EXPERTS_IN_NAME)):
        return min(0.1 + 2 * named.number(1) / max(named.number(), 1), 1)
    return 1


def usual_causes(gpu: Gpu, controls: Controls) -> str:
    is_mac = gpu.backend is Backend.METAL or controls.system is System.MACOS
    causes = [
        f"too little free memory (close programs that use the GPU, or lower {controls.context})",
        "other work on the GPU at the same time",
        "Low Power Mode or heat" if is_mac else "a power limit, a battery or heat",
        "an old build" if is_mac else "an old driver or build",
    ]
    if not is_mac and not gpu.unified:
        causes.insert(1, "Resizable BAR turned off in the firmware")
    return f"Check the usual causes: {'; '.join(causes)}."
