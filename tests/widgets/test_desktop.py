import gc
import subprocess
import sys
import weakref
from dataclasses import replace

from elbowroom.app.client import Client
from elbowroom.app.session.status import State
from elbowroom.app.store.crash_log import CrashLog
from elbowroom.widgets.desktop.instance import Instance
from elbowroom.widgets.desktop.memory import Sweeper
from elbowroom.widgets.desktop.start import CrashReporter, Opening
from elbowroom.widgets.window import Window
from elbowroom.widgets.window_state import load_window_state
from tests.support.commands import ROOT, elbowroom, eventually
from tests.support.machines import reference_desktop
from tests.support.systems import needs_signals
from tests.widgets.conftest import PATIENCE_MS


def test_a_second_start_hands_its_file_to_the_first(qtbot, with_engine, home, hollow):
    first, path = Instance(home), hollow("tiny")
    assert not first.hand_over([])
    qtbot.addWidget(window := Window("light"))
    opening = Opening(window, Client(home))
    first.asked.connect(opening.bring_up)
    command = [sys.executable, "-m", "elbowroom.widgets", path.name]
    with subprocess.Popen(command, cwd=path.parent) as second:
        qtbot.waitUntil(lambda: second.poll() is not None, timeout=PATIENCE_MS)
    first.close()
    assert second.returncode == 0
    qtbot.waitUntil(lambda: bool(opening.workspace and opening.workspace.wizard_state.plan), timeout=PATIENCE_MS)
    assert opening.workspace.wizard_state.plan.variant.path == path
    assert window.isVisible()


@needs_signals
def test_a_logout_closes_the_window_in_good_order(library, home):
    library("alpha")
    with subprocess.Popen([sys.executable, "-m", "elbowroom.widgets"]) as window:
        try:
            eventually(lambda: elbowroom("load", "alpha").returncode == 0)
            assert any((home.root / "slots").iterdir())
            window.terminate()
            assert window.wait(60) == 0
        finally:
            window.kill()
    assert not any((home.root / "slots").iterdir())
    assert load_window_state(home).width


def test_the_window_imports_without_reading_each_module_s_source(home):
    script = """
import builtins, sys
import elbowroom.widgets.desktop.start, elbowroom.widgets.main
elbowroom.widgets.desktop.start.run_window = lambda *_: int("feature" in builtins.__import__.__name__)
sys.exit(elbowroom.widgets.main.main())
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True, timeout=120)


def test_the_frame_loads_none_of_the_planner():
    listing = "import sys, elbowroom.widgets.main, elbowroom.widgets.desktop.start; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", listing], cwd=ROOT, capture_output=True, text=True, check=True)
    assert "elbowroom.widgets.window" in (names := loaded.stdout.split())
    assert [
        name
        for name in names
        if name.startswith(("elbowroom.app.planning", "elbowroom.app.session", "elbowroom.app.hardware"))
    ] == []


def test_the_tray_shows_the_state_and_frees_the_gpu(user, hollow):
    user.open(hollow("tiny"))
    user.start()
    assert user.app.tray.toolTip() == "Elbowroom: Running · tiny"
    user.app.tray.free.trigger()
    user.wait(lambda: user.app.link.status.state is State.STOPPED)
    assert user.app.tray.again.isVisible()


def test_closing_with_a_model_running_asks_once(user, hollow):
    user.open(hollow("tiny"))
    user.start()
    user.app.close_with_model_running()
    assert user.window.isVisible()
    user.click(user.app.question.buttons["Stop and quit"])
    assert not user.window.isVisible()
    assert user.draft.client.settings.load().on_close == "quit"


def test_a_card_that_the_engine_cannot_use_gets_its_button(user_of):
    user = user_of(reference_desktop())
    user.wait(user.wizard.choose.engine_offer.install.isVisible)
    assert "cannot use Entry-level 4 GB card" in user.wizard.choose.engine_offer.banner.text()
    machine = user.draft.client.described
    user.draft.client.described = replace(machine, gpus=(replace(machine.gpus[0], device="Vulkan0"),))
    user.wait(user.wizard.choose.engine_offer.isHidden)


def test_settings_list_the_engines_and_check_the_system(user, hub):
    user.app.show_page(page := user.app.settings)
    user.wait(lambda: page.engines.listed)
    assert [each.known.origin for each in page.engines.listed if each.in_use] == ["your own"]
    user.click(page.check.start)
    user.wait(lambda: page.check.checks)


def test_a_crash_goes_to_the_log_and_to_one_dialog(qtbot, home):
    qtbot.addWidget(window := Window("light"))
    reporter = CrashReporter(log := CrashLog(home), window)
    for _ in range(3):
        reporter.report(ValueError, ValueError("<b>no"), None)
    qtbot.waitUntil(lambda: reporter.dialog is not None)
    assert reporter.dialog.text.text().startswith("ValueError: <b>no")
    assert log.path.read_text().count("ValueError") == 1
    reporter.dialog.reject()


def test_a_crash_below_python_is_reported_at_the_next_start(home):
    start = "from elbowroom.app.store.crash_log import *; log = CrashLog(Home.default()); "
    start += "print(log.open(), flush=True); "
    endings = ("import os; os.abort()", "log.end_cleanly()", "")
    runs = [
        subprocess.run([sys.executable, "-c", start + end], cwd=ROOT, capture_output=True, check=False)
        for end in endings
    ]
    assert [run.stdout.strip() for run in runs] == [b"False", b"True", b"False"]
    assert "Fatal Python error" in CrashLog(home).path.read_text()


def test_frozen_garbage_is_collected_once_enough_has_gathered(qapp):
    class Cycle:
        def __init__(self, size):
            self.itself, self.held = self, [str(number) for number in range(size)]

    def frozen_garbage(size):
        cycle = Cycle(size)
        gc.freeze()
        return weakref.ref(cycle)

    sweeper = Sweeper(None)
    try:
        sweeper.sweep()
        little = frozen_garbage(10)
        sweeper.sweep_if_grown()
        assert little()
        much = frozen_garbage(50_000)
        sweeper.sweep_if_grown()
        assert not little() and not much()
    finally:
        gc.unfreeze()
