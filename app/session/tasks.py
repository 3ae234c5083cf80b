"""Runs the supervisor's tasks, each on a thread of its own."""

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from elbowroom.app.common.errors import as_problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.diagnosis.live.observation import Sample
from elbowroom.app.diagnosis.live.rules import FindingDebouncer, Findings
from elbowroom.app.engine.slots.store import SlotStore
from elbowroom.app.planning.plan import Plan
from elbowroom.app.session import commands, facts
from elbowroom.app.session.commands import Task
from elbowroom.app.session.facts import Fact
from elbowroom.app.session.loading.planner import Planner
from elbowroom.app.session.loading.preparation import prepare

if TYPE_CHECKING:
    from elbowroom.app.history.recorder import HistoryRecorder
    from elbowroom.app.session.engine_run import EngineRun

# The last two arguments are the seconds allowed and a draft model.
Tuner = Callable[[Plan, Planner, Job, float, str | None], object]


class TaskRunner:
    """Runs one task at a time. Only the supervisor's loop calls `start` and `cancel`."""

    def __init__(self, planner: Planner, tuner: Tuner, tell: Callable[[Fact | Sample | Findings], None]) -> None:
        self.slots, self.debouncer = SlotStore(planner.home), FindingDebouncer()
        self.run: EngineRun | None = None
        self.watched, self.makes_room, self.is_running = True, False, False
        self._history: HistoryRecorder | None = None
        self._planner, self._tuner, self._tell, self._job = planner, tuner, tell, Job()

    def start(self, task: Task) -> None:
        is_silent = isinstance(task, commands.DryRun)  # A dry run does not show in the status.
        job = self._job = Job() if is_silent else Job(lambda each: self._tell(facts.Progressed(each)))
        if isinstance(task, commands.Load):
            from elbowroom.app.history.recorder import HistoryRecorder
            from elbowroom.app.session.engine_run import EngineRun

            self._history = self._history or HistoryRecorder(self._planner.home)
            self.run = EngineRun(self._planner, self.slots, self._history, job, self.debouncer, self._tell)
        self.is_running = True
        threading.Thread(target=self._run_task, args=(task, job), name="task", daemon=True).start()

    def cancel(self) -> None:
        self._job.cancel()

    def wake(self) -> None:
        self._job.wake()

    def _run_task(self, task: Task, job: Job) -> None:
        ended = facts.TaskEnded()
        try:
            ended = self._perform(task, job)
        except Exception as error:
            ended = facts.TaskEnded(None if job.cancelled else as_problem(error))
        finally:
            self.run, self.is_running = None, False
            self._tell(ended)

    def _perform(self, task: Task, job: Job) -> facts.TaskEnded:
        if isinstance(task, commands.DryRun):
            return facts.TaskEnded(self._planner.confirm(task.plan, task.rivals, job))
        if isinstance(task, commands.Tune):
            plan = prepare(task.request, task.opened, self._planner, job)
            return facts.TaskEnded(self._tuner(plan, self._planner, job, task.seconds, task.draft))
        assert self.run
        return facts.TaskEnded(self.run.run(replace(task, makes_room=self.makes_room), lambda: self.watched))
