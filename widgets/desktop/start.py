"""Opens the window, and runs until it is closed for good.

It also closes the window on a signal, and reports uncaught errors.
"""

import signal
import socket
import sys
import threading
from types import TracebackType
from typing import TYPE_CHECKING

from PySide6.QtCore import QEvent, QObject, QSocketNotifier, Qt, QTimer, QUrl
from PySide6.QtGui import QDesktopServices, QFileOpenEvent
from PySide6.QtWidgets import QApplication, QSystemTrayIcon, QWidget

from elbowroom.app.client import Client
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.signals import on_request_to_end
from elbowroom.app.common.text import one_line
from elbowroom.app.serving.login_item import TRAY_FLAG
from elbowroom.app.store.crash_log import CrashLog
from elbowroom.app.store.home import Home
from elbowroom.widgets.common.worker import Worker, on_ui_thread
from elbowroom.widgets.desktop.dialogs import Dialog
from elbowroom.widgets.desktop.instance import Instance
from elbowroom.widgets.desktop.memory import shorten_pauses
from elbowroom.widgets.window import Window
from elbowroom.widgets.window_state import load_window_state

if TYPE_CHECKING:
    from elbowroom.widgets.workspace import Workspace

_UNSEEN_MS = 300  # a window that starts minimised is never painted


def run_window(application: QApplication, instance: Instance, home: Home, given: list[str]) -> int:
    sweeper = shorten_pauses()
    window = Window((client := Client(home)).settings.load().theme)
    window.restore(load_window_state(home))
    reporter, opening = CrashReporter(log := CrashLog(home), window), Opening(window, client)
    reporter.install()
    window.closed.connect(application.quit)
    close_when_asked_to_end(window)
    window.visibility_changed.connect(lambda visible: visible or QTimer.singleShot(0, sweeper.sweep))
    instance.asked.connect(opening.bring_up)
    if application.platformName() == "cocoa":
        application.installEventFilter(opening)
    if TRAY_FLAG not in given:
        opening.bring_up(given)
    elif not QSystemTrayIcon.isSystemTrayAvailable():  # Without a tray, there would be no way to reach a hidden window.
        window.showMinimized()
    status = application.exec()
    log.end_cleanly()
    return status


def close_when_asked_to_end(window: QWidget) -> None:
    # Python handles a signal only while it runs, so a socket wakes it from Qt's loop.
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach(), warn_on_full_buffer=False)
    QSocketNotifier(reader.fileno(), QSocketNotifier.Type.Read, window).activated.connect(lambda: reader.recv(64))
    on_request_to_end(lambda *_: QTimer.singleShot(0, window, window.close))


class CrashReporter:
    def __init__(self, log: CrashLog, window: QWidget) -> None:
        self._log, self._window = log, window
        self._said: set[str] = set()
        self.dialog: Dialog | None = None
        self._announce = on_ui_thread(window, self._show)

    def install(self) -> None:
        sys.excepthook = self.report
        threading.excepthook = lambda crash: self.report(crash.exc_type, crash.exc_value, crash.exc_traceback)
        if self._log.open():
            self._announce("Elbowroom crashed the last time that it ran", "Your settings and models are safe.")

    def report(self, kind: type[BaseException], error: BaseException | None, _: TracebackType | None) -> None:
        """Report each error only once, since one in a timer would otherwise come back for ever."""
        if error and (said := one_line(f"{kind.__name__}: {error}", 200)) not in self._said:
            self._said.add(said)
            self._log.record(error)
            self._announce("Something went wrong in Elbowroom", f"{said}\nIf it misbehaves now, start it again.")

    def _show(self, title: str, text: str) -> None:
        if self.dialog:
            return
        folder = QUrl.fromLocalFile(str(self._log.path.parent))
        answers = {"Show the log": lambda: QDesktopServices.openUrl(folder), "Carry on": lambda: None}
        where = f"The details for a bug report are in {self._log.path}"
        self.dialog = Dialog(self._window, title, f"{text}\n{where}", answers)
        self.dialog.finished.connect(lambda: setattr(self, "dialog", None))


class Opening(QObject):
    """Shows the frame, and only then loads what fills it."""

    def __init__(self, window: Window, client: Client) -> None:
        super().__init__(window)
        self.workspace: Workspace | None = None
        self._window, self._client = window, client
        self._worker = Worker(self, self._fill, self._on_failure)
        self._given: list[str] = []
        self._begin = QTimer(self, singleShot=True)
        self._begin.timeout.connect(lambda: self._worker.run(self._load))
        window.first_painted.connect(self._hurry, Qt.ConnectionType.QueuedConnection)
        self._begin.start(_UNSEEN_MS)

    def bring_up(self, references: list[str]) -> None:
        if TRAY_FLAG in references:  # This is a second start at login, which must not raise the window.
            return
        self._window.bring_up()
        if self.workspace:
            self.workspace.open_given(references)
        else:
            self._given = references or self._given

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """Open a file that was double-clicked on macOS, which sends it as an event and not as an argument."""
        if isinstance(event, QFileOpenEvent):
            self.bring_up([event.file()])
            return True
        return False

    def _hurry(self) -> None:
        if self._begin.isActive():
            self._begin.start(0)

    def _load(self, job: Job) -> None:
        """Do the slow part of starting off the UI thread, since a GPU's driver can take seconds to answer."""
        self._client.supervisor.watch(True)

    def _fill(self) -> None:
        from elbowroom.widgets.workspace import Workspace

        self.workspace = Workspace(self._window, self._client)
        self.workspace.open_given(self._given)
        self._client.supervisor.watch(self._window.isVisible())

    def _on_failure(self, problem: Problem) -> None:
        self._window.waiting.setText(f"{problem.what}\n{problem.next_step}")
