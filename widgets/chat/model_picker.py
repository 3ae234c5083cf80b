"""Chooses the model that writes the next answer, and shows how each would run."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QRect, QSize, Qt
from PySide6.QtGui import QFont, QFontMetrics, QPainter
from PySide6.QtWidgets import QComboBox, QStyle, QStyledItemDelegate, QStyleOptionViewItem

from elbowroom.app.chat.models import is_user_starting
from elbowroom.app.chat.store import ChatModel
from elbowroom.app.common.text import one_line
from elbowroom.widgets.chat.state import ChatState
from elbowroom.widgets.common.controls import DropDown
from elbowroom.widgets.common.text import explain
from elbowroom.widgets.common.theme import color
from elbowroom.widgets.common.worker import Worker

if TYPE_CHECKING:
    from elbowroom.app.chat.advice import Outlook

_WIDEST, _LIST_WIDTH, _PADDING = 280, 460, 8
FIT, TONE, FACTS = (Qt.ItemDataRole.UserRole + offset for offset in range(3))


class _RowPainter(QStyledItemDelegate):
    """Paints a model's name and fit, and beneath them its speed and abilities."""

    def sizeHint(self, option: QStyleOptionViewItem, index: QModelIndex | QPersistentModelIndex) -> QSize:
        return QSize(_LIST_WIDTH, 2 * option.fontMetrics.height() + 2 * _PADDING)

    def paint(
        self, painter: QPainter, option: QStyleOptionViewItem, index: QModelIndex | QPersistentModelIndex
    ) -> None:
        def write(text: str, place: QRect, font: QFont, tone: str, side: Qt.AlignmentFlag) -> None:
            painter.setFont(font)
            painter.setPen(color(tone))
            shown = QFontMetrics(font).elidedText(text, Qt.TextElideMode.ElideMiddle, place.width())
            painter.drawText(place, side | Qt.AlignmentFlag.AlignVCenter, shown)

        painter.save()
        if option.state & QStyle.StateFlag.State_Selected:
            painter.fillRect(option.rect, color("accent_soft"))
        line, bold = option.fontMetrics.height(), QFont(option.font)
        bold.setWeight(QFont.Weight.DemiBold)
        top = option.rect.adjusted(12, _PADDING, -12, -_PADDING - line)
        fit, tone, left = index.data(FIT) or "", index.data(TONE), Qt.AlignmentFlag.AlignLeft
        write(index.data(), top.adjusted(0, 0, -option.fontMetrics.horizontalAdvance(fit) - 12, 0), bold, "text", left)
        write(fit, top, option.font, "muted" if tone in (None, "neutral") else tone, Qt.AlignmentFlag.AlignRight)
        write(index.data(FACTS) or "", top.translated(0, line), option.font, "muted", left)
        painter.restore()


class ModelPicker(DropDown):
    def __init__(self, chats: ChatState) -> None:
        super().__init__()
        self._chats = chats
        self._rows: list[tuple[str, ChatModel]] = []
        self._outlooks: dict[ChatModel, Outlook] = {}
        self.worker = Worker(self, self._on_outlooks, lambda problem: self._describe())
        self.setAccessibleName("Model")
        self.setPlaceholderText("No model")
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.setMinimumWidth(110)
        self.setMaximumWidth(_WIDEST)
        self.setMaxVisibleItems(7)
        self.setItemDelegate(_RowPainter(self))
        explain(self, "The model that writes the next answer. Send loads it.")
        self.activated.connect(lambda index: chats.choose_model(self._rows[index][1]))
        chats.changed.connect(self._refresh)
        self._refresh()

    def showPopup(self) -> None:
        """Open the list, and plan its models. That reads the card, so it is not done before the user looks."""
        model, chat = self._chats.chat.model, self._chats.link.client.chat
        self.worker.follow(lambda job: chat.adviser(model, job).outlooks())
        self._describe()
        self.view().setMinimumWidth(_LIST_WIDTH)
        super().showPopup()

    def _on_outlooks(self, outlooks: Sequence["Outlook"]) -> None:
        self._outlooks = {each.choice.model: each for each in outlooks}
        self._describe()

    def _describe(self) -> None:
        unknown = "Working out how it would run…" if self.worker.busy else "Its speed is not known"
        for index, (label, model) in enumerate(self._rows):
            (fit, tone), facts = (
                (each.fit, each.facts) if (each := self._outlooks.get(model)) else (("", None), unknown)
            )
            spoken = ". ".join(filter(None, (label, fit, facts)))
            for role, value in ((FIT, fit), (TONE, tone), (FACTS, facts), (Qt.ItemDataRole.AccessibleTextRole, spoken)):
                self.setItemData(index, value, role)

    def _refresh(self) -> None:
        chats, model = self._chats, self._chats.chat.model
        # The rows are sorted by name, so that one stays in its place when its model is used.
        choices = sorted(chats.listed.choices if chats.listed else (), key=lambda each: each.label.casefold())
        rows = [(each.label, each.model) for each in choices]
        current = next((index for index, each in enumerate(choices) if model and model.file in each.files), -1)
        if is_starting := is_user_starting(status := chats.link.status):  # That model will write the next answer.
            rows, current = [(status.model_name, ChatModel(status.model_name, ""))], 0
        elif model and current < 0:
            current = len(rows)
            rows.append((f"{model.name} (gone)" if chats.missing else model.name, model))
        if is_new := rows != self._rows:
            self._rows = rows
            self.clear()
            self.addItems([one_line(label, 80) for label, _ in rows])
            self._describe()
        self.setCurrentIndex(current)
        self.setEnabled(bool(rows) and not chats.answering and not is_starting)
        if is_new and self.view().isVisible():  # An open list keeps its height, and would hide the new rows.
            self.showPopup()
