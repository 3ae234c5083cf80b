"""Shows the Models page: what is on this computer, how each would run, and a way to start or delete it."""

from collections.abc import Callable

from PySide6.QtCore import Signal
from PySide6.QtGui import QHideEvent, QKeySequence, QShortcut, QShowEvent
from PySide6.QtWidgets import QWidget

from elbowroom.app.client import Client
from elbowroom.app.common.errors import Problem
from elbowroom.app.comparing.tally import reminder
from elbowroom.app.models.library.deleting import Deletion
from elbowroom.app.planning.inputs.goal import Goal
from elbowroom.app.profiles.local_model import LocalModel, total_text
from elbowroom.app.profiles.survey import NoLongerFits
from elbowroom.app.serving.overview import loaded_models
from elbowroom.app.session.status import Status
from elbowroom.widgets.common.controls import Banner, Card, button, line_edit
from elbowroom.widgets.common.layouts import boxed, column, page_column, row
from elbowroom.widgets.common.text import Label, Line, Placeholder, explain
from elbowroom.widgets.models.compare.state import CompareState
from elbowroom.widgets.models.details import Details
from elbowroom.widgets.models.drive import DriveState, DriveView
from elbowroom.widgets.models.folders import PLACES, FoldersDialog
from elbowroom.widgets.models.helpers import HelperOffers
from elbowroom.widgets.models.state import LibraryState
from elbowroom.widgets.models.table import ModelTable
from elbowroom.widgets.supervisor_link import SupervisorLink

_MOST_NOTES = 2


