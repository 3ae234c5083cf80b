"""Edits a conversation, and hands every change to the store as it happens."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from elbowroom.app.chat.answering import ContextOverflow, content_of
from elbowroom.app.chat.asking import RESTART, Answer, Piece
from elbowroom.app.chat.revising import with_edited_answer, without_message
from elbowroom.app.chat.store import Chat, ChatModel, ChatStore, Options, Turn, new_id
from elbowroom.app.common.text import one_line
from elbowroom.app.common.units import count_text, rate_text

_TITLE_LENGTH = 60
_KEPT_SHARE = 0.6  # Trimming keeps this share of the context, so that more than one further answer fits.
CUT_SHORT = "Cut short"  # The engine ended during the answer.
UNFINISHED = "Interrupted"  # The app ended during the answer. This is stored from the start, so a kill leaves it too.
_THEN = ", then "  # This joins the names of the models that have written one answer.
_NO_DRAFT = Turn("user")


@dataclass(frozen=True)
class _Undo:
    """Remembers how things stood before a question that has no answer yet."""

    chat: Chat
    question: Turn | None
    editing: int | None


class Conversation:
    def __init__(self, store: ChatStore, chat: Chat) -> None:
        self.chat = chat
        if not chat.model:  # older releases kept only the name beside each answer
            chat.model = next((ChatModel(turn.model) for turn in reversed(chat.turns) if turn.model), None)
        self.editing: int | None = None  # The draft will become a new version of the question at this index.
        self.takes_defaults = not chat.title  # until it has options of its own, it follows its model's default
        self._store = store
        self._undo: _Undo | None = None
        self._put_aside = _NO_DRAFT  # This keeps the draft while an earlier question is edited.
        self._stored = bool(chat.title)
        self._restarted = False  # the answer is being written anew
        self._writer = ""  # the model's name
        self._begun: Turn | None = None  # This is the answer as it stood, while it is being continued.
        self.before_deletions: list[Chat] = []  # They can be undone, the last one first, until the messages change.

    @property
    def can_continue(self) -> bool:
        """Tell whether the chat ends with an answer that the model did not finish, or that the user has edited."""
        return any(turn.note or turn.edited for turn in self.chat.turns[-1:])

    @property
    def draft(self) -> Turn:
        return _draft_of(self.chat)

    @draft.setter
    def draft(self, turn: Turn) -> None:
        chat = self.chat
        chat.draft, chat.draft_images, chat.draft_attachments = turn.text, turn.images, turn.attachments

    def next_prompt(self) -> list[Turn]:
        """Return all that the model would read if the draft were sent now."""
        chat = self.chat
        return [Turn("system", chat.options.system_prompt), *chat.turns[chat.left_out : self.editing], self.draft]

    def name_writer(self, model: str) -> None:
        """Name the model that writes from here on. Words that another has written keep that one's name."""
        self._writer = model
        if self._undo:
            self.chat.turns[-1] = replace(self.chat.turns[-1], model=model)

    def set_options(self, options: Options) -> None:
        self.chat.options, self.takes_defaults = options, False
        self.save()

    def show_turn(self, turn_id: str) -> None:
        """Go over to the version of the conversation that has this turn."""
        chat = self.chat
        chat.show_turn(turn_id)
        questions = [index for index, turn in enumerate(chat.turns[: chat.left_out + 1]) if turn.role == "user"]
        chat.left_out = max(questions, default=0)
        self.save()

    def find(self, words: Sequence[str], in_other_versions: bool) -> int | None:
        """Return the place of the first turn that has the most of the words, and show its version."""
        turns = [turn for _, turn in self.chat.every_turn()] if in_other_versions else self.chat.turns
        counts = [sum(word in turn.text.casefold() for word in words) for turn in turns]
        if not any(counts):
            return None
        found = turns[counts.index(max(counts))]
        if found not in self.chat.turns:
            self.show_turn(found.id)
        return self.chat.turns.index(found)

    def save(self, turns: Sequence[Turn] = (), deleted: Iterable[str] = ()) -> None:
        """Store the chat and these turns. Until its answer begins, a question is stored as the draft."""
        chat = self._without_question(self._undo) if self._undo else self.chat
        if self.editing is not None:  # neither the edit nor the draft behind it may be lost
            chat = replace(chat, draft=f"{chat.draft}\n{self._put_aside.text}".rstrip())
            chat.draft_images += self._put_aside.images
            chat.draft_attachments += self._put_aside.attachments
        if chat.turns or chat.has_draft or (chat.options.system_prompt and not self.takes_defaults):
            opening = _draft_of(chat) if chat.has_draft else Turn("system", chat.options.system_prompt)
            self._store.save(replace(chat, title=chat.title or _title(opening)), turns, deleted)
            self._stored = True
        elif self._stored:
            self._store.delete(chat.id)
            self._stored = False

    def save_everything(self, deleted: Iterable[str] = ()) -> None:
        self.save([turn for _, turn in (self._undo.chat if self._undo else self.chat).every_turn()], deleted)

    def edit_answer(self, index: int, text: str) -> None:
        if text.strip() and text != self.chat.turns[index].text:
            self.before_deletions.clear()
            self._take_messages(with_edited_answer(self.chat, index, text))

    def delete_message(self, index: int) -> None:
        """Erase a message from the store at once. Only memory holds it for an undo, so a kill leaves none of it."""
        chat, gone = self.chat, self.chat.turns[index]
        self.before_deletions.append(replace(chat))
        after = without_message(chat, index)
        if gone.role == "user" and chat.title == _title(gone):  # The title would keep the deleted words.
            chat.title = _title(after.turns[0]) if after.turns else ""
        self._take_messages(after)

    def undo_deletion(self) -> None:
        chat, before = self.chat, self.before_deletions.pop()
        if not chat.title or any(turn.role == "user" and chat.title == _title(turn) for _, turn in chat.every_turn()):
            chat.title = before.title
        self._take_messages(before)

    def edit(self, index: int | None) -> None:
        """Begin to edit the question at `index`, or give up the edit if that is None."""
        chat = self.chat
        if self.editing is None:
            self._put_aside = self.draft
        self.editing = index
        self.draft = self._put_aside if index is None else chat.turns[index]
        self.save()

    def ask(self, model: str) -> list[Turn]:
        """Turn the draft into a question, and return the turns to send."""
        chat, editing = self.chat, self.editing
        question = replace(self.draft, text=chat.draft.strip("\n").rstrip())
        self.draft = _NO_DRAFT if editing is None else self._put_aside
        return self._begin(len(chat.turns) if editing is None else editing, question, model)

    def ask_again(self, model: str) -> list[Turn]:
        turns = self.chat.turns
        return self._begin(len(turns) - (turns[-1].role == "assistant"), None, model)

    def go_on(self, model: str) -> list[Turn]:
        """Reopen the last answer, and return the turns to send. They end with that answer."""
        chat, self._restarted, self._writer = self.chat, False, model
        self.before_deletions.clear()
        self._begun = chat.turns[-1]
        chat.left_out = max(min(chat.left_out, len(chat.turns) - 2), 0)
        return chat.turns[chat.left_out :]

    def add(self, pieces: Sequence[Piece]) -> None:
        chat = self.chat
        for piece in pieces:
            if self._restarted and piece.text:
                self._restart()
            if (answer := chat.turns[-1]) is self._begun:
                answer, chat.updated = self._reopened(answer), time.time()
            if piece == RESTART:
                self._restarted, answer = True, replace(answer, note=CUT_SHORT)
            elif piece.is_reasoning:
                answer = replace(answer, reasoning=answer.reasoning + piece.text)
            else:
                answer = replace(answer, text=answer.text + piece.text)
            chat.turns[-1] = answer
            if self._undo and (answer.text + answer.reasoning).strip():
                self._undo = None
                chat.title, chat.updated = chat.title or _title(chat.turns[0]), time.time()
                self.save(chat.turns[-2:])
        if not self._undo:
            self.save(chat.turns[-1:])

    def end(self, answer: Answer | None, note: str = "") -> bool:
        """Finish the answer. If nothing was answered, return False and make the question the draft again."""
        if undo := self._undo:
            if undo.editing is not None:
                self._put_aside, self.draft = self.draft, _NO_DRAFT
            self.chat, self.editing, self._undo = self._without_question(undo), undo.editing, None
            self.save()
            return False
        turn, begun, self._begun = self.chat.turns[-1], self._begun, None
        if turn is begun:  # Nothing was added, but the model may have found that the answer was complete.
            turn = replace(turn, note=note) if answer else turn
        elif answer and not turn.edited:
            # An answer that was stopped has no count, so its whole length is unknown.
            read, tokens = answer.reading, begun.tokens and begun.tokens + answer.tokens if begun else answer.tokens
            turn = replace(turn, note=note, tokens=tokens, prefill_tps=read.prefill_tps, decode_tps=read.decode_tps)
        else:
            turn = replace(turn, note=note)
        self.chat.turns[-1] = turn
        self.save([turn])
        return True

    def to_leave_out(self, full: ContextOverflow, new_question: bool) -> int | None:
        """Return how many of the oldest turns to leave out so that the rest fit, or None if no more can go.

        Their tokens are estimated from their length.
        """
        chat = self.chat
        turns = [*chat.turns[: self.editing], self.draft] if new_question else chat.turns
        sizes = [len(content_of(turn)) + 20 for turn in turns]
        allowed = sum(sizes[chat.left_out :]) * _KEPT_SHARE * full.context_size / max(full.tokens, 1)
        left, first = sum(sizes[chat.left_out :]), None
        for index in range(chat.left_out + 1, len(turns)):
            left -= sizes[index - 1]
            if turns[index].role == "user":
                first = index
                if left <= allowed:
                    break
        return first

    def _begin(self, index: int, question: Turn | None, model: str) -> list[Turn]:
        """Start an answer at `index`, and return the turns to send. What stood there is kept as another version."""
        chat, self._restarted, self._writer = self.chat, False, model
        self.before_deletions.clear()
        self._undo, self.editing = _Undo(replace(chat), question, self.editing), None
        version = chat.branch(index)
        if question:
            chat.turns.append(replace(question, version=version))
        chat.left_out = min(chat.left_out, len(chat.turns) - 1)
        sent = chat.turns[chat.left_out :]
        chat.turns.append(Turn("assistant", model=model, note=UNFINISHED, version=1 if question else version))
        self.save()
        return sent

    def _restart(self) -> None:
        """Start the answer again. The half answer that an engine left behind is kept as a version of the new one."""
        chat, half, self._restarted = self.chat, self.chat.turns[-1], False
        if self._undo:  # The half answer has no words yet, so there is nothing to keep.
            version = chat.turns.pop().version
        else:
            self.save([half])
            version = chat.branch(len(chat.turns) - 1)
        fresh = self._reopened(self._begun) if self._begun else Turn("assistant", model=self._writer or half.model)
        chat.turns.append(replace(fresh, id=new_id(), note=UNFINISHED, version=version))

    def _reopened(self, begun: Turn) -> Turn:
        """Return an answer that goes on, without the figures of its start and with the name of each of its writers."""
        writers = _THEN.join(dict.fromkeys(filter(None, [*begun.model.split(_THEN), self._writer])))
        return replace(begun, model=writers, note=UNFINISHED, tokens=0, prefill_tps=None, decode_tps=None)

    def _take_messages(self, other: Chat) -> None:
        """Take over another chat's messages. All are stored again, since many may now follow another turn."""
        chat = self.chat
        deleted = {turn.id for _, turn in chat.every_turn()} - {turn.id for _, turn in other.every_turn()}
        chat.turns, chat.other_versions, chat.left_out = other.turns, other.other_versions, other.left_out
        self.save_everything(deleted)

    def _without_question(self, undo: _Undo) -> Chat:
        before = undo.chat
        chat = replace(self.chat, turns=before.turns, other_versions=before.other_versions, left_out=before.left_out)
        if question := undo.question:
            chat.draft = f"{question.text}\n{chat.draft}" if chat.draft else question.text
            chat.draft_images = question.images + chat.draft_images
            chat.draft_attachments = question.attachments + chat.draft_attachments
        return chat


