"""Shows findings and the advice on a plan, each with its button."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import zip_longest

from PySide6.QtWidgets import QWidget

from elbowroom.app.common.remedies import advice_for_window
from elbowroom.app.diagnosis.finding import Finding, Severity
from elbowroom.app.planning.plan import Alternative, Plan
from elbowroom.widgets.common.controls import Card, RemedyButton, button
from elbowroom.widgets.common.folds import Fold
from elbowroom.widgets.common.layouts import column, discard, row
from elbowroom.widgets.common.text import Badge, Label, TextBlock

OnRemedy = Callable[[Plan], object]
OnDismiss = Callable[[Finding], object] | None
_BADGES = {
    Severity.FAILURE: ("Cause", "bad"),
    Severity.WARNING: ("Warning", "warning"),
    Severity.NOTE: ("Note", "neutral"),
}


class _Row(QWidget):
    def __init__(self, on_switch: Callable[[Plan], None]) -> None:
        super().__init__()
        self._summary, self._switch = Label(wrap=True), button("Switch", lambda: on_switch(self._plan))
        self.setLayout(row((self._summary, 1), self._switch))

    def set(self, alternative: Alternative) -> None:
        self._plan = alternative.plan
        self._summary.setText(alternative.summary)
        self._switch.setVisible(alternative.can_be_applied)


class AdviceList(Card):
    """Lists what would help a plan. Rows are reused, since they change as a slider moves."""

    def __init__(self, on_switch: Callable[[Plan], None]) -> None:
        self._column = column(spacing=8)
        super().__init__(Label("What would help", "heading"), self._column)
        self._on_switch = on_switch
        self._rows: list[_Row] = []
        self.alternatives: Sequence[Alternative] = ()
        self.hide()

    def set(self, alternatives: Sequence[Alternative]) -> None:
        self.alternatives = alternatives
        while len(self._rows) < len(alternatives):
            self._rows.append(_Row(self._on_switch))
            self._column.addWidget(self._rows[-1])
        for shown, each in zip_longest(self._rows, alternatives):
            if each:
                shown.set(each)
            shown.setVisible(each is not None)
        self.setVisible(bool(alternatives))


class FindingCard(Card):
    def __init__(self, action: str, on_remedy: OnRemedy, on_dismiss: OnDismiss) -> None:
        self._badge, self.summary = Badge(), Label(role="strong", wrap=True)
        self.detail, self.fix = Label(role="muted", wrap=True), Label(wrap=True)
        self.evidence = TextBlock(role="code", margin=8)
        self.apply = button(action, lambda: self.finding.remedy and on_remedy(self.finding.remedy))
        self.remedy = RemedyButton()
        self.fold = Fold("Evidence", column(self.evidence))
        dismiss = [button("Dismiss", lambda: on_dismiss(self.finding), "link")] if on_dismiss else []
        heading = row(self._badge, (self.summary, 1), *dismiss)
        super().__init__(heading, self.detail, row((self.fix, 1), self.remedy, self.apply), self.fold, spacing=6)

    def set(self, finding: Finding) -> None:
        self.finding = finding
        self._badge.set(*_BADGES[finding.severity])
        for label, text in ((self.summary, finding.summary), (self.detail, finding.detail), (self.fix, finding.fix)):
            label.setText(text if label is self.summary else advice_for_window(text))
            label.setVisible(bool(text))
        self.evidence.set("\n".join(finding.evidence))
        self.fold.setVisible(bool(finding.evidence))
        self.apply.setVisible(finding.remedy is not None)
        self.remedy.offer("" if finding.remedy else finding.fix)


class FindingList(QWidget):
    """Lists findings. Each keeps its card while its figures change, so that nothing jumps or folds under the reader."""

    def __init__(self, action: str, on_remedy: OnRemedy, on_dismiss: OnDismiss = None) -> None:
        super().__init__()
        self.cards: dict[str, FindingCard] = {}
        self._new_card = partial(FindingCard, action, on_remedy, on_dismiss)
        self._column = column(spacing=12)
        self.setLayout(self._column)
        self.hide()

    def set(self, findings: Sequence[Finding]) -> None:
        """Show these findings, whose ids must all differ."""
        for gone in self.cards.keys() - {finding.id for finding in findings}:
            card = self.cards.pop(gone)
            self._column.removeWidget(card)
            discard(card)
        for position, finding in enumerate(findings):
            if finding.id not in self.cards:
                self.cards[finding.id] = self._new_card()
            if self._column.indexOf(card := self.cards[finding.id]) != position:
                self._column.insertWidget(position, card)
            card.set(finding)
        self.setVisible(bool(findings))
