"""Finds what holds the processor back."""

import math
from dataclasses import replace

from elbowroom.app.common.units import count_text
from elbowroom.app.diagnosis.finding import Finding, warning
from elbowroom.app.diagnosis.live.observation import Observation
from elbowroom.app.planning.pace import felt_gain
from elbowroom.app.planning.wording.changes import describe_gain

_A_BUSY_CORE = 0.6
OFFICIAL_BUILD = "Use the official build of llama.cpp (`elbowroom engines --install`)."


def no_avx2(seen: Observation) -> Finding | None:
    traits = seen.now.traits
    if traits.fast_cpu_kernels or not seen.before.cpu.avx2 or not seen.leans_on_cpu:
        return None
    better = seen.replan(replace(seen.now, traits=replace(traits, cpu_features=None)))
    return warning(
        "no_avx2",
        "This build of llama.cpp does not use your processor's AVX2.",
        "The weights in RAM are multiplied with older instructions, which are several times slower.",
        (f"The build uses: {', '.join(sorted(traits.cpu_features or ()))}", f"{seen.before.cpu.name} has AVX2"),
        f"{OFFICIAL_BUILD} {describe_gain(seen.plan, better)}",
        gain=felt_gain(seen.plan, better),
        needs_engine=True,
    )


def blas_prefill(seen: Observation) -> Finding | None:
    traits, plan = seen.now.traits, seen.plan
    if not traits.slow_blas or not plan.settings.placement.gpus or plan.all_on_gpu:
        return None
    better = seen.replan(replace(seen.now, traits=replace(traits, blas=False)))
    if better.speed.prefill.value < 1.2 * plan.speed.prefill.value:
        return None
    return warning(
        "blas_prefill",
        "This build of llama.cpp reads prompts on the processor.",
        "Its BLAS back end takes the work on weights in RAM, which other builds hand to the GPU.",
        ("llama.cpp lists a BLAS device", *seen.prefill.evidence("Reading")),
        f"{OFFICIAL_BUILD} {describe_gain(plan, better, reading_first=True)}",
        gain=felt_gain(plan, better),
        needs_engine=True,
    )


def too_many_threads(seen: Observation) -> Finding | None:
    threads, cores = seen.plan.settings.threads, seen.before.cpu.cores
    if threads <= cores or not seen.leans_on_cpu:
        return None
    remedy = seen.pinning(threads=None)
    return warning(
        "too_many_threads",
        "There are more threads than processor cores.",
        "Threads wait for each other after every step, so those that share a core hold up all the rest.",
        (f"{threads} threads on {count_text(cores, 'physical core')}", *seen.speed_evidence()),
        f"Use one for each core (-t {remedy.settings.threads}).{seen.back_to_prediction()}",
        remedy=remedy,
    )


def cpu_taken(seen: Observation) -> Finding | None:
    cores, threads = seen.before.cpu.cores, seen.plan.settings.threads
    spare = max(cores - threads, 0)
    if not seen.leans_on_cpu or not seen.mostly(lambda each: each.other_cores >= spare + _A_BUSY_CORE):
        return None
    if not seen.slower_than(0.85):
        return None
    taken = sorted(each.other_cores for each in seen.busy)[len(seen.busy) // 2]
    name = next((each.busiest_program for each in reversed(seen.busy) if each.busiest_program), None)
    left = cores - math.ceil(taken - 0.2)
    fewer = f" Or leave it room, with {count_text(left, 'thread')} (-t {left})." if 0 < left < threads else ""
    return warning(
        "cpu_taken",
        f"{name or 'Another program'} is taking the processor.",
        "The model's threads wait for each other, so losing one core slows all of them.",
        (f"Cores kept busy by other programs: {taken:.1f} of {cores}", *seen.speed_evidence()),
        f"Close {name or 'it'}, or let it finish.{seen.back_to_prediction()}{fewer}",
        remedy=seen.pinning(threads=left) if fewer else None,
    )
