"""Explains why a model that runs is as fast as it is, from the log's own figures."""

from collections.abc import Iterator
from functools import partial

from elbowroom.app.common.units import GIB, MIB, bandwidth_text, count_text, rate_text, size_text
from elbowroom.app.diagnosis.finding import Finding, warning
from elbowroom.app.diagnosis.logs.controls import Controls
from elbowroom.app.diagnosis.logs.loading import LAYER_ON_CPU, LoadReport, measured_text
from elbowroom.app.diagnosis.logs.log import Hit, Log, evidence_of
from elbowroom.app.diagnosis.logs.programs import Frontend, System
from elbowroom.app.diagnosis.logs.verdict import RankedMatches
from elbowroom.app.hardware.machine import Machine

_Q4_K_M_BITS = 4.9
_Q8_0_BITS = 8.5
_LONG_CONTEXT = 16384  # tokens
_FASTEST_DISK = 3e9  # Any RAM delivers more bytes a second than this.
_ON_A_GPU = r"(?:cuda|vulkan|rocm|sycl|metal|mtl|opencl|musa|cann)\d*(?:_mapped)?"
_GPU_WANTED = (
    r"ggml_(?:cuda_init|vulkan|sycl_init):",
    r"loaded (?:cuda|vulkan|rocm|sycl) backend",
    r"library=(?:cuda|rocm|vulkan)",
    r"nvidia-smi \d",
    r"-ngl [1-9]",
    r"gpu.layers[ =]+-?[1-9]",
)
_PROJECTED = r"projected to use (\d{1,7}) mib of device memory vs\. (\d{1,7}) mib of free"
_MISSED = r"cannot (?:meet|fulfill) (?:free memory targets?|margin) o[fn]"
_MARGIN_OF_CARD = r"- (\w+) \(.{1,100}: \d+ total, \d+ used"
_MARGIN_STEP, _LEAST_MARGIN = 128, 256  # MiB
_TENSOR_PROBE_FAILED = r"tensor api is not supported in this environment"
_not_used = partial(warning, "gpu_not_used", "The GPU is not used.")


def unused_gpu(
    log: Log, load: LoadReport, verdict: RankedMatches, machine: Machine | None, controls: Controls
) -> Finding | None:
    """Report an unused GPU where no line says so, but the placement shows it."""
    since, evidence = verdict.start, evidence_of(*load.lines)
    if load.gpu_layers == 0:
        fix = f"Raise {controls.layers}. If that changes nothing: {controls.gpu_build}."
        detail = f"None of the {load.layers} layers is on it." if load.layers else "No layer is on it."
        return _not_used(detail, evidence, fix)
    if load.gpu_weights or log.last(rf"{_ON_A_GPU} (?:kv |compute )buffer size", r"to device (?!cpu)", since=since):
        return None
    on_cpu = log.last(r"cpu (?:kv|compute) buffer size", r"assigned to device cpu", since=since)
    if runner := log.last(r"starting llama server.{0,200}runners[/\\]cpu", since=since):
        return _not_used("Ollama started its runner for the processor.", evidence_of(runner), f"{controls.gpu_build}.")
    if load.gpu_layers:
        if load.ram_weights and (on_cpu or verdict.success or load.ram_weights > 2 * GIB):
            detail = "The log says that layers were offloaded, but every buffer is in system memory."
            return _not_used(detail, evidence, f"{controls.gpu_build}.")
        return None
    # Every GPU build of that age had BLAS = 1.
    bare_build = log.last(r"\| blas = 0 \|", since=since)
    # A small model that ran well, with no sign that the computer has a GPU, is no fault.
    is_large = (load.ram_weights or 0) > 2 * GIB
    suspect = is_large or (machine and machine.gpus) or log.find(*_GPU_WANTED) or not verdict.success
    if bare_build or (suspect and (on_cpu or load.ram_weights)):
        fix = f"{controls.gpu_build}. Then raise {controls.layers}."
        return _not_used("The whole model runs on the processor.", evidence_of(bare_build or on_cpu) + evidence, fix)
    return None


def _where(log: Log, load: LoadReport) -> str:
    if load.gpu_layers and load.layers and load.gpu_layers < load.layers:
        return f"Only {load.gpu_layers} of {load.layers} layers {'is' if load.gpu_layers == 1 else 'are'} on the card."
    if load.ram_weights:
        return f"{size_text(load.ram_weights)} of the weights stay in RAM."
    if (warned := log.last(LAYER_ON_CPU)) in load.placement_lines and warned:
        return f"Layer {warned.groups[0]} is on the processor, and the log does not say how many others are."
    return "Only a part of the model is on the card."


