"""The wizard, the monitor and the Models page agree on what a model runs with. These run the real engine."""

from dataclasses import replace

import pytest

from elbowroom.app.common.units import GIB, MIB
from elbowroom.app.planning.inputs.goal import Goal, Pins, Preference, Purpose
from elbowroom.app.session.status import State
from tests.support.commands import elbowroom_json


def reopen(user, path):
    user.app.open_model(str(path))
    return user.wait_for_plan()


@pytest.mark.parametrize(("text", "pins"), [("1k", Pins(ctx_size=1024)), ("--temp 0", Pins(flags=("--temp", "0")))])
def test_a_click_on_start_takes_what_is_still_being_typed(user, hollow, text, pins):
    user.open(hollow("tiny"))
    step = user.wizard.plan
    for fold in (step.sizes, step.advanced):
        fold.toggle.setChecked(True)
    user.type_into(step.advanced.flags.text if pins.flags else step.sliders.tokens, text)
    user.start()
    assert user.app.link.status.request.goal.pins == pins


def test_start_waits_for_flags_that_were_refused(user, hollow):
    user.open(hollow("tiny"))
    (advanced := user.wizard.plan.advanced).toggle.setChecked(True)
    user.type_into(advanced.flags.text, "--tempp 0")
    user.click(user.wizard.next)
    assert (user.wizard.step, advanced.flags.problem.isVisible()) == (user.wizard.plan, True)
    assert user.app.link.supervisor.catch_up().request is None
    reopen(user, hollow("tiny", "Q8_0"))
    assert (advanced.flags.text.text(), advanced.flags.problem.isHidden()) == ("", True)


def test_a_profile_shows_in_the_controls_and_stays_with_its_model(library, user):
    fixed = "--goal coding --prefer faster -c 512 --reserve 300 --max-vram 2G"
    elbowroom_json("run", alpha := library("alpha"), "--remember", "--prompt", "Hi", "-n", 1, *fixed.split())
    assert user.open(alpha).situation.goal == Goal(Purpose.CODING, Preference.FASTER, Pins(512), 300 * MIB, 2 * GIB)
    advanced = user.wizard.plan.advanced
    assert (advanced.reserve.value(), advanced.cap.value()) == (300, 2048)
    assert reopen(user, library("beta")).situation.goal == user.draft.client.saved_goal() == Goal()
    assert (advanced.reserve.value(), advanced.cap.value()) == (0, 0)
    user.click(user.wizard.back)
    user.click(user.wizard.choose.goal.choices[Purpose.DOCUMENTS])
    assert reopen(user, alpha).situation.goal == Goal(Purpose.DOCUMENTS)


@pytest.mark.parametrize(
    ("promised", "quant", "pins"),
    [(None, "Q8_0", Pins(512)), ("Q4_0", "Q4_0", Pins()), ("Q4_K_M", "Q8_0", Pins(512))],  # Q4_K_M is not on disk.
)
def test_a_repositorys_profile_is_that_of_the_quant_that_ran(user, hub, hollow, promised, quant, pins):
    hub.publish("maker/m", {f"m-{each}.gguf": hollow("tiny", each) for each in ("Q4_K_M", "Q4_0", "Q8_0")})
    elbowroom_json("pull", "maker/m:Q4_0")
    elbowroom_json("run", "maker/m:Q8_0", "-c", 512, "--remember", "--prompt", "Hi", "-n", 1)
    user.wait(lambda: user.draft.situation)
    user.draft.open("maker/m", promised)
    user.wait(lambda: not user.wait_for_plan().model.unread)
    assert (user.draft.plan.variant.quant, user.draft.plan.situation.goal.pins) == (quant, pins)


def test_change_settings_shows_what_runs_now(user, hollow):
    user.open(hollow("tiny"))
    user.start()
    link = user.app.link
    user.app.add_model()
    user.app.change_settings()
    assert user.wizard.step is user.wizard.plan
    link.supervisor.load(replace(link.status.request, goal=Goal(pins=Pins(ctx_size=1024))))
    user.wait(lambda: link.status.engines == 2)
    user.app.change_settings()
    user.wait(lambda: user.wizard.step is user.wizard.plan and user.wait_for_plan().settings.context.size == 1024)


def test_a_reset_outlasts_a_pause(library, user):
    user.open(library("alpha"))
    user.draft.pin(ctx_size=768)
    user.wait_for_plan()
    user.start()
    user.app.show_page(page := user.app.models)
    user.wait(lambda: "-c 768" in page.details.profile.text())
    user.click(page.details.reset)
    user.wait(lambda: "-c 768" not in page.details.profile.text())
    (link := user.app.link).supervisor.pause()
    user.wait(lambda: link.status.state is State.PAUSED)
    link.supervisor.resume()
    user.wait(lambda: link.status.engines == 2)
    assert [each.flags for each in link.client.planner.last_loads.load().values()] == [[]]
