"""Times one device on the generated models, the most needed first, until its time is up."""

import shutil
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import replace
from statistics import median

from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import GB, GIB, MIB
from elbowroom.app.engine.build import Engine
from elbowroom.app.hardware.machine import Gpu, Machine, Source
from elbowroom.app.hardware.measured_rates import REFERENCE_TYPE, MeasuredRates
from elbowroom.app.measuring.contest import OutOfTime
from elbowroom.app.measuring.rates.derive import SHORT_PROMPT, Derivation, Probe, Samples
from elbowroom.app.measuring.rates.models import MadeUpModel, NoiseFile
from elbowroom.app.measuring.rates.runs import (
    BATCH,
    GLANCE,
    Disturbed,
    EngineFailed,
    TimedEngine,
    timed_engine,
    undisturbed,
)
from elbowroom.app.planning.inputs.calibration import device_key
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.memory.budget import gpu_budget, ram_budget, usual_overhead
from elbowroom.app.planning.speed.rates import cpu_rates, gpu_rates

_NEEDED = (Probe.FEW_LAYERS, Probe.MANY_LAYERS, REFERENCE_TYPE)
# The common types come again later, since a computer's speed drifts even within a minute.
_ON_PROCESSOR = (
    *(*_NEEDED, Probe.RECURRENT, "Q6_K", "Q8_0", Probe.ATTENTION, "IQ4_XS", "Q5_K", "Q3_K", "Q4_0", "IQ3_S", "Q2_K"),
    *(REFERENCE_TYPE, "IQ3_XXS", "IQ2_S", "F16", "Q5_0", "MXFP4", "BF16", "Q6_K", "Q8_0", "IQ4_XS", "Q5_K", "Q4_0"),
    *("IQ2_XS", "IQ2_XXS", "IQ4_NL", "IQ1_M"),
)
_COPIES = (Probe.MAPPED_COPY, Probe.PINNED_COPY)
_ON_CARD = (*_NEEDED, *_COPIES, Probe.RECURRENT, "Q6_K", "Q8_0", "IQ4_XS", "Q3_K", "IQ3_S", "IQ2_S", "MXFP4")
_FIXED_MODELS: dict[str, MadeUpModel] = {
    Probe.FEW_LAYERS: MadeUpModel(2, 256, 256, 2),
    Probe.MANY_LAYERS: MadeUpModel(32, 256, 256, 2),
    Probe.RECURRENT: MadeUpModel(12, 1024, 256, 2, recurrent=True),
    Probe.ATTENTION: MadeUpModel(4, 256, 256, 16),
}
_LAYER_OF_3B, _LAYER_OF_8B = MadeUpModel(1, 3072, 8192, 24), MadeUpModel(1, 4096, 14336, 32)
# More cores come with more cache, and so does a faster card. Either also gets through a larger model as quickly.
_FOR_EACH_THREAD, _PROCESSOR_SIZES = 80 * MIB, (170 * MIB, 768 * MIB)
_SECONDS_OF_BANDWIDTH, _CARD_SIZES = 0.003, (256 * MIB, GIB)
_BUFFERS = 192 * MIB  # The cache and the scratch space of any of these models are smaller.
_SPARE_DISK = 512 * MIB

_ROUNDS = 3
_LONG_PROMPTS, _DEEP_PROMPT = (96, 128, 256, BATCH), 2 * BATCH
_PROMPT_SECONDS, _WRITING_SECONDS = 0.45, 0.15
_FEWEST_WRITTEN, _MOST_WRITTEN = 3, 64
_CARD_WARMING = 0.3  # seconds, in which an idle card raises its clocks
_SCATTER = 0.1  # The median distance from the median may be this share of it.
_TRIES, _PAUSE = 5, 1.0  # Other work often passes, as at the start of the app.
_BUSY_CARD = 0.5

# Cards of one name differ in bandwidth by up to a half. Tensor cores do up to 32 times the FP32 figure. The RAM's own
# reading is taken on 16 threads at most, and a server's caches may hold much of a model.
_OVER_BANDWIDTH, _OVER_FLOPS, _OVER_RAM = 1.5, 32, 3
_FASTEST_CARD, _FASTEST_LINK = 10_000 * GB, 70  # The link's is in billions of bytes a second.

_WHEN_IDLE = "Measure again when the computer is idle."
_ONCE_COMPILED = "A card's driver compiles its programs at the first run and keeps them, so measure again."


class NotMeasured(Exception):
    """The message completes "It was not kept, because ..."."""


