"""Lets the user gather a comparison's prompts: typed, from a file, or from past chats."""

from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QKeyEvent, QKeySequence, QShortcut
from PySide6.QtWidgets import QAbstractItemView, QDialog, QFileDialog, QListWidget, QPlainTextEdit, QWidget

from elbowroom.app.batch.prompt_file import PromptFile
from elbowroom.app.batch.prompts import Prompt
from elbowroom.app.client import Client
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.text import one_line
from elbowroom.app.common.units import count_text
from elbowroom.app.comparing.prompts import (
    file_notes,
    prompts_in_chats,
    prompts_in_file,
    require_few,
    summary_of,
    typed_prompt,
)
from elbowroom.widgets.common.controls import Banner, Card, button
from elbowroom.widgets.common.layouts import column, row
from elbowroom.widgets.common.text import Label
from elbowroom.widgets.common.worker import Worker

_MOST_ROWS = 5


def _prompt_list(name: str, mode: QAbstractItemView.SelectionMode) -> QListWidget:
    made = QListWidget()
    made.setAccessibleName(name)
    made.setProperty("role", "prompts")
    made.setSelectionMode(mode)
    made.setUniformItemSizes(True)
    made.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
    return made


class _PromptBox(QPlainTextEdit):
    entered = Signal()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        is_enter = event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter)
        if is_enter and not event.modifiers() & Qt.KeyboardModifier.ShiftModifier:
            self.entered.emit()
        else:
            super().keyPressEvent(event)


class PastChatsDialog(QDialog):
    def __init__(self, parent: QWidget, prompts: Sequence[Prompt], take: Callable[[list[Prompt]], object]) -> None:
        super().__init__(parent)
        self.setWindowTitle("Elbowroom")
        self.resize(560, 440)
        self.list = _prompt_list("Past chats", QAbstractItemView.SelectionMode.MultiSelection)
        self.list.addItems([summary_of(each) for each in prompts])
        self.add = button("Add", self.accept, "primary")
        about = "Tick the ones to use. Each is a chat's first question, with its documents and its system prompt."
        buttons = row(button("Select all", self.list.selectAll, "link"), None, button("Cancel", self.reject), self.add)
        heading = (Label("Prompts from past chats", "brand"), Label(about, "muted", wrap=True))
        self.setLayout(column(*heading, (self.list, 1), buttons, margins=(24, 20, 24, 20)))
        self.add.setDefault(True)
        self.list.itemSelectionChanged.connect(self._tick)
        self._tick()
        self.accepted.connect(lambda: take([prompts[at] for at in _selected(self.list)]))
        self.finished.connect(self.deleteLater)
        self.open()

    def _tick(self) -> None:
        """Let the ticks follow the selection, so that a click anywhere on a row counts."""
        for item in map(self.list.item, range(self.list.count())):
            item.setFlags(item.flags() & ~Qt.ItemFlag.ItemIsUserCheckable)
            item.setCheckState(Qt.CheckState.Checked if item.isSelected() else Qt.CheckState.Unchecked)
        self.add.setEnabled(bool(self.list.selectedItems()))


def _selected(listed: QListWidget) -> list[int]:
    return sorted(each.row() for each in listed.selectedIndexes())


class PromptsCard(Card):
    changed = Signal()

    def __init__(self, client: Client) -> None:
        self._client = client
        self._added: list[Prompt] = []
        self.dialog: PastChatsDialog | None = None
        self.title, self.notes = Label("Prompts", "heading"), Banner()
        self.list = _prompt_list("Prompts", QAbstractItemView.SelectionMode.ExtendedSelection)
        self.box = _PromptBox(placeholderText="Type a prompt and press Enter. Shift+Enter starts a new line.")
        self.box.setAccessibleName("A new prompt")
        self.box.setTabChangesFocus(True)
        self.box.setFixedHeight(58)
        self.remove = button("Remove", self._remove, "link", name="Remove the selected prompts")
        self.from_chats = button("From past chats…", lambda: self.worker.run(self._read_chats), "link")
        sources = (self.remove, button("From a file…", self._browse, "link"), self.from_chats)
        super().__init__(row(self.title, None, *sources, spacing=4), self.list, self.box, self.notes, spacing=6)
        self.worker = Worker(self, self._on_read, self.notes.report)
        self.box.entered.connect(self._add_typed)
        self.box.textChanged.connect(self.changed)
        self.list.itemSelectionChanged.connect(lambda: self.remove.setVisible(bool(self.list.selectedItems())))
        delete = QShortcut(QKeySequence.StandardKey.Delete, self.list, self._remove)
        delete.setContext(Qt.ShortcutContext.WidgetShortcut)  # PySide ignores a context that is given with the slot.
        self._show()

    @property
    def prompts(self) -> list[Prompt]:
        """Return the prompts, with the one that is typed and not yet entered."""
        typed = self.box.toPlainText().strip()
        return [*self._added, *([typed_prompt(typed)] if typed else [])]

    def open_file(self, path: Path) -> None:
        self.worker.run(lambda job: prompts_in_file(path))

    def add(self, prompts: Sequence[Prompt], note: str = "") -> bool:
        try:
            require_few(added := [*self._added, *prompts])
        except Problem as problem:
            self.notes.report(problem)
            return False
        self._added = added
        self.notes.say(note)
        self._show()
        self.list.scrollToBottom()
        return True

    def _add_typed(self) -> None:
        if self.add(self.prompts[len(self._added) :]):
            self.box.clear()

    def _browse(self) -> None:
        kinds = "Prompts (*.txt *.csv *.tsv *.json *.jsonl *.ndjson *.md);;All files (*)"
        if name := QFileDialog.getOpenFileName(self, "Choose a file of prompts", "", kinds)[0]:
            self.open_file(Path(name))

    def _read_chats(self, job: Job) -> list[Prompt]:
        with closing(self._client.open_chats(lambda problem: None)) as chats:
            return prompts_in_chats(chats, job)

    def _on_read(self, prompts: list[Prompt]) -> None:
        if isinstance(prompts, PromptFile):
            self.add([each for each in prompts if each.request], one_line(file_notes(prompts), 600))
        elif prompts:
            self.dialog = PastChatsDialog(self.window(), prompts, self.add)
        else:
            self.notes.say("There are no past chats yet. Type some prompts, or take them from a file.", "info")

    def _remove(self) -> None:
        gone = set(_selected(self.list))
        self._added = [each for at, each in enumerate(self._added) if at not in gone]
        self._show()
        self.box.setFocus()

    def _show(self) -> None:
        count = len(self._added)
        self.title.setText(count_text(count, "prompt") if count else "Prompts")
        self.list.clear()
        self.list.addItems([f"{number}.  {summary_of(each)}" for number, each in enumerate(self._added, 1)])
        self.list.setFixedHeight(min(count, _MOST_ROWS) * max(self.list.sizeHintForRow(0), 0) + 2)
        self.list.setVisible(bool(count))
        self.remove.hide()
        self.changed.emit()
