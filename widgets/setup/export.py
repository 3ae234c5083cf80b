"""Shows the plan as a command or a file, to take elsewhere."""

from pathlib import Path

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QFileDialog, QWidget

from elbowroom.app.common.errors import Problem
from elbowroom.app.engine.export import FORMS, OWN_SHELL, Form, export, saved_form
from elbowroom.app.planning.plan import Plan
from elbowroom.app.store.files import write_atomically
from elbowroom.widgets.common.controls import Banner, button, copy_button, drop_down
from elbowroom.widgets.common.layouts import column, row
from elbowroom.widgets.common.text import Label, TextBlock


class ExportView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._plan: Plan | None = None
        self.form = drop_down("Form", {title: form for form, (title, _) in FORMS.items()}, self._show)
        self.form.setCurrentIndex(list(FORMS).index(OWN_SHELL))
        self.text, self._problem = TextBlock(role="code", margin=10), Banner()
        buttons = (copy_button(self.text.toPlainText, "the plan"), button("Save…", self._save, "link"))
        self.setLayout(
            column(row(Label("The same plan for", "small"), self.form, None, *buttons), self.text, self._problem)
        )

    def set(self, plan: Plan) -> None:
        self._plan = plan
        # The other forms may have to plan again, so they wait until they are visible.
        if self.isVisible() or self._form is OWN_SHELL:
            self._show()

    def showEvent(self, event: QShowEvent) -> None:
        self._show()

    @property
    def _form(self) -> Form:
        return Form(self.form.currentData())

    def _show(self) -> None:
        try:
            self.text.set(export(self._plan, self._form) if self._plan else "")
            self._problem.hide()
        except Problem as problem:
            self.text.set("")
            self._problem.report(problem)

    def _save(self) -> None:
        if path := QFileDialog.getSaveFileName(self, "Save the plan", FORMS[self._form][1])[0]:
            try:
                write_atomically(Path(path), saved_form(self.text.toPlainText(), self._form))
            except Problem as problem:
                self._problem.report(problem)
