import sys

import httpx2
import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication

from elbowroom.app.client import Client
from elbowroom.app.session.address import ServingStore
from elbowroom.app.session.room.policy import RoomRules
from elbowroom.app.session.status import State
from tests.support.commands import elbowroom_json
from tests.support.hollow import load_shape


def test_the_page_changes_the_slots_and_the_key_of_a_running_model(user, hollow, home):
    page, link = user.app.serve, user.app.link
    user.open(hollow("tiny"))
    user.start()
    user.app.show_page(page)
    old = page.endpoint
    user.qtbot.keyClick(page.parallel, Qt.Key.Key_Down)
    user.wait(lambda: link.status.state is State.READY and link.status.plan.settings.context.slots == 2)
    assert (page.endpoint, page.isVisible()) == (old, True)
    user.click(page.renew)
    user.click(page.question.buttons["Make a new key"])
    user.wait(lambda: not page.worker.busy and page.endpoint.key != old.key)
    replies = [
        httpx2.get(f"{old.url}/v1/models", headers=each.headers, trust_env=False) for each in (old, page.endpoint)
    ]
    assert [reply.status_code for reply in replies] == [401, 200]
    assert ServingStore(home).load().key == page.endpoint.key


def test_the_network_needs_an_answer_to_its_warning(user, home):
    user.app.show_page(page := user.app.serve)
    page.network.click()
    assert "unencrypted" in page.question.text.text()
    user.click(page.question.buttons["Keep it private"])
    assert not page.network.isChecked()
    assert not ServingStore(home).load().network


def test_the_window_serves_from_the_start_and_the_sidebar_pauses_it(library, user):
    library("alpha")
    link, sidebar = user.app.link, user.window.sidebar
    user.wait(lambda: link.status.address)
    assert elbowroom_json("load", "alpha")["model"] == "alpha"
    user.click(sidebar.pause)
    user.wait(lambda: link.status.state is State.PAUSED)
    assert (sidebar.pause.text(), user.app.tray.pause.text(), sidebar.note.isVisible()) == ("Resume", "Resume", True)
    user.app.tray.pause.trigger()
    user.wait(lambda: link.status.state is State.READY)


def test_a_recipe_hides_the_key_and_offers_the_context_that_an_agent_needs(library, user):
    shape = load_shape("tiny")
    library("alpha", shape=shape | {"keys": shape["keys"] | {"context_length": 65536}})
    user.app.show_page(page := user.app.serve)
    card = page.recipes
    assert len(card.text.toPlainText().splitlines()) == 3
    card.client.setCurrentText("Claude Code")
    card.refresh()
    user.click(card.for_agent)
    user.wait(lambda: user.app.link.status.state is State.READY and not card.warning.isVisible())
    user.click(card.copy)
    copied = QApplication.clipboard().text()
    assert ("TOKENS=65536" in copied, page.endpoint.key in copied) == (True, True)
    assert page.endpoint.key not in card.text.toPlainText()


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere it would change the user's own login items")
def test_settings_keep_the_programs_and_start_the_app_at_login(user, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    user.app.show_page(user.app.settings)
    card, entry = user.app.settings.sharing, tmp_path / "autostart" / "elbowroom.desktop"
    user.enter(card.programs, "blender, Game.exe,,blender")
    assert Client().saved_room_rules() == user.app.link.supervisor.room_rules == RoomRules(True, ("blender", "Game"))
    card.at_login.click()
    assert '"--tray"' in entry.read_text()
    card.at_login.click()
    assert not entry.exists()


def test_settings_list_what_each_program_took_and_the_user_can_overrule_it(user):
    known = Client().known_programs
    known.learn("<b>Half Moon</b>", is_game=True, took=3 << 30, heavy=("hm",))
    known.learn("Wallpaper", is_game=True, took=90 << 20, light=("paper",))
    user.app.show_page(user.app.settings)
    game, paper = user.app.settings.sharing.rules.values()
    assert (game.currentText(), paper.currentText()) == (
        "Automatic: make room at its start",
        "Automatic: wait until the card fills",
    )
    game.setCurrentIndex(2)
    game.activated.emit(2)
    assert [each.rule for each in known.load().values()] == ["automatic", "when_full"]
