"""Time and Python's peak memory for each kind of job, at a usual size and at ten times that."""

import gc
import timeit
import tracemalloc
from contextlib import contextmanager
from unittest.mock import patch

from PySide6.QtWidgets import QApplication

from elbowroom.app.client import Client
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import MIB
from elbowroom.app.diagnosis.logs.diagnose import diagnose
from elbowroom.app.diagnosis.logs.source import read_log_file
from elbowroom.app.engine.reading import Phase, Reading
from elbowroom.app.models.library.places import Surroundings
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.session.monitoring.figures import Timeline
from elbowroom.app.store.home import Home
from elbowroom.widgets.chat.page import ChatPage
from elbowroom.widgets.chat.state import ChatState
from elbowroom.widgets.common.theme import apply_theme
from elbowroom.widgets.supervisor_link import SupervisorLink
from tests.benchmarks import log_time, scan_time
from tests.support.chatting import long_chat
from tests.support.driving import wait_until
from tests.support.machines import reference_desktop


@contextmanager
def scan(folder, size):
    scan_time.write_models(folder / ".lmstudio/models", size, size)
    client, situation = scan_time.reference_client(Home(folder / "home")), Situation(reference_desktop())
    with patch.object(Surroundings, "here", lambda: Surroundings("linux", folder, {}, folder)):
        yield lambda: client.library.survey(Job()).fill(situation, Job())


@contextmanager
def log(folder, size):
    log_time.write(path := folder / "server.log", log_time.KINDS["A busy server"], size * 1_000_000)
    yield lambda: diagnose(read_log_file(path))


@contextmanager
def requests(folder, size):
    def follow():
        timeline = Timeline()
        for number in range(size):
            timeline.add_reading(Reading(number, float(number), Phase.IDLE), number + 1.0)
            timeline.phases(number + 1.0)

    yield follow


@contextmanager
def chat_page(folder, chats):
    page = ChatPage(ChatState.of(SupervisorLink(Client(Home(folder)), QApplication.instance())))
    apply_theme(page, "light")
    for chat in chats:
        page.chats.store.save(chat, chat.turns)
    page.chats.store.flush()
    page.resize(1096, 720)
    page.show()
    wait_until(lambda: not page.history.worker.busy and not page.chats.opening.busy)
    yield page
    page.chats.close()
    page.close()


@contextmanager
def saved_chats(folder, size):
    with chat_page(folder, [long_chat(10) for _ in range(size)]) as page:

        def search():
            for words in ("in no chat", "pathlib"):
                page.history.search.setText(words)
                page.history.showEvent(None)  # without the pause that waits for more typing
                wait_until(lambda: not page.history.worker.busy, 0.001)
            assert page.history.list.count() == size

        yield search


@contextmanager
def one_chat(folder, size):
    with chat_page(folder, [chat := long_chat(size)]) as page:

        def open_it():
            page.chats.new_chat()
            page.chats.open(chat.id)
            wait_until(lambda: not page.chats.opening.busy, 0.001)
            page.repaint()
            assert len(page.chats.chat.turns) == size

        yield open_it


JOBS = (
    ("List and plan {} models", scan, 50),
    ("Diagnose a log of {} MB", log, 5),
    ("Keep the history of {} requests", requests, 500),
    ("Search {} saved chats", saved_chats, 100),
    ("Open a chat of {} messages", one_chat, 500),
)


def cost(job, folder, size):
    folder.mkdir()
    with job(folder, size) as work:
        work()
        seconds = min(timeit.repeat(work, gc.enable, number=1, repeat=5))
        tracemalloc.start()
        work()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return seconds, peak / MIB


def rows(folder):
    application = QApplication([])
    for title, job, usual in JOBS:
        (time, memory), (more_time, more_memory) = (
            cost(job, folder / f"{job.__name__}{size}", size) for size in (usual, 10 * usual)
        )
        yield (
            title.format(f"{usual:,} and {10 * usual:,}"),
            f"{time:.3f} and {more_time:.3f} s",
            f"{more_time / time:.1f}",
            f"{memory:.2f} and {more_memory:.2f} MiB",
            f"{more_memory / memory:.1f}",
        )
    application.shutdown()
