"""Shows the Compare page, which moves from the setup through the run and the picking to the tally."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from elbowroom.app.comparing.comparison import ComparisonRecord
from elbowroom.app.comparing.tally import Ballot, ballots, tally_of
from elbowroom.widgets.common.controls import Banner, button
from elbowroom.widgets.common.layouts import page_column, row
from elbowroom.widgets.common.text import Line
from elbowroom.widgets.desktop.dialogs import Dialog
from elbowroom.widgets.models.compare.outcome import CompareProgress, TallyView
from elbowroom.widgets.models.compare.picking import Picking
from elbowroom.widgets.models.compare.setup import CompareSetup
from elbowroom.widgets.models.compare.state import CompareState
from elbowroom.widgets.models.state import LibraryState
from elbowroom.widgets.supervisor_link import SupervisorLink


class ComparePage(QWidget):
    models_wanted = Signal()

    def __init__(self, state: CompareState, link: SupervisorLink, library: LibraryState) -> None:
        super().__init__()
        self.state, self._link, self._name = state, link, ""
        self.question: Dialog | None = None
        self.setup, self.progress = CompareSetup(state, library), CompareProgress()
        self.picking, self.tally = Picking(), TallyView()
        self._titles: dict[QWidget, str] = {
            self.setup: "Compare models",
            self.progress: "Comparing",
            self.picking: "Which answer is best?",
            self.tally: "The tally",
        }
        self.view: QWidget = self.setup
        self.title, self.problem = Line(role="title"), Banner()
        self.overview = button("All comparisons", self.open, "link")
        heading = row(
            (self.title, 1), self.overview, button("Back to Models", self.models_wanted.emit, "link"), spacing=4
        )
        self.setLayout(page_column(heading, self.problem, *((each, 1) for each in self._titles)))
        self._connect()
        self._go_to(self.setup)

    @property
    def record(self) -> ComparisonRecord | None:
        return self.state.records.get(self._name)

    def open(self, name: str = "") -> None:
        """Show a comparison at the step that it has reached, or without an id the setup for a new one."""
        self._name = name
        self.problem.hide()
        if not (record := self.record):
            self._go_to(self.setup)
            self.setup.models.refresh()
        elif name == self.state.running or not record.has_run:
            self._go_to(self.progress)
            self._on_change()
        elif all(each.picked for each in ballots(record)):
            self._show_tally()
        else:
            self._show_answers()

    def _connect(self) -> None:
        state = self.state
        self.setup.opened.connect(self.open)
        self.setup.delete_wanted.connect(self._ask_to_delete)
        self.progress.stop.clicked.connect(state.stop)
        self.progress.resume.clicked.connect(self._run)
        self.picking.picked.connect(self._vote)
        self.picking.finished.connect(self._show_tally)
        self.tally.review.clicked.connect(self._show_answers)
        self.tally.retry.clicked.connect(self._run)
        self.tally.delete.clicked.connect(lambda: self._ask_to_delete(self._name))
        self.tally.use_wanted.connect(state.use)
        state.changed.connect(self._on_change)
        state.failed.connect(self.problem.report)
        state.run_worker.progressed.connect(self.progress.now.set)
        self._link.status_changed.connect(self._show_sharing)

    def _go_to(self, view: QWidget) -> None:
        self.view = view
        self.title.setText(self._titles[view])
        self.overview.setVisible(view is not self.setup)
        view.show()
        if self.isVisible():  # Otherwise the focus would go to the sidebar as the old view is hidden.
            view.setFocus()
        for other in (each for each in self._titles if each is not view):
            other.hide()

    def _on_change(self) -> None:
        record, is_running = self.record, self._name == self.state.running
        if self.view is not self.setup and not record:
            self.open()
        elif self.view is self.progress and record and record.has_run and not is_running:
            self.open(self._name)
        elif self.view is self.progress and record:
            self.progress.set(record, is_running)
            self.progress.now.setVisible(is_running and bool(self.progress.now.stage.text()))
            self._show_sharing()

    def _show_sharing(self) -> None:
        self.progress.sharing.say(self._link.status.room_line if self._name == self.state.running else "")

    def _run(self) -> None:
        if record := self.record:
            self.state.run(record.comparison)
            self.open(self._name)

    def _vote(self, ballot: Ballot, picked: str) -> None:
        self.state.vote(self._name, ballot, picked)

    def _show_answers(self) -> None:
        if record := self.record:
            self.picking.open(ballots(record))
            self._go_to(self.picking)

    def _show_tally(self) -> None:
        if record := self.record:
            self.tally.set(tally_of(record), record.missing)
            self._go_to(self.tally)

    def _ask_to_delete(self, name: str) -> None:
        answers: dict[str, Callable[[], object]] = {"Delete": partial(self.state.delete, name), "Keep it": lambda: None}
        text = "Its prompts, its answers and your picks are deleted. The models stay on this computer."
        self.question = Dialog(self.window(), "Delete this comparison?", text, answers)
