"""Runs the watch on the cards, for as long as there is something to watch."""

import threading
from collections.abc import Callable
from dataclasses import replace

from elbowroom.app.common.errors import log_unexpected
from elbowroom.app.session.facts import Fact, RivalCame
from elbowroom.app.session.loading.neighbours import Neighbours
from elbowroom.app.session.loading.planner import Planner
from elbowroom.app.session.measuring import MEASURER
from elbowroom.app.session.room.policy import RoomRules
from elbowroom.app.session.room.watch import LOOK_INTERVAL, PressureRising, RoomReturned, RoomWatch
from elbowroom.app.session.status import State, Status
from elbowroom.app.session.tasks import Tasks

_UNSETTLED = frozenset({State.PREPARING, State.STOPPING})


class RoomThread:
    def __init__(
        self, planner: Planner, tasks: Tasks, status: Callable[[], Status], tell: Callable[[Fact], None]
    ) -> None:
        """`tell` returns once its fact has been taken."""
        self._watch, self._tasks, self._status, self._tell = RoomWatch(planner), tasks, status, tell
        self._rules, self._woken, self._closed = RoomRules(), threading.Event(), False
        self._seen: tuple[list[State], bool] = [], False
        threading.Thread(target=self._work, name="room", daemon=True).start()

    @property
    def rules(self) -> RoomRules:
        return self._rules

    def follow(self, rules: RoomRules) -> None:
        self._rules = rules
        self._woken.set()

    def note(self, status: Status) -> None:
        if self._seen != (seen := ([each.state for each in status.runners], status.measuring.is_running)):
            self._seen = seen
            self._woken.set()

    def close(self) -> None:
        self._closed = True
        self._woken.set()

    def _work(self) -> None:
        while not self._closed:
            self._woken.clear()
            status = self._status()
            try:
                pause = LOOK_INTERVAL if self._look(status) else None
            except Exception as error:  # the next look may succeed
                log_unexpected(error)
                pause = 10
            if status.measuring.is_running:
                self._tasks.proceed(MEASURER)
            self._woken.wait(pause)

    def _look(self, status: Status) -> bool:
        rules, measuring = self._rules, status.measuring
        has_model = any(each.wants_card for each in status.runners)
        if measuring.wanted and not has_model:  # Measuring can wait, so it gives way whatever the rules say.
            rules = replace(rules, for_games=True)
        if not rules.watches or not (has_model or status.made_room or measuring.is_running):
            self._watch.rest()
            if status.made_room:  # the user has changed the rules
                self._tell(RoomReturned(better=True))
            return False
        # An engine is still on the card while a restart lets its answers finish.
        engines = self._tasks.neighbours()
        states = {each.runner: each.state for each in status.runners}
        engines = Neighbours({n: each for n, each in engines.monitors.items() if states.get(n) is not State.STOPPING})
        runs = {number: run for number in states if (run := self._tasks.run_of(number))}
        is_settled = runs.keys() <= engines.monitors.keys() and _UNSETTLED.isdisjoint(states.values())
        is_loaded = bool(engines.monitors) and all(states.get(number) is State.READY for number in engines.monitors)
        news = self._watch.look(rules, status.made_room, engines, status.runner, is_loaded, is_settled)
        if isinstance(news, PressureRising):
            for run in runs.values():
                run.save_soon()
        elif news:
            self._tell(news)
        elif measuring.is_running and (before := self._tasks.before_measuring) and self._watch.has_rival(before):
            self._tell(RivalCame())
        return True
