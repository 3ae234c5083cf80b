"""Catches the signals that end the app, so that it can tidy up and saved conversations do not stay on disk."""

import signal
import sys
import threading
from collections.abc import Callable
from functools import cache
from types import FrameType

_CONSOLE_CLOSES = 2  # This is CTRL_CLOSE_EVENT. The events for a logout and a shutdown have higher numbers.


def on_request_to_end(handler: Callable[[int, FrameType | None], object]) -> None:
    """Handle SIGTERM, Ctrl-Break, and the closing of the terminal, unless nohup has turned that off."""
    signal.signal(signal.SIGTERM, handler)
    if sys.platform == "win32":
        signal.signal(signal.SIGBREAK, handler)
        _watch_console()
    elif signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        signal.signal(signal.SIGHUP, handler)


def _on_console_event(event: int) -> bool:
    """Turn a closing console into SIGTERM, and wait while the main thread tidies up.

    Windows ends the process as soon as this returns from such an event.
    """
    if event >= _CONSOLE_CLOSES:
        signal.raise_signal(signal.SIGTERM)
        threading.Event().wait()  # Windows allows five seconds
    return False  # Ctrl-C and Ctrl-Break go on to become signals


if sys.platform == "win32":

    @cache
    def _watch_console() -> object:
        """Register the console's handler. The cache keeps the callback alive, and registers it only once."""
        import ctypes

        callback = ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_ulong)(_on_console_event)
        ctypes.windll.kernel32.SetConsoleCtrlHandler(callback, True)
        return callback
