"""Finds the cause and the findings of a log that shows no failure."""

from elbowroom.app.common.units import GIB
from elbowroom.app.diagnosis.finding import Cause, Finding, warning
from elbowroom.app.diagnosis.logs import all_clear, performance
from elbowroom.app.diagnosis.logs.cancellation import client_gave_up
from elbowroom.app.diagnosis.logs.cards import cards_left_out, read_cards, wrong_device
from elbowroom.app.diagnosis.logs.command import placement_asked, placement_of, read_command
from elbowroom.app.diagnosis.logs.controls import Controls
from elbowroom.app.diagnosis.logs.loading import LoadReport
from elbowroom.app.diagnosis.logs.log import Log, evidence_of
from elbowroom.app.diagnosis.logs.verdict import RankedMatches
from elbowroom.app.hardware.machine import Machine

Found = tuple[Cause, Finding]
_MISPLACED = (Cause.GPU_NOT_USED, Cause.PARTIAL_OFFLOAD)


def judge_run(
    log: Log, load: LoadReport, verdict: RankedMatches, stated: list[Found], machine: Machine | None, controls: Controls
) -> list[Found]:
    """Return a run's findings, with the cause first. `stated` holds what single lines of the log say outright."""
    found, cards = list(stated), read_cards(log, verdict.start)
    has_none = machine and not machine.gpus
    if not has_none and (unused := performance.unused_gpu(log, load, verdict, machine, controls)):
        found.append((Cause.GPU_NOT_USED, unused))
    elif all(cause is not Cause.GPU_NOT_USED for cause, _ in found):
        if wrong := wrong_device(log, cards, machine, controls):
            found.append(wrong)
        if load.is_partial:
            margin = performance.fit_margin(log, load, verdict.previous_end, controls)
            found.append((Cause.PARTIAL_OFFLOAD, margin or performance.partial_offload(log, load, controls)))
    is_placed = (
        load.gpu_layers is not None or load.ram_weights is not None or log.last(all_clear.ALL_ON_GPU_IN_OLLAMA_PS)
    )
    if not (is_placed or has_none or _misplaced(found)) and (asked := _asked(log, load, controls)):
        found.append(asked)
    if tensor_api := performance.tensor_api_off(log, controls):
        found.append((Cause.DRIVER_PROBLEM, tensor_api))
    expected = None
    if not _misplaced(found) and (load.decode or load.prefill) and not load.on_cpu:
        from elbowroom.app.diagnosis.logs.expectation import (  # the planner is slow to import
            expected_speed,
            far_too_slow,
        )

        expected = expected_speed(log, load, cards, machine)
        if expected and (slow := far_too_slow(expected, load, cards, controls)):
            found.append(slow)
    gave_up, is_proven = client_gave_up(log, verdict.start, controls) or (None, False)
    if gave_up and is_proven:
        found.append((Cause.BAD_SETTING, gave_up))
    if not found and (verdict.success or load.decode or load.gpu_layers or load.gpu_weights or load.bench):
        placed = all_clear.shown_placement(log, load, verdict.start, machine)
        if not placed:
            is_sound = load.gpu_weights or _failed_harmlessly(verdict) or controls.program in all_clear.ALL_OR_NOTHING
            gap = all_clear.placement_not_shown(load, verdict.success, controls)
            found = [(Cause.HEALTHY if is_sound else Cause.UNKNOWN, gap)]
        else:
            evidence = evidence_of(*load.lines, *placed[1], verdict.success)
            findings = all_clear.judge_speed(load, placed[0], evidence, expected, machine, controls)
            found = [(Cause.HEALTHY, finding) for finding in findings]
    if gave_up and not is_proven:
        found.append((Cause.UNKNOWN, gave_up))
    if all(cause is not Cause.GPU_NOT_USED for cause, _ in found):
        found += [(Cause.UNKNOWN, finding) for finding in cards_left_out(log, cards, controls)]
    return found


def _misplaced(found: list[Found]) -> bool:
    return any(cause in _MISPLACED for cause, _ in found)


def _failed_harmlessly(verdict: RankedMatches) -> bool:
    """Tell whether the log shows a failure that did no harm. Someone who pastes one is asking about that failure."""
    return bool(verdict.survived) or any(each.rule.id.endswith("_failed") for each in verdict.harmless)


def _asked(log: Log, load: LoadReport, controls: Controls) -> Found | None:
    if not (row := load.bench):
        return placement_asked(log, read_command(log), controls)
    if not row.on_cpu:
        return placement_of(row.gpu_layers, row.experts_in_ram, row.hit, controls)
    if row.size <= 2 * GIB:
        return None
    detail, fix = "The whole model runs on the processor.", f"{controls.gpu_build}."
    return Cause.GPU_NOT_USED, warning("gpu_not_used", "The GPU is not used.", detail, evidence_of(row.hit), fix)
