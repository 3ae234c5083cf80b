"""Offers the ways on for documents that do not fit the context: a range of one, a longer context or another model."""

import math
from collections.abc import Callable, Mapping
from functools import partial

from elbowroom.app.chat.forecast import ReadingForecast, forecast_text
from elbowroom.app.chat.models import ModelOffer
from elbowroom.app.chat.ranges import Division
from elbowroom.app.chat.store import Attachment
from elbowroom.app.common.text import one_line
from elbowroom.widgets.chat.offers import OfferCard, send_with_offer, slow_warning
from elbowroom.widgets.chat.state import ChatState
from elbowroom.widgets.common.controls import SpinBox, button
from elbowroom.widgets.common.layouts import boxed, row
from elbowroom.widgets.common.text import Label, Line
from elbowroom.widgets.common.worker import Worker

_LONG_WAIT = 300  # Beyond this many seconds of reading, a quicker model is looked for too.


class TooLongCard(OfferCard):
    def __init__(self, chats: ChatState, put: Callable[[Attachment, Attachment, Attachment], None]) -> None:
        """`put` gets the attachment to replace, the range that takes its place, and the whole document."""
        super().__init__(partial(send_with_offer, chats))
        self._chats, self._put = chats, put
        self.worker = Worker(self, self._on_found, lambda problem: None)
        self._forecast: ReadingForecast | None = None
        self._longest: Attachment | None = None
        self._division: Division | None = None
        self._other: ModelOffer | None = None
        self._unit, self._count, self.first, self.last = Label(), Line(), SpinBox(), SpinBox()
        self.use_range = button("Use this range", self._use_range)
        self._range = boxed(
            row(self._unit, self.first, Label("to"), self.last, (self._count, 1), self.use_range, spacing=6)
        )
        self.body.addWidget(self._range)
        self.first.setAccessibleName("First page")
        self.last.setAccessibleName("Last page")
        self._taken: tuple[Attachment, str] | None = None  # A range was last taken from this document, in this unit.
        self.first.valueChanged.connect(self._suggest)

    def set(self, forecast: ReadingForecast | None, wholes: Mapping[Attachment, Attachment]) -> None:
        chats = self._chats
        attachments = chats.chat.draft_attachments
        forecast = forecast if forecast and not forecast.fits and attachments else None
        if forecast is not self._forecast:
            self._forecast, self._other, self._division = forecast, None, None
            self.worker.cancel()
            if forecast:
                self._longest = longest = max(attachments, key=lambda each: len(each.text))
                self._divide(wholes.get(longest, longest), forecast.room_for(longest, attachments))
            if forecast and (wait := forecast.seconds or math.inf) > _LONG_WAIT:
                model, tokens = chats.chat.model, forecast.needed
                self.worker.run(lambda job: chats.link.client.chat.adviser(model, job).for_length(tokens, wait / 2))
        self._refresh()

    def _divide(self, whole: Attachment, room: int) -> None:
        if room <= 0 or (division := Division.of(whole, room)).count < 2:
            return
        self._division = division
        self._unit.setText(f"{division.unit.capitalize()}s")
        is_one_of_several = len(self._chats.chat.draft_attachments) > 1
        self._count.setText(f"of {division.count:,}" + f" in {one_line(whole.name, 30)}" * is_one_of_several)
        for box, name in ((self.first, "First"), (self.last, "Last")):
            box.setRange(1, division.count)
            box.setAccessibleName(f"{name} {division.unit}")
        if self._taken != (whole, division.unit):
            self.first.setValue(1)
        self._suggest()

    def _suggest(self) -> None:
        if self._division:
            self.last.setMinimum(self.first.value())
            self.last.setValue(self._division.last_that_fits(self.first.value()))

    def _use_range(self) -> None:
        if (division := self._division) and self._longest:
            self.left.emit()
            self._taken = division.whole, division.unit
            self._put(self._longest, division.take(self.first.value(), self.last.value()), division.whole)

    def _on_found(self, offer: ModelOffer | None) -> None:
        self._other = offer
        self._refresh()

    def _refresh(self) -> None:
        chats, forecast = self._chats, self._forecast
        if not forecast or chats.answering or slow_warning(chats):
            self.say("")
            return
        what, _, about = forecast_text(forecast).partition("\n")
        offers = [self._other] if self._other else []
        if forecast.longer and not chats.full:  # The engine's own refusal has this button already.
            label = f"Lengthen to {forecast.longer.context_per_request:,} tokens and send"
            offers.append(ModelOffer(label, about, forecast.longer))
        self._range.setVisible(self._division is not None)
        self.say(what, "" if forecast.longer else about, offers)
        for each in self.buttons:
            each.setEnabled(chats.can_ask)
