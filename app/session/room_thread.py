"""Runs the watch on the cards, for as long as there is something to watch."""

import threading
from collections.abc import Callable

from elbowroom.app.common.errors import log_unexpected
from elbowroom.app.session.facts import Fact
from elbowroom.app.session.loading.planner import Planner
from elbowroom.app.session.room.policy import RoomRules
from elbowroom.app.session.room.watch import LOOK_INTERVAL, PressureRising, RoomReturned, RoomWatch
from elbowroom.app.session.status import State, Status
from elbowroom.app.session.tasks import TaskRunner


class RoomThread:
    def __init__(
        self, planner: Planner, tasks: TaskRunner, status: Callable[[], Status], tell: Callable[[Fact], None]
    ) -> None:
        """`tell` returns once its fact has been taken."""
        self._watch, self._tasks, self._status, self._tell = RoomWatch(planner), tasks, status, tell
        self._rules, self._woken, self._closed = RoomRules(), threading.Event(), False
        self._seen: State | None = None
        threading.Thread(target=self._work, name="room", daemon=True).start()

    @property
    def rules(self) -> RoomRules:
        return self._rules

    def follow(self, rules: RoomRules) -> None:
        self._rules = rules
        self._woken.set()

    def note(self, status: Status) -> None:
        if self._seen is not status.state:
            self._seen = status.state
            self._woken.set()

    def close(self) -> None:
        self._closed = True
        self._woken.set()

    def _work(self) -> None:
        while not self._closed:
            self._woken.clear()
            try:
                has_looked = self._look(self._status())
            except Exception as error:  # the next look may succeed
                log_unexpected(error)
                self._woken.wait(10)
            else:
                self._woken.wait(LOOK_INTERVAL if has_looked else None)

    def _look(self, status: Status) -> bool:
        if not self._rules.watches or not (status.wants_card or status.made_room):
            self._watch.rest()
            if status.made_room:  # the user has changed the rules
                self._tell(RoomReturned(better=True))
            return False
        # An engine is still on the card while a restart lets its answers finish.
        run = None if status.state is State.STOPPING else self._tasks.run
        is_settled = status.state not in (State.PREPARING, State.STOPPING) and not (run and not run.monitor)
        news = self._watch.look(
            self._rules, status.made_room, run.monitor if run else None, status.state is State.READY, is_settled
        )
        if isinstance(news, PressureRising):
            if run:
                run.save_soon()
        elif news:
            self._tell(news)
        return True
