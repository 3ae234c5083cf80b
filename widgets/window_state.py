"""Stores how the user left the window."""

import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Annotated

from elbowroom.app.common.errors import Problem
from elbowroom.app.store.document import Document
from elbowroom.app.store.home import Home
from elbowroom.app.store.schema import Range

TEXT_PERCENT = "text_percent"  # The window has a property of this name.
_A_BREAK = 6 * 3600  # seconds


@dataclass(frozen=True)
class WindowState:
    width: Annotated[int, Range(0, 1 << 15)] = 0  # 0 means the usual size.
    height: Annotated[int, Range(0, 1 << 15)] = 0
    maximized: bool = False
    page: str = ""
    open_folds: tuple[str, ...] = ()
    left_at: float = field(default_factory=time.time)
    text_percent: Annotated[int, Range(50, 400)] = 100  # This is the size of the chat's text.

    @property
    def page_to_resume(self) -> str:
        """Return the page to reopen, or an empty string after a long break.

        After a night or a working day, people come back to ask something, not to where they happened to be.
        """
        return self.page if time.time() - self.left_at < _A_BREAK else ""


def load_window_state(home: Home) -> WindowState:
    return _document(home).load(WindowState)


def save_window_state(home: Home, state: WindowState) -> None:
    with suppress(Problem):  # nothing is lost that a click would not bring back
        _document(home).update(lambda _: asdict(state))


def _document(home: Home) -> Document:
    return Document(home.root / "window.json")
