"""The calls that the window and the command line may make. It is also where the parts of the app are put together.

Each part is imported at its first use, so that a command pays only for what it needs.
"""

from __future__ import annotations

from dataclasses import asdict, replace
from functools import cached_property
from importlib import import_module
from typing import TYPE_CHECKING

from elbowroom.app.store.home import Home
from elbowroom.app.store.schema import salvage
from elbowroom.app.store.serving import Serving, ServingStore
from elbowroom.app.store.settings import SettingsStore

# The calls that need no Client, by the module that has them. The imports below repeat them, for the type checker.
STATELESS = {
    "chat.answering": "thinking_budget",
    "chat.batch": "answer_all open_batch",
    "chat.conversation": "Conversation settings_text speeds_text",
    "chat.documents": "read_documents",
    "chat.models": "is_running is_user_starting running_model",
    "diagnosis.guessing": "guessing_text",
    "diagnosis.logs.diagnose": "diagnose",
    "diagnosis.logs.report": "markdown_report without_markup",
    "diagnosis.logs.source": "checked is_log preview read_log read_log_file",
    "diagnosis.speeds": "compare_decode compare_prefill",
    "engine.listing": "unusable_gpu",
    "engine.loopback": "new_key",
    "engine.typed_flags": "typed_pins with_flags",
    "hardware.machine_file": "read_machine_file",
    "hardware.machine_json": "gpu_to_json machine_to_json",
    "hardware.remote": "parse_address",
    "library.library": "plan_again",
    "library.local_model": "arranged named total_text",
    "models.catalog": "first_try",
    "models.hub.account": "account_name sign_in sign_out",
    "models.hub.search": "search",
    "models.local": "read_projector",
    "models.opening": "open_model",
    "models.reference": "is_search",
    "planning.recommendation": "choose_quant recommend",
    "planning.search.replanning": "context_sizes plan_as_chosen recommend_beside_pins worth_replanning",
    "recommend.available_picks": "available_picks",
    "recommend.mixtures": "mixtures_to_try",
    "recommend.new_models": "new_models replan_new_models",
    "recommend.picks": "picks",
    "recommend.previews": "search_hub with_previews",
    "recommend.shortlist": "catalog_entries quick_try",
    "room.processes": "plain_name",
    "store.crash_log": "CrashLog",
    "store.files": "write_atomically",
    "store.serving": "checked_key",
    "store.window_state": "load_window_state save_window_state",
}

