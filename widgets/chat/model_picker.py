"""Chooses the model that writes the next answer."""

from PySide6.QtGui import QWheelEvent
from PySide6.QtWidgets import QComboBox

from elbowroom.app.chat.store import ChatModel
from elbowroom.app.common.text import one_line
from elbowroom.widgets.chat.state import ChatState
from elbowroom.widgets.common.text import explain

_WIDEST = 280


class ModelPicker(QComboBox):
    def __init__(self, chats: ChatState) -> None:
        super().__init__()
        self._chats = chats
        self._rows: list[tuple[str, ChatModel]] = []
        self.setAccessibleName("Model")
        self.setPlaceholderText("No model")
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.setMinimumWidth(110)
        self.setMaximumWidth(_WIDEST)
        explain(self, "The model that writes the next answer. Send loads it.")
        self.activated.connect(lambda index: chats.choose_model(self._rows[index][1]))
        chats.changed.connect(self._refresh)
        self._refresh()

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()

    def showPopup(self) -> None:
        self.view().setMinimumWidth(self.view().sizeHintForColumn(0) + 32)
        super().showPopup()

    def _refresh(self) -> None:
        chats, model = self._chats, self._chats.chat.model
        # The rows are sorted by name, so that one stays in its place when its model is used.
        choices = sorted(chats.listed.choices if chats.listed else (), key=lambda each: each.label.casefold())
        rows = [(each.label, each.model) for each in choices]
        current = next((index for index, each in enumerate(choices) if model and model.file in each.files), -1)
        if model and current < 0:
            current = len(rows)
            rows.append((f"{model.name} (gone)" if chats.missing else model.name, model))
        if rows != self._rows:
            self._rows = rows
            self.clear()
            self.addItems([one_line(label, 80) for label, _ in rows])
        self.setCurrentIndex(current)
        self.setEnabled(bool(rows) and not chats.answering)
