"""Shows one message. A view is used again for another message once its own has scrolled away."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

from PySide6.QtCore import QEvent, Qt, Signal
from PySide6.QtGui import QShortcut, QTextCursor
from PySide6.QtWidgets import QApplication, QDialog, QPlainTextEdit, QPushButton, QWidget

from elbowroom.app.chat.conversation import speeds_text
from elbowroom.app.chat.forecast import attachment_label
from elbowroom.app.chat.markdown import GrowingMarkdown
from elbowroom.app.chat.store import Turn
from elbowroom.app.common.text import printable
from elbowroom.app.common.units import count_text
from elbowroom.widgets.chat.actions import ICON_WIDTH, IconButton, UndoBar
from elbowroom.widgets.chat.blocks import BAR_HEIGHT, Code, Prose, Text
from elbowroom.widgets.chat.images import THUMBNAIL, thumbnail
from elbowroom.widgets.chat.revisions import Revisions
from elbowroom.widgets.chat.state import ChatState
from elbowroom.widgets.common.controls import button
from elbowroom.widgets.common.layouts import column, row
from elbowroom.widgets.common.text import Label, Line, explain
from elbowroom.widgets.common.theme import icon

_GAP, _ARROW_WIDTH, _UNDO_HEIGHT = 8, 24, 32
Part = TypeVar("Part", bound=QWidget)


class TurnView(QWidget):
    def __init__(self, parent: QWidget, chats: ChatState) -> None:
        super().__init__(parent)
        self.turn, self.index = Turn(""), 0
        self._chats, self._revisions = chats, Revisions.of(chats)
        self._state: object = None
        self._placed: set[QWidget] = set()
        self._top = 0  # The parts are placed below this.
        self._undo_bar: UndoBar | None = None
        self.copy = self._icon("copy", "Copy", self._copy)
        self.version = self._adopt(Label(role="small"))
        self.version.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.older, self.newer = self._arrow("Previous version", "left", -1), self._arrow("Next version", "right", 1)

    def show_turn(self, index: int, width: int, unfolded: bool) -> int:
        """Show the turn at `index`, and return the view's height."""
        chats, turn = self._chats, self._chats.chat.turns[index]
        last = index == len(chats.chat.turns) - 1
        versions = chats.chat.versions(index)
        place = versions.index(turn) + 1, len(versions)
        deleted_at = self._revisions.deleted_at
        undo_above, undo_below = deleted_at == index, last and deleted_at is not None and deleted_at > index
        state = (
            (undo_above, undo_below),
            turn,
            index,
            width,
            unfolded,
            last and (chats.answering, chats.can_ask, bool(chats.loading), chats.is_queued),
            (place, chats.answering, chats.can_change_version),
            chats.chat.left_out,
        )
        if state != self._state:
            self.turn, self.index, self._state = turn, index, state
            self.version.setText(f"{place[0]}/{place[1]}" if place[1] > 1 else "")
            explain(self.version, f"Version {place[0]} of {place[1]}")
            self.older.setEnabled(chats.can_change_version and place[0] > 1)
            self.newer.setEnabled(chats.can_change_version and place[0] < place[1])
            before, self._placed = self._placed, set()
            self._top = 0
            self._top = self._place_undo(0, width) if undo_above else 0
            y = self._arrange(width, last, unfolded)
            self.resize(width, self._top + (self._place_undo(y, width) if undo_below else y))
            for widget in before - self._placed:
                widget.hide()
        return self.height()

    def _arrange(self, width: int, last: bool, unfolded: bool) -> int:
        raise NotImplementedError

    def controls(self) -> list[QWidget]:
        """Return the buttons in reading order."""
        shown: list[QWidget] = [each for each in self.findChildren(QPushButton) if each.isVisible()]
        places = {each: each.mapTo(self, each.rect().topLeft()) for each in shown}
        return sorted(shown, key=lambda each: (places[each].y(), places[each].x()))

    def enterEvent(self, event: QEvent) -> None:
        self.update()

    def leaveEvent(self, event: QEvent) -> None:
        self.update()

    def _icon(self, picture: str, name: str, on_click: Callable[[], object]) -> IconButton:
        return self._adopt(IconButton(picture, name, on_click, host=self))

    def _place_icons(self, icons: Sequence[IconButton], x: int, y: int) -> int:
        for number, each in enumerate(icons):
            self._place(each, x + number * ICON_WIDTH, y, ICON_WIDTH)
        return y + BAR_HEIGHT

    def _place_undo(self, y: int, width: int) -> int:
        self._undo_bar = self._undo_bar or self._adopt(UndoBar(self._revisions))
        return self._place(self._undo_bar, 0, y, width, _UNDO_HEIGHT) + 2 * _GAP

    def _copy(self) -> None:
        QApplication.clipboard().setText(printable(self.turn.text))
        self.copy.flash("copied", "Copied", then=("copy", "Copy"))

    def _delete(self) -> None:
        self._revisions.delete_message(self.index)

    def _arrow(self, name: str, direction: str, step: int) -> QPushButton:
        arrow = button("", lambda: self._chats.step_version(self.index, step), "quiet", name=name)
        arrow.setIcon(icon(f"icons/{direction}"))
        explain(arrow, name)
        return self._adopt(arrow)

    def _stepper_width(self) -> int:
        return self.version.sizeHint().width() + 2 * _ARROW_WIDTH + 4 if self.version.text() else 0

    def _place_stepper(self, x: int, y: int) -> None:
        if width := self._stepper_width():
            self._place(self.older, x, y, _ARROW_WIDTH)
            self._place(self.version, x + _ARROW_WIDTH, y, width - 2 * _ARROW_WIDTH)
            self._place(self.newer, x + width - _ARROW_WIDTH, y, _ARROW_WIDTH)

    def _place(self, widget: QWidget, x: int, y: int, width: int, height: int = BAR_HEIGHT) -> int:
        self._placed.add(widget)
        widget.setGeometry(x, self._top + y, width, height)
        widget.show()
        return y + height

    def _adopt(self, part: Part) -> Part:
        """Make `part` a child, hidden until it is placed."""
        part.setParent(self)
        part.hide()
        return part


