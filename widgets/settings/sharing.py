"""Edits the settings for sharing the GPU, and for starting at login."""

import re
from collections.abc import Callable

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QCheckBox, QComboBox, QWidget

from elbowroom.app.client import Client
from elbowroom.app.serving.login_item import start_at_login, starts_at_login
from elbowroom.app.session.room.known_programs import KnownProgram, StartRule
from elbowroom.app.session.room.policy import RoomRules
from elbowroom.app.session.room.processes import plain_name
from elbowroom.widgets.common.controls import Card, drop_down, line_edit
from elbowroom.widgets.common.layouts import boxed, column, refill, row, tab_through
from elbowroom.widgets.common.text import Label, Line

_WHEN_PRESSED = {"Make room for it": True, "Ask me": False}
_SEEN = "Games get the whole GPU as they start. So does a program that has filled it before."
_LISTED = "Type their names, with commas between."
_CHOICE_WIDTH = 280
_AT_LOGIN = "Start at login, in the tray, so that editors can always reach it"


class SharingCard(Card):
    def __init__(self, client: Client, attempt: Callable[[Callable[[], object]], None]) -> None:
        """`attempt` runs a change, and shows its Problem if it has one."""
        self.mode = drop_down("When another program needs the GPU", _WHEN_PRESSED, self._on_rules)
        self.programs = line_edit("More programs to make room for", "blender, Resolve.exe")
        self.rules: dict[str, QComboBox] = {}
        self._rows = column(spacing=8)
        self._seen = boxed(column(Label(_SEEN, "muted", wrap=True), self._rows))
        self.at_login = QCheckBox(_AT_LOGIN)  # The page shows it beside what closing the window does.
        super().__init__(
            Label("Sharing the GPU", "heading"),
            row(Label(self.mode.accessibleName()), None, self.mode),
            self._seen,
            column(Label(self.programs.accessibleName()), Label(_LISTED, "small", wrap=True), spacing=1),
            self.programs,
        )
        self._client, self._attempt = client, attempt
        self.mode.setMinimumWidth(_CHOICE_WIDTH)
        self.programs.editingFinished.connect(self._on_rules)
        self.at_login.clicked.connect(self._on_login)
        self.at_login.setChecked(starts_at_login())
        self._show(client.saved_room_rules())

    def showEvent(self, event: QShowEvent) -> None:
        known = sorted(self._client.known_programs.load().values(), key=lambda each: each.title.casefold())
        self.rules = {}
        refill(self._rows, map(self._row, known))
        tab_through(self.mode, *self.rules.values(), self.programs)

    def _row(self, program: KnownProgram) -> QWidget:
        unasked = "make room at its start" if program.gets_room_unasked else "wait until the card fills"
        choices = {
            f"Automatic: {unasked}": StartRule.AUTOMATIC,
            "Make room at its start": StartRule.ALWAYS,
            "Wait until the card fills": StartRule.WHEN_FULL,
        }

        def overrule() -> None:
            self._attempt(lambda: self._client.known_programs.overrule(program, StartRule(box.currentData())))

        box = self.rules[program.title] = drop_down(f"When {program.title} starts", choices, overrule)
        box.setCurrentIndex(list(choices.values()).index(program.rule))
        box.setMinimumWidth(_CHOICE_WIDTH)
        return boxed(row((column(Line(program.title), Line(program.description, "small"), spacing=1), 1), box))

    def _show(self, rules: RoomRules) -> None:
        self.mode.setCurrentIndex(self.mode.findData(rules.automatic))
        self.programs.setText(", ".join(rules.programs))
        self.programs.setEnabled(rules.automatic)
        self._seen.setEnabled(rules.automatic)

    def _on_rules(self) -> None:
        names = filter(None, map(plain_name, re.split("[,;\n]", self.programs.text())))
        self._show(rules := RoomRules(self.mode.currentData(), tuple(dict.fromkeys(names))))
        self._attempt(lambda: self._client.change_room_rules(rules))

    def _on_login(self, wanted: bool) -> None:
        self._attempt(lambda: start_at_login(wanted))
        self.at_login.setChecked(starts_at_login())
