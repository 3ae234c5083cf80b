"""Lists every other way to a model: the user's own files, the catalog, Hugging Face, and a file that they choose."""

from collections.abc import Callable, Sequence
from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import QButtonGroup, QFileDialog, QWidget

from elbowroom.app.common.errors import Problem
from elbowroom.app.models.reference import is_search
from elbowroom.app.planning.picks.from_hub import SearchResult, search_hub, with_previews
from elbowroom.app.planning.picks.shortlist import Entry, catalog_entries
from elbowroom.widgets.common.controls import Tabs, button, line_edit
from elbowroom.widgets.common.layouts import column, row
from elbowroom.widgets.common.worker import Worker
from elbowroom.widgets.setup.model_rows import ModelList
from elbowroom.widgets.setup.new_models import NewModelsPage
from elbowroom.widgets.setup.state import WizardState

_LOCAL_SHOWN, _LEAST_HEIGHT = 30, 480
_PUBLISHED = "Published as GGUF, ready to run"


class MoreModels(QWidget):
    given = Signal(str)  # the path or address that the user has typed or chosen
    failed = Signal(object)  # a Problem, or None when a new search begins

    def __init__(self, state: WizardState, group: QButtonGroup) -> None:
        super().__init__()
        self._state = state
        self._local: Sequence[Entry] | None = None
        hint = "Search Hugging Face, or paste an address"
        self.address = line_edit("Search, or another model's address", hint, self.submit)
        self.also, self.catalog = ModelList(group, keeps_quant=True), ModelList(group)
        self.local = ModelList(group, "No model was found on this computer. The Models page can add a folder.")
        self.new = NewModelsPage(state, group)
        self.results = ModelList(group, "Type a model's name above, and press Enter.")
        self.results.set([])
        self.local.set([], "Looking for models on this computer…")
        for waiting in (self.also, self.catalog):
            waiting.set([], "Working out how each model would run here…")
        self.tabs = Tabs(
            {
                "Worth a try": self.also,
                "On this computer": self.local,
                "Catalog": self.catalog,
                "New on Hugging Face": self.new,
                "Search": self.results,
            }
        )
        choose = (button("Choose file…", self._pick_file), button("Choose folder…", self._pick_folder))
        strut = QWidget()  # A list that is still short must not make the page jump.
        strut.setFixedSize(0, _LEAST_HEIGHT)
        self.setLayout(row(column(row((self.address, 1), *choose), self.tabs, None), strut, spacing=0))
        self._catalog_worker = Worker(self, self.catalog.set, self.failed.emit)
        self.search_worker = Worker(self, self._show_results, self._on_failure)
        self.search_worker.shared.connect(self._show_results)
        self.tabs.changed.connect(self._refresh)
        state.situation_changed.connect(self._refresh)

    def submit(self) -> None:
        if is_search(words := self.address.text()):
            self.failed.emit(None)
            self._list(lambda: search_hub(words), "Searching…")
        elif words.strip():
            self.given.emit(words.strip())

    def set_local(self, entries: Sequence[Entry]) -> None:
        self._local = entries
        self._show_local()

    def offer(self, published: Sequence[str], last: Sequence[SearchResult] = ()) -> None:
        """List the repositories in which others have published a model as GGUF."""
        self.address.clear()
        self._list(lambda: [*(SearchResult(repo, _PUBLISHED) for repo in published[:5]), *last], "Looking them up…")

    def showEvent(self, event: QShowEvent) -> None:
        self._refresh()

    def hideEvent(self, event: QHideEvent) -> None:
        self._catalog_worker.cancel()

    def _refresh(self) -> None:
        self._show_local()
        if self.catalog.isVisible() and (situation := self._state.situation):
            self._catalog_worker.follow(lambda job: catalog_entries(situation))

    def _show_local(self) -> None:
        if (entries := self._local) is not None and self.local.isVisible():
            more = len(entries) > _LOCAL_SHOWN
            self.local.set(entries[:_LOCAL_SHOWN], f"The Models page lists all {len(entries)}." if more else "")

    def _list(self, find: Callable[[], Sequence[SearchResult]], note: str) -> None:
        self.tabs.show_page(self.results)
        self.results.set([], note)
        worker, situation, home = self.search_worker, self._state.situation, self._state.client.home
        worker.run(
            lambda job: with_previews(find(), situation, home, job, partial(worker.share, job)) if situation else find()
        )

    def _show_results(self, results: Sequence[SearchResult]) -> None:
        self.results.set(results, "" if results else "Nothing was found. Try fewer words.")

    def _on_failure(self, problem: Problem) -> None:
        self.results.set([])
        self.failed.emit(problem)

    def _pick_file(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Choose a model", "", "GGUF models (*.gguf);;All files (*)")[0]:
            self.given.emit(path)

    def _pick_folder(self) -> None:
        if path := QFileDialog.getExistingDirectory(self, "Choose a folder of quants, or a safetensors model"):
            self.given.emit(path)
