"""Says why the chat's model will not do for a message, with the ways on as buttons."""

from collections.abc import Callable, Sequence
from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFrame, QPushButton

from elbowroom.app.chat.models import ModelOffer, TooSlow, is_user_starting
from elbowroom.app.common.text import one_line
from elbowroom.widgets.chat.state import ChatState
from elbowroom.widgets.common.controls import button
from elbowroom.widgets.common.layouts import boxed, column, row
from elbowroom.widgets.common.text import Label, restyle
from elbowroom.widgets.common.worker import Worker

_MOST_OFFERS = 2


class OfferCard(QFrame):
    """Shows what is wrong, what would help, and a button for each offer. The first offer is the one to take."""

    left = Signal()  # A button that may have had the focus is about to go.

    def __init__(self, take: Callable[[ModelOffer], None], *others: QPushButton) -> None:
        super().__init__()
        self.setProperty("role", "banner")
        restyle(self, "tone", "warning")
        self._take = take
        self.offers: Sequence[ModelOffer] = ()
        self.what, self.about = Label(role="strong", wrap=True), Label(wrap=True)
        self.buttons = [button("Switch", partial(self._press, at)) for at in range(_MOST_OFFERS)]
        self.buttons[0].setProperty("role", "primary")
        self._gains = [Label(wrap=True) for _ in self.buttons]
        self._rows = [boxed(row((gain, 1), press)) for gain, press in zip(self._gains, self.buttons, strict=True)]
        self.body = column(row((self.what, 1), *others), self.about, *self._rows, spacing=6, margins=(14, 10, 12, 10))
        self.setLayout(self.body)
        self.hide()

    def say(self, what: str, about: str = "", offers: Sequence[ModelOffer] = ()) -> None:
        """Show `what`, or hide the card if it is empty."""
        self.offers = offers
        self.what.setText(what)
        self.about.setText(about)
        self.about.setVisible(bool(about))
        for at, each in enumerate(self._rows):
            each.setVisible(at < len(offers))
        for offer, gain, press in zip(offers, self._gains, self.buttons, strict=False):
            gain.setText(offer.about)
            press.setText(offer.button)
            press.setAccessibleDescription(offer.about)
        self.setVisible(bool(what))

    def _press(self, at: int) -> None:
        self.left.emit()
        self._take(self.offers[at])


def send_with_offer(chats: ChatState, offer: ModelOffer) -> None:
    if offer.model:
        chats.choose_model(offer.model)
    chats.send_with(offer.plan)


def slow_warning(chats: ChatState) -> TooSlow | None:
    """Return the warning that waits for an answer. The other cards make way for it, since a small window holds one."""
    return chats.problem if isinstance(chats.problem, TooSlow) and chats.chat.has_draft and chats.can_ask else None


class SlowWarning(OfferCard):
    """Shows when a message has come back into the box because its model is too slow."""

    def __init__(self, chats: ChatState) -> None:
        anyway = button("Send anyway")
        super().__init__(partial(send_with_offer, chats), anyway)
        self._chats, self.anyway = chats, anyway
        anyway.clicked.connect(self._send_anyway)
        chats.changed.connect(self._refresh)

    def _send_anyway(self) -> None:
        self.left.emit()
        if model := (chat := self._chats.chat).model:
            chat.slow_accepted += (model.file,)
        self._chats.send()

    def _refresh(self) -> None:
        if slow := slow_warning(self._chats):
            self.say(slow.what, "" if slow.offers else slow.next_step, slow.offers)
        else:
            self.say("")


class ImageOffer(OfferCard):
    """Shows while the draft or the last question has an image that the model does not see."""

    def __init__(self, chats: ChatState, find_model: Callable[[], None]) -> None:
        browse = button("Find a model that sees", find_model)
        super().__init__(self._load, browse)
        self._chats, self.browse = chats, browse
        self.worker = Worker(self, self._on_found, lambda problem: self._on_found([]))
        self._found: Sequence[ModelOffer] | None = None
        self._found_for: object = None
        chats.changed.connect(self._refresh)

    def _load(self, offer: ModelOffer) -> None:
        """Start the model as the user's own start, which the chat follows and takes for its model."""
        self._chats.link.supervisor.apply(offer.plan)

    def _on_found(self, offers: Sequence[ModelOffer]) -> None:
        self._found = offers
        self._refresh()

    def _refresh(self) -> None:
        chats, chat = self._chats, self._chats.chat
        has_images = chat.draft_images or any(turn.images for turn in chat.turns[-2:])
        is_settled = chats.can_ask and not is_user_starting(chats.link.status) and not chats.missing
        if not (has_images and (model := chat.model) and is_settled) or chats.sees_images or slow_warning(chats):
            self._found_for = None
            self.worker.cancel()
            self.say("")
            return
        if self._found_for != model:
            self._found_for, self._found = model, None
            self.worker.run(lambda job: list(chats.link.client.chat.adviser(model, job).for_images()))
        about = "Looking for a way to see them…" if self._found is None else ""
        self.browse.setVisible(self._found is not None and not self._found)
        self.say(
            f"{one_line(model.name, 60)} does not see images, so it gets only your text.", about, self._found or ()
        )
