"""From a first start to a typed message, and a model's settings afterwards."""

import re
import threading
from dataclasses import replace

import pytest
from PySide6.QtWidgets import QAbstractButton, QComboBox, QLabel, QLineEdit, QPlainTextEdit, QTextEdit, QWidget

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.units import GIB
from elbowroom.app.models.catalog import catalog
from elbowroom.app.models.model import Download, HubFile
from elbowroom.app.planning.inputs.goal import Purpose
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.search.catalog_filter import twin_model
from elbowroom.app.session.loading.planner import Planner
from elbowroom.app.session.status import State
from elbowroom.widgets.common.share_bar import Legend
from elbowroom.widgets.setup import state as wizard_state
from tests.support.hollow import write_hollow
from tests.support.machines import card, machine, reference_desktop

MOST_CLICKS, MOST_WORDS = 3, 250
NOT_STAGED = 2 * 4 + 5  # words: the note on measuring on two screens, and the download's rate and time left
SLOW, GOOD = ("Mistral Small 24B", "mistral-small-24b", "Q8_0"), ("Llama 3.2 1B", "llama-3.2-1b", "Q4_K_M")
GAMING_CARD = card(12288, 10900, 504, "CUDA", "NVIDIA GeForce RTX 4070")
LARGE_CARD = card(24576, 23000, 1008, "CUDA", "NVIDIA GeForce RTX 4090")


def text_of(widget):
    if isinstance(widget, QLabel | QAbstractButton):
        return widget.text()
    if isinstance(widget, QLineEdit):
        return widget.text() or widget.placeholderText()
    if isinstance(widget, QTextEdit | QPlainTextEdit):
        return widget.toPlainText() or widget.placeholderText()
    if isinstance(widget, QComboBox):
        return widget.currentText() or widget.placeholderText()
    return widget.accessibleName() if isinstance(widget, Legend) else ""


def visible_words(window):
    """A figure and its unit are two words. What would need scrolling counts too."""
    texts = (text_of(each) for each in window.findChildren(QWidget) if each.isVisible())
    return [word for text in texts for word in text.split() if re.search(r"\w", word)]


@pytest.fixture
def held_download(monkeypatch):
    """Every start stays in its download until `may_end` is set, and then raises `failure` if there is one."""
    obtain, may_end = Planner.obtain, threading.Event()
    may_end.failure = None

    def held(planner, model, variant, vision, job):
        while not may_end.is_set():
            job.report(
                "Downloading the model" if variant.needs_download else "Getting ready",
                GIB // 2,
                2 * GIB * variant.needs_download,
            )
            job.sleep(0.02)
        if may_end.failure:
            raise may_end.failure
        return obtain(planner, model, variant, vision, job)

    monkeypatch.setattr(Planner, "obtain", held)
    return may_end


@pytest.fixture
def newcomer(user_of, home, tmp_path, monkeypatch):
    """newcomer(machine, *models) has those models on disk, and a Hub that has the catalog's at their real sizes."""
    open_model = wizard_state.open_model
    listed = {model.reference: model for each in catalog() for model in (each.model, twin_model(each.model)) if model}

    def open_listed(reference, *rest):
        if not (model := listed.get(reference)):
            return open_model(reference, *rest)
        files = (Download((HubFile(reference, "0" * 40, "m.gguf", each.size, "0" * 64),)) for each in model.variants)
        variants = (replace(each, origin=origin) for each, origin in zip(model.variants, files, strict=True))
        return replace(model, variants=tuple(variants))

    def make(described, *models):
        gpus = tuple(replace(gpu, device=f"Vulkan{index}", uuid="GPU-1") for index, gpu in enumerate(described.gpus))
        described = replace(described, gpus=gpus)
        monkeypatch.setattr(
            "elbowroom.app.client.Client.next_situation", lambda _, goal, job: Situation(described, goal)
        )
        for name, shape, quant in models:
            write_hollow(shape, quant, tmp_path / "user" / ".lmstudio" / "models" / f"{name}-{quant}.gguf")
        user = user_of(described)
        user.wait(lambda: user.wizard.choose.verdict.overview and not user.draft.engine_worker.busy)
        return user

    monkeypatch.setattr(wizard_state, "open_model", open_listed)
    return make


