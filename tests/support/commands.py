"""Runs `elbowroom` as a user would: in a process of its own."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
REFERENCE_DESKTOP = Path(__file__).parent / "reference-desktop.json"
PROGRAM = ("-m", "elbowroom.app.cli")


def _options(arguments, env):
    return {
        "args": [sys.executable, *PROGRAM, *map(str, arguments)],
        "env": env or os.environ,
        "encoding": "utf-8",
    }


def elbowroom(*arguments, env=None, **options):
    return subprocess.run(**_options(arguments, env), capture_output=True, timeout=600, check=False, **options)


def elbowroom_json(*arguments, env=None):
    done = elbowroom(*arguments, "--json", env=env)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@contextmanager
def started(*arguments, env=None):
    with subprocess.Popen(**_options(arguments, env), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def read_json(stream):
    """One indented object, from a command that goes on running."""
    lines = []
    for line in stream:
        lines.append(line)
        if line == "}\n":
            break
    return json.loads("".join(lines))


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def engines_of(pid):
    """Each llama-server that a process has started for a model."""
    for child in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.Error):
            if "--api-key-file" in child.cmdline():
                yield child


def engine_of(pid):
    return next(engines_of(pid), None)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