if TYPE_CHECKING:
    from collections.abc import Callable

    from elbowroom.app.chat.answering import thinking_budget
    from elbowroom.app.chat.asking import Answer, Piece
    from elbowroom.app.chat.batch import answer_all, open_batch
    from elbowroom.app.chat.conversation import Conversation, settings_text, speeds_text
    from elbowroom.app.chat.documents import read_documents
    from elbowroom.app.chat.models import is_running, is_user_starting, running_model
    from elbowroom.app.chat.service import ChatService
    from elbowroom.app.control.controls import ServerControls
    from elbowroom.app.diagnosis.guessing import guessing_text
    from elbowroom.app.diagnosis.logs.diagnose import diagnose
    from elbowroom.app.diagnosis.logs.report import markdown_report, without_markup
    from elbowroom.app.diagnosis.logs.source import checked, is_log, preview, read_log, read_log_file
    from elbowroom.app.diagnosis.speeds import compare_decode, compare_prefill
    from elbowroom.app.doctor import Check
    from elbowroom.app.engine.engines import Engines
    from elbowroom.app.engine.listing import unusable_gpu
    from elbowroom.app.engine.loopback import new_key
    from elbowroom.app.engine.typed_flags import typed_pins, with_flags
    from elbowroom.app.errors import Problem
    from elbowroom.app.gateway.gateway import Gateway
    from elbowroom.app.hardware.machine_file import read_machine_file
    from elbowroom.app.hardware.machine_json import gpu_to_json, machine_to_json
    from elbowroom.app.hardware.remote import parse_address
    from elbowroom.app.jobs import Job
    from elbowroom.app.library.directory import ModelDirectory
    from elbowroom.app.library.library import Library, plan_again
    from elbowroom.app.library.local_model import arranged, named, total_text
    from elbowroom.app.loading.planner import Planner
    from elbowroom.app.models.catalog import first_try
    from elbowroom.app.models.download_queue import DownloadQueue
    from elbowroom.app.models.hub.account import account_name, sign_in, sign_out
    from elbowroom.app.models.hub.search import search
    from elbowroom.app.models.local import read_projector
    from elbowroom.app.models.opening import open_model
    from elbowroom.app.models.reference import is_search
    from elbowroom.app.planning.inputs.goal import Goal
    from elbowroom.app.planning.inputs.situation import Situation
    from elbowroom.app.planning.recommendation import choose_quant, recommend
    from elbowroom.app.planning.search.replanning import (
        context_sizes,
        plan_as_chosen,
        recommend_beside_pins,
        worth_replanning,
    )
    from elbowroom.app.recommend.available_picks import available_picks
    from elbowroom.app.recommend.mixtures import mixtures_to_try
    from elbowroom.app.recommend.new_models import new_models, replan_new_models
    from elbowroom.app.recommend.picks import picks
    from elbowroom.app.recommend.previews import search_hub, with_previews
    from elbowroom.app.recommend.shortlist import catalog_entries, quick_try
    from elbowroom.app.remotes.registry import Remotes
    from elbowroom.app.room.known_programs import KnownPrograms
    from elbowroom.app.room.made_room import RoomRules
    from elbowroom.app.room.processes import plain_name
    from elbowroom.app.session.supervisor import Supervisor
    from elbowroom.app.store.chat_options import ModelChatOptions
    from elbowroom.app.store.chats import ChatStore
    from elbowroom.app.store.crash_log import CrashLog
    from elbowroom.app.store.files import write_atomically
    from elbowroom.app.store.serving import checked_key
    from elbowroom.app.store.window_state import load_window_state, save_window_state
else:

    def __getattr__(name: str) -> object:
        for module, names in STATELESS.items():
            if name in names.split():
                return getattr(import_module(f"elbowroom.app.{module}"), name)
        raise AttributeError(name)