@pytest.mark.parametrize(
    ("described", "models"),
    [
        (reference_desktop(), [SLOW]),
        (reference_desktop(), []),
        (reference_desktop(), [SLOW, GOOD]),
        (machine(GAMING_CARD, ram=32768), [SLOW]),
        (machine(LARGE_CARD, LARGE_CARD), []),
        (machine(ram=8192, available=5000, cores=4, bandwidth=20), [SLOW]),
    ],
    ids=["slow model", "no model", "good model", "12 GB", "two cards", "no card"],
)
def test_a_message_is_typed_within_three_clicks_and_250_words(newcomer, held_download, described, models):
    user = newcomer(described, *models)
    view, seen = user.app.chat.view, []
    for button in (user.wizard.choose.verdict.go, user.wizard.next):
        seen.append(visible_words(user.window))
        user.click(button)
        user.wait(lambda: view.isVisible() or (user.wizard.next.isVisible() and user.wizard.next.isEnabled()))
        if view.isVisible():
            break
    clicks = len(seen)
    user.wait(lambda: view.start.progress.isVisible() and user.app.link.status.progress and user.app.chat.chats.listed)
    seen.append(visible_words(user.window))
    assert user.window.focusWidget() is view.composer.question
    assert clicks == (1 if GOOD in models else 2) <= MOST_CLICKS
    assert sum(map(len, seen)) + NOT_STAGED <= MOST_WORDS, "\n".join(" ".join(words) for words in seen)
    user.draft.client.close()


def test_the_verdict_and_the_marked_pick_agree_and_follow_the_goal(newcomer):
    user = newcomer(reference_desktop(), SLOW)
    step = user.wizard.choose
    assert (
        step.verdict.headline.text() == "Your Mistral Small 24B is too slow to chat here: about half a word a second."
    )
    (marked,) = (each for each in step.cards if each.isChecked())
    assert step.verdict.detail.text().startswith(f"No setting makes it fast. {marked.name.text()} ")
    assert step.verdict.go.text() == f"Switch, {marked.size_note.text()} download"
    user.click(step.goal.choices[Purpose.CODING])
    user.wait(lambda: "too slow for coding" in step.verdict.headline.text())


def test_what_hides_the_card_is_said_without_a_click(newcomer):
    trouble = newcomer(replace(machine(), notes=("The driver does not answer.",))).wizard.choose.memory.trouble
    assert (trouble.isVisible(), trouble.text()) == (True, "The driver does not answer.")


def test_a_message_that_is_sent_during_the_download_waits_for_its_answer(user, real_model, held_download, library):
    library("another")
    user.open(real_model)
    user.click(user.wizard.next)
    view, chats = user.app.chat.view, user.app.chat.chats
    user.wait(lambda: view.start.cancel.isVisible() and chats.listed)
    chats.set_options(replace(chats.chat.options, answer_limit=8))
    user.enter(view.composer.question, "Hello")
    user.wait(lambda: chats.answering)
    assert view.progress.isHidden()
    held_download.set()
    user.wait(lambda: not chats.answering)
    answer = chats.chat.turns[-1]
    assert (answer.model, bool(answer.text), view.start.isHidden()) == (user.draft.model.name, True, True)


