import json
from dataclasses import replace

import pytest
from PySide6.QtCore import QPoint, Qt, QTimer
from PySide6.QtWidgets import QApplication, QFileDialog

from elbowroom.app.chat.store import Chat, ChatStore, Options, Turn
from elbowroom.app.session.status import State
from elbowroom.widgets.chat.actions import UndoBar
from elbowroom.widgets.common.worker import Worker
from tests.widgets import test_chat

chatter = test_chat.chatter
THINKING = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.reasoning_content %}<think>\n{{ m.reasoning_content }}"
    "\n</think>\n\n{% endif %}{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n{% endif %}"
)


def undo_bar(chatter):
    shown = [bar for bar in chatter.page.findChildren(UndoBar) if bar.isVisible()]
    assert len(shown) <= 1
    return shown[0] if shown else None


def undo(chatter):
    chatter.user.wait(lambda: undo_bar(chatter))
    chatter.user.click(undo_bar(chatter).undo)


def stored(chatter, *turns, title="Stored", **more):
    chatter.chats.store.save(chat := Chat(title=title, turns=list(turns), **more), turns)
    chatter.chats.changed.emit()
    return chat


def opened(chatter, *turns):
    chat = stored(chatter, *turns)
    chatter.chats.open(chat.id)
    chatter.user.wait(lambda: chatter.chats.chat.id == chat.id)


@pytest.mark.parametrize("thinks", [False, True])
def test_the_real_engine_continues_to_the_words_that_it_writes_in_one_go(user, real_model, monkeypatch, thinks):
    if thinks:
        monkeypatch.setattr("elbowroom.app.engine.child._OVERRIDING", ())
        monkeypatch.setenv("LLAMA_ARG_CHAT_TEMPLATE", THINKING)
    user.open(real_model)
    user.start()
    assert user.app.link.status.state is State.READY
    user.open_chat()
    chats = user.app.chat.chats

    def write(limit, how):
        chats.set_options(Options(answer_limit=limit, thinking_budget=64, sampling={"temperature": 0}))
        how()
        user.wait(lambda: not chats.answering)
        return chats.chat.turns[-1]

    user.wait(lambda: chats.chat.model and not chats.opening.busy)
    chats.set_draft("Count from 1 to 50, with commas: 1, 2, 3,", ())
    start = write(6, chats.send)
    assert (start.note, bool(start.reasoning)) == ("Cut off at your length limit", thinks)
    joined, whole = write(6, chats.go_on), write(12, chats.regenerate)
    assert len(joined.text + joined.reasoning) > len(start.text + start.reasoning)
    assert (joined.id, joined.tokens) == (start.id, 12)
    assert thinks or joined.text == whole.text
    assert joined.reasoning.startswith(start.reasoning)
    assert (joined.text + joined.reasoning).count((start.text + start.reasoning).strip()) == 1


def test_an_answer_that_filled_the_context_goes_on_in_a_longer_one(user, real_model):
    user.open(real_model)
    user.draft.pin(ctx_size=256)
    user.start()
    view, chats = user.open_chat(), user.app.chat.chats
    chats.set_options(Options(answer_limit=40, sampling={"temperature": 0}))
    view.composer.question.setPlainText("Hello. " * 96 + "Write a very long story about a lighthouse.")
    user.click(view.composer.send)
    user.wait(lambda: chats.full)
    start = chats.chat.turns[1]
    user.click(view.lengthen)
    user.wait(lambda: not chats.answering)
    whole = chats.chat.turns[1]
    assert (whole.id, whole.text.startswith(start.text), whole.tokens > start.tokens) == (start.id, True, True)


def test_an_answer_that_a_kill_interrupted_goes_on_in_place(chatter, user):
    opened(chatter, Turn("user", "Sing"), Turn("assistant", "La la", "A song.", note="Interrupted"))
    chatter.engine.script = lambda request: [{"content": " lu"}]
    user.click(chatter.shown(1).go_on)
    chatter.settle()
    request = chatter.engine.requests[-1]
    assert request["messages"][-1] == {"role": "assistant", "content": "La la", "reasoning_content": "A song."}
    assert (chatter.saved(), chatter.chats.chat.other_versions) == ([["Sing", "La la lu"]], {})
    assert not chatter.shown(1).go_on.isVisible()


