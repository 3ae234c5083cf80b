"""How quickly a long conversation opens, and its frame times while it is scrolled and an answer streams in.

In the chat with formulas, each answer has eight that no other has, and so has the answer that streams.

python -m tests.benchmarks.chat
"""

import tempfile
import time
from itertools import count, pairwise
from pathlib import Path

from PySide6.QtCore import QEventLoop, Qt, QTimer
from PySide6.QtWidgets import QApplication

from elbowroom.app.chat.models import running_model
from elbowroom.app.client import Client
from elbowroom.app.store.home import Home
from elbowroom.widgets.chat.page import ChatPage
from elbowroom.widgets.chat.state import ChatState
from elbowroom.widgets.common.theme import apply_theme
from elbowroom.widgets.desktop.memory import shorten_pauses
from elbowroom.widgets.supervisor_link import SupervisorLink
from tests.benchmarks.report import percentile, print_table
from tests.support.chatting import ANSWER, ScriptedEngine, long_chat, maths_answer, maths_chat

TOKENS_A_SECOND, SECONDS, PIXELS_A_FRAME = 200, 6, 40


def wait_while(condition):
    while condition():
        QApplication.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)


def frames(page, step):
    """Milliseconds from one frame to the next, asked for every 16, and the processor time in each."""
    bar, ticks = page.view.transcript.verticalScrollBar(), []
    timer = QTimer(interval=16, timerType=Qt.TimerType.PreciseTimer)

    def tick():
        ticks.append((time.perf_counter(), time.thread_time(), time.process_time()))
        bar.setValue(bar.value() + step)

    timer.timeout.connect(tick)
    page.chats.set_draft("Go on.", ())
    page.chats.send()
    timer.start()
    wait_while(lambda: page.chats.answering)
    timer.stop()
    assert not page.chats.chat.has_draft, "The message was not answered."
    return [[1000 * (b[kind] - a[kind]) for a, b in pairwise(ticks)] for kind in range(3)]


def main():
    application, rows = QApplication([]), []
    shorten_pauses()
    with tempfile.TemporaryDirectory() as folder, ScriptedEngine() as engine:
        link = SupervisorLink(Client(Home(Path(folder))), application)
        page = ChatPage(ChatState.of(link))
        apply_theme(page, "light")
        page.resize(1096, 720)
        page.show()
        wait_while(lambda: not (link.status.address and page.chats.listed))
        engine.serve(link)
        engine.pause = 1 / TOKENS_A_SECOND
        numbers = count(1000)
        for name, chat, answer in (
            ("500", long_chat(500), lambda: ANSWER),
            ("5000", long_chat(5000), lambda: ANSWER),
            ("500 with formulas", maths_chat(500), lambda: maths_answer(next(numbers))),
        ):
            chat.model = running_model(engine.status)
            page.chats.store.save(chat, chat.turns)
            page.chats.store.flush()
            started = time.perf_counter()
            page.chats.open(chat.id)
            wait_while(lambda: page.chats.opening.busy)
            page.repaint()
            opened = f"{1000 * (time.perf_counter() - started):.0f}"
            for view, step in (("following", 0), ("scrolling up", -PIXELS_A_FRAME)):
                text = "".join(answer() for _ in range(20))
                tokens = [{"content": text[4 * n : 4 * n + 4]} for n in range(TOKENS_A_SECOND * SECONDS)]
                engine.script = lambda request, tokens=tokens: tokens
                times = frames(page, step)
                figures = [" / ".join(f"{percentile(each, p):.1f}" for p in (0.5, 0.95, 1)) for each in times]
                rows.append((name, opened, view, f"{1000 * len(times[0]) / sum(times[0]):.0f}", *figures))
        page.chats.close()
    print_table(
        (
            "Messages",
            "Opens, ms",
            "View",
            "Frames a second",
            "Frame, ms: median / 95% / worst",
            "UI thread's work, ms",
            "All threads' work, ms",
        ),
        rows,
    )


if __name__ == "__main__":
    main()
