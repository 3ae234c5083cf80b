"""Shows the Chat page, with the saved conversations beside the open one."""

from PySide6.QtCore import Signal
from PySide6.QtGui import QDragEnterEvent, QDropEvent, QKeySequence, QResizeEvent, QShortcut, QShowEvent
from PySide6.QtWidgets import QMenu, QWidget

from elbowroom.widgets.chat.actions import IconButton, UndoBar, add_exports
from elbowroom.widgets.chat.history import History, pin_action
from elbowroom.widgets.chat.revisions import Revisions
from elbowroom.widgets.chat.state import ChatState
from elbowroom.widgets.chat.view import ChatView
from elbowroom.widgets.common.controls import Card, button, line_edit
from elbowroom.widgets.common.layouts import PAGE_MARGIN, row

_WIDE_ENOUGH_FOR_HISTORY = 880  # A page of at least this width shows the list of chats unasked.


class ChatPage(QWidget):
    setup_wanted = Signal()

    def __init__(self, chats: ChatState) -> None:
        super().__init__()
        self.chats = chats
        self.history = History(chats)
        self.view = ChatView(chats, "Ask anything, or drop a document here.\nEnter sends, and Shift+Enter adds a line.")
        self.setAcceptDrops(True)  # Otherwise the window would open a dropped file as a model.
        self.title, self._named = line_edit("The chat's name", "New chat"), ("", "")
        self.title.setMaxLength(200)
        self.title.setProperty("role", "name")
        revisions = self.revisions = Revisions.of(chats)
        self.rename = IconButton("edit", "Rename the chat", self._start_renaming)
        self.pin = IconButton(*pin_action(False), lambda: revisions.pin(chats.chat.id, not chats.chat.pinned))
        self.delete = IconButton("delete", "Delete the chat", lambda: revisions.delete_chat(chats.chat.id))
        self.export, menu = IconButton("export", "Export the chat"), QMenu(self)
        add_exports(menu, revisions, lambda: (chats.chat.id, chats.chat.title))
        self.export.setMenu(menu)
        self.list_toggle = button("Chats", self._toggle_history, "link", name="Show or hide the saved chats")
        self.new_chat = button("New chat", self._start_anew, "link")
        self._is_wide, self._wants_history = True, False
        links = (self.list_toggle, self.new_chat, self.rename, self.pin, self.export, self.delete)
        self.undo_bar = UndoBar(revisions)
        card = Card(row((self.title, 1), *links, spacing=4), self.undo_bar, (self.view, 1))
        revisions.changed.connect(self.view.transcript.arrange)
        revisions.changed.connect(self._place_undo)
        revisions.deleted.connect(self._offer_undo)
        QShortcut(QKeySequence("Ctrl+N"), self, self._start_anew)
        QShortcut(QKeySequence("Ctrl+F"), self, self._search)
        self.view.setup_wanted.connect(self.setup_wanted)
        self.history.list.itemActivated.connect(self._back_to_chat)
        self.history.list.itemClicked.connect(lambda: None if self._is_wide else self._back_to_chat())
        self.setLayout(row(self.history, (card, 1), spacing=14, margins=(PAGE_MARGIN - 8, 20, PAGE_MARGIN - 8, 20)))
        self.title.editingFinished.connect(self._rename)
        self.title.returnPressed.connect(self.view.composer.question.setFocus)
        self.history.new_chat.clicked.connect(self._back_to_chat)
        chats.changed.connect(self._refresh)
        self._refresh()

    def showEvent(self, event: QShowEvent) -> None:
        self.view.composer.question.setFocus()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._is_wide = self.width() >= _WIDE_ENOUGH_FOR_HISTORY
        self._place_history()

    def focusNextPrevChild(self, next: bool) -> bool:
        """Go to the message box when a focused Undo vanishes. Qt would select the title, and typing would rename it."""
        if (focused := self.focusWidget()) and isinstance(focused.parent(), UndoBar) and not focused.isVisibleTo(self):
            self.view.composer.question.setFocus()
            return True
        self.view.transcript.order_buttons()
        moved = super().focusNextPrevChild(next)
        self.view.transcript.scroll_to_focus()
        return moved

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        self.view.dragEnterEvent(event)

    def dropEvent(self, event: QDropEvent) -> None:
        self.view.dropEvent(event)

    def open_last(self) -> None:
        self.chats.open_last()
        self.view.composer.question.setFocus()

    def _place_history(self) -> None:
        shown = self._is_wide or self._wants_history
        self.history.setVisible(shown)
        self._place_undo()
        self.list_toggle.setVisible(not self._is_wide)
        self.list_toggle.setText("Hide chats" if shown else "Chats")
        self.new_chat.setVisible(not shown)
        # Beside the list, these would leave no space for the name.
        for link in (self.rename, self.pin, self.export, self.delete):
            link.setVisible(self._is_wide or not shown)

    def _toggle_history(self) -> None:
        self._back_to_chat() if self._wants_history else self._search()

    def _search(self) -> None:
        self._wants_history = not self._is_wide
        self._place_history()
        self.history.search.setFocus()

    def _back_to_chat(self) -> None:
        self.view.composer.question.setFocus()
        self._wants_history = False
        self._place_history()

    def _start_anew(self) -> None:
        self.chats.new_chat()
        self._back_to_chat()

    def _start_renaming(self) -> None:
        self.title.setFocus()
        self.title.selectAll()

    def _rename(self) -> None:
        if self.title.isModified():
            self.title.setModified(False)
            self.revisions.rename(self.chats.chat.id, self.title.text())

    def _offer_undo(self) -> None:
        """Bring Undo into sight, and give it the focus unless the user is typing."""
        index, turns = self.revisions.deleted_at, self.chats.chat.turns
        bars = [bar for bar in self.findChildren(UndoBar) if not bar.visibleRegion().isEmpty()]
        if index is not None and not bars:
            self.view.transcript.go_to(index if index < len(turns) else None)
        if self.delete.underMouse():  # A new chat is open, and a typed space must not press Undo.
            self.view.composer.question.setFocus()
        for bar in self.findChildren(UndoBar):
            if bar.isVisible() and not self.view.composer.question.hasFocus():
                bar.undo.setFocus()

    def _place_undo(self) -> None:
        """Show Undo under the title when the place of what was deleted is not on the page."""
        revisions = self.revisions
        has_place = not self.history.isHidden() if revisions.deleted_chat else bool(self.chats.chat.turns)
        self.undo_bar.setVisible(bool(revisions.undoable) and not has_place)

    def _refresh(self) -> None:
        chat = self.chats.chat
        if self._named != (chat.id, chat.title) or not (self.title.isModified() or self.title.text()):
            self._named = chat.id, chat.title
            self.title.setText(chat.title)
            self.title.setCursorPosition(0)
        for control in (self.title, self.rename, self.pin, self.delete):
            control.setEnabled(bool(chat.title))
        self.pin.set(*pin_action(chat.pinned))
        self.export.setEnabled(bool(chat.turns))
