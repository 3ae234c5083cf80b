"""When to leave and when to come back, on a clock of the test's own."""

import pytest

from elbowroom.app.common.units import MIB
from elbowroom.app.session.room.policy import CardShare, RoomPolicy
from elbowroom.app.session.room.processes import plain_name


def story(taken_at, seconds, program="game"):
    """What the policy does while another program holds `taken_at(time)` MiB. A plan leaves a reserve of 400."""
    policy, made, planned, done = RoomPolicy(), None, 4000, []
    for now in (step * 0.4 for step in range(int(seconds / 0.4))):
        free = 4000 - taken_at(now)
        on_card = not (made and made.whole_card)
        cards = [CardShare("gpu", planned * MIB, free * MIB, (planned - 400) * MIB, 400 * MIB, program)] * on_card
        if room := policy.press(now, cards, made):
            made, planned = room, free
            done.append(("all" if room.whole_card else "some", now))
        elif policy.may_return(now, bool(made) and policy.is_back({"gpu": free * MIB})):
            made, planned = None, free
            done.append(("back", now))
    return done


def kinds(*arguments):
    return [kind for kind, _ in story(*arguments)]


def test_it_leaves_once_most_of_the_reserve_is_gone_and_returns_within_a_minute():
    (_, left), (_, back) = story(lambda now: 250 * (10 <= now < 100), 300)
    assert (10 < left < 12, 100 < back < 140) == (True, True)
    assert story(lambda now: 150 * (now > 10), 300) == []


def test_what_comes_and_goes_causes_no_reload():
    assert story(lambda now: 390 * (now % 5 < 0.9), 300) == []
    assert story(lambda now: 300 * (now % 30 < 15), 300, "firefox") == []


def test_a_browser_is_not_waited_for_when_the_card_is_full_or_for_ever():
    assert story(lambda now: 395 * (now >= 10), 300, "firefox")[0][1] < 12
    assert kinds(lambda now: 300, 300, "Google Chrome") == ["some"]


def test_a_program_that_goes_on_growing_gets_the_whole_card():
    assert kinds(lambda now: min(int(now * 50), 3900) * (now < 200), 300) == ["some", "all", "back"]


@pytest.mark.parametrize("period", [4, 10, 20, 40, 70])
def test_a_program_that_comes_and_goes_never_makes_it_flap(period):
    assert len(story(lambda now: 1000 * (now % period < period / 2), 3600)) <= 3


def test_it_returns_although_the_desktop_has_grown_meanwhile():
    assert kinds(lambda now: 3000 if now < 50 else 350, 100) == ["some", "back"]


@pytest.mark.parametrize(
    "typed", ["Game", " game.EXE ", '"C:\\Program Files\\Game.exe"', "/opt/game", "/Applications/Game.app/"]
)
def test_a_program_is_known_however_it_is_typed(typed):
    assert plain_name(typed).casefold() == "game"
