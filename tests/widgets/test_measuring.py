"""The window measures this computer by itself, once, and afterwards only offers to."""

import json
from contextlib import closing

import pytest
from PySide6.QtWidgets import QApplication

from elbowroom.app.client import Client
from elbowroom.app.measuring.rates.service import Reluctance
from elbowroom.app.session.status import State
from elbowroom.widgets.measuring.note import MeasuringNote
from tests.support.homes import keep_rates
from tests.widgets.conftest import User

pytestmark = pytest.mark.usefixtures("brief_measuring")


@pytest.fixture
def first_start(home):
    """The home is one that an earlier release has left."""
    path = home.root / "measurements.json"
    path.write_text(json.dumps({key: each for key, each in json.loads(path.read_text()).items() if key != "measuring"}))


def note_of(user):
    user.wait(lambda: user.window.findChild(MeasuringNote))
    return user.window.findChild(MeasuringNote)


def test_the_first_start_measures_and_the_plan_on_screen_follows(first_start, user, hollow):
    user.open(hollow("llama-3.2-1b"))
    note = note_of(user)
    user.wait(lambda: note.bar.isVisible())
    user.wait(lambda: note.details.isVisible() and user.draft.plan.situation.rates(None))
    user.click(note.details)
    card = user.app.settings.rates
    user.wait(lambda: card.table.isVisible() and card.table.rowCount())
    assert ("Measured today" in card.summary.text(), card.start.text(), note.isVisible()) == (
        True,
        "Measure again",
        False,
    )


def test_a_cancel_holds_at_the_next_start_and_settings_can_still_measure(first_start, user, qtbot, home):
    user.click(note_of(user).cancel)
    user.wait(lambda: not user.app.link.status.measuring.task and not Reluctance(home).allows_unasked)
    user.window.close()
    with closing(Client(home)) as client:
        user = User(qtbot, client)
        note = note_of(user)
        user.wait(lambda: user.app.measuring.standing)
        assert (client.supervisor.catch_up().measuring.wanted, note.isVisible()) == (None, False)
        user.app.show_page(user.app.settings)
        user.click(user.app.settings.rates.make_report)
        user.click(user.app.settings.rates.copy)
        assert json.loads(QApplication.clipboard().text())["report"]["load"]["failure"] is None


def test_a_first_model_starts_in_the_middle_of_it(first_start, user, hollow):
    user.open(hollow("tiny"))
    note = note_of(user)
    user.wait(lambda: note.bar.isVisible())
    user.start()
    assert (user.app.link.status.state, note.isVisible()) == (State.READY, False)
    user.wait(lambda: not user.app.link.status.measuring.task)  # It frees the card before it reports its end.


def test_a_new_engine_brings_an_offer(user, home):
    user.wait(lambda: user.draft.situation and not user.draft.situation.traits.assumed)
    keep_rates(home, user.draft.situation, engine="an earlier build")
    note = note_of(user)
    user.app.measuring.look()
    user.click(note.accept)
    user.wait(lambda: note.bar.isVisible())
    user.click(note.cancel)
    user.click(note.decline)
    user.wait(note.isHidden)
    assert user.app.measuring.standing.summary == "llama.cpp has changed since this computer was measured."
