import os
from contextlib import closing
from dataclasses import replace

import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLabel

from elbowroom.app.client import Client
from elbowroom.app.planning.inputs.goal import Pins, Purpose
from elbowroom.app.planning.inputs.oom_limits import OomLimits, model_machine_key
from elbowroom.app.planning.pace import Grade
from elbowroom.app.session.status import State
from elbowroom.widgets.common.theme import color
from elbowroom.widgets.sidebar import PageId
from elbowroom.widgets.window_state import load_window_state, save_window_state
from tests.support.commands import engine_of, has_ended
from tests.support.hollow import write_hollow
from tests.support.machines import reference_desktop
from tests.support.systems import AFTER_A_KILL, allowed_name


@pytest.fixture
def on_reference(user_of):
    machine = reference_desktop()
    return user_of(replace(machine, gpus=(replace(machine.gpus[0], device="Vulkan0", uuid="GPU-1"),)))


@pytest.mark.main_job
def test_the_wizard_leads_to_a_real_answer(user):
    step = user.wizard.choose
    user.wait(lambda: step.more.also.rows)
    user.click(step.more_fold.toggle)
    user.click(step.more.also.rows[-1])
    assert user.wait_for_plan().model.name == "SmolLM2-135M-Instruct"
    user.click(user.wizard.next)
    view, chats = user.app.chat.view, user.app.chat.chats
    assert view.isVisible()
    user.enter(view.composer.question, "What is the capital of France?")
    user.wait(lambda: not chats.answering or len(chats.chat.turns[-1].text) > 300)
    user.wait(lambda: "Paris" in view.transcript.views[1].prose[0].toPlainText())
    user.app.show_page(user.monitor)
    user.wait(lambda: user.monitor.decode.chart.series and user.monitor.decode.chart.series[0].points)
    for card in (user.monitor.prefill, user.monitor.decode):
        assert float(card.figure.value.text().replace(",", "")) > 0
        assert card.figure.source.text().startswith("measured ")
        assert "limited by" in card.limit.text() or "slower than it should be" in card.limit.text()
    user.wait(lambda: any("Model " in each.bar.legend.accessibleName() for each in user.monitor.card.views))
    assert not user.window.grab().isNull()
    engine = engine_of(os.getpid())
    user.window.close()
    assert has_ended(engine)


def test_the_first_screen_names_who_holds_the_card(on_reference):
    on_reference.wait(lambda: on_reference.wizard.choose.machine.cards)
    card = on_reference.wizard.choose.machine.cards[0]
    assert card.headline.text() == "Your desktop uses 1.8 GiB of 4.0 GiB; 2.2 GiB is free."
    assert (
        on_reference.wizard.choose.memory.bars[0][1].legend.accessibleName()
        == "Xorg 1.1 GiB, firefox 746 MiB, Free 2.2 GiB"
    )


def test_sliders_move_the_plan_and_a_misfit_warns_but_can_start(on_reference, hollow):
    user, step = on_reference, on_reference.wizard.plan
    recommended = user.open(hollow("llama-3.1-8b"))
    before = step.decode.value.text(), step.memory.bars[0][1].legend.accessibleName()
    user.qtbot.keyClick(step.sliders.layers, Qt.Key.Key_End)
    assert user.wait_for_plan().gpu_layers == 33
    assert step.decode.value.text() != before[0]
    assert step.memory.bars[0][1].legend.accessibleName() != before[1]
    assert "more GPU memory" in step.verdict.feel.text()
    assert (user.wizard.next.text(), user.wizard.next.isEnabled()) == ("Start anyway", True)
    assert "-ngl 33" in step.advanced.export.text.toPlainText()
    user.click(step.sizes.toggle)
    user.click(step.reset)
    assert user.wait_for_plan().settings == recommended.settings
    assert not user.window.grab().isNull()


def test_typed_flags_pin_or_pass_and_a_refused_one_changes_nothing(on_reference, hollow):
    user, box = on_reference, on_reference.wizard.plan.advanced.flags
    user.open(hollow("llama-3.2-1b"))
    user.enter(box.text, "-c 2048 --top-k 7")
    assert user.wait_for_plan().situation.goal.pins == Pins(ctx_size=2048, flags=("--top-k", "7"))
    assert user.wizard.plan.advanced.export.text.toPlainText().endswith("--top-k 7")
    user.enter(box.text, " --port 1")
    assert ("--port would change" in box.problem.text(), user.draft.goal.pins.ctx_size) == (True, 2048)
    user.click(user.wizard.plan.sizes.toggle)
    user.click(user.wizard.plan.reset)
    assert (user.wait_for_plan().situation.goal.pins, box.text.text()) == (Pins(), "")


def test_another_quant_and_another_goal_can_be_chosen(on_reference, tmp_path):
    user = on_reference
    for quant in ("Q8_0", "Q4_K_M"):
        write_hollow("llama-3.2-1b", quant, tmp_path / "m" / f"m-{quant}.gguf")
    chosen = user.open(tmp_path / "m")
    user.wizard.plan.quants.selectRow(int(chosen.variant.quant == "Q8_0"))
    assert user.wait_for_plan().variant.quant != chosen.variant.quant
    user.wizard.choose.goal.choices[Purpose.DOCUMENTS].click()
    assert user.wait_for_plan().settings.context.size >= 32768
    assert user.draft.client.saved_goal().purpose is Purpose.DOCUMENTS


def test_a_bad_file_is_a_sentence_and_what_was_typed_stays(user, tmp_path):
    (path := tmp_path / allowed_name("<b>page.gguf")).write_text("<html>")
    user.click(user.wizard.choose.more_fold.toggle)
    user.enter(user.wizard.choose.more.address, path)
    user.wait(user.wizard.choose.problem.isVisible)
    assert user.wizard.choose.problem.text().startswith(f"{path.name} is a saved web page")
    assert user.wizard.choose.more.address.text() == str(path)
    labels = [label for label in user.window.findChildren(QLabel) if label.text()]
    assert {label.textFormat() for label in labels} == {Qt.TextFormat.PlainText}


