"""Which tests the README's command takes, tried on a project of four tests."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.support.commands import ROOT

SAMPLE = """
import pytest

@pytest.fixture
def engine(): pass

@pytest.fixture
def window(engine): pass

def test_quick(): pass

def test_slow(window): pass

@pytest.mark.main_job
def test_main(window): pass

@pytest.mark.each_engine
def test_flags(engine): pass
"""


@pytest.mark.parametrize(
    ("arguments", "taken"),
    [
        ([], "quick main"),
        (["-n", "1"], "quick main"),
        (["--all"], "quick slow main flags"),
        (["-n", "1", "tests"], "quick slow main flags"),
        (["-k", "slow"], "slow"),
        (["-m", "engine"], "slow main flags"),
    ],
)
def test_an_engine_is_started_only_for_the_main_job_unless_more_is_asked_for(tmp_path, arguments, taken):
    (support := tmp_path / "project" / "tests" / "support").mkdir(parents=True)
    shutil.copy(ROOT / "tests" / "support" / "selection.py", support)
    shutil.copy(ROOT / "pyproject.toml", tmp_path / "project")
    (support.parent / "__init__.py").touch()
    (support.parent / "test_sample.py").write_text(SAMPLE)
    command = [sys.executable, "-m", "pytest", "-rp", "--disable-plugin-autoload", "-p", "xdist.plugin", *arguments]
    command += ["-W", "ignore::pytest.PytestConfigWarning"]  # The other plugins' settings are unknown here.
    done = subprocess.run(command, cwd=tmp_path / "project", capture_output=True, text=True, check=False)
    assert re.findall(r"PASSED \S+::test_(\w+)", done.stdout) == taken.split(), done.stdout + done.stderr
