"""Puts the parts of the app together. The window and the command line reach all that has state through a Client.

Each part is imported at its first use, so that a command pays only for what it needs.
"""

from __future__ import annotations

from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING

from elbowroom.app.common.errors import Problem
from elbowroom.app.store.home import Home
from elbowroom.app.store.schema import salvage
from elbowroom.app.store.settings import SettingsStore

if TYPE_CHECKING:
    from collections.abc import Callable

    from elbowroom.app.chat.asking import Answer, Piece
    from elbowroom.app.chat.options import ModelChatOptions
    from elbowroom.app.chat.service import ChatService
    from elbowroom.app.chat.store import ChatStore
    from elbowroom.app.common.jobs import Job
    from elbowroom.app.comparing.running import Comparer
    from elbowroom.app.doctor import Check
    from elbowroom.app.engine.engines import Engines
    from elbowroom.app.engine.remotes.registry import Remotes
    from elbowroom.app.measuring.rates.service import Measurer
    from elbowroom.app.models.downloads.queue import DownloadQueue
    from elbowroom.app.planning.inputs.goal import Goal
    from elbowroom.app.planning.inputs.situation import Situation
    from elbowroom.app.planning.plan import Plan
    from elbowroom.app.profiles.survey import Library
    from elbowroom.app.serving.controls import ServerControls
    from elbowroom.app.serving.directory import ModelDirectory
    from elbowroom.app.serving.gateway import Gateway
    from elbowroom.app.session.address import Serving
    from elbowroom.app.session.loading.planner import Planner
    from elbowroom.app.session.pauses import Pauses
    from elbowroom.app.session.room.known_programs import KnownPrograms
    from elbowroom.app.session.room.policy import RoomRules
    from elbowroom.app.session.supervisor import Supervisor


