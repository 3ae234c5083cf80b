"""Defines what the wizard's steps have in common."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from elbowroom.widgets.common.layouts import PAGE_MARGIN, Item, column, scrolling
from elbowroom.widgets.common.text import Label, Line


class Step(QWidget):
    name = ""
    next_text = "Next"
    next_is_advised = True
    changed = Signal()  # The result of `can_advance` may have changed.
    done = Signal()

    def arrange(self, title: str, subtitle: str, *items: Item) -> None:
        self.title, self.subtitle = Line(title, "title"), Label(subtitle, "muted", wrap=True)
        heading = column(self.title, self.subtitle, spacing=2)
        body = column(heading, *items, None, spacing=12, margins=(PAGE_MARGIN, 4, PAGE_MARGIN, 16))
        self.area = scrolling(body)
        self.setLayout(column(self.area))

    def can_advance(self) -> bool:
        return True

    def advance(self) -> None:
        self.done.emit()

    def leave(self) -> None:
        """React to the user going back from this step."""
