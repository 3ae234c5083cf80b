"""Shows the conversation, any problem that stands in its way, and the box to write in."""

from collections.abc import Callable

from PySide6.QtCore import QEvent, Signal
from PySide6.QtGui import QDragEnterEvent, QDropEvent, QShowEvent
from PySide6.QtWidgets import QFrame, QSizePolicy, QWidget

from elbowroom.app.chat.conversation import settings_text
from elbowroom.app.chat.models import TooSlow, is_user_starting
from elbowroom.app.chat.store import Options
from elbowroom.app.common.text import one_line
from elbowroom.app.common.units import count_text
from elbowroom.app.planning.wording.changes import describe_gain
from elbowroom.widgets.chat.composer import Composer, has_files
from elbowroom.widgets.chat.offers import ImageOffer, SlowWarning
from elbowroom.widgets.chat.start_card import StartCard
from elbowroom.widgets.chat.state import ChatState
from elbowroom.widgets.chat.strip import SpeedStrip
from elbowroom.widgets.chat.text_size import TextSize
from elbowroom.widgets.chat.transcript import COLUMN_WIDTH, Transcript
from elbowroom.widgets.common.controls import Banner, ProgressView, button
from elbowroom.widgets.common.layouts import Snug, boxed, column, row
from elbowroom.widgets.common.text import Label, Placeholder, explain

_CRAMPED = 160  # With less height than this left for the conversation, the header gives up its share.


class OptionsHeader(QFrame):
    """Keeps the chat's system prompt and settings in sight, since they shape every answer."""

    def __init__(self, change: Callable[[], None]) -> None:
        super().__init__()
        self.setProperty("role", "snippet")
        self.setMaximumWidth(COLUMN_WIDTH)
        self.has_text = False
        self.prompt, self.settings = Label(wrap=True), Label(role="small", wrap=True)
        self.change = button("Change", change, "link", name="Change this chat's options")
        self.setLayout(row((column(self.prompt, self.settings, spacing=2), 1), self.change, margins=(12, 8, 8, 8)))

    def set(self, options: Options) -> None:
        prompt, settings = one_line(options.system_prompt, 280), settings_text(options)
        self.prompt.setText(prompt and f"System prompt: {prompt}")
        explain(self.prompt, one_line(options.system_prompt, 2000))
        self.prompt.setVisible(bool(prompt))
        self.settings.setText(settings)
        self.settings.setVisible(bool(settings))
        self.has_text = bool(prompt or settings)


