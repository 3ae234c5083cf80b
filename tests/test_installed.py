"""The app works once installed, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.commands import ROOT

OPEN_WINDOW = """
import sys
from elbowroom.widgets import window as frame, workspace
from PySide6.QtWidgets import QApplication
from elbowroom.app.client import Client
from elbowroom.app.store.home import Home
assert frame.__file__.startswith(sys.argv[1])
application = QApplication([])
window = frame.Window("light")
workspace.Workspace(window, Client(Home.default()))
assert not window.windowIcon().pixmap(32).isNull() and not window.sidebar.pages.button(0).icon().pixmap(18).isNull()
window.close()
"""


def run(*command, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, encoding="utf-8", errors="replace", check=False, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_wheel_built_from_a_git_url_does_the_main_job(tmp_path, with_engine, real_model):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "tests", "build", "dist", "*.egg-info", "__pycache__")
    )
    git = ["git", "-C", source, "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Everything"]):
        run(*git, *step)
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, f"git+{source.as_uri()}")
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, next(tmp_path.glob("elbowroom-*.whl")))
    assert {path.name.partition("-")[0] for path in site.iterdir()} == {"bin", "elbowroom"}
    for name in ("app", "widgets", "resources"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('a module of the user was imported')")
    away = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (tmp_path, site)))}}

    answer = run(
        shutil.which("elbowroom", path=site / "bin"), "run", real_model, "--prompt", "Hello", "-n", 4, "--json", **away
    )

    assert json.loads(answer)["measured"]["decode_tps"] > 0
    assert shutil.which("elbowroom-gui", path=site / "bin")
    run(sys.executable, "-c", OPEN_WINDOW, site, **away)
    packed = {path.relative_to(site / "elbowroom") for path in (site / "elbowroom" / "resources").rglob("*")}
    assert {path.relative_to(source) for path in (source / "resources").rglob("*")} <= packed
