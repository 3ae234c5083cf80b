"""Pipes, code pages, Ctrl-Break and a console that closes."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from elbowroom.app.chat.documents import read_document
from elbowroom.app.common.errors import Cancelled
from elbowroom.app.common.jobs import Job, in_background
from elbowroom.app.serving.connection import ServerConnection
from tests.support.commands import eventually
from tests.support.pdfs import write_pdf

COMMAND = [sys.executable, "-m", "elbowroom.app.cli"]
ANSI = {"PYTHONIOENCODING": "cp1252"}


def test_pipes_carry_utf_8_in_every_direction():
    code = (
        "import sys; from elbowroom.app.cli.terminal import prepare_streams; prepare_streams();"
        "text = sys.stdin.readline().strip(); print(text, len(text)); print(text, file=sys.stderr)"
    )
    given = "Привет\n".encode("utf-8-sig")
    done = subprocess.run(
        [sys.executable, "-c", code], input=given, capture_output=True, env=os.environ | ANSI, check=True
    )
    assert (done.stdout.decode().strip(), done.stderr.decode().strip()) == ("Привет 6", "Привет")


def test_a_command_names_a_russian_file_through_a_pipe(tmp_path):
    arguments = [*COMMAND, "explain", str(tmp_path / "журнал.log")]
    assert (
        "журнал".encode() in subprocess.run(arguments, capture_output=True, env=os.environ | ANSI, check=False).stderr
    )


def test_a_reader_that_has_left_ends_a_command_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    log = b"ggml_vulkan: vk::Device::allocateMemory: ErrorOutOfDeviceMemory"
    done = subprocess.run([*COMMAND, "explain", "-"], input=log, stdout=writing, stderr=subprocess.PIPE, check=False)
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, b"")


# The event is raised inside the process, since a real one would reach every program on the tests' own console.
ENDED_BY = """
import signal, sys, threading
from elbowroom.app.common import signals
from elbowroom.app.cli.main import main
def end():
    sys.stdin.buffer.raw.read(1)
    {event}
threading.Thread(target=end, daemon=True).start()
sys.exit(main(sys.argv[1:]))
"""
BREAK = "SIGBREAK" if hasattr(signal, "SIGBREAK") else "SIGTERM"
EVENTS = {
    "break": f"signal.raise_signal(signal.{BREAK})",
    "close": "signals._on_console_event(2); __import__('os')._exit(99)",  # as Windows does once the handler returns
}


@pytest.mark.parametrize("event", EVENTS)
def test_a_server_tidies_up_at_the_consoles_event(with_engine, hollow, home, event):
    arguments = [sys.executable, "-c", ENDED_BY.format(event=EVENTS[event]), "serve", "--port", "0"]
    with subprocess.Popen(
        arguments, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as app:
        try:
            eventually(lambda: list((home.root / "servers").glob("*.json")))
            subprocess.run([*COMMAND, "load", str(hollow("tiny"))], capture_output=True, check=True)
            assert list((home.root / "slots").iterdir())
            app.stdin.close()
            assert app.wait(60) == 0
        finally:
            app.kill()
    assert not [*(home.root / "slots").iterdir(), *(home.root / "servers").glob("*.json")]


def test_a_model_that_is_loaded_by_its_path_is_not_taken_for_displaced(monkeypatch):
    path = str(Path("new.gguf").absolute())
    loading = {"model": path, "routes_by_name": True, "state": "loading", "progress": None, "problem": None}
    replies = iter([loading | {"runner": 0}, ready := loading | {"model": "new", "state": "ready"}])
    monkeypatch.setattr(ServerConnection, "_ask", lambda *_, **__: next(replies))
    assert ServerConnection(None).load(path, None, Job()) == ready


def test_cancelling_a_pdf_does_not_wait_for_another_holder_of_its_pipe(tmp_path, monkeypatch):
    """On Windows, the console that is made for the reader can inherit the pipe and outlive it."""
    reading, writing = os.pipe()
    start = subprocess.Popen

    def popen(command, **options):
        reader = start(command, **options | {"stdout": writing})
        reader.stdout = os.fdopen(reading, "rb")
        return reader

    monkeypatch.setattr(subprocess, "Popen", popen)
    (job := Job()).cancel()
    try:
        outcome = in_background(lambda: read_document(write_pdf(tmp_path / "a.pdf", "One"), job), "test")
        assert isinstance(outcome.exception(30), Cancelled)
    finally:
        os.close(writing)
