"""Keeps the models that the chat can choose from, and the default options that the user has set for each."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from PySide6.QtCore import QObject, Signal

from elbowroom.app.chat.markdown import parser
from elbowroom.app.chat.models import ChatModelList, is_user_starting, running_model
from elbowroom.app.chat.store import ChatModel, Options
from elbowroom.app.common.errors import Problem
from elbowroom.app.planning.request import LoadOrigin
from elbowroom.app.session.status import State, Status
from elbowroom.widgets.common.worker import Worker, on_ui_thread
from elbowroom.widgets.supervisor_link import SupervisorLink


class ChatModelState(QObject):
    started = Signal(object)  # the ChatModel that the user has started outside the chat
    failed = Signal(object)  # the Problem that kept a change of the stored options from being saved

    def __init__(self, link: SupervisorLink, parent: QObject) -> None:
        super().__init__(parent)
        self.worker = Worker(self)
        self._client, self._is_starting = link.client, False
        self._running = running_model(link.status)
        # There is one thread, so that a recall sees each earlier save.
        self._disk = ThreadPoolExecutor(1, "chat options")
        self._deliver = on_ui_thread(self, lambda then, *values: then(*values))
        link.status_changed.connect(self._on_status)

    def look(self, wanted: ChatModel | None) -> None:
        def work(job: object) -> ChatModelList:
            parser()  # This imports the Markdown parser, so that the first answer does not wait for that.
            return self._client.chat.models(wanted)

        self.worker.follow(work)

    def set_default(self, model: ChatModel, options: Options) -> None:
        self._change(lambda: self._client.model_chat_options.set_default(model.file, options))

    def change_prompts(self, changes: dict[str, Options | None]) -> None:
        self._change(lambda: self._client.model_chat_options.change_prompts(changes))

    def recall(self, model: ChatModel, then: Callable[[Options], None]) -> None:
        store = self._client.model_chat_options
        self._disk.submit(lambda: self._deliver(then, store.default(model.file) or Options()))

    def _change(self, change: Callable[[], None]) -> None:
        def work() -> None:
            try:
                change()
            except Problem as problem:
                self._deliver(self.failed.emit, problem)

        self._disk.submit(work)

    def _on_status(self, status: Status) -> None:
        """Announce a model that the user has started, once it is planned.

        A start that fails sooner may have no file.
        """
        is_new_start = is_user_starting(status) and not status.recoveries
        has_ended = status.state in (State.STOPPED, State.FAILED)
        goes_on = not has_ended and not (status.request and status.request.origin is not LoadOrigin.USER)
        self._is_starting = is_new_start or (self._is_starting and goes_on)
        if has_ended:
            self._running = None
        elif status.state in (State.LOADING, State.READY) and (model := running_model(status)):
            # A fix or new settings restart the same model.
            is_restart = self._running is not None and self._running.file == model.file
            if self._is_starting and not is_restart:
                self.started.emit(model)
            self._is_starting, self._running = False, model
