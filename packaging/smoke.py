#!/usr/bin/env python3
"""Uses a built Elbowroom as a new user would: with no Python on PATH, no settings and no other llama.cpp."""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION, ANSWER = "What is the capital of France?", "Paris"
_LOG = "llama_model_load: error loading model: unknown model architecture: 'novel'\n"
_CHECK = "_check"  # first on the command line, it makes either program check itself
_PATIENCE = 300  # seconds: the first start downloads and converts the model
_NEXT = (1215, 693)  # the wizard's main button, on a screen that the window fills
_ZOOM = 2  # Tesseract misreads small text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the bundle's elbowroom")
    parser.add_argument("--model", default=MODEL, help="a GGUF file or owner/repo (default: %(default)s)")
    parser.add_argument("--desktop-entry", type=Path, metavar="FILE", help="on Linux, also start from the menu")
    parser.add_argument("--screenshot", type=Path, default=Path("smoke.png"), metavar="FILE", help="its last state")
    options = parser.parse_args()
    program = options.program.resolve()
    model = str(Path(options.model).resolve()) if Path(options.model).exists() else options.model
    with new_user() as environment:
        try_parts(program, environment)
        try_commands(program, model, environment)
        offline = environment | {"HF_HUB_OFFLINE": "1"}
        try_serving(program, model, offline)
        try_chatting(program.with_stem("elbowroom-gui"), model, offline)
    if options.desktop_entry:
        with new_user() as environment, virtual_screen() as display:
            try_window(options.desktop_entry, environment, Screen(display, options.screenshot))


@contextmanager
def new_user() -> Iterator[dict[str, str]]:
    ours = ("ELBOWROOM_", "PYTHON", "LD_", "QT_", "VIRTUAL_ENV", "CONDA", "VULKAN_", "WAYLAND_", "DBUS_", "WINEPATH")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        own = Path(home, "Søren Łęcki")
        yield kept | {"PATH": str(Path(os.environ.get("SYSTEMROOT", home), "System32")), "ELBOWROOM_HOME": str(own)}
        if installed := list(own.glob("engines/*/engine.json")):
            sys.exit(f"The included llama.cpp did not do: {installed[0].parent.name} was installed.")


def output_of(command: list[str], environment: dict[str, str]) -> str:
    """Run one of the bundle's programs, and end the test if it fails."""
    # A pipe would not end with the program if something that it started lives on, as Wine's desktop does.
    capture = partial(tempfile.TemporaryFile, "w+", encoding="utf-8", errors="replace")
    with capture() as output, capture() as errors:
        run = partial(subprocess.run, input=_LOG.encode(), stdout=output, stderr=errors, timeout=_PATIENCE)
        try:
            failure = f"ended with status {status}" if (status := run(command, env=environment).returncode) else ""
        except (OSError, subprocess.TimeoutExpired) as error:
            failure = f"did not run to its end ({error})"
        output.seek(0)
        errors.seek(0)
        if failure:
            sys.exit(f"{command} {failure}:\n{output.read()}{errors.read()}")
        return output.read()


def expect(words: str, command: list[str], environment: dict[str, str]) -> None:
    if words not in (output := output_of(command, environment)):
        sys.exit(f"{command} did not say {words!r}:\n{output}")


def try_parts(program: Path, environment: dict[str, str]) -> None:
    print(output_of([str(program), _CHECK], environment), end="", flush=True)


def try_commands(program: Path, model: str, environment: dict[str, str]) -> None:
    question = ("--prompt", QUESTION, "-n", "32")
    for *arguments, expected in (
        ("hardware", "RAM"),
        ("recommend", "tok"),
        ("plan", model, "tok"),
        ("run", model, *question, "--", "--temp", "0", ANSWER),
        ("models", "Quant"),
        ("explain", "-", "novel"),
    ):
        expect(expected, [str(program), *arguments], environment)
        print(f"ok: elbowroom {arguments[0]}", flush=True)