def test_a_cancelled_download_leaves_the_chat_with_a_model_that_exists(newcomer, held_download):
    user = newcomer(reference_desktop(), SLOW)
    user.click(user.wizard.choose.verdict.go)
    user.click(user.wizard.next)
    view, chats = user.app.chat.view, user.app.chat.chats
    user.wait(lambda: chats.listed and view.composer.picker.currentText() == user.draft.model.name)
    user.click(view.start.cancel)
    user.wait(lambda: view.composer.picker.currentText() == SLOW[0])
    assert (view.start.title.text(), chats.missing) == (f"{user.draft.model.name} was not started", None)


def test_a_failed_download_is_said_once_and_keeps_the_message(user, hollow, held_download):
    user.open(hollow("tiny"))
    user.click(user.wizard.next)
    view, chats = user.app.chat.view, user.app.chat.chats
    user.wait(view.start.cancel.isVisible)
    user.enter(view.composer.question, "Hello")
    user.wait(lambda: chats.answering)
    held_download.failure = Problem("The disk is full.", "Make room.")
    held_download.set()
    user.wait(lambda: view.start.problem.isVisible() and not chats.answering and view.problem.isHidden())
    assert (view.composer.question.toPlainText(), view.obstacle.isHidden()) == ("Hello", True)
    user.click(view.start.other)
    assert user.wizard.choose.isVisible()


def test_the_engines_download_shows_on_the_first_screen_and_then_in_the_chat(user, hollow, held_download):
    user.open(hollow("tiny"))

    def download(job):
        while not held_download.is_set():
            job.report("Downloading llama.cpp", GIB // 8, GIB // 4)
            job.sleep(0.02)
        return user.draft.client.engines.current

    user.draft.engine_worker.run(download)
    user.click(user.wizard.back)
    user.wait(lambda: "llama.cpp…" in visible_words(user.window))
    user.wizard.go_to(user.wizard.plan)
    user.click(user.wizard.next)
    user.wait(lambda: "Downloading llama.cpp… 128 MiB of 256 MiB" in " ".join(visible_words(user.app.chat)))
    held_download.set()
    user.wait(lambda: user.app.link.status.state is State.READY)


def test_tab_goes_through_the_first_screen_from_top_to_bottom(newcomer):
    user = newcomer(reference_desktop(), SLOW)
    step = user.wizard.choose
    user.window.activateWindow()
    user.wait(step.verdict.go.hasFocus)
    rest = (step.also, step.engine_update.button, step.more_fold.toggle, step.machine_fold.toggle)
    for control in (each for each in (*step.cards, *rest) if each.isVisible()):
        user.window.focusNextPrevChild(True)
        assert control.hasFocus()


def test_a_running_models_settings_open_directly_and_return_to_the_page(user, hollow):
    user.open(hollow("tiny"))
    user.start()
    link = user.app.link
    for leave, engines in ((user.wizard.back, 1), (user.wizard.next, 2)):
        user.app.change_settings()
        assert user.wizard.plan.isVisible()
        user.wait_for_plan()
        user.type_into(user.wizard.plan.sliders.tokens, "768")
        assert (user.wizard.back.text(), user.wizard.next.text()) == ("Cancel", "Apply")
        user.click(leave)
        assert user.monitor.isVisible()
        assert link.supervisor.wait(State.READY).engines == engines
    assert link.supervisor.status.plan.settings.context.size == 768


def test_a_saved_models_settings_are_kept_without_starting_it(user, library):
    user.open(alpha := library("alpha"))
    user.start()
    (link := user.app.link).supervisor.unload()
    user.wait(lambda: link.status.state is State.STOPPED)
    (before,) = link.client.planner.last_loads.load().values()
    user.app.show_page(user.app.models)
    user.app.open_settings(str(alpha), before.goal)
    user.wait_for_plan()
    user.type_into(user.wizard.plan.sliders.tokens, "768")
    user.click(user.wizard.next)
    (after,) = link.client.planner.last_loads.load().values()
    assert (after.flags, after.time, after.context) == (["-c 768"], before.time, 768)
    assert (user.app.models.isVisible(), link.supervisor.catch_up().state) == (True, State.STOPPED)
