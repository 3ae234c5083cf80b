"""Lets the user choose the models and quants to compare."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QMenu, QWidget

from elbowroom.app.client import Client
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.text import one_line
from elbowroom.app.comparing.comparison import MOST_MODELS
from elbowroom.app.comparing.proposal import first_unused, outlook, published_quants, quants_of
from elbowroom.app.models.catalog import catalog
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.picks.picks import Pick, picks
from elbowroom.app.planning.plan import Plan
from elbowroom.widgets.common.controls import Card, button, drop_down, line_edit
from elbowroom.widgets.common.layouts import boxed, column, discard, row, tab_through
from elbowroom.widgets.common.text import Label, Line
from elbowroom.widgets.common.worker import Worker
from elbowroom.widgets.models.state import LibraryState

_MOST_IN_MENU = 12  # Any more of this computer's models go into a menu of their own.
_ABOUT = "They answer the same prompts, and you pick the best without seeing their names."


def _situation(client: Client, job: Job) -> Situation:
    with suppress(Problem):  # A broken engine is reported when the first model is loaded.
        client.engines.find(job)
    return client.next_situation(client.saved_goal(), job)


class EntrantRow(QWidget):
    """Shows one model, with a choice of its quants."""

    changed = Signal()

    def __init__(self, library: LibraryState, reference: str, name: str, others: Callable[[], list[Plan]]) -> None:
        super().__init__()
        self.reference, self._library, self._others = reference, library, others
        self.plan: Plan | None = None
        self._plans: list[Plan] = []
        self.name, self.about = Line(name or reference, "strong"), Line("Looking…", "small")
        self.quant = drop_down(f"Quant of {name or reference}", {}, self._on_quant)
        self.quant.setFixedWidth(136)
        self.quant.hide()
        self.remove = button("Remove", role="quiet", name=f"Remove {name or reference}")
        self.setLayout(row((column(self.name, self.about, spacing=0), 1), self.quant, self.remove))
        self.worker = Worker(self, self._on_quants, self._on_problem)
        self.worker.shared.connect(self._on_quants)
        self.worker.run(partial(self._open, name))

    def _open(self, name: str, job: Job) -> tuple[Plan, list[Plan]]:
        client, local_models = self._library.client, self._library.local_models or []
        best, plans = quants_of(self.reference, name, _situation(client, job), local_models, client.home, job)
        self.worker.share(job, (best, plans))  # A file on disk need not wait for the Hub.
        return best, [*plans, *published_quants(best, plans, client.home, job)]

    def _on_quants(self, found: tuple[Plan, list[Plan]]) -> None:
        best, self._plans = found[0], sorted(found[1], key=lambda each: -each.variant.size)
        self.plan = self.plan or first_unused(best, self._plans, self._others())
        self.name.setText(best.model.name)
        self.quant.clear()
        self.quant.addItems([one_line(each.variant.quant, 40) for each in self._plans])
        self.quant.setEnabled(len(self._plans) > 1)
        self.quant.setCurrentIndex(next((at for at, each in enumerate(self._plans) if each is self.plan), -1))
        self.quant.setVisible(self.plan is not None)
        self._show("Looking for other quants…" if self.worker.busy else "It has no other quant to compare.")

    def _on_quant(self) -> None:
        self.plan = self._plans[self.quant.currentIndex()]
        self._show("")

    def _on_problem(self, problem: Problem) -> None:
        self._show(one_line(str(problem), 600))

    def _show(self, otherwise: str) -> None:
        self.about.setText(outlook(self.plan) if self.plan else otherwise)
        self.changed.emit()


class EntrantsCard(Card):
    changed = Signal()

    def __init__(self, library: LibraryState) -> None:
        self._library = library
        self.rows: list[EntrantRow] = []
        self._picks: list[Pick] = []
        self.add_button = button("Add a model…", role="link")
        self.hint = Label(_ABOUT, "muted", wrap=True)
        self.address = line_edit(
            "A file or a repository", "A GGUF file, or owner/repo on Hugging Face", self._add_typed
        )
        self._typing = boxed(row((self.address, 1), button("Add", self._add_typed, name="Add this model")))
        self._typing.hide()
        self._rows = column(spacing=10)
        heading = row(Label("Models", "heading"), None, self.add_button)
        super().__init__(heading, self._rows, self.hint, self._typing, spacing=6)
        self.menu = QMenu(self)
        self.menu.aboutToShow.connect(self._fill_menu)
        self.add_button.setMenu(self.menu)
        self.picks_worker = Worker(self, self._on_picks)

    @property
    def plans(self) -> list[Plan]:
        return [each.plan for each in self.rows if each.plan]

    def refresh(self) -> None:
        self._library.refresh()
        self.picks_worker.run(lambda job: picks(_situation(self._library.client, job)))

    def add(self, reference: str, name: str = "") -> None:
        added = EntrantRow(self._library, reference, name, lambda: self.plans)
        added.changed.connect(self.changed)
        added.remove.clicked.connect(lambda: self._remove(added))
        self.rows.append(added)
        self._rows.addWidget(added)
        tab_through(self.add_button, *(control for each in self.rows for control in (each.quant, each.remove)))
        self._on_count()

    def _remove(self, removed: EntrantRow) -> None:
        removed.worker.cancel()
        self.rows.remove(removed)
        discard(removed)
        self._on_count()
        self.add_button.setFocus()

    def _on_count(self) -> None:
        self.add_button.setEnabled(len(self.rows) < MOST_MODELS)
        self.hint.setText("To try another quant of this model, add it again." if self.rows else _ABOUT)
        self.hint.setVisible(not self.rows[1:])
        self._typing.hide()
        self.changed.emit()

    def _on_picks(self, found: list[Pick]) -> None:
        self._picks = found

    def _add_typed(self) -> None:
        if typed := self.address.text().strip():
            self.address.clear()
            self.add(typed)

    def _ask_for_address(self) -> None:
        self._typing.show()
        self.address.setFocus()

    def _fill_menu(self) -> None:
        menu = self.menu
        for old in menu.findChildren(QMenu):
            old.deleteLater()
        menu.clear()

        def offer(into: QMenu, text: str, reference: str, name: str) -> None:
            into.addAction(one_line(text, 70).replace("&", "&&"), partial(self.add, reference, name))

        def heading(text: str) -> None:
            menu.addAction(text).setEnabled(False)

        into = menu
        for place, each in enumerate(each for each in self._library.local_models or () if each.can_chat):
            if not place:
                heading("On this computer")
            into = menu.addMenu("More") if place == _MOST_IN_MENU else into
            offer(into, f"{each.found.name} {each.label}", str(each.found.path), each.found.name)
        if self._picks:
            heading("Recommended for this computer")
        for pick in self._picks:
            offer(menu, f"{pick.listing.name} ({pick.title.lower()})", pick.listing.reference, pick.listing.name)
        menu.addSeparator()
        listed = menu.addMenu("Catalog")
        for listing in catalog():
            offer(listed, listing.name, listing.reference, listing.name)
        menu.addAction("Another file or repository…", self._ask_for_address)
