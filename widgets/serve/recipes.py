"""Shows what to paste into an editor or an agent, for a model of the user's choice."""

from collections.abc import Callable
from dataclasses import replace

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QComboBox

from elbowroom.app.common.text import one_line
from elbowroom.app.engine.loopback import Endpoint
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.planning.inputs.goal import TURNS, Purpose
from elbowroom.app.planning.request import LoadOrigin
from elbowroom.app.serving.agents import ClientSetup, helper_names
from elbowroom.app.serving.ollama.port import ollama_url
from elbowroom.app.serving.recipes import Recipe, recipes
from elbowroom.app.session.status import Status
from elbowroom.app.session.tickets import ServedModel
from elbowroom.widgets.common.controls import Banner, Card, button, copy_button, drop_down
from elbowroom.widgets.common.layouts import row
from elbowroom.widgets.common.text import Label, TextBlock
from elbowroom.widgets.common.worker import Worker
from elbowroom.widgets.supervisor_link import SupervisorLink

HIDDEN_KEY = "sk-" + "x" * 12


class RecipesCard(Card):
    def __init__(self, link: SupervisorLink, endpoint: Callable[[], Endpoint]) -> None:
        self._link, self._endpoint = link, endpoint
        self._models: list[ServedModel] = []
        self._helpers: dict[ModelRole, str] = {}
        self._picked: str | None = None  # Until the user picks one, the recipe follows the current model.
        self.client = drop_down("Program", {name: name for name in self._recipes(HIDDEN_KEY, None)}, self.refresh)
        self.model = drop_down("Model", {}, self._on_pick)
        self.where, self.text = Label(role="muted", wrap=True), TextBlock(role="code", margin=10)
        self.copy = copy_button(lambda: self._recipe(endpoint().key).text, "the recipe")
        self.for_agent = button("Load it for an agent", self._load_for_agent, "primary")
        self.warning = Banner(self.for_agent)
        super().__init__(
            Label("Connect a program", "heading"),
            row(self.client, Label("to", "muted"), (self.model, 1), self.copy),
            self.warning,
            self.where,
            self.text,
        )
        self.client.setMinimumWidth(170)
        self.model.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.worker = Worker(self, self._on_models, self.warning.report)
        self._states: object = None
        link.status_changed.connect(self._on_status)
        self.refresh()

    def showEvent(self, event: QShowEvent) -> None:
        self._list_models()

    def refresh(self) -> None:
        recipe, model = self._recipe(HIDDEN_KEY), self._chosen  # a screen may be shared; Copy has the real key
        self.where.setText(recipe.where)
        self.text.set(recipe.text)
        setup = ClientSetup.of(self._endpoint(), model) if model else None
        can_grow = bool(model and model.calls_tools and model.request.goal.purpose is not Purpose.AGENT)
        self.for_agent.setVisible(can_grow)
        if setup:
            self.warning.say(setup.agent_warning if recipe.is_agent else "")
        else:
            self.warning.say("There is no chat model on this computer yet. Set one up first.", "info")

    @property
    def _chosen(self) -> ServedModel | None:
        return next((each for each in self._models if each.id == self.model.currentData()), None)

    def _recipe(self, key: str) -> Recipe:
        return self._recipes(key, self._chosen)[self.client.currentData()]

    def _recipes(self, key: str, model: ServedModel | None) -> dict[str, Recipe]:
        endpoint = replace(self._endpoint(), key=key)
        usual = ClientSetup(endpoint, "local", TURNS[Purpose.CHAT].wanted_context)
        setup = ClientSetup.of(endpoint, model) if model else usual
        keyless = ollama_url() if self._link.status.serving.ollama else ""
        return recipes(replace(setup, helpers=self._helpers, ollama_url=keyless))

    def _on_pick(self) -> None:
        self._picked = self.model.currentData()
        self.refresh()

    def _list_models(self) -> None:
        self.worker.run(lambda job: self._link.client.controls.models())

    def _on_status(self, status: Status) -> None:
        before, self._states = self._states, [(each.runner, each.state) for each in status.runners]
        if before != self._states and self.isVisible():
            self._list_models()

    def _on_models(self, models: list[ServedModel]) -> None:
        self._helpers = helper_names(models)
        self._models = models = [each for each in models if each.role is ModelRole.CHAT]
        self.model.clear()
        for each in models:
            self.model.addItem(one_line(each.id, 80), each.id)
        self.model.setCurrentIndex(max(self.model.findData(self._picked), 0))
        self.model.setEnabled(bool(models))
        self.refresh()

    def _load_for_agent(self) -> None:
        if model := self._chosen:
            self._link.supervisor.load(replace(model.request.for_purpose(Purpose.AGENT), origin=LoadOrigin.USER))
