"""Shows one prompt's answers side by side without their models, and takes the user's pick."""

from functools import partial

from PySide6.QtCore import QEvent, QObject, Qt, Signal
from PySide6.QtGui import QKeySequence, QResizeEvent, QShortcut
from PySide6.QtWidgets import QFrame, QGridLayout, QScrollArea, QWidget

from elbowroom.app.chat.markdown import GrowingMarkdown
from elbowroom.app.comparing.prompts import shortened_text, summary_of
from elbowroom.app.comparing.tally import LETTERS, NONE, TIE, Ballot, BlindAnswer
from elbowroom.widgets.chat.blocks import Code, Prose, Text
from elbowroom.widgets.common.controls import Card, button
from elbowroom.widgets.common.layouts import column, refill, row, tab_through
from elbowroom.widgets.common.text import Label, Line, explain, restyle
from elbowroom.widgets.common.theme import icon

_NARROWEST_OF_THREE, _NARROWEST_OF_FOUR = 210, 250  # pixels of one answer
_GAP = 8
_LONGEST_PROMPT_SHOWN = 20_000  # characters


class _Passage(QScrollArea):
    """Scrolls blocks of prose and code, which wrap at its width."""

    def __init__(self, name: str, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self.blocks: list[Text | Code] = []
        self.sheet = QWidget()
        self.setWidget(self.sheet)
        self.setAccessibleName(name)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setMinimumHeight(40)

    def add_text(self, text: str, role: str, name: str, margin: int = 8) -> None:
        self.blocks.append(block := Text(self.sheet, role, name, margin))
        block.set(text)

    def add_markdown(self, text: str) -> None:
        for part in GrowingMarkdown().parts(text):
            if part.language is None:
                self.blocks.append(prose := Prose(self.sheet))
                prose.reflowed.connect(self._arrange)
                prose.set(part.content)
            else:
                self.blocks.append(code := Code(self.sheet))
                code.set(part.content, part.language)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._arrange()
        super().resizeEvent(event)

    def _arrange(self) -> None:
        # The scroll bar's place is always kept free, so that its coming does not wrap the text again.
        y, width = 0, self.width() - self.verticalScrollBar().sizeHint().width() - 2
        for block in self.blocks:
            block.setGeometry(0, y, width, height := block.height_at(width))
            y += height + _GAP
        self.sheet.resize(width, max(y - _GAP, 0))


class AnswerCard(Card):
    def __init__(self, answer: BlindAnswer, is_picked: bool, shows_thinking: bool, host: QWidget) -> None:
        name = f"Answer {answer.letter}"
        self.pick = button("Picked" if is_picked else "Pick", role="pick", name=f"Pick answer {answer.letter}")
        self.pick.setCheckable(True)
        self.pick.setChecked(is_picked)
        explain(self.pick, f"Or press {answer.letter}")
        self.passage = _Passage(name, host)  # Formulas and code are sized by the font that it inherits.
        if shows_thinking and answer.thinking:
            self.passage.add_text(answer.thinking, "reasoning", "Thinking")
        self.passage.add_markdown(answer.text)
        if answer.is_cut_off or not answer.text:
            self.passage.add_text(
                "Cut off at the length limit" if answer.is_cut_off else "No words", "aside", "Note", 0
            )
        super().__init__(
            row(Label(name, "heading"), None, self.pick, margins=(0, 0, 8, 0)), (self.passage, 1), spacing=6
        )
        self.body.setContentsMargins(14, 10, 4, 10)
        restyle(self, "tone", "picked" if is_picked else "")


class Picking(QWidget):
    picked = Signal(object, str)  # a Ballot, and a letter, TIE or NONE
    finished = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.ballots: list[Ballot] = []
        self.place = 0
        self.cards: list[AnswerCard] = []
        self.count, self.question = Label(role="small"), Line(role="lead")
        self.whole = button("Whole prompt", self._show, "quiet")
        self.thinking = button("Thinking", self._show, "quiet", name="Show the thinking")
        self.back, self.forward = button("Back", partial(self._step, -1)), button("Skip", partial(self._step, 1))
        self.tie, self.none = (
            button("A tie", partial(self._pick, TIE), "toggle"),
            button("None is good", partial(self._pick, NONE), "toggle"),
        )
        for each, key in (
            (self.back, "the left arrow"),
            (self.forward, "the right arrow"),
            (self.tie, "T"),
            (self.none, "N"),
        ):
            explain(each, f"Or press {key}")
        for each in (self.whole, self.thinking, self.tie, self.none):
            each.setCheckable(True)
        self.keys = Line(role="small")
        self._prompt, self._grid = column(), QGridLayout()
        self._grid.setSpacing(10)
        heading = QFrame()
        heading.setProperty("role", "banner")
        top = row(self.count, None, self.whole, self.thinking, spacing=2)
        heading.setLayout(column(top, self.question, self._prompt, spacing=0, margins=(14, 6, 10, 10)))
        footer = row(self.back, self.forward, (self.keys, 1), self.tie, self.none, spacing=8)
        self.setLayout(column(heading, (self._grid, 1), footer))
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self._add_keys()
        for each in (self.tie, self.none):
            each.installEventFilter(self)

    def open(self, ballots: list[Ballot]) -> None:
        """Begin at the first prompt that has no pick."""
        self.ballots, self.place = ballots, next((at for at, each in enumerate(ballots) if not each.picked), 0)
        self._show()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._arrange()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """Drop the second half of a double click, which would pick for the next prompt before it is read."""
        return event.type() is QEvent.Type.MouseButtonDblClick

    def changeEvent(self, event: QEvent) -> None:
        if event.type() is QEvent.Type.PaletteChange and self.cards:  # The prose has its colours in it.
            self._show()

    def _add_keys(self) -> None:
        keys = {"T": partial(self._pick, TIE), "N": partial(self._pick, NONE)}
        keys |= {"Left": partial(self._step, -1), "Right": partial(self._step, 1)}
        for number, letter in enumerate(LETTERS, 1):
            keys |= dict.fromkeys((letter, str(number)), partial(self._pick, letter))
        for key, act in keys.items():
            # A key that is held down must not pick for prompts that nobody has read.
            QShortcut(QKeySequence(key), self, act).setAutoRepeat(False)

    def _pick(self, picked: str) -> None:
        ballot = self.ballots[self.place]
        if picked in (TIE, NONE, *(each.letter for each in ballot.answers)):
            self.ballots[self.place] = ballot.with_pick(picked)
            self.picked.emit(ballot, picked)
            self._step(1)

    def _step(self, step: int) -> None:
        if self.place + step >= len(self.ballots):
            self.finished.emit()
        elif self.place + step >= 0:
            self.place += step
            self._show()

    def _show(self) -> None:
        ballot, is_last = self.ballots[self.place], self.place == len(self.ballots) - 1
        self.count.setText(f"Prompt {self.place + 1} of {len(self.ballots)}")
        self._show_prompt(ballot)
        # There is one fold for all answers, since a fold on only one would show which model thinks.
        self.thinking.setVisible(any(each.thinking for each in ballot.answers))
        for fold in (self.whole, self.thinking):
            fold.setIcon(icon("icons/down" if fold.isChecked() else "icons/right"))
        if self.isVisible():
            self.setFocus()  # Otherwise it would go to the sidebar with the old cards.
        self.cards = [
            AnswerCard(each, each.letter == ballot.picked, self.thinking.isChecked(), self) for each in ballot.answers
        ]
        refill(self._grid, self.cards)
        for card, answer in zip(self.cards, ballot.answers, strict=True):
            card.pick.clicked.connect(lambda _=False, letter=answer.letter: self._pick(letter))
            card.pick.installEventFilter(self)
        tab_through(self.thinking, *(part for card in self.cards for part in (card.pick, card.passage)))
        self._arrange()
        self.tie.setChecked(ballot.picked == TIE)
        self.none.setChecked(ballot.picked == NONE)
        self.back.setEnabled(self.place > 0)
        self.forward.setText("See the tally" if is_last else "Next" if ballot.picked else "Skip")
        self.keys.setText(f"  Keys: {', '.join(each.letter for each in ballot.answers)}, T, N, ← →")

    def _show_prompt(self, ballot: Ballot) -> None:
        self.question.setText(summary_of(ballot.prompt))
        self.question.setVisible(not self.whole.isChecked())
        refill(self._prompt, [])
        if self.whole.isChecked():
            passage = _Passage("The whole prompt", self)  # Its height depends on the font that it inherits.
            passage.add_text(shortened_text(ballot.prompt, _LONGEST_PROMPT_SHOWN), "prose", "Prompt", 0)
            passage.setFixedHeight(min(passage.blocks[0].height_at(self.width() - 40) + 2, self.height() // 4))
            self._prompt.addWidget(passage)

    def _arrange(self) -> None:
        count = len(self.cards)
        narrowest = _NARROWEST_OF_FOUR if count == len(LETTERS) else _NARROWEST_OF_THREE
        across = count if self.width() >= count * narrowest else 2
        for at, card in enumerate(self.cards):
            self._grid.removeWidget(card)
            self._grid.addWidget(card, *divmod(at, across))
        for at in range(len(LETTERS)):
            self._grid.setColumnStretch(at, int(at < across))
            self._grid.setRowStretch(at, int(at * across < count))
