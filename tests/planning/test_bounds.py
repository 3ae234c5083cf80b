"""The planner skips work by lower bounds. These tests show that the bounds hold, and that skipping changes nothing."""

import random
from dataclasses import replace

import pytest

from elbowroom.app.models.catalog import catalog
from elbowroom.app.planning.inputs.goal import Goal, Preference, Purpose
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.pace import Pace
from elbowroom.app.planning.picks import options, picks
from elbowroom.app.planning.search import levers
from elbowroom.app.planning.search.catalog_filter import least_turn, twin_model
from elbowroom.app.planning.search.optimizer import Search
from elbowroom.app.planning.search.quant_choice import choose_quant
from tests.support.machines import card, machine, plan_listed, reference_desktop


def case(seed):
    draw = random.Random(seed)
    cards = [
        card(draw.choice([2048, 4096, 8192, 24576]), bandwidth=draw.choice([30, 200, 900]), backend="CUDA")
        for _ in range(draw.choice([0, 1, 1, 1, 2]))
    ]
    on = machine(*cards, ram=draw.choice([16384, 65536]), cores=draw.choice([2, 16]), bandwidth=draw.choice([20, 80]))
    return draw.choice(catalog()).everyday, Situation(on, Goal(draw.choice(list(Purpose))))


@pytest.mark.parametrize("seed", range(24))
def test_the_bounds_hold_and_change_no_plan(seed, monkeypatch):
    model, situation = case(seed)
    plan = plan_listed(model, situation)
    other_way = plan.other_way
    assert least_turn(model, model.variants[0], situation) <= Pace.of(plan).seconds

    monkeypatch.setattr(Search, "_least_seconds", lambda *_: 0)
    monkeypatch.setattr(Search, "_is_beaten", lambda *_: False)
    monkeypatch.setattr(levers, "_surely_gains", lambda *_: False)
    unbounded = plan_listed(model, situation)
    assert (plan, other_way) == (unbounded, unbounded.other_way)


def test_the_models_that_are_passed_over_would_not_have_been_picked(monkeypatch):
    situation = Situation(reference_desktop())
    chosen = picks.picks(situation)
    monkeypatch.setattr(options, "least_turn", lambda *_: 0)
    assert chosen == picks.picks(situation)


@pytest.mark.parametrize("seed", range(24))
def test_the_quants_that_are_passed_over_would_not_have_been_recommended(seed, monkeypatch):
    everyday, situation = case(seed)
    listing = next(each for each in catalog() if each.everyday is everyday)
    situation = replace(situation, goal=replace(situation.goal, preference=list(Preference)[seed % 3]))
    monkeypatch.setattr(options, "could_be_usable", lambda *_: True)
    best, _ = choose_quant(twin_model(listing.model) or listing.model, situation)
    assert options.Quants(listing, situation).recommended.plan.variant.quant == best.variant.quant


def test_the_reference_desktop_s_picks_plan_few_of_the_catalog_s_quants(monkeypatch):
    planned, plan_variant = [], options.plan_variant
    monkeypatch.setattr(options, "plan_variant", lambda *given: planned.append(given) or plan_variant(*given))
    picks.picks(Situation(reference_desktop()))
    assert 3 <= len(planned) <= sum(len(each.quants) for each in catalog()) // 4
