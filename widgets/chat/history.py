"""Lists the saved conversations by date, and searches them."""

import html
from datetime import date

from PySide6.QtCore import (
    QAbstractItemModel,
    QDateTime,
    QEvent,
    QLocale,
    QModelIndex,
    QObject,
    QPersistentModelIndex,
    QPoint,
    QRect,
    QRectF,
    QSignalBlocker,
    QSize,
    Qt,
    QTimer,
    Signal,
)
from PySide6.QtGui import (
    QContextMenuEvent,
    QFont,
    QFontMetrics,
    QKeyEvent,
    QKeySequence,
    QMouseEvent,
    QPainter,
    QResizeEvent,
    QShortcut,
    QShowEvent,
    QTextDocument,
    QTextOption,
)
from PySide6.QtWidgets import (
    QLineEdit,
    QListWidget,
    QListWidgetItem,
    QMenu,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QWidget,
)

from elbowroom.app.chat.listing import PINNED, TODAY, YESTERDAY, ChatSummary, grouped, marked, search_words
from elbowroom.app.common.text import one_line
from elbowroom.widgets.chat.actions import ICON_WIDTH, IconButton, UndoBar, add_exports
from elbowroom.widgets.chat.revisions import Revisions
from elbowroom.widgets.chat.state import ChatState
from elbowroom.widgets.common.controls import button, line_edit
from elbowroom.widgets.common.layouts import boxed, column, row
from elbowroom.widgets.common.text import Label
from elbowroom.widgets.common.theme import color, icon
from elbowroom.widgets.common.worker import Worker

ACTIVITY = Qt.ItemDataRole.AccessibleDescriptionRole
_PADDING, _HEADING_HEIGHT, _TITLE_HEIGHT, _EXCERPT_HEIGHT = 9, 28, 32, 34
_LEFT, _RIGHT = (
    side | Qt.AlignmentFlag.AlignVCenter for side in (Qt.AlignmentFlag.AlignLeft, Qt.AlignmentFlag.AlignRight)
)
Index = QModelIndex | QPersistentModelIndex


