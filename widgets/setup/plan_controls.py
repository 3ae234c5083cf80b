"""Provides the controls that pin a plan's settings: the sliders, the advanced settings and the box for flags."""

import shlex
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtGui import QValidator, QWheelEvent
from PySide6.QtWidgets import QCheckBox, QComboBox, QGridLayout, QLineEdit, QSlider, QSpinBox, QToolTip, QWidget

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.units import MIB, mib
from elbowroom.app.engine.setting_types import MemorySize, Tokens, Whole
from elbowroom.app.engine.settings import SETTINGS, Setting
from elbowroom.app.engine.typed_flags import typed_pins
from elbowroom.app.planning.inputs.traits import EngineTraits
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.search.replanning import context_sizes
from elbowroom.widgets.common.controls import Banner, Card, SpinBox, drop_down
from elbowroom.widgets.common.folds import Fold
from elbowroom.widgets.common.layouts import column, row
from elbowroom.widgets.common.text import Label, explain
from elbowroom.widgets.setup.export import ExportView
from elbowroom.widgets.setup.state import WizardState

_MEANING = "Passed to llama-server as you type them. One that Elbowroom plans, such as -c, pins that setting."

_CONTROLLED = [setting for setting in SETTINGS if setting.control]
_AUTOMATIC = "Automatic"


class FlagsBox(QWidget):
    def __init__(self, state: WizardState) -> None:
        super().__init__()
        self._state = state
        self._pinned: dict[str, Any] = {}  # These are the pins that the text set when it was last accepted.
        self.text, self.problem = QLineEdit(placeholderText="--temp 0.7 --top-k 20"), Banner()
        self.text.setAccessibleName("More flags")
        self.text.editingFinished.connect(self._apply)
        state.model_opened.connect(self._show_pins)
        self.setLayout(
            column(Label("More flags"), self.text, Label(_MEANING, "small", wrap=True), self.problem, spacing=4)
        )

    def follow(self) -> None:
        """Show only the flags that still hold, after another control has changed what the text had set."""
        pins = self._state.goal.pins
        if any(getattr(pins, name) != value for name, value in ({"flags": None} | self._pinned).items()):
            self._show_pins()

    def _show_pins(self) -> None:
        flags = self._state.goal.pins.flags
        self._pinned = {"flags": flags} if flags else {}
        self.text.setText(shlex.join(flags or ()))
        self.problem.hide()

    def _apply(self) -> None:
        situation = self._state.situation
        try:
            typed = typed_pins(self.text.text(), situation.traits if situation else EngineTraits())
        except Problem as problem:
            self.problem.report(problem)
            return
        self.problem.hide()
        if typed != self._pinned:
            released, self._pinned = dict.fromkeys(self._pinned), typed
            self._state.pin(**released | typed)


class StopSlider(QSlider):
    """Moves between given values."""

    def __init__(self, name: str, meaning: str, on_move: Callable[[int], None]) -> None:
        super().__init__(Qt.Orientation.Horizontal)
        self.setAccessibleName(name)
        self.setPageStep(2)
        self.caption, self.figure = Label(name), Label(role="strong")
        explain(self.caption, meaning)
        explain(self, meaning)
        self._stops: Sequence[int] = ()
        self.valueChanged.connect(lambda position: on_move(self._stops[position]))

    def set(self, stops: Sequence[int], value: int, text: str) -> None:
        self.figure.setText(text)
        if not self.isSliderDown():
            self._stops = stops
            with QSignalBlocker(self):
                self.setRange(0, len(stops) - 1)
                self.setValue(min(range(len(stops)), key=lambda position: abs(stops[position] - value)))

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()  # scrolling the page past it must not change the plan


class AmountBox(SpinBox):
    """Takes the spellings that the command line does. Zero leaves the value to the planner."""

    def __init__(self, name: str, kind: Whole, step: int, unit: str, on_change: Callable[[], None]) -> None:
        super().__init__()
        self._kind, self._unit = kind, unit
        self.setRange(0, kind.most)
        self.setSingleStep(step)
        self.setAccessibleName(name)
        self.setKeyboardTracking(False)
        self.valueChanged.connect(lambda: on_change())

    def show_value(self, value: int) -> None:
        if value != self.value():  # Otherwise a plan that arrives meanwhile would wipe what is being typed.
            with QSignalBlocker(self):
                self.setValue(value)

    # The unit is not Qt's suffix, which could not be typed over.
    def textFromValue(self, value: int) -> str:
        return f"{value:,}{self._unit}" if value else _AUTOMATIC

    def valueFromText(self, text: str) -> int:
        return self._parsed(text) or 0

    def validate(self, text: str, position: int) -> tuple[QValidator.State, str, int]:
        is_whole = self._parsed(text) is not None
        return QValidator.State.Acceptable if is_whole else QValidator.State.Intermediate, text, position

    def fixup(self, text: str) -> str:
        """Say why the text is refused, since Qt goes back to the last value without a word."""
        try:
            self._kind.parse(text)
        except ValueError as error:
            if self.isVisible() and self._parsed(text) is None:
                QToolTip.showText(self.mapToGlobal(self.rect().bottomLeft()), f"It {error}.", self)
        return text

    def _parsed(self, text: str) -> int | None:
        if text.strip().lower() in ("", "0", "auto", _AUTOMATIC.lower()):
            return 0
        try:
            return self._kind.parse(text)
        except ValueError:
            return None


