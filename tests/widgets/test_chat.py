import json
import os
import threading
from dataclasses import replace
from itertools import repeat

import pytest
from PySide6.QtCore import QMimeData, QPoint, Qt
from PySide6.QtGui import QDesktopServices, QImage
from PySide6.QtWidgets import QApplication

from elbowroom.app.chat.store import ChatStore, Options
from elbowroom.widgets.chat.history import ACTIVITY
from elbowroom.widgets.chat.state import ChatState
from tests.support.chatting import ANSWER, ScriptedEngine, long_chat
from tests.support.commands import engine_of

TOO_LONG = {"code": 400, "type": "exceed_context_size_error", "n_prompt_tokens": 300, "n_ctx": 256}


class Chatter:
    def __init__(self, user, engine):
        self.user, self.engine, self.chats = user, engine, user.app.chat.chats
        user.app.show_page(user.app.chat)
        self.page = user.app.chat
        self.view, self.box = self.page.view, self.page.view.composer.question
        user.wait(lambda: not self.chats.opening.busy)

    def ask(self, text):
        self.user.enter(self.box, text)
        self.settle()

    def settle(self):
        self.user.wait(lambda: not self.chats.answering)
        QApplication.processEvents()

    def shown(self, index):
        return self.view.transcript.views[index]

    def sent(self):
        return [message["content"] for message in self.engine.requests[-1]["messages"]]

    def saved(self):
        store = self.chats.store
        return [[turn.text for turn in store.load(chat.id).turns] for chat in store.titles()]


@pytest.fixture
def chatter(user):
    with ScriptedEngine() as engine:
        made = Chatter(user, engine)
        user.wait(lambda: user.app.link.status.address and made.chats.listed)
        engine.serve(user.app.link)
        yield made


def test_an_answer_is_shown_with_its_code_thinking_and_speeds(chatter, user):
    chatter.engine.script = lambda request: [{"reasoning_content": "Let me see"}, *({"content": c} for c in ANSWER)]
    chatter.ask("How?")
    answer = chatter.shown(1)
    assert "Reading 500 tokens/s" in " ".join(answer.speeds.text().replace("\u2060", "").split())
    user.click(answer.code[0].copy)
    assert QApplication.clipboard().text().startswith("def lines(path):")
    assert answer.reasoning is None
    user.click(answer.fold)
    assert answer.reasoning.toPlainText() == "Let me see"
    assert chatter.saved() == [["How?", ANSWER]]


def test_a_link_shows_its_address_before_anything_opens(chatter, user, monkeypatch):
    monkeypatch.setattr(QDesktopServices, "openUrl", (opened := []).append)
    chatter.engine.script = lambda request: [{"content": "[Some long words](http://127.0.0.1:9/a) <b>![x](y.png)"}]
    chatter.ask("Where?")
    prose = chatter.shown(1).prose[0]
    assert prose.toPlainText() == "Some long words <b>[Image, not loaded: x y.png]"
    user.qtbot.mouseClick(prose.viewport(), Qt.MouseButton.LeftButton, pos=QPoint(20, 8))
    assert (prose.dialog.text.text(), opened) == ("http://127.0.0.1:9/a", [])
    user.click(prose.dialog.buttons["Open in the browser"])
    assert [url.toString() for url in opened] == ["http://127.0.0.1:9/a"]


def test_stop_keeps_the_start_and_regenerate_keeps_it_as_a_version(chatter, user):
    chatter.engine.script, chatter.engine.pause = lambda request: repeat({"content": "la "}), 0.005
    user.enter(chatter.box, "Sing")
    user.wait(lambda: chatter.saved() and chatter.saved()[0])
    user.click(chatter.view.composer.send)
    assert chatter.shown(1).speeds.text() == "Stopped"
    assert chatter.saved()[0][1].startswith("la ")
    for script, kept in (
        ({"code": 400, "message": "No"}, chatter.saved()),
        ([{"content": "Done"}], [["Sing", "Done"]]),
    ):
        chatter.engine.script = lambda request, script=script: script
        user.click(chatter.shown(1).regenerate)
        chatter.settle()
        assert chatter.saved() == kept
    assert chatter.shown(1).version.text() == "2/2"
    user.click(chatter.shown(1).older)
    assert (chatter.shown(1).version.text(), chatter.shown(1).speeds.text()) == ("1/2", "Stopped")
    chatter.ask("More")
    assert chatter.sent()[1].startswith("la ")


