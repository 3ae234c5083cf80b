"""Lists the draft's documents, and what it will cost to send them."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

from PySide6.QtCore import QMimeData, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QPushButton, QWidget

from elbowroom.app.chat.documents import read_documents
from elbowroom.app.chat.forecast import ReadingForecast, attachment_label, encoding_advice, forecast_text
from elbowroom.app.chat.store import Attachment
from elbowroom.app.common.errors import Problem
from elbowroom.app.session.status import State
from elbowroom.widgets.chat.images import SUFFIXES
from elbowroom.widgets.chat.state import ChatState
from elbowroom.widgets.common.controls import Banner, ProgressView, button
from elbowroom.widgets.common.layouts import boxed, column, refill, row, scrolling
from elbowroom.widgets.common.text import Label, Line, explain
from elbowroom.widgets.common.worker import Worker

_ROW_HEIGHT, _MOST_ROWS = 24, 3
_TYPED_STEP = 500  # characters after which the forecast is made again


def documents_in(data: QMimeData) -> list[str]:
    return [path for url in data.urls() if (path := url.toLocalFile()) and not path.lower().endswith(SUFFIXES)]


class AttachmentList(QWidget):
    left = Signal()  # a button that may have had the focus has gone

    def __init__(self, chats: ChatState) -> None:
        super().__init__()
        self._chats, self.progress = chats, ProgressView()
        self.reader = Worker(self, self._attach, self._fail, self.progress.set)
        self.forecaster = Worker(self, self._show_forecast, lambda problem: self.cost.setText(problem.what))
        self.forecast: ReadingForecast | None = None
        self.cost, self.too_long = Label(role="small", wrap=True), Banner()
        self.lengthen = button("Lengthen the context", self._lengthen)
        explain(self.lengthen, "Restarts the model with a longer context, and sends the message.")
        self._lengthen_row = boxed(row(self.lengthen, None))
        self._cancel_button = button("Cancel", self._cancel, "link", name="Stop reading the files")
        self._reading = boxed(row((self.progress, 1), self._cancel_button))
        self.rows = column(spacing=0)
        self._list = scrolling(self.rows)
        self._waiting: list[str] = []
        self._shown: tuple[Attachment, ...] = ()
        self._forecast_for: object = None
        self._chat_id = chats.chat.id
        self.setLayout(column(self._reading, self._list, self.cost, self.too_long, self._lengthen_row, spacing=4))
        chats.changed.connect(self._refresh)
        self._refresh()

    def showEvent(self, event: QShowEvent) -> None:
        self._refresh()

    def add(self, paths: Sequence[str]) -> None:
        self._waiting += paths
        if self._waiting and not self.reader.busy:
            paths, self._waiting, held = self._waiting, [], len(self._chats.chat.draft_attachments)
            self.reader.run(lambda job: read_documents(paths, held, job))
            self._chats.set_reading_files(True)

    def _attach(self, outcome: tuple[list[Attachment], Problem | None]) -> None:
        chats, (read, problem) = self._chats, outcome
        chats.set_attachments(list(dict.fromkeys([*chats.chat.draft_attachments, *read])))
        chats.report(problem)
        self.add([])
        chats.set_reading_files(self.reader.busy, failed=problem is not None)

    def _fail(self, problem: Problem) -> None:
        self._attach(([], problem))

    def _cancel(self) -> None:
        self._waiting = []
        self.reader.cancel()
        self._chats.set_reading_files(False, failed=True)
        self.left.emit()

    def _remove(self, attachment: Attachment) -> None:
        self.left.emit()
        self._chats.set_attachments([each for each in self._chats.chat.draft_attachments if each is not attachment])

    def _lengthen(self) -> None:
        if self.forecast and self.forecast.longer:
            self.left.emit()
            self._chats.send_with(self.forecast.longer)

    def _row(self, attachment: Attachment) -> QWidget:
        remove = button("Remove", partial(self._remove, attachment), "link", name=f"Remove {attachment.name}")
        made = boxed(row(Line(attachment_label(attachment), "strong"), remove, None, spacing=6))
        explain(made, encoding_advice(attachment))
        made.setFixedHeight(_ROW_HEIGHT)
        return made

    def _keep_tab_order(self) -> None:
        """Put the list's buttons into the tab order, since Qt puts new widgets at the end of the window's."""
        for before, after in pairwise([self._cancel_button, *self._list.findChildren(QPushButton), self.lengthen]):
            self.setTabOrder(before, after)

    def _refresh(self) -> None:
        chats, chat, status = self._chats, self._chats.chat, self._chats.link.status
        if chat.id != self._chat_id:
            self._chat_id = chat.id
            if self.reader.busy:  # the files were meant for another conversation
                self._cancel()
        if chat.draft_attachments != self._shown:
            self._shown, self.forecast = chat.draft_attachments, None
            refill(self.rows, map(self._row, self._shown))
            self._keep_tab_order()
            self._list.setFixedHeight(_ROW_HEIGHT * min(len(self._shown), _MOST_ROWS))
        self.setVisible(bool(self._shown) or self.reader.busy)
        self._reading.setVisible(self.reader.busy)
        self._list.setVisible(bool(self._shown))
        prompt = (self._shown, len(chat.turns), chat.left_out, chat.options, len(chat.draft) // _TYPED_STEP)
        inputs = (chat.id, prompt, chat.model, status.engines, status.state is State.READY)
        if not self._shown:
            self._forecast_for = None
            self.forecaster.cancel()
        elif self.isVisible() and not chats.answering and inputs != self._forecast_for:
            self._forecast_for, model, turns = inputs, chat.model, chats.conversation.next_prompt()
            self.forecaster.run(lambda job: chats.link.client.chat.forecast(model, turns, job))
        self._show_forecast(self.forecast)

    def _show_forecast(self, forecast: ReadingForecast | None) -> None:
        self.forecast, chats = forecast, self._chats
        shows = bool(self._shown) and not chats.full  # the engine's own refusal comes with its own choices
        text = forecast_text(forecast) if forecast else "Counting tokens…"
        fits = not forecast or forecast.fits
        self.cost.setText(text)
        self.cost.setVisible(shows and fits)
        self.too_long.say(text if shows and not fits else "")
        longer = forecast.longer if forecast and shows else None
        self._lengthen_row.setVisible(longer is not None)
        if longer:
            self.lengthen.setText(f"Lengthen to {longer.context_per_request:,} tokens and send")
            self.lengthen.setEnabled(chats.can_ask and not self.forecaster.busy)
