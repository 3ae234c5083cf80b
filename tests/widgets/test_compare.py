from contextlib import closing

import pytest
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QAbstractButton, QApplication, QLabel, QTextEdit, QWidget

from elbowroom.app.chat.store import Chat, ChatStore, Turn
from elbowroom.app.client import Client
from elbowroom.app.comparing.comparison import ComparisonStore
from elbowroom.app.comparing.tally import tally_of
from elbowroom.app.session.status import State
from elbowroom.widgets.chat.formulas import typesetter
from tests.comparing.test_tally import stored
from tests.support.hollow import write_hollow
from tests.widgets.conftest import User
from tests.widgets.test_access import name_of, own_controls
from tests.widgets.test_clipping import LONG_NAME, clipped
from tests.widgets.test_models import open_page


def all_words(view):
    """Return all that can be seen or heard of a view."""
    shown = [each for each in view.findChildren(QWidget) if each.isVisible()]
    words = [text for each in shown for text in (each.toolTip(), each.accessibleName(), each.accessibleDescription())]
    words += [each.text() for each in shown if isinstance(each, (QLabel, QAbstractButton))]
    return " ".join([*words, *(each.toPlainText() for each in shown if isinstance(each, QTextEdit))])


def press(user, key):
    user.window.activateWindow()
    user.wait(user.window.isActiveWindow)
    user.qtbot.keyClick(user.window.focusWidget(), key)


def tabbed_to(user, start, count):
    start.setFocus()
    return [press(user, Qt.Key.Key_Tab) or user.window.focusWidget() for _ in range(count)]


def picking_among(user, home, *texts):
    stored(home, [[{"text": text}] * 2 for text in texts])
    user.click(open_page(user).open_comparison)
    return user.app.compare


def test_from_choosing_through_a_restart_to_using_the_winner(user, qtbot, home, hub, tmp_path):
    files = {
        each.name: each for each in (write_hollow("tiny", q, tmp_path / f"zed-{q}.gguf") for q in ("Q8_0", "Q4_0"))
    }
    hub.publish("some/zed-GGUF", files)
    (sheet := tmp_path / "p.csv").write_text("prompt,seed\nFrom a file,1\nBroken,x\n")
    with closing(ChatStore(home)) as chats:
        turns = [Turn("user", "From a chat"), Turn("assistant", "Yes"), Turn("user", "And then?")]
        chats.save(Chat(title="Old", turns=turns), turns)
    user.click(open_page(user).compare)
    page = user.app.compare
    setup, prompts = page.setup, page.setup.prompts
    for _ in range(2):
        setup.models.add("some/zed-GGUF")
    user.enter(prompts.box, "Typed")
    prompts.open_file(sheet)
    user.wait(lambda: "line 3 needs a plain number" in prompts.notes.text())
    user.click(prompts.from_chats)
    user.wait(lambda: prompts.dialog)
    prompts.dialog.list.selectAll()
    assert prompts.dialog.list.item(0).checkState() is Qt.CheckState.Checked
    user.click(prompts.dialog.add)
    setup.limit.insertItem(0, "4 tokens", 4)
    setup.limit.setCurrentIndex(0)
    setup.limit.activated.emit(0)
    user.wait(lambda: setup.proposal)
    rows = [control for each in setup.models.rows for control in (each.quant, each.remove)]
    assert tabbed_to(user, setup.models.add_button, 4) == rows
    assert setup.proposal.download == sum(each.stat().st_size for each in files.values())
    assert "to download. The disk has" in setup.cost.text()
    assert "Predicted time" in setup.time.text()
    user.app.link.supervisor.pause()
    user.click(setup.start)
    user.wait(lambda: user.app.link.status.request)
    page.progress.stop.setFocus()
    press(user, Qt.Key.Key_Return)
    assert user.window.focusWidget() is page.progress.resume
    user.app.link.supervisor.resume()
    user.app.link.supervisor.catch_up()
    user.window.close()

    with closing(Client(home)) as client:
        user = User(qtbot, client)
        models = open_page(user)
        user.wait(lambda: "unfinished: 0 of 6" in models.reminder.text())
        user.click(models.open_comparison)
        page = user.app.compare
        user.click(page.progress.resume)
        user.wait(page.picking.isVisible)
        assert page.picking.question.text() == "Typed"
        for key in (Qt.Key.Key_A, Qt.Key.Key_Left, Qt.Key.Key_2, Qt.Key.Key_C, Qt.Key.Key_T, Qt.Key.Key_N):
            press(user, key)
        assert page.tally.isVisible()
        assert [each.picked for each in page.picking.ballots] == ["B", "tie", "none"]
        winner = page.record.comparison.entrants[page.picking.ballots[0].entrants[1]]
        assert winner.label in page.tally.headline.text()
        user.click(page.tally.use_winner)
        user.wait(lambda: user.app.link.status.state is State.READY and user.monitor.isVisible())
        status = user.app.link.status
        assert (status.plan.variant.path.resolve(), status.request.is_trial) == (winner.path.resolve(), False)
        user.wait(lambda: not page.state.vote_worker.busy)
        assert tally_of(ComparisonStore(home).record(page.record.comparison.id)).winner.entrant == winner
        user.window.close()


