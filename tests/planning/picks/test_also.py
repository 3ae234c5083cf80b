from dataclasses import replace

import pytest

from elbowroom.app.common.units import GIB
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.inputs.traits import EngineTraits
from elbowroom.app.planning.picks.also import also_worth_trying
from elbowroom.app.planning.picks.shortlist import update_needed
from tests.support.machines import card, machine

QWEN, INKLING, MUSE = "Qwen4 35B A3B", "Inkling 2 Mini", "Muse Glimmer 1.5 30B"


def desktop(vram, ram=32):
    on = machine(card(vram * 1024, vram * 1024 - 1000, 30 * vram + 50, "CUDA"), ram=ram * 1024, bandwidth=45)
    return Situation(on)


def new_on(situation, gone=()):
    return {entry.plan.model.name: entry for entry in also_worth_trying(situation, [], gone)}


@pytest.mark.parametrize(
    ("vram", "ram", "names"),
    [(4, 8, []), (8, 32, [QWEN]), (16, 32, [QWEN, INKLING, MUSE]), (24, 32, [QWEN, INKLING, MUSE])],
)
def test_a_new_model_is_offered_unrated_where_it_suits(vram, ram, names):
    offered = new_on(desktop(vram, ram))
    assert list(offered) == names
    assert all(each.new and each.unrated and each.plan.fits for each in offered.values())


def test_one_that_has_gone_is_not_offered():
    assert list(new_on(desktop(24), ["unsloth/Qwen4-35B-A3B-GGUF"])) == [INKLING, MUSE]


def test_qwen4s_table_takes_no_memory_and_its_head_is_used():
    plan = new_on(desktop(24, ram=8))[QWEN].plan
    assert plan.variant.size / GIB == pytest.approx(29.8, abs=0.05)
    assert (plan.gpu_weights + plan.memory.host.buffers.weights) / GIB == pytest.approx(19.1, abs=0.05)
    assert plan.settings.context.guesses


@pytest.mark.parametrize(
    ("traits", "waiting"),
    [
        (EngineTraits(), [QWEN]),
        (EngineTraits(build=12969), [QWEN]),
        (EngineTraits(build=12970), []),
        (EngineTraits(build=11000), [QWEN, INKLING]),
        (EngineTraits(frozenset(), older_graph=True, spec_types=frozenset()), [QWEN, INKLING, MUSE]),
    ],
)
def test_an_engine_that_is_too_old_is_named_and_costs_no_offer(traits, waiting):
    offered = new_on(replace(desktop(24, ram=8), traits=traits))
    assert list(offered) == [QWEN, INKLING, MUSE]
    assert [name for name, entry in offered.items() if entry.needs_update] == waiting
    assert ("build 12970 or later" in update_needed(offered.values())) is bool(waiting)


def test_a_file_whose_name_is_not_known_is_opened_by_its_repository():
    offered = new_on(desktop(24))
    assert offered[MUSE].reference == "meta-models/Muse-Glimmer-1.5-30B-GGUF"
    assert offered[QWEN].reference == "unsloth/Qwen4-35B-A3B-GGUF:UD-IQ4_XS"
