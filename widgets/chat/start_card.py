"""Follows a start that the user has asked for: the downloads and the load, or what went wrong and its fix."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFrame

from elbowroom.app.chat.models import is_user_starting
from elbowroom.app.common.jobs import Progress
from elbowroom.app.planning.request import LoadOrigin
from elbowroom.app.session.status import State, Status
from elbowroom.widgets.chat.state import ChatState
from elbowroom.widgets.common.controls import Banner, ProgressView, button
from elbowroom.widgets.common.engine_update import EngineUpdate
from elbowroom.widgets.common.layouts import column, row
from elbowroom.widgets.common.text import Label, Line


class StartCard(QFrame):
    setup_wanted = Signal()

    def __init__(self, chats: ChatState) -> None:
        super().__init__()
        self.setProperty("role", "snippet")
        self._chats, self._follows = chats, False
        self._engine_progress: Progress | None = None
        self._has_run = False  # A crash passes through the states of a start, but is no failure to start.
        link = chats.link
        self.title, self.progress, self.recoveries = Line(role="strong"), ProgressView(), Label(role="small", wrap=True)
        self.cancel = button("Cancel", link.supervisor.unload, "link", name="Cancel the start")
        self.again = button("Start again", link.supervisor.load_again, "link")
        self.other = button("Choose another", self.setup_wanted.emit, "link", name="Choose another model")
        self.dismiss = button("Dismiss", self._dismiss, "link")
        self.offer = button("Apply", link.accept_offer, "primary")
        self.engine_update = EngineUpdate(link.client, link.supervisor.load_again)
        self.problem = Banner(self.offer, self.engine_update.button)
        heading = row((self.title, 1), self.cancel, self.again, self.other, self.dismiss, spacing=4)
        parts = (heading, self.progress, self.recoveries, self.problem, self.engine_update)
        self.setLayout(column(*parts, spacing=6, margins=(14, 10, 14, 14)))
        link.status_changed.connect(self._show)
        chats.changed.connect(self._take_over_failure)
        self._show(link.status)

    @property
    def hint(self) -> str:
        """Return what an empty chat says while its model is on the way."""
        return "Send now, and your message will wait." if self.cancel.isVisibleTo(self) and self._follows else ""

    def show_engine(self, progress: Progress | None) -> None:
        """Show the engine's download, which began with the app and which a start has to wait for."""
        self._engine_progress = progress
        self._show(self._chats.link.status)

    def _dismiss(self) -> None:
        self._follows = False
        self.hide()
        self._chats.changed.emit()

    def _take_over_failure(self) -> None:
        """A message that waited fails with its model. That is said once, here, where the fix is."""
        chats = self._chats
        if self._follows and chats.problem and chats.problem is chats.link.status.problem:
            chats.report(None)

    def _show(self, status: Status) -> None:
        is_starting = is_user_starting(status)
        is_users = status.request is not None and status.request.origin is LoadOrigin.USER
        has_ended = status.state in (State.STOPPED, State.FAILED)
        is_over = not is_users or status.state in (State.READY, State.ASLEEP, State.TUNING)
        self._has_run = status.state is State.READY or (self._has_run and status.state is not State.LOADING)
        before = self.isHidden(), self.hint
        self._follows = is_starting or (self._follows and not is_over)
        self.setHidden(not self._follows)
        if self._follows:
            name = status.model_name
            ending = f"Could not start {name}" if status.problem else f"{name} was not started"
            ending = f"{name} is not running" if self._has_run else ending
            waiting = f"{name} starts after the pause" if status.holds else f"Starting {name}"
            self.title.setText(ending if has_ended else waiting)
            progress = self._engine_progress or status.progress or Progress("Getting ready")
            self.progress.set(progress if is_starting else None)
            self.recoveries.setText(status.change(None))
            self.recoveries.setVisible(bool(self.recoveries.text()))
            self.problem.report(status.problem)
            self.engine_update.offer_for(status.problem)
            self.offer.setVisible(status.offer is not None)
            self.cancel.setVisible(is_starting)
            for each in (self.again, self.other, self.dismiss):
                each.setVisible(has_ended)
        if before != (self.isHidden(), self.hint):
            self._chats.changed.emit()
            if not is_starting:
                self._chats.look_for_models()
