"""Shows the Chat page, with the saved conversations beside the open one."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from PySide6.QtCore import Signal
from PySide6.QtGui import QDragEnterEvent, QDropEvent, QKeySequence, QResizeEvent, QShortcut, QShowEvent
from PySide6.QtWidgets import QFileDialog, QMenu, QWidget

from elbowroom.app.chat.export import export_chat, file_name
from elbowroom.app.common.text import one_line
from elbowroom.widgets.chat.history import History
from elbowroom.widgets.chat.state import ChatState
from elbowroom.widgets.chat.view import ChatView
from elbowroom.widgets.common.controls import Card, button, line_edit
from elbowroom.widgets.common.layouts import PAGE_MARGIN, row
from elbowroom.widgets.common.worker import Worker
from elbowroom.widgets.desktop.dialogs import Dialog

_WIDE_ENOUGH_FOR_HISTORY = 880  # A page of at least this width shows the list of chats unasked.


class ChatPage(QWidget):
    setup_wanted = Signal()

    def __init__(self, chats: ChatState) -> None:
        super().__init__()
        self.chats, self.worker = chats, Worker(self, on_failure=chats.report)
        self.history = History(chats)
        self.view = ChatView(chats, "Ask anything, or drop a document here.\nEnter sends, and Shift+Enter adds a line.")
        self.setAcceptDrops(True)  # Otherwise the window would open a dropped file as a model.
        self.dialog: Dialog | None = None
        self.title, self._named = line_edit("The chat's name", "New chat"), ("", "")
        self.title.setMaxLength(200)
        self.title.setProperty("role", "name")
        self.rename = button("Rename", self._start_renaming, "link")
        self.delete = button("Delete", self._ask_to_delete, "link")
        self.export, menu = button("Export", role="link"), QMenu(self)
        menu.addAction("As Markdown…", partial(self._choose_file, ".md"))
        menu.addAction("As JSON…", partial(self._choose_file, ".json"))
        self.export.setMenu(menu)
        self.list_toggle = button("Chats", self._toggle_history, "link", name="Show or hide the saved chats")
        self.new_chat = button("New chat", self._start_anew, "link")
        self._is_wide, self._wants_history = True, False
        links = (self.list_toggle, self.new_chat, self.rename, self.export, self.delete)
        card = Card(row((self.title, 1), *links, spacing=4), (self.view, 1))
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

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        self.view.dragEnterEvent(event)

    def dropEvent(self, event: QDropEvent) -> None:
        self.view.dropEvent(event)

    def open_last(self) -> None:
        self.chats.open_last()
        self.view.composer.question.setFocus()

    def export_to(self, path: Path) -> None:
        chat = replace(self.chats.chat, turns=list(self.chats.chat.turns))
        self.worker.follow(lambda job: export_chat(chat, path))

    def _place_history(self) -> None:
        shown = self._is_wide or self._wants_history
        self.history.setVisible(shown)
        self.list_toggle.setVisible(not self._is_wide)
        self.list_toggle.setText("Hide chats" if shown else "Chats")
        self.new_chat.setVisible(not shown)
        # Beside the list, these would leave no space for the name.
        for link in (self.rename, self.export, self.delete):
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

    def _choose_file(self, suffix: str) -> None:
        suggested = Path.home() / file_name(self.chats.chat, suffix)
        if chosen := QFileDialog.getSaveFileName(self, "Export the chat", str(suggested), f"*{suffix}")[0]:
            self.export_to(Path(chosen if chosen.endswith(suffix) else chosen + suffix))

    def _start_renaming(self) -> None:
        self.title.setFocus()
        self.title.selectAll()

    def _rename(self) -> None:
        if self.title.isModified():
            self.title.setModified(False)
            self.chats.rename(one_line(self.title.text()))

    def _ask_to_delete(self) -> None:
        text = f"“{one_line(self.chats.chat.title)}” will be gone for good."
        self.dialog = Dialog(self, "Delete this chat?", text, {"Cancel": lambda: None, "Delete": self.chats.delete})

    def _refresh(self) -> None:
        chat = self.chats.chat
        if self._named != (chat.id, chat.title) or not (self.title.isModified() or self.title.text()):
            self._named = chat.id, chat.title
            self.title.setText(chat.title)
            self.title.setCursorPosition(0)
        for control in (self.title, self.rename, self.delete):
            control.setEnabled(bool(chat.title))
        self.export.setEnabled(bool(chat.turns))
