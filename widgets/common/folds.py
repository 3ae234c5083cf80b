"""Provides a section of detail that folds away."""

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QLayout, QWidget

from elbowroom.widgets.common.controls import button
from elbowroom.widgets.common.layouts import boxed, column, row
from elbowroom.widgets.common.theme import icon

OPEN_FOLDS = "openFolds"  # a property of the window, which keeps it from one start to the next


class Fold(QWidget):
    def __init__(self, title: str, content: QLayout, key: str = "") -> None:
        """Make a closed fold. One with a `key` remembers being opened."""
        super().__init__()
        self._key = key
        self.toggle = button(title, role="fold")
        self.toggle.setCheckable(True)
        self.toggle.toggled.connect(self._show)
        self.toggle.toggled.connect(self._remember)
        self._content = boxed(content)
        self.setLayout(column(row(self.toggle, None), self._content))
        self._show(False)

    def showEvent(self, event: QShowEvent) -> None:
        if self._key in self._open_folds():
            self.toggle.setChecked(True)

    def _open_folds(self) -> set[str]:
        return {*(self.window().property(OPEN_FOLDS) or ())}

    def _remember(self, shown: bool) -> None:
        if self._key:
            others = self._open_folds() - {self._key}
            self.window().setProperty(OPEN_FOLDS, sorted(others | {self._key} if shown else others))

    def _show(self, shown: bool) -> None:
        self.toggle.setIcon(icon("icons/down" if shown else "icons/right"))
        self._content.setVisible(shown)
