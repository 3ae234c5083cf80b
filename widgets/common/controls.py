"""Buttons, cards and banners."""

from collections.abc import Callable, Mapping

from PySide6.QtCore import QEvent, QObject, QSize, Qt, QTimer, Signal
from PySide6.QtGui import QPaintEvent, QWheelEvent
from PySide6.QtWidgets import (
    QAbstractSpinBox,
    QApplication,
    QButtonGroup,
    QComboBox,
    QFrame,
    QLayout,
    QLineEdit,
    QProgressBar,
    QPushButton,
    QSizePolicy,
    QSpinBox,
    QStyle,
    QStyleOptionComboBox,
    QStylePainter,
    QWidget,
)

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Progress
from elbowroom.app.common.remedies import Remedy, advice_for_window, command_in, for_window, remedy_in
from elbowroom.widgets.common.layouts import Item, column, row
from elbowroom.widgets.common.text import Label, Line, TextBlock, restyle

_PROGRESS_STEPS = 1000


def button(text: str, on_click: Callable[[], object] | None = None, role: str = "", name: str = "") -> QPushButton:
    """Make a button. `name` is what a screen reader says, where the text alone would not do."""
    made = QPushButton(text)
    made.setAccessibleName(name)
    prepare_button(made, on_click, role)
    return made


def prepare_button(made: QPushButton, on_click: Callable[[], object] | None, role: str) -> None:
    made.setProperty("role", role)
    made.setCursor(Qt.CursorShape.PointingHandCursor)
    made.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    made.setAutoDefault(True)  # Enter presses it while it has the focus
    made.clicked.connect(_commit_typing)
    if on_click:
        made.clicked.connect(lambda: on_click())


def _commit_typing() -> None:
    """Commit the field that is being typed in.

    A click leaves the focus there, so it would hand its value on only later.
    """
    if isinstance(field := QApplication.focusWidget(), QAbstractSpinBox):
        field.interpretText()
    elif isinstance(field, QLineEdit) and field.isModified():
        field.editingFinished.emit()
        field.setModified(False)


def line_edit(name: str, placeholder: str, on_enter: Callable[[], object] | None = None) -> QLineEdit:
    made = QLineEdit(placeholderText=placeholder)
    made.setAccessibleName(name)
    if on_enter:
        made.returnPressed.connect(on_enter)
    return made


class DropDown(QComboBox):
    elision = Qt.TextElideMode.ElideMiddle  # A model's name ends with its quant.

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()  # scrolling the page past it must not change a setting

    def paintEvent(self, event: QPaintEvent) -> None:
        """Shorten a long name with an ellipsis, where Qt would cut through a letter."""
        self.initStyleOption(option := QStyleOptionComboBox())
        box = QStyle.ComplexControl.CC_ComboBox
        field = self.style().subControlRect(box, option, QStyle.SubControl.SC_ComboBoxEditField, self)
        name = option.currentText or self.placeholderText()
        width = field.width() + 2  # Qt rounds the width of a box that it fits to its names.
        option.currentText = self.fontMetrics().elidedText(name, self.elision, width)
        with (painter := QStylePainter(self)):
            painter.drawComplexControl(box, option)
            painter.drawControl(QStyle.ControlElement.CE_ComboBoxLabel, option)


class SpinBox(QSpinBox):
    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()


def drop_down(name: str, options: Mapping[str, object], on_choice: Callable[[], object]) -> QComboBox:
    box = DropDown()
    box.setAccessibleName(name)
    for text, value in options.items():
        box.addItem(text, value)
    box.activated.connect(lambda: on_choice())
    return box


class Card(QFrame):
    def __init__(self, *items: Item, spacing: int = 10) -> None:
        super().__init__()
        self.setProperty("role", "card")
        self.body = column(*items, spacing=spacing, margins=(18, 14, 18, 16))
        self.setLayout(self.body)


class Choice(QPushButton):
    """Shows a card that is picked like a radio button."""

    def __init__(self, name: str, content: QLayout, padding: int = 14) -> None:
        super().__init__()
        self.setProperty("role", "choice")
        self.setAccessibleName(name)
        self.setCheckable(True)
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.setAutoDefault(True)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Preferred)  # a button would never shrink
        content.setContentsMargins(18, padding, 18, padding)
        self.setLayout(content)
        self._content = content

    def sizeHint(self) -> QSize:
        return self._content.sizeHint()

    def minimumSizeHint(self) -> QSize:
        return self._content.minimumSize()