class Client:
    """A call that takes a Job is slow, so the window makes it off its own thread."""

    def __init__(self, home: Home | None = None, engine: str | None = None) -> None:
        self.home = home or Home.default()
        self.settings = SettingsStore(self.home)
        self._engine_choice, self._is_announced = engine, False

    @cached_property
    def planner(self) -> Planner:
        from elbowroom.app.engine.engines import Engines
        from elbowroom.app.loading.planner import Planner

        return Planner(self.home, Engines(self.home, self._engine_choice))

    @property
    def engines(self) -> Engines:
        return self.planner.engines

    @property
    def remotes(self) -> Remotes:
        return self.planner.remotes

    @cached_property
    def library(self) -> Library:
        from elbowroom.app.library.library import Library

        return Library(self.home, self.planner.last_loads)

    @cached_property
    def supervisor(self) -> Supervisor:
        """All that needs the GPU is a command to it. Its address is a private one until it is given another."""
        from elbowroom.app.session.supervisor import Supervisor
        from elbowroom.app.store.crash_log import CrashLog

        CrashLog(self.home).attach()  # its threads have nobody to raise an error to
        return Supervisor(self.planner, self._open_gateway)

    @cached_property
    def controls(self) -> ServerControls:
        from elbowroom.app.control.controls import ServerControls

        return ServerControls(self.supervisor, self.directory, self.saved_goal, self.home)

    @cached_property
    def directory(self) -> ModelDirectory:
        from elbowroom.app.library.directory import ModelDirectory

        return ModelDirectory(self.library, self.planner.last_loads, self.saved_goal)

    @cached_property
    def chat(self) -> ChatService:
        from elbowroom.app.chat.service import ChatService

        return ChatService(
            self.home, self.supervisor, self.directory, self.controls.served, self.saved_goal, self.next_situation
        )

    @cached_property
    def model_chat_options(self) -> ModelChatOptions:
        from elbowroom.app.store.chat_options import ModelChatOptions

        return ModelChatOptions(self.home)

    def serve(self, serving: Serving, rules: RoomRules, by_name: bool, insists_on_port: bool = False) -> None:
        """Be an Elbowroom that other commands can reach. With `by_name`, the address opens at once."""
        self._is_announced = True
        self.supervisor.share_by(rules)
        self.supervisor.rebind(serving, insists_on_port)
        if by_name:
            self.supervisor.open()

    def _open_gateway(self, serving: Serving) -> Gateway:
        from elbowroom.app.gateway.gateway import Gateway
        from elbowroom.app.store.servers import ServerList

        gateway = Gateway(serving, self.supervisor, self.controls)
        if self._is_announced:
            ServerList(self.home).announce(gateway.endpoint.url, gateway.endpoint.key)
        return gateway

    def open_downloads(self, on_change: Callable[[], None]) -> DownloadQueue:
        from elbowroom.app.models.download_queue import DownloadQueue

        return DownloadQueue(self.home, self.planner.obtain, on_change)

    def open_chats(self, on_written: Callable[[Problem | None], None]) -> ChatStore:
        from elbowroom.app.store.chats import ChatStore

        return ChatStore(self.home, on_written)

    def has_chats(self) -> bool:
        from elbowroom.app.store.chats import has_chats

        return has_chats(self.home)

    def close(self) -> None:
        if self._is_announced:
            from elbowroom.app.store.servers import ServerList

            ServerList(self.home).withdraw()
        if "supervisor" in vars(self):
            self.supervisor.close()

    def saved_goal(self) -> Goal:
        from elbowroom.app.planning.inputs.goal import Goal

        return salvage(Goal, asdict(self.settings.load()))

    def saved_serving(self) -> Serving:
        from elbowroom.app.gateway.address import kept_serving

        return kept_serving(self.home)

    def saved_room_rules(self) -> RoomRules:
        from elbowroom.app.room.made_room import RoomRules

        saved = self.settings.load()
        return RoomRules(saved.make_room != "ask", saved.make_room_for)

    def change_room_rules(self, rules: RoomRules) -> None:
        self.supervisor.share_by(rules)
        self.settings.save(make_room="auto" if rules.automatic else "ask", make_room_for=rules.programs)

    @cached_property
    def known_programs(self) -> KnownPrograms:
        from elbowroom.app.room.known_programs import KnownPrograms

        return KnownPrograms(self.home)

    def change_serving(self, serving: Serving) -> None:
        """Serve this way now, and at later starts."""
        self.supervisor.rebind(serving)
        self.supervisor.catch_up()
        ServingStore(self.home).save(serving)

    def next_situation(self, goal: Goal, job: Job) -> Situation:
        """What the next load may count on. The running model's memory counts as free, since that load ends it."""
        if not self.supervisor.status.active and not self.supervisor.status.holds:
            self.planner.refresh_devices(job)
        machine, monitor = self.planner.machine(), self.supervisor.monitor
        machine = monitor.sampler.without_engine(machine) if monitor else machine
        return self.planner.situation(self.supervisor.status.as_served(goal), machine)

    def ask(self, prompt: str, on_piece: Callable[[Piece], None], job: Job, limit: int | None = None) -> Answer:
        from elbowroom.app.chat.asking import Message, ask_through_restarts

        return ask_through_restarts(self.supervisor, [Message("user", prompt)], on_piece, job, limit)

    def check_system(self, job: Job) -> list[Check]:
        from elbowroom.app.doctor import check_system

        return check_system(self.planner, job)