def partial_offload(log: Log, load: LoadReport, controls: Controls) -> Finding:
    where = _where(log, load)
    reads = ""
    if load.ram_read:
        pace = f", at about {bandwidth_text(load.ram_read * load.decode)}" if load.decode else ""
        reads = f"Each token reads {size_text(load.ram_read)} of weights from RAM{pace}. "
    detail = (
        f"{reads}{where} Reading the prompt uses the GPU because one trip of the weights serves hundreds of tokens; "
        f"writing needs one trip per token. {measured_text(load)}"
    )
    fix = f"{_smaller_quant(load)} If the card has room left, raise {controls.layers}."
    if (context := load.numbers.get("n_ctx", 0)) >= _LONG_CONTEXT:
        shorter = f"The context of {context:,} tokens takes room from the layers: lower {controls.context} if you can."
        fix = f"{shorter} {fix}"
    # A card reads about ten times as fast as RAM, so a smaller share than this is not the larger cost.
    is_the_limit = not load.gpu_weights or (load.ram_read or load.ram_weights or 0) > load.gpu_weights / 10
    summary = "A small part of the model is in system memory, which slows writing."
    if not load.layers and not load.ram_weights:
        summary = "Part of the model is in system memory, which slows writing."
        fix += f" {controls.show_placement}. That shows how much is there."
    elif is_the_limit:
        summary = "Writing is limited by your system memory, not your GPU."
    return warning("decode_ram_bandwidth", summary, detail.strip(), evidence_of(*load.lines), fix)


def _smaller_quant(load: LoadReport) -> str:
    """Predict what Q4_K_M would gain, assuming that as many bytes of it stay on the card as are there now."""
    bits = load.bits or (_Q8_0_BITS if load.quant in (None, "Q8_0") else 0)
    if bits < 6 or not load.decode or not load.ram_read:
        return "A smaller model or quant, or a shorter context, puts more of it on the card."
    on_gpu = load.gpu_weights or 0
    in_ram = (load.ram_read + on_gpu) * _Q4_K_M_BITS / bits - on_gpu
    assumed = "" if load.bits or load.quant else " This assumes Q8_0, as the log does not name the quant."
    if in_ram < on_gpu / 4:
        return f"The same model at Q4_K_M would fit on the card, or nearly.{assumed}"
    speed = rate_text(load.decode * load.ram_read / in_ram)
    return f"The same model at Q4_K_M would write about {speed} tokens/s (predicted).{assumed}"


