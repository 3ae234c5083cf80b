"""The chat loads its own model, and takes documents. These run the real engine."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx2
import pytest
from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import QApplication

from elbowroom.app.chat.store import Chat, ChatModel, ChatStore, Options, Turn
from elbowroom.app.client import Client
from elbowroom.app.models.downloads.queue import QueuedDownload
from elbowroom.app.session.address import Serving
from elbowroom.app.session.status import State
from elbowroom.widgets.models.downloads import DownloadsCard
from elbowroom.widgets.window import Window
from elbowroom.widgets.workspace import Workspace
from tests.support.commands import elbowroom_json
from tests.support.pdfs import write_pdf
from tests.support.served_app import chat
from tests.widgets.conftest import PATIENCE_MS

BRIEF = Options(answer_limit=4)


@pytest.fixture
def folder(tmp_path, user, real_model):
    """The library's two models, which are called first and second."""
    (folder := tmp_path / "library").mkdir()
    for name in ("first", "second"):
        shutil.copy(real_model, folder / f"{name}.gguf")
    user.app.link.client.settings.save(model_folders=(str(folder),))
    return folder


def come_back(user, home, model=None, name="first"):
    """Open the window on yesterday's chat."""
    store = ChatStore(home)
    for title, updated in (("Last", 2.0), ("Older", 1.0)):
        turns = [Turn("user", "Hi"), Turn("assistant", "Hello", model=name)]
        store.save(Chat(title=title, updated=updated, options=BRIEF, turns=turns, model=model), turns)
    store.close()
    assert user.app.link.client.has_chats()
    user.app.show_page(page := user.app.chat)
    page.open_last()
    user.wait(lambda: page.chats.chat.title == "Last" and page.chats.listed and not page.chats.models.worker.busy)
    return page, page.chats, page.view.composer


def ask(user, composer, chats, text="Go on"):
    user.enter(composer.question, text)
    user.wait(lambda: not chats.answering)
    QApplication.processEvents()


def pick(composer, name):
    composer.picker.activated.emit(composer.picker.findText(name, Qt.MatchFlag.MatchContains))


def files(*paths):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(str(path)) for path in paths])
    return data


def test_send_loads_an_old_chats_model_and_the_picker_changes_it(user, home, folder):
    page, chats, composer = come_back(user, home, name="second")
    assert user.window.focusWidget() is composer.question
    shown = []
    chats.changed.connect(lambda: shown.append(page.view.progress.isVisible()))
    ask(user, composer, chats)
    assert (any(shown), shown[-1], chats.problem) == (True, False, None)
    assert os.path.realpath(folder / "second.gguf") in user.app.link.status.files
    pick(composer, "first")
    assert "in place of" in page.view.note.text()
    ask(user, composer, chats)
    assert chats.store.latest().model.file == os.path.realpath(folder / "first.gguf")
    assert chats.chat.model.file in user.app.link.status.files
    assert [turn.model for turn in chats.store.latest().turns[1::2]] == ["second", "second", "first"]
    assert page.view.transcript.views[5].writer.text() == "first"


def test_another_programs_request_during_the_load_does_not_take_the_chats_answer(user, home, folder):
    client = user.app.link.client
    client.serve(Serving(0), client.saved_room_rules(), by_name=True)
    _, chats, composer = come_back(user, home)

    def editor():
        address = client.supervisor.wait_until(lambda now: now.active, seconds=120).address
        options = {"headers": address.headers, "trust_env": False, "timeout": 120}
        return httpx2.post(f"{address.url}/v1/chat/completions", json=chat(model="second"), **options).json()

    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(editor)
        ask(user, composer, chats)
        assert other.result()["model"] == "second"
    user.wait(lambda: len(elbowroom_json("history")["requests"]) == 2)
    assert sorted(each["model"] for each in elbowroom_json("history")["requests"]) == ["first", "second"]


