import json
import shutil
import subprocess
import sys

import pytest
from PySide6.QtCore import QEvent, QPoint, QPointF, Qt
from PySide6.QtGui import QAccessible, QHelpEvent, QWheelEvent
from PySide6.QtWidgets import QApplication

from elbowroom.app.chat.store import Chat, Turn
from elbowroom.widgets.chat import formulas
from elbowroom.widgets.common.theme import color
from elbowroom.widgets.models.compare.picking import _Passage
from elbowroom.widgets.window_state import WindowState, load_window_state, save_window_state
from tests.support.chatting import maths_chat
from tests.support.commands import ROOT
from tests.widgets.test_chat import chatter  # noqa: F401

CTRL = Qt.KeyboardModifier.ControlModifier


@pytest.fixture
def reader(chatter):  # noqa: F811
    chatter.user.window.activateWindow()
    chatter.user.wait(chatter.user.window.isActiveWindow)
    return chatter


def opened(reader, chat):
    reader.chats.store.save(chat, chat.turns)
    reader.chats.store.flush()
    reader.chats.open(chat.id)
    reader.user.wait(lambda: reader.chats.chat.id == chat.id and reader.view.transcript.views)
    settle(reader)


def settle(reader):
    reader.user.wait(lambda: not formulas.typesetter().worker.busy)


def prose_of(reader, text):
    opened(reader, Chat(title="Maths", turns=[Turn("user", "How?"), Turn("assistant", text)]))
    return reader.shown(1).prose[0]


def inked(prose, left, right):
    """The rows and colours of what differs from the background, between two places in the text."""
    image, cursor = prose.window().grab().toImage(), prose.textCursor()
    corner, sides = prose.mapTo(prose.window(), QPoint()), []
    for position in (left, right):
        cursor.setPosition(position)
        sides.append(corner.x() + prose.cursorRect(cursor).left())
    pixels = [(y, image.pixelColor(x, corner.y() + y)) for x in range(*sides) for y in range(prose.height())]
    ground = color("surface").lightness()
    return [(y, each.name()) for y, each in pixels if abs(each.lightness() - ground) > 100]


def test_a_streamed_answer_is_typeset_and_a_selection_copies_its_source(reader):
    text = "For $5, \U0001f600 $a_1 * b_2$ is \\(\\frac{1}{2}\\) and $\\unknown{x} \\\\ \\{y\\}$ too."
    reader.engine.script = lambda request: [{"content": letter} for letter in text]
    reader.ask("How?")
    settle(reader)
    prose = reader.shown(1).prose[0]
    assert prose.toPlainText() == "For $5, \U0001f600 \ufffc is \ufffc and $\\unknown{x} \\\\ \\{y\\}$ too."
    prose.selectAll()
    reader.user.qtbot.keyClick(prose, Qt.Key.Key_C, CTRL)
    assert QApplication.clipboard().text() == text


def test_a_screen_reader_gets_each_formulas_source_in_its_sentence(reader):
    prose = prose_of(reader, text := "Half is $\\frac{1}{2}$, and $a < b$.")
    QApplication.sendEvent(prose.viewport(), QHelpEvent(QEvent.Type.ToolTip, QPoint(), QPoint()))
    assert QAccessible.queryAccessibleInterface(prose).text(QAccessible.Text.Description) == text
    prose.set("<p>No maths</p>")
    assert prose.accessibleDescription() == ""


def test_a_formula_sits_on_the_baseline_in_the_colour_of_each_theme(reader):
    prose_of(reader, "L $\\mathrm{L}$ $\\blacksquare$ $\\frac{a}{b_j}$")
    for theme in ("dark", "light"):
        reader.user.window.set_theme(theme)
        QApplication.processEvents()
        prose = reader.shown(1).prose[0]
        assert max(inked(prose, 2, 3))[0] == max(inked(prose, 0, 1))[0]
        assert color("text").name() in {name for _, name in inked(prose, 4, 5)}


@pytest.mark.parametrize("text, terms", [("$${0}$$", 60), ("|a|b|c|\n|-|-|-|\n|${0}$|${0}$|${0}$|", 16)])
def test_formulas_wider_than_the_column_scroll(reader, text, terms):
    prose = prose_of(reader, text.format("+".join(f"x_{{{n}}}" for n in range(terms))))
    bar = prose.horizontalScrollBar()
    QApplication.processEvents()
    assert bar.isVisible() and bar.maximum() > 200
    assert prose.viewport().height() >= prose.document().size().height()
    reader.user.qtbot.keyClick(prose, Qt.Key.Key_Right)
    assert bar.value()


