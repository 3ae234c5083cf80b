import threading
from dataclasses import replace

from PySide6.QtCore import Qt

from elbowroom.app.models.catalog import recommended
from elbowroom.app.models.library.header_cache import HeaderCache
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.planning.inputs.goal import Goal, Pins, Purpose
from elbowroom.app.profiles.local_model import HEADINGS
from elbowroom.app.session.status import State
from tests.profiles.test_library import remember
from tests.support.commands import elbowroom
from tests.support.hollow import cut_down, write_hollow
from tests.support.machines import reference_desktop
from tests.support.shelves import hub_model, ollama_model
from tests.support.systems import IS_WINDOWS

FIT, ROLE = HEADINGS.index("Fit"), HEADINGS.index("Role")
MARKUP = "&lt;gamma" if IS_WINDOWS else "<b>gamma"  # Windows allows no < in a name.


def open_page(user):
    page = user.app.models
    user.app.show_page(page)
    user.wait(lambda: page.library.local_models is not None and not page.library.scan_worker.busy)
    return page


def names(page):
    return [page.table.item(row, 0).text() for row in range(page.table.rowCount())]


def test_rows_come_before_their_headers_and_can_be_filtered_and_sorted(user, tmp_path, monkeypatch):
    page = open_page(user)
    assert page.empty.isVisible()
    for name, quant in (("alpha", "Q4_0"), ("beta", "Q8_0"), (MARKUP, "Q6_K")):
        hub_model(tmp_path / "hub", f"{name}.gguf", quant=quant)
    slow_disk, read = threading.Event(), HeaderCache.read
    monkeypatch.setattr(HeaderCache, "read", lambda *given: slow_disk.wait(60) and read(*given))
    page.refresh()
    user.wait(lambda: names(page) == [MARKUP, "alpha", "beta"])
    assert page.table.item(0, FIT).text() == ""
    page.table.selectRow(1)
    slow_disk.set()
    user.wait(lambda: not page.library.scan_worker.busy)
    assert all(page.table.item(row, FIT).text() for row in range(3))
    page.table.sort_by(HEADINGS.index("Size"))
    assert (names(page), page.details.name.text()) == (["beta", MARKUP, "alpha"], "alpha Q4_0")
    user.qtbot.keyClicks(page.search, "q8")
    assert (names(page), page.details.name.text()) == (["beta"], "beta Q8_0")
    user.qtbot.keyClicks(page.search, "zz")
    assert not page.details.isVisible()


def test_an_ollama_model_starts_under_its_tag_as_it_last_ran(user, surroundings):
    goal = Goal(Purpose.CODING, pins=Pins(ctx_size=768, n_gpu_layers=0))
    bench = user.draft.client
    remember(bench, ollama_model(surroundings.user / ".ollama/models", "tiny:1b"), goal)
    [before] = bench.planner.last_loads.load().values()
    user.click(open_page(user).details.start)
    user.wait(lambda: user.app.link.status.state in (State.READY, State.FAILED))
    status = user.app.link.status
    assert (status.state, status.plan.model.name, status.plan.settings.context.size) == (State.READY, "tiny:1b", 768)
    assert user.monitor.isVisible()
    [after] = bench.planner.last_loads.load().values()
    assert after.goal == goal and after.time > before.time
    assert open_page(user).details.start.text() == "Open the monitor"


def test_pins_that_no_longer_fit_are_said_and_the_wizard_is_offered(user_of, hollow):
    machine = reference_desktop()
    user = user_of(replace(machine, gpus=(replace(machine.gpus[0], device="Vulkan0", uuid="GPU-1"),)))
    remember(user.draft.client, hollow("llama-3.1-8b"), Goal(pins=Pins(n_gpu_layers=33)))
    page = open_page(user)
    user.click(page.details.start)
    user.wait(page.problem.isVisible)
    assert "-ngl 33" in page.problem.text()
    assert user.app.link.status.state is State.STOPPED
    user.click(page.offer)
    assert user.wait_for_plan().fits and user.wizard.isVisible()


