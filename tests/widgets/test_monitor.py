"""The monitor shows what holds now. These run the real engine."""

import json
import os
import subprocess
import sys
import threading
from dataclasses import replace

import pytest
from PySide6.QtCore import Qt

from elbowroom.app.common.jobs import Job
from elbowroom.app.diagnosis.live.rules import FindingDebouncer
from elbowroom.app.engine.reading import Phase
from elbowroom.app.models.opening import open_model
from elbowroom.app.planning.inputs.goal import Goal, Pins
from elbowroom.app.planning.request import LoadRequest
from elbowroom.app.planning.wording.verdict import Fix
from elbowroom.app.session.loading.neighbours import Neighbours
from elbowroom.app.session.monitoring.engine_monitor import EngineMonitor
from elbowroom.app.session.monitoring.occupancy import occupancies
from elbowroom.app.session.status import State
from tests.support.hollow import cut_down, write_hollow
from tests.support.machines import plan, reference_desktop
from tests.support.simulated_gpu import BLENDER
from tests.widgets.test_clipping import clipped


def start(user, model, **pins):
    user.app.show_page(user.monitor)
    user.app.link.supervisor.load(LoadRequest(str(model), Goal(pins=Pins(**pins))))
    user.wait(lambda: user.app.link.status.state is State.READY)
    return user.monitor