def test_a_question_for_another_model_does_not_cut_the_answer_that_is_being_written(user, home, folder):
    _, chats, composer = come_back(user, home)
    chats.set_options(Options(answer_limit=60, sampling={"ignore_eos": True}))
    user.enter(composer.question, "Write a long story.")
    story = chats.chat
    chats.new_chat()
    chats.set_options(BRIEF)
    pick(composer, "second")
    ask(user, composer, chats)
    assert (story.turns[-1].model, story.turns[-1].tokens, story.other_versions) == ("first", 60, {})
    assert (chats.chat.turns[-1].model, chats.problem) == ("second", None)
    assert os.path.realpath(folder / "second.gguf") in user.app.link.status.files


def test_a_name_that_is_being_typed_is_kept_by_a_click_elsewhere(user, home, folder):
    page, chats, _ = come_back(user, home)
    user.type_into(page.title, "Renamed")
    user.click(page.history.new_chat)
    assert "Renamed" in [each.title for each in chats.store.titles()]


def test_regenerate_during_an_edit_gives_the_draft_back(user, home, folder):
    page, chats, composer = come_back(user, home)
    user.qtbot.keyClicks(composer.question, "my draft")
    user.click(page.view.transcript.views[0].edit)
    user.click(page.view.transcript.views[1].regenerate)
    user.wait(lambda: not chats.answering)
    assert composer.question.toPlainText() == chats.store.latest().draft == "my draft"


def test_the_chat_follows_a_start_through_a_pause_but_not_a_fix(user, home, folder, endless_load):
    (_, chats, composer), link = come_back(user, home), user.app.link
    user.open(folder / "second.gguf")
    user.click(user.wizard.next)
    link.supervisor.pause()
    user.wait(lambda: link.status.state is State.PAUSED)
    assert user.app.chat.view.start.title.text() == "second starts after the pause"
    endless_load.set()
    link.supervisor.resume()
    user.wait(lambda: link.status.state is State.READY)
    assert chats.chat.model.name == "second"
    pick(composer, "first")
    link.supervisor.apply(link.status.plan)
    user.wait(lambda: link.status.engines == 2)
    assert chats.chat.model.name == "first"


def test_day_two_has_one_window_and_a_wizard_that_knows_its_engine(qtbot, home, with_engine, hub):
    with closing(store := ChatStore(home)):
        store.save(Chat(title="Last", turns=(turns := [Turn("user", "Hi")])), turns)
    with closing(Client(home).open_downloads(lambda: None)) as queue:
        queue.add(wanted := QueuedDownload("Big", "maker/big", "Q4_K_M", False))
        queue.pause(wanted)
    with closing(Client(home)) as client:
        qtbot.addWidget(window := Window("light"))
        window.show()
        app = Workspace(window, client)
        qtbot.waitUntil(lambda: bool(app.wizard_state.situation), timeout=PATIENCE_MS)
        assert not any(isinstance(each, DownloadsCard) for each in QApplication.topLevelWidgets() if each.isVisible())
        app.show_page(app.models)
        qtbot.waitUntil(app.downloads.isVisible, timeout=PATIENCE_MS)
        app.add_model()
        qtbot.waitUntil(lambda: app.wizard.choose.machine.engine_state.text() == "Ready", timeout=PATIENCE_MS)


def test_a_model_that_has_gone_is_named_and_nothing_else_answers(user, home, folder):
    page, chats, composer = come_back(user, home, ChatModel("Lost", str(folder / "lost.gguf")))
    ask(user, composer, chats)
    assert "Lost is no longer on this computer" in page.view.obstacle.text()
    assert (page.view.choose.isVisible(), composer.question.toPlainText()) == (True, "Go on")
    assert user.app.link.status.request is None
    pick(composer, "first")
    ask(user, composer, chats, "")
    assert (len(chats.chat.turns), page.view.obstacle.isVisible()) == (4, False)


def test_with_no_model_the_chat_offers_to_set_one_up(user, qtbot):
    assert not user.app.link.client.has_chats()
    user.app.show_page(page := user.app.chat)
    with qtbot.waitSignal(page.setup_wanted):
        user.click(page.view.set_up)


