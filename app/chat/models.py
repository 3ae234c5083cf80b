"""Finds the model that a conversation talks to on this computer, and loads it."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from elbowroom.app.chat.asking import ON_THE_WAY, is_swapped_out
from elbowroom.app.chat.store import ChatModel
from elbowroom.app.common.errors import Missing, Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.text import one_line
from elbowroom.app.models.model import Variant
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.planning.inputs.goal import Goal
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.request import LoadOrigin, LoadRequest
from elbowroom.app.serving.directory import ModelDirectory
from elbowroom.app.serving.own_request import ModelStopped
from elbowroom.app.session.status import State, Status
from elbowroom.app.session.supervisor import Supervisor


@dataclass(frozen=True)
class ChatModelChoice:
    label: str  # The label is unique, which a model's name may not be.
    model: ChatModel
    files: frozenset[str]
    request: LoadRequest
    variant: Variant | None = None  # This is None until its header has been read.
    projector: Path | None = None
    calls_tools: bool = False


@dataclass(frozen=True)
class ChatModelList:
    choices: tuple[ChatModelChoice, ...]  # the most recently used first
    wanted: ChatModel | None
    chosen: ChatModelChoice | None  # the wanted one, or the usual one for a chat that has none yet

    @property
    def problem(self) -> Missing | None:
        return None if self.chosen else self._missing()

    def require(self) -> ChatModelChoice:
        if not self.chosen:
            raise self._missing()
        return self.chosen

    def _missing(self) -> Missing:
        gone = self.wanted and f"{one_line(self.wanted.name, 80)} is no longer on this computer."
        if gone and self.choices:
            return ModelGone(gone, "Choose another model to go on with this chat.")
        return ModelGone(gone or "There is no model on this computer yet.", "Set one up, and it will answer here.")


class ModelGone(Missing):
    pass


@dataclass(frozen=True)
class ModelOffer:
    """Describes a button that starts `plan`."""

    button: str
    about: str
    plan: Plan
    model: ChatModel | None = None  # This is None until the model has been downloaded.


class TooSlow(Problem):
    def __init__(self, what: str, offers: Sequence[ModelOffer]) -> None:
        super().__init__(what, offers[0].about if offers else "No model that Elbowroom knows would be quick here.")
        self.offers = tuple(offers)


def running_model(status: Status) -> ChatModel | None:
    """Return the model that runs, sleeps or is loading, once its file is known."""
    if not status.active or not status.files or not status.role.writes:
        return None
    path = status.plan and status.plan.variant.path
    return ChatModel(status.model_name, os.path.realpath(path) if path else min(status.files))


def is_running(model: ChatModel | None, status: Status) -> bool:
    return model is not None and (own := status_of(model, status)).active and model.file in own.files


def status_of(model: ChatModel | None, status: Status) -> Status:
    """Return the status of a chat's model, which may be loaded beside the current one."""
    return status.of(frozenset({model.file})) if model else status


def is_user_starting(status: Status) -> bool:
    """Tell whether the user is starting a model outside the chat. Waking from sleep does not count."""
    is_loading = status.state in (State.PREPARING, State.LOADING)
    return is_loading and status.request is not None and status.request.origin is LoadOrigin.USER and not status.slept


def list_models(directory: ModelDirectory, status: Status, wanted: ChatModel | None, goal: Goal) -> ChatModelList:
    """List the models that a chat can choose. The wanted one is looked for by its file, and then by its name."""
    served = [each for each in directory.models() if each.role is ModelRole.CHAT]
    sharing = Counter(each.request.name for each in served)
    choices = []
    for each in served:
        model = ChatModel(each.request.name or each.id, os.path.realpath(each.request.model))
        label, calls_tools = each.id if sharing[model.name] > 1 else model.name, bool(each.variant) and each.calls_tools
        choices.append(
            ChatModelChoice(label, model, each.files, each.request, each.variant, each.projector, calls_tools)
        )

    def with_file(file: str) -> ChatModelChoice | None:
        return next((each for each in choices if file in each.files), None)

    # Either may be a file that was opened from outside the library.
    for other in (running := running_model(status), wanted):
        if other and not with_file(other.file) and (other is running or os.path.isfile(other.file)):  # noqa: PTH113
            request = LoadRequest(other.file, goal, name=other.name, alias=other.name)
            choices.append(ChatModelChoice(other.name, other, frozenset({other.file}), request))
    if not wanted:
        chosen = with_file(running.file) if running else next(iter(choices), None)
    elif not (chosen := with_file(wanted.file)):
        namesakes = [each for each in choices if each.model.name == wanted.name]
        namesakes += filter(None, (with_file(min(each.files)) for each in directory.find(wanted.name)))
        chosen = next(iter(namesakes), None)
    return ChatModelList(tuple(choices), wanted, chosen)


def wait_to_load(supervisor: Supervisor, job: Job) -> Status:
    """Return the status if the chat may load a model. Raises Problem during a pause or a tuning."""
    job.check()
    if (status := supervisor.catch_up()).holds or status.state is State.TUNING:
        raise status.unavailable()
    return status


def load_for_chat(
    supervisor: Supervisor, directory: ModelDirectory, wanted: ChatModel | None, goal: Goal, job: Job
) -> Status:
    """Load the model before asking, since what is sent depends on its plan. A pause and a tuning are left alone.

    Return that model's own status. Another program's model may take its place at once.
    """
    ours = supervisor.catch_up()
    if not is_user_starting(ours) and not is_running(wanted, ours):
        chosen = list_models(directory, ours, wanted, goal).require()
        if not is_running(wanted := chosen.model, ours := supervisor.catch_up()):
            ours = wait_to_load(supervisor, job)
        if not is_running(wanted, ours):
            supervisor.load(replace(chosen.request, origin=LoadOrigin.CHAT))
            ours = supervisor.catch_up().of(frozenset({chosen.request.model}))
    ours = ours if is_user_starting(ours) else status_of(wanted, ours)

    def own(now: Status) -> Status:
        return next((each for each in now.runners if each.runner == ours.runner), now)

    status = own(supervisor.wait_until(lambda now: own(now).state not in ON_THE_WAY, job))
    if status.state is State.STOPPED:
        raise ModelStopped
    if is_swapped_out(ours.files, status):
        return ours
    if status.state not in (State.READY, State.ASLEEP):
        raise status.problem or status.unavailable()
    return status
