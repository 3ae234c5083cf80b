"""Step 3 asks which model to run."""

from collections.abc import Callable, Sequence
from functools import partial

from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import QAbstractButton, QButtonGroup, QFileDialog

from elbowroom.app.common.errors import Missing, Problem
from elbowroom.app.common.jobs import Progress
from elbowroom.app.models.catalog import first_try
from elbowroom.app.models.model import NoGguf
from elbowroom.app.models.reference import is_search
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.picks.also import also_worth_trying
from elbowroom.app.planning.picks.from_hub import (
    AvailablePicks,
    SearchResult,
    available_picks,
    search_hub,
    with_previews,
)
from elbowroom.app.planning.picks.picks import Pick, picks
from elbowroom.app.planning.picks.shortlist import Entry, catalog_entries, quick_try, update_needed
from elbowroom.app.planning.plan import SpeedSource
from elbowroom.widgets.common.controls import Banner, ProgressView, Tabs, button, line_edit
from elbowroom.widgets.common.engine_update import EngineUpdate
from elbowroom.widgets.common.layouts import boxed, column, row
from elbowroom.widgets.common.text import Label
from elbowroom.widgets.common.worker import Worker
from elbowroom.widgets.setup.model_rows import ModelChoice, ModelList, PickCard
from elbowroom.widgets.setup.new_models import NewModelsPage
from elbowroom.widgets.setup.state import WizardState
from elbowroom.widgets.setup.step import Step

_SUBTITLE = "Speeds are predicted {}. Nothing large is downloaded until you start."
_LOCAL_SHOWN = 30
_TRY_SMALL = "Try the small model below, or choose a file that you have."
_PUBLISHED = "Published as GGUF, ready to run"


def _recommended(situation: Situation, gone: frozenset[str]) -> tuple[Sequence[Pick], Sequence[Entry], Entry]:
    chosen = picks(situation, gone)
    return chosen, also_worth_trying(situation, chosen, gone), quick_try(situation)