class DeviceRun:
    """Measures a card, or the processor where `gpu` is None. `situation` must hold no measured rates."""

    def __init__(
        self, gpu: Gpu | None, situation: Situation, engine: Engine, file: NoiseFile, read: Callable[[], Machine]
    ) -> None:
        self._gpu, self._situation, self._engine, self._file, self._read = gpu, situation, engine, file, read
        self._samples: dict[str, Samples] = {}
        self.left_out: dict[str, str] = {}  # what was not measured, and why
        self.remedy = ""  # This says how a later run may be kept. It is empty where nothing passing is to blame.

    def measure(self, job: Job) -> MeasuredRates:
        """Raise NotMeasured unless all that is needed was measured. `job` raises OutOfTime when the time is up."""
        gpu, traits = self._gpu, self._engine.traits
        if gpu and (gpu.load or 0) > _BUSY_CARD:
            self.remedy = _WHEN_IDLE
            raise NotMeasured(f"other programs were keeping the card {gpu.load:.0%} busy")
        copies = gpu and not gpu.unified and not traits.blas
        waiting = deque(each for each in (_ON_CARD if gpu else _ON_PROCESSOR) if copies or each not in _COPIES)
        try:
            self._work_through(waiting, job)
        except OutOfTime:
            late = "it was too slow to measure in the time allowed"
            self.left_out = dict.fromkeys(waiting, late) | self.left_out
            self.remedy = self.remedy or (_ONCE_COMPILED if gpu else "")
        self.left_out = {name: why for name, why in self.left_out.items() if name not in self._samples}
        if missing := [name for name in _NEEDED if name not in self._samples]:
            raise NotMeasured(self.left_out[missing[0]])
        return MeasuredRates(
            device_key(gpu) if gpu else self._situation.machine.cpu.name,
            **Derivation(self._samples).figures(),
            threads=self._situation.threads,
            build="" if gpu else traits.cpu_build,
            engine=traits.digest,
            driver=gpu.driver if gpu else None,
            on_battery=bool(self._situation.machine.on_battery),
            taken=round(time.time()),
        )

    def _work_through(self, waiting: deque[str], job: Job) -> None:
        tries: Counter[str] = Counter()
        while waiting:
            name = waiting[0]
            try:
                if tries[name] or not self._samples:  # A busy computer is spared our own load.
                    with undisturbed(self._situation.threads):
                        job.sleep(GLANCE)
                self._keep(name, self._time(name, job))
            except Disturbed as disturbed:
                if name in self._samples:
                    waiting.popleft()
                    continue
                self.left_out[name], self.remedy = str(disturbed), _WHEN_IDLE
                tries[name] += 1
                if tries[name] == _TRIES:  # Part of a measurement must not replace a whole one.
                    raise NotMeasured(str(disturbed)) from None
                job.sleep(_PAUSE * (tries[name] - 1))
                continue
            except (EngineFailed, NotMeasured) as failure:
                self.left_out[name] = str(failure)
                if name in _NEEDED and name not in self._samples:
                    return
            waiting.popleft()

    def _time(self, name: str, job: Job) -> Samples:
        model, gpu, situation = self._model(name), self._gpu, self._situation
        self._file.hold(model.keys, model.tensors, job)
        usual = gpu_rates(gpu, model.shape, situation) if gpu else cpu_rates(model.shape, situation)
        program = self._engine.server_program if gpu else self._engine.server_program.without_gpus()
        flags, threads = self._flags(name, model), situation.threads
        with timed_engine(program, self._file.path, flags, threads, job) as engine, undisturbed(threads, engine):
            if name is Probe.FEW_LAYERS and len(scores := set(engine.scores())) == 1 and None not in scores:
                raise NotMeasured("it gave empty results, so the work cannot have been done")
            samples = Samples(model, usual, *self._warm_up(name, engine))
            for _ in range(_ROUNDS):
                _take_round(name, engine, samples)
        if not isinstance(name, Probe) or name in _COPIES:
            for times in filter(None, (samples.token, samples.long)):
                if median(abs(each - median(times)) for each in times) > _SCATTER * median(times):
                    self._check_possible(name, samples)  # Work that is skipped takes no steady time.
                    raise Disturbed("its speed kept changing, as it does while other programs are at work")
        return samples

    def _warm_up(self, name: str, engine: TimedEngine) -> tuple[int, int]:
        """Run what is to be timed, since a first run compiles and pages in. Return the tokens to read and write."""
        earlier = self._samples.get(REFERENCE_TYPE if name in _COPIES else name)
        pace = engine.time(SHORT_PROMPT, 0 if name in _COPIES else 2)
        if self._gpu and not earlier:
            pace = engine.time(SHORT_PROMPT, 2)
        if earlier:
            prompt, written = earlier.long_prompt, earlier.written
        else:
            affordable = [each for each in _LONG_PROMPTS if each / SHORT_PROMPT * pace.prompt <= _PROMPT_SECONDS]
            prompt = _DEEP_PROMPT if name is Probe.ATTENTION else max(affordable, default=_LONG_PROMPTS[0])
            written = min(max(int(_WRITING_SECONDS / max(pace.token, 1e-6)), _FEWEST_WRITTEN), _MOST_WRITTEN)
        if self._gpu and name not in (Probe.FEW_LAYERS, Probe.MANY_LAYERS):
            engine.time(prompt)
            warm = time.monotonic() + _CARD_WARMING
            while time.monotonic() < warm:
                engine.time(prompt)
        return prompt, written

    def _keep(self, name: str, samples: Samples) -> None:
        self._check_possible(name, samples)
        if (earlier := self._samples.get(name)) and earlier.model == samples.model:
            samples.short += earlier.short
            samples.long += earlier.long
            samples.token += earlier.token
        self._samples[name] = samples

    def _check_possible(self, name: str, samples: Samples) -> None:
        if name in _COPIES:
            copying = Derivation(self._samples | {name: samples}).copying(Probe(name))
            if copying and copying > _FASTEST_LINK:
                raise NotMeasured("it came out faster than any PCIe link")
        if isinstance(name, Probe):
            return
        gpu, shape, derivation = self._gpu, samples.model.shape, Derivation(self._samples)
        if gpu and gpu.bandwidth.source is not Source.ASSUMED:
            fastest, limit = _OVER_BANDWIDTH * gpu.bandwidth.value, f"its {gpu.bandwidth.value / GB:.0f} GB/s allow"
        elif gpu and not gpu.unified:
            fastest, limit = _FASTEST_CARD, "any card can"
        else:
            fastest, limit = _OVER_RAM * self._situation.machine.ram.bandwidth.value, "the RAM allows"
        if derivation.writing(samples) * shape.active_parameters < shape.size / fastest:
            raise NotMeasured(f"it wrote faster than {limit}, so the work cannot have been done")
        known = gpu and gpu.flops.source is not Source.ASSUMED
        if gpu and known and derivation.reading(samples)[0] < 2 / (_OVER_FLOPS * gpu.flops.value):
            raise NotMeasured("it read faster than its data sheet allows, so the work cannot have been done")

    def _model(self, name: str) -> MadeUpModel:
        """Choose a model that is larger than the caches, and fits in the memory that is free at this moment."""
        free_bytes, short_of = self._free_bytes()
        if name in _FIXED_MODELS:
            model = _FIXED_MODELS[name]
        elif name in _COPIES:
            model = self._samples[REFERENCE_TYPE].model
        else:
            if self._gpu:
                wanted, (least, most) = _SECONDS_OF_BANDWIDTH * self._gpu.bandwidth.value, _CARD_SIZES
            else:
                wanted, (least, most) = _FOR_EACH_THREAD * self._situation.threads, _PROCESSOR_SIZES
            wanted = min(max(wanted, least), most)
            layer = _LAYER_OF_8B if self._gpu and free_bytes >= 2 * least else _LAYER_OF_3B
            size = replace(layer, type=name).shape.size
            layers = min(round(wanted / max(size, layer.shape.size)), free_bytes // size)
            model = replace(layer, type=name, layers=max(layers, 2))
        if model.shape.size > free_bytes:
            self.remedy = f"Free some {short_of}, and measure again."
            raise NotMeasured(f"too little {short_of} was free")
        return model

    def _free_bytes(self) -> tuple[int, str]:
        """Return the most that a model's weights may take, and the memory that sets this limit."""
        now = self._read()
        if bool(now.on_battery) != bool(self._situation.machine.on_battery):
            raise Disturbed("the computer was plugged in or unplugged")
        on_disk = self._file.path.stat().st_size if self._file.path.exists() else 0
        limits = {
            "RAM": (ram_budget(now.ram) - _BUFFERS) // 2,  # The file is mapped, and its weights are copied.
            "disk space": max(shutil.disk_usage(self._file.path.parent).free - _SPARE_DISK, 0) + on_disk,
        }
        if self._gpu:
            card = next((each for each in now.gpus if each.device == self._gpu.device), replace(self._gpu, free=0))
            limits["VRAM"] = gpu_budget(card, self._situation.goal, unsure=False) - usual_overhead(card) - _BUFFERS
        return min((size, memory) for memory, size in limits.items())

    def _flags(self, name: str, model: MadeUpModel) -> list[str]:
        if not self._gpu:
            return ["--device", "none", "-ngl", "0"]
        flags = ["--device", str(self._gpu.device), "-ngl", "999"]
        if name in _COPIES:  # Only a prompt's last token goes through the last layer's matrices, so those stay.
            layers = "|".join(map(str, range(model.layers - 1)))
            flags += ["-ot", rf"blk\.({layers})\.ffn_(gate|up|down)\.=CPU"]
        if name is Probe.PINNED_COPY:
            flags += ["--load-mode", "none"] if self._engine.traits.has("--load-mode") else ["--no-mmap"]
        return flags


def _take_round(name: str, engine: TimedEngine, samples: Samples) -> None:
    if name not in _COPIES:
        short = engine.time(SHORT_PROMPT, samples.written)
        samples.short.append(short.prompt)
        samples.token.append(short.token)
    if name not in (Probe.FEW_LAYERS, Probe.MANY_LAYERS):
        long = engine.time(samples.long_prompt, _FEWEST_WRITTEN if name is Probe.ATTENTION else 0)
        samples.long.append(long.prompt)
        samples.deep_token.append(long.token)
