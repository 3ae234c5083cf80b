"""The first screen's verdict on the models that a user already has."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

from elbowroom.app.models.model import Model
from elbowroom.app.planning.inputs.goal import Goal, Purpose
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.pace import Pace
from elbowroom.app.planning.picks.overview import offers_for, overview_of, with_own_copies
from elbowroom.app.planning.picks.shortlist import Entry
from elbowroom.app.planning.search.variant_plan import plan_variant
from tests.support.commands import elbowroom_json
from tests.support.machines import card, machine, reference_desktop, variant

REFERENCE = Situation(reference_desktop())
offers = cache(lambda: offers_for(REFERENCE))


def on_disk(name, file, situation=REFERENCE):
    file = replace(file, path=Path(f"{name}.gguf"))
    return Entry("", plan_variant(Model(name, str(file.path), (file,)), file, situation))


def own(shape, quant="Q4_K_M", situation=REFERENCE):
    return on_disk(shape, variant(shape, quant), situation)


def test_without_a_model_the_marked_pick_is_offered():
    overview = overview_of(offers(), [])
    assert (overview.entry, overview.is_here) == (offers().marked.entry, False)
    assert overview.button == f"Get it, {overview.entry.size} download"


def test_of_many_slow_models_the_quickest_is_judged():
    overview = overview_of(offers(), [own("mistral-small-24b", "Q8_0"), own("mistral-small-24b")])
    assert overview.headline == "Your mistral-small-24b is too slow to chat here: about a word a second."
    assert overview.detail.startswith("Your other model would do no better.")
    assert overview.entry is offers().marked.entry


def test_the_largest_model_that_runs_well_is_used_and_a_toy_is_not():
    local = [own("tiny"), own("llama-3.2-1b"), own("qwen3-1.7b"), own("mistral-small-24b")]
    overview = overview_of(offers(), local)
    assert (overview.entry, overview.is_here, overview.tone) == (local[2], True, "good")
    assert overview.detail.startswith("Your mistral-small-24b is too slow")
    alone = overview_of(offers(), local[:1])
    assert (alone.headline, alone.is_here) == ("Your tiny is too small to answer well.", False)


def test_a_pick_that_is_here_already_is_not_downloaded_again():
    copy = on_disk("mine", offers().marked.entry.plan.variant)
    with_copy = with_own_copies(offers(), [copy])
    assert with_copy.marked.entry.reference == overview_of(with_copy, [copy]).entry.reference == "mine.gguf"


def test_a_model_that_only_a_program_holds_back_says_so():
    game = [{"name": "game", "pid": 7, "mib": 22000}]
    situation = Situation(machine(card(24576, 2300, 1008, processes=game)))
    overview = overview_of(offers_for(situation), [own("mistral-small-24b", situation=situation)])
    assert overview.detail.startswith("Close game")


def test_slow_reading_is_named_where_that_is_the_trouble():
    situation = Situation(machine(cores=2, bandwidth=60), Goal(Purpose.DOCUMENTS))
    overview = overview_of(offers_for(situation), [own("qwen3-1.7b", situation=situation)])
    assert "it reads a 25-page document in about" in overview.headline


@pytest.mark.parametrize("available", [300, 1500, 5000])
def test_a_small_computer_is_never_told_to_switch_to_something_no_better(available):
    situation = Situation(machine(ram=8192, available=available, cores=2, bandwidth=3))
    mine = own("llama-3.2-1b", situation=situation)
    overview = overview_of(offers_for(situation), [mine])
    assert overview.is_here or not mine.plan.fits or Pace.of(overview.entry.plan).seconds < Pace.of(mine.plan).seconds


def test_the_terminal_gives_the_same_verdict(library, hub):
    library("alpha")
    assert elbowroom_json("recommend")["verdict"]["summary"].startswith("Your alpha is too small to answer well.")