def try_serving(program: Path, model: str, environment: dict[str, str]) -> None:
    """Only the real llama-server can confirm a plan, take tools and speak Anthropic's protocol."""
    question = {"messages": [{"role": "user", "content": QUESTION}], "max_tokens": 32, "temperature": 0}
    tool = {"name": "weather", "description": "Today's weather", "parameters": {"type": "object", "properties": {}}}
    command = [str(program), "run", model, "--engine", "embedded", "--port", "0", "--json"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, encoding="utf-8") as server:
        assert server.stdout
        (deadline := threading.Timer(_PATIENCE, server.kill)).start()
        try:
            if not (lines := list(takewhile(lambda line: line != "}\n", server.stdout))):
                sys.exit(f"{command} ended before it served.")
            served = json.loads("".join(lines) + "}")
            post = partial(_post, served["url"], served["api_key"])
            with_tools = post("/v1/chat/completions", question | {"tools": [{"type": "function", "function": tool}]})
            message = post("/v1/messages", question)
        finally:
            deadline.cancel()
            server.terminate()
    if not served["plan"]["memory"]["confirmed"]:
        sys.exit(f"llama.cpp did not confirm the plan: {served['plan']}")
    if not with_tools["choices"] or ANSWER not in message["content"][0]["text"]:
        sys.exit(f"Unexpected answers:\n{with_tools}\n{message}")
    print("ok: a confirmed plan serves tools and /v1/messages", flush=True)


def _post(url: str, key: str, route: str, body: object) -> Any:
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    request = urllib.request.Request(url + route, json.dumps(body).encode(), headers)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=_PATIENCE) as response:
        return json.load(response)


def try_chatting(program: Path, model: str, environment: dict[str, str]) -> None:
    """The window presses its own buttons, since no tool can do that from outside on every system."""
    if sys.platform == "linux" and not environment.get("DISPLAY"):
        environment = environment | {"QT_QPA_PLATFORM": "offscreen"}
    expect(ANSWER, [str(program), _CHECK, model, QUESTION], environment)
    print("ok: elbowroom-gui loads the model and answers", flush=True)


@contextmanager
def virtual_screen() -> Iterator[str]:
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1280x720x24", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        try:
            yield f":{server.stdout.readline().strip()}"
        finally:
            server.terminate()


class Screen:
    """This sees with Tesseract and acts with xdotool, as a user does with eyes and mouse."""

    def __init__(self, display: str, screenshot: Path) -> None:
        self.display, self._screenshot = display, screenshot

    def find(self, words: str) -> tuple[int, int]:
        wanted, deadline = words.split(), time.monotonic() + _PATIENCE
        while time.monotonic() < deadline:
            rows = self._read()
            for index, row in enumerate(rows):
                if [each[11].strip(".,:?") for each in rows[index : index + len(wanted)]] == wanted:
                    return int(row[6]) // _ZOOM + 5, int(row[7]) // _ZOOM + 5
            time.sleep(1)
        sys.exit(f"The window never showed {words!r}. See {self._screenshot}.")

    def click(self, point: tuple[int, int]) -> None:
        self._run("xdotool", "mousemove", *map(str, point), "click", "1")

    def enter(self, text: str) -> None:
        self._run("xdotool", "type", text)
        self._run("xdotool", "key", "Return")

    def _read(self) -> list[list[str]]:
        self._run("import", "-window", "root", str(self._screenshot))
        gray = ("-colorspace", "gray", "-depth", "8")  # a blank screen would be one bit deep, which Tesseract refuses
        picture = self._run("convert", str(self._screenshot), *gray, "-resize", f"{_ZOOM}00%", "pgm:-")
        table = self._run("tesseract", "-", "-", "--psm", "11", "tsv", given=picture).decode()
        return [row for line in table.splitlines()[1:] if (row := line.split("\t"))[11].strip()]

    def _run(self, *command: str, given: bytes = b"") -> bytes:
        environment = os.environ | {"DISPLAY": self.display, "OMP_THREAD_LIMIT": "1"}
        return subprocess.run(command, input=given, env=environment, capture_output=True, check=True).stdout


def try_window(entry: Path, environment: dict[str, str], screen: Screen) -> None:
    command = [shutil.which("gio") or "gio", "launch", str(entry)]
    launcher = subprocess.Popen(command, env=environment | {"DISPLAY": screen.display}, start_new_session=True)
    try:
        screen.find("Speeds are predicted")
        for words in ("More models", "quick first try"):
            screen.click(screen.find(words))
        screen.find("Other quants")
        screen.click(_NEXT)
        screen.click(screen.find("Type a message"))
        screen.enter(QUESTION)
        screen.find(ANSWER)
        print("ok: the window answered", flush=True)
    finally:
        os.kill(-launcher.pid, signal.SIGTERM)  # gio has left by now, and the app is in its group


if __name__ == "__main__":
    main()
