"""Provides a queue with a thread of its own, so that a slow reader never holds up a writer."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from elbowroom.app.common.errors import log_unexpected

Item = TypeVar("Item")
_MOST_ITEMS = 1000


class Mailbox(Generic[Item]):
    """Hands items to `deliver` in order.

    When the queue is full it drops the oldest, and a `precious` one only as a last resort.
    """

    def __init__(
        self, deliver: Callable[[Item], object], precious: Callable[[Item], bool] = lambda item: False
    ) -> None:
        self._deliver, self._precious = deliver, precious
        self._items: deque[Item] = deque()
        self._changed = threading.Condition()
        self._busy = self._closed = False
        threading.Thread(target=self._work, name="mailbox", daemon=True).start()

    def put(self, item: Item) -> None:
        with self._changed:
            if len(self._items) >= _MOST_ITEMS:
                del self._items[next((index for index, each in enumerate(self._items) if not self._precious(each)), 0)]
            self._items.append(item)
            self._changed.notify_all()

    def flush(self, seconds: float = 1.0) -> None:
        """Wait until all has been delivered, but no longer than this."""
        with self._changed:
            self._changed.wait_for(lambda: not self._items and not self._busy, seconds)

    def close(self, seconds: float = 1.0) -> None:
        self.flush(seconds)
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._busy = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._items or self._closed)
                if self._closed:
                    return
                item, self._busy = self._items.popleft(), True
            try:
                self._deliver(item)
            except OSError:
                pass  # the reader has gone
            except Exception as error:
                log_unexpected(error)
