"""Decides when to leave the card for another program and when to come back, and records for whom. All of it is pure."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from elbowroom.app.common.units import MIB
from elbowroom.app.hardware.programs import is_browser
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.planning.inputs.goal import Goal

_LEAST_GROWTH = 64 * MIB
_LEAST_LEFT = 32 * MIB
_LEAST_EVICTED = 128 * MIB
_PATIENCE = 1.1  # seconds that memory must stay taken. Programs take some for a moment all the time
# A browser gets this long, while the card is not quite full, since a tab comes and goes.
_PATIENCE_WITH_BROWSERS = 20.0
_STILL_GROWING = 300.0  # A program that fills the card again within this many seconds gets the whole card.
# The memory must stay free for this many seconds before the model returns.
RETURN_AFTER, _RETURN_WARILY_AFTER = 12.0, 40.0
_TOO_SOON = 60.0  # If the card fills again this soon after a return, the next return waits longer.
_NEVER = -math.inf


@dataclass(frozen=True)
class RoomRules:
    automatic: bool = False  # it always makes room. Otherwise a finding asks the user when the card fills up
    programs: tuple[str, ...] = ()  # each gets the whole card as soon as it starts
    # These two hold even where it is not automatic.
    for_games: bool = False  # it makes room as a game or one of `programs` starts
    for_listed: bool = False  # it makes room as one of `programs` starts

    @property
    def watches(self) -> bool:
        return self.automatic or self.for_games or (self.for_listed and bool(self.programs))


@dataclass(frozen=True)
class MadeRoom:
    program: str | None  # None where the driver does not say
    whole_card: bool = False

    @property
    def name(self) -> str:
        return self.program or "another program"

    @property
    def sentence(self) -> str:
        return f"Made room for {self.name}. Answers are slower until it closes."


def goal_beside(goal: Goal, room: MadeRoom | None, role: ModelRole = ModelRole.CHAT) -> Goal:
    """Adapt a goal to the room that was made.

    Pins that say how much goes on the card cannot hold while another program has it. Nor is any of it spare for
    a model that only reads.
    """
    if not room:
        return goal
    pins = replace(goal.pins, n_gpu_layers=None, n_cpu_moe=None, tensor_split=None, moe_cache_mib=None)
    return replace(goal, pins=pins, vram_cap=0 if room.whole_card or not role.writes else goal.vram_cap)


@dataclass(frozen=True)
class CardShare:
    """Compares a card that the engine is on with what its plan expected."""

    key: str
    planned_free: int  # what the plan found free
    free: int  # This is what is free at present, with the engine's own share counted as free.
    taken: int
    reserve: int
    grower: str | None = None
    moved_out: int = 0  # The driver has moved this much of the engine's memory to RAM.

    @property
    def left(self) -> int:
        return self.free - self.taken

    @property
    def is_evicted(self) -> bool:
        """Tell whether the driver has moved the engine to RAM for another program, as Windows and AMD do.

        They also page out an idle card with no rival, so another program must have grown too.
        For AMD, see https://github.com/ggml-org/llama.cpp/issues/5380.
        """
        growth = self.planned_free - self.free
        return self.moved_out >= _LEAST_EVICTED and growth >= max(_LEAST_EVICTED, self.moved_out / 4)

    @property
    def is_pressed(self) -> bool:
        is_full = self.planned_free - self.free >= _LEAST_GROWTH and self.left < max(self.reserve / 2, _LEAST_LEFT)
        return is_full or self.is_evicted

    @property
    def can_wait(self) -> bool:
        return is_browser(self.grower) and self.left >= max(self.reserve / 8, _LEAST_LEFT) and not self.is_evicted


@dataclass
class RoomPolicy:
    """Times the leaving and the return. All times are seconds on one clock."""

    _pressed_since: float | None = None
    _free_since: float | None = None
    _last_press: float = _NEVER
    _last_return: float = _NEVER
    _wary: bool = False
    _before: dict[str, CardShare] = field(default_factory=dict)  # the cards as the full plan had them
    _lowest: dict[str, int] = field(default_factory=dict)

    def press(self, now: float, cards: Sequence[CardShare], made: MadeRoom | None) -> MadeRoom | None:
        """Return the room to make, once memory has stayed taken for long enough."""
        if not (pressed := [card for card in cards if card.is_pressed]):
            self._pressed_since = None
            return None
        self._pressed_since = now if self._pressed_since is None else self._pressed_since
        can_wait = all(card.can_wait for card in pressed)
        if now - self._pressed_since < (_PATIENCE_WITH_BROWSERS if can_wait else _PATIENCE):
            return None
        again = made is not None and now - self._last_press < _STILL_GROWING
        self.note_press(now, made)
        self._before = {card.key: card for card in pressed} | self._before
        self._lowest = {card.key: card.free for card in pressed} | self._lowest
        return MadeRoom(pressed[0].grower or (made.program if made else None), whole_card=again)

    def note_press(self, now: float, made: MadeRoom | None) -> None:
        if not made:
            self._before, self._lowest, self._wary = {}, {}, now - self._last_return < _TOO_SOON
        self._pressed_since, self._free_since, self._last_press = None, None, now

    def is_back(self, free: Mapping[str, int]) -> bool:
        """Tell whether the full plan would fit again, or most of what was taken has been given back."""
        back = True
        for key, card in self._before.items():
            now = free.get(key, card.planned_free)
            lowest = self._lowest[key] = min(self._lowest[key], now)
            # A driver that evicted us with memory to spare would do so again.
            fits = now - card.taken >= card.reserve * 0.75 + _LEAST_LEFT and not (card.is_evicted and card.left > 0)
            back &= fits or 4 * (card.planned_free - now) <= card.planned_free - lowest
        return back

    def may_return(self, now: float, is_free: bool) -> bool:
        """Tell whether the memory has stayed free for long enough to return."""
        self._free_since = None if not is_free else now if self._free_since is None else self._free_since
        wait = _RETURN_WARILY_AFTER if self._wary else RETURN_AFTER
        if self._free_since is None or now - self._free_since < wait:
            return False
        self._free_since, self._last_return = None, now
        return True
