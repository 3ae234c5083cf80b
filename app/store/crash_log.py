"""Logs what went wrong in Elbowroom itself. On a full disk, only the record is lost."""

import faulthandler
import logging
import platform
import time
import traceback
from contextlib import suppress
from typing import TextIO

from elbowroom.app import VERSION
from elbowroom.app.common.units import MIB
from elbowroom.app.store.home import Home


class CrashLog(logging.Handler):
    def __init__(self, home: Home) -> None:
        super().__init__()
        self.path, self._fatal = home.logs / "crash.log", home.logs / "fatal.log"
        self._fatal_file: TextIO | None = None

    def attach(self) -> None:
        """Keep the errors that Elbowroom catches but did not expect."""
        logging.getLogger("elbowroom").handlers = [self]

    def open(self) -> bool:
        """Start logging, and return whether the last run ended in a crash below Python, which could show no dialog of
        its own.
        """
        self.attach()
        last = ""
        with suppress(OSError):
            self._fatal.parent.mkdir(parents=True, exist_ok=True)
            last = self._fatal.read_text(errors="replace") if self._fatal.exists() else ""
            self._fatal_file = self._fatal.open("w")
            faulthandler.enable(self._fatal_file)
        if last:
            self._append(last)
        return bool(last)

    def end_cleanly(self) -> None:
        """Delete faulthandler's file, since Windows also reports exceptions there that were handled and were
        no crash.
        """
        with suppress(OSError):
            if self._fatal_file:
                faulthandler.disable()
                self._fatal_file.close()
                self._fatal.unlink()

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and record.exc_info[1]:
            self.record(record.exc_info[1])

    def record(self, error: BaseException) -> None:
        self._append("".join(traceback.format_exception(error)))

    def _append(self, text: str) -> None:
        with suppress(OSError):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            too_long = self.path.exists() and self.path.stat().st_size > MIB
            with self.path.open("w" if too_long else "a", encoding="utf-8", errors="replace") as file:
                file.write(
                    f"{time.strftime('%Y-%m-%d %H:%M:%S')} Elbowroom {VERSION} on {platform.platform()}\n{text}\n"
                )
