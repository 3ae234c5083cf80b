"""Carries out the gateway's own routes, with the supervisor and the models on this computer."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.text import one_line
from elbowroom.app.common.units import mib
from elbowroom.app.diagnosis.plan_json import plan_to_json
from elbowroom.app.engine.plain_paths import plain_alias
from elbowroom.app.engine.server_output import as_alias
from elbowroom.app.history.request_log import RequestLog
from elbowroom.app.models.local import open_file
from elbowroom.app.models.opening import open_model
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.planning.inputs.extra_flags import may_call_tools
from elbowroom.app.planning.inputs.goal import Goal, Purpose
from elbowroom.app.planning.request import LoadOrigin, LoadRequest
from elbowroom.app.serving.connection import no_model_called
from elbowroom.app.serving.directory import ModelDirectory, context_for_clients
from elbowroom.app.serving.model_names import LONGEST_NAME, folded, means_any_model, nearest_names, spellings
from elbowroom.app.session.status import State, Status
from elbowroom.app.session.supervisor import Event, Supervisor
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
        self._home, self.requests = home, RequestLog()
        self._supervisor, self._directory, self._usual_goal = supervisor, directory, usual_goal

    def current(self) -> ServedModel | None:
        return self.served(self._supervisor.status)

    def resident(self) -> list[ServedModel]:
        return [model for _, model in self._resident()]

    def routes_by_name(self) -> bool:
        return self._supervisor.status.by_name

    def watch(self, on_change: Callable[[list[ServedModel]], object]) -> Callable[[], None]:
        def take(event: Event) -> None:
            if isinstance(event, Status):
                on_change(list(filter(None, map(self.served, event.runners))))

        mailbox = self._supervisor.subscribe(take)
        return lambda: self._supervisor.unsubscribe(mailbox)

    def pause(self) -> None:
        self._supervisor.pause()

    def resume(self) -> None:
        self._supervisor.resume()

    def models(self, anywhere: bool = False) -> list[ServedModel]:
        listed = self._directory.models() if anywhere or self.routes_by_name() else []
        resident = self.resident()
        files, ids = {file for each in resident for file in each.files}, {each.id for each in resident}
        rest = (each for each in listed if each.files.isdisjoint(files) and each.id not in ids)
        # Scripts and `launch` take the first, so it must be one that chats.
        current = self.current()
        return sorted(
            [*resident, *map(self._with_state, rest)],
            key=lambda each: each.role is not ModelRole.CHAT and not (current and current.id == each.id),
        )

    def find(self, name: str, anywhere: bool = False) -> ServedModel | None:
        # The library may have a moved file at its new place.
        resident = [(status, model) for status, model in self._resident() if not _has_lost_its_file(status)]
        if exact := next((model for _, model in resident if model.id == name), None):
            return exact
        found = self._directory.find(name) if anywhere or self.routes_by_name() else []
        running = (model for _, model in resident if any(not each.files.isdisjoint(model.files) for each in found))
        if found:
            return next(running, None) or self._with_state(found[0])
        return next((model for status, model in resident if _is_called(name, model, status)), None)

    def require(self, name: str) -> ServedModel:
        if model := self.find(name):
            return model
        writers = (each.id for each in self.models() if each.role.writes)
        names = ", ".join(repr(one_line(each, 80)) for each in nearest_names(name, writers))
        raise UnknownModel(
            name, f"The nearest: {names}. /v1/models lists them all." if names else "Get one in Elbowroom first."
        )

    def named_by(self, name: str) -> ServedModel | None:
        if not self.routes_by_name() or not name.strip():
            return None
        return self.find(name) if means_any_model(name) else self.require(name)

    def usual_model(self) -> ServedModel | None:
        resident = self._resident()
        if any(status.is_trial for status, _ in resident):  # The user has not chosen a model that is being compared.
            used = (each for each in self._directory.models() if each.role is ModelRole.CHAT and each.last_used)
            return next(used, None)
        if resident and resident[0][0].is_current and (resident[0][1].role.writes or not self.routes_by_name()):
            return resident[0][1]
        models = [each for each in self.models() if each.role is ModelRole.CHAT]
        is_known = models and (models[0].last_used or models[0].plan or len(models) == 1)
        return models[0] if is_known else None

    def projector_of(self, model: ServedModel) -> Path | None:
        known = model.request.projector or model.projector
        if known and known.exists():
            return known
        path = model.variant.path if model.variant else Path(model.request.model)
        with suppress(Problem):
            return projector.path if path and (projector := open_file(path).projector) else None
        return None

    def load(self, model: str, purpose: Purpose | None, remember: bool) -> int:
        """Load a model by a name from the list, a path or a repository. Without one, load the usual model."""
        if (status := self._supervisor.catch_up()).holds:
            raise status.unavailable()
        known = self.find(model, anywhere=True) if model else self.usual_model()
        if not known and "/" not in model and not os.path.lexists(model):
            raise no_model_called(model)
        # The model is opened first, so that a mistyped path does not cost the model that runs.
        opened = None if known else open_model(model, self._home, Job())
        request = known.request.unextended() if known else LoadRequest(model, self._usual_goal(), any_quant=True)
        request = replace(request, origin=LoadOrigin.COMMAND)
        if purpose and purpose is not request.goal.purpose:
            self._supervisor.load(replace(request.for_purpose(purpose), one_off=not remember), opened)
        elif remember:
            self._supervisor.load(replace(request, one_off=False), opened)
        elif not known or known.state not in (ModelState.LOADING, ModelState.LOADED):
            self._supervisor.load(request, opened)
        else:
            self._supervisor.choose(status.of(known.files).runner)
        return self._supervisor.catch_up().of(known.files if known else frozenset({request.model})).runner

    def unload(self, model: ServedModel | None = None) -> None:
        """Take every model off the card, or one as soon as its open answers have ended.

        Under `run` a model only sleeps, since the next request must still find it.
        """
        supervisor, by_name = self._supervisor, self.routes_by_name()
        if not model:
            supervisor.unload() if by_name else supervisor.sleep()
            self.wait_until_off_card()
        elif not (then := supervisor.catch_up().of(model.files)).files.isdisjoint(model.files):

            def has_left(status: Status) -> bool:
                same = (each for each in status.runners if (each.runner, each.engines) == (then.runner, then.engines))
                return not any(each.state in (State.READY, State.STOPPING) for each in same)

            supervisor.displace(then.runner, stays=not by_name)
            supervisor.wait_until(has_left, seconds=_LONGEST_EXIT)

    def wait_until_off_card(self) -> None:
        self._supervisor.wait_until(
            lambda now: not now.measuring.task and all(each.state is not State.STOPPING for each in now.runners),
            seconds=_LONGEST_EXIT,
        )

    def describe(self, runner: int | None = None) -> Json:
        """Describe the server as JSON, with the current model or that of `runner`.

        Scripts rely on these keys: add to them, and never rename one.
        """
        whole = self._supervisor.catch_up()
        status = next((each for each in whole.runners if each.runner == runner), whole)
        model = self.served(status) if _is_resident(status) else None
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
            "measuring": whole.measuring.is_running,
            "models": [self._describe_loaded(each) for each in whole.loaded],
        }

    def _describe_loaded(self, status: Status) -> Json:
        model, plan = self.served(status), status.plan
        assert model and plan
        return {
            "model": model.id,
            "role": model.role,
            "state": status.state,
            "current": status.is_current,
            "context": model.context,
            "vram_mib": mib(plan.memory.vram),
            "ram_mib": mib(plan.memory.host.taken),
            "summary": plan.summary,
        }

    def _resident(self) -> list[tuple[Status, ServedModel]]:
        """Return the models that run, or that will run when they are woken."""
        runners = filter(_is_resident, self._supervisor.status.runners)
        return [(status, model) for status in runners if (model := self.served(status))]

    def _with_state(self, model: ServedModel) -> ServedModel:
        status = self._supervisor.status.of(model.files)
        return replace(model, failed=status.state is State.FAILED and not model.files.isdisjoint(status.files))

    def served(self, status: Status) -> ServedModel | None:
        if not (request := status.request):
            return None
        plan, left = status.plan, self._supervisor.seconds_left(status.runner)
        is_ready, known = status.state is State.READY, self._directory.known_by(status.files)
        variant = plan.variant if plan else known.variant if known else None
        context = plan.context_per_request if plan else request.goal.turn.wanted_context
        return ServedModel(
            known.id if known else request.alias or as_alias(status.model_name or request.model),
            request,
            status.files,
            context_for_clients(context, request, variant),
            variant.shape.trained_context if variant else None,
            not variant or may_call_tools(variant.shape, request.goal.pins),
            state=_STATES.get(status.state, ModelState.UNLOADED),
            failed=status.state is State.FAILED,
            info=status.info,
            variant=variant,
            projector=request.projector or (known.projector if known else None),
            plan=plan if is_ready else None,
            leaves_at=time.time() + left if is_ready and left is not None else None,
        )


def _is_resident(status: Status) -> bool:
    return status.active or (status.is_current and (status.slept or not status.by_name))


def _has_lost_its_file(status: Status) -> bool:
    path = status.plan.variant.path if status.plan and status.by_name and status.state is not State.READY else None
    return path is not None and not path.exists()


def _is_called(name: str, current: ServedModel, status: Status) -> bool:
    """Tell whether `name` means the current model, which the library does not know if it was opened from elsewhere."""
    if len(name) > LONGEST_NAME:
        return False
    names = [current.id, plain_alias(current.id), status.model_name, current.request.model]
    if plan := status.plan:
        names += [f"{each}:{plan.variant.quant}" for each in names]
        names += [path.name, path.stem] if (path := plan.variant.path) else []
    return not set(filter(None, map(folded, names))).isdisjoint(map(folded, spellings(name)))