class ModelsPage(QWidget):
    monitor_wanted = Signal()
    wizard_wanted = Signal()
    compare_wanted = Signal(str)  # a comparison's id, or "" for a new one

    def __init__(
        self, client: Client, link: SupervisorLink, drive: DriveState, open_model: Callable[[str, Goal | None], None]
    ) -> None:
        super().__init__()
        self._link, self._open_model = link, open_model
        self._question: Deletion | None = None
        self._selected: LocalModel | None = None
        self.library = LibraryState(client, self)
        self.table, self.details, self.folders = ModelTable(), Details(), FoldersDialog(self.library, self)
        self.helpers, self.drive, self._drive_state = HelperOffers(), DriveView(drive), drive
        self.comparisons, self._reminded = CompareState(client, self), ""
        self.open_comparison = button("Open", lambda: self.compare_wanted.emit(self._reminded), name="Open it")
        self.reminder = Banner(self.open_comparison)
        self.above_list = column(self.reminder, spacing=12)
        self.status, self.notes = Line(role="muted"), Banner(button("Show the folders", self.folders.open))
        self.offer = button("Plan it afresh", lambda: self._set_up(afresh=True))
        self.problem = Banner(self.offer)
        self.search = line_edit("Filter the models", "Filter", self.table.setFocus)
        self.search.setFixedWidth(130)
        self.empty = Card(
            Label("No models on this computer yet", "heading"),
            Label(f"Elbowroom looked in {PLACES}.", "muted", wrap=True),
            row(
                button("Choose a model", self.wizard_wanted.emit, "primary"),
                button("Add a folder…", self.folders.browse),
                None,
            ),
        )
        self._no_match = Placeholder("No model matches the filter.")
        self._list, self._blank = Card((self.table, 1), (self._no_match, 1)), boxed(column(self.empty, None))
        self._list.body.setContentsMargins(12, 8, 8, 8)
        self.add = button("Add a model", self.wizard_wanted.emit)
        self.compare = button("Compare", lambda: self.compare_wanted.emit(""))
        explain(self.compare, "Try two to four models on your own prompts")
        folders, refresh = button("Folders…", self.folders.open), button("Refresh", self.refresh)
        tools = row(self.search, folders, refresh, self.compare, self.add, spacing=8)
        heading = column(row(Label("Models", "title"), None, tools), self.status, spacing=0)
        content = (self.above_list, self.notes, (self._list, 1), (self._blank, 1))
        self.setLayout(
            page_column(heading, *content, self.problem, self.details, column(self.helpers, self.drive, spacing=2))
        )
        self._connect()
        self._show_list()

    def refresh(self) -> None:
        """Scan for models again if the page is visible. It always scans when it comes into view."""
        if self.isVisible():
            self.library.refresh()
            self.comparisons.refresh()
            self._drive_state.refresh()

    def showEvent(self, event: QShowEvent) -> None:
        self.refresh()
        self._on_status()
        self.table.setFocus()

    def hideEvent(self, event: QHideEvent) -> None:
        self.library.scan_worker.cancel()
        self.problem.hide()
        self._question = None

    def _connect(self) -> None:
        details, library = self.details, self.library
        self.search.textChanged.connect(self.table.filter)
        QShortcut(QKeySequence.StandardKey.Find, self).activated.connect(self.search.setFocus)
        self.table.chosen_changed.connect(self._on_choice)
        self.table.start_wanted.connect(details.start.click)
        self.table.delete_wanted.connect(details.delete.click)
        details.start.clicked.connect(self._start)
        details.set_up.clicked.connect(lambda: self._set_up(afresh=False))
        details.reset.clicked.connect(lambda: self._act(library.reset_profile))
        details.delete.clicked.connect(lambda: self._act(library.ask_to_delete))
        details.confirm.clicked.connect(lambda: self._act(library.delete))
        details.keep.clicked.connect(lambda: self._ask(None))
        library.changed.connect(self._show_list)
        library.failed.connect(self._on_problem)
        library.started.connect(self.monitor_wanted)
        library.asking_worker.finished.connect(self._ask)
        library.start_worker.finished.connect(self._show_details)
        library.change_worker.finished.connect(self._show_details)
        self.comparisons.changed.connect(self._remind)
        self.comparisons.started_model.connect(self.monitor_wanted)
        library.change_worker.finished.connect(self._drive_state.refresh)
        self._drive_state.chosen.connect(self.refresh)
        self._link.status_changed.connect(self._on_status)

    def _remind(self) -> None:
        self._reminded, text = reminder(self.comparisons.records.values(), self.comparisons.running) or ("", "")
        self.reminder.say(text, "info")

    def _on_status(self) -> None:
        if self.isVisible():
            self.table.mark(loaded_models(self._link.status))
            self._show_details()

    def _runner_of(self, local_model: LocalModel) -> Status | None:
        return next((each for each in self._link.status.runners if local_model.is_file_of(each.running)), None)

    def _start(self) -> None:
        if self.table.chosen and (running := self._runner_of(self.table.chosen)):
            self._link.supervisor.choose(running.runner)
            self.monitor_wanted.emit()
        else:
            self._act(self.library.start)

    def _set_up(self, afresh: bool) -> None:
        if local_model := self.table.chosen:
            start = None if afresh else local_model.start
            self._open_model(str(local_model.found.path), start.goal if start else self.library.client.saved_goal())

    def _act(self, action: Callable[[LocalModel], None]) -> None:
        if local_model := self.table.chosen:
            self.problem.hide()
            action(local_model)
            self._ask(None)

    def _ask(self, question: Deletion | None) -> None:
        self._question = question
        self.table.setFocus()  # Otherwise Qt would hand the focus to the sidebar as the buttons change.
        self._show_details()
        if question:
            self.details.keep.setFocus()

    def _on_choice(self) -> None:
        before, self._selected = self._selected, self.table.chosen
        if (before and before.found.path) != (self._selected and self._selected.found.path):
            self.library.asking_worker.cancel()  # a question is about one model, and must never be answered for another
            self.library.start_worker.cancel()
            self._question = None
            self.problem.hide()
        self.table.setVisible(bool(self.table.shown))
        self._no_match.setVisible(not self.table.shown)
        self._show_details()

    def _on_problem(self, problem: Problem) -> None:
        if not self.folders.isVisible():
            self.problem.report(problem)
            self.offer.setVisible(isinstance(problem, NoLongerFits))
        self._show_details()

    def _show_list(self) -> None:
        local_models, notes = self.library.local_models, self.library.notes
        self._list.setVisible(bool(local_models))
        self._blank.setVisible(not local_models)
        self.empty.setVisible(local_models == [])
        self.search.setVisible(bool(local_models))
        self.table.set(local_models or [])
        self.helpers.set_local(local_models or [])
        if not local_models:
            self.status.setText("Looking…" if local_models is None else "")
        elif self.library.filled < len(local_models):
            planning = f"planning {self.library.filled + 1} of {len(local_models)}…"
            self.status.setText(f"{total_text(local_models)} · {planning}")
        else:
            self.status.setText(f"{total_text(local_models)} · speeds are predicted, for writing")
        more = [f"And {len(notes) - _MOST_NOTES} more."] if notes[_MOST_NOTES:] else []
        self.notes.say("\n".join((*notes[:_MOST_NOTES], *more)))

    def _show_details(self) -> None:
        self.details.setVisible((local_model := self.table.chosen) is not None)
        if local_model:
            busy = self.library.start_worker.busy or self.library.change_worker.busy
            options = self.library.client.model_chat_options.default(local_model.found.path)
            running, loaded = self._runner_of(local_model) is not None, self.table.loaded_as(local_model)
            self.details.set(local_model, options, running, loaded, self._question, busy)
