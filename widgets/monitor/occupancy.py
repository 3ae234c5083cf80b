"""Shows each card as it is now, with who holds it. The machine is read only while this is on screen."""

from itertools import zip_longest

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import QGridLayout, QWidget

from elbowroom.app.common.errors import Problem
from elbowroom.app.session.monitoring.occupancy import Occupancy, occupancies
from elbowroom.app.session.status import Status
from elbowroom.widgets.common.controls import Card
from elbowroom.widgets.common.layouts import column, row
from elbowroom.widgets.common.share_bar import ShareBar
from elbowroom.widgets.common.text import Label, Line
from elbowroom.widgets.common.worker import Worker
from elbowroom.widgets.supervisor_link import SupervisorLink

_READ_EVERY_MS = 2000
_USUAL_HEIGHT = 84  # One card takes this much, and the page must not jump when its first reading comes.


class DeviceView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.name, self.facts, self.caveat = Line(role="heading"), Line(role="small"), Label(role="small", wrap=True)
        self.facts.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        self.bar = ShareBar(12)
        self.setLayout(column(row((self.name, 1), self.facts), self.bar, self.caveat, None, spacing=4))

    def set(self, device: Occupancy) -> None:
        self.name.setText(device.breakdown.title)
        self.facts.setText(device.facts)
        self.bar.set(device.breakdown)
        self.caveat.setText(device.caveat)
        self.caveat.setVisible(bool(device.caveat))


class OccupancyCard(Card):
    was_read = Signal()

    def __init__(self, link: SupervisorLink) -> None:
        self.note, self._grid = Label(role="muted", wrap=True), QGridLayout()
        self._grid.setHorizontalSpacing(28)
        super().__init__(self.note, self._grid, spacing=0)
        self.body.setContentsMargins(18, 12, 18, 10)
        self.setMinimumHeight(_USUAL_HEIGHT)
        self._link, self._states = link, self._states_of(link.status)
        self.devices: list[Occupancy] = []
        self.views: list[DeviceView] = []
        self.worker = Worker(self, self._show, self._fail)
        self.timer = QTimer(self, interval=_READ_EVERY_MS)
        self.timer.timeout.connect(lambda: self.worker.follow(self._read))
        link.status_changed.connect(self._on_status)

    def showEvent(self, event: QShowEvent) -> None:
        self._show([], "Reading who holds the memory…")
        self.timer.start()
        self.worker.run(self._read)

    def hideEvent(self, event: QHideEvent) -> None:
        self.timer.stop()
        self.worker.cancel()

    @staticmethod
    def _states_of(status: Status) -> object:
        return {each.runner: each.state for each in status.runners}

    def _on_status(self, status: Status) -> None:
        before, self._states = self._states, self._states_of(status)
        if before != self._states and self.timer.isActive():
            self.worker.run(self._read)  # A reading that is under way may be from before the change.

    def _read(self, job: object) -> list[Occupancy]:
        return occupancies(self._link.client.planner.machine(), self._link.supervisor.engines)

    def _fail(self, problem: Problem) -> None:
        self._show([], f"Who holds the memory is unknown. {problem}")

    def _show(self, devices: list[Occupancy], note: str = "") -> None:
        self.devices = devices
        self.note.setText(note)
        self.note.setVisible(bool(note))
        while len(self.views) < len(devices):
            self._grid.addWidget(view := DeviceView(), *divmod(len(self.views), 2))
            self.views.append(view)
        for view, device in zip_longest(self.views, devices):
            if device:
                view.set(device)
            view.setVisible(device is not None)
        for index in range(2):
            self._grid.setColumnStretch(index, int(index < len(devices)))
        self.was_read.emit()
