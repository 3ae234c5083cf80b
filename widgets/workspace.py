"""Fills the window with its pages, moves between them, and decides what happens when it closes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from PySide6.QtCore import QObject, QTimer
from PySide6.QtGui import QCloseEvent
from PySide6.QtWidgets import QWidget

from elbowroom.app.client import Client
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.remedies import Remedy
from elbowroom.app.common.units import rate_text
from elbowroom.app.diagnosis.finding import Severity
from elbowroom.app.diagnosis.live.rules import Findings
from elbowroom.app.diagnosis.logs.source import is_log
from elbowroom.app.engine.reading import Phase, Reading
from elbowroom.app.models.downloads.queue import QueuedDownload
from elbowroom.app.models.library.download_folders import UnfitDrive
from elbowroom.app.planning.inputs.goal import Goal
from elbowroom.app.serving.overview import foremost, more_text
from elbowroom.app.session.status import State, Status
from elbowroom.widgets.chat.state import ChatState
from elbowroom.widgets.common.worker import Worker
from elbowroom.widgets.desktop.dialogs import Dialog
from elbowroom.widgets.desktop.tray import Tray
from elbowroom.widgets.models.downloads import DownloadsCard
from elbowroom.widgets.setup.state import WizardState
from elbowroom.widgets.sidebar import PageId
from elbowroom.widgets.supervisor_link import SupervisorLink, state_label
from elbowroom.widgets.window import Window
from elbowroom.widgets.window_state import load_window_state, save_window_state

if TYPE_CHECKING:
    from elbowroom.widgets.chat.page import ChatPage
    from elbowroom.widgets.diagnose.page import DiagnosePage
    from elbowroom.widgets.measuring.state import MeasuringState
    from elbowroom.widgets.models.compare.page import ComparePage
    from elbowroom.widgets.models.drive import DriveState
    from elbowroom.widgets.models.page import ModelsPage
    from elbowroom.widgets.monitor.page import MonitorPage
    from elbowroom.widgets.serve.page import ServePage
    from elbowroom.widgets.settings.page import SettingsPage
    from elbowroom.widgets.setup.wizard import Wizard

Page = TypeVar("Page", bound=QWidget)
_MEASURE_AFTER_MS = 1500  # The first page has its figures by then.


class Workspace(QObject):
    """Holds the pages. One that nothing else depends on is built at its first visit."""

    def __init__(self, window: Window, client: Client) -> None:
        super().__init__(window)
        self.window, self._client = window, client
        self._places: dict[QWidget, PageId] = {}
        self.question: Dialog | None = None
        self._before_settings: QWidget | None = None
        self.link = SupervisorLink(client, self)
        self.wizard_state = WizardState(client, self)
        self.tray = Tray(self.link, window, window.bring_up)
        self._speed, self._warnings, self._is_closed = "", 0, False
        self.wizard_state.download_wanted.connect(self._download)
        self.link.model_changed.connect(self._forget_health)
        self.link.status_changed.connect(self._on_status)
        self.link.reading_arrived.connect(self._on_reading)
        self.link.findings_arrived.connect(self._on_findings)
        window.sidebar.chosen.connect(self._visit)
        window.sidebar.pause.clicked.connect(self.link.pause_or_resume)
        window.remedy_wanted.connect(self._apply_remedy)
        window.dropped.connect(self._open_dropped)
        window.visibility_changed.connect(client.supervisor.watch)
        window.closing.connect(self._on_closing)
        self._on_status(self.link.status)
        self._open_first_page()
        self.wizard_state.prepare_engine()
        engine = self.wizard_state.engine_worker
        for ended in (engine.finished, engine.failed):  # Without an engine, it waits for one.
            ended.connect(lambda: QTimer.singleShot(_MEASURE_AFTER_MS, self, self._look_at_rates))

    @cached_property
    def wizard(self) -> Wizard:
        """Build the wizard, which has no place of its own in the sidebar."""
        from elbowroom.widgets.setup.wizard import Wizard

        wizard = Wizard(self.wizard_state)
        wizard.started.connect(lambda: self.show_page(self.chat))
        wizard.left.connect(lambda: self.show_page(self._before_settings or self.chat))
        return self._at(PageId.MODELS, wizard)

    @cached_property
    def measuring(self) -> MeasuringState:
        from elbowroom.widgets.measuring.note import MeasuringNote
        from elbowroom.widgets.measuring.state import MeasuringState

        state = MeasuringState(self.link, self)
        state.measured.connect(self._plan_anew)
        self.window.sidebar.above_status.addWidget(MeasuringNote(state, self._show_rates))
        return state

    @cached_property
    def monitor(self) -> MonitorPage:
        from elbowroom.widgets.monitor.page import MonitorPage

        page = MonitorPage(self.link, self.change_settings)
        page.chat_wanted.connect(lambda: self.show_page(self.chat))
        return self._at(PageId.MONITOR, page)

    @cached_property
    def drive(self) -> DriveState:
        from elbowroom.widgets.models.drive import DriveState

        state = DriveState(self._client, self)
        state.chosen.connect(self._on_new_drive)
        state.refused.connect(self._on_refused_drive)
        return state

    @cached_property
    def downloads(self) -> DownloadsCard:
        """Build the downloads card. It must join the Models page at once, or it would show as a window of its own."""
        return DownloadsCard(self._client)

    @cached_property
    def models(self) -> ModelsPage:
        from elbowroom.widgets.models.page import ModelsPage

        page = ModelsPage(self._client, self.link, self.drive, self.open_settings)
        page.above_list.addWidget(self.downloads)
        page.monitor_wanted.connect(lambda: self.show_page(self.monitor))
        page.wizard_wanted.connect(self.add_model)
        page.compare_wanted.connect(self.open_comparison)
        page.helpers.download_wanted.connect(self._download)
        page.helpers.set_queued(self.downloads.queue.repositories())
        self.downloads.queue_changed.connect(page.helpers.set_queued)
        self.downloads.arrived.connect(page.refresh)
        self.wizard_state.engine_worker.finished.connect(page.refresh)  # it may have found more GPUs
        return self._at(PageId.MODELS, page)

    @cached_property
    def compare(self) -> ComparePage:
        from elbowroom.widgets.models.compare.page import ComparePage

        page = ComparePage(self.models.comparisons, self.link, self.models.library)
        page.models_wanted.connect(lambda: self.show_page(self.models))
        return self._at(PageId.MODELS, page)

    @cached_property
    def chat(self) -> ChatPage:
        from elbowroom.widgets.chat.page import ChatPage

        page = ChatPage(ChatState.of(self.link))
        page.setup_wanted.connect(self.add_model)
        page.view.strip.clicked.connect(lambda: self.show_page(self.monitor))
        self.wizard_state.engine_worker.progressed.connect(page.view.start.show_engine)
        return self._at(PageId.CHAT, page)

    @cached_property
    def serve(self) -> ServePage:
        from elbowroom.widgets.serve.page import ServePage

        return self._at(PageId.SERVE, ServePage(self.link))

    @cached_property
    def diagnose(self) -> DiagnosePage:
        from elbowroom.widgets.diagnose.page import DiagnosePage

        page = DiagnosePage(self._client, self.open_model)
        page.box.file_dropped.connect(self._open_dropped)
        return self._at(PageId.DIAGNOSE, page)

    @cached_property
    def settings(self) -> SettingsPage:
        from elbowroom.widgets.settings.page import SettingsPage

        page = SettingsPage(self._client, self.link, self.measuring, self.drive, self.window.set_theme)
        page.engines.changed.connect(self.wizard_state.prepare_engine)
        return self._at(PageId.SETTINGS, page)

    def show_page(self, page: QWidget) -> None:
        self.window.sidebar.mark(self._places[page])
        self.window.put(page)

    def add_model(self) -> None:
        self.wizard.go_to(self.wizard.choose)
        self.show_page(self.wizard)

    def open_comparison(self, name: str) -> None:
        self.show_page(self.compare)
        self.compare.open(name)

    def change_settings(self) -> None:
        """Open the settings of the model that runs, however it was started."""
        if request := self.link.status.request:
            self.open_settings(request.model, request.goal, request.quant, is_current=True)
        else:
            self.add_model()

    def open_settings(
        self, reference: str, goal: Goal | None, quant: str | None = None, is_current: bool = False
    ) -> None:
        """Open a model's settings over the present page, to which Apply and Cancel return."""
        if (page := self.window.pages.currentWidget()) is not self.wizard:
            self._before_settings = page
        self.wizard.open_settings(reference, goal, quant, is_current)
        self.window.put(self.wizard)

    def open_given(self, references: Sequence[str]) -> None:
        """Open what was given on the command line, by this start or a later one."""
        if references:
            self._open_dropped(references[0])

    def open_model(self, reference: str, goal: Goal | None = None, quant: str | None = None) -> None:
        """Open a model in the wizard. With a `goal`, the plan starts from that, and not from the model's profile."""
        self.show_page(self.wizard)
        self.wizard.open_model(reference, goal, quant)

    def close_with_model_running(self) -> None:
        """Quit or go to the tray. The user is asked once, and can change the answer in Settings."""
        answer, has_tray = self._client.settings.load().on_close, self.tray.isSystemTrayAvailable()
        if answer == "quit":
            self.window.close()
        elif answer == "tray" and has_tray:
            self.window.hide()
        else:
            answers: dict[str, Callable[[], None]] = {"Cancel": lambda: None}
            answers["Stop and quit"] = partial(self._remember_and_close, "quit")
            count = sum(each.active for each in self.link.status.runners)
            title = f"{count} models are running" if count > 1 else "A model is running"
            they, them = ("They", "them") if count > 1 else ("It", "it")
            if has_tray:
                answers[f"Keep {them} running"] = partial(self._remember_and_close, "tray")
            text = (
                f"{they} can go on in the tray, for other programs to use." if has_tray else f"Quitting stops {them}."
            )
            self.question = Dialog(self.window, title, f"{text} Your answer is kept; Settings can change it.", answers)

    def _at(self, place: PageId, page: Page) -> Page:
        self._places[page] = place
        return page

    def _open_first_page(self) -> None:
        """Open the wizard for a new user, or else the page to resume.

        The monitor would have nothing to show yet, so the chat takes its place.
        """
        if not self._client.has_chats() and not self._client.planner.last_loads.load():
            self.show_page(self.wizard)
            return
        left_at = PageId.__members__.get(load_window_state(self._client.home).page_to_resume, PageId.CHAT)
        self.window.sidebar.choose(PageId.CHAT if left_at is PageId.MONITOR else left_at)
        (self.chat if self.window.sidebar.current is PageId.CHAT else ChatState.of(self.link)).open_last()

    def _visit(self, place: PageId) -> None:
        pages: dict[PageId, Callable[[], QWidget]] = {
            PageId.MONITOR: lambda: self.monitor,
            PageId.CHAT: lambda: self.chat,
            PageId.SERVE: lambda: self.serve,
            PageId.MODELS: lambda: self.models,
            PageId.DIAGNOSE: lambda: self.diagnose,
            PageId.SETTINGS: lambda: self.settings,
        }
        self.window.put(pages[place]())

    def _on_closing(self, event: QCloseEvent) -> None:
        in_wizard = self.window.pages.currentWidget() is vars(self).get("wizard")
        save_window_state(self._client.home, self.window.state("" if in_wizard else self.window.sidebar.current.name))
        stays = self._client.settings.load().on_close == "tray" and self.tray.isSystemTrayAvailable()
        if event.spontaneous() and (self.link.status.any_active or stays):
            event.ignore()
            QTimer.singleShot(0, self, self.close_with_model_running)
            return
        self._is_closed = True
        self.tray.hide()
        self.window.hide()  # The window hides at once, since the engine may take a moment to end.
        ChatState.of(self.link).close()
        for owner in (self, *self._places):
            for worker in owner.findChildren(Worker):
                worker.close()
        if "downloads" in vars(self):
            self.downloads.queue.close()
        if "models" in vars(self):
            with suppress(Problem):
                self.models.comparisons.save_votes()
        self._client.close()

    def _remember_and_close(self, answer: str) -> None:
        with suppress(Problem):
            self._client.settings.save(on_close=answer)
        (self.window.close if answer == "quit" else self.window.hide)()

    def _look_at_rates(self) -> None:
        if not self._is_closed:
            self.measuring.look()

    def _show_rates(self) -> None:
        self.show_page(self.settings)
        self.settings.show_rates()

    def _plan_anew(self) -> None:
        """Bring the picks and plans on screen up to date with the measured rates."""
        self.wizard_state.stop_checking()
        self.wizard_state.read_machine()
        if "models" in vars(self) and self.models.isVisible():
            self.models.refresh()

    def _download(self, wanted: QueuedDownload) -> None:
        self.downloads.queue.add(wanted)
        self.show_page(self.models)

    def _apply_remedy(self, remedy: Remedy) -> None:
        if remedy is Remedy.CHOOSE_DRIVE:
            self.drive.browse(self.window)
        elif remedy is Remedy.RESUME:
            self._client.supervisor.resume()
        else:
            self.show_page(self.settings)
            self.settings.apply(remedy)

    def _on_new_drive(self) -> None:
        """Carry on with whatever the old drive had no room for."""
        if "downloads" in vars(self):
            self.downloads.queue.follow_folder()
        if (status := self.link.status).request and isinstance(status.problem, UnfitDrive):
            self._client.supervisor.load(status.request)

    def _on_refused_drive(self, problem: Problem) -> None:
        """Models and Settings say it themselves."""
        if self.window.pages.currentWidget() not in (vars(self).get("models"), vars(self).get("settings")):
            answers: dict[str, Callable[[], None]] = {"Cancel": lambda: None}
            answers[Remedy.CHOOSE_DRIVE] = partial(self.drive.browse, self.window)
            self.question = Dialog(self.window, "Downloads cannot go there", str(problem), answers)

    def _open_dropped(self, reference: str) -> None:
        if is_log(Path(reference)):
            self.show_page(self.diagnose)
            self.diagnose.open_file(Path(reference))
        else:
            self.open_model(reference)

    def _on_status(self, status: Status) -> None:
        # The monitor is built at this point, since it must hear all that follows.
        if status.request and "monitor" not in vars(self):
            self.monitor.show_status(status)
        name = first.model_name if (first := foremost(status)).state is not State.STOPPED else ""
        self.window.sidebar.show_state(name, more_text(status), *state_label(status))
        can_pause = status.request is not None or status.any_active
        self.window.sidebar.show_sharing(status.room_line, bool(status.holds), can_pause)
        if status.state is not State.READY:
            self._forget_health()

    def _forget_health(self) -> None:
        self._speed, self._warnings = "", 0
        self.window.sidebar.show_health("", 0)

    def _on_reading(self, reading: Reading) -> None:
        if self.link.status.state is State.READY:
            speed = f"{rate_text(reading.decode_tps)} tokens/s" if reading.decode_tps else ""
            is_over = reading.phase is Phase.IDLE
            self._speed = speed and f"Last: {speed}" if is_over else speed or "Reading the prompt"
            self.window.sidebar.show_health(self._speed, self._warnings)

    def _on_findings(self, findings: Findings) -> None:
        if self.link.status.state is State.READY:
            self._warnings = sum(each.severity is not Severity.NOTE for each in findings.others)
            self.window.sidebar.show_health(self._speed, self._warnings)
