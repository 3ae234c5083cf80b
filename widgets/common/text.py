"""Shows text on screen. All of it is plain, so that a model's name or answer can never act as markup."""

import html
import math
import re

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QPainter, QPaintEvent, QTextOption
from PySide6.QtWidgets import QLabel, QSizePolicy, QTextEdit, QWidget

from elbowroom.app.common.remedies import for_window
from elbowroom.app.common.text import printable

_BEFORE_UNIT = re.compile(r"(?<=\d) (?=(?:[KMGT]iB|GB/s|ms|s|tokens/s)\b)")
_LONG_RUN = re.compile(r"[^\s-]{24}(?=[^\s-])")


def restyle(widget: QWidget, name: str, value: str) -> None:
    """Change a property that the style sheet selects on."""
    if widget.property(name) != value:
        widget.setProperty(name, value)
        widget.style().unpolish(widget)
        widget.style().polish(widget)


def explain(widget: QWidget, text: str) -> None:
    text = for_window(text)
    widget.setToolTip(f"<p>{html.escape(printable(text))}</p>" if text else "")
    widget.setAccessibleDescription(text)


def _for_wrapping(text: str) -> str:
    """Let a line end inside a very long word, but not between a figure and its unit, or inside the unit."""
    text = _LONG_RUN.sub("\\g<0>\u200b", text)
    return _BEFORE_UNIT.sub("\u00a0", text).replace("tokens/s", "tokens/\u2060s").replace("GB/s", "GB/\u2060s")


class Label(QLabel):
    def __init__(self, text: str = "", role: str = "", wrap: bool = False) -> None:
        super().__init__()
        self._text = ""
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setProperty("role", role)
        self.setWordWrap(wrap)
        if wrap:  # one long word must not widen the page
            self.setMinimumWidth(40)
        self.setText(text)

    def setText(self, text: str) -> None:
        if (text := printable(for_window(text))) != self._text:  # the monitor sets most of its labels again each second
            self._text = text
            super().setText(_for_wrapping(text) if self.wordWrap() else text)

    def text(self) -> str:
        return self._text


class Line(Label):
    """Shows one line, which ends in an ellipsis where it does not fit."""

    def minimumSizeHint(self) -> QSize:
        return QSize(30, super().minimumSizeHint().height())

    def paintEvent(self, event: QPaintEvent) -> None:
        shown = self.fontMetrics().elidedText(self.text(), Qt.TextElideMode.ElideRight, self.width() + 1)
        explain(self, "" if shown == self.text() else self.text())
        with QPainter(self) as painter:
            painter.drawText(self.rect(), self.alignment(), shown)


class Placeholder(Label):
    """Shows muted words in the middle of a place that has nothing to show."""

    def __init__(self, text: str = "", role: str = "muted", wrap: bool = False) -> None:
        super().__init__(text, role, wrap)
        self.setAlignment(Qt.AlignmentFlag.AlignCenter)


class Badge(Label):
    def __init__(self, text: str = "", tone: str = "neutral") -> None:
        super().__init__(role="badge")
        self.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)
        self.set(text, tone)

    def set(self, text: str, tone: str) -> None:
        self.setText(text)
        restyle(self, "tone", tone)


class SelectableText(QTextEdit):
    """Shows read-only text that breaks long words and never scrolls."""

    def __init__(self, role: str, margin: int, parent: QWidget | None = None) -> None:
        super().__init__(parent)
        self.setProperty("role", role)
        self.setReadOnly(True)
        self.setUndoRedoEnabled(False)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.setWordWrapMode(QTextOption.WrapMode.WrapAtWordBoundaryOrAnywhere)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.document().setDocumentMargin(margin)


class TextBlock(SelectableText):
    """Shows selectable text, and is as tall as that needs."""

    def __init__(self, text: str = "", role: str = "", margin: int = 0) -> None:
        super().__init__(role, margin)
        self.document().documentLayout().documentSizeChanged.connect(self._fit)
        self.set(text)

    def set(self, text: str) -> None:
        if printable(text) != self.toPlainText():
            self.setPlainText(printable(text))

    def _fit(self) -> None:
        self.setFixedHeight(math.ceil(self.document().size().height()) + 2 * self.frameWidth())