class ChatList(QListWidget):
    """Has one row for each chat. The first of a group also carries the group's heading."""

    renamed = Signal(str, str)  # the chat's id, and its new title

    def __init__(self, revisions: Revisions) -> None:
        super().__init__()
        self.setProperty("role", "chats")
        self.setAccessibleName("Saved chats")
        self.setItemDelegate(_Row(self))
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollMode(QListWidget.ScrollMode.ScrollPerPixel)
        self.setEditTriggers(QListWidget.EditTrigger.NoEditTriggers)
        self.setMouseTracking(True)
        self.verticalScrollBar().setSingleStep(_TITLE_HEIGHT)
        self._revisions = revisions
        self.rows: list[tuple[str, ChatSummary]] = []
        self.words: list[str] = []
        self.menu, self._menu_chat = QMenu(self), ""  # The menu was opened for the chat with this id.
        self.menu.aboutToHide.connect(lambda: QTimer.singleShot(0, self, self.place_icons))
        self.with_icons = -1  # This row shows the icons.
        self._pointer: QPoint | None = None
        self.pin = IconButton("pin", "Pin the chat", lambda: self._pin(self.rows[self.with_icons][1]))
        self.delete = IconButton("delete", "Delete the chat", lambda: self._delete(self.rows[self.with_icons][1]))
        self.more = IconButton("more", "More actions on the chat", lambda: self._open_menu(self.with_icons))
        self._icons = boxed(row(self.pin, self.more, self.delete, spacing=0))
        self._icons.setParent(self.viewport())
        self._icons.hide()
        self.undo_bar = UndoBar(revisions)
        self.undo_bar.setParent(self.viewport())
        revisions.changed.connect(self.place_icons)
        for each in (self, self.pin, self.more, self.delete):
            each.installEventFilter(self)
        self.currentRowChanged.connect(self.place_icons)
        self.verticalScrollBar().valueChanged.connect(self.place_icons)

    def fill(self, rows: list[tuple[str, ChatSummary]], words: list[str]) -> None:
        self.words = words
        if rows != self.rows:
            self.rows, position = rows, self.verticalScrollBar().value()
            with QSignalBlocker(self):
                # The items are used again, which is quicker and keeps a name that is being typed.
                if self.count() > len(rows):
                    self.model().removeRows(len(rows), self.count() - len(rows))
                for number, (_, chat) in enumerate(rows):
                    item = self.item(number) or QListWidgetItem(self)
                    item.setText(one_line(chat.title))
                    height = _TITLE_HEIGHT + _HEADING_HEIGHT * self.has_heading(number)
                    item.setSizeHint(QSize(0, height + _EXCERPT_HEIGHT * bool(chat.excerpt)))
            self.doItemsLayout()
            self.verticalScrollBar().setValue(position)
        self.viewport().update()

    def has_heading(self, number: int) -> bool:
        return not number or self.rows[number][0] != self.rows[number - 1][0]

    @property
    def deleted_row(self) -> int:
        """Return the row that is kept for Undo, or -1."""
        gone = self._revisions.deleted_chat
        return self.row_of(gone.id) if gone else -1

    def row_of(self, chat_id: str) -> int:
        return next((number for number, (_, chat) in enumerate(self.rows) if chat.id == chat_id), -1)

    def body(self, number: int) -> QRect:
        """Return a row's place, without its heading."""
        return self.visualItemRect(self.item(number)).adjusted(0, _HEADING_HEIGHT * self.has_heading(number), 0, 0)

    def place_icons(self) -> None:
        """Put the icons on the row whose menu is open, or else the one under the pointer or with the keyboard."""
        number = self.indexAt(self._pointer).row() if self._pointer is not None else -1
        has_keyboard = self.hasFocus() or any(each.hasFocus() for each in (self.pin, self.more, self.delete))
        number = self.currentRow() if number < 0 and has_keyboard else number
        if self.menu.isVisible():
            number = self.row_of(self._menu_chat)
        if (deleted := self.deleted_row) >= 0:
            self.undo_bar.setGeometry(self.body(deleted))
        self.undo_bar.setVisible(deleted >= 0)
        self.with_icons = -1 if number == deleted or self.state() == QListWidget.State.EditingState else number
        if self.with_icons >= 0:
            self.pin.set(*pin_action(self.rows[number][1].pinned))
            body = self.body(number)
            self._icons.setGeometry(body.right() - 3 * ICON_WIDTH - 2, body.top(), 3 * ICON_WIDTH, _TITLE_HEIGHT)
        self._icons.setVisible(self.with_icons >= 0)
        self.viewport().update()

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self.place_icons()

    def viewportEvent(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Leave:
            self._pointer = None
            self.place_icons()
        return super().viewportEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        self._pointer = event.position().toPoint()
        self.place_icons()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if event.button() == Qt.MouseButton.LeftButton:  # The menu of a chat does not open that chat.
            super().mousePressEvent(event)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() in (QEvent.Type.FocusIn, QEvent.Type.FocusOut):
            QTimer.singleShot(0, self, self.place_icons)  # By then the next widget has the focus.
        return super().eventFilter(watched, event)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        number, key = self.currentRow(), event.key()
        self._pointer = None
        if number in (-1, self.deleted_row):
            super().keyPressEvent(event)
        elif key == Qt.Key.Key_F2:
            self._rename(self.rows[number][1])
        elif event.matches(QKeySequence.StandardKey.Delete):
            if not event.isAutoRepeat():
                self._delete(self.rows[number][1])
        elif key == Qt.Key.Key_F10 and event.modifiers() == Qt.KeyboardModifier.ShiftModifier:
            self._open_menu(number)
        else:
            super().keyPressEvent(event)
        self.place_icons()

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        if event.reason() == QContextMenuEvent.Reason.Mouse:
            self._open_menu(self.indexAt(event.pos()).row(), event.globalPos())
        else:
            self._open_menu(self.currentRow())

    def _open_menu(self, number: int, place: QPoint | None = None) -> None:
        if number in (-1, self.deleted_row) or self.menu.isVisible():
            return
        chat, menu = self.rows[number][1], self.menu
        self._menu_chat = chat.id
        menu.clear()
        menu.addAction(icon("icons/edit"), "Rename\tF2", lambda: self._rename(chat))
        picture, name = pin_action(chat.pinned)
        menu.addAction(icon(f"icons/{picture}"), name.split()[0], lambda: self._pin(chat))
        add_exports(menu, self._revisions, lambda: (chat.id, chat.title))
        menu.addSeparator()
        menu.addAction(icon("icons/delete"), "Delete\tDel", lambda: self._delete(chat))
        menu.popup(place or self.viewport().mapToGlobal(self.body(number).bottomLeft() + QPoint(_PADDING, 0)))
        self.place_icons()

    def _rename(self, chat: ChatSummary) -> None:
        if item := self.item(self.row_of(chat.id)):
            item.setFlags(item.flags() | Qt.ItemFlag.ItemIsEditable)
            self.editItem(item)
            self.place_icons()

    def _pin(self, chat: ChatSummary) -> None:
        self._revisions.pin(chat.id, not chat.pinned)

    def _delete(self, chat: ChatSummary) -> None:
        self._revisions.delete_chat(chat.id)


def pin_action(pinned: bool) -> tuple[str, str]:
    return ("unpin", "Unpin the chat") if pinned else ("pin", "Pin the chat")


class _Row(QStyledItemDelegate):
    """Draws a chat's name and the passage that was found, and at the right its date or what its answer is doing."""

    def __init__(self, chats: ChatList) -> None:
        super().__init__(chats)
        self._list = chats

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        chats, number = self._list, index.row()
        (group, chat), body, small = chats.rows[number], chats.body(number), QFont(option.font)
        small.setPixelSize(11)
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        is_open = bool(option.state & QStyle.StateFlag.State_Selected)
        if is_open or number == chats.with_icons:
            painter.setPen(color("accent") if option.state & QStyle.StateFlag.State_HasFocus else Qt.PenStyle.NoPen)
            painter.setBrush(color("accent_soft" if is_open else "hover"))
            painter.drawRoundedRect(QRectF(body).adjusted(0.5, 0.5, -0.5, -0.5), 8, 8)
        line = QRect(body.left() + _PADDING, body.top(), body.width() - 2 * _PADDING, _TITLE_HEIGHT)
        painter.setFont(small)
        taken, activity = 3 * ICON_WIDTH - _PADDING, index.data(ACTIVITY)
        if number != chats.with_icons:
            painter.setPen(color("accent_text" if activity else "muted"))
            painter.drawText(line, _RIGHT, aside := activity or _date_text(group, chat))
            taken = QFontMetrics(small).horizontalAdvance(aside)
        title = option.fontMetrics.elidedText(index.data(), Qt.TextElideMode.ElideRight, line.width() - taken - 8)
        top = line.top() + (_TITLE_HEIGHT - option.fontMetrics.height()) // 2
        self._draw(
            painter,
            QRect(line.left(), top, 1000, line.height()),
            title,
            option.font,
            "accent_text" if is_open else "text",
        )
        if chat.excerpt:
            place = QRect(line.left(), line.bottom() - 4, line.width(), _EXCERPT_HEIGHT)
            self._draw(painter, place, chat.excerpt, small, "muted")
        if chats.has_heading(number):
            small.setWeight(QFont.Weight.DemiBold)
            painter.setFont(small)
            painter.setPen(color("muted"))
            painter.drawText(QRect(line.left(), body.top() - 20, line.width(), 18), _LEFT, group)
        painter.restore()

    def createEditor(self, parent: QWidget, option: QStyleOptionViewItem, index: Index) -> QWidget:
        editor, chat = line_edit("The chat's name", ""), self._list.rows[index.row()][1]
        editor.setParent(parent)
        editor.setMaxLength(200)
        editor.setText(one_line(chat.title))
        editor.setProperty("chat", chat.id)  # The row may show another chat by the time that the name is typed.
        return editor

    def setEditorData(self, editor: QWidget, index: Index) -> None:
        pass

    def updateEditorGeometry(self, editor: QWidget, option: QStyleOptionViewItem, index: Index) -> None:
        editor.setGeometry(QRect(self._list.body(index.row()).topLeft(), QSize(option.rect.width(), _TITLE_HEIGHT)))

    def setModelData(self, editor: QWidget, model: QAbstractItemModel, index: Index) -> None:
        if isinstance(editor, QLineEdit):
            self._list.renamed.emit(editor.property("chat"), editor.text())

    def _draw(self, painter: QPainter, place: QRect, text: str, font: QFont, ink: str) -> None:
        """Draw as many whole lines as fit, with the search's words marked."""
        mark = f'style="color: {color("text").name()}; background-color: {color("mark").name()}"'
        runs = (f"<span {mark if hit else ''}>{html.escape(run)}</span>" for run, hit in marked(text, self._list.words))
        document, wrapping = QTextDocument(documentMargin=0), QTextOption()
        wrapping.setWrapMode(QTextOption.WrapMode.WrapAtWordBoundaryOrAnywhere)
        document.setDefaultTextOption(wrapping)
        document.setDefaultFont(font)
        document.setHtml(f'<div style="color: {color(ink).name()}; white-space: pre-wrap">{"".join(runs)}</div>')
        document.setTextWidth(place.width())
        document.size()  # This lays the lines out.
        layout = document.firstBlock().layout()
        ends = (layout.lineAt(number).rect().bottom() for number in range(layout.lineCount()))
        height = max((end for end in ends if end <= place.height()), default=place.height())
        painter.translate(place.topLeft())
        document.drawContents(painter, QRectF(0, 0, place.width(), height))
        painter.translate(-place.topLeft())


def _date_text(group: str, chat: ChatSummary) -> str:
    moment, locale = QDateTime.fromSecsSinceEpoch(int(chat.updated)), QLocale()
    if group in (TODAY, YESTERDAY):
        return locale.toString(moment.time(), QLocale.FormatType.ShortFormat)
    return locale.toString(
        moment.date(), "MMM yyyy" if group == PINNED and chat.day.year != date.today().year else "d MMM"
    )


class History(QWidget):
    def __init__(self, chats: ChatState) -> None:
        super().__init__()
        self.setFixedWidth(232)
        self._chats, self.worker = chats, Worker(self, self._show, lambda problem: self._show([], problem.what))
        self.new_chat, self.search = button("New chat", chats.new_chat), line_edit("Search chats", "Search chats")
        self.search.setClearButtonEnabled(True)
        revisions = self._revisions = Revisions.of(chats)
        self.list, self._empty = ChatList(revisions), Label(role="small", wrap=True)
        self.setLayout(column(self.new_chat, self.search, self._empty, (self.list, 1), spacing=8))
        self._soon = QTimer(self, singleShot=True, interval=200)
        self._at_the_latest = QTimer(self, singleShot=True, interval=1000)  # A download's progress never pauses.
        for timer in (self._soon, self._at_the_latest):
            timer.timeout.connect(self._look)
        self.search.textChanged.connect(self._look_soon)
        self.list.itemSelectionChanged.connect(self._open)
        self.list.itemActivated.connect(lambda item: item.setSelected(True))  # Tab reaches a row without choosing it.
        for key in ("Down", "Return", "Enter"):
            QShortcut(QKeySequence(key), self.search, self._go_to_list).setContext(Qt.ShortcutContext.WidgetShortcut)
        self.list.renamed.connect(revisions.rename)
        chats.changed.connect(self._look_soon)
        revisions.changed.connect(self._look)
        chats.jumped.connect(self._mark_open)

    def showEvent(self, event: QShowEvent) -> None:
        self._look()

    def _look_soon(self) -> None:
        if self.isVisible():
            self._soon.start()
            if not self._at_the_latest.isActive():
                self._at_the_latest.start()

    def _look(self) -> None:
        self._at_the_latest.stop()
        words = self.search.text()
        self.worker.follow(lambda job: self._chats.store.titles(words))

    def _go_to_list(self) -> None:
        if self.list.count():
            self.list.setFocus()
            self.list.setCurrentRow(0)
            self.list.item(0).setSelected(True)

    def _open(self) -> None:
        for item in self.list.selectedItems():
            if (number := self.list.row(item)) != self.list.deleted_row:
                self._chats.open(self.list.rows[number][1].id, self.search.text())

    def _show(self, listed: list[ChatSummary], failure: str = "") -> None:
        if gone := self._revisions.deleted_chat:  # Its row stays, so that nothing moves under the pointer.
            shown = next((chat for _, chat in self.list.rows if chat.id == gone.id), gone)
            listed = [*(chat for chat in listed if chat.id != gone.id), shown]
        found = grouped(listed, date.today())
        usual = "No chat has those words." if self.search.text() else "Chats are saved here as you go."
        self._empty.setText(failure or usual)
        self._empty.setVisible(not found)
        self.list.fill(found, search_words(self.search.text()))
        for number, (_, chat) in enumerate(found):
            self.list.item(number).setData(ACTIVITY, self._chats.activity(chat.id) or None)
        self._mark_open()

    def _mark_open(self) -> None:
        if not self._chats.opening.busy:
            with QSignalBlocker(self.list):
                self.list.setCurrentRow(self.list.row_of(self._chats.chat.id))
        self.list.place_icons()
