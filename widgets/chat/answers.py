"""Queues the answers that have been asked for. They are written in turn, whichever chat is open."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from PySide6.QtCore import QObject, QTimer, Signal

from elbowroom.app.chat.answering import ChatResult, ContextOverflow
from elbowroom.app.chat.asking import Answer, Piece
from elbowroom.app.chat.conversation import CUT_SHORT, UNFINISHED, Conversation
from elbowroom.app.chat.models import ModelGone
from elbowroom.app.chat.store import ChatModel, Options, Turn
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.planning.plan import Plan
from elbowroom.app.serving.own_request import ModelStopped
from elbowroom.widgets.common.worker import Worker
from elbowroom.widgets.supervisor_link import SupervisorLink

_FLUSH_INTERVAL_MS, _LONGEST_INTERVAL_MS = 100, 400  # Each flush parses, lays out and saves the answer.


class Asking(Enum):
    QUESTION = auto()  # The draft is sent.
    AGAIN = auto()  # The last question gets another answer.
    MORE = auto()  # The last answer is continued.


@dataclass(eq=False)
class LiveChat:
    """Holds a conversation in memory, and how its latest answer ended."""

    conversation: Conversation
    problem: Problem | None = None
    full: ContextOverflow | None = None
    question_returned: bool = False  # it got no answer, and is the draft again
    asked: Asking = Asking.QUESTION  # A retry asks for this.
    completed: bool = False  # the model came to the answer's end


@dataclass(eq=False)
class _Request:
    live: LiveChat
    model: ChatModel | None
    turns: Sequence[Turn]
    options: Options
    longer: Plan | None
    # Each request has its own, so that a stopped answer cannot spill into the next.
    pieces: deque[Piece] = field(default_factory=deque)


class AnswerQueue(QObject):
    """Sends one request at a time.

    A later one might load another model or fill a shared context, and so cut the earlier ones short.
    """

    changed = Signal()
    grew = Signal(object)  # the LiveChat whose last turn has grown
    model_gone = Signal()

    def __init__(self, link: SupervisorLink, parent: QObject) -> None:
        super().__init__(parent)
        self.worker = Worker(self, self._on_reply, self._on_failure)
        self._link = link
        self._requests: list[_Request] = []
        self._flusher = QTimer(self, interval=_FLUSH_INTERVAL_MS)
        self._flusher.timeout.connect(self._flush)

    def __contains__(self, live: LiveChat) -> bool:
        return any(request.live is live for request in self._requests)

    @property
    def writing(self) -> LiveChat | None:
        return self._requests[0].live if self._requests else None

    def ask(self, live: LiveChat, asking: Asking, longer: Plan | None = None) -> None:
        """Queue a request. With `longer`, the model restarts with that plan when this request's turn has come."""
        conversation, chat = live.conversation, live.conversation.chat
        ways = {
            Asking.QUESTION: conversation.ask,
            Asking.AGAIN: conversation.ask_again,
            Asking.MORE: conversation.go_on,
        }
        live.asked, turns = asking, ways[asking](chat.model.name if chat.model else "")
        self._requests.append(_Request(live, chat.model, turns, chat.options, longer))
        if len(self._requests) == 1:
            self._start_next()

    def stop(self, live: LiveChat) -> None:
        if request := next((each for each in self._requests if each.live is live), None):
            self._end(request, None, "Stopped")

    def close(self) -> None:
        """Keep what has been written. The last request ends first, so that none is started."""
        while self._requests:
            self._end(self._requests[-1], None, UNFINISHED)

    def _start_next(self) -> None:
        if not self._requests:
            self.worker.cancel()
            self._flusher.stop()
            return
        asked, service = self._requests[0], self._link.client.chat
        is_accepted = asked.model and asked.model.file in asked.live.conversation.chat.slow_accepted

        def work(job: Job) -> ChatResult:
            if asked.live.asked is Asking.QUESTION and not asked.longer and not is_accepted:
                service.check_speed(asked.model, job)
            return service.reply(asked.model, asked.turns, asked.options, asked.pieces.append, job, asked.longer)

        self.worker.run(work)
        self._flusher.start()

    def _flush(self) -> None:
        live, queued = self._requests[0].live, self._requests[0].pieces
        if pieces := [queued.popleft() for _ in range(len(queued))]:
            chat, started = live.conversation.chat, time.monotonic()
            title = chat.title
            if not chat.turns[-1].model:  # it was sent before the models were listed
                live.conversation.name_writer(self._link.status.model_name)
            live.conversation.add(pieces)
            self.grew.emit(live) if title == chat.title else self.changed.emit()
            # A huge table or list is laid out whole each time, so it is shown less often and scrolling keeps its turn.
            spent_ms = round(1000 * (time.monotonic() - started))
            self._flusher.setInterval(min(max(3 * spent_ms, _FLUSH_INTERVAL_MS), _LONGEST_INTERVAL_MS))

    def _on_reply(self, result: ChatResult) -> None:
        limited = result.answer and result.answer.cut_off
        note = "Cut off: the context is full" if result.full else "Cut off at your length limit" if limited else ""
        self._end(self._requests[0], result.answer, note, full=result.full)

    def _on_failure(self, problem: Problem) -> None:
        if isinstance(problem, ModelGone):  # the list shows it, with the other models
            self.model_gone.emit()
        self._end(
            self._requests[0], None, CUT_SHORT, None if isinstance(problem, ModelStopped | ModelGone) else problem
        )

    def _end(
        self,
        request: _Request,
        answer: Answer | None,
        note: str,
        problem: Problem | None = None,
        full: ContextOverflow | None = None,
    ) -> None:
        live = request.live
        if was_first := request is self._requests[0]:
            self._flush()
        self._requests.remove(request)
        answered = live.conversation.end(answer, note)
        if answer and not answered and not full:
            problem = Problem("The model wrote nothing.", "Try again, or word the question differently.")
        live.problem, live.full = problem, full
        live.question_returned = live.asked is Asking.QUESTION and not answered
        if answer and answered and full:  # Once the context has space, the answer goes on from where it stopped.
            live.asked = Asking.MORE
        live.completed = answer is not None and answered and not full
        if was_first:
            self._start_next()
        self.changed.emit()
