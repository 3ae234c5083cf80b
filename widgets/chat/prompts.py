"""Saves, chooses, renames and deletes the named system prompts."""

from collections.abc import Callable

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QComboBox, QWidget

from elbowroom.app.chat.options import LONGEST_NAME
from elbowroom.app.chat.store import Options
from elbowroom.app.common.text import one_line
from elbowroom.widgets.chat.actions import IconButton
from elbowroom.widgets.chat.state import ChatState
from elbowroom.widgets.common.controls import DropDown, button, line_edit
from elbowroom.widgets.common.layouts import boxed, row
from elbowroom.widgets.common.text import Label, Line


class SavedPrompts(QWidget):
    """Stores each change at once, whether or not the chat's options are then saved."""

    chosen = Signal(object)  # the prompt's Options

    def __init__(self, chats: ChatState, typed: Callable[[], str]) -> None:
        super().__init__()
        self._models, self._typed = chats.models, typed
        self._prompts = chats.link.client.model_chat_options.prompts()
        self._renaming = ""  # This prompt is being renamed.
        self._taken_back: dict[str, Options | None] = {}  # Undo makes these changes.
        self.choice = DropDown(placeholderText="Saved prompts", minimumContentsLength=22)
        self.choice.elision = Qt.TextElideMode.ElideRight
        self.choice.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.choice.setAccessibleName("Saved prompts")
        self.rename = IconButton("edit", "Rename the saved prompt", lambda: self._ask_name(self.choice.currentText()))
        self.delete = IconButton("delete", "Delete the saved prompt", self._delete)
        self.save_as = button("Save as…", lambda: self._ask_name(""), "link", name="Save this prompt under a name")
        self.name = line_edit("The prompt's name", "A name, such as Translator")
        self.name.setMaxLength(LONGEST_NAME)
        self.name.setMinimumWidth(260)
        self.keep = button("Keep", self._keep, "link", name="Keep the prompt under this name")
        cancel = button("Cancel", self._stop_naming, "link", name="Cancel the naming")
        self._choosing = boxed(row(self.choice, self.rename, self.delete, self.save_as, spacing=4))
        self._naming = boxed(row(self.name, self.keep, cancel, spacing=4))
        self._naming.hide()
        self.note, self.undo = Line(role="small"), button("Undo", self._undo, "link")
        self.undo.hide()
        heading = Label("System prompt", "heading")
        self.setLayout(row(heading, None, self.note, self.undo, self._choosing, self._naming, spacing=6))
        self.setMinimumHeight(34)
        self.choice.textActivated.connect(lambda name: self.chosen.emit(self._prompts[name]))
        self.choice.currentIndexChanged.connect(self.refresh)
        self.name.textChanged.connect(self.refresh)
        current = chats.chat.options.system_prompt
        self._list(
            next((name for name, each in self._prompts.items() if current and each.system_prompt == current), "")
        )

    def refresh(self) -> None:
        for control in (self.choice, self.rename, self.delete):
            control.setVisible(bool(self._prompts))
        for control in (self.rename, self.delete):
            control.setEnabled(self.choice.currentIndex() >= 0)
        self.save_as.setEnabled(bool(self._typed()))
        name = one_line(self.name.text())
        self.keep.setText("Replace" if name in self._prompts and name != self._renaming else "Keep")
        self.keep.setEnabled(bool(name))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """While a name is typed, Enter and Escape are for the name, and leave the dialog open."""
        if self._naming.isVisible() and event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self.keep.click()
        elif self._naming.isVisible() and event.key() == Qt.Key.Key_Escape:
            self._stop_naming()
        else:
            super().keyPressEvent(event)

    def _ask_name(self, renaming: str) -> None:
        self._renaming = renaming
        self._say("")
        self._naming.show()
        self.name.setText(self.choice.currentText())
        self.name.selectAll()
        self.name.setFocus()
        self._choosing.hide()
        self.refresh()

    def _stop_naming(self) -> None:
        self._choosing.show()
        (self.choice if self._prompts else self.save_as).setFocus()
        self._naming.hide()

    def _keep(self) -> None:
        name, old = one_line(self.name.text()), self._renaming
        note = "Replaced" if name in self._prompts and name != old else ""
        self._change({old: None, name: self._prompts[old]} if old else {name: Options(self._typed())}, name, note)
        self._stop_naming()

    def _delete(self) -> None:
        self._change({self.choice.currentText(): None}, "", "Deleted")
        self.undo.setFocus()

    def _undo(self) -> None:
        self._change(self._taken_back, next(name for name, each in self._taken_back.items() if each), "")
        self.choice.setFocus()

    def _change(self, changes: dict[str, Options | None], shown: str, note: str) -> None:
        self._models.change_prompts(changes)
        self._taken_back = {name: self._prompts.get(name) for name in changes}
        self._prompts = {name: each for name, each in {**self._prompts, **changes}.items() if each}
        self._say(note)
        self._list(shown)

    def _say(self, note: str) -> None:
        self.note.setText(note)
        self.undo.setVisible(bool(note))

    def _list(self, shown: str) -> None:
        self.choice.clear()
        self.choice.addItems(names := sorted(self._prompts, key=str.casefold))
        self.choice.setCurrentIndex(names.index(shown) if shown in names else -1)
        self.refresh()