def speeds_text(turn: Turn) -> str:
    """Describe an answer's note, its length and the speeds that the engine measured."""
    parts = ["Edited by you" if turn.edited else "", turn.note]
    for verb, rate in (("Reading", turn.prefill_tps), ("Writing", turn.decode_tps)):
        parts.append(f"{verb} {rate_text(rate)} tokens/s" if rate else "")
    parts.append(count_text(turn.tokens, "token") if turn.tokens else "")
    return " · ".join(filter(None, parts))


def settings_text(options: Options) -> str:
    """Name each option, other than the system prompt, that is not left to the model."""
    parts = []
    if not options.thinking:
        parts.append("Thinking off")
    elif (budget := options.thinking_budget) is not None:
        parts.append(f"Thinking budget {count_text(budget, 'token')}" if budget else "Thinking without a limit")
    if options.answer_limit:
        parts.append(f"Longest answer {count_text(options.answer_limit, 'token')}")
    for name, value in options.sampling.items():
        parts.append(f"{name.replace('_', '-' if name[-2:-1] == '_' else ' ').capitalize()} {value:.10g}")
    return " · ".join(parts)


def _draft_of(chat: Chat) -> Turn:
    return Turn("user", chat.draft, images=chat.draft_images, attachments=chat.draft_attachments)


def _title(question: Turn) -> str:
    names = ", ".join(each.name for each in question.attachments)
    return one_line(question.text[:1000], _TITLE_LENGTH) or one_line(names, _TITLE_LENGTH) or "Image"
