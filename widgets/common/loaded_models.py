"""Shows each loaded model, with its memory and a way to unload it."""

from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QWidget

from elbowroom.app.serving.overview import LoadedModel, loaded_models
from elbowroom.widgets.common.controls import Card, button
from elbowroom.widgets.common.layouts import column, refill, row
from elbowroom.widgets.common.text import Badge, Label, Line
from elbowroom.widgets.supervisor_link import SupervisorLink


class LoadedRow(QWidget):
    def __init__(self, model: LoadedModel, link: SupervisorLink) -> None:
        super().__init__()
        self.name, self.memory = Line(model.name, "strong"), Label(model.memory)
        self.role = Badge("Loading", "info") if model.is_loading else Badge(model.role.capitalize())
        self.unload = button("Unload", partial(self._unload, model, link), "link", f"Unload {model.name}")
        self.unload.setToolTip("Gives its memory back once its open answers have ended. A request loads it again.")
        self.unload.setEnabled(not model.is_loading)
        title = row(self.name, self.role, None, self.memory, self.unload, spacing=8)
        self.setLayout(column(title, Line(model.summary, "small"), spacing=0))

    def _unload(self, model: LoadedModel, link: SupervisorLink) -> None:
        self.unload.setEnabled(False)
        link.supervisor.displace(model.runner, stays=False)


class LoadedModelsCard(Card):
    def __init__(self, link: SupervisorLink) -> None:
        self._link, self._list = link, column(spacing=8)
        self._shown: list[LoadedModel] = []
        self.rows: list[LoadedRow] = []
        self._none = Label("None. A request loads the model that it names.", "muted", wrap=True)
        self._source = Label("Memory figures are planned", "small")
        super().__init__(row(Label("Loaded models", "heading"), None, self._source), self._none, self._list, spacing=8)
        self._source.hide()
        link.status_changed.connect(self._refresh)

    def showEvent(self, event: QShowEvent) -> None:
        self._refresh()

    def _refresh(self) -> None:
        if not self.isVisible():
            self._shown = []  # A model may have left and come back meanwhile, so the rows are made anew.
            return
        if (models := loaded_models(self._link.status)) != self._shown or not models:
            self._shown, self.rows = models, [LoadedRow(each, self._link) for each in models]
            refill(self._list, self.rows)
            self._none.setVisible(not models)
            self._source.setVisible(bool(models))
            self._keep_tab_order()

    def _keep_tab_order(self) -> None:
        """Qt puts new buttons last in the window, and moves them only behind a widget that takes the focus."""
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        for each in reversed(self.rows):
            QWidget.setTabOrder(self, each.unload)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
