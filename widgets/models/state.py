"""Keeps the models on this computer as the page knows them so far, and runs the work that keeps that current."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject, Signal

from elbowroom.app.client import Client
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.request import LoadRequest
from elbowroom.app.profiles.local_model import LocalModel
from elbowroom.app.profiles.survey import Survey, plan_again
from elbowroom.widgets.common.worker import Worker

_BETWEEN_UPDATES = 0.25  # seconds


class LibraryState(QObject):
    changed = Signal()
    failed = Signal(object)  # a Problem
    started = Signal()

    def __init__(self, client: Client, parent: QObject) -> None:
        super().__init__(parent)
        self.client = client
        self.local_models: list[LocalModel] | None = None  # None before the first scan
        self.notes: tuple[str, ...] = ()
        self.filled = 0
        self.scan_worker = Worker(self, self._on_survey, self.failed.emit)
        self.start_worker = Worker(self, self._launch, self.failed.emit)
        self.asking_worker = Worker(self, on_failure=self.failed.emit)
        self.change_worker = Worker(self, self.refresh, self.failed.emit)

    def refresh(self) -> None:
        self.scan_worker.run(partial(self._list, self.local_models or []))

    def start(self, local_model: LocalModel) -> None:
        self.start_worker.run(lambda job: plan_again(local_model, self._today(job)))

    def ask_to_delete(self, local_model: LocalModel) -> None:
        self.asking_worker.run(
            lambda job: self.client.library.prepare_deletion(local_model, self.client.supervisor.status.plans_in_use)
        )

    def delete(self, local_model: LocalModel) -> None:
        client = self.client
        self.change_worker.follow(lambda job: client.library.delete(local_model, client.supervisor.status.plans_in_use))

    def reset_profile(self, local_model: LocalModel) -> None:
        def reset(job: Job) -> None:
            self.client.library.reset_profile(local_model, self.client.saved_goal())
            self.client.model_chat_options.clear_default(local_model.found.path)

        self.change_worker.follow(reset)

    def add_folder(self, folder: Path) -> None:
        self.change_worker.follow(lambda job: self.client.library.add_folder(folder))

    def remove_folder(self, folder: Path) -> None:
        self.change_worker.follow(lambda job: self.client.library.remove_folder(folder))

    def _today(self, job: Job) -> Situation:
        with suppress(Problem):  # a broken engine is reported where it is needed
            self.client.engines.find(job)
        return self.client.next_situation(self.client.saved_goal(), job)

    def _list(self, earlier: list[LocalModel], job: Job) -> tuple[Survey, None]:
        survey = self.client.library.survey(job)
        survey.keep_plans(earlier)
        return survey, None

    def _fill(self, survey: Survey, situation: Situation | None, job: Job) -> tuple[Survey, Situation]:
        situation = situation or self._today(job)
        survey.fill(situation, job, remembered=True, seconds=_BETWEEN_UPDATES)
        return survey, situation

    def _on_survey(self, result: tuple[Survey, Situation | None]) -> None:
        survey, situation = result
        self.local_models, self.notes, self.filled = list(survey.local_models), survey.notes, survey.filled
        self.changed.emit()  # This comes first, so that the table is not filled in competition with the planner.
        if not survey.complete:
            self.scan_worker.run(partial(self._fill, survey, situation))

    def _launch(self, plan: Plan) -> None:
        self.client.supervisor.load(LoadRequest.of(plan), plan.model)
        self.started.emit()
