"""Shows how far a comparison has run, and at its end the tally."""

from functools import partial

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QFrame, QGridLayout, QProgressBar, QPushButton, QWidget

from elbowroom.app.common.units import count_text
from elbowroom.app.comparing.comparison import ComparisonRecord
from elbowroom.app.comparing.tally import TALLY_HEADINGS, Standing, Tally, state_text
from elbowroom.widgets.common.controls import Banner, Card, ProgressView, button
from elbowroom.widgets.common.layouts import boxed, column, refill, row, scrolling, tab_through
from elbowroom.widgets.common.text import Label, Line

_UNATTENDED = (
    "Each model has the card to itself in turn. You can leave this page, and it gives way to a game. "
    "If you close Elbowroom, resume it here later."
)
_STOPPED = "The answers so far are kept. Resume asks only for the rest."


def _bar(name: str, done: int, total: int) -> QProgressBar:
    bar = QProgressBar(textVisible=False, maximum=max(total, 1))
    bar.setValue(done)
    bar.setAccessibleName(name)
    return bar


class CompareProgress(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.headline, self.now, self.sharing = Label(role="verdict"), ProgressView(), Banner()
        self.stop, self.resume = button("Stop"), button("Resume", role="primary")
        self._rows = column(spacing=14)
        self._about = Label(role="muted", wrap=True)
        top = Card(row((self.headline, 1), self.stop, self.resume), self.now, self._about)
        self.setLayout(column(scrolling(column(top, self.sharing, Card(self._rows), None, spacing=12))))

    def set(self, record: ComparisonRecord, is_running: bool) -> None:
        self.headline.setText(state_text(record) if is_running else f"Stopped with {state_text(record)}")
        self._about.setText(_UNATTENDED if is_running else _STOPPED)
        shown, gone = (self.stop, self.resume) if is_running else (self.resume, self.stop)
        shown.show()
        if self.window().focusWidget() is gone:  # Otherwise the focus would go to the sidebar.
            shown.setFocus()
        gone.hide()
        total, rows = len(record.comparison.asked), []
        for number, entrant in enumerate(record.comparison.entrants):
            done = len(record.answered(number))
            amount = Label("Failed" if entrant.problem else f"{done:,} of {total:,}", "muted")
            below = Label(entrant.problem, "small", wrap=True) if entrant.problem else _bar(entrant.label, done, total)
            rows.append(boxed(column(row((Line(entrant.label, "strong"), 1), amount), below, spacing=6)))
        refill(self._rows, rows)


class TallyView(QWidget):
    use_wanted = Signal(object)  # an Entrant

    def __init__(self) -> None:
        super().__init__()
        self.headline, self.detail = Label(role="verdict", wrap=True), Label(role="muted", wrap=True)
        self.use_winner, self.review = button("Use it", self._use_winner, "primary"), button("Back to the answers")
        self.retry, self.delete = button("Try again"), button("Delete…")
        self.use_buttons: list[QPushButton] = []
        self._winner: Standing | None = None
        self._table = column()
        top = Card(row((column(self.headline, self.detail, spacing=2), 1), self.use_winner, spacing=16))
        source = "Speeds and memory were measured here during these answers, unless they are marked as planned."
        cards = column(top, Card(self._table, Label(source, "small", wrap=True)), None, spacing=12)
        self.setLayout(column((scrolling(cards), 1), row(self.review, self.retry, None, self.delete), spacing=12))

    def set(self, tally: Tally, missing: int) -> None:
        self._winner = tally.winner
        self.headline.setText(tally.headline)
        self.detail.setText(tally.detail)
        self.use_winner.setVisible(self._winner is not None)
        self.review.setVisible(bool(tally.ballots))
        self.retry.setVisible(bool(missing))
        self.retry.setText(f"Ask again for {count_text(missing, 'missing answer')}")
        grid, self.use_buttons = QGridLayout(), []
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setHorizontalSpacing(16)
        grid.setVerticalSpacing(7)
        grid.setColumnStretch(0, 1)
        for place, heading in enumerate(TALLY_HEADINGS):
            grid.addWidget(Label(heading, "small"), 0, place, _side(place))
        for rank, standing in enumerate(tally.ranked):
            self._add_row(grid, 1 + 3 * rank, standing, tally)
        refill(self._table, [boxed(grid)])
        tab_through(self.use_winner, *self.use_buttons)

    def _add_row(self, grid: QGridLayout, at: int, standing: Standing, tally: Tally) -> None:
        label, wins, *speeds, _ = standing.cells()
        rule = QFrame()
        rule.setProperty("role", "footer")
        rule.setFixedHeight(1)
        grid.addWidget(rule, at, 0, 1, -1)
        name = Label(label, "strong", wrap=True)
        grid.addLayout(
            column(name, _bar(f"Picks of {label}", standing.wins, tally.votes), spacing=5),
            at + 1,
            0,
            Qt.AlignmentFlag.AlignVCenter,
        )
        figures = (Label(wins, "verdict"), *map(Label, speeds), Label("\n".join(standing.memory_lines) or "—"))
        for place, figure in enumerate(figures, 1):
            figure.setAlignment(_side(place))
            grid.addWidget(figure, at + 1, place)
        use = button("Use", partial(self.use_wanted.emit, standing.entrant), "link", name=f"Use {label}")
        use.setEnabled(bool(standing.answered))
        self.use_buttons.append(use)
        grid.addWidget(use, at + 1, len(TALLY_HEADINGS))
        if remark := tally.remark_on(standing):
            grid.addWidget(Label(remark, "small", wrap=True), at + 2, 0, 1, -1)

    def _use_winner(self) -> None:
        if self._winner:
            self.use_wanted.emit(self._winner.entrant)


def _side(place: int) -> Qt.AlignmentFlag:
    return (Qt.AlignmentFlag.AlignRight if place else Qt.AlignmentFlag.AlignLeft) | Qt.AlignmentFlag.AlignVCenter
