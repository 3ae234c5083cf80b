"""Draws the prose and the highlighted code of a message.

Each block says at once how tall it is, so that the transcript can place it in one pass.
"""

import math
import time
from collections.abc import Callable
from functools import cache, partial

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Token, is_token_subtype
from pygments.util import ClassNotFound
from PySide6.QtCore import QEvent, QMimeData, Qt, QTimer, QUrl, Signal
from PySide6.QtGui import (
    QDesktopServices,
    QHelpEvent,
    QMouseEvent,
    QSyntaxHighlighter,
    QTextCursor,
    QTextDocument,
    QWheelEvent,
)
from PySide6.QtWidgets import QApplication, QFrame, QPushButton, QTextEdit, QWidget

from elbowroom.app.chat.markdown import formulas_in, is_web_address
from elbowroom.app.common.text import printable
from elbowroom.widgets.chat.formulas import MOST_FORMULAS, Drawings, as_source, fit_tables, set_html, typesetter
from elbowroom.widgets.common.controls import button
from elbowroom.widgets.common.text import Label, SelectableText, explain
from elbowroom.widgets.common.theme import color
from elbowroom.widgets.desktop.dialogs import Dialog

BAR_HEIGHT = 24
_SHEET = """
p, ul, ol, table, blockquote {{ margin-top: 0; margin-bottom: 9px; }}
p, li {{ line-height: 118%; }}
li {{ margin-bottom: 2px; }}
h1, h2, h3, h4, h5, h6 {{ margin-top: 8px; margin-bottom: 6px; font-weight: 600; font-size: medium; }}
h1 {{ font-size: x-large; }}
h2 {{ font-size: large; }}
code {{ font-family: "DejaVu Sans Mono", Menlo, Consolas, monospace; }}
code {{ font-size: {code_size}px; background-color: {track}; }}
table {{ margin-top: 8px; border-collapse: collapse; border-color: {outline}; border-style: solid; }}
th {{ background-color: {hover}; font-weight: 600; }}
blockquote {{ color: {muted}; margin-left: 16px; }}
div {{ text-align: center; line-height: 100%; margin-top: 6px; margin-bottom: 9px; }}
a {{ color: {accent_text}; }}
"""

# These are for highlighting code.
_COLORS = {Token.Comment.Preproc: "accent_text", Token.Comment: "muted", Token.Keyword: "accent_text"}
_COLORS |= {Token.Operator.Word: "accent_text", Token.Name.Tag: "accent_text"}
_COLORS |= {Token.String: "good", Token.Number: "warning"}
_LONGEST_LINE = 1000


class Highlighter(QSyntaxHighlighter):
    def __init__(self, document: QTextDocument) -> None:
        super().__init__(document)
        self._lexer: Lexer | None = None
        # These lines left a string or comment open. A block's state is an index into this list.
        self._openers: list[str] = []

    def use(self, language: str) -> None:
        self._lexer = _lexer_for(language.lower())

    def highlightBlock(self, text: str) -> None:
        self.setCurrentBlockState(state := self.previousBlockState())
        if not self._lexer or len(text) > _LONGEST_LINE:
            return
        opener = self._openers[state] if state >= 0 else ""
        position, end, stays_open = -_qt_length(opener), _qt_length(text), False
        # Most lexers see a block comment only if it is closed.
        for kind, token in self._lexer.get_tokens(f"{opener}{text}\n*/"):
            start, position = max(position, 0), position + _qt_length(token)
            name = next((name for each, name in _COLORS.items() if is_token_subtype(kind, each)), None)
            if name and position > 0:
                self.setFormat(start, min(position, end) - start, color(name))
            if position > end:
                stays_open = name == "good" or (name == "muted" and position > end + 1)
                break
        if stays_open and not opener:
            self._openers.append(f"{text}\n")
        self.setCurrentBlockState(-1 if not stays_open else state if opener else len(self._openers) - 1)


@cache
def _lexer_for(language: str) -> Lexer | None:
    try:
        return get_lexer_by_name(language, stripnl=False, startinline=True)
    except ClassNotFound:
        return None


def _qt_length(text: str) -> int:
    return len(text.encode("utf-16-le", "replace")) // 2


def copy(text: str, source: QPushButton) -> None:
    QApplication.clipboard().setText(printable(text))
    source.setText("Copied")
    QTimer.singleShot(1200, source, lambda: source.setText("Copy"))


class Text(SelectableText):
    def __init__(self, parent: QWidget, role: str, name: str, margin: int = 0) -> None:
        super().__init__(role, margin, parent)
        self.setAccessibleName(name)
        self.setLineWrapMode(QTextEdit.LineWrapMode.FixedPixelWidth)
        self.document().setIndentWidth(24)
        self.ensurePolished()
        self._shown = ""

    def loadResource(self, type: int, name: QUrl | str) -> object:
        return b""  # If this returned None, Qt would read the disk itself.

    def wheelEvent(self, event: QWheelEvent) -> None:
        if event.modifiers() & Qt.KeyboardModifier.ControlModifier:
            event.ignore()  # Qt would zoom this one block.
        else:
            super().wheelEvent(event)

    def set(self, text: str) -> None:
        if not self._shown or not text.startswith(self._shown):
            self.setPlainText(printable(text))
        elif text != self._shown:
            cursor = QTextCursor(self.document())
            cursor.movePosition(QTextCursor.MoveOperation.End)
            cursor.insertText(printable(text[len(self._shown) :]))
        self._shown = text

    def height_at(self, width: int) -> int:
        if self.lineWrapColumnOrWidth() != width:
            self.setLineWrapColumnOrWidth(width)
        return math.ceil(self.document().size().height())


