"""How long 500 models take to list and to plan, and how long the window stands still meanwhile.

python -m tests.benchmarks.scan_time
"""

import os
import statistics
import tempfile
import time
import timeit
from itertools import cycle, islice, pairwise, product
from pathlib import Path
from unittest.mock import patch

from elbowroom.app.client import Client
from elbowroom.app.common.jobs import Job
from elbowroom.app.models.library.places import Surroundings
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.store.home import Home
from tests.benchmarks.report import print_table
from tests.support import hollow
from tests.support.machines import reference_desktop

FILES = 500


def reference_client(home):
    client = Client(home)
    client.engines.find, client.planner.machine = lambda job: None, reference_desktop
    return client


def write_models(folder, kinds, files=FILES):
    """Without vocabularies, which would take gigabytes and are not cached."""
    shapes = sorted(path.stem for path in hollow.SHAPES.glob("*.json") if not path.stem.endswith("-mtp"))
    for number, (quant, shape) in enumerate(islice(cycle(list(product(hollow.QUANTS, shapes))[:kinds]), files)):
        model = hollow.load_shape(shape)
        model["keys"]["context_length"] += number if kinds == files else 0
        keys = {key: value for key, value in hollow.metadata(model, quant).items() if "tokenizer" not in key}
        hollow.write_gguf(folder / str(number) / f"{shape}-{quant}.gguf", keys, list(hollow.tensors(model, quant)))


def in_window(client):
    """Seconds until the rows show, and the longest gap between redraws while scrolling as they are planned."""
    from PySide6.QtCore import QEventLoop, QTimer
    from PySide6.QtWidgets import QApplication

    from elbowroom.widgets.common.theme import apply_theme
    from elbowroom.widgets.desktop.memory import shorten_pauses
    from elbowroom.widgets.models.page import ModelsPage
    from elbowroom.widgets.supervisor_link import SupervisorLink

    application = QApplication.instance() or QApplication([])
    shorten_pauses()
    page, loop, ticks = ModelsPage(client, SupervisorLink(client, application), print), QEventLoop(), []

    def tick():
        if page.table.rowCount():
            ticks.append(time.monotonic())
            page.table.verticalScrollBar().setValue(len(ticks) * 20 % 10_000)
        if not page.library.scan_worker.busy:
            loop.quit()

    timer, start = QTimer(interval=16, timeout=tick), time.monotonic()
    apply_theme(page, "light")
    page.resize(1100, 720)
    page.show()
    timer.start()
    loop.exec()
    timer.stop()
    page.close()
    gaps = [after - before for before, after in pairwise(ticks)] or [0]
    return ticks[0] - start, statistics.median(gaps), max(gaps)


def measure(kinds):
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        write_models(root / ".lmstudio/models", kinds)
        with patch.object(Surroundings, "here", lambda: Surroundings("linux", root, {}, root)):
            client, situation = reference_client(Home(root / "home")), Situation(reference_desktop())
            client.library.survey(Job()).fill(situation, Job())
            listing = statistics.median(timeit.repeat(lambda: client.library.survey(Job()), number=1, repeat=5))
            survey = client.library.survey(Job())
            assert sum(each.can_chat for each in survey.local_models) == FILES
            planning = timeit.timeit(lambda: survey.fill(situation, Job()), number=1)
            return kinds, *(f"{seconds:.2f}" for seconds in (listing, planning, *in_window(client)))


def main():
    os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
    headings = ("Different shapes", "List", "Plan all", "Rows in the window", "Usual frame", "Longest frame")
    print_table(headings, [measure(kinds) for kinds in (32, FILES)])


if __name__ == "__main__":
    main()
