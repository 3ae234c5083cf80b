from dataclasses import replace

import pytest

from elbowroom.app.diagnosis.learning import learn
from elbowroom.app.engine.reading import Phase, Reading
from elbowroom.app.planning.inputs.calibration import Calibration
from elbowroom.app.planning.recommendation import recommend
from tests.support.machines import card, machine, model, plan


def written_at(chosen, share_of_prediction, tokens=100):
    seconds = (tokens - 1) * chosen.token_time_at(tokens / 2).total / share_of_prediction
    return Reading(1, 0, Phase.IDLE, written_tokens=tokens, write_seconds=seconds)


def speed_ratio(shape, situation, factors):
    taught = replace(situation, calibration=Calibration(factors))
    before, after = (recommend(model(shape), each).best.speed.decode.value for each in (situation, taught))
    return after / before


@pytest.mark.parametrize("cards", [[], [card(24576)]])
def test_one_run_corrects_the_prediction_for_another_model(cards):
    first = plan("llama-3.2-1b", machine(*cards))
    factors = learn({}, first, written_at(first, 0.5))
    assert speed_ratio("llama-3.1-8b", first.situation, factors) == pytest.approx(0.5, rel=0.02)


def test_a_run_on_the_card_says_nothing_of_the_processor():
    first = plan("llama-3.2-1b", machine(card(24576)))
    factors = learn({}, first, written_at(first, 0.5))
    assert speed_ratio("llama-3.1-8b", replace(first.situation, machine=machine()), factors) == 1


def test_one_odd_request_moves_a_known_figure_only_part_of_the_way():
    first = plan("llama-3.2-1b", machine())
    known = learn({}, first, written_at(first, 1))
    assert 0.6 < speed_ratio("llama-3.2-1b", first.situation, learn(known, first, written_at(first, 0.25))) < 0.9


def test_a_failed_or_tiny_request_teaches_nothing():
    first = plan("llama-3.2-1b", machine())
    assert learn({}, first, replace(written_at(first, 0.5), error="gone")) == {}
    assert learn({}, first, written_at(first, 0.5, tokens=2)) == {}


@pytest.mark.parametrize(("cards", "tokens", "teaches"), [(1, 37, False), (1, 600, True), (0, 37, True)])
def test_a_greeting_says_nothing_of_how_fast_a_card_reads(cards, tokens, teaches):
    first = plan("llama-3.2-1b", machine(*[card(24576)] * cards))
    assert bool(learn({}, first, Reading(1, 0, Phase.IDLE, read_tokens=tokens, read_seconds=0.4))) is teaches
