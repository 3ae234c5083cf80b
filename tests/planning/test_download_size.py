"""Every place that promises a download gives the same size, which is that of all the files."""

from dataclasses import replace

import pytest

from elbowroom.app.chat.advice import _switch
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import size_text
from elbowroom.app.comparing.prompts import typed_prompt
from elbowroom.app.comparing.proposal import outlook, propose
from elbowroom.app.models.catalog import catalog
from elbowroom.app.models.opening import open_model
from elbowroom.app.planning.inputs.goal import Goal, Pins
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.inputs.speculation import HEAD_TYPE
from elbowroom.app.planning.picks.shortlist import Entry
from elbowroom.app.planning.plan import Alternative
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.app.planning.wording.feel import download_text
from elbowroom.app.planning.wording.verdict import _as_fix
from tests.models.test_heads import publish
from tests.support.hollow import load_shape, write_hollow, write_projector, write_side_head
from tests.support.machines import card, machine

SHAPE = "qwen3.5-0.8b"


def planned(model, guesses=True, vision=False):
    goal = Goal(pins=Pins(spec_type=HEAD_TYPE if guesses else "none"), vision=vision)
    return plan_variant(model, model.variants[0], Situation(machine(card(24_000)), goal))


def buttons(plan):
    return {_switch(plan).button, _as_fix(Alternative("model", "", plan)).button}


@pytest.mark.parametrize(("guesses", "vision"), [(True, True), (True, False), (False, False)])
def test_the_head_and_the_projector_count_where_they_are_used(hub, home, tmp_path, guesses, vision):
    weights = write_hollow(SHAPE, "Q4_K_M", tmp_path / "m-Q4_K_M.gguf")
    head = write_side_head(f"{SHAPE}-mtp", "Q8_0", tmp_path / "mtp-m.gguf")
    projector = write_projector(tmp_path / "mmproj-F16.gguf", load_shape(SHAPE)["keys"]["embedding_length"], layers=2)
    publish(hub, "maker/M-GGUF", {each.name: each for each in (weights, head, projector)})
    plan = planned(model := open_model("maker/M-GGUF", home, Job()), guesses, vision)
    extras = head.stat().st_size * guesses + projector.stat().st_size * vision
    size = size_text(whole := weights.stat().st_size + extras)
    assert buttons(plan) == {f"Switch, {size} download"}
    assert (download_text(plan), Entry("", plan).size) == (f"{size} download", size)
    assert outlook(plan).endswith(f"{size} to download")
    assert propose([plan, plan], [typed_prompt("Hello")], 8, home).download == whole
    here = planned(replace(model, variants=(replace(plan.variant, path=weights),)), guesses, vision)
    assert buttons(here) == {f"Switch, {size_text(extras)} download" if extras else "Switch"}


def test_a_pick_from_the_catalog_counts_its_head():
    model = next(each.everyday for each in catalog() if each.side_head)
    plain, guessing = planned(model, guesses=False), planned(model)
    assert plain.download_size == plain.variant.size
    assert guessing.download_size >= plain.download_size + model.side_head.head.size
    assert buttons(guessing) == {f"Switch, {Entry('', guessing).size} download"}
