"""Decides which running program has a claim on the whole card, and learns what each one takes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from elbowroom.app.common.units import MIB
from elbowroom.app.hardware.machine import Machine
from elbowroom.app.hardware.programs import is_browser, is_display
from elbowroom.app.session.room.known_programs import KnownProgram, KnownPrograms, StartRule
from elbowroom.app.session.room.processes import NO_PROCESS, Process, plain_name

# A program needs little if it holds under this share of the card, within these bounds.
_LITTLE_SHARE, _LITTLE_AT_LEAST, _LITTLE_AT_MOST = 1 / 8, 256 * MIB, 512 * MIB
_STEADY = 64 * MIB
# A program's memory must be steady for these many seconds: before it ends, while it runs, and while it holds nothing.
_STEADY_BEFORE_ITS_END, _STEADY_WHILE_IT_RUNS, _STEADY_AT_NOTHING = 8.0, 60.0, 180.0
_NEARLY_ITS_MOST = 0.75
# Many unrelated programs run under each of these names, so one that filled the card says nothing of the next.
_SHARED_NAME = re.compile(r"python[\d.w]*|node|javaw?|dotnet|mono|wine.*|electron|llama-server|elbowroom.*|process \d+")


@dataclass
class _Run:
    """Follows one program from its start to its end."""

    title: str
    is_game: bool
    claims: bool
    steady_since: float
    processes: Mapping[int, Process] = field(default_factory=dict)
    held: int | None = None  # It held this much at the last reading, if the driver said.
    level: int = 0  # what it held at `steady_since`
    unattributed: int | None = None  # This much of the cards' memory had no named owner at the first reading.
    is_heavy: bool = False
    was_heavy: bool = False

    @property
    def own_names(self) -> set[str]:
        return {each.name for each in self.processes.values() if each.is_own}


class Claims:
    """Tracks the programs that may claim the card.

    Only one thread may use it, and all times are seconds on one clock.
    """

    def __init__(self, known: KnownPrograms) -> None:
        self._known = known
        self._runs: dict[str, _Run] = {}
        self._processes: Mapping[int, Process] = {}
        self._listed: Sequence[str] = ()
        self._on_list: dict[int, str] = {}
        self._unsaved: list[tuple[str, dict[str, Any]]] = []

    @property
    def pids(self) -> list[int]:
        """Return the processes whose end matters."""
        return [*self._on_list, *(pid for run in self._runs.values() for pid in run.processes)]

    @property
    def listed(self) -> list[str]:
        """Return the programs that run, of those that the user typed."""
        return list(self._on_list.values())

    @property
    def is_learning(self) -> bool:
        """Tell whether a claim may end without any change in memory, so that readings must go on."""
        return any(run.claims and not (run.is_game and run.is_heavy) for run in self._runs.values())

    def claimants(self, now: float, processes: Mapping[int, Process], listed: Sequence[str]) -> list[str]:
        """Return the names of the programs that should have the card now. `listed` are those that the user typed."""
        known = self._known.load()
        if processes is not self._processes or listed != self._listed:
            self._processes, self._listed = processes, listed
            names = [name for name in map(plain_name, listed) if name]
            self._on_list = {pid: name for name in names for pid, each in processes.items() if each.is_called(name)}
            self._follow(now, known)
        rules = {key: known[key].rule if key in known else StartRule.AUTOMATIC for key in self._runs}
        claiming = (
            run.title
            for key, run in self._runs.items()
            if rules[key] is StartRule.ALWAYS or (run.claims and rules[key] is StartRule.AUTOMATIC)
        )
        return [*claiming, *self.listed]

    def note_press(self, now: float, name: str, machine: Machine) -> str:
        """Begin to learn about a program that has filled the card, and return its title."""
        pids = (each.pid for gpu in machine.gpus for each in gpu.programs if each.name == name and each.pid)
        if not (process := next(filter(None, map(self._processes.get, pids)), None)):
            return name
        is_nameless = is_browser(name) or is_display(name) or _SHARED_NAME.fullmatch(process.name.casefold())
        if process.title.casefold() not in self._runs and process.name and not is_nameless:
            self._runs[process.title.casefold()] = _Run(process.title, False, claims=False, steady_since=now)
            self._follow(now, self._known.load())
        self.measure(now, machine)
        return process.game or name

    def measure(self, now: float, machine: Machine) -> None:
        """Note what each program holds, and end the claim of one that has shown that it needs no more."""
        cards = [gpu for gpu in machine.gpus if gpu.uuid and not gpu.unified and not gpu.link]
        if not any(gpu.used < _STEADY or gpu.memory_by_program() for gpu in cards):
            return  # the driver does not say who holds what
        little = min(max(max(gpu.total for gpu in cards) * _LITTLE_SHARE, _LITTLE_AT_LEAST), _LITTLE_AT_MOST)
        unattributed, known = sum(gpu.unattributed for gpu in cards), self._known.load()
        for key, run in self._runs.items():
            if run.processes.keys() == {NO_PROCESS}:
                continue
            shares = [(each, gpu.held_by(pid) or 0) for pid, each in run.processes.items() for gpu in cards]
            run.unattributed = unattributed if run.unattributed is None else run.unattributed
            if unattributed - run.unattributed > little:  # Memory without a named owner may be the game's.
                run.held, run.steady_since = None, now
                continue
            run.held = sum(size for _, size in shares)
            if abs(run.held - run.level) >= _STEADY:
                run.level, run.steady_since = run.held, now
            program = known.get(key) or KnownProgram(run.title)
            if run.held and (program.took is None or run.held >= program.took + _STEADY):
                self._learn(run, took=run.held)
            run.is_heavy = run.held > little
            if run.is_heavy:
                run.was_heavy = True
                if (largest := max(shares, key=lambda share: share[1])[0].name) not in program.heavy:
                    self._learn(run, heavy=(*program.heavy, largest))
            if run.claims and _has_settled(run, program, now - run.steady_since):
                run.claims = False
                self._note_if_light(run, program)

    def save(self) -> None:
        """Write what has been learned.

        This waits for the disk, so it must not come between the sign of a game and leaving the card.
        """
        for title, facts in self._unsaved:
            self._known.learn(title, **facts)
        self._unsaved = []

    def _follow(self, now: float, known: Mapping[str, KnownProgram]) -> None:
        running: dict[str, dict[int, Process]] = {}
        for pid, process in self._processes.items():
            if (key := process.title.casefold()) in known or key in self._runs or process.game:
                running.setdefault(key, {})[pid] = process
        for key in self._runs.keys() - running.keys():
            ended = self._runs.pop(key)
            if ended.held and now - ended.steady_since >= _STEADY_BEFORE_ITS_END:
                self._note_if_light(ended, known.get(key) or KnownProgram(ended.title))
        for key, processes in running.items():
            first = next(iter(processes.values()))
            program = known.get(key) or KnownProgram(first.title, is_game=True)
            if not (run := self._runs.get(key)):
                is_game = program.is_game or any(each.game for each in processes.values())
                claims = program.gets_room_unasked and not all(
                    _is_left_over(each, program) for each in processes.values()
                )
                run = self._runs[key] = _Run(first.title, is_game, claims, now)
                if key not in known:
                    self._learn(run)
            # A launcher that needs little goes on to start the game itself.
            harmless = (program.light or ()) if program.needs_little else ()
            new = (each for pid, each in processes.items() if run.processes.get(pid) != each and each.is_own)
            if run.is_game and any(each.name not in harmless and not _is_left_over(each, program) for each in new):
                run.claims, run.steady_since = True, now
            run.processes = processes

    def _note_if_light(self, run: _Run, program: KnownProgram) -> None:
        if not run.was_heavy and not program.heavy:
            light = tuple(sorted({*(program.light or ()), *run.own_names}))
            self._learn(run, light=light, took=max(program.took or 0, run.held or 0))

    def _learn(self, run: _Run, **facts: Any) -> None:
        self._unsaved.append((run.title, {"is_game": run.is_game, **facts}))


def _is_left_over(process: Process, program: KnownProgram) -> bool:
    """Tell whether a process ran before we looked, and has either taken its memory by now or is only a game's
    launcher.
    """
    return process.is_old and (not program.is_game or (bool(program.heavy) and process.name not in program.heavy))


def _has_settled(run: _Run, program: KnownProgram, steady_for: float) -> bool:
    held = run.held or 0
    if not run.is_game:
        return steady_for >= _STEADY_WHILE_IT_RUNS and held >= _NEARLY_ITS_MOST * (program.took or 0)
    if run.is_heavy or any(each.name in program.heavy for each in run.processes.values()):
        return False
    return steady_for >= (_STEADY_WHILE_IT_RUNS if held or run.was_heavy else _STEADY_AT_NOTHING)
