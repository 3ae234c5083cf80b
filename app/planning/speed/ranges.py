"""Works out the range around a predicted speed, from what is in doubt about the machine and the plan.

The factors follow the errors on published runs, which tests/benchmarks/ranges.py scores them against. Most are
lopsided, since a power limit or a poor kernel slows a machine and nothing lifts it much above its data sheet.
"""

import math
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from elbowroom.app.hardware.machine import Backend, Gpu, Machine, Source
from elbowroom.app.planning.inputs.calibration import Work
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.plan import Estimate
from elbowroom.app.planning.settings import Context, Placement
from elbowroom.app.planning.speed.rates import gpu_groups
from elbowroom.app.planning.speed.times import PromptTime, SpeedModel, TokenTime


class Spread(NamedTuple):
    """Gives how many times slower, and how many times faster, the truth may be."""

    slower: float = 1.0
    faster: float = 1.0


class Doubt(NamedTuple):
    writing: Spread = Spread()
    reading: Spread = Spread()


_LEARNED = Doubt(Spread(1.15, 1.15), Spread(1.35, 1.35))
_MEASURED = Doubt(Spread(1.2, 1.2), Spread(1.35, 1.35))
_CARD = Doubt(Spread(1.24, 1.22), Spread(1.5, 1.6))
_PROCESSOR = Doubt(Spread(1.3, 1.3), Spread(1.7, 1.7))
_ASSUMED_FIGURE = Doubt(Spread(1.5, 1.7), Spread(1.7, 1.7))
_VARIED_KERNELS = Doubt(Spread(1.15), Spread(1.8, 1.2))  # ROCm, Vulkan and SYCL differ much by driver and build
_RECURRENT_OFF_CUDA = Doubt(Spread(1.3))
_OLD_CARD = Doubt(Spread(1.5), Spread(1.5))
_LIGHT_MODEL = Doubt(Spread(1.35, 1.3))  # its time goes on starting kernels, which the driver and the processor decide
_EXPERTS = Doubt(Spread(1.25, 1.15), Spread(1.6, 1.3))
_INTEGRATED = Doubt(Spread(1.2, 1.1), Spread(1.3, 2.2))
_LAPTOP_CARD = Doubt(Spread(1.6), Spread(2.4))
_LAPTOP_PROCESSOR = Doubt(Spread(1.7), Spread(3.5))  # its power may be a third of the same chip's in another case
_BATTERY = Doubt(Spread(3), Spread(3))
_DEEP = Doubt(Spread(1.3, 1.25), Spread(1.8, 2))
_EXPERT_CACHE = Doubt(Spread(1.25, 1.25))
_HEAD = Doubt(Spread(1.25, 1.3))  # code is easier to guess than prose
_HEAD_ON_ROCM = Doubt(Spread(1.5))
_HEAD_SLOWS_READING = Doubt(reading=Spread(2, 2.3))
_DEEP_FROM = 8192  # tokens
_LIGHT_UP_TO = 4.5e9  # weights that one token is multiplied by
_OLD_FAMILIES = frozenset({"Pascal and older", "GCN"})

_LAPTOP_GPU = re.compile(r"Laptop|Mobile|Max-Q Design|\bMX ?\d{3}\b|\bRX \d{4}[MS]\b|\bA\d{3}M\b")
_LAPTOP_CPU = re.compile(r"\d{3}(?:U|H[SXKQ]?|HX3D|Y|V)\b|\bi\d-\d{4}(?:P|G\d)\b|Ryzen (?:AI (?!MAX)|Z\d)", re.I)


def is_laptop(machine: Machine) -> bool:
    """Tell by the names of its parts, which a machine file has too. A Mac keeps its speed, so it does not count."""
    if any(gpu.backend is Backend.METAL for gpu in machine.gpus):
        return False
    by_card = any(_LAPTOP_GPU.search(gpu.name) for gpu in machine.gpus)
    return bool(machine.on_battery or by_card or _LAPTOP_CPU.search(machine.cpu.name))


