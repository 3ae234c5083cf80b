"""The chat's strip, with the real engine."""

from dataclasses import replace

from PySide6.QtCore import Qt

from elbowroom.app.chat.store import Options
from elbowroom.app.chat.usage import ContextUse
from elbowroom.app.planning.inputs.goal import Goal, Pins
from elbowroom.app.planning.request import LoadRequest
from elbowroom.app.session.status import State


def test_the_strip_follows_an_answer_counts_its_context_and_leads_to_the_monitor(user, real_model):
    link, readings, shown = user.app.link, [], []
    view, chats = user.open_chat(), user.app.chat.chats
    link.supervisor.load(LoadRequest(str(real_model), Goal(pins=Pins(ctx_size=512))))
    user.wait(lambda: link.status.state is State.READY and view.strip.context.text == "Context 0 of 512")
    link.reading_arrived.connect(lambda reading: (readings.append(reading), shown.append(view.strip.speeds)))
    chats.set_options(Options(answer_limit=24, sampling={"temperature": 0}))
    user.enter(view.composer.question, "Write a long story about a fox.")
    user.wait(lambda: not chats.answering and readings and readings[-1].is_answered)
    assert any(each.startswith("Reading ") and " · Writing " in each for each in shown)
    assert not any("—" in each for each in shown)
    assert view.strip.speeds == ""  # They now stand under the answer.
    assert view.strip.context == ContextUse(readings[-1].prompt_tokens + 24, True, 512)
    answered = chats.chat
    chats.new_chat()
    assert (view.strip.speeds, view.strip.context.tokens) == ("", 0)
    chats.show(replace(answered, id="another"))
    assert view.strip.context.text.startswith("Context about ")
    user.qtbot.keyClick(view.strip, Qt.Key.Key_Return)
    assert user.monitor.isVisible()


def test_the_gauge_warns_before_the_context_is_full_and_has_no_bar_without_a_size():
    assert [ContextUse(tokens, True, 1000).is_nearly_full for tokens in (800, 900, 5000)] == [False, True, True]
    assert (ContextUse(1234).share, ContextUse(1234).text) == (None, "Context about 1,200 tokens")