class RemedyButton(QPushButton):
    """Stands in for the command that some advice names, or copies one that must be run in another program."""

    def __init__(self) -> None:
        super().__init__()
        self.remedy: Remedy | None = None
        self._command = ""
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.setAutoDefault(True)
        self.clicked.connect(self._act)
        self.hide()

    def offer(self, advice: str) -> None:
        self.remedy, self._command = remedy_in(advice), command_in(advice)
        self.setText(self.remedy or "Copy command")
        self.setVisible(bool(self.remedy or self._command))

    def _act(self) -> None:
        if not self.remedy:
            QApplication.clipboard().setText(self._command)
            self.setText("Copied")
            return
        window = self.window()
        while parent := window.parentWidget():  # It may be in a dialog.
            window = parent.window()
        if wanted := getattr(window, "remedy_wanted", None):
            wanted.emit(self.remedy)


class Banner(QFrame):
    """Says what happened and what to do, with a button where the app can do it."""

    def __init__(self, *actions: QPushButton) -> None:
        super().__init__()
        self.setProperty("role", "banner")
        self._text, self.remedy, self._actions, self._advice = TextBlock(), RemedyButton(), actions, ""
        self.setLayout(row((self._text, 1), self.remedy, *actions, margins=(14, 10, 12, 10)))
        for each in actions:
            each.installEventFilter(self)
        self.hide()

    def text(self) -> str:
        return self._text.toPlainText()

    def say(self, text: str, tone: str = "warning") -> None:
        """Show `text`, or hide the banner if it is empty."""
        self._say(for_window(text), text if remedy_in(text) else "", tone)  # It may quote a command from outside.

    def report(self, problem: Problem | None, tone: str = "bad") -> None:
        advice = problem.next_step if problem else ""
        self._say(f"{for_window(problem.what)}\n{advice_for_window(advice)}" if problem else "", advice, tone)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() in (QEvent.Type.ShowToParent, QEvent.Type.HideToParent):
            self._offer()
        return False

    def _say(self, text: str, advice: str, tone: str) -> None:
        self._advice = advice
        self._text.set(text)
        self._offer()
        restyle(self, "tone", tone)
        self.setVisible(bool(text))

    def _offer(self) -> None:
        """A button of the page's own already does what the advice says, unless that is to choose a drive."""
        is_covered = any(each.isVisibleTo(self) for each in self._actions)
        self.remedy.offer("" if is_covered and remedy_in(self._advice) is not Remedy.CHOOSE_DRIVE else self._advice)


class ProgressView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.stage, self._amount, self._bar = Line(), Label(role="muted"), QProgressBar()
        self._bar.setTextVisible(False)
        self._bar.setAccessibleName("Progress")
        self.setLayout(column(row((self.stage, 1), self._amount), self._bar, spacing=6))
        self.hide()

    def set(self, progress: Progress | None) -> None:
        self.setVisible(progress is not None)
        if progress:
            self.stage.setText(f"{progress.stage}…")
            self._amount.setText(progress.amount)
            self._bar.setRange(0, 0 if progress.fraction is None else _PROGRESS_STEPS)
            self._bar.setValue(int((progress.fraction or 0) * _PROGRESS_STEPS))


class Tabs(QWidget):
    """Switches between pages, of which only the one that shows takes space in the layout."""

    changed = Signal()

    def __init__(self, pages: Mapping[str, QWidget]) -> None:
        super().__init__()
        self._pages, self.buttons = list(pages.values()), QButtonGroup(self)
        for index, title in enumerate(pages):
            tab = button(title, role="tab")
            tab.setCheckable(True)
            self.buttons.addButton(tab, index)
        self.setLayout(column(row(*self.buttons.buttons(), None, spacing=18), *self._pages, spacing=12))
        self.buttons.idToggled.connect(self._on_toggle)
        self.show_page(self._pages[0])

    @property
    def current(self) -> QWidget:
        return self._pages[self.buttons.checkedId()]

    def show_page(self, page: QWidget) -> None:
        self.buttons.button(self._pages.index(page)).setChecked(True)

    def _on_toggle(self, index: int, shown: bool) -> None:
        if shown:
            for number, page in enumerate(self._pages):
                page.setVisible(number == index)
            self.changed.emit()


def copy_button(text_now: Callable[[], str], what: str) -> QPushButton:
    def copy() -> None:
        QApplication.clipboard().setText(text_now())
        made.setText("Copied")
        QTimer.singleShot(1500, made, lambda: made.setText("Copy"))

    made = button("Copy", copy, "link", name=f"Copy {what}")
    return made
