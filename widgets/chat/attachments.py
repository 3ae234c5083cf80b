"""Lists the draft's documents, and what it will cost to send them."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from PySide6.QtCore import QMimeData, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QPushButton, QWidget

from elbowroom.app.chat.documents import read_document, read_documents
from elbowroom.app.chat.forecast import ReadingForecast, attachment_label, encoding_advice, forecast_text
from elbowroom.app.chat.readers.formats import WEB
from elbowroom.app.chat.store import Attachment
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.text import one_line
from elbowroom.app.session.status import State
from elbowroom.widgets.chat.images import SUFFIXES
from elbowroom.widgets.chat.state import ChatState
from elbowroom.widgets.chat.too_long import TooLongCard
from elbowroom.widgets.common.controls import ProgressView, button
from elbowroom.widgets.common.layouts import boxed, column, refill, row, scrolling, tab_through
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
        self.cost, self.too_long = Label(role="small", wrap=True), TooLongCard(chats, self._put_range)
        self.too_long.left.connect(self.left)
        self.rereader = Worker(self, lambda pair: self._replace(*pair), chats.report)
        self._wholes: dict[Attachment, Attachment] = {}  # This has the document that each range was taken from.
        self._web_pages: dict[str, Path] = {}  # These can be read again as source code, by their attachments' names.
        self._cancel_button = button("Cancel", self._cancel, "link", name="Stop reading the files")
        self._reading = boxed(row((self.progress, 1), self._cancel_button))
        self.rows = column(spacing=0)
        self._list = scrolling(self.rows)
        self._waiting: list[str] = []
        self._shown: tuple[Attachment, ...] = ()
        self._forecast_for: object = None
        self._chat_id = chats.chat.id
        self.setLayout(column(self._reading, self._list, self.cost, self.too_long, spacing=4))
        chats.changed.connect(self._refresh)
        self._refresh()

    def showEvent(self, event: QShowEvent) -> None:
        self._refresh()

    def add(self, paths: Sequence[str]) -> None:
        self._waiting += paths
        pages = (path for path in map(Path, paths) if path.suffix.lower() in WEB.suffixes[:3])
        self._web_pages |= {one_line(path.name, 120): path for path in pages}
        if self._waiting and not self.reader.busy:
            paths, self._waiting, held = self._waiting, [], len(self._chats.chat.draft_attachments)
            self.reader.run(lambda job: read_documents(paths, held, job))
            self._chats.set_reading_files(self.reader)

    def _attach(self, outcome: tuple[list[Attachment], Problem | None]) -> None:
        chats, (read, problem) = self._chats, outcome
        chats.set_attachments(list(dict.fromkeys([*chats.chat.draft_attachments, *read])))
        chats.report(problem)
        self.add([])
        chats.set_reading_files(self.reader, failed=problem is not None)

    def _fail(self, problem: Problem) -> None:
        self._attach(([], problem))

    def _cancel(self) -> None:
        self._waiting = []
        self.reader.cancel()
        self._chats.set_reading_files(self.reader, failed=True)
        self.left.emit()

    def _remove(self, attachment: Attachment) -> None:
        self.left.emit()
        self._chats.set_attachments([each for each in self._chats.chat.draft_attachments if each is not attachment])

    def _replace(self, old: Attachment, new: Attachment) -> None:
        self.left.emit()
        self._chats.set_attachments([new if each == old else each for each in self._chats.chat.draft_attachments])

    def _put_range(self, old: Attachment, taken: Attachment, whole: Attachment) -> None:
        self._wholes[taken] = whole
        self._replace(old, taken)

    def _use_source(self, page: Attachment) -> None:
        if path := self._web_pages.pop(page.name, None):
            self.rereader.run(lambda job: (page, read_document(path, job, as_source=True)))

    def _row(self, attachment: Attachment) -> QWidget:
        actions: dict[str, Callable[[], None]] = {}
        if whole := self._wholes.get(attachment):
            actions["Change the range"] = partial(self._replace, attachment, whole)
        elif attachment.name in self._web_pages:
            actions["Use the source"] = partial(self._use_source, attachment)
        actions["Remove"] = partial(self._remove, attachment)
        links = (button(text, action, "link", name=f"{text}: {attachment.name}") for text, action in actions.items())
        made = boxed(row(Line(attachment_label(attachment), "strong"), *links, None, spacing=6))
        explain(made, encoding_advice(attachment))
        made.setFixedHeight(_ROW_HEIGHT)
        return made

    def _refresh(self) -> None:
        chats, chat, status = self._chats, self._chats.chat, self._chats.link.status
        if chat.id != self._chat_id:
            self._chat_id = chat.id
            if self.reader.busy:  # the files were meant for another conversation
                self._cancel()
        if chat.draft_attachments != self._shown:
            self._shown, self.forecast = chat.draft_attachments, None
            self._wholes = {each: self._wholes[each] for each in self._shown if each in self._wholes}
            refill(self.rows, map(self._row, self._shown))
            tab_through(self._cancel_button, *self._list.findChildren(QPushButton), self.too_long.buttons[0])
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
        self.forecast = forecast
        self.cost.setText(forecast_text(forecast) if forecast else "Counting tokens…")
        self.cost.setVisible(bool(self._shown) and not self._chats.full and (not forecast or forecast.fits))
        self.too_long.set(forecast, self._wholes)