def test_a_failed_load_says_why_and_keeps_the_question(user, home, folder):
    page, chats, composer = come_back(user, home)
    os.truncate(folder / "first.gguf", 20 << 20)
    ask(user, composer, chats)
    assert user.app.link.supervisor.status.problem.what in page.view.problem.text()
    assert (composer.question.toPlainText(), len(chats.chat.turns)) == ("Go on", 2)


def test_stopping_the_model_while_it_loads_does_not_load_it_again(user, home, folder, endless_load):
    _, chats, composer = come_back(user, home)
    link = user.app.link
    link.status_changed.connect(lambda status: status.state is State.PREPARING and link.supervisor.unload())
    ask(user, composer, chats)
    assert (link.supervisor.catch_up().state, link.status.engines) == (State.STOPPED, 0)
    assert (composer.question.toPlainText(), chats.problem) == ("Go on", None)


def test_a_pause_is_ended_only_by_resume(user, home, folder):
    page, chats, composer = come_back(user, home)
    user.app.link.supervisor.pause()
    user.wait(lambda: "Paused" in page.view.obstacle.text())
    ask(user, composer, chats)
    assert user.app.link.supervisor.catch_up().holds
    user.click(page.view.resume)
    user.click(composer.send)
    user.wait(lambda: not chats.answering)
    assert chats.chat.turns[2].text == "Go on"


def test_the_wizards_model_becomes_the_chats_and_each_model_keeps_its_default(user, home, folder):
    page, chats, composer = come_back(user, home)
    chats.set_default(own := Options("Be brief"))
    user.open(folder / "second.gguf")
    user.start()
    assert chats.chat.model.file == os.path.realpath(folder / "second.gguf")
    user.app.show_page(page)
    chats.new_chat()
    user.wait(lambda: chats.chat.options == Options())
    pick(composer, "first")
    user.wait(lambda: chats.chat.options == own)
    assert user.app.link.client.model_chat_options.default(folder / "first.gguf") == own


def test_documents_are_dropped_priced_sent_and_saved(user, home, folder, tmp_path):
    page, chats, composer = come_back(user, home)
    user.window.dropped.connect((opened := []).append)
    data = files(write_pdf(tmp_path / "a.pdf", "The key is blue."), tmp_path / "missing.txt")
    rest = (Qt.DropAction.CopyAction, data, Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier)
    for event in (QDragEnterEvent(QPointF(), *rest), QDropEvent(QPointF(), *rest)):
        QApplication.sendEvent(page, event)
    user.wait(lambda: "(estimated). Reading takes" in composer.documents.cost.text())
    assert (opened, "missing.txt" in page.view.problem.text()) == ([], True)
    assert user.app.link.status.request is None
    assert chats.store.latest().draft_attachments[0].text == "The key is blue."
    (code := tmp_path / "b.py").write_text("print(1)")
    composer.question.insertFromMimeData(files(code))
    ask(user, composer, chats)  # before the file has been read
    user.wait(lambda: len(chats.chat.turns) == 4 and not chats.answering)
    saved = chats.store.latest()
    assert ([each.name for each in saved.turns[2].attachments], saved.draft_attachments) == (["a.pdf", "b.py"], ())


@pytest.mark.each_engine
def test_a_document_that_does_not_fit_is_sent_whole_with_a_longer_context(user, real_model, tmp_path):
    user.open(real_model)
    user.draft.pin(ctx_size=256)
    user.start()
    user.app.show_page(page := user.app.chat)
    chats, documents = page.chats, page.view.composer.documents
    chats.set_options(BRIEF)
    (path := tmp_path / "long.txt").write_text("Say hello. " * 100)
    documents.add([str(path)])
    user.wait(documents.too_long.what.text)
    assert "(counted)" in documents.too_long.what.text()
    user.click(page.view.composer.send)
    user.wait(lambda: chats.full)
    assert (chats.chat.turns, len(chats.chat.draft_attachments)) == ([], 1)
    chats.dismiss()
    user.click(documents.too_long.buttons[0])
    user.wait(lambda: not chats.answering)
    assert user.app.link.status.plan.context_per_request == 1024
    assert chats.chat.turns[1].tokens
