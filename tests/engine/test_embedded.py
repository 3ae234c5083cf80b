"""`--engine embedded`, which is the llama-server in llama-cpp-python's wheel."""

import os
import sys
from pathlib import Path

import pytest

from elbowroom.app.client import Client
from elbowroom.app.common.bundle import outside_environment
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.engine import discovery
from elbowroom.app.engine.child import run_to_end
from elbowroom.app.engine.quantize import quantize
from elbowroom.app.models.local import read_variant
from tests.support.commands import elbowroom, elbowroom_json
from tests.support.hollow import write_hollow
from tests.support.serving import built_in
from tests.support.systems import limiting, needs_memory_limit


@pytest.mark.parametrize(("has_wheel", "said"), [(False, "not installed"), (True, "built without llama-server")])
def test_a_missing_server_gets_the_command_that_builds_one(monkeypatch, tmp_path, has_wheel, said):
    monkeypatch.setattr(discovery, "_wheel_folder", lambda: tmp_path if has_wheel else None)
    with pytest.raises(Problem, match=rf"{said}.*pip install .*packaging/embedded_wheel\.py"):
        discovery.chosen_engine("embedded", Job())


@pytest.mark.engine
def test_it_is_a_whole_llama_server_and_the_library_is_not_loaded_here():
    engine = built_in()
    assert engine.server.stem == "llama-server"
    assert engine.traits.cpu_features
    assert engine.traits.dry_run
    assert "llama_cpp" not in sys.modules


@pytest.mark.engine
def test_a_stored_choice_of_it_is_in_use(home):
    built_in()
    (client := Client(home)).settings.save(engine="embedded")
    assert [each.known.choice for each in client.engines.listed(Job()) if each.in_use] == ["embedded"]


@pytest.mark.engine
def test_it_quantizes(tmp_path):
    quantize(built_in(), write_hollow("tiny", "F16", tmp_path / "a.gguf"), target := tmp_path / "b.gguf", "Q8_0", Job())
    assert read_variant(target).quant == "Q8_0"


def test_the_app_answers_through_it_with_several_slots(real_model):
    built_in()
    result = elbowroom_json("run", real_model, "--engine", "embedded", "-t", 1, "-np", 2, "--prompt", "Hi", "-n", 3)
    assert result["measured"]["answer_tokens"] == 3


@needs_memory_limit
def test_memory_that_runs_out_is_recognized(real_model):
    built_in()
    limit = limiting("RLIMIT_AS", 4 << 30)
    done = elbowroom("run", real_model, "--engine", "embedded", "-c", 262144, "--prompt", "Hi", preexec_fn=limit)
    assert "System memory ran out with a setting that you fixed (-c 262144)" in done.stderr


def test_a_bundle_keeps_its_libraries_from_children(tmp_path, monkeypatch):
    python, libraries = Path(sys.executable), tmp_path / "_internal"
    monkeypatch.setattr(sys, "_MEIPASS", str(libraries), raising=False)
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{libraries}:/own")
    monkeypatch.setenv("LD_LIBRARY_PATH_ORIG", "/own")
    monkeypatch.setenv("DYLD_LIBRARY_PATH", str(libraries))
    monkeypatch.setenv("PATH", f"{libraries / 'Qt'}{os.pathsep}{os.environ['PATH']}")
    seen = run_to_end(python, ["-c", "import os; print(*map('='.join, os.environ.items()), sep='\\n')"], Job()).output
    assert "LD_LIBRARY_PATH=/own" in seen.splitlines()
    assert str(libraries) not in seen
    monkeypatch.delenv("LD_LIBRARY_PATH_ORIG")
    assert "LD_LIBRARY_PATH" not in outside_environment()
