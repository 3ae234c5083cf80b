"""Keeps the open conversation, which the Chat page and the monitor both show, and those that are answered behind it."""

from collections.abc import Sequence
from functools import partial
from typing import Self

from PySide6.QtCore import QObject, Signal

from elbowroom.app.chat.answering import ContextOverflow
from elbowroom.app.chat.conversation import Conversation
from elbowroom.app.chat.listing import search_words
from elbowroom.app.chat.models import ChatModelList, is_running, is_user_starting, status_of
from elbowroom.app.chat.store import Attachment, Chat, ChatModel, Options, SetAside, Turn
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Progress
from elbowroom.app.planning.plan import Plan
from elbowroom.app.session.status import State
from elbowroom.widgets.chat.answers import AnswerQueue, Asking, LiveChat
from elbowroom.widgets.chat.model_state import ChatModelState
from elbowroom.widgets.common.worker import Worker, on_ui_thread
from elbowroom.widgets.supervisor_link import SupervisorLink

_STARTING = (State.PREPARING, State.LOADING)


class ChatState(QObject):
    changed = Signal()
    grew = Signal()  # Only the last turn has changed.
    jumped = Signal(object)  # This carries a turn's index, or None for the end.

    def __init__(self, link: SupervisorLink) -> None:
        super().__init__(link)
        self.link = link
        self.store = link.client.open_chats(on_ui_thread(self, self._on_written))
        self._open = LiveChat(Conversation(self.store, Chat()))
        self._left: dict[str, LiveChat] = {}  # the chats that were left during an answer, until they are opened again
        self.store_problem: Problem | None = None
        self.listed: ChatModelList | None = None
        self.models = ChatModelState(link, self)
        self.models.worker.finished.connect(self._on_listed)
        self.models.worker.failed.connect(self.report)
        self.models.failed.connect(self.report)
        self.models.started.connect(self._on_started)
        self._answers = AnswerQueue(link, self)
        self._answers.changed.connect(self.changed)
        self._answers.grew.connect(self._on_grown)
        self._answers.model_gone.connect(self.look_for_models)
        self.worker = self._answers.worker
        self.opening = Worker(self, lambda then: then(), self.report)
        self._readers: set[Worker] = set()  # These are reading documents or images for the draft.
        self._sends_once_read = False
        link.status_changed.connect(lambda: self.changed.emit())

    @classmethod
    def of(cls, link: SupervisorLink) -> Self:
        return link.findChild(cls) or cls(link)

    @property
    def conversation(self) -> Conversation:
        return self._open.conversation

    @property
    def problem(self) -> Problem | None:
        return self._open.problem

    @property
    def full(self) -> ContextOverflow | None:
        return self._open.full

    @property
    def answering(self) -> bool:
        """Tell whether the open chat's answer is being written, or waits for its turn."""
        return self._open in self._answers

    @property
    def is_queued(self) -> bool:
        return self.answering and self._answers.writing is not self._open

    @property
    def can_change_version(self) -> bool:
        return not self.answering and self.conversation.editing is None

    @property
    def chat(self) -> Chat:
        return self.conversation.chat

    @property
    def can_ask(self) -> bool:
        return not self.answering and not self.link.status.holds

    @property
    def plan(self) -> Plan | None:
        """Return the plan with which this chat's model runs, if it does."""
        model, status = self.chat.model, self.link.status
        return status_of(model, status).plan if is_running(model, status) else None

    @property
    def missing(self) -> Problem | None:
        """Return why no model can answer, as of the last look."""
        listed = self.listed
        is_current = listed and listed.wanted == self.chat.model and not is_user_starting(self.link.status)
        return listed.problem if listed and is_current else None

    @property
    def loading(self) -> Progress | None:
        """Return the load's progress while the answer waits for its model."""
        status = status_of(self.chat.model, self.link.status)
        if self._answers.writing is not self._open or status.state not in _STARTING:
            return None
        return status.progress or Progress("Loading the model")

    @property
    def sees_images(self) -> bool:
        if plan := self.plan:
            return bool(plan.projector)
        return bool(self.listed and self.listed.chosen and self.listed.chosen.request.projector)

    @property
    def thinks(self) -> bool:
        """Tell whether the model thinks. An answer may show that where the chat template does not."""
        plan = self.plan
        return bool(plan and plan.variant.shape.thinks) or any(turn.reasoning for turn in self.chat.turns[-2:])

    @property
    def to_leave_out(self) -> int | None:
        return self.conversation.to_leave_out(self.full, self._open.question_returned) if self.full else None

    def activity(self, chat_id: str) -> str:
        """Say what is happening to a chat's answer, or how it ended while the chat was not open."""
        live = self._open if chat_id == self.chat.id else self._left.get(chat_id)
        if live and live in self._answers:
            state = status_of(live.conversation.chat.model, self.link.status).state
            return "Writing…" if live is self._answers.writing and state not in _STARTING else "Waiting…"
        if not live or live is self._open:
            return ""
        return "New answer" if live.completed else "Not finished"

    def look_for_models(self) -> None:
        self.models.look(self.chat.model)

    def choose_model(self, model: ChatModel) -> None:
        """Choose the chat's model, which the next Send loads."""
        before, self.chat.model = self.chat.model, model
        if before != model:
            self._open.problem = self._open.full = None
        if not before or before.file != model.file:
            self._recall_options()
        self._save()
        if self.listed:
            self.look_for_models()

    def send(self) -> None:
        self.send_with(None)

    def send_with(self, longer: Plan | None) -> None:
        if self._readers:
            self._sends_once_read = True
        elif self.can_ask and self.chat.has_draft:
            self._run(Asking.QUESTION, longer)

    def set_reading_files(self, reader: Worker, failed: bool = False) -> None:
        """Note whether `reader` is reading files. A Send waits for them, and is dropped if one of them fails."""
        self._readers = {each for each in (*self._readers, reader) if each.busy}
        self._sends_once_read &= not failed
        if self._sends_once_read and not self._readers:
            self._sends_once_read = False
            self.send()
        self.changed.emit()

    def regenerate(self) -> None:
        if self.can_ask and self.chat.turns:
            self._run(Asking.AGAIN)

    def go_on(self) -> None:
        if self.can_ask and self.conversation.can_continue:
            self._run(Asking.MORE)

    def stop(self) -> None:
        self._answers.stop(self._open)

    def edit(self, index: int | None) -> None:
        if not self.answering and (index is None or index < len(self.chat.turns)):
            self.conversation.edit(index)
            self.report(None)

    def step_version(self, index: int, step: int) -> None:
        """Show an older or a newer version of the message at `index`, with the messages that followed it."""
        versions = self.chat.versions(index)
        place = versions.index(self.chat.turns[index]) + step
        if self.can_change_version and 0 <= place < len(versions):
            self.conversation.show_turn(versions[place].id)
            self.report(None)

    def set_draft(self, text: str, images: Sequence[str]) -> None:
        if (text, tuple(images)) != (self.chat.draft, self.chat.draft_images):
            self.chat.draft, self.chat.draft_images = text, tuple(images)
            self._save()

    def add_images(self, conversation: Conversation, images: Sequence[str]) -> None:
        """Add images that have been read, unless the user has left the conversation that they were meant for."""
        if conversation is self.conversation:
            self.set_draft(self.chat.draft, (*self.chat.draft_images, *images))

    def set_attachments(self, attachments: Sequence[Attachment]) -> None:
        self.chat.draft_attachments, self._open.full = tuple(attachments), None
        self._save()

    def set_options(self, options: Options) -> None:
        self.conversation.set_options(options)
        self.changed.emit()

    def set_default(self, options: Options) -> None:
        """Make these the options that new chats with this chat's model start with."""
        if self.chat.model:
            self.models.set_default(self.chat.model, options)
            self._recall_options()

    def send_everything(self) -> None:
        self.chat.left_out = 0
        self._save()

    def lengthen(self) -> None:
        if self.full and self.full.longer:
            self._retry(self.full.longer)

    def leave_out_oldest(self) -> None:
        if count := self.to_leave_out:
            self.chat.left_out = count
            self._retry()

    def new_chat(self, with_draft: bool = False) -> None:
        self.opening.cancel()
        draft = self.conversation.draft
        if with_draft:
            self.conversation.draft = Turn("user")
            self.conversation.save()
        self.show(Chat(model=None if self.missing else self.chat.model))
        if with_draft:
            self.conversation.draft = draft
        self._recall_options()
        self._save()

    def open_last(self) -> None:
        """Show the most recent conversation, unless the user begins another while it is read."""
        shown = self.chat

        def show(chat: Chat | None) -> None:
            if chat and chat.id != shown.id and self.chat is shown and (shown.draft, len(shown.turns)) == before:
                self.show(chat)

        before = shown.draft, len(shown.turns)
        self.opening.run(lambda job: partial(show, self.store.latest()))

    def open(self, chat_id: str, search: str = "") -> None:
        if conversation := self.held(chat_id):
            self.opening.cancel()
            self.show(conversation.chat, search)
        else:
            self.opening.run(lambda job: partial(self.show, self.store.load(chat_id), search))

    def show(self, chat: Chat, search: str = "") -> None:
        if chat.id != self.chat.id:
            if self.answering:
                self._left[self.chat.id] = self._open
            left = self._left.pop(chat.id, None)
            self._open = left or LiveChat(Conversation(self.store, chat))
            self._sends_once_read = False
            self.look_for_models()
        words = search_words(search)
        place = self.conversation.find(words, self.can_change_version) if words else None
        self.changed.emit()
        self.jumped.emit(place)

    def held(self, chat_id: str) -> Conversation | None:
        """Return a conversation that is in memory, and so may be newer than the stored one."""
        live = self._open if chat_id == self.chat.id else self._left.get(chat_id)
        return live.conversation if live else None

    def let_go(self, chat_id: str) -> None:
        """End a chat's answer and leave the chat, so that nothing writes to it again."""
        if chat_id == self.chat.id:
            self.stop()
            self.new_chat()
        elif left := self._left.pop(chat_id, None):
            self._answers.stop(left)

    def report(self, problem: Problem | None) -> None:
        self._open.problem, self._open.full = problem, None
        self.changed.emit()

    def dismiss(self) -> None:
        self.store_problem = None
        self.report(None)

    def close(self) -> None:
        self._answers.close()
        self.store.close()

    def _save(self) -> None:
        self.conversation.save()
        self.changed.emit()

    def _recall_options(self) -> None:
        """Give the chat its model's default options, if it has not begun and has none of its own."""
        conversation, chat, model = self.conversation, self.chat, self.chat.model

        def adopt(options: Options) -> None:
            if self.chat is chat and not chat.turns and chat.model == model and conversation.takes_defaults:
                chat.options = options
                self._save()

        if model and model.file and not chat.turns:
            self.models.recall(model, adopt)

    def _on_started(self, model: ChatModel) -> None:
        """Switch to a model that the user has started elsewhere. It takes over the question that is being answered."""
        if writing := self._answers.writing:
            if writing is not self._open and is_running(writing.conversation.chat.model, self.link.status):
                return  # that chat has lengthened its own model's context
            writing.conversation.name_writer(model.name)
        self.choose_model(model)

    def _on_grown(self, live: LiveChat) -> None:
        if live is self._open:
            self.grew.emit()

    def _on_listed(self, listed: ChatModelList) -> None:
        chat, self.listed = self.chat, listed
        # A model that is being started may have no file yet. It becomes the chat's once it has.
        if listed.wanted == chat.model and (chosen := listed.chosen) and not is_user_starting(self.link.status):
            is_new = not chat.model
            if not chat.model or chat.model.file not in chosen.files:
                chat.model = chosen.model
            if is_new:
                self._recall_options()
        self.changed.emit()

    def _retry(self, longer: Plan | None = None) -> None:
        live = self._open
        if not live.question_returned:
            self._run(Asking.MORE if live.asked is Asking.MORE else Asking.AGAIN, longer)
        elif self.chat.has_draft:
            self._run(Asking.QUESTION, longer)
        else:
            self.report(None)

    def _run(self, asking: Asking, longer: Plan | None = None) -> None:
        if asking is not Asking.QUESTION and self.conversation.editing is not None:
            self.edit(None)  # This brings back the draft that the edit had put aside.
        self._answers.ask(self._open, asking, longer)
        self.report(None)
        self.jumped.emit(None)

    def _on_written(self, problem: Problem | None) -> None:
        if isinstance(problem, SetAside):
            for live in (self._open, *self._left.values()):
                live.conversation.save_everything()
        if problem or (self.store_problem and not isinstance(self.store_problem, SetAside)):
            self.store_problem = problem
            self.changed.emit()
