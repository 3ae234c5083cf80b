"""Shows the page of popular new models."""

from functools import partial

from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import QButtonGroup, QWidget

from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.picks.from_hub import SearchResult
from elbowroom.app.planning.picks.new_models import NewModels, new_models, replan_new_models
from elbowroom.widgets.common.controls import Banner, ProgressView, button
from elbowroom.widgets.common.folds import Fold
from elbowroom.widgets.common.layouts import column
from elbowroom.widgets.common.text import Label
from elbowroom.widgets.common.worker import Worker
from elbowroom.widgets.setup.model_rows import ModelList
from elbowroom.widgets.setup.state import WizardState

_UNRATED = "Popular and recent, and not in the catalog. Elbowroom has no scores for them."
_NONE = "None of the new models that are popular runs well here."
_THE_REST_WORKS = "The recommended models, the catalog and your own files are listed without it."


class NewModelsPage(QWidget):
    """Asks Hugging Face once, when the page first shows. Leaving the page stops the asking."""

    def __init__(self, state: WizardState, group: QButtonGroup) -> None:
        super().__init__()
        self._state = state
        self._found: NewModels | None = None
        self._planned_for: Situation | None = None
        self.models, self._progress = ModelList(group, keeps_quant=True), ProgressView()
        self.retry = button("Try again", self._ask)
        self.problem, self.reasons = Banner(self.retry), Label(role="small", wrap=True)
        self.left_out = Fold("Left out", column(self.reasons))
        self.left_out.hide()
        self.setLayout(column(self.problem, self.models, self._progress, self.left_out))
        self.worker = Worker(self, self._on_found, self.problem.report, self._progress.set)
        self.worker.shared.connect(self._show)
        state.situation_changed.connect(self._refresh)

    def showEvent(self, event: QShowEvent) -> None:
        self._refresh()

    def hideEvent(self, event: QHideEvent) -> None:
        if self.worker.busy:
            self.worker.cancel()
            self._planned_for = None

    def _refresh(self) -> None:
        situation, found = self._state.situation, self._found
        if not self.isVisible() or self.worker.busy or not situation or situation == self._planned_for:
            return
        if found:
            self._planned_for = situation
            self.worker.run(lambda job: replan_new_models(found, situation))
        else:
            self._ask()

    def _ask(self) -> None:
        if situation := self._state.situation:
            self._found, self._planned_for = None, situation
            worker, home = self.worker, self._state.client.home
            self.problem.hide()
            worker.run(lambda job: new_models(situation, home, job, partial(worker.share, job)))

    def _on_found(self, found: NewModels) -> None:
        self._found = found
        self._show(found)
        self._refresh()  # the free memory may have changed meanwhile

    def _show(self, found: NewModels) -> None:
        results = [SearchResult(each.source.listing.repo, each.entry.about, each.entry) for each in found.models]
        self.models.set(results, _UNRATED if results else "" if found.problem or self.worker.busy else _NONE)
        self.left_out.setVisible(bool(found.left_out))
        self.left_out.toggle.setText(f"Left out ({len(found.left_out)})")
        self.reasons.setText("\n".join(f"{each.reference}: {each.why}" for each in found.left_out))
        self.problem.say(f"{found.problem.what}\n{_THE_REST_WORKS}" if found.problem else "")
