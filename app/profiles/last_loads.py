"""Stores when each model file was last started, and its profile: the settings that later starts use."""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.units import mib
from elbowroom.app.engine.flags import pinned_flags, valid_pins
from elbowroom.app.models.model import Variant
from elbowroom.app.planning.inputs.goal import Goal
from elbowroom.app.planning.plan import Plan
from elbowroom.app.store.document import Document, Records
from elbowroom.app.store.files import real_path
from elbowroom.app.store.home import Home
from elbowroom.app.store.schema import Range, salvage
from elbowroom.app.store.settings import SettingsStore


@dataclass(frozen=True)
class LastLoad:
    path: Path
    time: float
    goal: Goal
    projector: Path | None
    context: int | None = None  # This is the context of one request.
    chosen: float = field(default=0, compare=False)  # when these settings were chosen, or 0 for the usual ones
    one_off: bool = False  # they came from a command line, and are not stored

    @property
    def precedence(self) -> tuple[float, float]:
        """Rank this start against those of the model's other quants, of which the highest is started.

        One run of another quant does not change the profile's.
        """
        return self.chosen, self.time

    @property
    def flags(self) -> list[str]:
        """Return the settings that were fixed beyond the goal, as flags."""
        cap = [] if self.goal.vram_cap is None else [f"--max-vram {mib(self.goal.vram_cap)}"]
        return pinned_flags(self.goal, [*cap, *(["--vision"] if self.goal.vision else [])])


@dataclass(frozen=True, kw_only=True)
class _Stored(Goal):
    path: Path
    time: Annotated[float, Range(1, 1e10)]
    projector: Path | None = None
    context: Annotated[int, Range(1, 1 << 30)] | None = None


@dataclass(frozen=True)
class _Use:
    path: Path
    time: Annotated[float, Range(1, 1e10)]


class LastLoads:
    """Keeps the starts by the real path of each model's file, so that all links to a file share them."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._profiles = Records(Document(home.root / "starts.json"), "starts", _Stored)
        self._uses = Records(Document(home.root / "uses.json"), "uses", _Use)  # starts that kept no profile
        self._one_offs: dict[str, LastLoad] = {}

    def load(self) -> dict[str, LastLoad]:
        loads = {key: _last_load(stored) for key, stored in self._profiles.load().items()}
        if uses := self._uses.load():
            usual = usual_goal(self._home)
            for key, use in uses.items():
                last = loads.get(key) or LastLoad(use.path, use.time, usual, None)
                loads[key] = replace(last, time=max(last.time, use.time))
        return loads

    def for_requests(self) -> dict[str, LastLoad]:
        """Add the settings that a command line gave this Elbowroom, so that they outlast another model's turn."""
        loads = self.load()
        newer = dict(self._one_offs).items()
        return loads | {key: each for key, each in newer if key not in loads or each.chosen > loads[key].chosen}

    def latest(self, variants: Iterable[Variant]) -> tuple[Variant, LastLoad] | None:
        """Return the one of these files that a new start should use."""
        loads = self.load()
        ran = ((each, last) for each in variants if each.path and (last := loads.get(start_key(each.path))))
        return max(ran, key=lambda pair: pair[1].precedence, default=None)

    def remember(self, plan: Plan, one_off: bool = False) -> None:
        if not (path := plan.variant.path):
            return
        key, now = start_key(path), time.time()
        stored = _stored(plan, path, now)
        if one_off:
            self._one_offs[key] = replace(_last_load(stored), one_off=True)
            self._uses.learn(lambda _: {key: _Use(path, now)})
        else:
            self._profiles.learn(lambda _: {key: stored})

    def change(self, plan: Plan) -> None:
        """Make a plan's settings the profile of a model that has run, without counting that as a use."""
        if (path := plan.variant.path) and (last := self.load().get(key := start_key(path))):
            self._one_offs.pop(key, None)
            self._profiles.save(key, _stored(plan, last.path, last.time))

    def reset(self, key: str, goal: Goal) -> None:
        """Give a model's profile this goal. The model stays on the list, with when it was last used."""
        self._one_offs.pop(key, None)
        if last := self.load().get(key):
            self._profiles.save(key, _Stored(**vars(goal), path=last.path, time=last.time))

    def forget(self, key: str) -> None:
        self._one_offs.pop(key, None)
        with suppress(Problem):
            self._profiles.forget(key.__eq__)
            self._uses.forget(key.__eq__)


def usual_goal(home: Home) -> Goal:
    """Return the goal of a model that has no profile, which is the one last chosen in the wizard."""
    return salvage(Goal, asdict(SettingsStore(home).load()))


def start_key(path: Path) -> str:
    return str(real_path(path))


def _stored(plan: Plan, path: Path, when: float) -> _Stored:
    goal, projector = plan.situation.goal, plan.projector.path if plan.projector else None
    return _Stored(**vars(goal), path=path, time=when, projector=projector, context=plan.context_per_request)


def _last_load(stored: _Stored) -> LastLoad:
    pins, vision = valid_pins(stored.pins), stored.projector is not None
    goal = Goal(stored.purpose, stored.preference, pins, stored.reserve, stored.vram_cap, vision)
    return LastLoad(stored.path, stored.time, goal, stored.projector, stored.context, stored.time)