class Sliders(QWidget):
    def __init__(self, state: WizardState) -> None:
        super().__init__()
        self._state = state
        self.context = StopSlider(
            "Context", "How much of the conversation the model can keep in mind.", lambda size: state.pin(ctx_size=size)
        )
        self.layers = StopSlider(
            "GPU layers",
            "How much of the model is on the graphics card. The rest runs from system memory, more slowly.",
            lambda count: state.pin(n_gpu_layers=count),
        )
        self.tokens = AmountBox("Context in tokens", Tokens(0, 1 << 24), 1024, " tokens", self._pin_tokens)
        explain(self.tokens, "Type any length, such as 32k.")
        self.layers.figure.setMinimumHeight(self.tokens.sizeHint().height())  # keeps the two sliders level
        figures = {self.context: self.tokens, self.layers: self.layers.figure}
        sliders = ((column(row(each.caption, None, figure), each, spacing=2), 1) for each, figure in figures.items())
        self.setLayout(row(*sliders, spacing=24))

    def set(self, plan: Plan) -> None:
        pins, size, layers = self._state.goal.pins, plan.settings.context.size, plan.variant.shape.layers
        self.context.set(context_sizes(plan), pins.ctx_size or size, f"{size:,} tokens")
        self.tokens.show_value(size)
        has_gpu = bool(plan.situation.usable_gpus)
        position = plan.gpu_layers if pins.n_gpu_layers is None else pins.n_gpu_layers
        self.layers.set(range(layers + 1), position, f"{plan.gpu_layers} of {layers}" if has_gpu else "No GPU")
        self.layers.setEnabled(has_gpu)

    def _pin_tokens(self) -> None:
        self._state.pin(ctx_size=self.tokens.value() or None)


class Advanced(Fold):
    def __init__(self, state: WizardState) -> None:
        self._state = state
        self.pins = {each.name: self._control(each) for each in _CONTROLLED}
        self.reserve = AmountBox("Reserve for the desktop", MemorySize(0, 1 << 20), 64, " MiB", self._limit)
        self.cap = AmountBox("Most to take of a card", MemorySize(0, 1 << 20), 256, " MiB", self._limit)
        meanings: dict[QComboBox | QSpinBox, str] = {
            **{self.pins[each.name]: each.meaning for each in _CONTROLLED},
            self.reserve: "GPU memory that is left free, so that opening another window does not crash the model.",
            self.cap: "Keeps the rest of each card free for games or other work.",
        }
        grid = QGridLayout()
        grid.setSpacing(12)
        for index, (control, meaning) in enumerate(meanings.items()):
            explain(control, meaning)
            cell = column(Label(control.accessibleName()), control, Label(meaning, "small", wrap=True), None, spacing=4)
            grid.addLayout(cell, index // 2, index % 2)
            grid.setColumnStretch(index % 2, 1)
        self.vision = QCheckBox("Load the vision projector, so that the model can see images")
        self.vision.toggled.connect(self._limit)
        self.flags, self.export = FlagsBox(state), ExportView()
        super().__init__(
            "Advanced",
            column(Card(grid, self.vision, self.flags, self.export)),
            "plan.advanced",
        )

    def set(self, plan: Plan) -> None:
        self.export.set(plan)
        self.flags.follow()
        self.vision.setVisible(plan.model.projector is not None)
        goal = self._state.goal
        with QSignalBlocker(self.vision):
            self.vision.setChecked(goal.vision)
        for box, size in ((self.reserve, goal.reserve), (self.cap, goal.vram_cap)):
            box.show_value(mib(size or 0))
        for name, control in self.pins.items():
            pinned = getattr(goal.pins, name)
            if isinstance(control, QComboBox):
                control.setCurrentIndex(0 if pinned is None else control.findData(pinned))
            else:
                control.show_value(pinned or 0)

    def _control(self, setting: Setting) -> QComboBox | AmountBox:
        pin = partial(self._pin, setting)
        if isinstance(setting.pin, Whole) and not setting.choices:
            return AmountBox(setting.label, setting.pin, 1, "", pin)
        return drop_down(setting.label, {_AUTOMATIC: None, **setting.choices}, pin)

    def _pin(self, setting: Setting) -> None:
        control = self.pins[setting.name]
        value = control.currentData() if isinstance(control, QComboBox) else control.value() or None
        self._state.pin(**dict.fromkeys(filter(None, (setting.name, setting.also_pins)), value))

    def _limit(self) -> None:
        self._state.limit(self.reserve.value() * MIB or None, self.cap.value() * MIB or None, self.vision.isChecked())
