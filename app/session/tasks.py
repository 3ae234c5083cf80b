"""Runs the runners' tasks and the measuring, each on a thread of its own."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from elbowroom.app.common.errors import as_problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.diagnosis.live.observation import Sample
from elbowroom.app.diagnosis.live.rules import FindingDebouncer, Findings
from elbowroom.app.engine.slots.store import SlotStore
from elbowroom.app.hardware.machine import Machine
from elbowroom.app.planning.plan import Plan
from elbowroom.app.session import commands, facts
from elbowroom.app.session.card_users import CardUsers
from elbowroom.app.session.commands import Measure, Task
from elbowroom.app.session.loading.neighbours import Neighbours
from elbowroom.app.session.loading.planner import Planner
from elbowroom.app.session.loading.preparation import prepare
from elbowroom.app.session.scheduler import SchedulerState

if TYPE_CHECKING:
    from elbowroom.app.history.recorder import HistoryRecorder
    from elbowroom.app.session.engine_run import EngineRun

# The last two arguments are the seconds allowed and a draft model.
Tuner = Callable[[Plan, Planner, Job, float, str | None], object]
News = facts.TaskFact | Sample | Findings


@dataclass
class _Running:
    job: Job
    run: "EngineRun | None" = None
    has_turn: threading.Event = field(default_factory=threading.Event)


class Tasks:
    """Runs one task for each runner. Only the supervisor's loop calls `start`, `proceed` and `cancel`."""

    def __init__(
        self, planner: Planner, tuner: Tuner, state: Callable[[], SchedulerState], tell: Callable[[int, News], None]
    ) -> None:
        self.slots, self.dismissed = SlotStore(planner.home), set[str]()
        self.watched, self.makes_room = True, False
        self.card_users = CardUsers(planner.home)
        self.before_measuring: Machine | None = None  # This is set for as long as the measuring may hold memory.
        self._history: HistoryRecorder | None = None
        self._planner, self._tuner, self._state, self._tell = planner, tuner, state, tell
        self._running: dict[int, _Running] = {}

    def run_of(self, number: int) -> "EngineRun | None":
        return running.run if (running := self._running.get(number)) else None

    def is_running(self, number: int) -> bool:
        return number in self._running

    def neighbours(self, but: int | None = None) -> Neighbours:
        runs = ((number, self.run_of(number)) for number in self._state().by_use if number != but)
        return Neighbours({number: monitor for number, run in runs if run and (monitor := run.live_monitor)})

    def start(self, number: int, task: Task | Measure) -> None:
        tell = partial(self._tell, number)
        is_silent = isinstance(task, commands.DryRun)  # A dry run does not show in the status.
        running = _Running(Job() if is_silent else Job(lambda each: tell(facts.Progressed(each))))
        if isinstance(task, commands.Load):
            from elbowroom.app.history.recorder import HistoryRecorder
            from elbowroom.app.session.engine_run import EngineRun, TaskLink

            self._history = self._history or HistoryRecorder(self._planner.home)
            link = TaskLink(
                tell,
                partial(self._wait_for_turn, number, running),
                partial(self.neighbours, number),
                lambda: self.watched and self._state().current == number,
            )
            debouncer = FindingDebouncer(self.dismissed)
            running.run = EngineRun(self._planner, self.slots, self._history, running.job, debouncer, link)
        self._running[number] = running
        try:
            threading.Thread(target=self._run_task, args=(number, task, running), name="task", daemon=True).start()
        except RuntimeError:
            del self._running[number]
            raise

    def proceed(self, number: int) -> None:
        if running := self._running.get(number):
            running.has_turn.set()
            running.job.wake()

    def cancel(self, numbers: Iterable[int]) -> None:
        for running in filter(None, map(self._running.get, numbers)):
            running.job.cancel()

    def wake(self) -> None:
        for running in list(self._running.values()):
            running.job.wake()

    def _wait_for_turn(self, number: int, running: _Running, without: frozenset[int] | None) -> None:
        running.has_turn.clear()
        self._tell(number, facts.TurnWanted(without))
        while not running.has_turn.is_set():
            running.job.wait(1)

    def _run_task(self, number: int, task: Task | Measure, running: _Running) -> None:
        result: object = None
        try:
            if isinstance(task, commands.DryRun):
                result = self._planner.confirm(task.plan, task.rivals, running.job)
            else:
                with self.card_users.using(isinstance(task, Measure), running.job):
                    result = self._perform(number, task, running)
        except Exception as error:
            result = None if running.job.cancelled else as_problem(error)
        finally:
            del self._running[number]
            self._tell(number, facts.TaskEnded(result))

    def _perform(self, number: int, task: commands.Load | commands.Tune | Measure, running: _Running) -> object:
        job = running.job
        if isinstance(task, Measure):
            return self._measure(task, running)
        if isinstance(task, commands.Tune):  # Any other engine would disturb the measuring.
            alone = partial(self._wait_for_turn, number, running, None)
            plan = prepare(task.request, task.opened, self._planner, job, take_turn=lambda *_: alone())
            return self._tuner(plan, self._planner, job, task.seconds, task.draft)
        assert running.run
        return running.run.run(replace(task, makes_room=self.makes_room))

    def _measure(self, task: Measure, running: _Running) -> object:
        while not running.has_turn.is_set():  # The watch on the cards first looks for a game that runs already.
            running.job.wait(1)
        running.job.check()
        self.before_measuring = self._planner.machine()
        try:
            return task.work(running.job)
        finally:
            self.before_measuring = None
