import threading
from contextlib import closing

import pytest
from PySide6.QtCore import Qt

from elbowroom.app.client import Client
from elbowroom.app.engine.server import Server
from elbowroom.app.session.status import State
from elbowroom.widgets.window import Window
from elbowroom.widgets.workspace import Workspace

PATIENCE_MS = 120_000


class User:
    """Drives the real window with the mouse and the keyboard."""

    def __init__(self, qtbot, client):
        self.qtbot, self.window = qtbot, Window("light")
        self.app = Workspace(self.window, client)
        self.wizard, self.monitor, self.draft = self.app.wizard, self.app.monitor, self.app.wizard_state
        qtbot.addWidget(self.window)
        self.window.resize(1280, 720)
        self.window.show()

    def wait(self, condition):
        self.qtbot.waitUntil(lambda: bool(condition()), timeout=PATIENCE_MS)

    def click(self, button):
        self.wait(lambda: button.isEnabled() and button.isVisible() and button.height())
        self.qtbot.mouseClick(button, Qt.MouseButton.LeftButton)

    def enter(self, field, text):
        self.qtbot.keyClicks(field, str(text))
        self.qtbot.keyClick(field, Qt.Key.Key_Return)

    def type_into(self, field, text):
        """In the place of what it holds, and without Enter."""
        self.window.activateWindow()
        field.setFocus()
        self.wait(field.hasFocus)
        field.selectAll()
        self.qtbot.keyClicks(field, text)

    def wait_for_plan(self):
        self.wait(lambda: self.draft.plan and not self.draft.planning and not self.draft.model_worker.busy)
        return self.draft.plan

    def open(self, model):
        self.wait(
            lambda: self.draft.situation and not self.draft.engine_worker.busy and not self.draft.machine_worker.busy
        )
        self.app.open_model(str(model))
        return self.wait_for_plan()

    def open_chat(self):
        self.app.show_page(self.app.chat)
        return self.app.chat.view

    def start(self):
        """Start the open plan, and go on to the monitor."""
        self.click(self.wizard.next)
        self.wait(lambda: self.app.link.status.state in (State.READY, State.FAILED))
        self.app.show_page(self.monitor)


@pytest.fixture
def endless_load(monkeypatch):
    """A load goes on until it is cancelled, or until this event is set."""
    may_end, wait = threading.Event(), Server.wait_until_ready

    def held(server, job, *rest):
        while not may_end.is_set():
            job.sleep(0.02)
        return wait(server, job, *rest)

    monkeypatch.setattr(Server, "wait_until_ready", held)
    return may_end


@pytest.fixture
def user(qtbot, home, with_engine):
    with closing(Client(home)) as client:
        yield User(qtbot, client)


@pytest.fixture
def user_of(qtbot, home, with_engine):
    """user_of(machine) is a user whose hardware reads as that, until `client.described` is changed."""

    def make(machine):
        client = Client(home)
        client.planner.machine = lambda: client.described
        client.described = machine
        return User(qtbot, client)

    return make
