"""Shows a speed as a large number, with its unit and a line that says where it comes from."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget

from elbowroom.widgets.common.layouts import column, row
from elbowroom.widgets.common.text import Label, Line, explain

_TERMS = {
    "prefill": ("Reading the prompt (prefill)", "How fast the model takes in what you sent, before it can answer."),
    "decode": ("Writing (decode)", "How fast the answer appears. A token is about three quarters of a word."),
}


class SpeedFigure(QWidget):
    def __init__(self, phase: str) -> None:
        super().__init__()
        title, meaning = _TERMS[phase]
        explain(self, meaning)
        self.value, self.source, self._unit = Label(role="figure"), Line(role="small"), Label("tokens/s", "muted")
        self._unit.setAlignment(Qt.AlignmentFlag.AlignBottom)
        self._unit.setContentsMargins(0, 0, 0, 6)
        self.setLayout(
            column(Line(title, "muted"), row(self.value, self._unit, None, spacing=4), self.source, spacing=0)
        )

    def set(self, value: str, source: str, is_rate: bool = True) -> None:
        self.value.setText(value)
        self.source.setText(source)
        self._unit.setText("tokens/s" if is_rate else "")