def test_a_compared_answer_makes_space_for_its_formulas(qtbot):
    passage = _Passage("Answer A")
    qtbot.addWidget(passage)
    passage.add_markdown("$$\\begin{matrix} 1 \\\\ 2 \\\\ 3 \\\\ 4 \\\\ 5 \\\\ 6 \\end{matrix}$$")
    passage.setStyleSheet("QWidget { font-size: 14px; }")
    passage.show()
    qtbot.waitUntil(lambda: passage.blocks[0].height() > 80, timeout=60_000)


def test_the_cache_is_bounded_and_what_is_in_sight_is_still_drawn(reader, monkeypatch):
    monkeypatch.setattr(formulas, "CACHE_BYTES", 3000)
    prose = prose_of(reader, " ".join(f"$y^{{{n}}}$" for n in range(20)))
    assert formulas.typesetter().cached_bytes <= 3000
    assert all(inked(prose, 2 * n, 2 * n + 1) for n in (0, 19))


def test_messages_do_not_jump_when_formulas_above_them_are_set(reader, monkeypatch):
    monkeypatch.setattr(formulas.Typesetter, "prepare", lambda *_: None)
    opened(reader, maths_chat(20))
    transcript = reader.view.transcript
    for _ in range(12):
        bar, last = transcript.verticalScrollBar(), transcript.views[min(transcript.views)]
        bottom = last.geometry().bottom()
        bar.setValue(bar.value() - 100)
        settle(reader)
        assert last.isHidden() or last.geometry().bottom() == bottom + 100


def test_the_library_is_not_imported_before_the_first_formula():
    code = "import sys, elbowroom.widgets.chat.page; sys.exit('ziamath' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_keys_and_the_wheel_change_the_text_size_and_keep_the_place(reader):
    opened(reader, maths_chat(12))
    transcript, press = reader.view.transcript, reader.user.qtbot.keyClick
    transcript.go_to(5)
    bar = transcript.verticalScrollBar()
    bar.setValue(bar.value() + 260)
    settle(reader)

    def sizes():
        answer = reader.shown(5)
        return [each.font().pixelSize() for each in (answer.prose[0], answer.code[0].text, reader.box)]

    def line_at_top():
        top, text = next((top, text) for top, text in transcript._texts(5) if top + text.height() > 0)
        return text.cursorForPosition(QPoint(0, max(-top, 0) + 8)).block().text()

    line, box_height = line_at_top(), reader.box.height()
    for key in (Qt.Key.Key_Plus, Qt.Key.Key_Equal, Qt.Key.Key_Plus, Qt.Key.Key_Plus, Qt.Key.Key_Minus):
        press(reader.box, key, CTRL)
    assert (sizes(), line_at_top(), reader.box.toPlainText()) == ([21, 18, 20], line, "")
    assert reader.box.height() > box_height
    assert reader.user.window.state("").text_percent == 150
    press(reader.box, Qt.Key.Key_0, CTRL)
    assert (sizes(), line_at_top()) == ([14, 12, 13], line)
    for _ in range(2):  # A touchpad turns by parts of a notch.
        turn = QPointF(), QPointF(), QPoint(), QPoint(0, -60), Qt.MouseButton.NoButton, CTRL
        QApplication.sendEvent(transcript.viewport(), QWheelEvent(*turn, Qt.ScrollPhase.NoScrollPhase, False))
    assert sizes() == [13, 11, 12]


def test_the_text_size_is_remembered_and_an_older_file_still_opens(reader, home):
    shutil.copy(ROOT / "tests/store/samples/window.json", home.root)
    state = load_window_state(home)
    assert state == WindowState(1280, 720, False, "CHAT", ("plan",), 1790000000.0, 125)
    reader.page.hide()
    reader.user.window.restore(state)
    reader.page.show()
    assert reader.box.font().pixelSize() == 16
    save_window_state(home, reader.user.window.state(""))
    saved = json.loads((file := home.root / "window.json").read_text())
    assert saved.pop("text_percent") == 125
    file.write_text(json.dumps(saved))
    assert (load_window_state(home).text_percent, load_window_state(home).open_folds) == (100, ("plan",))
