"""Shows the messages. Only those in sight have a view, so a long conversation costs no more than a short one."""

from bisect import bisect_right
from itertools import accumulate

from PySide6.QtCore import QEvent, QPoint, Qt
from PySide6.QtGui import QFocusEvent, QKeyEvent, QPainter, QPaintEvent, QResizeEvent, QShowEvent
from PySide6.QtWidgets import QAbstractScrollArea

from elbowroom.widgets.chat.blocks import Text
from elbowroom.widgets.chat.formulas import typesetter
from elbowroom.widgets.chat.state import ChatState
from elbowroom.widgets.chat.turn_view import AnswerView, QuestionView, TurnView
from elbowroom.widgets.common.layouts import discard, tab_through
from elbowroom.widgets.common.theme import color

COLUMN_WIDTH = 760
_GUESSED_HEIGHT = 140
_NEARBY = 8  # The formulas of this many messages are set ahead of the scrolling.


class Transcript(QAbstractScrollArea):
    """Keeps its scroll position as a message and an offset, so that nothing jumps when a guessed height is
    corrected.
    """

    def __init__(self, chats: ChatState) -> None:
        super().__init__()
        self.setProperty("role", "transcript")
        self.setAccessibleName("The conversation")
        self.viewport().setAutoFillBackground(False)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        bar = self.verticalScrollBar()
        bar.setSingleStep(28)
        bar.setEnabled(False)  # The bar keeps its space, so that the text does not wrap anew when it is needed.
        bar.rangeChanged.connect(lambda top, bottom: bar.setEnabled(bottom > top))
        self.views: dict[int, TurnView] = {}
        self._chats = chats
        self._spare: list[TurnView] = []
        self._heights: list[int] = []
        self._unfolded: set[str] = set()
        self._first = self._y = 0
        self._following, self._arranging = True, False
        self._is_going_up = self._is_tabbed_to = False
        chats.changed.connect(self.arrange)
        chats.grew.connect(self.arrange)
        chats.jumped.connect(self.go_to)

    def go_to(self, index: int | None) -> None:
        self._following, self._first, self._y = index is None, index or 0, 0
        self._is_going_up = index is None
        self.arrange()

    def restyle(self, sheet: str) -> None:
        """Set a style sheet that changes the text's size, and keep the line that is being read in its place."""
        first, mark = self._first, None
        for number, (top, text) in enumerate(() if self._following else self._texts(first)):
            if top + text.height() > 0:
                cursor = text.cursorForPosition(QPoint(0, max(-top, 0) + 4))
                mark = number, cursor.position(), top + text.cursorRect(cursor).top()
                break
        # Until the place is known again, a message that has shrunk must not be taken for scrolled past.
        offset, self._y = self._y, 0
        was_following = self._following
        self.setStyleSheet(sheet)
        if not was_following and first in self.views:
            self._following, self._first, self._y = False, first, offset and -self._heights[first]
            if offset and mark:
                top, text = self._texts(first)[mark[0]]
                (cursor := text.textCursor()).setPosition(mark[1])
                self._y = mark[2] - (top - self.views[first].y()) - text.cursorRect(cursor).top()
            self.arrange()

    def showEvent(self, event: QShowEvent) -> None:
        self.arrange()

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.arrange()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Home, Qt.Key.Key_End):
            self.go_to(0 if event.key() == Qt.Key.Key_Home else None)
        else:
            super().keyPressEvent(event)

    def focusInEvent(self, event: QFocusEvent) -> None:
        self._is_tabbed_to = event.reason() in (Qt.FocusReason.TabFocusReason, Qt.FocusReason.BacktabFocusReason)
        self.viewport().update()

    def focusOutEvent(self, event: QFocusEvent) -> None:
        self._is_tabbed_to = False
        self.viewport().update()

    def paintEvent(self, event: QPaintEvent) -> None:
        if self._is_tabbed_to:
            with QPainter(self.viewport()) as painter:
                painter.setPen(color("accent"))
                painter.drawRect(self.viewport().rect().adjusted(0, 0, -1, -1))

    def order_buttons(self) -> None:
        """Put the buttons in reading order for Tab, since the views are made and reused in any order."""
        tab_through(self, *(control for _, view in sorted(self.views.items()) for control in view.controls()))

    def scroll_to_focus(self) -> None:
        viewport, bar = self.viewport(), self.verticalScrollBar()
        if (focused := self.window().focusWidget()) and viewport.isAncestorOf(focused):
            top = focused.mapTo(viewport, QPoint()).y()
            bar.setValue(bar.value() + min(top, max(top + focused.height() - viewport.height(), 0)))

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        # The views hold the old theme's colours.
        if event.type() == QEvent.Type.StyleChange and getattr(self, "views", None):
            for view in (*self.views.values(), *self._spare):
                discard(view)
            self.views, self._spare = {}, []
            self.arrange()

    def scrollContentsBy(self, dx: int, dy: int) -> None:
        if self._arranging:
            return
        bar = self.verticalScrollBar()
        self._following, self._is_going_up = bar.value() == bar.maximum(), dy > 0
        if bar.value() and abs(dy) <= self.viewport().height():
            self._y += dy
        else:
            tops = [0, *accumulate(self._heights)]
            self._first = bisect_right(tops, bar.value()) - 1
            self._y = tops[self._first] - bar.value()
        self.arrange()

    def arrange(self) -> None:
        if self._arranging or not self.isVisible():
            return
        self._arranging = True
        try:
            count, view_height = len(self._chats.chat.turns), self.viewport().height()
            self._heights = self._heights[:count] + [_GUESSED_HEIGHT] * (count - len(self._heights))
            self._following |= self._first >= count
            places = self._places(count, view_height)
            if not self._following and count - 1 in places and places[count - 1] + self._heights[-1] < view_height:
                self._following = True
                places = self._places(count, view_height)
            for index in self.views.keys() - places.keys():
                self._spare.append(self.views.pop(index))
                self._spare[-1].hide()
            for index, y in places.items():
                self.views[index].move((self.viewport().width() - self._column_width()) // 2, y)
                self.views[index].show()
            if not (bar := self.verticalScrollBar()).isSliderDown():
                bar.setRange(0, max(sum(self._heights) - view_height, 0))
                bar.setPageStep(view_height)
                bar.setValue(bar.maximum() if self._following else sum(self._heights[: self._first]) - self._y)
            self._prepare_nearby()
        finally:
            self._arranging = False

    def _texts(self, index: int) -> list[tuple[int, Text]]:
        """Return a message's blocks of text from the top down, each after its place in the viewport."""
        texts = self.views[index].findChildren(Text) if index in self.views else []
        placed = [(text.mapTo(self.viewport(), QPoint()).y(), text) for text in texts if text.isVisible()]
        return sorted(placed, key=lambda each: each[0])

    def _prepare_nearby(self) -> None:
        turns, after = self._chats.chat.turns, self._first + len(self.views)
        above, below = (
            turns[max(self._first - _NEARBY, 0) : self._first][::-1],
            turns[after : min(after + _NEARBY, len(turns) - 1)],
        )
        nearby = above + below[:2] if self._is_going_up else below + above[:2]
        if answers := [each.text for each in nearby if each.role != "user" and ("$" in each.text or "\\" in each.text)]:
            typesetter().prepare(answers)

    def _on_reflowed(self, view: TurnView) -> None:
        """Measure a message whose formulas have been set. One that is coming in from above grows upwards."""
        is_first = self.views.get(self._first) is view and self._first < len(self._chats.chat.turns)
        if is_first and self.isVisible() and self._is_going_up and self._y < 0 and not self._following:
            before = self._heights[self._first]
            self._y += before - self._measure(self._first)
        self.arrange()

    def _places(self, count: int, view_height: int) -> dict[int, int]:
        first, y = (count, view_height) if self._following else (self._first, self._y)
        while y > 0 and first > 0:
            first -= 1
            y -= self._measure(first)
        y, places = min(y, 0), {}
        for index in range(first, count):
            if y >= view_height:
                break
            height = self._measure(index)
            if y + height > 0 or index == count - 1:
                places[index] = y
            y += height
        self._first, self._y = next(iter(places.items()), (0, 0))
        return places

    def _measure(self, index: int) -> int:
        turn = self._chats.chat.turns[index]
        kind = QuestionView if turn.role == "user" else AnswerView
        if (view := self.views.get(index)) and not isinstance(view, kind):
            view.hide()
            self._spare.append(self.views.pop(index))
        if index not in self.views:
            self.views[index] = self._take_view(kind)
        self._heights[index] = self.views[index].show_turn(index, self._column_width(), turn.id in self._unfolded)
        return self._heights[index]

    def _take_view(self, kind: type[TurnView]) -> TurnView:
        if spare := next((view for view in self._spare if isinstance(view, kind)), None):
            self._spare.remove(spare)
            return spare
        view = kind(self.viewport(), self._chats)
        if isinstance(view, AnswerView):
            view.fold.clicked.connect(lambda: self._fold(view))
            view.reflowed.connect(lambda: self._on_reflowed(view))
        for arrow in (view.older, view.newer):
            arrow.pressed.connect(self._hold_place)
        return view

    def _hold_place(self) -> None:
        """Stop following the end. Another version may be much longer, and its start would scroll out of sight."""
        self._following = False

    def _fold(self, view: TurnView) -> None:
        self._unfolded ^= {view.turn.id}
        self._following &= self._chats.answering
        self.arrange()

    def _column_width(self) -> int:
        return max(min(self.viewport().width() - 4, COLUMN_WIDTH), 100)
