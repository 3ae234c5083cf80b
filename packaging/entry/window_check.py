"""Makes the bundle's window start a model and ask it a question, and prints the answer. The smoke test starts it."""

import os
import sys
import traceback
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NoReturn


def chat(model: str, question: str) -> int:
    """Nothing may escape from here, since PyInstaller would show it in a dialog and wait for a click."""
    try:
        from PySide6.QtCore import QCoreApplication, QTimer, qInstallMessageHandler

        from elbowroom.widgets.desktop import start
        from elbowroom.widgets.main import main

        steps, run_window = _steps(model, question), start.run_window

        def advance() -> None:
            try:
                next(steps)
                QTimer.singleShot(100, advance)
            except StopIteration:
                QCoreApplication.quit()
            except Exception:
                _fail(traceback.format_exc())

        def run_and_drive(*arguments: Any, **options: Any) -> int:
            QTimer.singleShot(0, advance)  # a timer needs the application, which `main` makes
            return run_window(*arguments, **options)

        # Qt shows a dialog of its own if it cannot load the system's plugin.
        qInstallMessageHandler(lambda kind, _, text: _fail(text) if "platform plugin" in text else None)
        start.run_window = run_and_drive
        del sys.argv[1:]
        return main()
    except Exception:
        _fail(traceback.format_exc())


def _steps(model: str, question: str) -> Iterator[None]:
    """Do what a user does, and yield whenever the window needs time."""
    from PySide6.QtCore import QEvent, Qt
    from PySide6.QtGui import QKeyEvent
    from PySide6.QtWidgets import QApplication

    from elbowroom.app.session.status import State
    from elbowroom.widgets.chat.blocks import Prose
    from elbowroom.widgets.common.theme import icon
    from elbowroom.widgets.window import Window
    from elbowroom.widgets.workspace import Workspace

    window = next(each for each in QApplication.topLevelWidgets() if isinstance(each, Window))
    while not (app := window.findChild(Workspace)):
        yield
    assert window.isVisible()
    assert not icon("icon").pixmap(32).isNull(), "Qt cannot draw SVG."
    for page in (app.models, app.serve, app.diagnose, app.settings):
        app.show_page(page)
        yield

    draft = app.wizard_state
    draft.model_worker.failed.connect(lambda problem: _fail(problem.what))
    while not draft.situation or draft.engine_worker.busy:
        yield
    app.open_model(model)
    while app.wizard.step is not app.wizard.plan or draft.planning or not app.wizard.next.isEnabled():
        yield
    app.wizard.next.click()
    while app.link.status.state is not State.READY:
        assert app.link.status.state is not State.FAILED, app.link.status.problem
        yield

    app.show_page(app.chat)
    chats, box = app.chat.chats, app.chat.view.composer.question
    yield
    chats.set_options(replace(chats.chat.options, answer_limit=32, sampling={"temperature": 0}))
    box.insertPlainText(question)
    while not chats.can_ask:
        yield
    QApplication.sendEvent(box, QKeyEvent(QEvent.Type.KeyPress, Qt.Key.Key_Return, Qt.KeyboardModifier.NoModifier))
    while chats.answering or not (shown := [each.toPlainText() for each in app.chat.findChildren(Prose)]):
        assert not chats.problem, chats.problem
        yield
    print(ascii(shown), flush=True)
    window.close()


def _fail(reason: str) -> NoReturn:
    print(reason, file=sys.stderr, flush=True)
    os._exit(1)
