"""Shows the sidebar, with the pages and the model's state at a glance."""

from enum import Enum

from PySide6.QtCore import QSignalBlocker, QSize, Signal
from PySide6.QtWidgets import QButtonGroup, QFrame, QLabel

from elbowroom.app.common.units import count_text
from elbowroom.widgets.common.controls import button
from elbowroom.widgets.common.layouts import column, row
from elbowroom.widgets.common.text import Badge, Label, Line, restyle
from elbowroom.widgets.common.theme import icon


class PageId(Enum):
    """Gives each page its title and icon."""

    CHAT = "Chat", "chat"
    MONITOR = "Monitor", "monitor"
    MODELS = "Models", "models"
    SERVE = "Serve", "serve"
    DIAGNOSE = "Diagnose", "diagnose"
    SETTINGS = "Settings", "settings"


class Sidebar(QFrame):
    chosen = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.setProperty("role", "sidebar")
        self.setFixedWidth(184)
        logo = QLabel()
        logo.setPixmap(icon("icon").pixmap(QSize(28, 28), self.devicePixelRatio()))
        brand = row(logo, Label("Elbowroom", "brand"), None, margins=(8, 4, 0, 16))
        self.pages, links = QButtonGroup(self), column(spacing=2)
        for index, (title, picture) in enumerate(place.value for place in PageId):
            link = button(f"  {title}", role="nav", name=title)
            link.setIcon(icon(f"icons/{picture}"))
            link.setIconSize(QSize(18, 18))
            link.setCheckable(True)
            link.setShortcut(f"Ctrl+{index + 1}")
            self.pages.addButton(link, index)
            links.addWidget(link)
        self.state, self._model = Badge(), Line(role="small")
        self.more = Line(role="small")
        self.note, self.pause = Label(role="small", wrap=True), button("Pause")
        self.pause.setToolTip("Gives the GPU back, and keeps the conversation.")
        self.speed, self.warnings = (
            Line(role="small"),
            button("Warnings", lambda: self.choose(PageId.MONITOR), "alert"),
        )
        names = column(self._model, self.more, spacing=0)
        status = column(
            names, self.state, self.speed, self.warnings, self.note, self.pause, spacing=8, margins=(8, 0, 8, 0)
        )
        self.above_status = column(margins=(0, 8, 0, 8))
        self.setLayout(column(brand, links, None, self.above_status, status, spacing=0, margins=(10, 16, 10, 16)))
        for each in (self.more, self.state, self.speed, self.warnings, self.note, self.pause):
            each.hide()
        self.pages.idToggled.connect(self._on_toggle)
        self.pages.idPressed.connect(lambda index: self._on_toggle(index, index == self.pages.checkedId()))

    @property
    def current(self) -> PageId:
        return list(PageId)[self.pages.checkedId()]

    def choose(self, place: PageId) -> None:
        self.mark(place)
        self.chosen.emit(place)

    def mark(self, place: PageId) -> None:
        """Highlight a page's button without opening the page."""
        with QSignalBlocker(self.pages):
            self.pages.button(list(PageId).index(place)).setChecked(True)

    def show_health(self, speed: str, warnings: int) -> None:
        self.speed.setText(speed)
        self.speed.setVisible(bool(speed))
        self.warnings.setText(count_text(warnings, "warning"))
        self.warnings.setVisible(warnings > 0)

    def show_state(self, model: str, more: str, state: str, tone: str) -> None:
        self.state.set(state, tone)
        self.state.show()
        self._model.setText(model)
        self.more.setText(more)
        self.more.setVisible(bool(more))

    def show_sharing(self, note: str, paused: bool, can_pause: bool) -> None:
        self.note.setText(note.removeprefix(f"{self.state.text()}. "))  # The badge has said that.
        self.note.setVisible(bool(note))
        self.pause.setText("Resume" if paused else "Pause")
        restyle(self.pause, "role", "primary" if paused else "")
        self.pause.setVisible(paused or can_pause)

    def _on_toggle(self, index: int, checked: bool) -> None:
        if checked:
            self.chosen.emit(self.current)
