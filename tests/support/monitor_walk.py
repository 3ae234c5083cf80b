"""Takes the monitor through a model's life on a simulated card, and prints what the page showed at each stage.

It runs as a program, since the simulated driver must be there when a process starts. At a line that begins with "?",
it waits until its parent has changed the desktop and answered. Its arguments are a model and, optionally, a folder
for pictures.
"""

import json
import sys

import psutil
from PySide6.QtWidgets import QApplication, QLabel

from elbowroom.app.client import Client
from elbowroom.app.planning.inputs.goal import Goal, Pins
from elbowroom.app.planning.request import LoadRequest
from elbowroom.app.session.room.policy import RoomRules
from elbowroom.app.session.status import State
from elbowroom.widgets.common.share_bar import Legend
from elbowroom.widgets.window import Window
from elbowroom.widgets.workspace import Workspace
from tests.support.driving import run_events, wait_until


def walk(model, pictures=None):
    app = Workspace(Window("light"), Client())
    link, page, supervisor = app.link, app.monitor, app.link.supervisor
    app.window.resize(1366, 700)  # A title bar and a taskbar take the rest of 768.
    app.window.show()
    app.show_page(page)

    def show(stage, condition):
        wait_until(condition)
        page.card.timer.timeout.emit()
        wait_until(lambda: not page.card.worker.busy)
        run_events(0.1)
        words = [each.text() for each in page.findChildren(QLabel) if each.isVisible()]
        words += [each.accessibleName() for each in page.findChildren(Legend) if each.isVisible()]
        held = [{each.label: each.size / 2**20 for each in device.breakdown.segments} for device in page.card.devices]
        parts = (page.verdict, page.card, page.prefill, page.decode)
        fits = all(each.visibleRegion().boundingRect() == each.rect() for each in parts)
        print(json.dumps({"stage": stage, "text": "\n".join(words), "held": held, "fits": fits}), flush=True)
        if pictures:
            app.window.grab().save(f"{pictures}/{stage}.png")

    def ask_parent(what):
        print(f"?{what}", flush=True)
        input()

    def test(stage):
        page.test.click()
        show(stage, lambda: not page.tester.busy and page.decode.figure.source.text().startswith("measured a"))

    show("no model", lambda: not app.wizard_state.engine_worker.busy)
    supervisor.share_by(RoomRules(automatic=True))
    supervisor.load(LoadRequest(model, Goal(pins=Pins(ctx_size=256))))
    wait_until(lambda: link.status.state is State.READY)
    test("running")
    supervisor.pause()
    show("paused", lambda: link.status.state is State.PAUSED)
    supervisor.resume()
    wait_until(lambda: not link.status.holds)
    test("resumed")
    supervisor.sleep()
    show("asleep", lambda: link.status.state is State.ASLEEP)
    test("woken")
    psutil.Process(supervisor.engines.pids[0]).kill()
    show("crashed", lambda: link.status.state in (State.FAILED, State.ASLEEP))
    test("restarted")
    ask_parent("fill the card")
    show("made room", lambda: link.status.made_room and link.status.state in (State.ASLEEP, State.READY))
    test("beside")
    page.power.click()
    show("stopped", lambda: link.status.state is State.STOPPED)
    app.window.close()


if __name__ == "__main__":
    application = QApplication([])
    application.setStyle("Fusion")
    walk(*sys.argv[1:])
