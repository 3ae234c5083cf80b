"""Watches the cards while our engines are on them or wait to return, and says when to leave and to come back.

It looks often, so a look reads only the list of processes, each card's free memory and the engine's share of it. The
whole machine is read when one of those figures moves, and now and then while a program is being learned.
"""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import MIB
from elbowroom.app.hardware.machine import Gpu, Machine, free_by_card
from elbowroom.app.hardware.programs import is_browser
from elbowroom.app.hardware.reader import MachineReader
from elbowroom.app.hardware.readers.base import Glance
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.app.session.loading.neighbours import Neighbours
from elbowroom.app.session.loading.planner import Planner
from elbowroom.app.session.monitoring.engine_monitor import EngineMonitor
from elbowroom.app.session.room.claims import Claims
from elbowroom.app.session.room.known_programs import KnownPrograms
from elbowroom.app.session.room.policy import CardShare, MadeRoom, RoomPolicy, RoomRules
from elbowroom.app.session.room.processes import ProcessTable

LOOK_INTERVAL = 0.4  # seconds
SECONDS_TO_LEAVE = 2.6  # This is part of the 3 seconds that are promised. The rest is for the engine to end.
# This is part of the 2 seconds that are promised. The rest is for noticing the game, and for the engine to end.
_SECONDS_BEFORE_A_GAME = 0.8
_LEAST_TIME_TO_LEAVE = 0.6
_LEARNING_INTERVAL = 4.0  # seconds between readings of what a game holds, while that stays the same
_MOVED = 64 * MIB
_WORTH_RETURNING_FOR = 192 * MIB
_A_RIVAL = 384 * MIB
_STEADY, _MOST_SETTLING_LOOKS = 32 * MIB, 8


class PressureRising:
    """Says that the card is filling up. That may pass, but saving the slots has longer if it starts at once."""


@dataclass(frozen=True)
class Pressed:
    room: MadeRoom
    seconds: float  # The engine must leave within this time.


@dataclass(frozen=True)
class RoomReturned:
    better: bool  # A better plan than the running one would fit.


class _EngineShare:
    """Follows our engines' memory on each card, which a driver may move to RAM. They count as one."""

    def __init__(self, engines: Neighbours) -> None:
        self.engines, self.is_loaded = engines, False
        self.monitors = sorted(engines.monitors.values(), key=lambda each: each.started)
        self._now: dict[str, int] = {}
        self._most: dict[str, int] = {}
        self._least_spilled: dict[str, int] = {}
        self._moved_out: dict[str, int] = {}
        # Each card is compared with what the last plan for it found, since that plan has left the reserve.
        self._planned: dict[str, tuple[Gpu, int, int]] = {}
        for monitor in self.monitors:
            uses = monitor.plan.use_by_device
            for gpu in monitor.desktop.gpus:
                if gpu.uuid and (use := uses.get(gpu.device)):
                    earlier = self._planned[gpu.uuid][1] if gpu.uuid in self._planned else 0
                    self._planned[gpu.uuid] = gpu, earlier + use.taken, use.reserve

    @property
    def largest_pid(self) -> int:
        return max(self.monitors, key=lambda each: each.plan.held_by_cards).sampler.pid

    def note(self, machine: Machine, loaded: bool) -> list[CardShare]:
        """Take a whole reading, and return the cards with the program that has grown on each."""
        bare, pids = self.engines.without(machine), self.engines.pids
        free, self.is_loaded = free_by_card(bare), loaded
        self._now = {key: free[key] - size for key, size in free_by_card(machine).items()}
        for gpu in machine.gpus if loaded else ():  # a load frees buffers of its own accord
            if gpu.uuid and gpu.uuid in self._now:
                self._note_moves(gpu.uuid, sum(each.spilled or 0 for each in gpu.programs if each.pid in pids))
        now, then = {gpu.uuid: gpu for gpu in bare.gpus}, {key: each[0] for key, each in self._planned.items()}
        return [replace(card, grower=now[card.key].grower_since(then[card.key])) for card in self.cards(free)]

    def _note_moves(self, key: str, spilled: int) -> None:
        most = self._most[key] = max(self._most.get(key, 0), self._now[key])
        least = self._least_spilled[key] = min(self._least_spilled.get(key, spilled), spilled)
        self._moved_out[key] = max(most - self._now[key], spilled - least)

    def free_without(self, free: Mapping[str, int]) -> dict[str, int]:
        return {key: size + self._now.get(key, 0) for key, size in free.items()}

    def cards(self, free: Mapping[str, int]) -> list[CardShare]:
        """Describe the cards that the engines are on. `free` counts their own share as free."""
        cards = []
        for key, (gpu, planned, reserve) in self._planned.items():
            if key in free:
                taken = max(planned, self._now.get(key, 0), self._most.get(key, 0))
                cards.append(CardShare(key, gpu.free, free[key], taken, reserve, None, self._moved_out.get(key, 0)))
        return cards


