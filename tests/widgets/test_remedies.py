"""No command of ours reaches the window: a button stands there, or the sentence names the place."""

import ast
import re
import shutil
from pathlib import Path

import pytest
from PySide6.QtWidgets import QApplication

import elbowroom.app
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.remedies import Remedy, for_window
from elbowroom.app.models.downloads.queue import QueuedDownload, Stage
from elbowroom.app.planning.request import LoadRequest
from elbowroom.app.session.status import State
from elbowroom.widgets.common.controls import Banner, button
from elbowroom.widgets.common.text import Label, explain

ROOT = Path(elbowroom.app.__file__).resolve().parents[1]
# Only a terminal or another program ever shows these files' sentences, or they are recipes to be copied into one.
FOR_TERMINALS = (
    "app/cli/",
    "app/common/remedies.py",
    "app/hardware/machine_file.py",
    "app/serving/connection.py",
    "app/serving/ollama/keyless.py",
    "app/serving/recipes.py",
    "widgets/main.py",
)
COMMAND = re.compile(r"\belbowroom (?:[a-z]+\b|--)")


def sentences():
    for file in sorted((*ROOT.glob("app/**/*.py"), *ROOT.glob("widgets/**/*.py"))):
        if not (name := file.relative_to(ROOT).as_posix()).startswith(FOR_TERMINALS):
            nodes = list(ast.walk(ast.parse(file.read_text(encoding="utf-8"))))
            skipped = {each.value for each in nodes if isinstance(each, ast.Expr)}  # docstrings
            skipped |= {part for each in nodes if isinstance(each, ast.JoinedStr) for part in each.values}
            for node in (each for each in nodes if each not in skipped):
                parts = node.values if isinstance(node, ast.JoinedStr) else [node] * isinstance(node, ast.Constant)
                yield name, "".join(str(part.value) if isinstance(part, ast.Constant) else "X" for part in parts)


def test_every_sentence_with_a_command_has_words_for_the_window():
    with_commands = [(name, for_window(text)) for name, text in sentences() if COMMAND.search(text)]
    assert len(with_commands) > 20
    assert [each for each in with_commands if COMMAND.search(each[1]) or "`" in each[1]] == []


def test_only_advice_on_other_programs_logs_and_on_requests_has_other_backticks():
    """Diagnose takes them out of the first, and the second goes to the program that asked."""
    marked = {name for name, text in sentences() if re.search(r"(^|\w )`[\w-][^`]*`[ .,]", for_window(text))}
    assert [name for name in marked if not name.startswith(("app/diagnosis/logs/", "app/serving/"))] == []


@pytest.mark.parametrize(
    ("advice", "shown", "offered"),
    [
        ("Get it in Settings, or with `elbowroom engines --install`.", "Get it in Settings.", Remedy.INSTALL_ENGINE),
        ("Press Resume or run `elbowroom resume`, and try again.", "Press Resume, and try again.", Remedy.RESUME),
        ("Then sign in, in Settings or with `elbowroom login`.", "Then sign in, in Settings.", Remedy.SIGN_IN),
        ("Run `git lfs pull` in its folder.", "Run “git lfs pull” in its folder.", "Copy command"),
    ],
)
def test_a_banner_has_a_button_for_the_command_unless_its_page_has_one(qtbot, advice, shown, offered):
    qtbot.addWidget(banner := Banner(own := button("Mend it")))
    banner.report(Problem("It failed.", advice))
    assert (banner.text(), banner.remedy.isVisible()) == (f"It failed.\n{shown}", False)
    own.hide()
    assert (banner.remedy.text(), banner.remedy.isVisible()) == (offered, True)
    if offered == "Copy command":
        banner.remedy.click()
        assert QApplication.clipboard().text() == "git lfs pull"


def test_labels_and_tooltips_name_the_place(qtbot):
    qtbot.addWidget(label := Label(advice := "`elbowroom forget` gives it another try."))
    explain(label, advice)
    assert (
        label.text() == label.accessibleDescription() == "“Forget what was learned” in Settings gives it another try."
    )


def test_a_download_that_has_no_room_offers_another_drive_and_goes_on_there(hub, user, hollow, tmp_path, monkeypatch):
    hub.publish("maker/tiny", {"tiny-Q4_K_M.gguf": hollow("tiny")})
    real, drive = shutil.disk_usage, tmp_path / "D"
    monkeypatch.setattr(shutil, "disk_usage", lambda at: real(at) if at == drive else real(at)._replace(free=1))
    monkeypatch.setattr("PySide6.QtWidgets.QFileDialog.getExistingDirectory", lambda *_: str(drive))
    user.app.show_page(page := user.app.models)
    user.app.downloads.queue.add(wanted := QueuedDownload("tiny", "maker/tiny", "Q4_K_M"))
    user.wait(lambda: wanted in user.app.downloads.rows)
    user.click((problem := user.app.downloads.rows[wanted].problem).remedy)
    assert "`" not in problem.text()
    user.wait(lambda: user.app.downloads.queue.transfers[0].stage is Stage.DONE and page.library.local_models)
    assert drive in page.library.local_models[0].found.path.parents
    user.wait(lambda: str(drive) in page.drive.folder.text())


def test_a_load_that_had_no_room_is_tried_again_on_the_new_drive(hub, user, hollow, tmp_path, monkeypatch):
    hub.publish("maker/tiny", {"tiny-Q4_K_M.gguf": hollow("tiny")})
    real, link = shutil.disk_usage, user.app.link
    monkeypatch.setattr(shutil, "disk_usage", lambda at: real(at)._replace(free=1) if at.name == "hub" else real(at))
    link.supervisor.load(LoadRequest("maker/tiny"))
    user.wait(lambda: link.status.state is State.FAILED)
    user.app.drive.choose(tmp_path / "D")
    user.wait(lambda: link.status.state is State.READY)
    assert tmp_path / "D" in link.status.plan.variant.path.parents


def test_signing_in_leads_to_its_field(hub, user):
    user.window.remedy_wanted.emit(Remedy.SIGN_IN)
    token = user.app.settings.account.token
    user.wait(lambda: not token.visibleRegion().isEmpty())
    assert user.window.focusWidget() is token