class ChatView(QWidget):
    setup_wanted = Signal()

    def __init__(self, chats: ChatState, hint: str) -> None:
        super().__init__()
        self.setAcceptDrops(True)
        self._chats, self._hint = chats, hint
        self.transcript, self.composer = Transcript(chats), Composer(chats)
        TextSize(self, self.transcript, self.composer.question)
        self.resume = button("Resume", chats.link.supervisor.resume)
        self.choose = button("Choose a model", self._choose_model)
        self.set_up = button("Set up a model", self.setup_wanted.emit)
        self._actions = (self.resume, self.choose, self.set_up)
        self.obstacle, self.progress = Banner(*self._actions), ProgressView()
        self.resume.clicked.connect(lambda: self.composer.question.setFocus())
        self.start = StartCard(chats)
        self.start.setup_wanted.connect(self.setup_wanted)
        self.hint = Placeholder(hint, wrap=True)
        self.problem = Banner(button("Dismiss", chats.dismiss, "link"))
        self.lengthen = button("Lengthen the context", chats.lengthen)
        self.leave_out = button("Leave out the oldest messages", chats.leave_out_oldest)
        self.start_anew = button("Start a new chat", lambda: chats.new_chat(with_draft=True))
        choices = (self.lengthen, self.leave_out, self.start_anew)
        self._choices = boxed(row(*choices, spacing=6))
        self.undo = button("", self._undo, "link")
        self.note = Label(role="small", wrap=True)
        self._note_row = boxed(row((self.note, 1), self.undo))
        self.slow, self.image_offer = SlowWarning(chats), ImageOffer(chats, self.setup_wanted.emit)
        for card in (self.slow, self.image_offer):
            card.left.connect(self.composer.question.setFocus)
        self.strip = SpeedStrip(chats)
        box = column(self.composer, self.strip, spacing=4)
        notices = (self.start, self.obstacle, self.problem, self._choices, self.progress)
        foot = self.foot = Snug(column(*notices, self._note_row, self.slow, self.image_offer, box, spacing=8))
        foot.setMaximumWidth(COLUMN_WIDTH)
        scroll_bar_width = 10
        centred = row(None, (foot, 1000), None, spacing=0, margins=(0, 0, scroll_bar_width, 0))
        self.header = OptionsHeader(self.composer.open_options)
        head = row(None, (self.header, 1000), None, spacing=0, margins=(0, 0, scroll_bar_width, 0))
        for each in (self.hint, self.transcript):  # These give way to whatever waits for the user's choice.
            each.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Ignored)
        self.setLayout(column(head, (self.hint, 1), (self.transcript, 1), centred, spacing=8))
        chats.changed.connect(self._refresh)
        self._refresh()

    def event(self, event: QEvent) -> bool:
        if event.type() in (QEvent.Type.LayoutRequest, QEvent.Type.Resize):
            self._place_header()
        return super().event(event)

    def showEvent(self, event: QShowEvent) -> None:
        self._chats.look_for_models()

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        # Otherwise the window would open the file as a model.
        if event.mimeData().hasUrls() or has_files(event.mimeData()):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        self.composer.question.insertFromMimeData(event.mimeData())
        event.acceptProposedAction()

    def _place_header(self) -> None:
        self.header.setVisible(self.header.has_text and self.height() - self.foot.sizeHint().height() >= _CRAMPED)

    def _undo(self) -> None:
        if self._chats.conversation.editing is None:
            self._chats.send_everything()
        else:
            self._chats.edit(None)

    def _refresh(self) -> None:
        chats = self._chats
        self.header.set(chats.chat.options)
        self._place_header()
        self._show_obstacle()
        self.progress.set(chats.loading if self.start.isHidden() else None)
        self.hint.setText(self.start.hint or self._hint)
        self.hint.setVisible(not chats.chat.turns)
        self.transcript.setVisible(bool(chats.chat.turns))
        self._show_problem()
        note, undo = self._note()
        self.note.setText(note)
        self.undo.setText(undo)
        self.undo.setAccessibleName(undo or "Undo")
        self.undo.setVisible(bool(undo))
        self._note_row.setVisible(bool(note))

    def _choose_model(self) -> None:
        self.composer.picker.setFocus()
        self.composer.picker.showPopup()

    def _show_obstacle(self) -> None:
        chats, status = self._chats, self._chats.link.status
        if status.holds:
            text, action = f"{status.room_line} Press Resume to go on chatting.", self.resume
        else:
            text = str(chats.missing or "") if self.start.isHidden() else ""
            action = self.choose if chats.listed and chats.listed.choices else self.set_up
        self.obstacle.say(text, "warning" if status.holds or chats.chat.model else "info")
        for each in self._actions:
            each.setVisible(each is action)

    def _show_problem(self) -> None:
        chats = self._chats
        full = None if chats.link.status.holds else chats.full  # The choices for a full context wait for Resume.
        self._choices.setVisible(full is not None)
        if not full:
            self.problem.report((None if isinstance(chats.problem, TooSlow) else chats.problem) or chats.store_problem)
            return
        count, plan = chats.to_leave_out, chats.plan
        advice = "Choose how to go on." if count or full.longer else "Shorten the message, or attach less."
        price = (
            f"\nA longer context restarts the model. {describe_gain(plan, full.longer)}" if full.longer and plan else ""
        )
        self.problem.say(f"{full.what} {advice}{price}")
        self.lengthen.setVisible(full.longer is not None)
        if full.longer:
            self.lengthen.setText(f"Lengthen to {full.longer.context_per_request:,} tokens")
            explain(self.lengthen, "Restarts the model, and goes on.")
        self.leave_out.setVisible(bool(count))
        self.leave_out.setEnabled(chats.can_ask)
        self.leave_out.setText(f"Leave out the oldest {count_text(count or 0, 'message')}")
        self.start_anew.setVisible(bool(chats.chat.turns))

    def _note(self) -> tuple[str, str]:
        chats, chat = self._chats, self._chats.chat
        if chats.conversation.editing is not None:
            return "Editing. The earlier message and all that followed it are kept as a version.", "Cancel"
        notes = [f"The model does not see the oldest {count_text(chat.left_out, 'message')}."] if chat.left_out else []
        is_warned = isinstance(chats.problem, TooSlow)
        if chat.model and not chats.plan and chats.can_ask and not chats.missing and not is_warned:
            status = chats.link.status
            other = f", in place of {status.model_name} unless both fit" if status.wants_card else ""
            notes += [] if is_user_starting(status) else [f"Send loads {chat.model.name}{other}."]
        elif chats.plan and not chats.sees_images and any(turn.images for turn in chat.turns[:-2]):
            notes.append("This model does not see the earlier images.")
        return " ".join(notes), "Include them" if chat.left_out else ""
