"""Edits a conversation's system prompt, thinking budget and sampling."""

from dataclasses import replace

from PySide6.QtWidgets import QCheckBox, QDialog, QDoubleSpinBox, QGridLayout, QPlainTextEdit, QWidget

from elbowroom.app.chat.answering import thinking_budget
from elbowroom.app.chat.options import options_line
from elbowroom.app.chat.store import Options
from elbowroom.app.common.units import duration_text
from elbowroom.widgets.chat.prompts import SavedPrompts
from elbowroom.widgets.chat.state import ChatState
from elbowroom.widgets.common.controls import button
from elbowroom.widgets.common.layouts import boxed, column, row
from elbowroom.widgets.common.text import Label, Line

# field: (name, meaning, lowest, highest, step, the value to start from)
_SETTINGS: dict[str, tuple[str, str, float, float, float, float]] = {
    "thinking_budget": ("Thinking budget", "", 0, 131072, 128, 1024),
    "answer_limit": ("Longest answer", "In tokens, thinking included", 1, 131072, 128, 1024),
    "temperature": ("Temperature", "Lower is steadier, higher is more varied", 0, 2, 0.05, 0.8),
    "top_k": ("Top-k", "Choose among this many tokens; 0 for all", 0, 1000, 5, 40),
    "top_p": ("Top-p", "Choose among the likeliest, up to this share", 0.01, 1, 0.05, 0.95),
    "min_p": ("Min-p", "Skip tokens below this share of the best", 0, 1, 0.01, 0.05),
    "repeat_penalty": ("Repeat penalty", "Above 1 discourages repeating", 0.5, 2, 0.05, 1),
    "seed": ("Seed", "Fixes the random choices", 0, 2**31 - 1, 1, 0),
}


class OptionsDialog(QDialog):
    def __init__(self, parent: QWidget, chats: ChatState) -> None:
        super().__init__(parent)
        self.setWindowTitle("Chat options")
        self.setMinimumWidth(700)
        self._chats, self._thinking = chats, True
        self.system_prompt = QPlainTextEdit()
        self.system_prompt.setAccessibleName("System prompt")
        self.system_prompt.setPlaceholderText("Standing instructions, such as: Answer briefly, in German.")
        self.system_prompt.setTabChangesFocus(True)
        self.system_prompt.setMinimumHeight(64)
        self.prompts = SavedPrompts(chats, lambda: self.system_prompt.toPlainText().strip())
        self.prompts.chosen.connect(self._take_prompt)
        self.system_prompt.textChanged.connect(self.prompts.refresh)
        self.fields: dict[str, tuple[QCheckBox, QDoubleSpinBox]] = {}
        self._budget_note, grid = Label(role="small"), QGridLayout()
        usual = {"thinking_budget": thinking_budget(Options(), chats.plan)}
        for line, (key, (name, meaning, lowest, highest, step, start)) in enumerate(_SETTINGS.items()):
            tick, box = self.fields[key] = QCheckBox(name), QDoubleSpinBox()
            box.setAccessibleName(name)
            box.setDecimals(2 if step < 1 else 0)
            box.setRange(lowest, highest)
            box.setSingleStep(step)
            box.setValue(usual.get(key) or start)
            box.setEnabled(False)
            tick.toggled.connect(box.setEnabled)
            for place, widget in enumerate((tick, box, Label(meaning, "small") if meaning else self._budget_note)):
                grid.addWidget(widget, line, place)
        grid.setColumnStretch(2, 1)
        grid.setHorizontalSpacing(14)
        grid.setVerticalSpacing(4)
        self.save = button("Save", self.accept, "primary")
        self.save.setDefault(True)
        self.as_default = QCheckBox("Start this model's new chats with these options")
        self.as_default.setEnabled(bool(chats.chat.model and chats.chat.model.file))
        layout = column(
            self.prompts,
            (self.system_prompt, 1),
            row(
                Label("Thinking and sampling", "heading"),
                (Label("Tick a setting to choose it yourself, for this chat only.", "muted"), 1),
            ),
            grid,
            self._default_row(),
            row(self.as_default, None, button("Cancel", self.reject), self.save),
            spacing=8,
            margins=(24, 14, 24, 14),
        )
        self.setLayout(layout)
        self.resize(self.minimumWidth(), 560)  # With its title bar, this fits the smallest screen.
        self.fields["thinking_budget"][0].toggled.connect(self._describe_budget)
        self.fields["thinking_budget"][1].valueChanged.connect(self._describe_budget)
        self.accepted.connect(self._save)
        self.finished.connect(self.deleteLater)
        self._fill(chats.chat.options)
        self._describe_budget()
        self.system_prompt.setFocus()
        self.open()

    def _take_prompt(self, saved: Options) -> None:
        if saved == Options(saved.system_prompt):
            self.system_prompt.setPlainText(saved.system_prompt)
        else:  # An earlier release kept the settings with it.
            self._fill(saved)

    def _default_row(self) -> QWidget:
        model = self._chats.chat.model
        default = self._chats.link.client.model_chat_options.default(model.file) if model and model.file else None
        self.default = Line(f"This model's new chats start with: {options_line(default)}" if default else "", "muted")
        self.clear_default = button("Clear", self._clear_default, "link", name="Clear the default for new chats")
        self._default = boxed(row((self.default, 1), self.clear_default))
        if not default:
            self._default.hide()
        return self._default

    def _clear_default(self) -> None:
        self._chats.set_default(Options())
        self._default.hide()

    def _fill(self, options: Options) -> None:
        self._thinking = options.thinking
        self.system_prompt.setPlainText(options.system_prompt)
        chosen = options.sampling | {"thinking_budget": options.thinking_budget, "answer_limit": options.answer_limit}
        for key, (tick, box) in self.fields.items():
            if (value := chosen.get(key)) is not None:
                box.setValue(value)
            tick.setChecked(value is not None)

    def _save(self) -> None:
        self._chats.set_options(options := self._options())
        if self.as_default.isChecked():
            self._chats.set_default(options)

    def _options(self) -> Options:
        ticked = {key: box for key, (tick, box) in self.fields.items() if tick.isChecked()}
        whole = {key: int(box.value()) for key, box in ticked.items() if not box.decimals()}
        return Options(
            thinking=self._thinking,
            system_prompt=self.system_prompt.toPlainText().strip(),
            thinking_budget=whole.pop("thinking_budget", None),
            answer_limit=whole.pop("answer_limit", None),
            sampling={key: box.value() for key, box in ticked.items() if box.decimals()} | whole,
        )

    def _describe_budget(self) -> None:
        plan = self._chats.plan
        if plan and (tokens := thinking_budget(replace(self._options(), thinking=True), plan)):
            duration = duration_text(tokens / plan.speed.decode.value)
            self._budget_note.setText(f"In tokens (predicted to take {duration}); 0 for no limit")
        else:
            self._budget_note.setText("In tokens; 0 for no limit")
