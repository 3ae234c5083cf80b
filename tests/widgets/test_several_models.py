"""What the window shows while other programs use several models."""

import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from PySide6.QtGui import QCloseEvent
from PySide6.QtWidgets import QApplication

from elbowroom.app.profiles.local_model import HEADINGS
from elbowroom.app.serving.ollama.port import ollama_port, ollama_url
from elbowroom.app.session.status import State
from tests.support.served_app import chat


@pytest.fixture
def models(library, embedding_model):
    library("beta")
    shutil.copy(embedding_model, library("alpha").with_name("vectors.gguf"))


def post(user, route, body):
    """Ask as another program would, while the window goes on."""
    user.wait(lambda: user.app.link.status.address and user.app.link.status.by_name)
    address = user.app.link.status.address
    options = {"json": body, "headers": address.headers, "trust_env": False, "timeout": 120}
    with ThreadPoolExecutor(1) as pool:
        user.wait((reply := pool.submit(httpx2.post, address.url + route, **options)).done)
    return reply.result().status_code


def embed(user):
    assert post(user, "/v1/embeddings", {"model": "vectors", "input": "zebras"}) == 200


def ask(user, model):
    return post(user, "/v1/chat/completions", chat("zebras", 8, model=model))


def cells(table):
    return [[table.item(row, at).text() for at in range(table.columnCount())] for row in range(table.rowCount())]


def test_the_serve_page_shows_models_and_requests_and_unloads_one(models, user):
    user.app.show_page(page := user.app.serve)
    assert ask(user, "alpha") == 200
    embed(user)
    embed(user)
    assert ask(user, "<b>absent") == 404
    user.wait(lambda: page.requests.table.rowCount() == 3 and len(page.loaded.rows) == 2)
    refused, embedded, written = rows = cells(page.requests.table)
    assert (refused[2], embedded[3], written[2:4]) == ("<b>absent", "Answered 2 times", ["alpha", "Wrote 8 tokens"])
    assert ("No model on this computer" in page.requests.failure.text(), "zebras" in str(rows)) == (True, False)
    assert [(each.role.text(), "RAM" in each.memory.text()) for each in page.loaded.rows] == [
        ("Chat", True),
        ("Embedding", True),
    ]
    user.wait(lambda: "Embedding model:" in page.recipes.text.toPlainText())
    assert [page.recipes.model.itemText(at) for at in range(page.recipes.model.count())] == ["alpha", "beta"]
    assert (user.window.sidebar.more.text(), user.app.tray.free.text()) == ("and 1 other model", "Stop all models")
    user.click(page.loaded.rows[0].unload)
    user.wait(lambda: [each.role.text() for each in page.loaded.rows] == ["Embedding"])
    user.app.show_page(user.app.settings)
    assert not page.requests.timer.isActive()


def test_an_embedding_model_alone_counts_as_running(models, user):
    user.app.show_page(user.monitor)
    embed(user)
    sidebar, tray = user.window.sidebar, user.app.tray
    user.wait(lambda: sidebar.state.text() == "Running" and user.monitor.loaded.rows)
    assert (sidebar.pause.isVisible(), tray.free.isVisible(), user.monitor.decode.isVisible()) == (True, True, False)
    user.app.show_page(page := user.app.models)
    fit = HEADINGS.index("Fit")
    user.wait(lambda: sum("Loaded · " in str(page.table.model().index(row, fit).data()) for row in range(3)) == 1)
    QApplication.sendEvent(user.window.windowHandle(), QCloseEvent())  # This counts as the user's own closing.
    user.wait(lambda: user.app.question)
    user.click(user.app.question.buttons["Cancel"])
    tray.free.trigger()
    user.wait(lambda: sidebar.state.text() == "No model running" and not user.app.link.status.loaded)


def test_the_monitor_follows_the_current_model(models, user):
    user.app.show_page(monitor := user.monitor)
    for name, has_others in (("alpha", False), ("beta", True), ("alpha", True)):
        assert ask(user, name) == 200
        user.wait(lambda name=name: user.app.link.status.model_name == name and monitor.timeline.latest)
        assert (len(monitor.timeline.requests), monitor.loaded.isVisible()) == (1, has_others)
    assert [each.state for each in user.app.link.status.runners] == [State.READY] * 2
    assert monitor.power.text() == "Stop all models"


def test_the_switch_opens_ollamas_port_or_says_who_has_it(models, user):
    user.app.show_page(page := user.app.serve)
    user.wait(lambda: user.app.link.status.address)
    with socket.create_server(("127.0.0.1", ollama_port())):
        page.ollama.click()
        user.wait(lambda: "is in use by" in page.note.text())
    page.ollama.click()
    user.wait(lambda: not page.note.isVisible() and not page.worker.busy)
    page.ollama.click()
    user.wait(lambda: user.app.link.status.serving.ollama and not page.worker.busy)
    assert httpx2.get(f"{ollama_url()}/api/tags", trust_env=False).is_success
    page.recipes.client.setCurrentText("Programs for Ollama")
    page.recipes.refresh()
    assert ollama_url() in page.recipes.text.toPlainText()
