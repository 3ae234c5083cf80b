"""Follows how well this computer is known, and starts the measuring when app/ says that it is due."""

from PySide6.QtCore import QObject, QTimer, Signal

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job, Progress
from elbowroom.app.measuring.rates.result import RatesResult
from elbowroom.app.measuring.rates.service import RatesStanding
from elbowroom.app.session.status import Status
from elbowroom.widgets.common.worker import Worker
from elbowroom.widgets.supervisor_link import SupervisorLink

_LOOK_INTERVAL_MS = 15_000


class MeasuringState(QObject):
    changed = Signal()
    measured = Signal()  # A run has ended, so plans may have new rates.

    def __init__(self, link: SupervisorLink, parent: QObject) -> None:
        super().__init__(parent)
        self.link, self._client = link, link.client
        self.measuring, self._room_line = link.status.measuring, link.status.room_line
        self.standing: RatesStanding | None = None
        self._has_started = False  # The supervisor does the trying again, so one start is enough.
        self._conditions: object = None
        self.worker, self._saving = Worker(self, self._on_standing), Worker(self, self.look)
        link.status_changed.connect(self._on_status)
        timer = QTimer(self, interval=_LOOK_INTERVAL_MS)
        timer.timeout.connect(lambda: self.worker.follow(self._read_if_changed))
        timer.start()

    @property
    def progress(self) -> Progress | None:
        return self.measuring.progress if self.measuring.is_running else None

    @property
    def result(self) -> RatesResult | None:
        return outcome if isinstance(outcome := self.measuring.outcome, RatesResult) else None

    @property
    def problem(self) -> Problem | None:
        """Return what went wrong with the latest run, once no other is to follow it."""
        outcome = self.result.problem if self.result else self.measuring.outcome
        return outcome if isinstance(outcome, Problem) and not self.measuring.wanted else None

    def look(self) -> None:
        self.worker.follow(self._read)

    def start(self, checks_load: bool = False) -> None:
        self._has_started = True
        self._client.measurer.start(checks_load)

    def cancel(self) -> None:
        self._client.supervisor.cancel_measuring()
        self._saving.run(lambda job: self._client.measurer.reluctance.stop_unasked())

    def turn_down(self) -> None:
        if self.standing and (offer := self.standing.offer):
            self._saving.run(lambda job: self._client.measurer.reluctance.turn_down(offer))

    def _read(self, job: Job) -> RatesStanding:
        self._conditions = self._client.measurer.conditions()
        return self._client.measurer.standing(self._client.next_situation(self._client.saved_goal(), job))

    def _read_if_changed(self, job: Job) -> RatesStanding | None:
        return None if self._conditions == self._client.measurer.conditions() else self._read(job)

    def _on_standing(self, standing: RatesStanding | None) -> None:
        if not standing:
            return
        if standing.is_due and not self._has_started:
            self._has_started = True
            self._client.measurer.start_unasked()
        self.standing = standing
        self.changed.emit()

    def _on_status(self, status: Status) -> None:
        before, self.measuring = self.measuring, status.measuring
        room_line, self._room_line = self._room_line, status.room_line
        if before is self.measuring and room_line == self._room_line:
            return
        if (before.task and not self.measuring.task) or before.outcome is not self.measuring.outcome:
            self.look()
            self.measured.emit()
        self.changed.emit()
