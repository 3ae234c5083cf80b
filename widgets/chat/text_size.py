"""Lets Ctrl with plus, minus, 0 or the wheel change the size of the chat's text."""

from functools import partial

from PySide6.QtCore import QEvent, QObject, Qt
from PySide6.QtGui import QKeySequence, QShortcut, QWheelEvent
from PySide6.QtWidgets import QPlainTextEdit, QWidget

from elbowroom.widgets.chat.transcript import Transcript
from elbowroom.widgets.window_state import TEXT_PERCENT

PERCENTS = (80, 90, 100, 110, 125, 150, 175, 200)
_PIXELS = {"prose": 14, "question": 14, "reasoning": 13, "code": 12}  # by role, as in style.qss
_BOX_PIXELS = 13
_NOTCH = 120  # A mouse wheel turns in these steps, and a touchpad in smaller ones.


class TextSize(QObject):
    """Keeps the size in a property of the window, which is saved with the window's state."""

    def __init__(self, view: QWidget, transcript: Transcript, box: QPlainTextEdit) -> None:
        super().__init__(view)
        self._view, self._transcript, self._box = view, transcript, box
        self._percent, self._turned = 100, 0
        for keys, action in (
            (("Ctrl++", "Ctrl+="), partial(self._step, 1)),
            (("Ctrl+-",), partial(self._step, -1)),
            (("Ctrl+0",), partial(self._set, 100)),
        ):
            shortcut = QShortcut(view)
            shortcut.setKeys([QKeySequence(key) for key in keys])
            shortcut.activated.connect(action)
            shortcut.activatedAmbiguously.connect(action)  # Some keyboards make both + and = of one press.
        for watched in (view, transcript.viewport(), box.viewport()):
            watched.installEventFilter(self)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Show:
            self._set(self._view.window().property(TEXT_PERCENT) or 100)
        elif isinstance(event, QWheelEvent) and event.modifiers() & Qt.KeyboardModifier.ControlModifier:
            self._turned += event.angleDelta().y()
            notches = int(self._turned / _NOTCH)
            self._turned -= notches * _NOTCH
            self._step(notches)
            event.accept()
            return True
        return False

    def _step(self, steps: int) -> None:
        self._set(PERCENTS[min(max(PERCENTS.index(self._percent) + steps, 0), len(PERCENTS) - 1)])

    def _set(self, percent: int) -> None:
        if (percent := min(PERCENTS, key=lambda each: abs(each - percent))) == self._percent:
            return
        self._percent = percent
        self._view.window().setProperty(TEXT_PERCENT, percent)
        self._box.setStyleSheet(f"QPlainTextEdit {{ font-size: {round(_BOX_PIXELS * percent / 100)}px; }}")
        layout = self._box.document().documentLayout()
        layout.documentSizeChanged.emit(layout.documentSize())  # Qt counts this size in lines, which are now taller.
        rule = 'QTextEdit[role="{}"] {{ font-size: {}px; }}'
        self._transcript.restyle("".join(rule.format(role, round(px * percent / 100)) for role, px in _PIXELS.items()))
