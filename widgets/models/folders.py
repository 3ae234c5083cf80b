"""Edits the list of model folders that the user added."""

from functools import partial
from pathlib import Path

from PySide6.QtWidgets import QDialog, QFileDialog, QPushButton, QWidget

from elbowroom.widgets.common.controls import Banner, button
from elbowroom.widgets.common.layouts import boxed, column, refill, row
from elbowroom.widgets.common.text import Label, Line
from elbowroom.widgets.models.state import LibraryState

PLACES = "the Hugging Face cache and the folders of llama.cpp, LM Studio, Ollama, Jan and GPT4All"
_MOST_NOTES = 12


class FoldersDialog(QDialog):
    def __init__(self, library: LibraryState, parent: QWidget) -> None:
        super().__init__(parent)
        self._library, self._rows, self.problem = library, column(spacing=4), Banner()
        self._notes = Banner()
        self.removers: dict[str, QPushButton] = {}
        self.setWindowTitle("Model folders")
        self.setMinimumWidth(560)
        about = Label(
            f"Elbowroom looks in {PLACES}, in your download folders, and in those that you add. Nothing is copied.",
            "muted",
            True,
        )
        add, done = button("Add a folder…", self.browse), button("Done", self.accept, "primary")
        done.setDefault(True)
        heading, buttons = Label("Model folders", "heading"), row(add, None, done)
        self.setLayout(
            column(heading, about, self._rows, self._notes, self.problem, None, buttons, margins=(22, 18, 22, 18))
        )
        library.change_worker.finished.connect(self._list)
        library.changed.connect(lambda: self._notes.say("\n".join(library.notes[:_MOST_NOTES])))
        library.change_worker.failed.connect(self.problem.report)

    def open(self) -> None:
        self._list()
        super().open()

    def browse(self) -> None:
        parent = self if self.isVisible() else self.parentWidget()
        if folder := QFileDialog.getExistingDirectory(parent, "Add a folder"):
            self._library.add_folder(Path(folder))

    def _list(self) -> None:
        self.problem.hide()
        self.removers = {}
        saved = self._library.client.settings.load()
        refill(self._rows, map(self._row, (*saved.model_folders, *saved.earlier_download_folders)))

    def _row(self, folder: str) -> QWidget:
        remove = partial(self._library.remove_folder, Path(folder))
        self.removers[folder] = button("Remove", remove, "link", name=f"Stop looking in {folder}")
        return boxed(row((Line(folder), 1), self.removers[folder]))
