"""Shows the actions on messages and chats: icons that appear when wanted, a chat's menu, and Undo."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import QSize, QTimer
from PySide6.QtGui import QFocusEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QApplication, QFileDialog, QFrame, QMenu, QPushButton, QWidget

from elbowroom.app.chat.export import file_name
from elbowroom.widgets.chat.revisions import Revisions
from elbowroom.widgets.common.controls import button, prepare_button
from elbowroom.widgets.common.layouts import row
from elbowroom.widgets.common.text import Line, explain
from elbowroom.widgets.common.theme import icon

ICON_WIDTH = 28


class IconButton(QPushButton):
    """With a `host`, it is drawn only while the pointer is in that widget or one of its icons has the focus.

    It is never hidden for that, since Tab and screen readers would then skip it.
    """

    def __init__(
        self, picture: str, name: str, on_click: Callable[[], object] | None = None, host: QWidget | None = None
    ) -> None:
        super().__init__()
        prepare_button(self, on_click, "icon")
        self.setProperty("tone", "bad" if picture == "delete" else "")
        self.setIconSize(QSize(16, 16))
        self.setFixedSize(ICON_WIDTH, 24)
        self._host = host
        self.set(picture, name)

    @property
    def is_drawn(self) -> bool:
        host, focus = self._host, QApplication.focusWidget()
        return not host or host.underMouse() or (isinstance(focus, IconButton) and host.isAncestorOf(focus))

    def set(self, picture: str, name: str) -> None:
        if name != self.accessibleName():
            self.setIcon(icon(f"icons/{picture}"))
            self.setAccessibleName(name)
            explain(self, name)
            self.setAccessibleDescription("")

    def flash(self, picture: str, name: str, then: tuple[str, str]) -> None:
        self.set(picture, name)
        QTimer.singleShot(1200, self, lambda: self.set(*then))

    def paintEvent(self, event: QPaintEvent) -> None:
        if self.is_drawn and self.isEnabled():
            super().paintEvent(event)
        elif self.is_drawn:  # Qt's own grey would be brighter than the icon in the dark theme.
            with QPainter(self) as painter:
                painter.setOpacity(0.35)
                self.icon().paint(painter, self.rect().adjusted(6, 4, -6, -4))

    def focusInEvent(self, event: QFocusEvent) -> None:
        super().focusInEvent(event)
        (self._host or self).update()

    def focusOutEvent(self, event: QFocusEvent) -> None:
        super().focusOutEvent(event)
        (self._host or self).update()


def add_exports(menu: QMenu, revisions: Revisions, chat: Callable[[], tuple[str, str]]) -> None:
    """Add an entry for each form of export. `chat` returns the chat's id and title."""

    def export(suffix: str) -> None:
        chat_id, title = chat()
        suggested, parent = str(Path.home() / file_name(title, suffix)), menu.parentWidget()
        while chosen := QFileDialog.getSaveFileName(parent, "Export the chat", suggested, f"*{suffix}")[0]:
            suggested = chosen if chosen.lower().endswith(suffix) else chosen + suffix
            # The dialog asks before a file is replaced, but only about the name as it was typed.
            if suggested == chosen or not os.path.lexists(suggested):
                revisions.export(chat_id, Path(suggested))
                return

    for name, suffix in (("Markdown", ".md"), ("JSON", ".json")):
        menu.addAction(icon("icons/export"), f"Export as {name}…", partial(export, suffix))


class UndoBar(QFrame):
    """Stands in the place of what was deleted."""

    def __init__(self, revisions: Revisions) -> None:
        super().__init__()
        self.setProperty("role", "undo")
        self._revisions = revisions
        self.text, self.undo = Line(role="muted"), button("Undo", revisions.undo, "link")
        self.setLayout(row((self.text, 1), self.undo, spacing=2, margins=(8, 3, 4, 3)))
        self.hide()
        revisions.changed.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        self.text.setText(text := self._revisions.undoable)
        self.undo.setAccessibleName(f"Undo: {text}")
