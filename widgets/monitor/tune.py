"""Shows "Make it faster": the progress of a tuning run, and its before and after."""

from dataclasses import replace

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Progress
from elbowroom.app.measuring.result import SPEED_HEADINGS, TRIAL_HEADINGS, TuningResult
from elbowroom.app.planning.request import LoadOrigin
from elbowroom.app.session.status import State, Status
from elbowroom.widgets.common.controls import Banner, Card, ProgressView, button
from elbowroom.widgets.common.folds import Fold
from elbowroom.widgets.common.layouts import column, row
from elbowroom.widgets.common.table import Table
from elbowroom.widgets.common.text import Label, explain
from elbowroom.widgets.common.worker import Worker
from elbowroom.widgets.supervisor_link import SupervisorLink

_USUAL_SECONDS = 120
_LONGER = 5  # times the usual budget
_MEANWHILE = "The model is stopped while other settings are measured, and then starts again. Leave the computer idle."


class TuneCard(Card):
    """Shows a tuning run. The page places the `begin` button itself."""

    def __init__(self, link: SupervisorLink) -> None:
        self.seconds = _USUAL_SECONDS
        self._link, self._status = link, link.status
        self.begin = button("Make it faster", lambda: self._begin(self.seconds))
        explain(self.begin, "Stops the model for up to two minutes, and measures which settings are fastest here.")
        self.cancel = button("Cancel", link.supervisor.cancel_tuning)
        self.dismiss = button("Dismiss", self.hide, "link")
        self.longer = button("Measure for ten minutes", lambda: self._begin(_LONGER * self.seconds), "link")
        self.undo = button("Forget the tuning", self._forget, "link")
        self.headline, self._details = Label(role="heading", wrap=True), Label(role="muted", wrap=True)
        self.progress, self.problem = ProgressView(), Banner()
        self.speeds = Table("Speeds before and after", SPEED_HEADINGS, 1, 3)
        self.trials = Table("Settings that were tried", TRIAL_HEADINGS, 2, 20)
        self._fold = Fold("What was tried", column(self.trials))
        heading = row((self.headline, 1), self.cancel, self.dismiss)
        links = row(self.longer, self.undo, None, spacing=18)
        super().__init__(heading, self._details, self.progress, self.problem, self.speeds, self._fold, links)
        self.hide()
        self.worker = Worker(self, link.supervisor.load_again, self.problem.report)
        self.worker.finished.connect(self.hide)
        link.status_changed.connect(self._on_status)

    def _begin(self, seconds: int) -> None:
        if request := self._status.request:
            self._link.supervisor.tune(
                replace(request, origin=LoadOrigin.USER), self._status.opened, seconds, resume=True
            )

    def _forget(self) -> None:
        if plan := self._status.plan:
            self.worker.run(
                lambda job: self._link.client.planner.calibration.forget_tunings(plan.model, plan.situation)
            )

    def _on_status(self, status: Status) -> None:
        before, self._status, result = self._status, status, status.tuning
        busy = status.state is State.TUNING
        self.begin.setEnabled(not busy)
        self.progress.set((status.progress or Progress("Stopping the model")) if busy else None)
        if busy == (before.state is State.TUNING) and result is before.tuning:
            return
        if busy:
            self._show("Looking for faster settings", _MEANWHILE)
        elif isinstance(result, TuningResult):
            self._show(result.headline, "\n".join(result.details), result)
        elif isinstance(result, Problem):
            self._show("Your settings stay as they are.", "")
            self.problem.report(result)
        else:
            self.hide()

    def _show(self, headline: str, details: str, result: TuningResult | None = None) -> None:
        busy = self._status.state is State.TUNING
        self.headline.setText(headline)
        self._details.setText(details)
        self.problem.report(None)
        self.speeds.fill(result.speed_rows() if result else ())
        self.trials.fill(result.trial_rows() if result else ())
        shown = {
            self._details: details,
            self.cancel: busy,
            self.dismiss: not busy,
            self.speeds: result and result.before,
            self._fold: result and result.trials,
            self.longer: result and result.untried,
            self.undo: result and result.plan.tuned,
        }
        for widget, is_shown in shown.items():
            widget.setVisible(bool(is_shown))
        self.show()
