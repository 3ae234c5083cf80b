import pytest
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QWheelEvent
from PySide6.QtWidgets import (
    QAbstractButton,
    QAbstractItemView,
    QAbstractSpinBox,
    QApplication,
    QComboBox,
    QLineEdit,
    QPlainTextEdit,
    QProgressBar,
    QSlider,
    QWidget,
)

from elbowroom.app.session.status import State
from elbowroom.widgets.sidebar import PageId
from tests.support.machines import catalog_repositories

CONTROLS = (
    QAbstractButton,
    QAbstractItemView,
    QAbstractSpinBox,
    QComboBox,
    QLineEdit,
    QPlainTextEdit,
    QProgressBar,
    QSlider,
)


def own_controls(widget):
    """Without the parts that Qt builds a control from, such as a spin box's text field."""
    for child in widget.children():
        if isinstance(child, CONTROLS):
            yield child
        elif isinstance(child, QWidget):
            yield from own_controls(child)


def name_of(control):
    return control.accessibleName() or (control.text() if isinstance(control, QAbstractButton) else "")


def test_every_control_on_every_page_has_a_name(user, hollow):
    window = user.window
    user.open(hollow("tiny"))
    user.wizard.go_to(user.wizard.choose)
    user.wait(lambda: user.wizard.choose.verdict.overview)
    for place in PageId:
        window.sidebar.choose(place)
    user.app.chat.view.composer.options.click()
    controls = [each for each in own_controls(window) if not each.isHidden()]
    assert len(controls) > 100
    assert [(each, each.parent()) for each in controls if not name_of(each).strip()] == []
    user.app.chat.view.composer.dialog.reject()


def test_enter_alone_leads_from_the_first_step_to_the_message_box(user, hub, hollow):
    wizard = user.wizard
    user.window.activateWindow()
    for repository in catalog_repositories():
        hub.publish(repository, {"m-Q4_K_M.gguf": hollow("tiny")})
    for focused in (wizard.choose.verdict.go, wizard.next):
        user.wait(focused.hasFocus)
        user.qtbot.keyClick(focused, Qt.Key.Key_Return)
    user.wait(lambda: user.app.link.status.state is State.READY)
    assert user.app.chat.view.composer.question.hasFocus()


def test_tab_scrolls_to_each_control_of_a_small_monitor(user, hollow):
    user.window.resize(900, 600)
    user.open(hollow("tiny"))
    user.start()
    user.window.activateWindow()
    user.wait(lambda: user.monitor.verdict.isVisible() and QApplication.focusWidget())
    for _ in range(12):
        user.qtbot.keyClick(QApplication.focusWidget(), Qt.Key.Key_Tab)
        assert not QApplication.focusWidget().visibleRegion().isEmpty()


def test_no_button_takes_the_focus_by_chance_when_the_page_changes(user):
    user.window.activateWindow()
    user.wait(user.wizard.choose.verdict.go.hasFocus)
    user.app.show_page(user.app.serve)
    assert not isinstance(QApplication.focusWidget(), QAbstractButton)


def test_the_shortcut_of_the_page_that_shows_leaves_the_cursor_in_its_box(user):
    for _ in range(2):
        user.window.sidebar.pages.button(0).click()
        assert user.window.focusWidget() is user.app.chat.view.composer.question


@pytest.mark.parametrize("name", ["cache_type_k", "reserve"])
def test_scrolling_past_a_setting_leaves_it_alone(user, name):
    advanced, goal = user.wizard.plan.advanced, user.draft.goal
    control = advanced.reserve if name == "reserve" else advanced.pins[name]
    for turn in (120, -120, -120, 120):
        keys = (Qt.MouseButton.NoButton, Qt.KeyboardModifier.NoModifier, Qt.ScrollPhase.NoScrollPhase, False)
        QApplication.sendEvent(control, QWheelEvent(QPointF(), QPointF(), QPoint(), QPoint(0, turn), *keys))
        assert user.draft.goal == goal


def test_leaving_a_page_by_mouse_puts_no_focus_ring_on_another_pages_button(user, hollow):
    sidebar = user.window.sidebar
    user.app.link.client.settings.keep_model_folder(str(hollow("tiny").parent), True)
    user.window.activateWindow()
    for place in PageId:
        user.click(sidebar.pages.button(list(PageId).index(place)))
        if place is PageId.MODELS:
            user.wait(lambda: user.app.models.table.chosen)
        assert not sidebar.isAncestorOf(user.window.focusWidget())


def test_escape_leaves_the_plan(user, hollow):
    user.open(hollow("tiny"))
    user.qtbot.keyClick(user.wizard.next, Qt.Key.Key_Escape)
    assert user.wizard.step is user.wizard.choose
