"""Shows one message. A view is used again for another message once its own has scrolled away."""

import math
from typing import TypeVar

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QPushButton, QWidget

from elbowroom.app.chat.conversation import speeds_text
from elbowroom.app.chat.forecast import attachment_label
from elbowroom.app.chat.markdown import GrowingMarkdown
from elbowroom.app.chat.store import Turn
from elbowroom.app.common.units import count_text
from elbowroom.widgets.chat.blocks import BAR_HEIGHT, Code, Prose, Text, copy
from elbowroom.widgets.chat.images import THUMBNAIL, thumbnail
from elbowroom.widgets.chat.state import ChatState
from elbowroom.widgets.common.controls import button
from elbowroom.widgets.common.text import Label, Line, explain
from elbowroom.widgets.common.theme import icon

_GAP, _BUTTON_WIDTH, _ARROW_WIDTH, _NARROW = 8, 56, 24, 560
Part = TypeVar("Part", bound=QWidget)


class TurnView(QWidget):
    def __init__(self, parent: QWidget, chats: ChatState) -> None:
        super().__init__(parent)
        self.turn, self.index = Turn(""), 0
        self._chats = chats
        self._state: object = None
        self._placed: set[QWidget] = set()
        self.copy: QPushButton = self._adopt(button("Copy", lambda: copy(self.turn.text, self.copy), "quiet"))
        self.version = self._adopt(Label(role="small"))
        self.version.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.older, self.newer = self._arrow("Previous version", "left", -1), self._arrow("Next version", "right", 1)

    def show_turn(self, index: int, width: int, unfolded: bool) -> int:
        """Show the turn at `index`, and return the view's height."""
        chats, turn = self._chats, self._chats.chat.turns[index]
        last = index == len(chats.chat.turns) - 1
        versions = chats.chat.versions(index)
        place = versions.index(turn) + 1, len(versions)
        state = (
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
            self.resize(width, self._arrange(width, last, unfolded))
            for widget in before - self._placed:
                widget.hide()
        return self.height()

    def _arrange(self, width: int, last: bool, unfolded: bool) -> int:
        raise NotImplementedError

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
        widget.setGeometry(x, y, width, height)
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
        self.edit = self._adopt(button("Edit", lambda: chats.edit(self.index), "quiet"))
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
        self._place_stepper(width - _BUTTON_WIDTH - 44 - self._stepper_width(), y + 2)
        self._place(self.copy, width - _BUTTON_WIDTH - 44, y + 2, _BUTTON_WIDTH)
        return self._place(self.edit, width - 44, y + 2, 44) + 4


class AnswerView(TurnView):
    reflowed = Signal()  # The view must be measured again.

    def __init__(self, parent: QWidget, chats: ChatState) -> None:
        super().__init__(parent, chats)
        self.fold = self._adopt(button("", role="quiet"))
        self.regenerate = self._adopt(button("Regenerate", chats.regenerate, "quiet"))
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
        x = 0
        if self.speeds.text() and width < _NARROW:
            y = self._place(self.speeds, 0, y, width, self.speeds.heightForWidth(width))
        elif self.speeds.text():
            x = min(self.speeds.fontMetrics().horizontalAdvance(self.speeds.text()) + 16, width - 150)
            self._place(self.speeds, 0, y, x, max(self.speeds.heightForWidth(x), BAR_HEIGHT))
        if last:
            self.regenerate.setEnabled(self._chats.can_ask)
            self._place(self.regenerate, x + _BUTTON_WIDTH, y, self.regenerate.sizeHint().width())
        return self._place(self.copy, x, y, _BUTTON_WIDTH) + 2 * _GAP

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
