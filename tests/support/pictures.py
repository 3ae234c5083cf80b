"""Makes the manual's pictures from the real window: python -m tests.support.pictures [FOLDER]

The first three show predictions for the reference desktop, with hollow models on its disk. The last two show a real
model on this processor, so run it on a computer that has no GPU, and check each picture against its caption.
"""

import os
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from PIL import Image
from PySide6.QtWidgets import QApplication, QLabel

from elbowroom.app.chat.store import Options
from elbowroom.app.client import Client
from elbowroom.app.models.library.places import Surroundings
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.store.home import Home
from elbowroom.widgets.window import Window
from elbowroom.widgets.workspace import Workspace
from tests.support import real
from tests.support.commands import ROOT
from tests.support.driving import run_events, start_model, wait_until
from tests.support.hollow import write_hollow
from tests.support.homes import decline_measuring
from tests.support.machines import reference_desktop

SIZE = (1100, 620)
TOO_LARGE = ("mistral-small-24b", "Q8_0", "Mistral Small 24B")
OTHERS = [
    ("qwen3.5-2b", "Q4_K_M", "Qwen3.5 2B"),
    ("qwen3.5-4b", "Q4_K_M", "Qwen3.5 4B"),
    ("llama-3.1-8b", "Q4_K_M", "Llama 3.1 8B"),
    ("gpt-oss-20b", "MXFP4", "gpt-oss 20B"),
]
QUESTIONS = [
    "What is the capital of France?",
    "Write a one-line Python function that squares a number.",
    "Find the area of a circle of radius $r = 3$.",
]


@contextmanager
def fresh_window(root, machine=None):
    """Opens the window of a new user, who has none of this computer's models or settings."""
    (home := root / "home").mkdir(parents=True)
    decline_measuring(home)
    with patch.object(Surroundings, "here", lambda: Surroundings("linux", root / "user", {}, root / "root")):
        client = Client(Home(home))
        if machine:
            client.next_situation = lambda goal, job: Situation(machine, goal)
        app = Workspace(Window("light"), client)
        app.window.resize(*SIZE)
        app.window.show()
        yield app
        app.window.close()


def save(app, path, scratch):
    app.window.pages.setFocus()
    run_events(1)
    for label in app.window.findChildren(QLabel):
        if str(scratch) in label.text():  # The scratch folder stands for the user's own.
            label.setText(label.text().replace(str(scratch / "user"), "~"))
    run_events(0.1)
    app.window.grab().save(str(path))
    with Image.open(path) as picture:
        small = picture.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, 3, dither=Image.Dither.NONE)
    small.save(path, optimize=True)


# A hollow file takes no disk, so it is shown at the size of the real one.
@patch("elbowroom.app.models.library.disk_use.space_taken", lambda path, facts: facts.st_size)
def predicted(root, folder):
    def store(shape, quant, name):
        return write_hollow(shape, quant, root / "user/.lmstudio/models/local" / name / f"{name}-{quant}.gguf")

    store(*TOO_LARGE)
    desktop = reference_desktop()
    with fresh_window(root, replace(desktop, gpus=(replace(desktop.gpus[0], device="Vulkan0", uuid="GPU-1"),))) as app:
        draft = app.wizard_state
        wait_until(lambda: app.wizard.choose.verdict.overview and not draft.engine_worker.busy)
        save(app, folder / "choose.png", root)
        others = [store(*each) for each in OTHERS]
        app.open_model(str(others[0]))
        wait_until(lambda: draft.plan and not draft.model_worker.busy and not draft.planning)
        save(app, folder / "plan.png", root)
        app.show_page(app.models)
        wait_until(lambda: app.models.library.filled > len(OTHERS))
        save(app, folder / "models.png", root)


def measured(root, folder):
    with fresh_window(root) as app:
        start_model(app, real.model())
        app.show_page(app.chat)
        chats = app.chat.chats
        for question in QUESTIONS:
            chats.new_chat()
            chats.set_options(Options(answer_limit=200, sampling={"temperature": 0}))
            chats.set_draft(question, ())
            chats.send()
            wait_until(lambda: len(chats.chat.turns) == 2 and not chats.answering)
        chats.set_options(Options())
        save(app, folder / "chat.png", root)
        app.show_page(monitor := app.monitor)
        monitor.test.click()
        wait_until(lambda: not monitor.tester.busy)
        save(app, folder / "monitor.png", root)


if __name__ == "__main__":
    os.environ |= {"QT_QPA_PLATFORM": "offscreen", "ELBOWROOM_ENGINE": str(real.engine().server)}
    os.environ["OMP_WAIT_POLICY"] = "passive"  # Spinning threads would crawl beside any other work.
    application = QApplication([])
    application.setStyle("Fusion")
    target = Path(sys.argv[1]) if sys.argv[1:] else ROOT / "docs" / "pictures"
    with tempfile.TemporaryDirectory() as scratch:
        predicted(Path(scratch) / "predicted", target)
        measured(Path(scratch) / "measured", target)