def fit_margin(log: Log, load: LoadReport, since: int, controls: Controls) -> Finding | None:
    """Report a model that would fit whole, and was split only to keep the margin that llama.cpp's --fit leaves free."""
    if not (projected := log.last(_PROJECTED, since=since)) or not (missed := log.last(_MISSED, since=projected.place)):
        return None
    if log.last(r"already set by user", since=projected.place):  # The user's own placement was kept.
        return None
    shortened = log.last(r"context size reduced from \d+ to \d+ -> need (\d{1,7}) mib less", since=projected.place)
    needed, free = int(projected.groups[0]) - (int(shortened.groups[0]) if shortened else 0), int(projected.groups[1])
    if not 0 < needed <= free:
        return None
    slots = log.last(r"\bn_(?:parallel|slots|seq_max) = (\d{1,4})\b", since=since)
    cards = max(len({hit.groups[0] for hit in log.find(_MARGIN_OF_CARD, since=since)}), 1)
    steps = []
    if slots and int(slots.groups[0]) > 1:
        steps.append(f"{controls.one_slot}, which frees any memory that the other slots hold.")
    if (margin := (free - needed) // cards // _MARGIN_STEP * _MARGIN_STEP) >= _LEAST_MARGIN:
        force = f"set {controls.layers} to {load.layers or 'its highest value'}"
        if controls.program is Frontend.LLAMA_CPP:
            force = f"lower the margin with `--fit-target {margin}`"
        steps.append(f"If nothing else needs the card, {force}.")
    steps.append(f"You can also lower {controls.context}, or close programs that use the GPU.")
    detail = (
        f"It needs {size_text(needed * MIB)} and {size_text(free * MIB)} is free, but the program keeps a margin "
        f"spare. {_where(log, load)} {measured_text(load)}"
    )
    summary = "The whole model fits on the card, but a part was left in system memory to keep a margin free."
    evidence = evidence_of(projected, missed, shortened, *load.lines)
    return warning("decode_ram_bandwidth", summary, detail.strip(), evidence, " ".join(steps))


def tensor_api_off(log: Log, controls: Controls) -> Finding | None:
    """Report an M5 or later whose accelerators stand idle: https://github.com/ggml-org/llama.cpp/pull/27461"""
    state = log.last(r"has tensor = (true|false)", _TENSOR_PROBE_FAILED, r"disabling the tensor api")
    if not state or state.groups == ("true",):
        return None
    chip = log.last(r"\bapple m(\d{1,2})\b")
    # Where no chip is named, the probe tells, as it runs only on those that gain from the API.
    if not (int(chip.groups[0]) >= 5 if chip else log.last(r"mtlgpufamilyapple1\d", _TENSOR_PROBE_FAILED)):
        return None
    summary = "Metal's tensor API is off, so this Mac reads prompts 2 to 3 times more slowly than it could."
    detail = "From the M5 on, that API drives the GPU's Neural Accelerators. The speed of writing is not affected."
    fix = f"{controls.update}. If it stays off, update macOS, and check that `GGML_METAL_TENSOR_DISABLE` is not set."
    return warning("tensor_api_off", summary, detail, evidence_of(chip, log.last(_TENSOR_PROBE_FAILED), state), fix)


def slowdowns(log: Log, load: LoadReport, since: int, machine: Machine | None, controls: Controls) -> Iterator[Finding]:
    """Report what slows a run down, apart from where its layers are."""
    if hit := log.last(r"forcing full prompt re-processing", since=since):
        detail = "The start of the prompt changed, and this model's cache cannot be rewound to that point."
        fix = f"{controls.keep_checkpoints}."
        yield warning("context_reread", "The whole conversation is read again.", detail, evidence_of(hit), fix)
    if load.gpu_layers and not load.is_partial and load.gpu_weights != 0:
        return  # the rest is about work on the processor
    if controls.system is not System.MACOS and (hit := _without_avx2(log, since)):
        detail = "Work on the processor is several times slower without it."
        fix = f"If the processor has AVX2, use an official build. {controls.update}."
        yield warning("no_avx2", "This build does not use AVX2.", detail, evidence_of(hit), fix)
    if hit := log.last(r"n_threads = (\d{1,4})(?: \(n_threads_batch = \d+\))? / (\d{1,4})", since=since):
        threads, logical = map(int, hit.groups)
        if threads > (most := machine.cpu.cores if machine else logical):
            detail = f"{threads} threads share {count_text(most, 'core')}, and each waits for the slowest."
            fix = f"Set {controls.threads} to the number of physical cores."
            yield warning("too_many_threads", "There are more threads than cores.", detail, evidence_of(hit), fix)
    blas = log.last(r"loaded blas backend", r"\bblas (?:model |compute )?buffer size")
    if blas and load.is_partial and controls.system is not System.MACOS:
        detail = "With BLAS built in, llama.cpp does that work on the processor for the layers in RAM."
        fix = "Use an official build, which has no BLAS."
        summary = "This build keeps reading the prompt off the GPU."
        yield warning("blas_prefill", summary, detail, evidence_of(blas), fix)
    too_large = machine and (load.ram_read or 0) > machine.ram.total
    crawls = load.decode and (load.ram_read or 0) > 4 * GIB and (load.ram_read or 0) * load.decode < _FASTEST_DISK
    if too_large or crawls:
        why = "They are larger than this machine's RAM." if too_large else "They arrive more slowly than from any RAM."
        fix = "Close other programs, or choose a model or quant that fits in RAM."
        summary = "The weights are probably read from disk again and again."
        yield warning("weights_paging", summary, why, evidence_of(*load.lines), fix)


def _without_avx2(log: Log, since: int) -> Hit | None:
    """Return the line which shows a build without AVX2.

    Old builds list every feature with 0 or 1, and new ones only those that they use.
    """
    features = log.last(r"\b(?:sse3|avx) = 1 \|", since=since)
    complete = features and ("avx2 = 0" in features.line.lower() or "llamafile" in features.line.lower())
    return features if features and complete and "avx2 = 1" not in features.line.lower() else None
