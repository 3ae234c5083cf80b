"""Changes saved chats and their messages, whichever chat is open, and undoes deletions.

What is deleted leaves the disk at once. Only memory holds it for the undo, so quitting or a kill makes it final.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from PySide6.QtCore import QObject, QTimer, Signal

from elbowroom.app.chat.conversation import Conversation
from elbowroom.app.chat.export import export_chat
from elbowroom.app.chat.listing import ChatSummary
from elbowroom.app.chat.store import Chat, DamagedChat
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.text import one_line
from elbowroom.widgets.chat.state import ChatState
from elbowroom.widgets.common.worker import Work, Worker

_UNDO_MS = 20_000


@dataclass(frozen=True)
class _Deletion:
    text: str
    conversation: Conversation
    index: int | None = None  # The message stood here. This is None for a whole chat.
    was_open: bool = True

    @property
    def is_whole_chat(self) -> bool:
        return self.index is None


class Revisions(QObject):
    deleted = Signal()
    changed = Signal()  # There is something else to undo, or nothing.

    def __init__(self, chats: ChatState) -> None:
        super().__init__(chats)
        self._chats = chats
        self._deletions: list[_Deletion] = []
        self._queue: list[tuple[Work, Callable[..., None], Callable[[Problem], None]]] = []
        self._worker = Worker(self, self._on_end, self._on_end)
        self.expiry = QTimer(self, singleShot=True, interval=_UNDO_MS)
        self.expiry.timeout.connect(lambda: self._keep(lambda deletion: False))
        chats.changed.connect(lambda: self._keep(self._can_be_undone))

    @classmethod
    def of(cls, chats: ChatState) -> Self:
        return chats.findChild(cls) or cls(chats)

    @property
    def undoable(self) -> str:
        """Describe the deletion that Undo would take back, if there is one."""
        return self._deletions[-1].text if self._deletions else ""

    @property
    def deleted_at(self) -> int | None:
        """Return where the message stood that Undo would bring back."""
        return self._deletions[-1].index if self._deletions else None

    @property
    def deleted_chat(self) -> ChatSummary | None:
        """Return the chat that Undo would bring back."""
        if not self._deletions or not self._deletions[-1].is_whole_chat:
            return None
        chat = self._deletions[-1].conversation.chat
        return ChatSummary(chat.id, "", chat.updated, chat.pinned)

    def rename(self, chat_id: str, title: str) -> None:
        if title := one_line(title, 200):
            self._change(chat_id, "title", title)

    def pin(self, chat_id: str, pinned: bool) -> None:
        self._change(chat_id, "pinned", pinned)

    def export(self, chat_id: str, path: Path) -> None:
        def write(conversation: Conversation) -> None:
            chat = replace(conversation.chat, turns=list(conversation.chat.turns))
            self._run(lambda job: export_chat(chat, path), lambda _: None, self._chats.report)

        self._with(chat_id, write)

    def edit_answer(self, turn_id: str, text: str) -> None:
        chats = self._chats
        index = next((index for index, turn in enumerate(chats.chat.turns) if turn.id == turn_id), None)
        if index is not None and chats.can_change_version:
            chats.conversation.edit_answer(index, text)
            chats.report(None)

    def delete_message(self, index: int) -> None:
        chats, turns = self._chats, self._chats.chat.turns
        if not chats.can_change_version:
            return
        what = "Answer" if turns[index].role == "assistant" else "Message"
        if any(turn.role == "assistant" for turn in turns[index + 1 : index + 2]):
            what = "Message and answer"
        chats.conversation.delete_message(index)
        self._note(_Deletion(f"{what} deleted", chats.conversation, index))
        chats.report(None)
        self.deleted.emit()

    def delete_chat(self, chat_id: str) -> None:
        chats = self._chats

        def delete(conversation: Conversation) -> None:
            was_open = conversation is chats.conversation
            chats.let_go(chat_id)
            chats.store.delete(chat_id)
            title = one_line(conversation.chat.title or conversation.chat.draft, 32)
            self._note(_Deletion(f"Deleted “{title}”" if title else "Chat deleted", conversation, None, was_open))
            chats.changed.emit()
            self.deleted.emit()

        def delete_unread(problem: Problem) -> None:
            if not isinstance(problem, DamagedChat):
                return chats.report(problem)
            chats.store.delete(chat_id)
            return chats.report(None)

        self._with(chat_id, delete, delete_unread)

    def undo(self) -> None:
        if not self._deletions:
            return
        deletion, chats = self._deletions.pop(), self._chats
        if not deletion.is_whole_chat:
            deletion.conversation.undo_deletion()
            chats.report(None)
        else:
            if deletion.conversation.editing is not None:
                deletion.conversation.edit(None)
            deletion.conversation.save_everything()
            chats.show(deletion.conversation.chat) if deletion.was_open else chats.changed.emit()
        self.expiry.start()
        self.changed.emit()

    def _note(self, deletion: _Deletion) -> None:
        self._chats.link.supervisor.forget_conversations()
        self._deletions.append(deletion)
        self.expiry.start()
        self.changed.emit()

    def _can_be_undone(self, deletion: _Deletion) -> bool:
        """A message can come back until its chat is left or its messages change again."""
        chats, conversation = self._chats, deletion.conversation
        is_as_left = conversation is chats.conversation and chats.can_change_version
        return deletion.is_whole_chat or (is_as_left and bool(conversation.before_deletions))

    def _keep(self, wanted: Callable[[_Deletion], bool]) -> None:
        if final := [each for each in self._deletions if not wanted(each)]:
            self._deletions = [each for each in self._deletions if each not in final]
            for deletion in final:
                deletion.conversation.before_deletions.clear()
            self.changed.emit()

    def _change(self, chat_id: str, name: str, value: object) -> None:
        def change(conversation: Conversation) -> None:
            setattr(conversation.chat, name, value)
            conversation.save()
            self._chats.changed.emit()

        self._with(chat_id, change)

    def _with(
        self,
        chat_id: str,
        act: Callable[[Conversation], None],
        on_failure: Callable[[Problem], None] | None = None,
    ) -> None:
        """Act on a conversation, which is first read from the disk unless it is in memory."""
        chats = self._chats

        def on_read(chat: Chat) -> None:  # It may have been opened or deleted meanwhile.
            if not any(each.is_whole_chat and each.conversation.chat.id == chat_id for each in self._deletions):
                act(chats.held(chat_id) or Conversation(chats.store, chat))

        if conversation := chats.held(chat_id):
            act(conversation)
        else:
            self._run(lambda job: chats.store.load(chat_id), on_read, on_failure or chats.report)

    def _run(self, work: Work, on_result: Callable[..., None], on_failure: Callable[[Problem], None]) -> None:
        """Do the work in turn. Two copies of a chat that were read together would each undo the other's change."""
        self._queue.append((work, on_result, on_failure))
        if len(self._queue) == 1:
            self._worker.run(work)

    def _on_end(self, outcome: object) -> None:
        _, on_result, on_failure = self._queue.pop(0)
        if self._queue:  # It begins only after this call has returned.
            self._worker.run(self._queue[0][0])
        on_failure(outcome) if isinstance(outcome, Problem) else on_result(outcome)