class RoomWatch:
    """Looks at the processes and the cards, and applies the policy. Only one thread may use it."""

    def __init__(self, planner: Planner) -> None:
        self._planner, self._policy, self._known = planner, RoomPolicy(), KnownPrograms(planner.home)
        self._processes, self._claims = ProcessTable(), Claims(self._known)
        self._calm_at = math.inf
        self._share: _EngineShare | None = None
        # These are the time and the figures of the last whole reading.
        self._read_at, self._seen = -math.inf, dict[str, Glance]()
        self._machine: Machine | None = None
        # This is the free memory that the engine's plan was made for, or was last compared at.
        self._judged: dict[str, int] = {}
        self._alarmed = False

    def rest(self) -> None:
        """Forget the processes, since their ids may go to other programs before the next look."""
        self._claims.save()
        self._processes, self._claims, self._calm_at = ProcessTable(), Claims(self._known), math.inf
        self._planner.engines.reader.nvidia.rest()

    def look(
        self, rules: RoomRules, made: MadeRoom | None, engines: Neighbours, current: int, loaded: bool, settled: bool
    ) -> PressureRising | Pressed | RoomReturned | None:
        """Look once, and return what the supervisor should know, if anything.

        `engines` are still loading or all `loaded`, and only the `current` runner's goes back to a better plan. Between
        two engines, nothing is `settled`.
        """
        now, policy, claims, monitor = time.monotonic(), self._policy, self._claims, engines.monitors.get(current)
        self._calm_at = min(self._calm_at, now)
        # Without a GPU there is nothing to give to a game, and the first scan would only slow the start.
        processes = self._processes.scan(now, claims.pids) if made or self._planner.engines.has_gpu else {}
        claimants = claims.claimants(now, processes, rules.programs)
        claimants = claimants if rules.automatic or rules.for_games else claims.listed
        if claimants and not (made and made.whole_card and made.program in claimants) and self._planner.engines.has_gpu:
            policy.note_press(now, None)  # The card is back when this program ends, whichever had filled it before.
            return Pressed(MadeRoom(claimants[0], whole_card=True), _SECONDS_BEFORE_A_GAME)
        if not self._alarmed:
            claims.save()
        free, cards = self._read(now, engines, loaded, made)
        cards = cards if rules.automatic else []
        if room := policy.press(now, cards, made):
            if room.program and self._machine:
                room = replace(room, program=claims.note_press(now, room.program, self._machine))
            self._alarmed = False
            return Pressed(room, max(self._calm_at + SECONDS_TO_LEAVE - now, _LEAST_TIME_TO_LEAVE))
        was_alarmed, self._alarmed = self._alarmed, any(card.is_pressed for card in cards)
        if self._alarmed:
            return None if was_alarmed or all(is_browser(card.grower) for card in cards) else PressureRising()
        self._calm_at = now
        has_grown = (
            loaded
            and rules.automatic
            and sum(free.get(key, 0) - then for key, then in self._judged.items()) >= _WORTH_RETURNING_FOR
        )
        if not settled or (engines.monitors and not loaded):
            return None
        if not policy.may_return(now, not claimants and (policy.is_back(free) if made else has_grown)):
            return None
        self._judged = free
        better = monitor is not None and self._could_do_better(monitor, engines, made)
        return RoomReturned(better) if made or better else None

    def has_rival(self, before: Machine) -> bool:
        """Tell whether other programs than our own have taken much of a card since the measuring began."""
        import psutil

        reader = self._planner.engines.reader
        if not _have_moved(self._seen, glances := reader.glance(None)):
            return False
        self._seen, gpus = glances, reader.read().gpus
        ours = {each.pid for each in psutil.Process().children(recursive=True)}

        def held(cards: Sequence[Gpu]) -> int:
            # An engine of ours may have ended since the reading, and is then no child any more.
            living = (each for gpu in cards for each in gpu.programs if each.pid and psutil.pid_exists(each.pid))
            return sum(each.memory or 0 for each in living if each.pid not in ours)

        return held(gpus) - held(before.gpus) >= _A_RIVAL

    def _read(
        self, now: float, engines: Neighbours, loaded: bool, made: MadeRoom | None
    ) -> tuple[dict[str, int], list[CardShare]]:
        """Return each card's free memory without the engines, and the cards that they are on."""
        if not engines.monitors and not made:
            return {}, []
        if not self._share or self._share.engines != engines:
            self._share = _EngineShare(engines) if engines.monitors else None
        reader, share = self._planner.engines.reader, self._share
        glances = reader.glance(share.largest_pid if share else None)
        free = {key: each.free or 0 for key, each in glances.items()}
        free = share.free_without(free) if share else free
        cards = share.cards(free) if share else []
        is_learning = self._claims.is_learning and now - self._read_at >= _LEARNING_INTERVAL
        is_unsure = share and (not share.is_loaded or any(card.is_pressed for card in cards))
        if not is_learning and not is_unsure and not _have_moved(self._seen, glances):
            return free, []
        self._read_at, self._seen, self._machine = now, glances, (machine := reader.read())
        self._claims.measure(now, machine)
        if not share:
            return free_by_card(machine), []
        if loaded and not share.is_loaded:
            self._judged = free_by_card(share.monitors[0].desktop)
        cards = share.note(machine, loaded)
        return share.free_without(free_by_card(machine)), cards

    def _could_do_better(self, monitor: EngineMonitor, engines: Neighbours, made: MadeRoom | None) -> bool:
        old, planner = monitor.plan, self._planner.on(monitor.plan.engine)
        bare = engines.without(machine := planner.machine())
        if not made and _outside_browsers(bare) - _outside_browsers(monitor.desktop) < _WORTH_RETURNING_FOR:
            return False  # The browser's next tab would take the memory back.
        # A model that only reads would leave for a better plan.
        leaving = [number for number, each in engines.monitors.items() if each is monitor] + engines.readers
        situation = planner.situation(old.situation.goal, engines.left_over(machine, leaving))
        new = plan_variant(old.model, old.variant, situation)
        # More on the card needs less RAM than what runs, however little RAM seems free.
        if new.held_by_cards > old.held_by_cards:
            return not new.memory.gpu_shortfall
        return new.fits and new.settings.context.size > old.settings.context.size


def _have_moved(then: Mapping[str, Glance], now: Mapping[str, Glance]) -> bool:
    pairs = ((then.get(key, Glance()), each) for key, each in now.items())
    return any(
        abs((old.free or 0) - (new.free or 0)) >= _MOVED or abs((old.held or 0) - (new.held or 0)) >= _MOVED
        for old, new in pairs
    )


def _outside_browsers(machine: Machine) -> int:
    """Return the cards' free memory, with that of browsers counted as free."""
    gpus = [gpu for gpu in machine.gpus if gpu.uuid in free_by_card(machine)]
    held = (size for gpu in gpus for name, size in gpu.memory_by_program().items() if is_browser(name))
    return sum(gpu.free for gpu in gpus) + sum(held)


def wait_for_steady_memory(reader: MachineReader, job: Job) -> None:
    """Wait until the free memory stops falling.

    A program that was short of memory takes more as soon as we have left.
    """
    job.report("Seeing how much memory is left")
    free = sum(reader.free_memory().values())
    for _ in range(_MOST_SETTLING_LOOKS):
        job.sleep(1)
        if (free - (free := sum(reader.free_memory().values()))) < _STEADY:
            return
