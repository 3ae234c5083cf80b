"""Makes the slow calls that a chat needs about its model."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from elbowroom.app.chat.advice import Adviser, is_too_slow
from elbowroom.app.chat.answering import ChatResult, reply
from elbowroom.app.chat.asking import Piece
from elbowroom.app.chat.forecast import ReadingForecast, forecast_reading
from elbowroom.app.chat.models import (
    ChatModelList,
    is_running,
    is_user_starting,
    list_models,
    load_for_chat,
    status_of,
    wait_to_load,
)
from elbowroom.app.chat.store import ChatModel, Options, Turn
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.models.local import read_projector
from elbowroom.app.models.opening import open_model
from elbowroom.app.planning.inputs.goal import Goal
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.app.serving.directory import ModelDirectory
from elbowroom.app.session.status import State, Status
from elbowroom.app.session.supervisor import Supervisor
from elbowroom.app.session.tickets import ServedModel
from elbowroom.app.store.home import Home


@dataclass(frozen=True)
class ChatService:
    home: Home
    supervisor: Supervisor
    directory: ModelDirectory
    served: Callable[[Status], ServedModel | None]  # the current model, as the gateway names it
    usual_goal: Callable[[], Goal]
    next_situation: Callable[[Goal, Job], Situation]

    def models(self, wanted: ChatModel | None) -> ChatModelList:
        return list_models(self.directory, self.supervisor.catch_up(), wanted, self.usual_goal())

    def adviser(self, model: ChatModel | None, job: Job) -> Adviser:
        situation = partial(self.next_situation, self.usual_goal(), job)
        return Adviser(self.models(model), self.supervisor.catch_up(), self.home, situation, job)

    def check_speed(self, model: ChatModel | None, job: Job) -> None:
        """Raise TooSlow if the model would crawl. While the user starts a model, that one will answer instead."""
        status = self.supervisor.catch_up()
        running = status_of(model, status).plan if is_running(model, status) else None
        if is_user_starting(status) or (running and not is_too_slow(running, self.home)):
            return  # This spares most messages a look through the library.
        if warning := self.adviser(model, job).too_slow():
            raise warning

    def reply(
        self,
        model: ChatModel | None,
        turns: Sequence[Turn],
        options: Options,
        on_piece: Callable[[Piece], None],
        job: Job,
        longer: Plan | None = None,
    ) -> ChatResult:
        """Load the model and get its answer. With `longer`, the model is first restarted with that plan."""
        if longer:
            wait_to_load(self.supervisor, job)
            self.supervisor.apply(longer)
        status = load_for_chat(self.supervisor, self.directory, model, self.usual_goal(), job)
        return reply(self.supervisor, self.served(status), turns, options, on_piece, job)

    def forecast(self, model: ChatModel | None, turns: Sequence[Turn], job: Job) -> ReadingForecast:
        """Predict how long the new message takes to read, without loading or waking the model."""
        status = status_of(model, self.supervisor.catch_up())
        running = status.plan if is_running(model, status) else None
        engine = status.address if running and status.is_current and status.state is State.READY else None
        plan = running or self._plan_for(model, job)
        return forecast_reading(turns, plan, engine, lambda plan: self.next_situation(plan.situation.goal, job), job)

    def _plan_for(self, wanted: ChatModel | None, job: Job) -> Plan | None:
        """Return the plan that Send would start, or None if there is none. Send itself then says why."""
        with suppress(Problem):
            request = self.models(wanted).require().request
            model = open_model(request.model, self.home, job)
            projector = read_projector(request.projector) if request.projector else model.projector
            model = replace(model, name=request.name or model.name, projector=projector)
            return plan_variant(model, model.variants[0], self.next_situation(request.goal, job))
        return None
