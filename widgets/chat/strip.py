"""Shows the answer's live speeds and the context gauge in one line, which leads to the monitor."""

from PySide6.QtCore import QRect, QRectF, QSize, Qt
from PySide6.QtGui import QPainter, QPaintEvent, QShowEvent
from PySide6.QtWidgets import QPushButton, QSizePolicy

from elbowroom.app.chat.usage import ContextUse, counted_tokens, estimated_tokens, live_speeds
from elbowroom.app.engine.http_client import OWN_CLIENT
from elbowroom.app.engine.reading import Phase, Reading
from elbowroom.widgets.chat.state import ChatState
from elbowroom.widgets.common.text import explain
from elbowroom.widgets.common.theme import color

_HEIGHT, _PADDING, _GAP, _GAUGE = 22, 7, 14, 56
_LINK = "Monitor"


class SpeedStrip(QPushButton):
    """It is painted by hand at a fixed size, so that a new figure lays nothing out and redraws only this line."""

    def __init__(self, chats: ChatState) -> None:
        super().__init__()
        self.setProperty("role", "quiet")
        self.setAccessibleName("Speeds and context: open the monitor")
        explain(self, "The context is how many tokens of this chat the model can keep in mind. Opens the monitor.")
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.setAutoDefault(True)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        self.speeds, self.context = "", ContextUse()
        self._chats = chats
        self._reading: Reading | None = None
        # The reading's count holds only while the chat is the one that it was taken of.
        self._read_of: object = None
        self._estimate: tuple[object, int] = (None, 0)
        chats.changed.connect(self._refresh)
        chats.link.reading_arrived.connect(self._on_reading)

    def sizeHint(self) -> QSize:
        return QSize(0, _HEIGHT)

    def minimumSizeHint(self) -> QSize:
        return self.sizeHint()

    def showEvent(self, event: QShowEvent) -> None:
        self._refresh()

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        area, metrics = self.rect().adjusted(_PADDING, 0, -_PADDING, 0), self.fontMetrics()
        with QPainter(self) as painter:
            self._draw_last(painter, area, _LINK, "accent_text")
            area.setRight(area.right() - _GAP)
            if (share := self.context.share) is not None:
                gauge = QRectF(area.right() - _GAUGE, area.center().y() - 2, _GAUGE, 6)
                painter.setRenderHint(QPainter.RenderHint.Antialiasing)
                painter.setPen(Qt.PenStyle.NoPen)
                for name, part in (("track", 1), ("warning" if self.context.is_nearly_full else "context", share)):
                    painter.setBrush(color(name))
                    painter.drawRoundedRect(gauge.adjusted(0, 0, (part - 1) * _GAUGE, 0), 3, 3)
                area.setRight(area.right() - _GAUGE - _PADDING)
            self._draw_last(painter, area, self.context.text, "warning" if self.context.is_nearly_full else "muted")
            painter.setPen(color("text"))
            speeds = metrics.elidedText(self.speeds, Qt.TextElideMode.ElideRight, area.width() - _GAP)
            painter.drawText(area, Qt.AlignmentFlag.AlignVCenter, speeds)

    def _draw_last(self, painter: QPainter, area: QRect, text: str, tone: str) -> None:
        """Draw a text at the right end of `area`, and take its width off that."""
        painter.setPen(color(tone))
        painter.drawText(area, Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter, text)
        area.setRight(area.right() - self.fontMetrics().horizontalAdvance(text))

    def _chat_key(self) -> object:
        chat = self._chats.chat
        last = chat.turns[-1].id if chat.turns else ""
        return chat.id, len(chat.turns), last, chat.left_out, chat.options.system_prompt

    def _on_reading(self, reading: Reading) -> None:
        chats, known = self._chats, self._reading
        if known and known.number == reading.number:
            self._reading = reading
        elif chats.answering and not chats.is_queued and reading.client == OWN_CLIENT and reading.phase != Phase.IDLE:
            self._reading, self._read_of = reading, self._chat_key()
        self._refresh()

    def _refresh(self) -> None:
        if not self.isVisible():
            return
        chats, key, plan = self._chats, self._chat_key(), self._chats.plan
        reading = self._reading if key == self._read_of else None
        if not (counted := counted_tokens(reading)) and self._estimate[0] != (estimate_of := (key, chats.answering)):
            self._estimate = estimate_of, estimated_tokens(chats.chat)
        context = ContextUse(counted or self._estimate[1], bool(counted), plan.context_per_request if plan else None)
        # An answer that waits for its model to come back has no speed.
        at_work = reading if reading and reading.phase is not Phase.IDLE else None
        speeds = live_speeds(at_work) if chats.answering else ""
        if (speeds, context) != (self.speeds, self.context):
            self.speeds, self.context = speeds, context
            self.setAccessibleDescription(". ".join(filter(None, (speeds, context.text))))
            self.update()
