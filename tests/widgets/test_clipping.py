import shutil

import pytest
from PySide6.QtWidgets import QAbstractButton, QAbstractScrollArea, QApplication, QLabel, QScrollArea, QWidget

from elbowroom.widgets.common.controls import Choice
from elbowroom.widgets.common.text import Line
from elbowroom.widgets.sidebar import PageId
from tests.support.systems import IS_WINDOWS, allowed_name

# On Windows, the whole path must stay under 260 characters.
LONG_NAME = allowed_name("A_fine_tune_of_a_merge_<b>of_several_&_more_") * (3 if IS_WINDOWS else 4)


def is_clipped(widget):
    if isinstance(widget, QScrollArea):
        return widget.widget().width() > widget.viewport().width()
    if isinstance(widget, QLabel) and widget.wordWrap():
        return widget.heightForWidth(widget.width()) > widget.height()
    if isinstance(widget, (QLabel, QAbstractButton)) and not isinstance(widget, (Line, Choice)):
        return widget.sizeHint().width() > widget.width()
    return False


def clipped(window):
    """Each level of layout takes a turn, and a reading that arrives meanwhile starts them all again."""
    for _ in range(10):
        for _ in range(5):
            QApplication.processEvents()
        if not (found := [each for each in window.findChildren(QWidget) if each.isVisible() and is_clipped(each)]):
            break
    return [each if isinstance(each, QAbstractScrollArea) else each.text() for each in found]


@pytest.mark.parametrize("size", [(1280, 720), (900, 600)])
def test_no_text_is_clipped_with_a_very_long_name(user, hollow, tmp_path, size):
    window, wizard = user.window, user.wizard
    (tmp_path / "mine").mkdir()
    model = shutil.copy(hollow("tiny"), tmp_path / "mine" / f"{LONG_NAME}-Q4_K_M.gguf")
    user.draft.client.settings.keep_model_folder(str(model.parent), True)
    window.resize(*size)
    user.open(model)
    for fold in (wizard.plan.sizes, wizard.plan.advanced, wizard.choose.more_fold, wizard.choose.machine_fold):
        fold.toggle.setChecked(True)
    seen = {"Plan": clipped(window)}
    wizard.go_to(wizard.choose)
    user.wait(lambda: wizard.choose.verdict.overview)
    seen["Choose"] = clipped(window)
    for name in ("local", "catalog"):
        wizard.choose.more.tabs.show_page(listed := getattr(wizard.choose.more, name))
        user.wait(lambda listed=listed: listed.rows)
        seen[name] = clipped(window)
    wizard.go_to(wizard.plan)
    user.start()
    for place in PageId:
        window.sidebar.choose(place)
        user.wait(lambda: not user.app.models.library.scan_worker.busy)
        seen[place] = clipped(window)
    assert {where: found for where, found in seen.items() if found} == {}
    assert (window.width(), window.height()) == size
