from pathlib import Path

import pytest
from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QDropEvent
from PySide6.QtWidgets import QApplication

from elbowroom.app.common.units import size_text
from tests.diagnosis.logs.samples import FAST, READY, SLOW, UNKNOWN_MODEL
from tests.support.machines import reference_desktop


@pytest.fixture
def owner(user_of):
    return user_of(reference_desktop())


def drop(window, path):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(str(path))])
    window.dropEvent(
        QDropEvent(QPointF(), Qt.DropAction.CopyAction, data, Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier)
    )


def test_a_dropped_log_is_explained_and_offers_a_switch(owner, tmp_path, monkeypatch):
    page, opened = owner.app.diagnose, []
    monkeypatch.setattr(owner.wizard, "open_model", lambda reference, goal, quant: opened.append((reference, quant)))
    (log := tmp_path / "slow.log").write_text(SLOW)
    drop(owner.window, log)
    owner.wait(lambda: page.diagnosis)
    assert page.isVisible() and list(page.findings.cards) == ["decode_ram_bandwidth", "context_below_trained"]
    page.here.setChecked(True)
    owner.wait(lambda: "smaller_model" in page.findings.cards)
    card = page.findings.cards["smaller_model"]
    assert page.verdict.feel.text().startswith("Too slow to chat")
    owner.click(page.verdict.fix)
    plan = card.finding.remedy
    assert opened == [(plan.model.reference, plan.variant.quant)] and owner.wizard.isVisible()
    assert page.verdict.fix.text() == f"Switch, {size_text(plan.download_size)} download"
    (model := tmp_path / "broken.gguf").write_text("a pointer, not the model")
    drop(owner.window, model)
    assert Path(opened[-1][0]) == model


def test_a_long_paste_is_read_whole_and_copied_without_secrets(owner):
    page = owner.app.diagnose
    owner.app.show_page(page)
    QApplication.clipboard().setText(f"/home/ann/run: {UNKNOWN_MODEL}" + "cleaning up\n" * 50_000)
    owner.qtbot.keyClick(page.box, Qt.Key.Key_V, Qt.KeyboardModifier.ControlModifier)
    owner.click(page.copy)
    report = QApplication.clipboard().text()
    assert "unsupported_model" in report and "~/run" in report and "novel" not in page.box.toPlainText()
    QApplication.clipboard().setText(SLOW)
    owner.qtbot.keyClick(page.box, Qt.Key.Key_V, Qt.KeyboardModifier.ControlModifier)
    assert page.box.log == SLOW
    owner.click(page.clear)
    owner.wait(lambda: page.diagnosis is None)
    assert not page.findings.cards and not page.copy.isEnabled()


def test_a_file_that_cannot_be_read_leaves_the_log_in_place(owner, tmp_path):
    page = owner.app.diagnose
    page.box.set_log(SLOW)
    owner.wait(lambda: page.diagnosis)
    page.open_file(tmp_path / "gone.log")
    owner.wait(lambda: "does not exist" in page.message.text())
    assert page.box.log == SLOW and page.findings.cards


@pytest.mark.parametrize(("log", "tone"), [(READY, "warning"), (FAST, "good")])
def test_the_card_is_green_only_on_evidence(owner, log, tone):
    page = owner.app.diagnose
    page.box.set_log(log)
    owner.wait(lambda: page.diagnosis)
    assert page.verdict.property("tone") == tone


def test_in_a_small_window_the_button_does_not_squeeze_the_advice(owner):
    page = owner.app.diagnose
    owner.window.resize(900, 600)
    owner.app.show_page(page)
    page.here.setChecked(True)
    page.box.set_log(SLOW)
    owner.wait(page.verdict.fix.isVisible)
    for _ in range(5):
        QApplication.processEvents()
    assert page.verdict.advice.width() > page.verdict.fix.width()