def test_an_edit_keeps_the_later_turns_as_a_version_that_search_opens(chatter, user):
    for question in ("One", "Two"):
        chatter.ask(question)
    user.qtbot.keyClicks(chatter.box, "Later")
    user.click(chatter.shown(0).edit)
    chatter.ask("?")
    assert (chatter.saved(), chatter.sent(), chatter.box.toPlainText()) == ([["One?", "Hello."]], ["One?"], "Later")
    user.click(chatter.shown(0).older)
    assert chatter.saved() == [["One", "Hello.", "Two", "Hello."]]
    user.click(chatter.shown(0).newer)
    chatter.chats.new_chat()
    (found,) = chatter.chats.store.titles("two")
    chatter.chats.open(found.id, "two")
    user.wait(lambda: 2 in chatter.view.transcript.views)
    assert chatter.shown(2).text.toPlainText() == "Two"


def begin_slow_answer(chatter):
    """Leave a chat in mid-answer for a new one. The answer goes on when the returned event is set."""
    may_go_on = threading.Event()

    def slow():
        yield {"content": "Begun"}
        may_go_on.wait(120)
        yield {"content": " and ended"}

    chatter.engine.script = lambda request: (
        slow() if request["messages"][-1]["content"] == "Slow" else [{"content": "Hi"}]
    )
    chatter.user.enter(chatter.box, "Slow")
    chatter.user.wait(lambda: chatter.chats.chat.turns[-1].text)
    chat_id = chatter.chats.chat.id
    chatter.user.click(chatter.page.history.new_chat)
    return chat_id, may_go_on


def marks(chatter):
    rows = chatter.page.history.list
    return {rows.item(row).text(): rows.item(row).data(ACTIVITY) for row in range(rows.count())}


def test_an_answer_goes_on_behind_another_chat_whose_question_waits_for_it(chatter, user):
    chats, (slow, may_go_on) = chatter.chats, begin_slow_answer(chatter)
    user.enter(chatter.box, "Next")
    second = chats.chat.id
    user.wait(lambda: marks(chatter) == {"Slow": "Writing…", "Next": "Waiting…"})
    chats.open(slow)
    assert (chats.answering, chatter.shown(1).prose[0].toPlainText()) == (True, "Begun")
    chats.open(second)
    assert (len(chatter.engine.requests), chatter.shown(1).speeds.text()) == (1, "Waiting for another chat's answer…")
    may_go_on.set()
    chatter.settle()
    assert sorted(chatter.saved()) == [["Next", "Hi"], ["Slow", "Begun and ended"]]
    user.wait(lambda: marks(chatter) == {"Slow": "New answer", "Next": None})
    chats.open(slow)
    assert (chats.chat.turns[1].note, chats.chat.turns[1].tokens) == ("", 2)


@pytest.mark.parametrize("action", ["stop", "delete"])
def test_ending_a_waiting_chat_leaves_the_other_answer_alone(chatter, user, action):
    _, may_go_on = begin_slow_answer(chatter)
    user.enter(chatter.box, "Next")
    chatter.chats.stop() if action == "stop" else chatter.page.revisions.delete_chat(chatter.chats.chat.id)
    assert chatter.box.toPlainText() == ("Next" if action == "stop" else "")
    may_go_on.set()
    user.wait(lambda: not chatter.chats.worker.busy)
    assert (["Slow", "Begun and ended"] in chatter.saved(), len(chatter.engine.requests)) == (True, 1)


def test_deleting_a_chat_in_mid_answer_lets_the_next_one_begin(chatter, user):
    slow, may_go_on = begin_slow_answer(chatter)
    user.enter(chatter.box, "Next")
    chatter.chats.open(slow)
    chatter.page.revisions.delete_chat(slow)
    may_go_on.set()
    user.wait(lambda: not chatter.chats.worker.busy)
    assert chatter.saved() == [["Next", "Hi"]]
    assert b"Begun" not in chatter.chats.store.path.read_bytes()


def test_quitting_keeps_a_background_answer_and_a_waiting_question(chatter, user, home):
    slow, may_go_on = begin_slow_answer(chatter)
    user.enter(chatter.box, "Next")
    chatter.chats.close()
    may_go_on.set()
    half = (store := ChatStore(home)).load(slow).turns[1]
    assert (half.text, half.note, store.load(chatter.chats.chat.id).draft) == ("Begun", "Interrupted", "Next")


def test_a_background_failure_shows_in_its_own_chat_with_its_question(chatter, user):
    chats, (_, may_go_on) = chatter.chats, begin_slow_answer(chatter)
    user.enter(chatter.box, "Next")
    failing = chats.chat.id
    chats.new_chat()
    chatter.engine.script = lambda request: {"code": 400, "message": "Refused"}
    may_go_on.set()
    user.wait(lambda: marks(chatter).get("Next") == "Not finished")
    assert (chats.problem, chatter.box.toPlainText()) == (None, "")
    chats.open(failing)
    assert ("Refused" in chatter.view.problem.text(), chatter.box.toPlainText()) == (True, "Next")