def test_continued_thinking_keeps_its_budget_and_its_notes(chatter, user):
    opened(chatter, Turn("user", "Why?"), Turn("assistant", "", "First,", note="Stopped"))
    chatter.chats.set_options(Options(thinking_budget=4))
    thinking, answering = [{"reasoning_content": " hm"}] * 99, [{"content": "So."}]
    chatter.engine.script = lambda request: thinking if request["messages"][-1]["role"] == "assistant" else answering
    user.click(chatter.shown(1).go_on)
    chatter.settle()
    assert "thinking_budget_tokens" not in chatter.engine.requests[0]
    assert chatter.sent()[0].startswith("Why?\n\nYour notes so far:\nFirst, hm hm")
    assert (chatter.chats.chat.turns[1].reasoning[:9], chatter.saved()) == ("First, hm", [["Why?", "So."]])


def test_the_model_reads_an_edited_answer_and_alternating_roles_after_a_deletion(chatter, user):
    for question in ("One", "Two"):
        chatter.ask(question)
    user.click(chatter.shown(3).edit)
    (dialog := chatter.shown(3).dialog).text.setPlainText("Mine")
    user.click(dialog.save)
    assert (chatter.shown(3).version.text(), chatter.shown(3).speeds.text().split()) == ("2/2", ["Edited", "by", "you"])
    user.click(chatter.shown(1).delete)
    assert (undo_bar(chatter).text.text(), undo_bar(chatter).parent()) == ("Answer deleted", chatter.shown(1))
    chatter.ask("Three")
    assert (chatter.sent(), undo_bar(chatter)) == (["One\n\nTwo", "Mine", "Three"], None)


def test_deletions_are_undone_in_turn_until_they_are_final(chatter, user):
    for question in ("One", "Two"):
        chatter.ask(question)
    page, whole = chatter.page, chatter.saved()
    for _ in range(2):
        user.click(chatter.shown(0).delete)
    assert (chatter.saved(), b"One" in chatter.chats.store.path.read_bytes()) == ([], False)
    for _ in range(2):
        undo(chatter)
    assert (chatter.saved(), page.title.text(), undo_bar(chatter)) == (whole, "One", None)
    user.click(page.delete)
    assert chatter.saved() == []
    undo(chatter)
    assert (chatter.saved(), page.title.text()) == (whole, "One")
    user.click(page.delete)
    chatter.page.revisions.expiry.start(0)
    user.wait(lambda: not undo_bar(chatter) and not page.history.list.count())
    chatter.page.revisions.undo()
    assert chatter.saved() == []


def test_the_icons_appear_for_the_keyboard_in_reading_order(chatter, user):
    chatter.ask("One")
    user.window.activateWindow()
    (transcript := chatter.view.transcript).setFocus()
    user.wait(transcript.hasFocus)
    question, answer = chatter.shown(0), chatter.shown(1)
    assert not answer.copy.is_drawn
    for control in (question.copy, question.edit, question.delete, answer.copy, answer.edit, answer.regenerate):
        user.qtbot.keyClick(QApplication.focusWidget(), Qt.Key.Key_Tab)
        assert (control.hasFocus(), control.is_drawn) == (True, True), control.accessibleName()


def test_two_changes_to_a_chat_that_is_still_being_read_are_both_kept(chatter, user):
    old, store = stored(chatter, Turn("user", "Old words"), title="Old"), chatter.chats.store
    chatter.chats.new_chat()
    revisions = chatter.page.revisions
    revisions.rename(old.id, "Kept")
    revisions.pin(old.id, True)
    user.wait(lambda: not any(each.busy for each in revisions.findChildren(Worker)))
    assert ((chat := store.load(old.id)).title, chat.pinned) == ("Kept", True)


def test_a_chats_menu_works_without_opening_it(chatter, user, monkeypatch, tmp_path):
    old = stored(chatter, Turn("user", "Old words"), title="Old", updated=1700000000)
    chatter.ask("New")
    rows = chatter.page.history.list

    def choose(number, entry):
        for shift in (-50, -40):
            user.qtbot.mouseMove(rows.viewport(), rows.body(number).center() + QPoint(shift, 0))
        user.wait(lambda: rows.with_icons == number)
        user.click(rows.more)
        rows.menu.close()
        next(action for action in rows.menu.actions() if action.text().startswith(entry)).trigger()

    def listed():
        return [(group, chat.title) for group, chat in rows.rows]

    user.wait(lambda: listed() == [("Today", "New"), ("November 2023", "Old")])
    choose(1, "Rename")
    user.enter(rows.viewport().focusWidget(), "Kept")
    choose(1, "Pin")
    user.wait(lambda: listed() == [("Pinned", "Kept"), ("Today", "New")])
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(tmp_path / "kept"), ""))
    choose(0, "Export as JSON")
    user.wait((tmp_path / "kept.json").exists)
    assert json.loads((tmp_path / "kept.json").read_text())["pinned"]
    # The dialog has not asked about replacing a file whose suffix we add.
    answers, offered = [str(tmp_path / "kept"), str(tmp_path / "other.JSON")], []
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *given: offered.append(given[2]) or (answers.pop(0), ""))
    choose(0, "Export as JSON")
    assert offered[1:] == [str(tmp_path / "kept.json")]
    user.wait((tmp_path / "other.JSON").exists)
    choose(0, "Delete")
    user.wait(lambda: len(chatter.saved()) == 1)
    assert undo_bar(chatter).geometry() == rows.body(0)
    undo(chatter)
    assert (chatter.chats.store.load(old.id), chatter.chats.chat.title) == (
        replace(old, title="Kept", pinned=True),
        "New",
    )


