"""The table of settings, and what follows from it."""

from dataclasses import fields

import pytest

from elbowroom.app.cli.arguments import goal_of, parse_arguments
from elbowroom.app.diagnosis.plan_json import plan_to_json
from elbowroom.app.engine.flags import llama_args, pinned_flags, valid_pins
from elbowroom.app.engine.settings import PINNABLE
from elbowroom.app.planning.inputs.goal import Pins
from tests.support.machines import card, machine, plan

TYPED = (
    "-c 4096 -ngl 20 -b 256 -ub 128 -fa on -ctk q8_0 -ctv q4_0 -np 2 -t 3 -ts 3,1 --n-cpu-moe 2 --cache-ram 0 "
    "--ctx-checkpoints 1 --load-mode none -tb 4 --spec-type ngram-mod --spec-draft-n-max 2 "
    "--moe-cache-mib 2048 -- --temp 0"
)


def goal_from(flags):
    return goal_of(parse_arguments(["plan", "model.gguf", *flags.split()]))


def test_every_pin_has_one_row():
    assert sorted(["flags", *(setting.name for setting, _ in PINNABLE)]) == sorted(field.name for field in fields(Pins))
    assert all(setting.label for setting, _ in PINNABLE)


def test_pins_are_shown_as_they_were_typed_and_reach_the_flags_and_the_json():
    goal = goal_from(TYPED)
    assert None not in vars(goal.pins).values()
    assert " ".join(pinned_flags(goal)) == TYPED
    planned = plan("qwen3-30b-a3b", machine(card(16384), card(8192)), goal)
    assert "-ub 128 -fa on -ctk q8_0 -ctv q4_0 -np 2 -t 3" in " ".join(llama_args(planned))
    assert {setting.name for setting, _ in PINNABLE} <= set(plan_to_json(planned)["settings"])


@pytest.mark.parametrize(
    ("flags", "said"),
    [("-ub 0", "from 1 to 65536"), ("-ctk q3", "one of f32, f16"), ("-fa maybe", "on, off or auto"), ("-ts a", "3,1")],
)
def test_a_value_out_of_range_is_refused_with_what_is_allowed(flags, said, capsys):
    with pytest.raises(SystemExit):
        goal_from(flags)
    assert said in capsys.readouterr().err


def test_a_stored_pin_that_could_not_be_typed_is_dropped():
    assert valid_pins(Pins(ctx_size=512, ubatch_size=0, cache_type_k="q3")) == Pins(ctx_size=512)
