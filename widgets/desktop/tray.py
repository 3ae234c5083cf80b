"""Shows the tray icon, with the model's state and speed and a way to get the GPU back in one click."""

from collections.abc import Callable

from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QMenu, QSystemTrayIcon, QWidget

from elbowroom.app.common.text import one_line
from elbowroom.app.common.units import rate_text
from elbowroom.app.engine.reading import Reading
from elbowroom.app.serving.overview import foremost, more_text, stop_text
from elbowroom.app.session.status import State
from elbowroom.widgets.common.theme import icon
from elbowroom.widgets.supervisor_link import SupervisorLink, state_label


class Tray(QSystemTrayIcon):
    def __init__(self, link: SupervisorLink, window: QWidget, on_open: Callable[[], None]) -> None:
        super().__init__(icon("icon"), window)
        self._link, self._speed = link, ""
        menu = QMenu(window)
        self.state = menu.addAction("")
        self.state.setEnabled(False)
        menu.addSeparator()
        self.pause = menu.addAction("", link.pause_or_resume)
        self.free = menu.addAction("Stop the model", link.supervisor.unload)
        self.again = menu.addAction("Start it again", link.supervisor.load_again)
        menu.addAction("Open Elbowroom", on_open)
        menu.addAction("Quit", window.close)
        self.setContextMenu(menu)
        self.activated.connect(lambda reason: on_open() if reason is QSystemTrayIcon.ActivationReason.Trigger else None)
        link.model_changed.connect(self._forget_speed)
        link.status_changed.connect(self._show)
        link.reading_arrived.connect(self._on_reading)
        self._show()
        # On X11, a panel that starts after us still picks the icon up.
        self.setVisible(self.isSystemTrayAvailable() or QGuiApplication.platformName() == "xcb")

    def _forget_speed(self) -> None:
        self._speed = ""

    def _on_reading(self, reading: Reading) -> None:
        if reading.decode_tps:
            self._speed = f"{rate_text(reading.decode_tps)} tokens/s"
            self._show()

    def _show(self) -> None:
        status = self._link.status
        if status.state is not State.READY:
            self._speed = ""
        first = foremost(status)
        names = filter(None, (one_line(first.model_name, 60) if first.active else "", more_text(status)))
        # A tooltip guesses at markup, and a menu reads & as a shortcut.
        name = " ".join(names).replace("<", "\u2039")
        text = " · ".join(filter(None, (state_label(status)[0], name, self._speed)))
        self.setToolTip("\n".join(filter(None, (f"Elbowroom: {text}", status.room_line.replace("<", "\u2039")))))
        self.pause.setText("Resume" if status.holds else "Pause, and free the GPU")
        self.state.setText(text.replace("&", "&&"))
        self.free.setText(stop_text(status))
        self.free.setVisible(status.any_active)
        self.again.setVisible(not status.active and not status.holds and status.request is not None)
