"""Drives the real window from a script, inside Qt's own event loop."""

from PySide6.QtCore import QEventLoop, QTimer

from elbowroom.app.session.status import State


def run_events(seconds):
    loop = QEventLoop()
    QTimer.singleShot(round(1000 * max(seconds, 0)), loop.quit)
    loop.exec()


def wait_until(condition, step=0.05):
    while not condition():
        run_events(step)


def open_plan(app, model):
    draft = app.wizard_state
    wait_until(lambda: draft.situation and not draft.engine_worker.busy and not draft.machine_worker.busy)
    app.open_model(str(model))
    wait_until(lambda: draft.plan and not draft.model_worker.busy and not draft.planning)


def start_model(app, model, **pins):
    open_plan(app, model)
    app.wizard_state.pin(**pins)
    wait_until(lambda: not app.wizard_state.planning and app.wizard.next.isEnabled())
    app.wizard.next.click()
    wait_until(lambda: app.link.status.state in (State.READY, State.FAILED))
    assert app.link.status.state is State.READY, app.link.status.problem
    app.show_page(app.monitor)
