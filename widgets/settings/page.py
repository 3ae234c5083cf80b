"""Shows the Settings page."""

from collections.abc import Callable

from PySide6.QtCore import QTimer
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QWidget

from elbowroom.app.client import Client
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.remedies import Remedy
from elbowroom.app.store.settings import OFFICIAL_RELEASES
from elbowroom.widgets.common.controls import Banner, Card, button, drop_down, line_edit
from elbowroom.widgets.common.folds import Fold
from elbowroom.widgets.common.layouts import PAGE_MARGIN, column, page_column, row, scrolling
from elbowroom.widgets.common.text import Label, TextBlock
from elbowroom.widgets.common.theme import THEMES
from elbowroom.widgets.measuring.card import MeasuringCard
from elbowroom.widgets.measuring.state import MeasuringState
from elbowroom.widgets.models.drive import DriveState, DriveView
from elbowroom.widgets.settings.account import AccountCard
from elbowroom.widgets.settings.engines import EnginesCard
from elbowroom.widgets.settings.remotes import RemotesCard
from elbowroom.widgets.settings.sharing import SharingCard
from elbowroom.widgets.settings.system_check import SystemCheckCard
from elbowroom.widgets.supervisor_link import SupervisorLink

_LEARNED = "Each load shows what a model really takes here, and one that ran out of memory is given more room."
_NOT_MOVED = "Models that are already stored stay where they are."
_ON_CLOSE = {"Ask if a model is running": "", "Keep it running in the tray": "tray", "Quit": "quit"}


class SettingsPage(QWidget):
    def __init__(
        self,
        client: Client,
        link: SupervisorLink,
        measuring: MeasuringState,
        drive: DriveState,
        set_theme: Callable[[str], None],
    ) -> None:
        super().__init__()
        self._client, self._set_theme = client, set_theme
        self.theme = drop_down("Theme", {text: name for name, text in THEMES.items()}, self._on_theme)
        self.on_close = drop_down(
            "Closing the window", _ON_CLOSE, lambda: self._save(on_close=self.on_close.currentData())
        )
        self.releases, self.message = line_edit("Release address", OFFICIAL_RELEASES), Banner()
        self.releases.setText(client.settings.load().release_url)
        self.releases.editingFinished.connect(self._on_releases)
        self.engines, self.account, self.check = EnginesCard(client, link), AccountCard(), SystemCheckCard(client)
        mirror = Label("Where official builds are looked up. Change it only to use a mirror.", "muted")
        self.engines.body.addWidget(Fold("Release address", column(mirror, self.releases)))
        for box in (self.theme, self.on_close):
            box.setMinimumWidth(280)
        window = Card(*(row(Label(box.accessibleName()), None, box) for box in (self.theme, self.on_close)))
        self.drive = DriveView(drive)
        kept = f"{_NOT_MOVED}\nSettings, chats and engines are in {client.home.root}"
        storage = Card(Label("Storage", "heading"), self.drive, TextBlock(kept), spacing=6)
        self.forget = button("Forget what was learned", self._forget_lessons)
        learned = Card(
            row(
                (column(Label("Learned from use", "heading"), Label(_LEARNED, "muted", wrap=True), spacing=2), 1),
                self.forget,
            )
        )
        self.remotes, self.rates = RemotesCard(client), MeasuringCard(measuring)
        self.sharing = SharingCard(client, self._try)
        window.body.addWidget(self.sharing.at_login)
        self.cards = column(
            window, storage, self.rates, self.sharing, self.engines, self.remotes, self.check, self.account, learned
        )
        self.cards.setSpacing(12)
        self._area = scrolling(page_column(Label("Settings", "title"), self.message, self.cards, None))
        self.setLayout(column(self._area))

    def show_rates(self) -> None:
        self._scroll_to(self.rates)

    def apply(self, remedy: Remedy) -> None:
        self._scroll_to(self.account if remedy is Remedy.SIGN_IN else self.engines)
        if remedy is Remedy.SIGN_IN:
            self.account.token.setFocus()
        elif remedy is Remedy.INSTALL_ENGINE:
            self.engines.install_newest()

    def _scroll_to(self, card: QWidget) -> None:
        # A page that has just been built has no layout yet.
        QTimer.singleShot(0, self, lambda: self._area.verticalScrollBar().setValue(card.y() - PAGE_MARGIN))

    def showEvent(self, event: QShowEvent) -> None:
        saved = self._client.settings.load()
        for box, value in ((self.theme, saved.theme), (self.on_close, saved.on_close)):
            box.setCurrentIndex(max(box.findData(value), 0))

    def _on_theme(self) -> None:
        self._set_theme(self.theme.currentData())
        self._save(theme=self.theme.currentData())

    def _on_releases(self) -> None:
        self._save(release_url=self.releases.text().strip() or OFFICIAL_RELEASES)

    def _save(self, **changes: str) -> None:
        self._try(lambda: self._client.settings.save(**changes))

    def _forget_lessons(self) -> None:
        self._try(self._client.planner.calibration.forget, "Forgotten. Every model is planned afresh.")

    def _try(self, work: Callable[[], object], done: str = "") -> None:
        try:
            work()
            self.message.say(done, "good")
        except Problem as problem:
            self.message.report(problem)
        if self.message.text():  # It is at the top, and the button may be far below.
            self._scroll_to(self.message)
