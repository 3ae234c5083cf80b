"""Step 2 asks what the model is for."""

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QButtonGroup, QGridLayout

from elbowroom.app.planning.inputs.goal import Purpose
from elbowroom.widgets.common.controls import Choice
from elbowroom.widgets.common.layouts import column
from elbowroom.widgets.common.text import Label
from elbowroom.widgets.setup.state import WizardState
from elbowroom.widgets.setup.step import Step

_WORDS = {
    Purpose.CHAT: ("Chat", "Short questions and everyday answers. Writing speed matters most."),
    Purpose.CODING: ("Coding", "Files of code go in, so it needs a longer context and quick reading."),
    Purpose.DOCUMENTS: ("Long documents", "Reports and books to sum up. Reading speed matters most."),
    Purpose.AGENT: ("Coding agent", "For Claude Code, Codex and the like: a very long context, and tools."),
}


class GoalStep(Step):
    name = "Goal"

    def __init__(self, state: WizardState) -> None:
        super().__init__()
        self._state = state
        self.choices: dict[Purpose, Choice] = {}
        group, grid = QButtonGroup(self), QGridLayout()
        grid.setSpacing(12)
        for index, (purpose, (title, about)) in enumerate(_WORDS.items()):
            words = column(Label(title, "heading"), Label(about, "muted", wrap=True), None, spacing=4)
            choice = self.choices[purpose] = Choice(title, words, 18)
            choice.setChecked(purpose is state.goal.purpose)
            group.addButton(choice)
            grid.addWidget(choice, *divmod(index, 2))
            grid.setColumnStretch(index % 2, 1)
        group.buttonToggled.connect(self._on_choice)
        subtitle = "This decides how much the model must remember, and which speed is worth the most."
        self.arrange("What will you use it for?", subtitle, grid)

    def showEvent(self, event: QShowEvent) -> None:
        self.choices[self._state.goal.purpose].setChecked(True)  # a model's profile may have changed it

    def _on_choice(self, _: Choice, checked: bool) -> None:
        purpose = next((each for each in Purpose if self.choices[each].isChecked()), None)
        if checked and purpose and purpose is not self._state.goal.purpose:
            self._state.keep_goal(purpose=purpose)
