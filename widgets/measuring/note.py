"""Shows the measuring in a few lines of the sidebar: its progress, its end, or an offer to do it again."""

from collections.abc import Callable

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QFrame, QProgressBar

from elbowroom.app.measuring.rates.service import waiting_line
from elbowroom.widgets.common.controls import button
from elbowroom.widgets.common.layouts import column, row
from elbowroom.widgets.common.text import Label, restyle
from elbowroom.widgets.measuring.state import MeasuringState

_GOOD_NEWS_MS = 10_000


class MeasuringNote(QFrame):
    def __init__(self, state: MeasuringState, show_details: Callable[[], object]) -> None:
        super().__init__()
        self.setProperty("role", "banner")
        self._state, self._show_details = state, show_details
        self._read: object = None  # The user has had the news of this outcome.
        self.text, self.bar = Label(role="note", wrap=True), QProgressBar()
        self.bar.setTextVisible(False)
        self.bar.setAccessibleName("Progress of the measuring")
        self.cancel = button("Cancel", state.cancel, "note", name="Cancel the measuring")
        self.accept, self.decline = button("Measure", state.start, "note"), button("Not now", state.turn_down, "note")
        self.details, self.dismiss = button("Details", self._open, "note"), button("Dismiss", self._put_away, "note")
        buttons = row(self.cancel, self.accept, self.decline, self.details, self.dismiss, None, spacing=4)
        self.setLayout(
            column(
                column(self.text, self.bar, spacing=8, margins=(4, 0, 4, 0)), buttons, spacing=6, margins=(6, 10, 6, 6)
            )
        )
        self._fading = QTimer(self, singleShot=True, interval=_GOOD_NEWS_MS)
        self._fading.timeout.connect(self._put_away)
        state.changed.connect(self._refresh)
        self.hide()

    def _refresh(self) -> None:
        state, measuring = self._state, self._state.measuring
        is_news = measuring.outcome is not self._read and not measuring.wanted
        offer = state.standing.offer if state.standing and not state.standing.is_turned_down else None
        text, tone, shown = "", "", [self.details, self.dismiss]
        if progress := state.progress:
            text, shown = "Measuring this computer…", [self.cancel]
            self.bar.setValue(round(100 * (1 if progress.fraction is None else progress.fraction)))
        elif measuring.wanted:
            text = "" if measuring.wanted.is_unasked else waiting_line(state.link.status) or "Measuring this computer…"
            shown = [self.cancel]
        elif state.link.status.room_line:  # That takes the space, and the news can wait.
            pass
        elif is_news and state.result and state.result.findings:
            text, tone = "Something holds this computer back.", "warning"
        elif is_news and state.problem:
            text, tone = "Not all of this computer could be measured.", "warning"
        elif is_news and state.result:
            text, tone = "Measured. Plans now use this computer's own speeds.", "good"
        elif offer:
            text, shown = offer.reason, [self.accept, self.decline]
        self._fading.start() if tone == "good" else self._fading.stop()
        self.text.setText(text)
        self.bar.setVisible(progress is not None)
        for each in (self.cancel, self.accept, self.decline, self.details, self.dismiss):
            each.setVisible(each in shown)
        restyle(self, "tone", tone)
        self.setVisible(bool(text))

    def _open(self) -> None:
        self._put_away()
        self._show_details()

    def _put_away(self) -> None:
        self._read = self._state.measuring.outcome
        self._refresh()
