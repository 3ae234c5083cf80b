"""Provides the cards and rows that a model is picked from."""

from collections.abc import Sequence

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QButtonGroup, QLayout, QWidget

from elbowroom.app.common.units import rate_text
from elbowroom.app.planning.inputs.goal import Preference
from elbowroom.app.planning.picks.from_hub import SearchResult
from elbowroom.app.planning.picks.picks import Pick
from elbowroom.app.planning.picks.shortlist import Entry
from elbowroom.app.planning.wording.feel import reading_feel, writing_text
from elbowroom.widgets.common.controls import Choice
from elbowroom.widgets.common.layouts import boxed, column, discard, row
from elbowroom.widgets.common.text import Badge, Label, Line, explain

_NO_SCORE = "Elbowroom has no benchmark score for it, so it cannot say how well it answers."


class ModelChoice(Choice):
    """Leads to a model's plan with one click. It is checked only to mark the recommended one."""

    reference = ""
    quant: str | None = None  # The figures are for this quant. It is set where the plan should start from it.

    def nextCheckState(self) -> None:
        pass


class PickCard(ModelChoice):
    preference: Preference | None = None

    def __init__(self) -> None:
        self.title, self.mark = Line(role="muted"), Badge("Recommended", "mark")
        self.name, self.speed, self.size_note = Line(role="brand"), Label(), Label(role="muted")
        self.title.setMinimumHeight(24)  # A card without the badge stays level with the others.
        heading = row((self.title, 1), self.mark, spacing=4)
        super().__init__("", column(heading, self.name, row(self.speed, None, self.size_note), None, spacing=6))

    def set(self, pick: Pick, is_alone: bool, is_marked: bool) -> None:
        entry, plan = pick.entry, pick.entry.plan
        self.reference, self.quant = plan.model.reference, plan.variant.quant
        self.preference = None if is_alone else pick.preference
        self.title.setText("Best for this computer" if is_alone else pick.title)
        self.setChecked(is_marked)
        self.mark.setVisible(is_marked)
        self.name.setText(plan.model.name)
        self.speed.setText(f"{rate_text(plan.speed.decode.value)} tokens/s")
        self.size_note.setText("On disk" if plan.variant.path else entry.size)
        self.setAccessibleName(f"{self.title.text()}{', recommended' * is_marked}: {plan.model.name}")
        speeds = f"It writes {writing_text(plan.speed.decode.value)}, and {reading_feel(plan)}."
        explain(self, f"{pick.why} {speeds} {plan.variant.quant}, {entry.licence}.")
        for label in (self.title, self.name, self.speed, self.size_note):
            label.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)


class OfferRow(ModelChoice):
    """Offers one model beside the picks, in a line."""

    def __init__(self) -> None:
        self.name, self.unrated, self._figures = Line(role="strong"), Badge(), Label(role="muted")
        super().__init__("", row(self.unrated, (self.name, 1), self._figures), padding=8)

    def set(self, entry: Entry) -> None:
        self.reference, self.quant = entry.plan.model.reference, entry.quant
        self.name.setText(entry.plan.model.name)
        self.unrated.set(entry.label or "Also good", "info" if entry.new else "neutral")
        self._figures.setText(f"{rate_text(entry.plan.speed.decode.value)} tokens/s · {entry.size}")
        self.setAccessibleName(f"{self.unrated.text()}: {self.name.text()}")
        explain(self, f"{entry.about}. {_NO_SCORE if entry.label else ''}".strip())


class ModelRow(ModelChoice):
    def __init__(self, keeps_quant: bool) -> None:
        self._keeps_quant = keeps_quant
        self.name, self._about = Line(role="strong"), Line(role="small")
        self.fit, self._speed, self._size = Badge(), Label(), Label(role="muted")
        fit = boxed(row(None, self.fit))
        for cell, width in ((fit, 130), (self._speed, 136), (self._size, 64)):
            cell.setFixedWidth(width)
        for figure in (self._speed, self._size):
            figure.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        self.unrated = Badge("Unrated")
        explain(self.unrated, _NO_SCORE)
        words = column(self.name, self._about, spacing=1)
        super().__init__("", row((words, 1), self.unrated, fit, self._speed, self._size), padding=9)

    def set(self, item: Entry | SearchResult) -> None:
        entry = item if isinstance(item, Entry) else item.entry
        self.reference = item.plan.model.reference if isinstance(item, Entry) else item.reference
        self.name.setText(item.plan.model.name if isinstance(item, Entry) else item.reference)
        self.setAccessibleName(self.name.text())
        self._about.setText(item.about)
        self.quant = entry.quant if entry and self._keeps_quant else None
        self.unrated.setText(entry.label if entry else "")
        self.unrated.setVisible(bool(entry and entry.label))
        self.fit.setVisible(entry is not None)
        self._speed.setText(entry.speed if entry else "")
        self._size.setText(entry.size if entry else "")
        if entry:
            self.fit.set(*entry.standing)


class ModelList(QWidget):
    """Lists models. Rows are reused, so that the figures can change under a selection."""

    def __init__(self, group: QButtonGroup, empty: str = "", keeps_quant: bool = False) -> None:
        super().__init__()
        self.rows: list[ModelRow] = []
        self.note, self._empty = Label(role="muted", wrap=True), empty
        self._group, self._keeps_quant = group, keeps_quant
        self._column: QLayout = column(spacing=6)
        self.setLayout(column(self.note, self._column))
        self.note.hide()

    def set(self, items: Sequence[Entry | SearchResult], note: str = "") -> None:
        while len(self.rows) > len(items):
            self._group.removeButton(gone := self.rows.pop())
            discard(gone)
        while len(self.rows) < len(items):
            self.rows.append(added := ModelRow(self._keeps_quant))
            self._group.addButton(added)
            self._column.addWidget(added)
        for shown, item in zip(self.rows, items, strict=True):
            shown.set(item)
        self.note.setText(note or ("" if items else self._empty))
        self.note.setVisible(bool(self.note.text()))