def test_no_image_and_no_undone_text_reaches_the_next_chat(chatter, user, monkeypatch):
    monkeypatch.setattr(ChatState, "sees_images", True)
    (image := QImage(30, 30, QImage.Format.Format_RGB32)).fill(0)
    chatter.box.insertPlainText("Private")
    chatter.box.selectAll()
    chatter.box.cut()
    chatter.view.composer.add_images([image])
    chatter.chats.new_chat()
    user.wait(lambda: not chatter.view.composer.worker.busy)
    chatter.box.undo()
    assert not chatter.chats.chat.has_draft


def test_an_earlier_prompt_is_a_choice_and_a_default_is_set_and_cleared_on_purpose(chatter, user, home):
    composer, header = chatter.view.composer, chatter.view.header
    stored = {chatter.chats.chat.model.file: {"system_prompt": "Be brief"}}
    (home.root / "chat_options.json").write_text(json.dumps({"format": 1, "models": stored}))
    user.click(composer.options)
    assert (composer.dialog.system_prompt.toPlainText(), composer.dialog.default.isVisible()) == ("", False)
    composer.dialog.prompts.choice.textActivated.emit("Be brief")
    composer.dialog.as_default.click()
    user.click(composer.dialog.save)
    chatter.chats.new_chat()
    user.wait(header.isVisible)
    chatter.chats.set_options(Options("Only here"))
    chatter.chats.new_chat()
    user.wait(lambda: header.prompt.text() == "System prompt: Be brief")
    assert "Only here" in [chat.title for chat in chatter.chats.store.titles()]
    user.click(header.change)
    assert composer.dialog.default.text().endswith("Be brief")
    user.click(composer.dialog.clear_default)
    user.wait(header.isHidden)
    composer.dialog.reject()
    assert user.app.link.client.model_chat_options.default(chatter.chats.chat.model.file) is None


def test_the_options_show_in_their_chat_and_reach_no_other(chatter, user):
    user.click(chatter.view.composer.options)
    dialog = chatter.view.composer.dialog
    dialog.system_prompt.setPlainText("Be brief")
    dialog.fields["temperature"][0].click()
    dialog.fields["temperature"][1].setValue(0)
    user.click(dialog.save)
    assert chatter.view.composer.thinking.isHidden()
    chatter.engine.script = lambda request: [{"reasoning_content": "Hm"}, {"content": "Hello."}]
    chatter.ask("Hi")
    chatter.engine.requests.clear()
    user.click(chatter.view.composer.thinking)
    chatter.ask("Hi")
    request, header = chatter.engine.requests[0], chatter.view.header
    assert (header.prompt.text(), header.settings.text()) == ("System prompt: Be brief", "Thinking off · Temperature 0")
    assert (chatter.sent()[::3], request["temperature"], "top_k" in request) == (["Be brief", "Hi"], 0, False)
    assert request["chat_template_kwargs"]["enable_thinking"] is False
    assert header.isVisible()
    user.click(chatter.page.history.new_chat)
    chatter.ask("Hi")
    assert (chatter.sent(), chatter.chats.chat.options, header.isVisible()) == (["Hi"], Options(), False)
    assert not {"temperature", "chat_template_kwargs"} & chatter.engine.requests[-1].keys()


@pytest.mark.parametrize("has_switch", [True, False])
def test_the_budget_holds_on_an_engine_that_ignores_it(chatter, has_switch):
    def script(request):
        answers = "chat_template_kwargs" in request if has_switch else request["messages"][-1]["role"] == "assistant"
        return [{"content": "42"}] if answers else repeat({"reasoning_content": "hm "}, 5000)

    chatter.engine.script = script
    chatter.chats.set_options(Options(thinking_budget=50))
    chatter.ask("Why?")
    answer = chatter.chats.chat.turns[1]
    assert (answer.text, len(answer.reasoning.split())) == ("42", 66)
    assert chatter.engine.requests[0]["thinking_budget_tokens"] == 50
    assert answer.reasoning in chatter.sent()[0]


def test_a_full_context_loses_nothing_and_leaves_out_only_when_asked(chatter, user, home):
    for question in ("One " * 40, "Two"):
        chatter.ask(question)
    chatter.engine.script = lambda request: TOO_LONG if len(request["messages"]) > 3 else [{"content": "Yes"}]
    chatter.ask("Three")
    assert chatter.box.toPlainText() == chatter.chats.store.load(chatter.chats.chat.id).draft == "Three"
    user.click(chatter.view.leave_out)
    chatter.settle()
    assert (chatter.sent(), len(chatter.saved()[0])) == (["Two", "Hello.", "Three"], 6)
    assert "oldest 2 messages" in chatter.view.note.text()


