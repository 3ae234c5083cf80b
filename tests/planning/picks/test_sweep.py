"""Checks the picks' promises on seeded, random machines and goals."""

import random
from dataclasses import replace
from functools import cache

import pytest

from elbowroom.app.diagnosis.plan_json import plan_to_json
from elbowroom.app.models.catalog import catalog
from elbowroom.app.planning.inputs.goal import Goal, Preference, Purpose
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.pace import Pace, grade_of
from elbowroom.app.planning.picks.options import Quants
from elbowroom.app.planning.picks.picks import picks
from elbowroom.app.planning.recommendation import recommend
from elbowroom.app.planning.search.ability import rating
from tests.support.machines import card, machine, model

SEEDS = range(12)
CARDS = [(4096, 192), (6144, 288), (8192, 272), (12288, 360), (16384, 448)]


@cache
def drawn(seed):
    """RAM is often short for the larger models, since that is where a pick can fill it."""
    draw = random.Random(seed)
    ram, (vram, bandwidth) = draw.choice([8, 16, 16, 24, 32]) * 1024, draw.choice(CARDS)
    own = card(vram, vram - draw.randrange(400, 1900), bandwidth, draw.choice(["CUDA", "Vulkan"]))
    unified = card(ram * 2 // 3, None, 120, "Metal", "Apple M4", unified=True)
    cards = draw.choice([[own], [own], [own], [unified], []])
    on = machine(*cards, ram=ram, available=int(ram * draw.uniform(0.55, 0.85)), bandwidth=draw.randrange(25, 90))
    situation = Situation(on, Goal(draw.choice(list(Purpose)), draw.choice(list(Preference))))
    return situation, picks(situation)


def marked(chosen):
    (pick,) = (each for each in chosen if each.preferred)
    return pick


@pytest.mark.parametrize("seed", SEEDS)
def test_the_marked_pick_never_fills_the_ram_to_be_slower_for_a_few_points(seed):
    situation, chosen = drawn(seed)
    pick, purpose = marked(chosen), situation.goal.purpose
    plan = pick.entry.plan
    assert not any(each.entry.unrated for each in chosen)
    if plan.memory.ram_spare > 0.2 * situation.machine.ram.available:
        return
    close = (each for each in catalog() if purpose in each.purposes and rating(each, purpose) >= pick.ability - 4)
    rivals = (option for each in close for option in Quants(each, situation) if option.is_usable)
    quicker = (each for each in rivals if 1.3 * each.seconds <= Pace.of(plan).seconds)
    assert [each.plan.model.name for each in quicker if each.ability >= pick.ability - 4] == []


@pytest.mark.parametrize("seed", SEEDS)
def test_the_fix_for_a_model_that_is_too_slow_is_the_marked_pick(seed):
    situation, chosen = drawn(seed)
    wanted = marked(chosen).entry.plan
    slow = recommend(model("llama-3.3-70b", "Q8_0"), situation).best
    offered = [each.plan for each in slow.alternatives if each.kind == "model"]
    assert not grade_of(slow).is_good
    assert [plan_to_json(each) for each in offered] == [plan_to_json(wanted)] * grade_of(wanted).is_good


def test_the_fix_follows_the_memory_that_is_free():
    def fix_on(situation):
        slow = recommend(model("llama-3.3-70b", "Q8_0"), situation).best
        return next(each.plan.model.name for each in slow.alternatives if each.kind == "model")

    roomy = Situation(machine(ram=32768))
    cramped = replace(roomy, machine=machine(ram=32768, available=3500))
    assert fix_on(roomy) == marked(picks(roomy)).listing.name != fix_on(cramped) == marked(picks(cramped)).listing.name