def test_an_engine_that_dies_is_reported_and_starts_again(user, hollow):
    user.open(hollow("tiny"))
    user.start()
    engine_of(os.getpid()).kill()
    user.wait(user.monitor.problem.isVisible)
    assert AFTER_A_KILL in user.monitor.problem.text()
    user.click(user.monitor.power)
    user.wait(lambda: user.app.link.status.state is State.READY)


def test_a_question_that_gets_no_answer_goes_back_into_the_box(user, hollow):
    user.open(hollow("tiny"))
    user.draft.pin(ctx_size=256)
    user.start()
    view = user.open_chat()
    user.enter(view.composer.question, "x" * 400)
    user.wait(view.problem.isVisible)
    assert "the context holds 256" in view.problem.text()
    assert view.composer.question.toPlainText() == "x" * 400


def test_cancel_stops_a_start(user, hollow, endless_load):
    user.open(hollow("tiny"))
    user.click(user.wizard.next)
    user.wait(lambda: user.app.link.status.state is State.LOADING and engine_of(os.getpid()))
    user.click((card := user.app.chat.view.start).cancel)
    user.wait(lambda: user.app.link.status.state is State.STOPPED)
    assert (card.again.isVisible(), engine_of(os.getpid())) == (True, None)
    endless_load.set()
    user.click(card.again)
    user.wait(lambda: user.app.link.status.state is State.READY)
    assert card.isHidden()


def test_the_theme_changes_at_once_and_is_kept(user):
    light = color("text").lightness()
    user.app.show_page(user.app.settings)
    user.qtbot.keyClick(user.app.settings.theme, Qt.Key.Key_End)
    assert color("text").lightness() > light
    assert user.draft.client.settings.load().theme == "dark"


def test_the_plan_follows_the_desktop_and_says_what_would_help(on_reference, hollow):
    user, client = on_reference, on_reference.draft.client
    before = user.open(hollow("llama-3.1-8b"))
    assert any(each.summary.startswith("Close firefox") for each in user.wizard.plan.advice.alternatives)
    machine = client.described
    client.described = replace(machine, gpus=(replace(machine.gpus[0], free=machine.gpus[0].total, programs=()),))
    user.wait(lambda: user.draft.plan.speed.decode.value > 1.2 * before.speed.decode.value)
    assert user.wizard.plan.summary.text() == user.draft.plan.summary != before.summary


@pytest.mark.each_engine
def test_one_click_applies_a_fix_keeps_the_conversation_and_shows_before_and_after(user, real_model):
    user.open(real_model)
    user.draft.pin(ctx_size=256)
    user.start()
    monitor, chats = user.monitor, user.app.chat.chats
    user.enter(user.open_chat().composer.question, "Say hello. " * 66)
    user.app.show_page(monitor)
    user.wait(lambda: not chats.answering and any(key.startswith("context_f") for key in monitor.findings.cards))
    user.click(monitor.details.toggle)
    user.wait(monitor.requests.table.rowCount)
    assert monitor.requests.table.item(0, 1).text() == "Elbowroom"
    user.click(next(card for key, card in monitor.findings.cards.items() if key.startswith("context_f")).apply)
    user.wait(monitor.change.isVisible)
    assert "512 tokens of context instead of 256" in monitor.change.text()
    assert "(measured) before" in monitor.change.text()
    assert [message.role for message in chats.chat.turns] == ["user", "assistant"]


def test_learned_limits_show_under_the_plan_and_a_button_forgets_them(user, hollow):
    plan, step = user.open(hollow("tiny")), user.wizard.plan
    limits = user.draft.client.planner.calibration.oom_limits
    limits.save(model_machine_key(plan.variant.shape, plan.situation.machine), OomLimits(reserve=128 << 20))
    user.draft.situation = None
    user.draft.stop_checking()
    user.draft.read_machine()
    user.wait(lambda: "128 MiB more kept free" in step.reasons.text())
    user.click(step.folds[1].toggle)
    user.click(step.forget)
    user.wait(step.forget.isHidden)
    assert (limits.load(), "limits" in step.reasons.text()) == ({}, False)


def test_a_plan_that_is_too_slow_leads_with_the_switch_and_not_with_start(user_of, hollow):
    user = user_of(reference_desktop())
    user.open(hollow("mistral-small-24b", "Q8_0"))
    card, start = user.wizard.plan.verdict, user.wizard.next
    assert (card.verdict.grade, card.fix.isVisible(), card.fix.text().split(",")[0]) == (Grade.TOO_SLOW, True, "Switch")
    assert (start.text(), start.property("role")) == ("Start anyway", "")


def test_the_window_comes_back_as_it_was_left_and_after_a_night_on_the_chat(user, qtbot, hollow, home):
    user.open(hollow("tiny"))
    user.start()
    user.click(user.monitor.details.toggle)
    user.window.resize(910, 610)
    user.window.sidebar.choose(PageId.SERVE)
    user.window.close()
    state = load_window_state(home)
    assert (state.width, state.page, state.open_folds) == (910, "SERVE", ("monitor.details",))
    for left_at, page in ((state.left_at, PageId.SERVE), (state.left_at - 86400, PageId.CHAT)):
        save_window_state(home, replace(state, left_at=left_at))
        with closing(Client(home)) as client:
            again = type(user)(qtbot, client)
            again.window.restore(state)
            assert again.window.sidebar.current is page
            again.window.sidebar.choose(PageId.MONITOR)
            again.window.close()