def test_deleting_asks_first_and_only_about_our_own(user, home, tmp_path):
    ours = hub_model(tmp_path / "hub", "ours.gguf", ours_in=home)
    hub_model(tmp_path / "hub", "theirs.gguf")
    page = open_page(user)
    user.click(page.details.delete)
    user.click(page.details.keep)
    user.qtbot.keyClick(page.table, Qt.Key.Key_Delete)
    user.wait(page.details.confirm.isVisible)
    page.table.selectRow(1)
    assert (page.details.confirm.isVisible(), page.details.delete.isEnabled(), ours.exists()) == (False, False, True)
    page.table.selectRow(0)
    user.click(page.details.delete)
    user.click(page.details.confirm)
    user.wait(lambda: names(page) == ["theirs"])
    assert not ours.exists()


def test_a_folder_is_added_and_removed(user, hollow, monkeypatch):
    folder, page = str(hollow("tiny").parent), open_page(user)
    monkeypatch.setattr("PySide6.QtWidgets.QFileDialog.getExistingDirectory", lambda *_: folder)
    page.folders.open()
    page.folders.browse()
    user.wait(lambda: "tiny" in names(page))
    user.click(page.folders.removers[folder])
    user.wait(page.empty.isVisible)


def test_a_models_profile_is_shown_and_can_be_reset(library, user):
    fixed = "-c 768 --reserve 100 --max-vram 2G -- --temp 0.5"
    elbowroom("run", library("alpha"), "--remember", "--prompt", "Hi", "-n", 1, *fixed.split()).check_returncode()
    user.app.show_page(page := user.app.models)
    user.wait(page.details.profile.text)
    assert page.details.profile.text() == (
        "Profile: Q8_0, planned for chat. You fixed: context length (-c 768), VRAM left free (--reserve 100), "
        "most VRAM to take (--max-vram 2048), more flags (--temp 0.5)."
    )
    user.click(page.details.reset)
    user.wait(lambda: "-c 768" not in page.details.profile.text())
    assert user.draft.client.controls.find("alpha").request.goal == Goal()


def test_a_recommended_embedding_model_is_downloaded_listed_and_deleted(hub, user, tmp_path):
    listing, file = recommended(ModelRole.EMBEDDING), tmp_path / "small.gguf"
    write_hollow(cut_down("qwen3-embedding-0.6b", 1), "Q8_0", file)
    hub.publish(listing.repo, {f"{listing.name}-Q8_0.gguf": file})
    hub_model(tmp_path / "hub", "talker.gguf")
    page = open_page(user)
    assert page.table.isColumnHidden(ROLE)
    user.click(page.helpers.toggle)
    user.click(get := page.helpers.buttons[ModelRole.EMBEDDING])
    user.wait(lambda: names(page) == [listing.name, "talker"] and not page.library.scan_worker.busy)
    assert (get.isVisible(), page.helpers.badges[ModelRole.EMBEDDING].text()) == (False, "Downloaded")
    assert (page.table.isColumnHidden(ROLE), page.table.item(0, ROLE).text()) == (False, "Embedding")
    page.table.selectRow(0)
    assert (page.details.start.isVisible(), page.details.set_up.isVisible()) == (False, False)
    assert "A program's request loads this embedding model" in page.details.about.text()
    user.qtbot.keyClick(page.table, Qt.Key.Key_Return)
    assert not page.library.start_worker.busy
    user.click(page.details.delete)
    user.click(page.details.confirm)
    user.wait(lambda: names(page) == ["talker"])
    assert (get.isVisible(), page.details.start.isVisible()) == (True, True)


def test_the_wizard_refuses_a_model_that_writes_nothing(user, hollow):
    problems = []
    user.draft.model_worker.failed.connect(problems.append)
    user.app.open_model(str(hollow("qwen3-reranker-0.6b", "Q8_0")))
    user.wait(lambda: problems)
    assert ("is a reranking model" in problems[0].what, user.draft.plan) == (True, None)
