import os

from elbowroom.app.common.errors import Problem
from elbowroom.app.session.status import State
from tests.support.commands import engine_of, has_ended


def test_the_model_starts_again_after_a_cancel_a_result_and_a_failure(user, real_model, monkeypatch):
    card, link = user.monitor.tuning, user.app.link
    user.open(real_model)
    user.start()
    served = engine_of(os.getpid())

    user.click(card.begin)
    user.wait(lambda: has_ended(served) and engine_of(os.getpid()))
    measured = engine_of(os.getpid())
    user.click(card.cancel)
    user.wait(lambda: link.status.state is State.READY and link.status.engines == 2)
    assert has_ended(measured) and card.isHidden()

    card.seconds = 1
    user.click(card.begin)
    user.wait(lambda: link.status.engines == 3)
    assert "no time" in card.headline.text() and card.longer.isVisible()

    def fail(*_):
        raise Problem("It broke.", "Mend it.")

    monkeypatch.setattr("elbowroom.app.measuring.tuner.tune", fail)
    user.click(card.begin)
    user.wait(lambda: link.status.engines == 4)
    assert "It broke." in card.problem.text()
