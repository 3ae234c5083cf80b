from contextlib import closing

import pytest
from PySide6.QtCore import QObject

from elbowroom.app.client import Client
from elbowroom.app.common.jobs import Job
from elbowroom.app.history.store import HistoryStore
from elbowroom.widgets.monitor.history import HistoryCard
from elbowroom.widgets.supervisor_link import SupervisorLink
from tests.history.records import NEW_ENGINE, OTHER_MODEL, requests
from tests.support.driving import run_events


@pytest.fixture
def card(qtbot, home):
    with closing(Client(home)) as client:
        owner = QObject()
        qtbot.addWidget(made := HistoryCard(SupervisorLink(client, owner)))
        yield made


def wait(qtbot, condition):
    qtbot.waitUntil(lambda: bool(condition()), timeout=60_000)


def test_it_loads_when_shown_and_charts_the_chosen_model(qtbot, home, card):
    HistoryStore(home).add(requests(2, 90, setup=OTHER_MODEL) + requests(1, 40) + requests(0, 20, setup=NEW_ENGINE))
    run_events(0.1)
    assert not card.chart.days
    card.show()
    wait(qtbot, lambda: card.chart.days)
    assert [(day.writing, day.mark) for day in card.chart.days] == [(40, None), (20, 1)]
    assert card.changes.text().startswith("(1) Today: a new engine")
    assert card.minimumSizeHint().width() <= 420
    qtbot.keyClicks(card.picker, "Q")
    assert [day.writing for day in card.chart.days] == [90]
    card.grab()


def test_clearing_asks_first(qtbot, home, card):
    (store := HistoryStore(home)).add(requests(0, 40))
    card.show()
    wait(qtbot, card.clear_button.isVisible)
    card.clear_button.click()
    card.keep_button.click()
    assert store.oldest()
    card.clear_button.click()
    card.confirm_button.click()
    wait(qtbot, lambda: card.headline.text().startswith("No requests yet"))
    assert not store.oldest()


def test_damage_is_reported(qtbot, home, card):
    HistoryStore(home).path.write_text("not a database" * 100)
    card.show()
    wait(qtbot, lambda: "set aside" in card.problem.text())


def test_a_request_from_the_window_appears(user, real_model):
    user.open(real_model)
    user.start()
    user.qtbot.addWidget(card := HistoryCard(user.app.link))
    card.show()
    user.wait(lambda: card.headline.text().startswith("No requests yet"))
    user.app.link.client.ask("Hi", lambda piece: None, Job(), 4)
    user.wait(lambda: card.chart.days)
    assert card.chart.days[0].label == "Today"
