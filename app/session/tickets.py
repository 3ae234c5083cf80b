"""Defines what the gateway and the supervisor exchange: the models that can be named, and a ticket for each request."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from pathlib import Path
from typing import Any, Protocol

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.text import one_line
from elbowroom.app.engine.loopback import Endpoint
from elbowroom.app.engine.reading import Reading
from elbowroom.app.history.request_log import RequestLog
from elbowroom.app.models.model import Variant
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.planning.inputs.goal import Purpose
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.request import LoadRequest

Json = dict[str, Any]

INTERRUPTED = "interrupted_error"  # the type of the error that ends an answer when the GPU is given away


class ModelState(StrEnum):
    """Names a model's states as llama.cpp's router does."""

    UNLOADED = "unloaded"
    LOADING = "loading"
    LOADED = "loaded"
    SLEEPING = "sleeping"


@dataclass(frozen=True)
class EngineInfo:
    """Keeps what an engine said about itself when it was ready, so that nobody need wake it to ask again."""

    props: Json = field(default_factory=dict)
    models: Json = field(default_factory=dict)


@dataclass(frozen=True)
class ServedModel:
    id: str
    request: LoadRequest  # This has the user's last settings for the model.
    files: frozenset[str]  # the real paths that it is known by
    context: int  # This is for one request: as the model runs, as it last ran, or as its goal wants.
    trained_context: int | None = None
    calls_tools: bool = True
    last_used: float | None = None
    state: ModelState = ModelState.UNLOADED
    failed: bool = False
    info: EngineInfo = field(default_factory=EngineInfo)
    variant: Variant | None = None  # None until its header has been read
    projector: Path | None = None  # With one, it sees images, even if a request must first have that loaded.
    plan: Plan | None = None  # while it is loaded
    leaves_at: float | None = None  # This is when it will have been idle for long enough, in seconds since 1970.

    @property
    def role(self) -> ModelRole:
        return self.request.role


class UnknownModel(Problem):
    def __init__(self, name: str, next_step: str) -> None:
        super().__init__(f"No model on this computer is called {one_line(name[:200], 80)!r}.", next_step)


class WrongModel(Problem):
    """The model is here, but it cannot do what the request asks."""


class GatewayControls(Protocol):
    requests: RequestLog

    # These are quick, and may be called on the gateway's own thread.

    def current(self) -> ServedModel | None:
        """Return the model that is loaded, is loading or was loaded last."""

    def routes_by_name(self) -> bool: ...

    def resident(self) -> list[ServedModel]:
        """Return the models that are loaded, are loading or sleep, with the current one first."""

    def watch(self, on_change: Callable[[list[ServedModel]], object]) -> Callable[[], None]:
        """Report the runners' models at each change, and return a function that stops the reports."""

    def pause(self) -> None: ...

    def resume(self) -> None: ...

    # These are slow, and must be called off that thread.

    def models(self, anywhere: bool = False) -> list[ServedModel]:
        """Return every model, with the current one first. Under `run`, the library counts only with `anywhere`."""

    def find(self, name: str, anywhere: bool = False) -> ServedModel | None: ...

    def projector_of(self, model: ServedModel) -> Path | None:
        """Return the projector that a model runs with, or else the one that lies beside its file."""

    def require(self, name: str) -> ServedModel:
        """Return the model of that name, or raise UnknownModel."""

    def named_by(self, name: str) -> ServedModel | None:
        """Return the model of that name as `require` does, or None for a name that leaves the choice to us."""

    def usual_model(self) -> ServedModel | None:
        """Return the model for a request that leaves the choice to us."""

    def load(self, model: str, purpose: Purpose | None, remember: bool) -> int:
        """Start a load, and return the number of its runner."""

    def unload(self, model: ServedModel | None = None) -> None:
        """Take one model off the card, or all of them."""

    def wait_until_off_card(self) -> None: ...

    def describe(self, runner: int | None = None) -> Json: ...


class Ending(Enum):
    """Says how the engine dealt with a request."""

    ANSWERED = auto()
    REFUSED = auto()
    DROPPED = auto()  # The engine or the client let go of it, so the engine may be dead.


class Unavailable(Problem):
    """No engine will answer. The client is told why."""

    def __init__(self, what: str, next_step: str, retry_after: int | None = None) -> None:
        super().__init__(what, next_step)
        self.retry_after = retry_after  # seconds


@dataclass(frozen=True, eq=False)
class Ticket:
    """Stands for one attempt to have a request answered."""

    # It is from our chat, which can ask again. Half of another program's answer cannot be taken back.
    own: bool = False
    patient: bool = False  # it waits through a pause or a game, where another program would be refused
    uses_model: bool = True  # a program that only looks must not wake the model, or keep it awake
    model: ServedModel | None = None  # what to load if nothing is
    named: bool = False  # no other model will do
    is_chat: bool = True  # Only a conversation makes its model the current one. Autocomplete does not.
    projector: Path | None = None  # It has an image, for which this must be loaded.
    least_context: int = 0  # An engine has found it too long for a context shorter than this.
    keep_seconds: float | None = None  # The client wants the model kept for this long after the request.
    retry: bool = False  # an engine has dropped it before
    avoid: Endpoint | None = None  # This is the engine that dropped it, whose end may not be known yet.
    # This is its path and body, by which a quote in the engine's log is recognised.
    text: bytes = field(default=b"", repr=False)
    # This completes when the engine is about to end. Its result is the reason, where that is to give the GPU away.
    recalled: Future[Unavailable | None] = field(default_factory=Future, init=False, repr=False)


class Dispatcher(Protocol):
    """Admits requests to the engine. No call may block, since they are made on the gateway's one thread."""

    def admit(self, ticket: Ticket) -> Future[Endpoint]:
        """Return the engine that is to answer, once there is one. The future raises Unavailable."""

    def release(self, ticket: Ticket, ending: Ending) -> None: ...

    def report(self, ticket: Ticket, reading: Reading) -> None: ...

    def is_alone(self, ticket: Ticket) -> bool:
        """Tell whether the ticket's engine has no other request."""

    def unavailable(self) -> Unavailable | None:
        """Return why /health should fail, or None if it should not."""