class Prose(Text):
    """Shows an answer's prose. It takes only the safe HTML that app/chat/markdown.py writes."""

    reflowed = Signal()  # Formulas have been set, so the height may have changed.

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent, "prose", "Answer")
        self.dialog: Dialog | None = None
        colors = {name: color(name).name() for name in ("track", "outline", "hover", "muted", "accent_text")}
        self.document().setDefaultStyleSheet(
            _SHEET.format(**colors, code_size=round(self.font().pixelSize() * 13 / 14))
        )
        self._formulas: list[str] = []
        self._drawings: Drawings = {}
        self._is_listening, self._next_reflow = False, 0.0

    def set(self, text: str) -> None:
        if text != self._shown:
            self._shown, self._formulas = text, formulas_in(text)[:MOST_FORMULAS]
            if self._formulas and not self._is_listening:
                self._is_listening = True
                typesetter().finished.connect(self._on_typeset)
            self._show()

    def height_at(self, width: int) -> int:
        """Return the height, with a scroll bar if a formula is too wide even when shrunk."""
        if self._formulas and "<table" in self._shown:
            fit_tables(self.document(), width)
        height = super().height_at(width)
        is_too_wide = bool(self._formulas) and self.document().size().width() > width + 1
        policy = Qt.ScrollBarPolicy.ScrollBarAlwaysOn if is_too_wide else Qt.ScrollBarPolicy.ScrollBarAlwaysOff
        if policy != self.horizontalScrollBarPolicy():
            self.setHorizontalScrollBarPolicy(policy)
            self.setFocusPolicy(Qt.FocusPolicy.StrongFocus if is_too_wide else Qt.FocusPolicy.ClickFocus)
        return height + (self.horizontalScrollBar().sizeHint().height() + 4 if is_too_wide else 0)

    def createMimeDataFromSelection(self) -> QMimeData:
        data = super().createMimeDataFromSelection()  # One made in Python would crash the clipboard at exit.
        if self._formulas:
            selected = as_source(self.textCursor().selection())
            data.text()  # Qt fills in its own forms on the first reading, which would undo ours.
            data.clear()
            data.setText(selected.toPlainText())
            data.setHtml(selected.toHtml())
        return data

    def _show(self) -> None:
        if self._is_listening:
            self._drawings = typesetter().ask(self, self._formulas, self._drawings)
        set_html(self, self._shown, self._drawings)

    def _on_typeset(self, drawings: Drawings) -> None:
        if new := {each: drawings[each] for each in self._formulas if each in drawings and each not in self._drawings}:
            self._drawings |= new
            # A long table is laid out whole each time, so it takes its formulas in fewer steps.
            if (started := time.monotonic()) < self._next_reflow and not self._drawings.keys() >= set(self._formulas):
                return
            cursor = self.textCursor()
            anchor, position = cursor.anchor(), cursor.position()
            self._show()
            if anchor != position and max(anchor, position) < self.document().characterCount():
                cursor.setPosition(anchor)
                cursor.setPosition(position, QTextCursor.MoveMode.KeepAnchor)
                self.setTextCursor(cursor)
            self.reflowed.emit()
            self._next_reflow = started + 10 * (time.monotonic() - started)

    def viewportEvent(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent):
            spoken = self.accessibleDescription()
            explain(self, self.anchorAt(event.pos()))
            self.setAccessibleDescription(spoken)
        return super().viewportEvent(event)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        super().mouseReleaseEvent(event)
        address = self.anchorAt(event.position().toPoint())
        is_click = event.button() == Qt.MouseButton.LeftButton and not self.textCursor().hasSelection()
        if is_click and is_web_address(address):
            answers: dict[str, Callable[[], object]] = {
                "Open in the browser": partial(QDesktopServices.openUrl, QUrl(address)),
                "Copy the address": partial(QApplication.clipboard().setText, address),
                "Cancel": lambda: None,
            }
            lines = "\n".join(address[start : start + 64] for start in range(0, len(address), 64))
            host = QUrl(address).host(QUrl.ComponentFormattingOption.FullyEncoded)
            self.dialog = Dialog(self.window(), f"This link leads to {host}", lines, answers)


class Code(QFrame):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setProperty("role", "snippet")
        self.text, self._language = Text(self, "code", "Code", margin=10), Label(role="small")
        self.copy = button("Copy", lambda: copy(self._code, self.copy), "quiet", name="Copy the code")
        self._code, self._highlighter = "", Highlighter(self.text.document())
        self._language.setParent(self)
        self.copy.setParent(self)

    def set(self, code: str, language: str) -> None:
        if language != self._language.text():
            self._language.setText(language)
            self._highlighter.use(language)
            self.text.set("")
        self._code = code
        self.text.set(code)

    def height_at(self, width: int) -> int:
        height = self.text.height_at(width - 4)
        self._language.setGeometry(12, 4, width - 90, BAR_HEIGHT)
        self.copy.setGeometry(width - 66, 4, 60, BAR_HEIGHT)
        self.text.setGeometry(2, BAR_HEIGHT + 4, width - 4, height)
        return height + BAR_HEIGHT + 6
