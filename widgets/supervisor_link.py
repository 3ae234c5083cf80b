"""Carries the supervisor's events to the UI thread."""

from PySide6.QtCore import QObject, QTimer, Signal

from elbowroom.app.client import Client
from elbowroom.app.diagnosis.live.rules import Findings
from elbowroom.app.engine.reading import Reading
from elbowroom.app.serving.overview import CurrentModel, foremost
from elbowroom.app.session.status import State, Status
from elbowroom.app.session.supervisor import Event
from elbowroom.widgets.common.worker import on_ui_thread

_OPEN_AFTER_MS = 400  # Opening the address imports much, which would hold up the first page.
STATES = {
    State.STOPPED: ("No model running", "neutral"),
    State.PREPARING: ("Getting ready", "info"),
    State.LOADING: ("Loading", "info"),
    State.READY: ("Running", "good"),
    State.ASLEEP: ("Asleep", "neutral"),
    State.PAUSED: ("Paused", "warning"),
    State.TUNING: ("Tuning", "info"),
    State.STOPPING: ("Stopping", "neutral"),
    State.FAILED: ("Failed", "bad"),
}


def state_label(status: Status) -> tuple[str, str]:
    """Return the word for a status, with the tone to show it in."""
    status = foremost(status)
    if status.made_room and status.state in (State.READY, State.ASLEEP):
        return "Making room", "warning"
    return STATES[status.state]


class SupervisorLink(QObject):
    model_changed = Signal()  # It comes just before the first status of another current model.
    status_changed = Signal(object)
    reading_arrived = Signal(object)
    sample_arrived = Signal(object)
    findings_arrived = Signal(object)

    def __init__(self, client: Client, parent: QObject) -> None:
        super().__init__(parent)
        self.client, self.supervisor = client, client.supervisor
        client.serve(client.saved_serving(), client.saved_room_rules(), by_name=False)
        self.supervisor.open(binds=False)  # A model may be ready before the timer below has fired.
        self.status = self.supervisor.catch_up()
        self._current = CurrentModel()
        self.supervisor.subscribe(on_ui_thread(self, self._deliver))
        QTimer.singleShot(_OPEN_AFTER_MS, self, self.supervisor.open)

    def pause_or_resume(self) -> None:
        self.supervisor.resume() if self.status.holds else self.supervisor.pause()

    def accept_offer(self) -> None:
        if offer := self.status.offer:
            self.supervisor.apply(offer)

    def _deliver(self, event: Event) -> None:
        if isinstance(event, Status):
            self.status = event
            if self._current.changes_with(event):
                self.model_changed.emit()
            self.status_changed.emit(event)
        elif isinstance(event, Findings):
            self.findings_arrived.emit(event)
        elif not isinstance(event, Reading):
            self.sample_arrived.emit(event)
        elif self._current.owns(event):
            self.reading_arrived.emit(event)