@pytest.mark.each_engine
def test_a_full_context_is_lengthened_and_the_question_answered(user, real_model):
    user.open(real_model)
    user.draft.pin(ctx_size=256)
    user.start()
    view, chats = user.open_chat(), user.app.chat.chats
    chats.set_options(replace(chats.chat.options, answer_limit=4))
    view.composer.question.setPlainText("Say hello. " * 90)
    user.click(view.composer.send)
    user.click(view.lengthen)
    user.wait(lambda: not chats.answering)
    assert user.app.link.status.plan.context_per_request == 512
    assert chats.chat.turns[1].prefill_tps > 0


def test_images_are_sent_to_a_model_that_sees_them(chatter, user, monkeypatch, tmp_path):
    (image := QImage(3000, 30, QImage.Format.Format_RGB32)).fill(0)
    (data := QMimeData()).setImageData(image)
    monkeypatch.setattr(ChatState, "sees_images", True)
    chatter.view.composer.add_images([str(tmp_path / "missing.png")])
    user.wait(lambda: "cannot be read" in chatter.view.problem.text())
    chatter.box.insertFromMimeData(data)
    user.wait(lambda: chatter.chats.chat.draft_images)
    chatter.ask("What is it?")
    assert chatter.sent()[0][0]["image_url"]["url"].startswith("data:image/jpeg;base64,/9j/")


def test_a_send_waits_for_every_image_that_was_pasted_just_before(chatter, user, monkeypatch, tmp_path):
    monkeypatch.setattr(ChatState, "sees_images", True)
    composer = chatter.view.composer
    chatter.box.insertPlainText("What are they?")
    composer.add_images([str(tmp_path / "missing.png")])
    chatter.chats.send()
    user.wait(lambda: "cannot be read" in chatter.view.problem.text())
    assert not chatter.chats.chat.turns
    for width in (10, 20, 30):
        (image := QImage(width, 30, QImage.Format.Format_RGB32)).fill(0)
        composer.add_images([image])
    chatter.chats.send()
    user.wait(lambda: chatter.chats.chat.turns)
    chatter.settle()
    assert (len(chatter.chats.chat.turns[0].images), chatter.chats.chat.draft_images) == (3, ())


def test_a_long_chat_is_found_opened_scrolled_renamed_exported_and_deleted(chatter, user, home, tmp_path):
    (store := ChatStore(home)).save(chat := long_chat(500), chat.turns)
    store.close()
    history, transcript = chatter.page.history, chatter.view.transcript
    user.qtbot.keyClicks(history.search, "300:")
    user.wait(history.list.count)
    history.list.setCurrentRow(0)
    user.wait(lambda: 300 in transcript.views)
    bar, question = transcript.verticalScrollBar(), chatter.shown(300)
    for step in range(1, 8):
        bar.setValue(bar.value() - 40)
        assert question.y() == 40 * step
    assert len(transcript.views) < 10
    user.click(chatter.page.rename)
    user.enter(chatter.page.title, "Files")
    user.wait(lambda: history.list.item(0).text() == "Files")
    chatter.page.revisions.export(chat.id, path := tmp_path / "chat.md")
    user.wait(path.exists)
    assert path.read_text(encoding="utf-8").count("## You") == 250
    user.click(chatter.page.delete)
    assert chatter.saved() == []


@pytest.mark.parametrize("event", ["stop", "restart", "crash"])
def test_half_an_answer_stays_when_its_engine_goes(user, real_model, event):
    user.open(real_model)
    user.start()
    chats, supervisor = ChatState.of(user.app.link), user.app.link.supervisor
    chats.set_options(replace(chats.chat.options, sampling={"temperature": 0}))
    engine = engine_of(os.getpid())  # Finding it is slow under Wine, and the answer could end meanwhile.
    user.enter(user.open_chat().composer.question, "Write a very long story about a lighthouse, in ten chapters.")
    user.wait(lambda: chats.chat.turns and len(chats.chat.turns[-1].text) > 20)
    half = chats.chat.turns[-1].text
    if event == "stop":
        supervisor.unload()
    else:
        supervisor.load_again() if event == "restart" else engine.kill()
    if event == "restart":  # The new answer may replace the old one on the screen at once.
        user.wait(lambda: len(chats.chat.versions(1)) == 2 and len(chats.chat.turns[-1].text) >= len(half))
        old, new = chats.chat.versions(1)[0], chats.chat.turns[-1]
        assert (old.note, old.text.startswith(half)) == ("Cut short", True)
        assert new.note != "Cut short" and new.text.count(half) <= 1
    else:
        user.wait(lambda: chats.chat.turns[-1].note == "Cut short")
        assert chats.chat.turns[-1].text.startswith(half)
        user.wait(lambda: not chats.answering)
        assert chats.store.load(chats.chat.id).turns[-1].text.startswith(half)
        card = user.app.chat.view.start
        assert bool(chats.problem or card.problem.isVisible()) == (event == "crash")
        assert not (card.isVisible() and "Could not start" in card.title.text())
