"""Keeps Python's pauses short, without letting the window's memory grow."""

import ctypes
import gc
import sys

from PySide6.QtCore import QCoreApplication, QObject, Qt, QTimer

_SWITCH_SECONDS = 0.0001
_OLDEST_GENERATION = 2
_LOOK_MS = 60_000
_MOST_GROWTH = 8000  # Python's blocks, which come to about half a MiB
_M_ARENA_MAX = -8  # from glibc's malloc.h


def shorten_pauses() -> "Sweeper":
    # Qt gives up the interpreter's lock on many calls, and beside busy work each would wait 5 ms to get it back.
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.set_threshold(*gc.get_threshold()[:2], 2)  # Full collections run often, so that each has little to go through.
    gc.callbacks.append(_spare_survivors)
    if sys.platform == "linux":
        # Otherwise each thread's heap keeps the most that it ever held, and every load brings new threads.
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    return Sweeper(QCoreApplication.instance())


def _spare_survivors(phase: str, info: dict[str, int]) -> None:
    """Freeze what survives a full collection.

    The next one stops every thread, and would go through each module and model again.
    """
    if phase == "stop" and info["generation"] == _OLDEST_GENERATION:
        gc.freeze()


class Sweeper(QObject):
    """Collects the cycles that became garbage after they were frozen, which every request leaves a few of."""

    def __init__(self, parent: QObject | None) -> None:
        super().__init__(parent)
        self._blocks = sys.getallocatedblocks()
        timer = QTimer(self, interval=_LOOK_MS, timerType=Qt.TimerType.VeryCoarseTimer)
        timer.timeout.connect(self.sweep_if_grown)
        timer.start()

    def sweep_if_grown(self) -> None:
        """A sweep stops the window for some frames, so it waits until there is enough to gain."""
        if sys.getallocatedblocks() > self._blocks + _MOST_GROWTH:
            self.sweep()

    def sweep(self) -> None:
        gc.unfreeze()
        gc.collect()
        self._blocks = sys.getallocatedblocks()