@pytest.mark.parametrize("size", [(900, 600), (1366, 768)])
def test_nothing_gives_a_model_away_or_is_clipped_and_deleting_leaves_nothing(user, home, size):
    answers = [
        {"text": "<b>bold</b> <img src='x'>", "reasoning": "Pondering"},
        {"text": "word " * 900, "finish_reason": "length"},
        {"text": ""},
        {"text": f"```\n{'x' * 500}\n```"},
    ]
    rows = [answers, [*answers[:3], {"error": "was refused by secret.gguf"}]]
    name = stored(home, rows, label=f"secret {LONG_NAME}").comparison.id
    user.window.resize(*size)
    user.click(open_page(user).open_comparison)
    page, seen = user.app.compare, []
    for count in (4, 3):
        assert (len(page.picking.cards), clipped(user.window)) == (count, [])
        words = all_words(user.window.pages.currentWidget())
        assert "<b>bold</b> <img src='x'>" in words
        assert not any(each in words for each in ("secret", "tokens/s", "Pondering", "refused"))
        assert all(map(name_of, own_controls(page.picking)))
        page.picking.thinking.click()
        assert clipped(user.window) == []
        seen.append(all_words(page))
        page.picking.thinking.click()
        user.click(page.picking.tie)
    assert all("Pondering" in each for each in seen)
    assert "a tie between 4 models" in page.tally.headline.text()
    assert (clipped(user.window), (user.window.width(), user.window.height())) == ([], size)
    user.click(page.tally.delete)
    user.click(page.question.buttons["Delete"])
    user.wait(lambda: not (home.root / "comparisons" / name).exists())
    assert page.setup.isVisible()


def test_adding_a_file_again_takes_another_of_its_quants(user, library):
    paths = [library("zed", quant) for quant in ("Q8_0", "Q4_0")]
    user.click(open_page(user).compare)
    models = user.app.compare.setup.models
    for _ in range(3):
        models.menu.aboutToShow.emit()
        next(each for each in models.menu.actions() if each.text() == "zed Q8_0").trigger()
        user.wait(lambda: not any(each.worker.busy for each in models.rows))
    assert [each.variant.path for each in models.plans] == paths
    assert "no other quant" in models.rows[2].about.text()


def test_the_delete_key_removes_a_prompt_only_in_the_list(user):
    user.click(open_page(user).compare)
    prompts = user.app.compare.setup.prompts
    user.enter(prompts.box, "Typed")
    prompts.list.selectAll()
    for focused, left in ((prompts.from_chats, 1), (prompts.list, 0)):
        focused.setFocus()
        press(user, Qt.Key.Key_Delete)
        assert len(prompts.prompts) == left


def test_a_double_click_picks_for_one_prompt(user, home):
    picking = picking_among(user, home, *"abcd").picking
    for control in (lambda: picking.cards[0].pick, lambda: picking.tie):
        user.wait(control().isVisible)
        place = control().mapTo(user.window, control().rect().center())
        QTest.mouseClick(user.window.windowHandle(), Qt.MouseButton.LeftButton, pos=place)
        user.wait(control().isVisible)
        user.qtbot.mouseDClick(control(), Qt.MouseButton.LeftButton)  # This sends only the second press.
        user.qtbot.mouseRelease(control(), Qt.MouseButton.LeftButton)
    assert [each.picked for each in picking.ballots] == ["A", "tie", None, None]


def test_the_last_pick_is_kept_when_the_window_closes_at_once(user, home):
    page = picking_among(user, home, "a")
    page.picking.tie.click()
    user.window.close()
    assert tally_of(ComparisonStore(home).record(page.record.comparison.id)).ties == 1


def test_a_new_theme_leaves_the_focus_where_it_is(user, home):
    picking_among(user, home, "a")
    user.app.show_page(user.app.diagnose)
    user.window.set_theme("dark")
    QApplication.processEvents()
    assert user.window.focusWidget() is user.app.diagnose.box


def test_a_formula_that_was_set_before_has_its_size_again(user, home):
    tall = "$$\\begin{matrix} 1 \\\\ 2 \\\\ 3 \\\\ 4 \\\\ 5 \\\\ 7 \\end{matrix}$$"
    picking = picking_among(user, home, tall, tall).picking
    for _ in range(2):
        user.wait(lambda: picking.cards[0].isVisible() and not typesetter().worker.busy)
        assert picking.cards[0].passage.blocks[0].height() > 80
        picking.tie.click()


def test_tab_goes_down_the_tally(user, home):
    page = picking_among(user, home, "a")
    page.picking.tie.click()
    tally = page.tally
    user.wait(tally.use_buttons[0].isVisible)
    assert tabbed_to(user, tally.use_winner, 3) == [*tally.use_buttons, tally.review]
    page.open()
    user.wait((opener := page.setup.open_buttons[next(iter(page.state.records))]).isVisible)
    assert tabbed_to(user, page.setup.limit, 2)[1] is opener


def test_the_list_of_comparisons_counts_a_pick_at_once(user, home):
    stored(home, [[{"text": "Yes"}, {"text": "No"}]])
    user.click(open_page(user).open_comparison)
    page = user.app.compare
    user.wait(lambda: not page.state.list_worker.busy)
    user.click(page.picking.tie)
    user.click(page.overview)
    assert "1 of 1 prompt picked" in all_words(page.setup)


def test_no_deletion_is_lost_while_another_is_under_way(user, home):
    names = [stored(home, [[{"text": "Yes"}, {"text": "No"}]], label).comparison.id for label in "ABC"]
    state = open_page(user).comparisons
    user.wait(lambda: len(state.records) == 3)
    for name in names:
        state.delete(name)
    user.wait(lambda: not state.delete_worker.busy)
    assert [name for name in names if (home.root / "comparisons" / name).exists()] == []