class ModelStep(Step):
    name = "Model"

    def __init__(self, state: WizardState) -> None:
        super().__init__()
        self._state, self._group = state, QButtonGroup(self)
        self._group.setExclusive(False)  # one model can stand in several lists
        self._chosen = ""  # This is the user's own choice. Without one, the pick for their goal is used.
        self._preferred = ""
        self._gone: frozenset[str] = frozenset()
        self._declined_published = ""
        hint = "Search Hugging Face, or paste an address"
        self.address = line_edit("Search, or another model's address", hint, self.advance)
        self.cards = [PickCard() for _ in range(3)]
        self.quick, self.catalog = ModelList(self._group), ModelList(self._group)
        self.also, self.new = ModelList(self._group, keeps_quant=True), NewModelsPage(state, self._group)
        self.also.hide()
        self.engine_update = EngineUpdate(state.client, state.prepare_engine)
        self.engine_update.button.setProperty("role", "")  # Next stays the one obvious button.
        self.update_note = Banner(self.engine_update.button)
        self.local = ModelList(self._group, "No model was found on this computer. The Models page can add a folder.")
        self.results = ModelList(self._group, "Type a model's name above, and press Enter.")
        self.results.set([])
        self.local.set([], "Looking for models on this computer…")
        for waiting in (self.quick, self.catalog):
            waiting.set([], "Working out how each model would run here…")
        caveat = Label("Figures are approximate until the model's own header is read, in the next step.", "small")
        cards = row(*((card, 1) for card in self.cards), spacing=12)
        rows = column(self.also, self.update_note, self.engine_update, self.quick, spacing=6)
        recommended = boxed(column(cards, rows, caveat))
        self.tabs = Tabs(
            {
                "Recommended": recommended,
                "On this computer": self.local,
                "Catalog": self.catalog,
                "New on Hugging Face": self.new,
                "Search": self.results,
            }
        )
        self._progress, self.problem = ProgressView(), Banner()
        entry = row(
            (self.address, 1), button("Choose file…", self._pick_file), button("Choose folder…", self._pick_folder)
        )
        subtitle = _SUBTITLE.format("for this machine")
        self.arrange("Choose a model", subtitle, entry, self._progress, self.problem, self.tabs)
        for card in self.cards:
            self._group.addButton(card)
            card.hide()
        self._picks_worker = Worker(self, self._show_picks, self._on_list_failure)
        self._local_worker = Worker(self, self._show_local, self._on_list_failure)
        self._catalog_worker = Worker(self, self._show_catalog, self._on_list_failure)
        self._asking_worker = Worker(self, self._replace_gone, self._on_list_failure)
        self.search_worker = Worker(self, self._show_results, self._on_list_failure)
        self.search_worker.shared.connect(self._show_results)
        self.new.listed.connect(self._mark)
        self.address.textChanged.connect(lambda: self._mark())
        self._group.buttonClicked.connect(self._on_pick)
        self.tabs.changed.connect(self._refresh)
        state.situation_changed.connect(self._refresh)
        state.model_worker.progressed.connect(self._on_progress)
        state.model_worker.failed.connect(self._on_failure)
        state.model_opened.connect(self._on_opened)

    def can_advance(self) -> bool:
        return bool(self._reference()) and not self._state.model_worker.busy and not self._asking_worker.busy

    def advance(self) -> None:
        self.problem.hide()
        if is_search(words := self.address.text()):
            self._list(lambda: search_hub(words), "Searching…")
        elif reference := self._reference():
            self._state.open(reference, self._promised_quant(reference))
            self._note_preference(reference)
            self._picks_worker.cancel()  # it would only slow the plan down
            self._on_progress(Progress("Opening the model"))

    def leave(self) -> None:
        self._state.model_worker.cancel()

    def open(self, reference: str) -> None:
        self.address.setText(reference)
        self.advance()

    def showEvent(self, event: QShowEvent) -> None:
        self._refresh()

    def hideEvent(self, event: QHideEvent) -> None:
        for worker in (self._picks_worker, self._local_worker, self._catalog_worker):
            worker.cancel()

    def _note_preference(self, reference: str) -> None:
        """Take the user's choice among the picks as their preference for speed or quality."""
        picked = (card.preference for card in self.cards if card.isVisible() and card.reference == reference)
        if self._chosen and (preference := next(picked, None)) and preference is not self._state.goal.preference:
            self._state.keep_goal(preference=preference)

    def _reference(self) -> str:
        return self.address.text().strip() or self._chosen or self._preferred

    def _promised_quant(self, reference: str) -> str | None:
        choices = (each for each in self._group.buttons() if isinstance(each, ModelChoice))
        return next((each.quant for each in choices if each.reference == reference and each.quant), None)

    def _refresh(self) -> None:
        if not self.isVisible() or self._state.model_worker.busy or not (situation := self._state.situation):
            return
        gone, client = self._gone, self._state.client
        self._picks_worker.follow(lambda job: _recommended(situation, gone))
        if self.tabs.current is self.local:
            self._local_worker.follow(lambda job: client.library.local_entries(situation, job))
        elif self.tabs.current is self.catalog:
            self._catalog_worker.follow(lambda job: catalog_entries(situation))

    def _show_picks(self, found: tuple[Sequence[Pick], Sequence[Entry], Entry]) -> None:
        chosen, also, quick = found
        source = SpeedSource.of_all([pick.entry.plan for pick in chosen] or [quick.plan])
        self.subtitle.setText(_SUBTITLE.format(f"from {source.words}"))
        for index, card in enumerate(self.cards):
            card.setVisible(index < len(chosen))
            if index < len(chosen):
                card.set(chosen[index], is_alone=len(chosen) == 1)
        self.also.set(also, "Also worth a try")
        self.also.setVisible(bool(also))
        self.update_note.say(needed := update_needed([*(pick.entry for pick in chosen), *also]), "info")
        self.engine_update.button.setVisible(bool(needed))
        self.quick.set([quick], "" if chosen else "No model in the catalog runs usefully in the memory that is free.")
        self._preferred = next((pick.entry for pick in chosen if pick.preferred), quick).plan.model.reference
        self._mark()

    def _show_local(self, entries: list[Entry]) -> None:
        more = len(entries) > _LOCAL_SHOWN
        self.local.set(entries[:_LOCAL_SHOWN], f"The Models page lists all {len(entries)}." if more else "")
        self._mark()

    def _show_catalog(self, entries: list[Entry]) -> None:
        self.catalog.set(entries)
        self._mark()

    def _list(self, find: Callable[[], Sequence[SearchResult]], note: str) -> None:
        self.tabs.show_page(self.results)
        self.results.set([], note)
        worker, situation, home = self.search_worker, self._state.situation, self._state.client.home
        worker.run(
            lambda job: with_previews(find(), situation, home, job, partial(worker.share, job)) if situation else find()
        )

    def _show_results(self, results: Sequence[SearchResult]) -> None:
        self.results.set(results, "" if results else "Nothing was found. Try fewer words.")
        self._mark()

    def _on_list_failure(self, problem: Problem) -> None:
        self.results.set([])
        self.problem.report(problem)

    def _mark(self) -> None:
        wanted = "" if self.address.text() else self._reference()
        for each in self._group.buttons():
            each.setChecked(isinstance(each, ModelChoice) and bool(wanted) and each.reference == wanted)
        self.next_text = "Search" if is_search(self.address.text()) else "Next"
        self.changed.emit()

    def _on_pick(self, picked: QAbstractButton) -> None:
        assert isinstance(picked, ModelChoice)
        self._chosen = picked.reference
        self._state.model_worker.cancel()
        self.problem.hide()
        self.address.clear()
        self._mark()

    def _on_opened(self) -> None:
        model = self._state.model
        if not model or not model.quantizations or model.reference == self._declined_published:
            self.done.emit()
            return
        self._declined_published = model.reference  # The user is asked only once for each model.
        self.problem.say(
            f"{model.name} has no GGUF files, and others have published some, which spares converting it.", "info"
        )
        self._offer(
            model.quantizations, [SearchResult(model.reference, "The original: download it, and convert it here")]
        )

    def _on_failure(self, problem: Problem) -> None:
        reference = self._reference()
        self.problem.report(problem)
        if isinstance(problem, NoGguf):
            self._offer(problem.quantizations, [])
        elif isinstance(problem, Missing) and any(card.reference == reference for card in self.cards):
            self._gone |= {reference}
            # All picks are checked, or each click would only find the next one missing too.
            if situation := self._state.situation:
                self._asking_worker.run(lambda job: (problem, available_picks(situation, job)))
                self.changed.emit()

    def _replace_gone(self, found: tuple[Problem, AvailablePicks]) -> None:
        problem, available = found
        if available.none_served:
            self._gone, self._chosen = frozenset(), first_try().reference
            self.problem.say(f"{problem.what} The other picks cannot be had from there either.\n{_TRY_SMALL}")
        else:
            self._gone, self._chosen = self._gone | set(available.gone), ""
            self.problem.say(f"{problem.what}\nThe next best model is offered in its place.")
        self._mark()
        self._refresh()

    def _offer(self, published: Sequence[str], last: Sequence[SearchResult]) -> None:
        self._chosen = published[0]
        self.address.clear()
        self._list(lambda: [*(SearchResult(repo, _PUBLISHED) for repo in published[:5]), *last], "Looking them up…")

    def _on_progress(self, progress: Progress | None) -> None:
        self._progress.set(progress)
        if progress is None:
            self._refresh()
        self.changed.emit()

    def _pick_file(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Choose a model", "", "GGUF models (*.gguf);;All files (*)")[0]:
            self.open(path)

    def _pick_folder(self) -> None:
        if path := QFileDialog.getExistingDirectory(self, "Choose a folder of quants, or a safetensors model"):
            self.open(path)