class QuestionView(TurnView):
    def __init__(self, parent: QWidget, chats: ChatState) -> None:
        super().__init__(parent, chats)
        self.text = self._adopt(Text(self, "question", "Your message", margin=10))
        self.edit = self._icon("edit", "Edit your message", lambda: chats.edit(self.index))
        self.delete = self._icon("delete", "Delete your message and its answer", self._delete)
        self.left_out = self._adopt(Label("Left out: the model no longer sees this or its answer", "small", wrap=True))
        self.left_out.setAlignment(Qt.AlignmentFlag.AlignRight)
        self._pictures: list[Label] = []
        self.documents: list[Line] = []

    def _arrange(self, width: int, last: bool, unfolded: bool) -> int:
        y, x = 0, width
        if self.index < self._chats.chat.left_out:
            y = self._place(self.left_out, 0, y, width, self.left_out.heightForWidth(width)) + 4
        self._pictures += [self._adopt(Label(role="small", wrap=True)) for _ in self.turn.images[len(self._pictures) :]]
        for picture, address in zip(self._pictures, self.turn.images, strict=False):
            picture.setPixmap(thumbnail(address))
            picture.setAccessibleName("Your image")
            wide = picture.sizeHint().width()
            x, y = (x, y) if x >= wide else (width, y + THUMBNAIL.height() + _GAP)
            self._place(picture, x - wide, y, wide, THUMBNAIL.height())
            x -= wide + _GAP
        y += THUMBNAIL.height() + _GAP if self.turn.images else 0
        self.documents += [self._adopt(Line(role="strong")) for _ in self.turn.attachments[len(self.documents) :]]
        for line, attachment in zip(self.documents, self.turn.attachments, strict=False):
            line.setText(attachment_label(attachment))
            line.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
            y = self._place(line, 0, y, width - 4)
        if self.turn.text:
            self.text.set(self.turn.text)
            height = self.text.height_at(most := width * 85 // 100)
            wide = min(math.ceil(self.text.document().idealWidth()), most)
            y = self._place(self.text, width - wide, y, wide, height)
        self.edit.setEnabled(not self._chats.answering)
        self.delete.setEnabled(self._chats.can_change_version)
        self._place_stepper(x := width - self._stepper_width(), y + 2)
        return self._place_icons((self.copy, self.edit, self.delete), x - 3 * ICON_WIDTH, y + 2) + 4


class AnswerView(TurnView):
    reflowed = Signal()  # The view must be measured again.

    def __init__(self, parent: QWidget, chats: ChatState) -> None:
        super().__init__(parent, chats)
        self.fold = self._adopt(button("", role="quiet"))
        self.regenerate = self._icon("regenerate", "Regenerate", chats.regenerate)
        self.edit = self._icon("edit", "Edit the answer", self._edit)
        self.delete = self._icon("delete", "Delete the answer", self._delete)
        self.go_on = self._adopt(button("Continue", chats.go_on, "note", name="Continue the answer"))
        self.dialog: AnswerEditor | None = None
        self.speeds = self._adopt(Label(role="small", wrap=True))
        self.writer = self._adopt(Line(role="small"))
        self.reasoning: Text | None = None
        self.prose: list[Prose] = []
        self.code: list[Code] = []
        self._markdown = GrowingMarkdown()

    def _arrange(self, width: int, last: bool, unfolded: bool) -> int:
        turn, writing = self.turn, last and self._chats.answering
        self.writer.setText(turn.model)
        # The arrows are above the text, so that they do not move with each version's length.
        self._place_stepper(0, 0)
        x = self._stepper_width() and self._stepper_width() + _GAP
        y = self._place(self.writer, x, 0, width - x) if turn.model or x else 0
        y = self._arrange_reasoning(y, width, writing, unfolded) if turn.reasoning.strip() else y
        y = self._arrange_text(y, width, writing)
        if writing:
            doing = "Writing…" if turn.text else "" if turn.reasoning else "Reading the prompt…"
            doing = "Waiting for the model to load…" if self._chats.loading else doing
            self.speeds.setText("Waiting for another chat's answer…" if self._chats.is_queued else doing)
            return self._place(self.speeds, 0, y, width) + 2 * _GAP
        # A line may break between figures, and not inside one.
        self.speeds.setText(speeds_text(turn).replace(" ", "\u00a0").replace("·\u00a0", "· "))
        explain(self.speeds, turn.model and f"Measured by the engine, with {turn.model}")
        return self._arrange_foot(y, width, last) + 2 * _GAP

    def _arrange_foot(self, y: int, width: int, last: bool) -> int:
        """Place the figures, then Continue and the icons. In a narrow column the figures get lines of their own."""
        chats, x = self._chats, 0
        icons = [self.copy, self.edit, *([self.regenerate] if last else []), self.delete]
        go_on = self.go_on.sizeHint().width() + _GAP if last and chats.conversation.can_continue else 0
        if self.speeds.text():
            x = self.speeds.fontMetrics().horizontalAdvance(self.speeds.text()) + 12
            if x + go_on + len(icons) * ICON_WIDTH > width:
                x, y = 0, self._place(self.speeds, 0, y, width, self.speeds.heightForWidth(width))
            else:
                self._place(self.speeds, 0, y, x)
        if go_on:
            self._place(self.go_on, x, y, go_on - _GAP)
        for control in (self.go_on, self.regenerate):
            control.setEnabled(not last or chats.can_ask)
        for control in (self.edit, self.delete):
            control.setEnabled(chats.can_change_version)
        return self._place_icons(icons, x + go_on, y)

    def _edit(self) -> None:
        self.dialog = AnswerEditor(self.window(), self._chats, self.turn)

    def _arrange_reasoning(self, y: int, width: int, writing: bool, unfolded: bool) -> int:
        words = count_text(len(self.turn.reasoning.split()), "word")
        self.fold.setText(f"Thinking… {words}" if writing and not self.turn.text else f"Thought for {words}")
        self.fold.setIcon(icon("icons/down" if unfolded else "icons/right"))
        y = self._place(self.fold, 0, y, self.fold.sizeHint().width()) + 4
        if unfolded:
            self.reasoning = self.reasoning or Text(self, "reasoning", "The model's thinking", margin=10)
            self.reasoning.set(self.turn.reasoning.strip())
            y = self._place(self.reasoning, 0, y, width, self.reasoning.height_at(width)) + _GAP
        return y

    def _on_reflowed(self) -> None:
        self._state = None
        self.reflowed.emit()

    def _arrange_text(self, y: int, width: int, writing: bool) -> int:
        spare_prose, spare_code = iter(self.prose.copy()), iter(self.code.copy())
        for part in self._markdown.parts(self.turn.text, writing):
            if part.language is None:
                if not (prose := next(spare_prose, None)):
                    self.prose.append(prose := Prose(self))
                    prose.reflowed.connect(self._on_reflowed)
                prose.set(part.content)
                y = self._place(prose, 0, y, width, prose.height_at(width)) + _GAP
            else:
                if not (code := next(spare_code, None)):
                    self.code.append(code := Code(self))
                code.set(part.content, part.language)
                y = self._place(code, 0, y, width, code.height_at(width)) + _GAP + 2
        return max(y - _GAP + 2, 0)


class AnswerEditor(QDialog):
    def __init__(self, parent: QWidget, chats: ChatState, answer: Turn) -> None:
        super().__init__(parent)
        self.setWindowTitle("Edit the answer")
        self.resize(min(760, parent.width() - 80), min(520, parent.height() - 80))
        self.text = QPlainTextEdit(answer.text)
        self.text.setAccessibleName("The answer")
        self.text.setTabChangesFocus(True)
        self.text.moveCursor(QTextCursor.MoveOperation.End)
        self.save = button("Save", self.accept, "primary")
        self.save.setEnabled(False)
        note = Label("The model will read your words as its own. The original is kept as a version.", "muted", True)
        buttons = row((note, 1), button("Cancel", self.reject), self.save)
        self.setLayout(column((self.text, 1), buttons, margins=(24, 20, 24, 20)))
        QShortcut("Ctrl+Return", self, self.save.click)
        self.text.textChanged.connect(lambda: self.save.setEnabled(bool(self.text.toPlainText().strip())))
        self.accepted.connect(lambda: Revisions.of(chats).edit_answer(answer.id, self.text.toPlainText()))
        self.finished.connect(self.deleteLater)
        self.open()
