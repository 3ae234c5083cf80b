"""The models that clients can name, and what the gateway may do about them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Protocol

from elbowroom.app.errors import Problem
from elbowroom.app.planning.inputs.goal import Purpose
from elbowroom.app.planning.request import LoadRequest
from elbowroom.app.text import one_line

Json = dict[str, Any]


class ModelState(StrEnum):
    """As llama.cpp's router names them."""

    UNLOADED = "unloaded"
    LOADING = "loading"
    LOADED = "loaded"
    SLEEPING = "sleeping"


@dataclass(frozen=True)
class EngineInfo:
    """What an engine said about itself when it was ready, so that nobody need wake it to ask again."""

    props: Json = field(default_factory=dict)
    models: Json = field(default_factory=dict)


@dataclass(frozen=True)
class ServedModel:
    id: str
    request: LoadRequest  # with the user's last settings for it
    files: frozenset[str]  # the real paths that it is known by
    context: int  # of one request: as it runs, as it last ran, or as its goal wants
    trained_context: int | None = None
    calls_tools: bool = True
    last_used: float | None = None
    state: ModelState = ModelState.UNLOADED
    failed: bool = False
    info: EngineInfo = field(default_factory=EngineInfo)


class UnknownModel(Problem):
    def __init__(self, name: str, nearest: list[str]) -> None:
        names = ", ".join(repr(one_line(each, 80)) for each in nearest)
        super().__init__(
            f"No model on this computer is called {one_line(name[:200], 80)!r}.",
            f"The nearest: {names}. /v1/models lists them all." if nearest else "Get one in Elbowroom first.",
        )


@dataclass(frozen=True, eq=False)
class Hold:
    """One reason to stay paused."""

    program: str = ""  # the command that `elbowroom yield` runs. Empty for the user's own pause


USER_PAUSE = Hold()


class GatewayControls(Protocol):
    # For the gateway's own thread

    def current(self) -> ServedModel | None:
        """The model that is loaded, is loading or was loaded last."""

    def routes_by_name(self) -> bool: ...

    def watch(self, on_change: Callable[[ServedModel | None], object]) -> Callable[[], None]:
        """Report the current model at each change. Return what ends that."""

    def pause(self, hold: Hold) -> None: ...

    def resume(self, hold: Hold | None) -> None:
        """End one hold, or all of them."""

    # Slow

    def models(self) -> list[ServedModel]:
        """The current one first."""

    def require(self, name: str) -> ServedModel:
        """Return the model of that name, or raise UnknownModel."""

    def named_by(self, name: str) -> ServedModel | None:
        """Like `require`, but return None for a name that leaves the choice to us."""

    def usual_model(self) -> ServedModel | None:
        """The model for a request that leaves the choice to us."""

    def load(self, model: str, purpose: Purpose | None, remember: bool) -> None: ...

    def unload(self) -> None: ...

    def wait_until_off_card(self) -> None: ...

    def describe(self) -> Json: ...
