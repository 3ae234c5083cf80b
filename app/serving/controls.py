"""Carries out the gateway's own routes, with the supervisor and the models on this computer."""

import os
from collections.abc import Callable
from dataclasses import replace

from elbowroom.app.common.jobs import Job
from elbowroom.app.diagnosis.plan_json import plan_to_json
from elbowroom.app.engine.plain_paths import plain_alias
from elbowroom.app.engine.server_output import as_alias
from elbowroom.app.models.opening import open_model
from elbowroom.app.planning.inputs.extra_flags import may_call_tools
from elbowroom.app.planning.inputs.goal import Goal, Purpose
from elbowroom.app.planning.request import LoadOrigin, LoadRequest
from elbowroom.app.serving.connection import no_model_called
from elbowroom.app.serving.directory import ModelDirectory
from elbowroom.app.serving.model_names import LONGEST_NAME, folded, means_any_model, nearest_names, spellings
from elbowroom.app.session.status import State, Status
from elbowroom.app.session.supervisor import Supervisor
from elbowroom.app.session.tickets import Json, ModelState, ServedModel, UnknownModel
from elbowroom.app.store.home import Home

_STATES = {
    State.PREPARING: ModelState.LOADING,
    State.LOADING: ModelState.LOADING,
    State.READY: ModelState.LOADED,
    State.ASLEEP: ModelState.SLEEPING,
}
_LONGEST_EXIT = 10.0  # seconds


