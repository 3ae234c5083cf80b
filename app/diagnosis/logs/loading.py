"""Reads the figures that llama.cpp, or a program built on it, prints as it loads and runs a model.

These include the tables of llama-bench.
"""

import re
from dataclasses import dataclass, replace

from elbowroom.app.common.units import GIB, rate_text
from elbowroom.app.diagnosis.logs.log import NUMBER, SIZE, Hit, Log

_ROW = (
    rf"\| ?([^|\n]{{1,80}}?) ?\| ?{SIZE} ?\| ?{NUMBER} ([bm]) ?\|(.{{0,300}}?)"
    rf"\| ?(pp|tg) ?(\d{{1,7}})(?: @ d(\d{{1,7}}))? ?\| ?{NUMBER}"
)
_HEADER = r"\| ?params ?\|(.{0,300}?)\| ?test ?\|"
_USUAL_COLUMNS = "backend|ngl"

_LAYERS = r"offloaded (\d{1,4})/(\d{1,4}) layers"
_OLLAMA_LAYERS = r"layers\.model=(\d{1,4}) layers\.offload=(\d{1,4})"
_LAYERS_SENT = (
    r"offloading (\d{1,4}) (?:repeating )?layers to gpu",
    r"msg=\"offload to gpu\" (?:reallayers|layers\.real)=(\d{1,4})",
)
_OLLAMA_NEEDS = (
    rf"required\.full=\W?{SIZE}\W? memory\.required\.partial=\W?{SIZE}",
    rf" required=\W?{SIZE}\W? used=\W?{SIZE}",
)
_WEIGHTS = (
    rf"load_tensors: (\S+) (?:model )?buffer size = {SIZE}",
    rf"model weights\W (?:device|buffer)=(\w+) size=\W?{SIZE}",
)
_CACHES = (rf": (\w+) kv buffer size = {SIZE}", rf"kv cache\W device=(\w+) size=\W?{SIZE}")
# These count every layer as offloaded, so only the sizes of the buffers can outweigh them.
_EXPERTS_IN_RAM = (
    r"_exps\.weight .{0,40}buffer type overridd?en to (?:cpu|\w+_host)",
    r"\( ?[1-9]\d* overflowing\)",
    r"tensor overrides to cpu are used",
)
# This warning is often all that the default log of a current llama.cpp says of where a layer is.
LAYER_ON_CPU = r"layer (\d{1,4}) is assigned to device cpu but .{1,80} is assigned to device (?!cpu|none|blas)"
_LAYER_PLACED = r"load_tensors: layer (\d{1,4}) assigned to device (\w+)"
_QUANT_IN_NAME = r"(?:loading model|loaded meta data) .{0,300}[-._](i?q\d_[\w]{1,5}|b?f16)(?:-\d+-of-\d+)?\.gguf"
_OLD_WEIGHTS = {
    "cpu": (rf"(?:mem required|system memory used) = {SIZE}",),
    "gpu": (rf"(?:load_tensors|load_internal):(?: \[\w+\])?(?: total)? vram used ?[:=] {SIZE}",),
}
_PLAN_TO_START = 3000  # characters
_IN_RAM = re.compile(r"cpu|_host|blas|amx")
_LEAST_EXPERTS_IN_RAM = 2.5 * GIB  # This is more than embeddings alone would take.


@dataclass(frozen=True)
class BenchRow:
    hit: Hit
    model: str
    size: int
    parameters: float
    settings: dict[str, str]  # The keys are the names of llama-bench's columns.
    writes: bool
    tokens: int
    depth: int
    speed: float

    @property
    def gpu_layers(self) -> int | None:
        """Return the number of layers that was asked for. None means all of them, or that it is not known."""
        layers = self.settings.get("ngl", "")
        return int(layers) if re.fullmatch(r"\d{1,4}", layers) else None

    @property
    def experts_in_ram(self) -> bool:
        return self.settings.get("n_cpu_moe", "0") != "0" or "cpu" in self.settings.get("ot", "")

    @property
    def on_cpu(self) -> bool:
        return set(self.settings.get("backend", "?").split(",")) <= {"cpu", "blas"}


def best_row(log: Log, writes: bool) -> BenchRow | None:
    """Return llama-bench's fastest row for the last model.

    People try several settings, and the best shows what the hardware can do.
    """
    if not log.find(r"\| ?(?:pp|tg) ?\d.{0,40}(?:±|\+/-|\|)") or not (hits := log.find(_ROW)):
        return None
    header = log.last(_HEADER)
    names = [name.strip() for name in (header.groups[0] if header else _USUAL_COLUMNS).split("|")]
    rows = [_row(hit, names) for hit in hits if hit.groups[:2] == hits[-1].groups[:2]]
    return max((row for row in rows if row.writes == writes and row.speed), key=lambda row: row.speed, default=None)


