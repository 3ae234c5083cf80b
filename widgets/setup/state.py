"""Keeps what the user has chosen so far in the wizard, and what app/ makes of it."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from PySide6.QtCore import QObject, QTimer, Signal

from elbowroom.app.client import Client
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.hardware.machine import Machine
from elbowroom.app.models.downloads.queue import QueuedDownload
from elbowroom.app.models.model import Model, Variant
from elbowroom.app.models.opening import open_model
from elbowroom.app.planning.inputs.goal import Goal, Pins
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.plan import Plan, Recommendation
from elbowroom.app.planning.request import LoadRequest
from elbowroom.app.planning.search.replanning import plan_as_chosen, recommend_beside_pins, worth_replanning
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.widgets.common.worker import Worker

_SETTLING_MS = 600
_SLIDER_RESTS = 0.2  # seconds


class WizardState(QObject):
    machine_read = Signal()
    situation_changed = Signal()  # The situation has changed enough to change a plan.
    model_opened = Signal()
    planned = Signal()
    download_wanted = Signal(object)

    def __init__(self, client: Client, parent: QObject) -> None:
        super().__init__(parent)
        self.client = client
        self.goal = client.saved_goal()
        self.machine: Machine | None = None
        self.situation: Situation | None = None
        self.model: Model | None = None
        self.variant: Variant | None = None  # None follows the recommendation
        self.recommendation: Recommendation | None = None
        self.plan: Plan | None = None
        self.engine_worker = Worker(self, self.read_machine)
        self.machine_worker = Worker(self, self._on_machine)
        self.model_worker = Worker(self, self._on_model)
        self.quants_worker = Worker(self, self._on_recommendation)
        self.plan_worker = Worker(self, self._on_plan)
        self.check_worker = Worker(self, lambda plan: self._on_plan(plan) if plan else None)
        self._settled = QTimer(self, singleShot=True, interval=_SETTLING_MS)
        self._promised: str | None = None
        self._given: Goal | None = None  # The model that is being opened starts from this goal.
        self._own: Goal | None = None  # the user's own goal, while a model's profile stands in its place
        self._untouched = self.goal  # This is the goal as it was when the model was opened.
        self._has_chosen_goal = False  # The user has chosen a goal since a model was last opened or started.
        self._arriving = False  # the model's other quants are still being read
        self._settled.timeout.connect(self._confirm)
        self.model_worker.shared.connect(self._on_model)

    @property
    def planning(self) -> bool:
        return self.quants_worker.busy or self.plan_worker.busy

    def chosen_plan(self) -> Plan | None:
        """Return the plan with the newest choices, even if the figures on screen have yet to catch up with them."""
        if not self.plan or not self.situation:
            return None
        return replace(self.plan, variant=self.variant or self.plan.variant, situation=self.situation)

    @property
    def is_running(self) -> bool:
        """Tell whether the open model runs or sleeps, at any of its quants."""
        paths = {each.path for each in self.model.variants} if self.model else set()
        return any(plan.variant.path in paths for plan in self.client.supervisor.status.plans_in_use)

    @property
    def has_profile(self) -> bool:
        """Tell whether the chosen file has run before, and nothing is left to download for these settings."""
        plan = self.plan
        is_whole = plan and plan.variant.path and not plan.download_size
        return bool(plan and is_whole and self.client.planner.last_loads.latest([plan.variant]))

    def prepare_engine(self) -> None:
        self.engine_worker.run(self.client.engines.require)

    def read_machine(self) -> None:
        goal = self.goal
        if not self.check_worker.busy:  # A dry run's VRAM would look like the desktop growing.
            self.machine_worker.follow(lambda job: self.client.next_situation(goal, job))

    def start(self) -> bool:
        """Start the chosen plan, and return whether there was one."""
        if plan := self.chosen_plan():
            self._has_chosen_goal = False
            self.stop_checking()
            self.client.supervisor.load(LoadRequest.of(plan, any_quant=self.variant is None), plan.model)
        return plan is not None

    def save_profile(self) -> None:
        """Keep the chosen settings for the model's next start."""
        if plan := self.chosen_plan():
            self.stop_checking()
            self.client.planner.last_loads.change(plan_variant(plan.model, plan.variant, plan.situation))

    def keep_goal(self, **choice: Any) -> None:
        """Change the purpose or the preference, and save it for the next start too."""
        self._own, self._has_chosen_goal = self._own and replace(self._own, **choice), True
        self._change_goal(replace(self.goal, **choice))
        self.situation_changed.emit()
        with suppress(Problem):  # it holds for this run even where it cannot be kept
            self.client.settings.save(**choice)

    def leave_profile(self) -> None:
        if own := self._own:
            self._own = None
            self._change_goal(own)
            self.situation_changed.emit()

    def open(self, reference: str, quant: str | None = None, goal: Goal | None = None) -> None:
        """Open a model. `quant` is the one that was promised, and is used if the model turns out to have it."""
        self._given = goal
        self.stop_checking()
        for worker in (self.quants_worker, self.plan_worker):
            worker.cancel()
        self.model = self.variant = self.recommendation = self.plan = None
        worker, self._arriving, self._promised = self.model_worker, False, quant

        def open_for_chat(job: Job) -> Model:
            return open_model(
                reference, self.client.home, job, lambda part: worker.share(job, part.writing())
            ).writing()

        worker.run(open_for_chat)

    def download_later(self) -> None:
        if plan := self.chosen_plan():
            self.download_wanted.emit(
                QueuedDownload(plan.model.name, plan.model.reference, plan.variant.quant, self.goal.vision)
            )

    def choose_variant(self, variant: Variant) -> None:
        self.variant = variant
        self._replan_chosen()

    def pin(self, **pins: Any) -> None:
        """Pin these settings. The quant is held as it is, so that it does not change under a slider."""
        self.variant = self.variant or (self.plan.variant if self.plan else None)
        self._change_goal(replace(self.goal, pins=replace(self.goal.pins, **pins)), _SLIDER_RESTS)

    def adopt(self, plan: Plan) -> None:
        """Take up an alternative: another model, another quant or other settings."""
        if not self.model or plan.model.reference != self.model.reference:
            self.open(plan.model.reference, plan.variant.quant, replace(self.goal, pins=Pins()))
            return
        self.variant = next((each for each in self.model.variants if each.quant == plan.variant.quant), None)
        self._change_goal(plan.situation.goal)

    def limit(self, reserve: int | None, vram_cap: int | None, vision: bool) -> None:
        self._change_goal(replace(self.goal, reserve=reserve, vram_cap=vram_cap, vision=vision))

    def forget_limits(self) -> None:
        """Forget the limits that were learned from this model's failed loads."""
        self.client.planner.calibration.forget(self.model)
        self.situation = None
        self.stop_checking()
        self.read_machine()

    def stop_checking(self) -> None:
        self._settled.stop()
        self.check_worker.cancel()

    def reset(self) -> None:
        self.variant = None
        self._change_goal(replace(self.goal, pins=Pins()))

    def _on_machine(self, situation: Situation) -> None:
        self.machine = situation.machine
        self.machine_read.emit()
        if self.situation is None or worth_replanning(self.situation, situation):
            self.situation = situation
            self._change_goal(self.goal)
            self.situation_changed.emit()

    def _on_model(self, model: Model) -> None:
        is_more, self._arriving = self._arriving, model.unread > 0
        if not is_more:
            self.quants_worker.cancel()
            self.plan_worker.cancel()
            self.variant = self.recommendation = self.plan = None
            self.goal = self._untouched = self._own or replace(self.goal, pins=Pins())
            self._own = None
        promised = next((each for each in model.variants if each.quant == self._promised), None)
        if promised and not promised.path and (model.unread or any(each.path for each in model.variants)):
            promised = None  # the planner takes a quant that is on disk, if one suits
        self.model, self.variant = model, self.variant or promised
        if self.goal is self._untouched and (profile := self._given or self._take_profile(model)):
            self._own, self.goal = self.goal, profile
        self._has_chosen_goal &= self._arriving
        self._change_goal(self.goal)
        if not is_more:
            self.model_opened.emit()

    def _take_profile(self, model: Model) -> Goal | None:
        """Choose the file that ran last and return its goal, unless the user has just asked for another of either."""
        if self._promised and not self.variant and model.unread:
            return None
        ran = self.client.planner.last_loads.latest([self.variant] if self.variant else model.variants)
        if not ran or (self._has_chosen_goal and ran[1].goal.purpose is not self.goal.purpose):
            return None
        self.variant, last = ran
        return last.goal

    def _change_goal(self, goal: Goal, pause: float = 0) -> None:
        """Plan for a new goal. The other quants are compared after `pause` seconds without another change."""
        self.goal = goal
        self.situation = situation = self.situation and replace(
            self.situation, goal=self.client.supervisor.status.as_served(goal)
        )
        if situation and (model := self.model):
            self._replan_chosen()

            def compare(job: Job) -> Recommendation:
                job.sleep(pause)
                return recommend_beside_pins(model, situation)

            (self.quants_worker.run if pause else self.quants_worker.follow)(compare)

    def _on_recommendation(self, recommendation: Recommendation) -> None:
        self.recommendation = recommendation
        self._replan_chosen()

    def _replan_chosen(self) -> None:
        self.stop_checking()
        if (recommendation := self.recommendation) and (situation := self.situation):
            variant = self.variant
            self.plan_worker.follow(lambda job: plan_as_chosen(recommendation, variant, situation))

    def _on_plan(self, plan: Plan) -> None:
        self.plan = plan
        self.planned.emit()
        if not plan.memory.confirmed and not plan.model.unread and plan.situation.traits.dry_run:
            self._settled.start()

    def _confirm(self) -> None:
        plan, recommendation = self.plan, self.recommendation
        if plan and recommendation and not self.planning:
            self.machine_worker.cancel()
            self.check_worker.run(lambda job: self.client.supervisor.confirm(plan, recommendation.plans, job))