def test_the_list_answers_to_the_keyboard(chatter, user, home):
    chatter.ask("One")
    user.wait((rows := chatter.page.history.list).count)
    user.qtbot.keyClick(rows, Qt.Key.Key_F10, Qt.KeyboardModifier.ShiftModifier)
    assert rows.menu.isVisible()
    rows.menu.close()
    user.qtbot.keyClick(rows, Qt.Key.Key_Delete)
    chatter.chats.close()
    assert ChatStore(home).titles() == []


def test_a_prompt_is_saved_renamed_chosen_and_deleted_by_name(chatter, user):
    composer, store = chatter.view.composer, user.app.link.client.model_chat_options
    user.click(composer.options)
    prompts, box = composer.dialog.prompts, composer.dialog.system_prompt
    box.setPlainText("In German")
    for control, name in ((prompts.save_as, "First"), (prompts.rename, "Translator")):
        user.click(control)
        user.enter(prompts.name, name)
        user.wait(lambda name=name: store.prompts() == {name: Options("In German")})
    user.click(prompts.delete)
    user.wait(lambda: not store.prompts())
    user.click(prompts.undo)
    user.wait(store.prompts)
    composer.dialog.reject()
    chatter.chats.set_options(Options(answer_limit=9))
    user.click(composer.options)
    composer.dialog.prompts.choice.textActivated.emit("Translator")
    user.click(composer.dialog.save)
    assert chatter.chats.chat.options == Options("In German", answer_limit=9)


@pytest.mark.parametrize("keys", [("Down",), ("Return",), ("Tab", "Return")])
def test_the_only_chat_that_a_search_finds_opens_from_the_keyboard(chatter, user, keys):
    history, found = chatter.page.history, stored(chatter, Turn("user", "A forest"))
    opened(chatter, Turn("user", "A desert"))
    user.type_into(history.search, "forest")
    user.wait(lambda: [chat.id for _, chat in history.list.rows] == [found.id])
    for key in keys:
        user.qtbot.keyClick(user.window.focusWidget(), getattr(Qt.Key, f"Key_{key}"))
    user.wait(lambda: chatter.chats.chat.id == found.id)


def test_the_options_fit_the_smallest_screen(chatter):
    chatter.view.composer.open_options()
    dialog = chatter.view.composer.dialog
    assert max(dialog.height(), dialog.minimumSizeHint().height()) <= 560
    dialog.reject()


def test_the_list_keeps_up_while_a_download_reports_without_a_pause(chatter, user):
    (progress := QTimer(chatter.page, interval=0)).timeout.connect(chatter.chats.changed)
    progress.start()
    user.wait(lambda: not chatter.page.history.worker.busy)
    stored(chatter, Turn("user", "Meanwhile"))
    user.wait(lambda: chatter.page.history.list.rows)
    progress.stop()


def test_shift_tab_reaches_the_last_answer_and_undo_leads_back_to_the_box(chatter, user):
    def press(key, modifier=Qt.KeyboardModifier.NoModifier):
        user.qtbot.keyClick(user.window.focusWidget(), key, modifier)
        return user.window.focusWidget()

    opened(chatter, Turn("user", "One"), Turn("assistant", "Two\n\n" * 60))
    chatter.view.transcript.go_to(0)
    user.type_into(chatter.box, "")
    assert press(Qt.Key.Key_Tab, Qt.KeyboardModifier.ShiftModifier).accessibleName() == "Delete the answer"
    assert not user.window.focusWidget().visibleRegion().isEmpty()
    press(Qt.Key.Key_Return)
    assert press(Qt.Key.Key_Tab, Qt.KeyboardModifier.ShiftModifier) is undo_bar(chatter).undo
    assert press(Qt.Key.Key_Return) is chatter.box
    (rows := chatter.page.history.list).setFocus()
    user.wait(lambda: rows.currentRow() == 0)
    assert press(Qt.Key.Key_Delete) is undo_bar(chatter).undo
    assert press(Qt.Key.Key_Return) is chatter.box
