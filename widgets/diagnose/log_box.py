"""Provides the box that a log is pasted or dropped into."""

from PySide6.QtCore import QMimeData, QSignalBlocker, Signal
from PySide6.QtGui import QKeyEvent, QKeySequence, QTextCursor, QTextOption
from PySide6.QtWidgets import QApplication, QPlainTextEdit

from elbowroom.app.diagnosis.logs.source import PREVIEW_LENGTH, preview


class LogBox(QPlainTextEdit):
    """Holds a whole log, but shows only the end of a long one, since Qt takes minutes to lay out a large text."""

    edited = Signal()
    file_dropped = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self._whole: str | None = None
        self.setAccessibleName("Log")
        self.setPlaceholderText("Paste a log here, or drop its file")
        self.setTabChangesFocus(True)
        self.setWordWrapMode(QTextOption.WrapMode.WrapAtWordBoundaryOrAnywhere)
        self.setStyleSheet('QPlainTextEdit { font-family: "DejaVu Sans Mono", Menlo, Consolas; font-size: 11px; }')
        self.textChanged.connect(self._on_change)

    @property
    def log(self) -> str:
        return self.toPlainText() if self._whole is None else self._whole

    @property
    def is_cut(self) -> bool:
        return len(self._whole or "") > PREVIEW_LENGTH

    def set_log(self, text: str) -> None:
        with QSignalBlocker(self):
            self.setPlainText(preview(text))
            self.moveCursor(QTextCursor.MoveOperation.End)
        self._whole = text
        self.setReadOnly(self.is_cut)  # an edit would lose the part that is not shown
        self.edited.emit()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Let a paste replace a long log, which cannot be edited."""
        if self.is_cut and event.matches(QKeySequence.StandardKey.Paste):
            if self.canInsertFromMimeData(pasted := QApplication.clipboard().mimeData()):
                self.set_log("")
                self.insertFromMimeData(pasted)
        else:
            super().keyPressEvent(event)

    def canInsertFromMimeData(self, source: QMimeData) -> bool:
        return source.hasUrls() or source.hasText()

    def insertFromMimeData(self, source: QMimeData) -> None:
        if source.hasUrls() and source.urls()[0].isLocalFile():
            self.file_dropped.emit(source.urls()[0].toLocalFile())
        elif len(text := source.text()) > PREVIEW_LENGTH:
            self.set_log(text)
        else:
            self.insertPlainText(preview(text))

    def _on_change(self) -> None:
        self._whole = None
        self.edited.emit()
