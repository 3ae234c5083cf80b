"""Defines what the supervisor can be asked to do.

Commands that need the card become tasks, of which each runner has one at a time.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from elbowroom.app.common.jobs import Job
from elbowroom.app.diagnosis.speeds import Before
from elbowroom.app.models.model import Model
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.request import LoadOrigin, LoadRequest
from elbowroom.app.planning.settings import Context
from elbowroom.app.session.address import Serving
from elbowroom.app.session.loading.recovery import EngineFailure
from elbowroom.app.session.room.policy import MadeRoom


@dataclass(frozen=True)
class Load:
    request: LoadRequest
    opened: Model | None = None  # the request's model, where its headers have been read already
    before: Before | None = None  # what ran until this fix was applied
    failure: EngineFailure | None = None  # set by the supervisor: what this load recovers from
    retries: int = 0
    # The rest is set by the supervisor too.
    is_return: bool = False  # it brings back a model that slept or stepped aside
    promised: Context | None = None  # the context that clients count on
    room: MadeRoom | None = None
    makes_room: bool = False  # the user lets Elbowroom step aside without asking

    @property
    def is_unattended(self) -> bool:
        """Tell whether nobody has asked for this load in person. Such a load downloads nothing."""
        return self.is_return or self.request.origin is LoadOrigin.CLIENT


@dataclass(frozen=True)
class Tune:
    request: LoadRequest
    opened: Model | None
    seconds: float
    draft: str | None = None
    resume: bool = False  # load the model afterwards


@dataclass(frozen=True, eq=False)
class DryRun:
    """Checks a plan with llama.cpp. The reply is the confirmed plan, or None if a model needs the card."""

    plan: Plan
    rivals: Sequence[Plan]


@dataclass(frozen=True)
class Measure:
    """Measures this computer, while nothing else wants the card. It belongs to no runner."""

    work: Callable[[Job], object]
    # Only a measuring that nobody asked for has this. It says which outcomes are worth another try by itself.
    is_spoiled: Callable[[object], bool] | None = None

    @property
    def is_unasked(self) -> bool:
        return self.is_spoiled is not None


class CancelMeasuring:
    pass


@dataclass(frozen=True)
class Unload:
    closing: bool = False  # The supervisor itself is closing, and loads nothing more.


class Sleep:
    """Give the memory back until the next request."""


@dataclass(frozen=True)
class Displace:
    """Tells one runner to give its memory back once its open answers have ended."""

    stays: bool = True  # It sleeps, and so comes back as clients know it. Otherwise it stops.


class Stay:
    """Tells a runner that the model which was to displace it is no longer wanted."""


class Choose:
    """Tells the scheduler to make one runner's model the current one."""


@dataclass(frozen=True)
class Open:
    """From now on, load the model that a request names."""

    binds: bool = True  # The address opens now, and does not wait for the first load.


class CancelTuning:
    pass


@dataclass(frozen=True)
class Rebind:
    serving: Serving


@dataclass(frozen=True)
class Withdraw:
    dry_run: DryRun


Task = Load | Tune | DryRun
Command = (
    Task
    | Unload
    | Sleep
    | Displace
    | Stay
    | Choose
    | Open
    | CancelTuning
    | Rebind
    | Withdraw
    | Measure
    | CancelMeasuring
)
