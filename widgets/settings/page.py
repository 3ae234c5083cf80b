"""Shows the Settings page."""

from collections.abc import Callable

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QWidget

from elbowroom.app.client import Client
from elbowroom.app.common.errors import Problem
from elbowroom.app.store.settings import OFFICIAL_RELEASES
from elbowroom.widgets.common.controls import Banner, Card, button, drop_down, line_edit
from elbowroom.widgets.common.folds import Fold
from elbowroom.widgets.common.layouts import column, page_column, row, scrolling
from elbowroom.widgets.common.text import Label, TextBlock
from elbowroom.widgets.common.theme import THEMES
from elbowroom.widgets.measuring.card import MeasuringCard
from elbowroom.widgets.measuring.state import MeasuringState
from elbowroom.widgets.settings.account import AccountCard
from elbowroom.widgets.settings.engines import EnginesCard
from elbowroom.widgets.settings.remotes import RemotesCard
from elbowroom.widgets.settings.sharing import SharingCard
from elbowroom.widgets.settings.system_check import SystemCheckCard
from elbowroom.widgets.supervisor_link import SupervisorLink

_LEARNED = "Each load shows what a model really takes here, and one that ran out of memory is given more room."
_ON_CLOSE = {"Ask if a model is running": "", "Keep it running in the tray": "tray", "Quit": "quit"}


class SettingsPage(QWidget):
    def __init__(
        self, client: Client, link: SupervisorLink, measuring: MeasuringState, set_theme: Callable[[str], None]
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
        kept = f"Settings, engines and converted models are in {client.home.root}"
        learned = Label(_LEARNED, "muted", wrap=True)
        storage = Card(
            Label("Storage", "heading"),
            TextBlock(f"{kept}\nDownloads are in the Hugging Face cache."),
            row((learned, 1), button("Forget that", self._forget_lessons)),
        )
        self.remotes, self.rates = RemotesCard(client), MeasuringCard(measuring)
        self.sharing = SharingCard(client, self._try)
        self.cards = column(
            window, self.rates, self.sharing, self.engines, self.remotes, self.check, self.account, storage, spacing=12
        )
        self._area = scrolling(page_column(Label("Settings", "title"), self.message, self.cards, None))
        self.setLayout(column(self._area))

    def show_rates(self) -> None:
        self._area.verticalScrollBar().setValue(0)  # They are near the top.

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
