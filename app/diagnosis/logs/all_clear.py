"""Judges a run that shows no fault. An all-clear needs both the model's placement and a fitting speed."""

from typing import TYPE_CHECKING

from elbowroom.app.common.units import GIB, bandwidth_text, size_text
from elbowroom.app.diagnosis.finding import Finding, warning
from elbowroom.app.diagnosis.logs.controls import Controls
from elbowroom.app.diagnosis.logs.fixes import NOTHING_TO_FIX
from elbowroom.app.diagnosis.logs.loading import LoadReport, measured_text
from elbowroom.app.diagnosis.logs.log import Hit, Log, evidence_of
from elbowroom.app.diagnosis.logs.programs import Frontend
from elbowroom.app.hardware.machine import Machine

if TYPE_CHECKING:
    from elbowroom.app.diagnosis.logs.expectation import Expectation

GAPS = ("placement_not_shown", "speed_not_shown", "speed_not_confirmed")
# These never split a model by themselves: they fail where it does not fit.
ALL_OR_NOTHING = (Frontend.VLLM, Frontend.TGI, Frontend.TENSORRT)
ALL_ON_GPU_IN_OLLAMA_PS = r"100% gpu(?<=b 100% gpu)\b"
_WHOLLY_ON_GPU = (r"\bgpu (?:kv cache size|blocks):", r"graph capturing finished")
# Where no speed can be predicted, these are quick enough to rule out a model that has spilled from its card.
_BEYOND_RAM = 150e9  # bytes of weights a second
_QUICK = 40  # tokens a second, for a model that is small or of unknown size
_SHARE_OF_RAM_SPEED = 0.4
_GIVE_THE_MACHINE = (
    "Tick “This log is from this computer” if it is, or in a terminal give Elbowroom the machine's file."
)
_HOW_TO_COMPARE = "You can also compare the speed with what other owners of this hardware report for the same file."


def shown_placement(
    log: Log, load: LoadReport, since: int, machine: Machine | None
) -> tuple[str, tuple[Hit, ...]] | None:
    """Return where the model is, with any lines for it that `load` lacks. This is for a model that is not split."""
    if load.on_cpu or (machine and not machine.gpus):
        return "It runs on the processor alone.", ()
    if load.layers and load.gpu_layers == load.layers:
        return f"All {load.layers} layers are on the GPU.", ()
    if load.bench:
        return "The table shows it on the GPU.", ()
    hit = log.last(ALL_ON_GPU_IN_OLLAMA_PS) or log.last(*_WHOLLY_ON_GPU, since=since)
    return ("All of it is on the GPU.", (hit,)) if hit else None


def placement_not_shown(load: LoadReport, success: Hit | None, controls: Controls) -> Finding:
    detail = "A model that is partly in system memory runs several times more slowly, and prints no error. "
    fix = f"{controls.show_placement}."
    if not load.decode and controls.program is Frontend.OLLAMA:  # The others print both in the same way.
        fix += f" {controls.show_speed}."
    summary = "This log does not show where the model is: on the GPU, in system memory, or in both."
    if load.gpu_weights:
        summary = "This log shows weights on the GPU, but not whether all of the model is there."
    evidence = evidence_of(*load.lines, success)
    return warning("placement_not_shown", summary, (detail + measured_text(load)).strip(), evidence, fix)


def judge_speed(
    load: LoadReport,
    where: str,
    evidence: tuple[str, ...],
    expected: "Expectation | None",
    machine: Machine | None,
    controls: Controls,
) -> list[Finding]:
    """Give the all-clear to a model that is known to be well placed, or say what is missing for one."""
    detail = f"{where} {measured_text(load)}".strip()
    if not load.decode:
        summary = "The model loaded, but this log does not show how fast it writes."
        detail += " A model can be placed well and still be slow, as when other programs take its memory."
        return [warning("speed_not_shown", summary, detail, evidence, f"{controls.show_speed}.")]
    if expected:
        detail += f" {expected.text(expected.writing)}"
    if expected and not expected.is_met_by(load.decode):
        from elbowroom.app.diagnosis.logs.expectation import usual_causes

        summary = "The model runs, but it may be slower than this GPU allows."
        return [warning("speed_not_confirmed", summary, detail, evidence, usual_causes(expected.gpu, controls))]
    if not expected and not _is_plainly_quick(load, load.decode, machine):
        summary = "The model runs, but this log does not show whether its speed suits the hardware."
        detail += " To judge that, Elbowroom needs the size of the weights and hardware that it has figures for."
        fix = _HOW_TO_COMPARE if machine else f"{_GIVE_THE_MACHINE} {_HOW_TO_COMPARE}"
        if not _weights(load):
            fix = f"{controls.output}."
        return [warning("speed_not_confirmed", summary, detail, evidence, fix)]
    found = [Finding("healthy", "Nothing in this log is wrong.", detail, evidence, NOTHING_TO_FIX)]
    if load.gpu_weights and load.gpu_weights > GIB and load.numbers.get("n_expert") == 0:
        pace = bandwidth_text(load.gpu_weights * load.decode)
        detail = f"Each token reads {size_text(load.gpu_weights)} of weights on the card, at about {pace}."
        fix = "If that is over half of the card's rated bandwidth, only a smaller model or quant writes faster."
        summary = "Writing is limited by your GPU's memory speed."
        found.append(Finding("decode_gpu_bandwidth", summary, detail, evidence, fix))
    return found


def _weights(load: LoadReport) -> int:
    return load.gpu_weights or load.file_size or (load.on_cpu and load.ram_weights) or 0


def _is_plainly_quick(load: LoadReport, decode: float, machine: Machine | None) -> bool:
    size = _weights(load)
    if size < GIB or load.has_experts:
        return decode >= _QUICK
    if load.on_cpu and machine:
        return size * decode >= _SHARE_OF_RAM_SPEED * machine.ram.bandwidth.value
    return size * decode >= _BEYOND_RAM
