"""Reads the machine's load while a model runs, and tells the engine's share from everyone else's."""

import mmap
import os
import sys
import time
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

import psutil

from elbowroom.app.diagnosis.live.observation import GpuSample, Pool, Sample
from elbowroom.app.engine.reading import Phase
from elbowroom.app.hardware import host
from elbowroom.app.hardware.machine import Gpu, Machine
from elbowroom.app.hardware.programs import program_name
from elbowroom.app.planning.plan import Plan

_WORTH_NAMING = 0.5  # cores
# Going through every process is the most expensive reading, so it is done only this often, in seconds.
_SCAN_INTERVAL = 3.0


class Sampler:
    def __init__(self, pid: int, plan: Plan, before: Machine) -> None:
        self.pid, self._plan, self._before = pid, plan, before
        gpus, uses = plan.situation.machine.gpus, plan.memory.gpus
        self._planned = {gpus[index].device: uses[index] for index in plan.settings.placement.gpus}
        self._taken_by_loading: dict[str | None, int] | None = None
        self._named_on: set[str | None] = set()  # the cards whose driver has given the engine's share
        self._counters = (time.monotonic(), _busy_seconds(), 0.0, 0)
        self._scan: tuple[float, dict[int, float]] = (0.0, {})
        self._busiest: str | None = None
        self._worked: dict[int, float] = {}

    def loaded(self, machine: Machine) -> None:
        """Note what each card lost during the load.

        That stands for the engine's share where the driver names no process.
        """
        self._taken_by_loading = {gpu.device: self._lost(gpu) for gpu in machine.gpus if gpu.device in self._planned}

    def _lost(self, gpu: Gpu) -> int:
        """Return what a card has lost since before the load, up to the plan's figure, which stands in if unknown."""
        planned = self._planned[gpu.device].taken
        watched = (each for each in self._before.gpus if each.uuid and not each.unified)
        before = next((each.free for each in watched if each.device == gpu.device), None)
        return planned if before is None else min(max(before - gpu.free, 0), planned)

    def resident(self) -> int:
        """Return the bytes of RAM that the engine holds, with the mapped weights that it has read."""
        with suppress(psutil.Error):
            return int(psutil.Process(self.pid).memory_info().rss)
        return 0

    def without_engine(self, machine: Machine) -> Machine:
        """Return the machine as the next plan will find it, once this engine has stopped."""
        available = machine.ram.available + self._ram_held()
        if shared := sum(self.engine_share(gpu)[0] for gpu in machine.gpus if gpu.unified):
            # The system may count a unified GPU's mapped weights as available already: claim no more than was seen.
            available = max(min(available + shared, self._before.ram.available), available)
        ram = replace(machine.ram, available=min(available, machine.ram.total))
        return replace(machine, gpus=tuple(map(self._without_engine, machine.gpus)), ram=ram)

    def with_plan_taken(self, machine: Machine) -> Machine:
        """Return the machine as a neighbour's plan must see it, with all that this engine's plan counts on taken.

        The system shows mapped weights and an unfilled cache as available, and a driver may have paged the engine out.
        """

        def less(gpu: Gpu) -> Gpu:
            if not (use := self._planned.get(gpu.device)):
                return gpu
            seen = self._without_engine(gpu).free - gpu.free
            # Another computer serves one engine at a time.
            return replace(gpu, free=0 if gpu.link else max(gpu.free - max(use.taken - seen, 0), 0))

        unseen = max(self._plan.memory.host.taken - self._ram_in_use(), 0)
        ram = replace(machine.ram, available=max(machine.ram.available - unseen, 0))
        return replace(machine, gpus=tuple(map(less, machine.gpus)), ram=ram)

    def _ram_held(self) -> int:
        """Return the engine's RAM that the system does not count as available."""
        buffers, mode = self._plan.memory.host.buffers, self._plan.situation.goal.pins.load_mode or ""
        is_locked = self._plan.settings.placement.pinned or "mlock" in mode
        return max(buffers.context + buffers.compute + buffers.weights * is_locked, self._ram_in_use())

    def _ram_in_use(self) -> int:
        with suppress(psutil.Error):
            memory = psutil.Process(self.pid).memory_info()
            # Only Windows counts the pages of a mapped file as in use, and it keeps those that went to the card too.
            return int(memory.rss if psutil.WINDOWS else memory.rss - getattr(memory, "shared", memory.rss))
        return 0

    def _without_engine(self, gpu: Gpu) -> Gpu:
        if not gpu.uuid and not gpu.unified:
            return gpu  # it was last read before the engine started
        free = min(gpu.free + self.engine_share(gpu)[0], gpu.total)
        if gpu.unified:
            before = next((each.free for each in self._before.gpus if each.device == gpu.device), free)
            free = max(min(free, before), gpu.free)
        return replace(gpu, free=free, programs=tuple(each for each in gpu.programs if each.pid != self.pid))

    def take(self, machine: Machine, phase: Phase, neighbours: Collection[int] = ()) -> Sample:
        """`neighbours` are the processes of our other engines, whose work is not blamed on another program."""
        (then, busy_then, ours_then, read_then), now, busy = self._counters, time.monotonic(), _busy_seconds()
        resident, ours, read = 0, ours_then, read_then
        with suppress(psutil.Error), (engine := psutil.Process(self.pid)).oneshot():
            resident, ours = engine.memory_info().rss, sum(engine.cpu_times()[:2]) + time.process_time()
            read = _bytes_from_disk(engine)
        self._counters, seconds = (now, busy, ours, read), max(now - then, 1e-3)
        others = max(busy - busy_then - (ours - ours_then) - self._work_of(neighbours), 0) / seconds
        at_work, bare = phase is not Phase.IDLE, self.without_engine(machine)
        return Sample(
            now,
            phase,
            bare,
            self._cards(machine, bare),
            Pool("System memory", machine.ram.total, machine.ram.total - bare.ram.available, resident),
            cpu_load=min((busy - busy_then) / seconds / (psutil.cpu_count() or 1), 1),
            other_cores=others,
            busiest_program=self._busiest_program(now, neighbours) if at_work and others >= _WORTH_NAMING else None,
            disk_rate=(read - read_then) / seconds if read_then else 0,
            on_battery=at_work and bool(host.on_battery()),
        )

    def _work_of(self, pids: Collection[int]) -> float:
        """Return the processor's seconds that these processes have used since the last sample."""
        before, self._worked = self._worked, {}
        for pid in pids:
            with suppress(psutil.Error):
                self._worked[pid] = sum(psutil.Process(pid).cpu_times()[:2])
        return sum(seconds - before.get(pid, 0) for pid, seconds in self._worked.items())

    def _cards(self, machine: Machine, bare: Machine) -> tuple[GpuSample, ...]:
        return tuple(
            GpuSample(
                idle,
                Pool(gpu.name, gpu.total, gpu.total - idle.free, *self.engine_share(gpu)),
                self._planned[gpu.device].buffers.total,
                next((program.spilled for program in gpu.programs if program.pid == self.pid), None),
            )
            for gpu, idle in zip(machine.gpus, bare.gpus, strict=True)
            if gpu.device in self._planned
        )

    def engine_share(self, gpu: Gpu) -> tuple[int, bool]:
        """Return the bytes that our engine holds on a card, and whether the driver said so."""
        if held := gpu.held_by(self.pid):
            self._named_on.add(gpu.device)
            return held, True
        if gpu.device not in self._planned:
            return 0, True
        still_names = gpu.memory_by_program() or gpu.used < self._planned[gpu.device].buffers.total / 2
        if gpu.device in self._named_on and still_names and gpu.uuid and not gpu.unified:
            return 0, True  # the driver has moved all of it to RAM
        if self._taken_by_loading is None:  # It is still loading.
            taken = self._lost(gpu)
        else:
            taken = self._taken_by_loading.get(gpu.device, self._planned[gpu.device].taken)
        return (min(taken, gpu.used) if gpu.uuid and not gpu.unified else taken), False

    def _busiest_program(self, now: float, neighbours: Collection[int]) -> str | None:
        """Name the other program that uses the processor most.

        Processes are added up by name, since a browser or a build spreads its work over many, some of them new.
        """
        then, before = self._scan
        if now - then >= (_SCAN_INTERVAL if self._busiest else _SCAN_INTERVAL / 8):
            seconds, used = {}, Counter[str]()
            for process in psutil.process_iter(["cpu_times"]):
                if process.info["cpu_times"] and process.pid not in (0, self.pid, os.getpid(), *neighbours):
                    total = seconds[process.pid] = sum(process.info["cpu_times"][:2])
                    if before and total > before.get(process.pid, 0):
                        used[program_name(process.pid)] += round(1000 * (total - before.get(process.pid, 0)))
            name, milliseconds = next(iter(used.most_common(1)), (None, 0))
            is_recent = now - then <= 3 * _SCAN_INTERVAL
            named = is_recent and milliseconds / 1000 / (now - then) >= _WORTH_NAMING / 2
            self._scan, self._busiest = (now, seconds), name if named else None
        return self._busiest


def _busy_seconds() -> float:
    times = psutil.cpu_times()
    return float(times.user + times.system + getattr(times, "nice", 0))


def _bytes_from_disk(engine: psutil.Process) -> int:
    if sys.platform == "linux":
        return engine.io_counters().read_bytes
    if sys.platform == "darwin":
        return int(getattr(engine.memory_info(), "pageins", 0)) * mmap.PAGESIZE
    # Windows leaves mapped files out of a process's count
    disks = psutil.disk_io_counters()
    return disks.read_bytes if disks else 0
