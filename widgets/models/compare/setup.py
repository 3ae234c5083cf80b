"""Sets a new comparison up, says what it will cost, and lists the earlier ones."""

from datetime import date
from functools import partial

from PySide6.QtCore import QTimer, Signal
from PySide6.QtWidgets import QPushButton, QWidget

from elbowroom.app.common.errors import Problem
from elbowroom.app.comparing.comparison import FEWEST_MODELS, USUAL_LIMIT
from elbowroom.app.comparing.proposal import Proposal, propose
from elbowroom.app.comparing.tally import state_text
from elbowroom.widgets.common.controls import Banner, Card, button, drop_down
from elbowroom.widgets.common.layouts import boxed, column, refill, row, scrolling, tab_through
from elbowroom.widgets.common.text import Label, Line
from elbowroom.widgets.common.worker import Worker
from elbowroom.widgets.models.compare.entrants import EntrantsCard
from elbowroom.widgets.models.compare.prompts import PromptsCard
from elbowroom.widgets.models.compare.state import CompareState
from elbowroom.widgets.models.state import LibraryState

_LIMITS = (256, 512, 1024, USUAL_LIMIT, 4096, 8192)
_AFTER_TYPING_MS = 150


class CompareSetup(QWidget):
    opened = Signal(str)  # a comparison's id
    delete_wanted = Signal(str)

    def __init__(self, state: CompareState, library: LibraryState) -> None:
        super().__init__()
        self._state = state
        self.proposal: Proposal | None = None
        self.models, self.prompts = EntrantsCard(library), PromptsCard(state.client)
        self.limit = drop_down("Longest answer", {f"{each:,} tokens": each for each in _LIMITS}, self._on_change)
        self.limit.setCurrentIndex(_LIMITS.index(USUAL_LIMIT))
        self.prompts.body.addLayout(row(Label("Longest answer", "muted"), self.limit, None))
        self.warnings, self.cost, self.time = Banner(), Label(role="strong", wrap=True), Label(role="muted", wrap=True)
        self.start = button("Start", self._start, "primary")
        self._earlier_rows = column(spacing=8)
        self._listed: list[tuple[str, str, str]] = []
        self.open_buttons: dict[str, QPushButton] = {}
        self.earlier = Card(Label("Earlier comparisons", "heading"), self._earlier_rows, spacing=8)
        cards = scrolling(column(self.models, self.prompts, self.earlier, None, spacing=12))
        footer = row((column(self.cost, self.time, spacing=0), 1), self.start, spacing=16)
        self.setLayout(column((cards, 1), self.warnings, footer, spacing=12))
        self.worker = Worker(self, self._on_proposal, self._on_problem)
        self._soon = QTimer(self, singleShot=True, interval=_AFTER_TYPING_MS)
        self._soon.timeout.connect(self._propose)
        self.models.changed.connect(self._on_change)
        self.prompts.changed.connect(self._on_change)
        state.changed.connect(self._show_earlier)
        self._on_change()
        self._show_earlier()

    def _on_change(self) -> None:
        self.worker.cancel()
        self._soon.stop()
        self.proposal = None
        self.start.setEnabled(False)
        rows, plans = self.models.rows, self.models.plans
        if any(each.worker.busy and not each.plan for each in rows):
            self._say("Looking at the models…")
        elif len(plans) < len(rows):
            self._say("Remove the model that cannot be compared.")
        elif len(plans) < FEWEST_MODELS:
            self._say("Add another model, or another quant." if plans else "Add two to four models.")
        elif not self.prompts.prompts:
            self._say("Add some prompts that are typical of your work.")
        else:
            self._soon.start()

    def _say(self, next_step: str) -> None:
        self.cost.setText(next_step)
        self.start.setText("Start")
        self.time.setText("The downloads and the time are shown here before anything starts.")
        self.warnings.hide()

    def _propose(self) -> None:
        asked = (self.models.plans, self.prompts.prompts, self.limit.currentData(), self._state.client.home)
        self.worker.run(lambda job: propose(*asked))

    def _on_proposal(self, proposal: Proposal) -> None:
        self.proposal = proposal
        self.cost.setText(proposal.download_text)
        self.time.setText(proposal.time_text)
        self.warnings.say("\n".join(proposal.warnings))
        self.start.setText("Download and start" if proposal.download else "Start")
        self.start.setEnabled(True)

    def _on_problem(self, problem: Problem) -> None:
        self._say("This cannot be compared yet.")
        self.warnings.report(problem)

    def _start(self) -> None:
        if proposal := self.proposal:
            self._state.run(proposal.comparison)
            self.opened.emit(proposal.comparison.id)
            self._on_change()  # The next start is another comparison.

    def _show_earlier(self) -> None:
        records = self._state.records.items()
        listed = [
            (name, each.comparison.title, f"{date.fromtimestamp(each.comparison.made)} · {state_text(each)}")
            for name, each in records
        ]
        listed += [(name, "A comparison that cannot be read", str(why)) for name, why in self._state.unreadable.items()]
        self.earlier.setVisible(bool(listed))
        if listed != self._listed:
            self._listed, self.open_buttons = listed, {}
            refill(self._earlier_rows, rows := [self._row(*each) for each in listed])
            tab_through(self.limit, *(control for each in rows for control in each.findChildren(QPushButton)))

    def _row(self, name: str, title: str, about: str) -> QWidget:
        delete = button("Delete…", partial(self.delete_wanted.emit, name), "quiet", name=f"Delete {title}")
        self.open_buttons[name] = button("Open", partial(self.opened.emit, name), name=f"Open {title}")
        self.open_buttons[name].setEnabled(name in self._state.records)
        return boxed(row((column(Line(title), Line(about, "small"), spacing=0), 1), delete, self.open_buttons[name]))
