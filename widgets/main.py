"""Starts the window, as the `elbowroom-gui` command."""

import builtins
import os
import signal
import sys

from elbowroom.app import VERSION
from elbowroom.app.common.bundle import restore_library_path
from elbowroom.app.common.long_paths import allow_long_paths
from elbowroom.app.store.home import Home


def main() -> int:
    if sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"))):
        return _refuse(
            "There is no screen to open a window on.", "Run it from a desktop, or use `elbowroom run MODEL`."
        )
    try:
        from PySide6.QtWidgets import QApplication
    except ImportError as error:
        return _refuse(f"Qt could not be loaded: {error}.", "Install that library; `python3 start.py` says how.")
    # For `from __feature__ import`, which we never use, PySide's own import reads the source of every new module.
    builtins.__import__ = getattr(builtins, "__orig_import__", builtins.__import__)
    from elbowroom.widgets.desktop.instance import Instance

    restore_library_path()
    allow_long_paths()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Qt's loop would swallow Ctrl-C; the engine dies with us anyway
    application, home = QApplication(sys.argv), Home.default()
    application.setApplicationName("Elbowroom")
    application.setApplicationVersion(VERSION)
    application.setDesktopFileName("elbowroom")
    application.setQuitOnLastWindowClosed(False)  # it may go on in the tray
    application.setStyle("Fusion")
    instance, given = Instance(home), application.arguments()[1:]
    if instance.hand_over(given):
        return 0
    from elbowroom.widgets.desktop.start import run_window

    status = run_window(application, instance, home, given)
    instance.close()
    return status


def _refuse(what: str, next_step: str) -> int:
    print(f"elbowroom: {what}\n{next_step}", file=sys.stderr)
    return 1
