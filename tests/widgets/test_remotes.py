from PySide6.QtCore import Qt

from elbowroom.app.client import Client
from elbowroom.app.engine.engines import Engines
from elbowroom.app.engine.remotes.registry import RemoteStore
from elbowroom.widgets.settings.remotes import RemotesCard
from tests.support import rpc


def test_a_computer_is_added_after_the_warning_and_removed(qtbot, home, monkeypatch):
    monkeypatch.setattr(Engines, "find", lambda self, job: None)
    qtbot.addWidget(card := RemotesCard(Client(home)))
    card.show()
    assert not card.address.isVisible()
    qtbot.mouseClick(card.begin, Qt.MouseButton.LeftButton)
    assert card.warning.isVisible()
    assert "no authentication" in card.warning.text()
    card.address.setText("no port")
    qtbot.mouseClick(card.add, Qt.MouseButton.LeftButton)
    qtbot.waitUntil(lambda: "HOST:PORT" in card.problem.text())
    with rpc.answering(*rpc.replies(version=10)) as address:
        card.address.setText(address)
        qtbot.mouseClick(card.add, Qt.MouseButton.LeftButton)
        qtbot.waitUntil(lambda: bool(card.listed), timeout=20_000)
    assert card.listed[0].facts.startswith("1.0 GiB of 2.0 GiB")
    assert not card.address.isVisible()
    card.remove(address)
    qtbot.waitUntil(lambda: not card.listed)
    assert RemoteStore(home).load() == []
