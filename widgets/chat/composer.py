"""Provides the box in which a message is written, and its buttons."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from PySide6.QtCore import QMimeData, QSignalBlocker, QSize, Qt, QUrl, Signal
from PySide6.QtGui import QImage, QKeyEvent
from PySide6.QtWidgets import QCheckBox, QFileDialog, QPlainTextEdit, QPushButton, QWidget

from elbowroom.app.chat.conversation import Conversation
from elbowroom.app.common.errors import Problem
from elbowroom.widgets.chat.attachments import AttachmentList, documents_in
from elbowroom.widgets.chat.images import as_address, images_in, thumbnail
from elbowroom.widgets.chat.model_picker import ModelPicker
from elbowroom.widgets.chat.options import OptionsDialog
from elbowroom.widgets.chat.state import ChatState
from elbowroom.widgets.common.controls import button
from elbowroom.widgets.common.layouts import column, refill, row
from elbowroom.widgets.common.text import explain
from elbowroom.widgets.common.worker import Worker

_FEWEST_LINES, _MOST_LINES = 2, 8


def has_files(data: QMimeData) -> bool:
    return bool(documents_in(data) or images_in(data))


class QuestionBox(QPlainTextEdit):
    submitted = Signal()
    escaped = Signal()
    files_given = Signal(object)  # the QMimeData

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Your message")
        self.setAccessibleDescription("Enter sends, and Shift+Enter adds a line")
        self.setPlaceholderText("Type a message")
        self.setTabChangesFocus(True)
        self.document().documentLayout().documentSizeChanged.connect(self._fit)
        self._fit()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        is_enter = event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter)
        if is_enter and not event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
            self.submitted.emit()
        elif event.key() == Qt.Key.Key_Escape:
            self.escaped.emit()
        else:
            super().keyPressEvent(event)

    def canInsertFromMimeData(self, source: QMimeData) -> bool:
        return has_files(source) or source.hasText()

    def insertFromMimeData(self, source: QMimeData) -> None:
        if has_files(source):
            self.files_given.emit(source)
        else:
            super().insertFromMimeData(source)

    def _fit(self) -> None:
        lines = min(max(int(self.document().size().height()), _FEWEST_LINES), _MOST_LINES)
        self.setFixedHeight(lines * self.fontMetrics().lineSpacing() + 28)


class Composer(QWidget):
    def __init__(self, chats: ChatState) -> None:
        super().__init__()
        self._chats, self.worker = chats, Worker(self, self._on_images, self._on_bad_image)
        self._waiting: list[tuple[Conversation, Sequence[str | QImage]]] = []
        self.question, self.thinking = QuestionBox(), QCheckBox("Think")
        self.send = button("Send", lambda: (chats.stop if chats.answering else chats.send)(), "primary")
        self.attach, self.options = (
            button("Attach", self._choose, "link"),
            button("Options", self.open_options, "link"),
        )
        self.documents, self.picker = AttachmentList(chats), ModelPicker(chats)
        self.dialog: OptionsDialog | None = None
        self._pictures = row(spacing=6)
        self._shown_images: tuple[str, ...] = ()
        self._chat_id = chats.chat.id
        explain(self.thinking, "Lets a reasoning model think before it answers. Options has the budget.")
        explain(self.attach, "Attach documents, source code or images (Ctrl+O). You can also paste or drop files.")
        self.attach.setShortcut("Ctrl+O")
        explain(self.options, "System prompt, thinking budget and sampling")
        tools = row(self.picker, self.attach, self.options, self.thinking, None, self.send, spacing=4)
        self.setLayout(column(self.documents, row(self._pictures, None), self.question, tools, spacing=8))
        self.documents.left.connect(self.question.setFocus)
        self.send.clicked.connect(lambda: self.question.setFocus())
        self.question.submitted.connect(chats.send)
        self.question.escaped.connect(lambda: chats.stop() if chats.conversation.editing is None else chats.edit(None))
        self.question.files_given.connect(self.add_files)
        self.question.textChanged.connect(lambda: chats.set_draft(self.question.toPlainText(), chats.chat.draft_images))
        self.thinking.clicked.connect(lambda on: chats.set_options(replace(chats.chat.options, thinking=on)))
        chats.changed.connect(self._refresh)
        self._refresh()

    def add_files(self, data: QMimeData) -> None:
        self.documents.add(documents_in(data))
        if images := images_in(data):
            self.add_images(images)
        self.question.setFocus()

    def add_images(self, sources: Sequence[str | QImage]) -> None:
        self._waiting.append((self._chats.conversation, sources))
        self._read_images()

    def _read_images(self, after_failure: bool = False) -> None:
        if self._waiting and not self.worker.busy:
            conversation, sources = self._waiting.pop(0)
            self.worker.run(lambda job: (conversation, [as_address(source) for source in sources]))
        self._chats.set_reading_files(self.worker, after_failure)

    def _on_images(self, read: tuple[Conversation, list[str]]) -> None:
        self._chats.add_images(*read)
        self._read_images()

    def _on_bad_image(self, problem: Problem) -> None:
        self._chats.report(problem)
        self._read_images(after_failure=True)

    def _choose(self) -> None:
        chosen = QMimeData()
        chosen.setUrls([QUrl.fromLocalFile(path) for path in QFileDialog.getOpenFileNames(self, "Attach files")[0]])
        self.add_files(chosen)

    def open_options(self) -> None:
        self.dialog = OptionsDialog(self, self._chats)

    def _remove(self, index: int) -> None:
        chat = self._chats.chat
        self._chats.set_draft(chat.draft, chat.draft_images[:index] + chat.draft_images[index + 1 :])

    def _picture(self, index: int, address: str) -> QPushButton:
        picture = button("×", partial(self._remove, index), "quiet", name=f"Remove image {index + 1}")  # noqa: RUF001
        picture.setIcon(thumbnail(address))
        picture.setIconSize(QSize(60, 40))
        picture.setMinimumWidth(24)
        return picture

    def _refresh(self) -> None:
        chats, chat = self._chats, self._chats.chat
        # Without the second test, Undo would reach another chat's draft.
        if chat.draft != self.question.toPlainText() or chat.id != self._chat_id:
            self._chat_id = chat.id
            with QSignalBlocker(self.question):
                self.question.setPlainText(chat.draft)
            self.question.moveCursor(self.question.textCursor().MoveOperation.End)
            if self.isVisible() and chats.conversation.editing is not None:
                self.question.setFocus()
        if chat.draft_images != self._shown_images:
            self._shown_images = chat.draft_images
            refill(self._pictures, (self._picture(index, address) for index, address in enumerate(chat.draft_images)))
        self.send.setText("Stop" if chats.answering else "Send")
        self.send.setEnabled(chats.answering or chats.can_ask)
        self.thinking.setVisible(chats.thinks or not chat.options.thinking)
        self.thinking.setChecked(chat.options.thinking)
