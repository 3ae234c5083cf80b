"""Lists the saved conversations."""

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QSignalBlocker, Qt, QTimer
from PySide6.QtGui import QPainter, QShowEvent
from PySide6.QtWidgets import QListWidget, QListWidgetItem, QStyledItemDelegate, QStyleOptionViewItem, QWidget

from elbowroom.app.chat.store import Chat
from elbowroom.app.common.text import one_line
from elbowroom.widgets.chat.state import ChatState
from elbowroom.widgets.common.controls import button, line_edit
from elbowroom.widgets.common.layouts import column
from elbowroom.widgets.common.text import Label
from elbowroom.widgets.common.theme import color
from elbowroom.widgets.common.worker import Worker

_ID, ACTIVITY = Qt.ItemDataRole.UserRole, Qt.ItemDataRole.AccessibleDescriptionRole
_PADDING = 9
Index = QModelIndex | QPersistentModelIndex


class _Row(QStyledItemDelegate):
    """Draws a chat's name, and at the right what is happening to its answer."""

    def initStyleOption(self, option: QStyleOptionViewItem, index: Index) -> None:
        super().initStyleOption(option, index)
        if activity := index.data(ACTIVITY):
            width = option.rect.width() - option.fontMetrics.horizontalAdvance(activity) - 2 * _PADDING
            option.text = option.fontMetrics.elidedText(option.text, Qt.TextElideMode.ElideRight, width)

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        super().paint(painter, option, index)
        if activity := index.data(ACTIVITY):
            painter.save()
            font = painter.font()
            font.setPixelSize(11)
            painter.setFont(font)
            painter.setPen(color("accent_text"))
            right = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
            painter.drawText(option.rect.adjusted(0, 0, -_PADDING, 0), right, activity)
            painter.restore()


class History(QWidget):
    def __init__(self, chats: ChatState) -> None:
        super().__init__()
        self.setFixedWidth(216)
        self._chats, self.worker = chats, Worker(self, self._show, lambda problem: self._show([], problem.what))
        self.new_chat, self.list = button("New chat", chats.new_chat), QListWidget()
        self.search = line_edit("Search chats", "Search chats")
        self.search.setClearButtonEnabled(True)
        self.list.setProperty("role", "chats")
        self.list.setAccessibleName("Saved chats")
        self.list.setUniformItemSizes(True)
        self.list.setItemDelegate(_Row(self.list))
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self._empty = Label(role="small", wrap=True)
        self._listed: list[tuple[str, str]] = []
        self.setLayout(column(self.new_chat, self.search, self._empty, (self.list, 1), spacing=8))
        self._soon = QTimer(self, singleShot=True, interval=200)
        self._soon.timeout.connect(self._look)
        self.search.textChanged.connect(self._look_soon)
        self.list.itemSelectionChanged.connect(self._open)
        chats.changed.connect(self._look_soon)
        chats.jumped.connect(self._mark_open)

    def showEvent(self, event: QShowEvent) -> None:
        self._look()

    def _look_soon(self) -> None:
        if self.isVisible():
            self._soon.start()

    def _look(self) -> None:
        words = self.search.text()
        self.worker.follow(lambda job: self._chats.store.titles(words))

    def _open(self) -> None:
        for item in self.list.selectedItems():
            self._chats.open(item.data(_ID), self.search.text())

    def _show(self, found: list[Chat], failure: str = "") -> None:
        usual = "No chat has those words." if self.search.text() else "Chats are saved here as you go."
        self._empty.setText(failure or usual)
        self._empty.setVisible(not found)
        if (listed := [(chat.id, chat.title) for chat in found]) != self._listed:
            self._listed = listed
            with QSignalBlocker(self.list):
                self.list.clear()
                for chat in found:
                    QListWidgetItem(one_line(chat.title), self.list).setData(_ID, chat.id)
        for row, (chat_id, _) in enumerate(self._listed):
            self.list.item(row).setData(ACTIVITY, self._chats.activity(chat_id) or None)
        self._mark_open()

    def _mark_open(self) -> None:
        if not self._chats.opening.busy:
            rows = (index for index, (chat_id, _) in enumerate(self._listed) if chat_id == self._chats.chat.id)
            with QSignalBlocker(self.list):
                self.list.setCurrentRow(next(rows, -1))
