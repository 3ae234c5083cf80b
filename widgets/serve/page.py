"""Shows the Serve page, with the address for other programs and what they have asked for."""

from dataclasses import replace
from typing import Any

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QCheckBox, QHBoxLayout, QWidget

from elbowroom.app.engine.loopback import Endpoint, new_key
from elbowroom.app.serving.ollama.port import ollama_url
from elbowroom.app.serving.recipes import network_addresses
from elbowroom.app.session.address import NETWORK_WARNING
from elbowroom.widgets.common.controls import Banner, Card, SpinBox, button, copy_button, drop_down
from elbowroom.widgets.common.layouts import column, page_column, row, scrolling
from elbowroom.widgets.common.loaded_models import LoadedModelsCard
from elbowroom.widgets.common.text import Label, Line
from elbowroom.widgets.common.worker import Worker
from elbowroom.widgets.desktop.dialogs import Dialog
from elbowroom.widgets.serve.recipes import RecipesCard
from elbowroom.widgets.serve.requests import ServedRequestsCard
from elbowroom.widgets.supervisor_link import SupervisorLink

_IDLE_TIMES = {
    "Never": 0,
    "After 1 minute": 60,
    **{f"After {n} minutes": 60 * n for n in (5, 15, 30)},
    "After an hour": 3600,
}
_HIDDEN_KEY = "•" * 12
_NAME_WIDTH = 64


class ServePage(QWidget):
    def __init__(self, link: SupervisorLink) -> None:
        super().__init__()
        self._link, self._wanted = link, link.status.serving
        self.note, self.problem = Banner(), Banner()
        self.address, self._key = Line(role="strong"), Line(_HIDDEN_KEY, "strong")
        self.renew = button("Make a new one", self._renew_key, "link")
        self.question: Dialog | None = None
        self.ollama = QCheckBox(f"Also answer at {ollama_url()}")
        self.ollama.setAccessibleName("Also answer at Ollama's port")
        keyless = Label("Any program on this computer can then use your models there, without the key.", "small", True)
        self.loaded, self.requests = LoadedModelsCard(link), ServedRequestsCard(link.client.controls.requests)
        self.recipes = RecipesCard(link, lambda: self.endpoint)
        connect = Card(
            _line("Address", self.address, copy_button(self.address.text, "the address")),
            _line("Key", self._key, self.renew, copy_button(lambda: self.endpoint.key, "the key")),
            column(_line("Ollama", self.ollama), row(keyless, margins=(_NAME_WIDTH + 10, 0, 0, 0)), spacing=2),
        )
        self.parallel = drop_down("Requests at once", {str(n): n for n in (1, 2, 3, 4, 6, 8, 16)}, self._on_choice)
        self.idle = drop_down("Give the memory back when idle", _IDLE_TIMES, self._on_choice)
        self.port, self.network = SpinBox(minimum=1024, maximum=65535), QCheckBox("Allow")
        self.port.setAccessibleName("Port")
        self.network.setAccessibleName("Let other computers connect")
        self._share = Label(role="small", wrap=True)
        options = Card(
            _option(self.parallel, self._share),
            _option(self.idle, Label("The next request loads the model again, and waits for that.", "small")),
            _option(self.port, Label("Programs that you have set up will need the new address.", "small")),
            _option(self.network, Label("While it is off, only programs on this computer can.", "small")),
            spacing=14,
        )
        options.body.insertWidget(0, Label("Settings", "heading"))
        about = Label("Editors, agents and other programs can use your models here.", "muted", wrap=True)
        heading = column(Label("Serve", "title"), about, spacing=2)
        cards = (connect, self.note, self.loaded, self.requests, self.recipes, options)
        self.setLayout(column(scrolling(page_column(heading, self.problem, *cards, None))))
        self.worker = Worker(self, self._show, self.problem.report)
        self.port.editingFinished.connect(self._on_choice)
        self.network.clicked.connect(self._on_network)
        self.ollama.clicked.connect(lambda wanted: self._change(ollama=wanted))
        link.status_changed.connect(self._on_status)
        self._show()

    def showEvent(self, event: QShowEvent) -> None:
        self._show()

    def _on_status(self) -> None:
        if self.isVisible():
            self._show()

    @property
    def endpoint(self) -> Endpoint:
        return self._link.status.address or Endpoint(f"http://127.0.0.1:{self._wanted.port}", self._wanted.key)

    def _show(self) -> None:
        serving, status = self._wanted, self._link.status
        self.address.setText(f"{self.endpoint.url}/v1")
        self.recipes.refresh()
        for box, value in ((self.parallel, serving.parallel), (self.idle, serving.idle_seconds)):
            box.setCurrentIndex(max(box.findData(value), 0))
        if not self.port.hasFocus():
            self.port.setValue(serving.port)
        self.network.setChecked(serving.network)
        self.ollama.setChecked(serving.ollama)
        each = f" Each now has {status.plan.context_per_request:,} tokens." if status.plan and status.endpoint else ""
        self._share.setText(f"Every one needs a context of its own, so more leave less room for the model.{each}")
        shared = ""
        if serving.network:
            shared = f"Open to the network at {', '.join(network_addresses(serving.port))}. {NETWORK_WARNING}"
        self.note.say("\n".join(filter(None, (status.address_note, shared))))

    def _on_choice(self) -> None:
        self._change(parallel=self.parallel.currentData(), idle_seconds=self.idle.currentData(), port=self.port.value())

    def _on_network(self, wanted: bool) -> None:
        self.network.setChecked(self._wanted.network)
        if wanted:
            answers = {"Open it": lambda: self._change(network=True), "Keep it private": lambda: None}
            self.question = Dialog(self, "Let other computers connect?", NETWORK_WARNING, answers)
        else:
            self._change(network=False)

    def _renew_key(self) -> None:
        answers = {"Cancel": lambda: None, "Make a new key": lambda: self._change(key=new_key())}
        self.question = Dialog(self, "Replace the key?", "Programs that have the old one will be refused.", answers)

    def _change(self, **changes: Any) -> None:
        if (serving := replace(self._wanted, **changes)) == self._wanted:
            return
        self._wanted = serving
        self.problem.hide()
        self.worker.follow(lambda job: self._link.client.change_serving(serving))


def _line(name: str, value: QWidget, *buttons: QWidget) -> QHBoxLayout:
    label = Label(name, "muted")
    label.setFixedWidth(_NAME_WIDTH)
    return row(label, (value, 1), *buttons)


def _option(control: QWidget, about: Label) -> QHBoxLayout:
    control.setFixedWidth(170)
    return row((column(Label(control.accessibleName()), about, spacing=1), 1), control, spacing=24)