def _row(hit: Hit, names: list[str]) -> BenchRow:
    model, _, _, _, scale, cells, test, tokens, depth, _ = hit.groups
    settings = dict(zip(names, map(str.strip, cells.split("|")), strict=False))
    parameters = hit.number(3) * (1e9 if scale == "b" else 1e6)
    return BenchRow(
        hit, model, hit.size(1), parameters, settings, test == "tg", int(tokens), int(depth or 0), hit.number(9)
    )


@dataclass(frozen=True)
class LoadReport:
    """Holds what the log says about the last model that it loaded. Sizes are bytes."""

    gpu_layers: int | None
    layers: int | None
    ram_weights: int | None
    gpu_weights: int | None
    output_on_gpu: bool
    split: bool  # where the layers are not counted, other lines show that only some are on the GPU
    file_size: int | None
    bits: float | None  # bits per weight
    quant: str | None
    numbers: dict[str, int]  # such as n_embd
    prefill: float | None  # tokens a second
    decode: float | None
    placement_lines: tuple[Hit, ...]
    lines: tuple[Hit, ...]  # These are the placement's lines and the timings.
    bench: BenchRow | None = None  # llama-bench's best, with the tokens of its prompt

    @property
    def has_experts(self) -> bool:
        return self.numbers.get("n_expert", 0) > 1

    @property
    def on_cpu(self) -> bool:
        return self.gpu_weights == 0 or self.gpu_layers == 0 or bool(self.bench and self.bench.on_cpu)

    @property
    def is_partial(self) -> bool:
        if self.split or (self.gpu_layers and self.layers and self.gpu_layers < self.layers):
            return True
        in_ram, on_gpu = self.ram_weights or 0, self.gpu_weights or 0
        # With every layer on the GPU, the experts may still be in RAM.
        return bool(on_gpu) and in_ram > _LEAST_EXPERTS_IN_RAM and in_ram > on_gpu * (0.25 if self.has_experts else 1)

    @property
    def embeddings(self) -> int:
        """Return the embeddings' size, or 0 where the log does not tell.

        They stay in RAM, and a token reads only one row.
        """
        if self.bits and {"n_vocab", "n_embd"} <= self.numbers.keys():
            return int(self.numbers["n_vocab"] * self.numbers["n_embd"] * self.bits / 8)
        if not (self.gpu_layers and self.layers and self.gpu_weights and self.ram_weights) or self.output_on_gpu:
            return 0
        # What the layers leave over is the embeddings and the output, which are alike in size.
        rest = self.ram_weights - self.gpu_weights / self.gpu_layers * (self.layers - 1 - self.gpu_layers)
        return int(rest / 2) if 0 < rest < 0.3 * self.ram_weights else 0

    @property
    def ram_read(self) -> int | None:
        """Return the bytes that each token reads from RAM.

        That is None for a mixture of experts, since the log does not say how much of it is read.
        """
        if not self.ram_weights or self.has_experts or (self.gpu_layers == self.layers and self.is_partial):
            return None
        return self.ram_weights - self.embeddings if self.ram_weights > self.embeddings else None


def read_load(log: Log, since: int) -> LoadReport:
    load = _from_lines(log, since)
    writing, reading = best_row(log, writes=True), best_row(log, writes=False)
    if load.decode or not (row := writing or reading):
        return load
    return replace(
        load,
        file_size=row.size,
        bits=8 * row.size / row.parameters if row.parameters and row.size else None,
        prefill=reading.speed if reading else None,
        decode=writing.speed if writing else None,
        lines=(*load.lines, *(each.hit for each in (reading, writing) if each)),
        bench=replace(row, tokens=reading.tokens if reading else 0),
    )