class Ranges:
    """Puts a range around the times that `model` predicts for one placement."""

    def __init__(self, model: SpeedModel, context: Context, placement: Placement, situation: Situation) -> None:
        self._model, self._context, self._placement, self._situation = model, context, placement, situation
        self._gpus = [situation.machine.gpus[index] for index in placement.gpus]
        self._laptop = is_laptop(situation.machine)

    def decode(self, time: TokenTime, depth: float) -> Estimate:
        return self._around(1 / time.total, Work.DECODE, time.on_gpu / time.total, depth)

    def prefill(self, time: PromptTime, tokens: int, depth: float) -> Estimate:
        return self._around(tokens / time.total, Work.PREFILL, (time.gpu + time.copy) / time.total, depth)

    def _around(self, speed: float, work: Work, on_gpu: float, depth: float) -> Estimate:
        """Each kind of device counts by its share of the time. Of several cards, the most doubtful one counts."""
        of_plan = list(self._of_plan(depth))
        cpu = _together((*self._of_device(None, work), *of_plan), work)
        gpu = max((_together((*self._of_device(each, work), *of_plan), work) for each in self._gpus), default=cpu)
        longest = on_gpu * gpu.slower + (1 - on_gpu) * cpu.slower
        shortest = on_gpu / gpu.faster + (1 - on_gpu) / cpu.faster
        return Estimate(speed, speed / longest, speed / shortest)

    def _of_device(self, gpu: Gpu | None, work: Work) -> list[Doubt]:
        """List what is in doubt about a card, or about the processor for None."""
        situation, shape = self._situation, self._model.layout.shape
        rates = situation.rates(gpu)
        if situation.calibration.knows(situation.gpu_key(gpu) if gpu else situation.cpu_key, work, shape):
            return [_LEARNED]
        if rates and not situation.changed_since(rates, gpu):
            return [_MEASURED]
        by_name = self._of_card(gpu, work) if gpu else self._of_processor(work)
        return [*by_name, _BATTERY] if self._laptop and situation.machine.on_battery else list(by_name)

    def _of_card(self, gpu: Gpu, work: Work) -> Iterator[Doubt]:
        shape, is_apple = self._model.layout.shape, gpu.backend is Backend.METAL
        figure = gpu.bandwidth if work is Work.DECODE else gpu.flops
        yield _CARD
        # Apple publishes no figure for arithmetic, so the one for each of its cores was fitted.
        if figure.source is Source.ASSUMED and not (is_apple and gpu.architecture):
            yield _ASSUMED_FIGURE
        if not is_apple and gpu.backend is not Backend.CUDA:
            yield _VARIED_KERNELS
        if gpu.backend is not Backend.CUDA and any(block.state for block in shape.blocks):
            yield _RECURRENT_OFF_CUDA
        if _OLD_FAMILIES.intersection(gpu_groups(gpu)):
            yield _OLD_CARD
        if shape.active_parameters < _LIGHT_UP_TO:
            yield _LIGHT_MODEL
        if shape.experts:
            yield _EXPERTS
        if (gpu.unified or gpu.carved_out) and not is_apple:
            yield _INTEGRATED
        if self._laptop:
            yield _LAPTOP_CARD

    def _of_processor(self, work: Work) -> Iterator[Doubt]:
        yield _PROCESSOR
        if work is Work.DECODE and self._situation.machine.ram.bandwidth.source is Source.ASSUMED:
            yield _ASSUMED_FIGURE
        if self._laptop:
            yield _LAPTOP_PROCESSOR

    def _of_plan(self, depth: float) -> Iterator[Doubt]:
        model, context = self._model, self._context
        if depth >= _DEEP_FROM:
            yield _DEEP
        if context.expert_cache:
            yield _EXPERT_CACHE
        if context.guesses:
            yield _HEAD
        if context.guesses and not model.guessing.steps and any(gpu.backend is Backend.ROCM for gpu in self._gpus):
            yield _HEAD_ON_ROCM
        if model.reported_head_reading(context, self._placement) > 1 and not model.guessing.reading_scale:
            yield _HEAD_SLOWS_READING


def _together(doubts: Iterable[Doubt], work: Work) -> Spread:
    """Independent errors seldom all go one way, so their logarithms add as squares."""
    spreads = (doubt.writing if work is Work.DECODE else doubt.reading for doubt in doubts)
    return Spread(*(math.exp(math.hypot(*map(math.log, side))) for side in zip(*spreads, strict=True)))
