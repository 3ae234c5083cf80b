"""Shows the chosen model, and what can be done with it."""

from elbowroom.app.chat.profile_text import profile_text
from elbowroom.app.chat.store import Options
from elbowroom.app.models.library.deleting import Deletion
from elbowroom.app.profiles.local_model import LocalModel
from elbowroom.app.serving.overview import LoadedModel
from elbowroom.widgets.common.controls import Card, button
from elbowroom.widgets.common.layouts import boxed, column, row
from elbowroom.widgets.common.text import Label, Line, explain


class Details(Card):
    def __init__(self) -> None:
        self.name, self.path, self.about = Line(role="heading"), Line(role="small"), Label(wrap=True)
        self.delete, self.set_up = button("Delete…"), button("Change settings")
        self.start = button("Start", role="primary")
        self.keep, self.confirm = button("Keep it"), button("Delete", role="danger")
        self._actions = boxed(row(self.delete, self.set_up, self.start))
        self._answers = boxed(row(self.keep, self.confirm))
        self.profile, self.reset = (
            Label(role="small", wrap=True),
            button("Reset", role="link", name="Reset the profile"),
        )
        self._profile = boxed(row((self.profile, 1), self.reset))
        heading = row((column(self.name, self.path, spacing=2), 1), self._actions, self._answers, spacing=16)
        super().__init__(heading, self.about, self._profile, spacing=4)

    def set(
        self,
        local_model: LocalModel,
        options: Options | None,
        running: bool,
        loaded: LoadedModel | None,
        question: Deletion | None,
        busy: bool,
    ) -> None:
        name = " ".join(filter(None, (local_model.found.name, local_model.quant)))
        self.name.setText(f"Delete {name}?" if question else name)
        self.path.setText(str(local_model.found.path))
        about = f"{loaded.summary}\nLoaded. Its plan allows it {loaded.memory}." if loaded else local_model.outlook
        about = "\n".join(filter(None, (about, local_model.size_note)))
        self.about.setText(question.consequence if question else about)
        self.profile.setText(profile := profile_text(local_model, options))
        self._profile.setVisible(bool(profile) and not question)
        self._actions.setVisible(not question)
        self._answers.setVisible(bool(question))
        for each in (self.start, self.set_up):  # A model that writes nothing is loaded by a program's request.
            each.setVisible(not local_model.role or local_model.role.writes)
        self.start.setText("Open the monitor" if running else "Start")
        self.start.setEnabled(not busy and (local_model.can_chat or not local_model.contents))
        self.set_up.setEnabled(local_model.can_chat or not local_model.contents)
        self.delete.setEnabled(local_model.ours and not busy)
        explain(self.delete, "" if local_model.ours else "Elbowroom deletes only what it downloaded or converted.")
