"""Shows what was measured of this computer in Settings, and measures it again."""

import json

from PySide6.QtGui import QShowEvent

from elbowroom.app.measuring.rates.report import report_of
from elbowroom.app.measuring.rates.result import ABOUT_THE_RATES, RATE_HEADINGS
from elbowroom.app.measuring.rates.service import waiting_line
from elbowroom.widgets.common.controls import Banner, Card, ProgressView, button, copy_button
from elbowroom.widgets.common.findings import FindingList
from elbowroom.widgets.common.layouts import column, row
from elbowroom.widgets.common.table import Table
from elbowroom.widgets.common.text import Label
from elbowroom.widgets.measuring.state import MeasuringState


class MeasuringCard(Card):
    def __init__(self, state: MeasuringState) -> None:
        self._state = state
        self.summary, self._about = Label(role="muted", wrap=True), Label(role="small", wrap=True)
        self.start, self.cancel = button("Measure now", state.start), button("Cancel", state.cancel)
        self.make_report = button("Make a report", lambda: state.start(checks_load=True), "link")
        self.make_report.setToolTip("Measures, and checks one load against its plan, for a bug report.")
        self.copy = copy_button(self._report, "the report")
        self._progress, self.problem, self.reported = ProgressView(), Banner(), Banner(self.copy)
        self.table, self.findings = Table("Measured speeds", RATE_HEADINGS, 1, 8), FindingList("", lambda plan: None)
        title = column(Label("This computer's speed", "heading"), self.summary, spacing=2)
        heading = row((title, 1), self.make_report, self.start, self.cancel)
        super().__init__(heading, self._progress, self.problem, self.reported, self.table, self._about, self.findings)
        state.changed.connect(self._refresh)
        self._refresh()

    def showEvent(self, event: QShowEvent) -> None:
        self._state.look()

    def _refresh(self) -> None:
        state, standing = self._state, self._state.standing
        known = standing.measurement if standing and standing.measurement.kept else None
        self.summary.setText(waiting_line(state.link.status) or (standing.summary if standing else ""))
        self.start.setText("Measure again" if known else "Measure now")
        for each in (self.start, self.make_report):
            each.setVisible(not state.measuring.is_running)
        self.cancel.setVisible(state.measuring.wanted is not None)
        self._progress.set(state.progress)
        self.problem.report(state.problem, "warning")
        has_report = state.result and state.result.load
        self.reported.say("The report is ready. It holds nothing personal." if has_report else "", "good")
        self.table.fill(known.rows() if known else [])
        self._about.setText(" ".join((ABOUT_THE_RATES, *known.bandwidths())) if known else "")
        for part in (self.table, self._about):
            part.setVisible(known is not None)
        self.findings.set(known.findings if known else ())

    def _report(self) -> str:
        return json.dumps(report_of(result), indent=2) if (result := self._state.result) else ""
