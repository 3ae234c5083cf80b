"""The goal for coding agents."""

from elbowroom.app.hardware.machine_file import read_machine_file
from elbowroom.app.models.local import open_file
from elbowroom.app.planning.inputs.goal import Goal, Purpose
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.picks.picks import picks
from elbowroom.app.planning.recommendation import recommend
from tests.support.commands import REFERENCE_DESKTOP, elbowroom_json
from tests.support.hollow import write_hollow
from tests.support.machines import reference_desktop

AGENT = Goal(Purpose.AGENT)


def test_it_gets_a_long_context_and_says_how_long_the_first_prompt_takes(hollow):
    plan = elbowroom_json("plan", hollow("qwen3.5-4b"), "--goal", "agent", "--machine", REFERENCE_DESKTOP)
    assert plan["settings"]["ctx_size"] >= 65536
    assert plan["speed"]["first_prompt_s"] > 28000 / plan["speed"]["prefill_tps"] / 2
    assert any("first prompt, of about 28,000 tokens" in reason for reason in plan["reasons"])


def test_a_model_without_tools_or_room_is_warned_of(tmp_path):
    path = write_hollow("tiny", "Q8_0", tmp_path / "m.gguf", {"tokenizer.chat_template": "{{ messages }}"})
    warnings = " ".join(recommend(open_file(path), Situation(reference_desktop(), AGENT)).best.warnings)
    assert ("has no tools" in warnings, "holds 8,192 tokens" in warnings) == (True, True)


def test_the_picks_call_tools_and_say_the_wait_before_any_download():
    found = picks(Situation(read_machine_file(REFERENCE_DESKTOP.with_name("laptop-4060.json")), AGENT))
    assert found
    for pick in found:
        assert Purpose.AGENT in pick.listing.purposes
        assert pick.entry.plan.context_per_request >= 65536
        assert "first prompt takes it about" in pick.why
