"""Shows what other programs have asked for, and what came of it."""

import html

from PySide6.QtCore import QEvent, Qt, QTimer
from PySide6.QtGui import QHideEvent, QShowEvent

from elbowroom.app.common.remedies import for_window
from elbowroom.app.history.request_log import RequestLog, RequestRun
from elbowroom.app.serving.overview import SERVED_HEADINGS, failure_text, served_row
from elbowroom.widgets.common.controls import Banner, Card
from elbowroom.widgets.common.layouts import row
from elbowroom.widgets.common.table import Table
from elbowroom.widgets.common.text import Label
from elbowroom.widgets.common.theme import color

_REFRESH_MS = 500  # The log is looked at, and not listened to, since requests can come by the hundred a second.
_RESULT = SERVED_HEADINGS.index("Result")
_ROWS_IN_SIGHT, _WIDEST_NAME = 6, 170


class ServedRequestsCard(Card):
    def __init__(self, log: RequestLog) -> None:
        self._log = log
        self._runs: tuple[RequestRun, ...] = ()
        self.table = Table("Recent requests", SERVED_HEADINGS, _RESULT + 1, _ROWS_IN_SIGHT, _WIDEST_NAME)
        self._none = Label("None yet. Other programs' requests show here, but never their words.", "muted", wrap=True)
        self._source, self.failure = Label("Speeds are measured, in tokens a second", "small"), Banner()
        heading = row(Label("Recent requests", "heading"), None, self._source)
        super().__init__(heading, self._none, self.table, self.failure, spacing=8)
        self.table.hide()
        self._source.hide()
        self.table.itemSelectionChanged.connect(self._show_failure)
        self.timer = QTimer(self, interval=_REFRESH_MS)
        self.timer.timeout.connect(self._refresh)

    def showEvent(self, event: QShowEvent) -> None:
        self._refresh()
        self.timer.start()

    def hideEvent(self, event: QHideEvent) -> None:
        self.timer.stop()

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() in (QEvent.Type.PaletteChange, QEvent.Type.StyleChange):
            self._mark_failures()

    def _refresh(self) -> None:
        if (runs := self._log.runs) is self._runs or not runs:
            return
        self._runs = runs
        self.table.clearSelection()  # Its row is now another request's.
        self.table.fill([[*map(for_window, served_row(each))] for each in runs])
        self._mark_failures()
        self._none.hide()
        self.table.show()
        self._source.show()
        self._show_failure()

    def _mark_failures(self) -> None:
        for index, run in enumerate(self._runs):
            if cell := self.table.item(index, _RESULT):
                cell.setData(Qt.ItemDataRole.ForegroundRole, color("bad") if run.last.failure else None)
                cell.setToolTip(f"<p>{html.escape(cell.text())}</p>" if run.last.failure else "")

    def _show_failure(self) -> None:
        """Spell out the failure of the selected request, or else the latest in sight, since a cell cuts it short."""
        selected = [self._runs[each.row()] for each in self.table.selectionModel().selectedRows()]
        failed = next((each.last for each in selected or self._runs[:_ROWS_IN_SIGHT] if each.last.failure), None)
        self.failure.say(failure_text(failed) if failed else "", "bad")