def test_the_card_is_shown_as_it_is_through_a_models_life(desktop, tmp_path):
    card, seen = desktop("2048:Xorg=300"), {}
    model = write_hollow(cut_down("llama-3.2-1b", 1), "Q4_K_M", tmp_path / "small-Q4_K_M.gguf")
    command = [sys.executable, "-m", "tests.support.monitor_walk", model]
    with subprocess.Popen(command, env=card.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as walk:
        (watchdog := threading.Timer(200, walk.kill)).start()
        for line in walk.stdout:
            if line.startswith("?"):
                ours = sum(card.held_mib().values()) - 300
                card.start(BLENDER, taken := 2048 - 300 - ours - 20)
                print(file=walk.stdin, flush=True)
            else:
                shown = json.loads(line)
                seen[shown["stage"]] = shown
        watchdog.cancel()
    assert walk.returncode == 0, list(seen)
    for stage in ("no model", "paused", "asleep", "crashed"):
        assert seen[stage]["held"] == [{"Xorg": 300, "Free": 1748}], stage
        assert "layers" not in seen[stage]["text"], stage
    for stage in ("paused", "asleep", "crashed", "stopped"):
        assert seen[stage]["text"].count("past: measured while it was loaded") == 2, stage
    for stage in ("running", "resumed", "woken", "restarted"):
        assert seen[stage]["held"][0]["Model"] == pytest.approx(ours, rel=0.1), stage
        assert ("2 of 2 layers on the GPU" in seen[stage]["text"], seen[stage]["fits"]) == (True, True), stage
    for stage in ("made room", "beside"):
        assert seen[stage]["held"][0][BLENDER] == taken
        assert seen[stage]["held"][0].get("Model", 0) < ours
        assert f"Made room for {BLENDER}." in seen[stage]["text"]
    assert seen["stopped"]["held"] == [{BLENDER: taken, "Xorg": 300, "Free": 1748 - taken}]


def test_the_test_prompt_is_read_anew_each_time_is_in_no_chat_and_can_be_stopped(user, real_model):
    page = start(user, real_model, ctx_size=4096)
    page.details.toggle.click()
    for _ in range(2):
        before = page.timeline.latest
        user.click(page.test)
        user.wait(lambda before=before: (now := page.timeline.latest) and now is not before and now.written_tokens > 4)
        assert (page.timeline.latest.cached_tokens, page.test.text()) == (0, "Stop the test")
        assert page.timeline.latest.read_tokens >= 256
        user.click(page.test)
        user.wait(lambda: page.timeline.latest.phase is Phase.IDLE)
    user.wait(lambda: page.requests.table.rowCount() == 2)
    assert page.requests.table.item(0, 1).text() == "Test prompt"
    assert (page.test.text(), page.test_problem.isVisible()) == ("Run a test prompt", False)
    assert not user.app.link.client.has_chats()
    assert user.window.sidebar.speed.text().startswith("Last: ")


def test_the_verdict_the_memory_and_both_speeds_fit_a_laptops_screen(user, hollow):
    user.window.resize(1366, 700)  # A title bar and a taskbar take the rest of 768.
    page = start(user, hollow("tiny"), ctx_size=256)
    user.click(page.test)
    user.wait(lambda: page.card.devices and page.decode.figure.source.text().startswith("measured a moment ago"))
    assert page.timeline.latest.is_answered
    # The longest verdict has a fix beside it, and each of its texts may take two lines.
    long = replace(page.verdict.verdict, feel="word " * 24, ceiling="word " * 36, fix=Fix("word " * 36, "Apply", None))
    for verdict in (page.verdict.verdict, long):
        page.verdict.set(verdict)
        clipped(user.window)
        for part in (page.verdict, page.card, page.prefill.chart, page.decode.chart, page.prefill, page.decode):
            assert part.visibleRegion().boundingRect() == part.rect()


def test_the_machine_is_read_only_while_the_page_shows_and_off_the_ui_thread(user, monkeypatch):
    threads, card = [], user.monitor.card

    def note_thread(*given):
        threads.append(threading.current_thread())
        return occupancies(*given)

    monkeypatch.setattr("elbowroom.widgets.monitor.occupancy.occupancies", note_thread)
    assert not card.timer.isActive()
    for leave in (lambda: user.app.show_page(user.app.serve), user.window.hide):
        user.app.show_page(user.monitor)
        assert card.devices == []  # The reading of an earlier visit is not shown.
        user.wait(lambda: card.devices)
        leave()
        assert (card.timer.isActive(), card.worker.busy) == (False, False)
    assert threads and threading.main_thread() not in threads


def test_each_card_is_listed_an_unknown_one_has_nothing_free_and_without_any_the_ram_is_shown():
    machine = reference_desktop()
    known = replace(machine.gpus[0], uuid="GPU-1")
    blind = replace(known, uuid=None, free=known.total, programs=(), driver_reserved=0)
    first, second = occupancies(replace(machine, gpus=(known, blind)), Neighbours())
    assert ([each.label for each in first.breakdown.segments], first.caveat) == (["Xorg", "firefox", "Free"], "")
    assert [each.label for each in second.breakdown.segments] == ["Unknown"]
    assert "does not say" in second.caveat
    (ram,) = occupancies(replace(machine, gpus=()), Neighbours())
    assert (ram.breakdown.title, ram.breakdown.segments[-1].size) == ("System memory", machine.ram.available)


@pytest.fixture
def late_address(monkeypatch):
    """Models load before the window would open its address, as a small one does on a quick computer."""
    monkeypatch.setattr("elbowroom.widgets.supervisor_link._OPEN_AFTER_MS", 3_600_000)


def test_several_models_are_each_named_with_their_own_memory(late_address, user, hollow, embedding_model):
    page, link = start(user, hollow("tiny")), user.app.link
    link.supervisor.load(LoadRequest(str(embedding_model)), open_model(str(embedding_model), link.client.home, Job()))
    user.wait(lambda: [each.state for each in link.status.runners] == [State.READY] * 2)
    names = {each.model_name for each in link.status.runners}
    user.wait(lambda: names <= {each.label for device in page.card.devices for each in device.breakdown.segments})


@pytest.mark.parametrize("taken", [0, 200 << 20])
def test_a_loading_model_holds_only_what_the_card_has_lost_where_the_driver_names_nobody(taken):
    machine = reference_desktop()
    before = replace(machine, gpus=(gpu := replace(machine.gpus[0], uuid="GPU-1", device="Vulkan0", programs=()),))
    monitor = EngineMonitor(os.getpid(), plan("llama-3.2-1b", before), before, FindingDebouncer(), None)
    now = replace(before, gpus=(replace(gpu, free=gpu.free - taken),))
    held = {each.label: each.size for each in occupancies(now, Neighbours({0: monitor}))[0].breakdown.segments}
    assert (held.get("Model (estimated)", 0), held["Desktop"], held["Free"]) == (taken, gpu.used, gpu.free - taken)


def test_tab_goes_along_the_buttons_and_then_down_the_page(user, hollow):
    page, visited = start(user, hollow("tiny")), []
    user.window.activateWindow()
    page.test.setFocus()
    user.wait(page.test.hasFocus)
    while len(visited) < 30 and page.isAncestorOf(focused := user.window.focusWidget()):
        visited.append(focused)
        user.qtbot.keyClick(focused, Qt.Key.Key_Tab)
    wanted = [page.test, page.tuning.begin, page.power, page.why.toggle, page.details.toggle]
    assert [each for each in visited if each in wanted] == wanted
