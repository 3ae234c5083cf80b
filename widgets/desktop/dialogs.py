"""Shows the few questions and alarms that interrupt the user."""

from collections.abc import Callable, Mapping

from PySide6.QtWidgets import QDialog, QPushButton, QWidget

from elbowroom.widgets.common.controls import button
from elbowroom.widgets.common.layouts import column, row
from elbowroom.widgets.common.text import Label


class Dialog(QDialog):
    """Asks a question without blocking. The last answer is the default, and Escape gives none."""

    def __init__(
        self, parent: QWidget | None, title: str, text: str, answers: Mapping[str, Callable[[], object]]
    ) -> None:
        super().__init__(parent)
        self.setWindowTitle("Elbowroom")
        self.setMinimumWidth(480)
        self.text = Label(text, "muted", wrap=True)
        self.buttons: dict[str, QPushButton] = {}
        for index, (name, act) in enumerate(answers.items(), 1):
            self.buttons[name] = button(name, self.accept, "primary" if index == len(answers) else "")
            self.buttons[name].clicked.connect(lambda _=False, act=act: act())
            self.buttons[name].setDefault(index == len(answers))
        buttons = row(None, *self.buttons.values())
        self.setLayout(column(Label(title, "brand"), self.text, buttons, spacing=14, margins=(24, 20, 24, 20)))
        self.finished.connect(self.deleteLater)
        self.open()
