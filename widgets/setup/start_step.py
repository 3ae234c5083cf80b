"""Step 5 downloads and loads the model, and shows the progress of each."""

from elbowroom.app.client import Client
from elbowroom.app.common.jobs import Progress
from elbowroom.app.session.status import State, Status
from elbowroom.widgets.common.controls import Banner, Card, ProgressView, button
from elbowroom.widgets.common.engine_update import EngineUpdate
from elbowroom.widgets.common.layouts import row
from elbowroom.widgets.common.text import Badge, Label
from elbowroom.widgets.setup.step import Step
from elbowroom.widgets.supervisor_link import SupervisorLink

_WAITING, _WORKING, _DONE = ("Waiting", "neutral"), ("Under way", "info"), ("Done", "good")
_STAGES = {
    State.PREPARING: (_WORKING, _WAITING),
    State.LOADING: (_DONE, _WORKING),
    State.READY: (_DONE, _DONE),
    State.ASLEEP: (_DONE, _DONE),
}


class StartStep(Step):
    name = "Start"
    next_text = "Start again"

    def __init__(self, client: Client, link: SupervisorLink) -> None:
        super().__init__()
        self._link = link
        self.offer, self.recoveries = button("Apply", link.accept_offer, "primary"), Banner()
        self.engine_update = EngineUpdate(client, self.advance)
        self.problem = Banner(self.offer, self.engine_update.button)
        self.cancel = button("Cancel", link.supervisor.unload)
        self._badges, self._bars = (Badge(), Badge()), (ProgressView(), ProgressView())
        titles = ("Get the model", "Load it into memory")
        cards = (
            Card(row(Label(title, "heading"), None, badge), bar)
            for title, badge, bar in zip(titles, self._badges, self._bars, strict=True)
        )
        self._working = 0
        self.arrange("Starting", "", *cards, self.recoveries, self.problem, self.engine_update, row(self.cancel, None))
        link.status_changed.connect(self._show)

    def can_advance(self) -> bool:
        return self._link.status.state in (State.STOPPED, State.FAILED)

    def leave(self) -> None:
        if self._link.status.state is not State.READY:
            self._link.supervisor.unload()

    def _show(self, status: Status) -> None:
        if not status.request:
            return
        verb = {State.FAILED: "Could not run", State.STOPPED: "Stopped"}.get(status.state, "Starting")
        verb = "Paused before starting" if status.holds else verb
        self.title.setText(f"{verb} {status.model_name}")
        self.subtitle.setText(status.plan.summary if status.plan else status.request.quant or "")
        if stages := _STAGES.get(status.state):
            self._working = int(status.state is not State.PREPARING)
            for badge, stage in zip(self._badges, stages, strict=True):
                badge.set(*stage)
        elif status.holds:
            self._badges[self._working].set("Waits for Resume", "neutral")
        else:
            self._badges[self._working].set(*(("Failed", "bad") if status.problem else ("Cancelled", "neutral")))
        starting = status.state in (State.PREPARING, State.LOADING)
        for index, bar in enumerate(self._bars):
            bar.set((status.progress or Progress("Getting ready")) if starting and index == self._working else None)
        self.cancel.setVisible(starting)
        self.problem.report(status.problem)
        self.engine_update.offer_for(status.problem)
        self.offer.setVisible(status.offer is not None)
        self.recoveries.say(status.change(None), "info")
        self.changed.emit()