class Client:
    """A call that takes a Job is slow, so the window makes it off its own thread."""

    def __init__(self, home: Home | None = None, engine: str | None = None) -> None:
        self.home = home or Home.default()
        self.settings = SettingsStore(self.home)
        self._engine_choice, self._serves = engine, False

    @cached_property
    def pauses(self) -> Pauses:
        from elbowroom.app.session.pauses import Pauses

        return Pauses(self.home)

    @cached_property
    def planner(self) -> Planner:
        from elbowroom.app.engine.engines import Engines
        from elbowroom.app.session.loading.planner import Planner

        engines = Engines(self.home, self._engine_choice, lambda: bool(self.pauses.holds()), self._has_made_room)
        return Planner(self.home, engines)

    def _has_made_room(self) -> bool:
        return "supervisor" in vars(self) and self.supervisor.status.made_room is not None

    @property
    def engines(self) -> Engines:
        return self.planner.engines

    @property
    def remotes(self) -> Remotes:
        return self.planner.remotes

    @cached_property
    def library(self) -> Library:
        from elbowroom.app.profiles.survey import Library

        return Library(self.home, self.planner.last_loads)

    @cached_property
    def supervisor(self) -> Supervisor:
        """Return the supervisor, which runs all that needs the GPU. Its address is private until it is given one."""
        from elbowroom.app.session.supervisor import Supervisor
        from elbowroom.app.store.crash_log import CrashLog

        CrashLog(self.home).attach()  # its threads have nobody to raise an error to
        return Supervisor(self.planner, self.pauses, _tune, self._open_gateway)

    @cached_property
    def measurer(self) -> Measurer:
        from elbowroom.app.measuring.rates.service import Measurer

        return Measurer(self.planner, self.supervisor)

    @cached_property
    def controls(self) -> ServerControls:
        from elbowroom.app.serving.controls import ServerControls

        return ServerControls(self.supervisor, self.directory, self.saved_goal, self.home)

    @cached_property
    def directory(self) -> ModelDirectory:
        from elbowroom.app.serving.directory import ModelDirectory

        return ModelDirectory(self.library, self.planner.last_loads, self.saved_goal)

    @cached_property
    def chat(self) -> ChatService:
        from elbowroom.app.chat.service import ChatService

        return ChatService(
            self.home, self.supervisor, self.directory, self.controls.served, self.saved_goal, self.next_situation
        )

    @cached_property
    def comparer(self) -> Comparer:
        from elbowroom.app.comparing.running import Comparer

        return Comparer(self.supervisor, self.planner, self.controls.served)

    @cached_property
    def model_chat_options(self) -> ModelChatOptions:
        from elbowroom.app.chat.options import ModelChatOptions

        return ModelChatOptions(self.home)

    def serve(self, serving: Serving, rules: RoomRules, by_name: bool, insists_on_port: bool = False) -> None:
        """Start serving, so that other commands can reach us. With `by_name`, the address opens at once."""
        self._serves = True
        self.supervisor.share_by(rules)
        self.supervisor.rebind(serving, insists_on_port)
        if by_name:
            self.supervisor.open()

    def _open_gateway(self, serving: Serving) -> Gateway:
        from elbowroom.app.serving.connection import ServerList
        from elbowroom.app.serving.gateway import Gateway

        gateway = Gateway(serving, self.supervisor, self.controls)
        try:
            ServerList(self.home).announce(gateway.endpoint.url, gateway.endpoint.key, self._serves)
        except Problem as problem:  # clients are served all the same
            unreachable = f"`elbowroom pause`, `status` and `load` cannot reach this Elbowroom. {problem}"
            gateway.caveat = f"{gateway.caveat} {unreachable}".lstrip()
        return gateway

    def open_downloads(self, on_change: Callable[[], None]) -> DownloadQueue:
        from elbowroom.app.models.downloads.queue import DownloadQueue

        return DownloadQueue(self.home, self.planner.obtain, on_change)

    def open_chats(self, on_written: Callable[[Problem | None], None]) -> ChatStore:
        from elbowroom.app.chat.store import ChatStore

        return ChatStore(self.home, on_written)

    def has_chats(self) -> bool:
        from elbowroom.app.chat.store import has_chats

        return has_chats(self.home)

    def close(self) -> None:
        if "supervisor" in vars(self):
            from elbowroom.app.serving.connection import ServerList

            ServerList(self.home).withdraw()
            self.supervisor.close()

    def saved_goal(self) -> Goal:
        from elbowroom.app.planning.inputs.goal import Goal

        return salvage(Goal, asdict(self.settings.load()))

    def saved_serving(self) -> Serving:
        from elbowroom.app.session.address import kept_serving

        return kept_serving(self.home)

    def saved_room_rules(self) -> RoomRules:
        from elbowroom.app.session.room.policy import RoomRules

        saved = self.settings.load()
        return RoomRules(saved.make_room != "ask", saved.make_room_for)

    def change_room_rules(self, rules: RoomRules) -> None:
        self.supervisor.share_by(rules)
        self.settings.save(make_room="auto" if rules.automatic else "ask", make_room_for=rules.programs)

    @cached_property
    def known_programs(self) -> KnownPrograms:
        from elbowroom.app.session.room.known_programs import KnownPrograms

        return KnownPrograms(self.home)

    def change_serving(self, serving: Serving) -> None:
        """Serve this way now, and at later starts."""
        from elbowroom.app.session.address import ServingStore

        self.supervisor.rebind(serving)
        self.supervisor.catch_up()
        ServingStore(self.home).save(serving)

    def next_situation(self, goal: Goal, job: Job) -> Situation:
        """Return what the next load may count on. The running models' memory is free, since it may end them."""
        status = self.supervisor.status
        if not any(each.active for each in status.runners) and not status.holds and not status.measuring.task:
            self.planner.refresh_devices(job)
        machine = self.supervisor.before_measuring or self.supervisor.engines.without(self.planner.machine())
        return self.planner.situation(self.supervisor.status.as_served(goal), machine)

    def ask(self, prompt: str, on_piece: Callable[[Piece], None], job: Job, limit: int | None = None) -> Answer:
        from elbowroom.app.chat.asking import Message, ask

        return ask(self.supervisor, [Message("user", prompt)], on_piece, job, limit, patient=True)

    def check_system(self, job: Job) -> list[Check]:
        from elbowroom.app.doctor import check_system

        return check_system(self.planner, job)


def _tune(start: Plan, planner: Planner, job: Job, seconds: float, draft: str | None) -> object:
    from elbowroom.app.measuring.tuner import tune

    return tune(start, planner, job, seconds, draft)
