"""Shows the first screen: the card, the verdict on the user's own models, and the picks."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from PySide6.QtCore import QTimer, Signal
from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import QAbstractButton, QButtonGroup, QFrame, QPushButton, QWidget

from elbowroom.app.common.errors import Missing, Problem
from elbowroom.app.common.jobs import Job, Progress
from elbowroom.app.models.model import NoGguf
from elbowroom.app.planning.inputs.goal import Goal, Purpose
from elbowroom.app.planning.picks.from_hub import AvailablePicks, SearchResult, available_picks
from elbowroom.app.planning.picks.overview import Offers, Overview, offers_for, overview_of, with_own_copies
from elbowroom.app.planning.picks.shortlist import Entry, update_needed
from elbowroom.app.planning.plan import SpeedSource
from elbowroom.widgets.common.controls import Banner, ProgressView, button
from elbowroom.widgets.common.engine_update import EngineUpdate
from elbowroom.widgets.common.folds import Fold
from elbowroom.widgets.common.layouts import PAGE_MARGIN, column, row, scrolling
from elbowroom.widgets.common.text import Label, Line, Placeholder, explain, restyle
from elbowroom.widgets.common.worker import Worker
from elbowroom.widgets.setup.engine_offer import EngineOffer
from elbowroom.widgets.setup.machine_view import MachineDetails, MemoryStrip
from elbowroom.widgets.setup.model_rows import ModelChoice, OfferRow, PickCard
from elbowroom.widgets.setup.more_models import MoreModels
from elbowroom.widgets.setup.state import WizardState

_GOALS = {
    Purpose.CHAT: ("Chat", "Short questions and everyday answers. Writing speed matters most."),
    Purpose.CODING: ("Coding", "Files of code go in, so it needs a longer context and quick reading."),
    Purpose.DOCUMENTS: ("Documents", "Reports and books to sum up. Reading speed matters most."),
    Purpose.AGENT: ("Agent", "For Claude Code, Codex and the like: a very long context, and tools."),
}
_SIGNS = {"good": "✓", "info": "★"}


class GoalSelector(QFrame):
    def __init__(self, state: WizardState) -> None:
        super().__init__()
        self.setProperty("role", "segments")
        self._state, group = state, QButtonGroup(self)
        self.choices: dict[Purpose, QPushButton] = {}
        for purpose, (title, about) in _GOALS.items():
            choice = self.choices[purpose] = button(title, role="segment", name=f"Use it for: {title}")
            choice.setCheckable(True)
            choice.toggled.connect(partial(self._on_toggle, purpose))
            explain(choice, about)
            group.addButton(choice)
        self.setLayout(row(*self.choices.values(), spacing=2, margins=(3, 3, 3, 3)))

    def showEvent(self, event: QShowEvent) -> None:
        self.choices[self._state.goal.purpose].setChecked(True)

    def _on_toggle(self, purpose: Purpose, checked: bool) -> None:
        if checked and purpose is not self._state.goal.purpose:
            self._state.keep_goal(purpose=purpose)


class OverviewCard(QFrame):
    def __init__(self) -> None:
        super().__init__()
        self.setProperty("role", "card")
        self._sign = Placeholder(role="sign")
        self._sign.setFixedSize(40, 40)
        self.overview: Overview | None = None
        self.headline, self.detail = Label("Looking at this computer…", "answer", True), Label(role="lead", wrap=True)
        self.go = button("Continue", role="primary")
        self.go.setProperty("large", True)
        parts = (self.headline, self.detail, row(self.go, None, margins=(0, 8, 0, 0)))
        self.setLayout(
            row(column(self._sign, None), (column(*parts, spacing=6), 1), spacing=16, margins=(20, 18, 22, 20))
        )
        self.headline.setMinimumHeight(34)
        self.setMinimumHeight(112)  # The picks below do not jump when the answer arrives.
        self.detail.hide()
        self.go.hide()

    def set(self, overview: Overview) -> None:
        self.overview = overview
        restyle(self._sign, "tone", overview.tone)
        self._sign.setText(_SIGNS.get(overview.tone, "!"))
        self.headline.setText(overview.headline)
        self.detail.setText(overview.detail)
        self.detail.setVisible(bool(overview.detail))
        self.go.setText(overview.button)
        self.go.setAccessibleDescription(overview.summary)
        self.go.show()
        self.setMinimumHeight(0)


class ChooseStep(QWidget):
    opened = Signal(bool)  # A model is open. This tells whether it should start without showing its plan.

    def __init__(self, state: WizardState) -> None:
        super().__init__()
        self._state, self._group = state, QButtonGroup(self)
        self._group.setExclusive(False)
        self._opening, self._starts_at_once = "", False
        self._gone: frozenset[str] = frozenset()
        self._none_served, self._declined_published = False, ""
        self.goal, self.memory, self.verdict = GoalSelector(state), MemoryStrip(state), OverviewCard()
        self.engine_offer, self.machine = EngineOffer(state), MachineDetails(state)
        self.cards, self.also = [PickCard() for _ in range(3)], OfferRow()
        self.engine_update = EngineUpdate(state.client, state.prepare_engine)
        self.engine_update.button.setProperty("role", "")  # The verdict keeps the one obvious button.
        self.engine_update.button.setText("Update llama.cpp first")
        self.source = Label("Speeds are predicted", "small")
        self.more = MoreModels(state, self._group)
        self.more_fold = Fold("More models", column(self.more))
        self.machine_fold = Fold("This computer", column(self.machine))
        self.progress, self.problem = ProgressView(), Banner()
        cards = row(*((card, 1) for card in self.cards), spacing=10)
        offers = column(
            cards, row((self.also, 1), self.engine_update.button), self.engine_update, row(None, self.source), spacing=8
        )
        heading = row((Line("Choose a model", "title"), 1), self.goal)
        folds = column(self.more_fold, self.machine_fold, spacing=2)
        parts = (heading, self.memory, self.engine_offer, self.verdict, column(offers, folds, spacing=0), None)
        self.area = scrolling(column(*parts, spacing=16, margins=(PAGE_MARGIN, 20, PAGE_MARGIN, 8)))
        # These stay in sight, however far the page is scrolled.
        news = column(
            *self.machine.engine_status, self.progress, self.problem, margins=(PAGE_MARGIN, 0, PAGE_MARGIN, 12)
        )
        self.setLayout(column((self.area, 1), news, spacing=4))
        self.source.hide()
        for choice in (*self.cards, self.also):
            self._group.addButton(choice)
            choice.hide()
        self.worker = Worker(self, lambda found: self._show(*found), self.problem.report)
        self.worker.shared.connect(self._show_first_offers)
        self._asking_worker = Worker(self, self._replace_gone, self.problem.report)
        self._group.buttonClicked.connect(self._on_pick)
        self.verdict.go.clicked.connect(self._follow_advice)
        self.more.given.connect(self.open)
        self.more.failed.connect(self.problem.report)
        self.more_fold.toggle.clicked.connect(self._scroll_to_more)
        state.situation_changed.connect(self._refresh)
        state.model_worker.progressed.connect(self._on_progress)
        state.model_worker.failed.connect(self._on_failure)
        state.model_opened.connect(self._on_opened)

    def open(self, reference: str, quant: str | None = None, goal: Goal | None = None, at_once: bool = False) -> None:
        self.problem.hide()
        self.worker.cancel()  # It would only slow the plan down.
        self._state.open(reference, quant, goal)
        self._opening, self._starts_at_once = reference, at_once
        self.progress.set(Progress("Opening the model"))

    def showEvent(self, event: QShowEvent) -> None:
        self._refresh()
        if not event.spontaneous():
            (self if self.verdict.go.isHidden() else self.verdict.go).setFocus()

    def hideEvent(self, event: QHideEvent) -> None:
        if not event.spontaneous():
            self.worker.cancel()
            self._opening = ""

    def _refresh(self) -> None:
        if not self.isVisible() or self._state.model_worker.busy or not (situation := self._state.situation):
            return
        gone, none_served, library = self._gone, self._none_served, self._state.client.library

        def look(job: Job) -> tuple[Offers, Sequence[Entry], Overview]:
            self.worker.share(job, offers := offers_for(situation, gone))
            offers = with_own_copies(offers, local := library.local_entries(situation, job))
            return offers, local, overview_of(replace(offers, picks=()) if none_served else offers, local)

        self.worker.follow(look)

    def _show_first_offers(self, offers: Offers) -> None:
        """Show the picks while a large library is still being read."""
        if not self.verdict.overview:
            self._show_offers(offers)

    def _show(self, offers: Offers, local: Sequence[Entry], overview: Overview) -> None:
        self._show_offers(offers)
        self.more.set_local(local)
        self.verdict.set(overview)
        if self.window().focusWidget() is self:  # `hasFocus` is false while another window is in front.
            self.verdict.go.setFocus()

    def _show_offers(self, offers: Offers) -> None:
        chosen, first = offers.picks, offers.also[:1]
        for index, card in enumerate(self.cards):
            card.setVisible(index < len(chosen))
            if index < len(chosen):
                card.set(pick := chosen[index], len(chosen) == 1, pick.preferred and pick.entry.plan.fits)
        self.also.setVisible(bool(first))
        for entry in first:
            self.also.set(entry)
        self.more.also.set([*offers.also, offers.quick])
        explain(self.engine_update.button, needed := update_needed([*(pick.entry for pick in chosen), *first]))
        self.engine_update.button.setVisible(bool(needed))
        source = SpeedSource.of_all([pick.entry.plan for pick in chosen] or [offers.quick.plan])
        explain(self.source, f"They are writing speeds, predicted from {source.words}.")
        self.source.setVisible(bool(chosen))

    def _follow_advice(self) -> None:
        if overview := self.verdict.overview:
            self.open(overview.entry.plan.model.reference, overview.entry.quant, at_once=overview.is_here)

    def _on_pick(self, picked: QAbstractButton) -> None:
        assert isinstance(picked, ModelChoice)
        self.open(picked.reference, picked.quant)
        # The user's choice among the picks is their preference for speed or quality.
        if isinstance(picked, PickCard) and picked.preference and not picked.isChecked():
            self._state.keep_goal(preference=picked.preference)

    def _on_opened(self) -> None:
        model = self._state.model
        if not self._opening or not model:
            return
        self.progress.set(None)
        if not model.quantizations or model.reference == self._declined_published:
            self.opened.emit(self._starts_at_once)
            return
        self._declined_published = model.reference  # The user is asked only once for each model.
        self.problem.say(
            f"{model.name} has no GGUF files, and others have published some, which spares converting it.", "info"
        )
        self._offer(
            model.quantizations, SearchResult(model.reference, "The original: download it, and convert it here")
        )

    def _on_failure(self, problem: Problem) -> None:
        if not (reference := self._opening):
            return
        self.problem.report(problem)
        if isinstance(problem, NoGguf):
            self._offer(problem.quantizations)
        elif isinstance(problem, Missing) and any(card.reference == reference for card in self.cards):
            self._gone |= {reference}
            # All picks are checked, or each click would only find the next one missing too.
            if situation := self._state.situation:
                self._asking_worker.run(lambda job: (problem, available_picks(situation, job)))

    def _replace_gone(self, found: tuple[Problem, AvailablePicks]) -> None:
        problem, available = found
        self._none_served = available.none_served
        if available.none_served:
            self._gone = frozenset()
            self.problem.say(f"{problem.what} The other picks cannot be had from there either.")
        else:
            self._gone |= set(available.gone)
            self.problem.say(f"{problem.what}\nThe next best model is offered in its place.")
        self._refresh()

    def _offer(self, published: Sequence[str], *last: SearchResult) -> None:
        self.more_fold.toggle.setChecked(True)
        self.more.offer(published, last)
        self._scroll_to_more()

    def _scroll_to_more(self) -> None:
        # The delay lets the opened fold be laid out first.
        QTimer.singleShot(50, self, lambda: self.area.verticalScrollBar().setValue(self.more_fold.y() - 8))

    def _on_progress(self, progress: Progress | None) -> None:
        self.progress.set(progress)
        if progress is None:
            self._refresh()