class ServerControls:
    """Implements GatewayControls."""

    def __init__(
        self, supervisor: Supervisor, directory: ModelDirectory, usual_goal: Callable[[], Goal], home: Home
    ) -> None:
        self._home = home
        self._supervisor, self._directory, self._usual_goal = supervisor, directory, usual_goal

    def current(self) -> ServedModel | None:
        return self.served(self._supervisor.status)

    def routes_by_name(self) -> bool:
        return self._supervisor.status.by_name

    def watch(self, on_change: Callable[[ServedModel | None], object]) -> Callable[[], None]:
        mailbox = self._supervisor.subscribe(lambda event: isinstance(event, Status) and on_change(self.served(event)))
        return lambda: self._supervisor.unsubscribe(mailbox)

    def pause(self) -> None:
        self._supervisor.pause()

    def resume(self) -> None:
        self._supervisor.resume()

    def models(self) -> list[ServedModel]:
        listed = self._directory.models() if self.routes_by_name() else []
        if not (current := self._resident()):
            return [self._with_state(each) for each in listed]
        return [current, *(each for each in listed if each.files.isdisjoint(current.files) and each.id != current.id)]

    def find(self, name: str) -> ServedModel | None:
        status, current = self._supervisor.status, self._resident()
        if current and current.state is not ModelState.LOADED and status.by_name and _has_lost_its_file(status):
            current = None  # the library may have it at its new place
        if current and name == current.id:
            return current
        found = self._directory.find(name) if status.by_name else []
        if current and any(not each.files.isdisjoint(current.files) for each in found):
            return current
        if found:
            return self._with_state(found[0])
        return current if current and _is_called(name, current, status) else None

    def require(self, name: str) -> ServedModel:
        if model := self.find(name):
            return model
        raise UnknownModel(name, nearest_names(name, (each.id for each in self.models())))

    def named_by(self, name: str) -> ServedModel | None:
        if not self.routes_by_name() or not name.strip():
            return None
        return self.find(name) if means_any_model(name) else self.require(name)

    def usual_model(self) -> ServedModel | None:
        if current := self._resident():
            return current
        models = self.models()
        return models[0] if models and (models[0].last_used or len(models) == 1) else None

    def load(self, model: str, purpose: Purpose | None, remember: bool) -> None:
        """Load a model by a name from the list, a path or a repository. Without one, load the usual model."""
        if (status := self._supervisor.catch_up()).holds:
            raise status.unavailable()
        known = (self.find(model) or next(iter(self._directory.find(model)), None)) if model else self.usual_model()
        if not known and "/" not in model and not os.path.lexists(model):
            raise no_model_called(model)
        # The model is opened first, so that a mistyped path does not cost the model that runs.
        opened = None if known else open_model(model, self._home, Job())
        request = known.request if known else LoadRequest(model, self._usual_goal(), any_quant=True)
        request = replace(request, origin=LoadOrigin.COMMAND)
        if purpose and purpose is not request.goal.purpose:
            self._supervisor.load(replace(request.for_purpose(purpose), one_off=not remember), opened)
        elif remember:
            self._supervisor.load(replace(request, one_off=False), opened)
        elif not known or known.state not in (ModelState.LOADING, ModelState.LOADED):
            self._supervisor.load(request, opened)

    def unload(self, model: ServedModel | None = None) -> None:
        """Take the model off the card.

        Under `run` it only sleeps, since the next request must still find that one model.
        """
        self._supervisor.unload() if self.routes_by_name() else self._supervisor.sleep()
        self.wait_until_off_card()

    def wait_until_off_card(self) -> None:
        self._supervisor.wait_until(lambda now: now.state is not State.STOPPING, seconds=_LONGEST_EXIT)

    def describe(self) -> Json:
        """Describe the server as JSON. Scripts rely on these keys: add to them, and never rename one."""
        status, model = self._supervisor.catch_up(), self._resident()
        progress, problem = status.progress, status.problem
        return {
            "state": status.state,
            "url": status.address and status.address.url,
            "pid": os.getpid(),
            "model": model and model.id,
            "context": model and model.context,
            "routes_by_name": status.by_name,
            "paused": bool(status.holds),
            "make_room": "auto" if self._supervisor.room_rules.automatic else "ask",
            "made_room_for": status.made_room and status.made_room.name,
            "note": status.room_line or None,
            "progress": progress and {"stage": progress.stage, "done": progress.done, "total": progress.total},
            "problem": problem and {"what": problem.what, "next_step": problem.next_step},
            "summary": status.running.summary if status.running else None,
            "plan": plan_to_json(status.running) if status.running else None,
        }

    def _resident(self) -> ServedModel | None:
        """Return the model that runs, or that will run when it is woken."""
        status = self._supervisor.status
        return self.served(status) if status.active or status.slept or not status.by_name else None

    def _with_state(self, model: ServedModel) -> ServedModel:
        status = self._supervisor.status
        return replace(model, failed=status.state is State.FAILED and not model.files.isdisjoint(status.files))

    def served(self, status: Status) -> ServedModel | None:
        if not (request := status.request):
            return None
        plan = status.plan
        return ServedModel(
            self._directory.id_of(status.files) or request.alias or as_alias(status.model_name or request.model),
            request,
            status.files,
            plan.context_per_request if plan else request.goal.turn.wanted_context,
            plan.variant.shape.trained_context if plan else None,
            not plan or may_call_tools(plan.variant.shape, request.goal.pins),
            state=_STATES.get(status.state, ModelState.UNLOADED),
            failed=status.state is State.FAILED,
            info=status.info,
            variant=plan.variant if plan else None,
            plan=plan if status.state is State.READY else None,
        )


def _has_lost_its_file(status: Status) -> bool:
    return bool(status.plan and status.plan.variant.path and not status.plan.variant.path.exists())


def _is_called(name: str, current: ServedModel, status: Status) -> bool:
    """Tell whether `name` means the current model, which the library does not know if it was opened from elsewhere."""
    if len(name) > LONGEST_NAME:
        return False
    names = [current.id, plain_alias(current.id), status.model_name, current.request.model]
    if plan := status.plan:
        names += [f"{each}:{plan.variant.quant}" for each in names]
        names += [path.name, path.stem] if (path := plan.variant.path) else []
    return not set(filter(None, map(folded, names))).isdisjoint(map(folded, spellings(name)))