def _from_lines(log: Log, since: int) -> LoadReport:
    names = r": (n_(?:vocab|embd|layer|head|head_kv|ff|expert|expert_used|ctx|ctx_train)) = (\d{1,9})\b"
    numbers = {hit.groups[0]: int(hit.groups[1]) for hit in log.find(names, since=since)}
    if "n_ctx" not in numbers and (
        slot := log.last(r"initializing, n_slots = \d+, n_ctx_slot = (\d{1,9})", since=since)
    ):
        numbers["n_ctx"] = int(slot.groups[0])
    gpu_layers, layers, counted = _layers(log, since, numbers.get("n_layer"))
    split = None if layers or gpu_layers == 0 else _split(log, since)
    # A dry run with empty buffers comes first, so the last figure for each device counts.
    buffers = {hit.groups[0]: hit for hit in log.find(*_WEIGHTS, since=since) if hit.size(1)}
    sizes = {device: hit.size(1) for device, hit in buffers.items()}
    if not buffers:
        buffers = {device: hit for device, signs in _OLD_WEIGHTS.items() if (hit := log.last(*signs, since=since))}
        sizes = {device: hit.size() for device, hit in buffers.items()}
    split = split or (None if sizes else log.last(*_EXPERTS_IN_RAM, since=since))
    on_gpu = sum(size for device, size in sizes.items() if not _IN_RAM.search(device))
    in_ram = sum(sizes.values()) - on_gpu
    file = log.last(rf"(?:file|model) size = {SIZE} \({NUMBER} bpw", since=since)
    if file and file.size() > on_gpu:  # a mapped buffer also spans the tensors that went to the GPU
        in_ram = min(in_ram, file.size() - on_gpu)
    quant = log.last(r"(?:file type|model ftype) = (?:mostly |all )?(\w*\d\w*(?: - [sml])?)", since=since)
    quant = quant or log.last(_QUANT_IN_NAME, since=since)
    prefill, decode = _timings(log, since)
    placement_lines = tuple(filter(None, (counted, split, *buffers.values())))
    return LoadReport(
        gpu_layers,
        layers,
        in_ram if sizes else None,
        on_gpu if sizes else None,
        bool(log.last(r"offloading (?:output layer|non-repeating layers) to gpu", since=since)),
        bool(split),
        file.size() if file else None,
        file.number(2) or None if file else None,
        quant.groups[0].upper().replace(" - ", "_") if quant else None,
        numbers,
        prefill.number() if prefill else None,
        decode.number() if decode else None,
        placement_lines,
        (*placement_lines, *filter(None, (prefill, decode))),
    )


def _layers(log: Log, since: int, blocks: int | None) -> tuple[int | None, int | None, Hit | None]:
    """Return the number of layers on the GPU, the number of all layers, and the line that shows them."""
    if hit := log.last(_LAYERS, since=since):
        return int(hit.groups[0]), int(hit.groups[1]), hit
    # Ollama gives its plan just before the run starts, and a number that the user asked for overrides it.
    if hit := log.last(_OLLAMA_LAYERS, since=max(since - _PLAN_TO_START, 0)):
        asked = re.search(r"layers\.requested=(\d{1,4}) ", hit.before)
        layers, planned = map(int, hit.groups)
        return min(int(asked[1]), layers) if asked and planned else planned, layers, hit
    if hit := log.last(*_LAYERS_SENT, since=since):
        sent = int(hit.groups[0])
        if not sent or blocks:
            return min(sent, blocks or 0), blocks, hit
    return None, None, None


def _split(log: Log, since: int) -> Hit | None:
    """Return a line which shows that only some layers are on the GPU.

    A split KV cache counts, since each layer's part of it is kept where the layer is.
    """
    if (needs := log.last(*_OLLAMA_NEEDS, since=since)) and 0 < needs.size(2) < needs.size():
        return needs
    if warned := log.last(LAYER_ON_CPU, since=since):
        return warned
    placed = {hit.groups[0]: hit for hit in log.find(_LAYER_PLACED, since=since)}.values()
    if 0 < len(on_cpu := [hit for hit in placed if hit.groups[1] == "cpu"]) < len(placed):
        return on_cpu[0]
    caches = [hit for hit in log.find(*_CACHES, since=since) if hit.size(1)]
    in_ram = [hit for hit in caches if _IN_RAM.search(hit.groups[0])]
    return in_ram[-1] if 0 < len(in_ram) < len(caches) else None


def _timings(log: Log, since: int) -> tuple[Hit | None, Hit | None]:
    """Return the latest timings of reading and of writing. A timing of a single token means nothing, and is skipped."""
    both = log.find(
        rf"eval time = \S+ ms / (?![01] )\d+ \w+ \( ?\S+ ms per token, {NUMBER} tokens per second",
        rf"eval rate: {NUMBER} tokens/s",
    )
    reading = [hit for hit in both if hit.before.endswith("prompt ")]
    writing = [hit for hit in both if not hit.before.endswith("prompt ")]
    reading += log.find(rf"process: ?\S+ \((?:\S+ = )?{NUMBER}t/s")
    writing += log.find(rf"generate: ?\S+ \((?:\S+ = )?{NUMBER}t/s", rf", tg = {NUMBER} t/s")
    writing += log.find(rf"\| generation: {NUMBER} t/s")

    def latest(hits: list[Hit]) -> Hit | None:
        return max((hit for hit in hits if hit.place >= since and hit.number()), key=lambda h: h.place, default=None)

    return latest(reading), latest(writing)


def measured_text(load: LoadReport) -> str:
    speeds = [
        f"{what} at {rate_text(speed)} tokens/s"
        for what, speed in (("read the prompt", load.prefill), ("wrote", load.decode))
        if speed
    ]
    return f"It {' and '.join(speeds)} (measured)." if speeds else ""
