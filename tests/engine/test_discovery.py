import os
from pathlib import Path

import pytest

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.engine.build import REQUIRED_FLAGS, Engine, listed_traits, parse_devices
from elbowroom.app.engine.child import run_to_end
from elbowroom.app.engine.discovery import BUNDLED_FOLDER, SERVER, chosen_engine, find_engine, working_engines
from tests.support.systems import IS_WINDOWS, python_program, wrapper

NEEDED = [*sorted(REQUIRED_FLAGS), "--port", "--ctx-size"]


def test_features_come_from_the_program_itself(engine):
    assert engine.traits.has("--cache-ram")
    assert not engine.traits.has("--no-such-flag")
    assert engine.traits.cpu_features


@pytest.mark.parametrize(("library", "is_slow"), [("Accelerate", False), ("OpenBLAS", True)])
def test_apples_accelerate_is_not_called_a_slow_build(library, is_slow):
    listing = f"Available devices:\n  MTL0: Apple M2 (10922 MiB, 10922 MiB free)\n  BLAS: {library} (0 MiB, 0 MiB free)"
    engine = Engine(
        Path("llama-server"), "official", listed_traits(frozenset(), listing, "", ""), parse_devices(listing)
    )
    assert bool(engine.notes) == is_slow


def test_the_bundles_server_is_the_default_there(engine, home, tmp_path, monkeypatch):
    (folder := tmp_path / "bundle" / BUNDLED_FOLDER).mkdir(parents=True)
    wrapper(folder / SERVER, engine.server)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr("elbowroom.app.engine.discovery.bundle_folder", lambda: tmp_path / "bundle")
    assert [each.origin for each in working_engines(home, Job())] == ["included with Elbowroom"]


def test_the_users_own_on_path_is_used(engine, home, monkeypatch):
    monkeypatch.setenv("PATH", f"{engine.server.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr("elbowroom.app.engine.discovery._wheel_folder", lambda: None)
    assert find_engine(home, Job()).server == engine.server


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (None, "There is no llama-server at"),
        ("not a program", "could not be started"),
        ("print('hello')", "is not llama.cpp's llama-server"),
        ("print('-c,    --ctx-size N'); print('--port PORT')", "too old.*9222"),
        (f"print(*{[*NEEDED, 'draft-simple'][1:]}, sep=', ')", f"too old: it lacks {NEEDED[0]}\\."),
        (f"print(*{NEEDED}, sep=', ')", "too old: it lacks --spec-type draft-simple"),
        (
            "print('x: error while loading shared libraries: libgomp.so.1: no'); exit(127)",
            "needs the library libgomp",
        ),
    ],
)
def test_a_chosen_engine_that_will_not_do_says_why(tmp_path, script, message):
    path = tmp_path / SERVER
    if script and script.startswith("print"):
        python_program(path, script)
    elif script:
        path.write_text(script)
        path.chmod(0o755)
    with pytest.raises(Problem, match=message):
        chosen_engine(str(path), Job())


@pytest.mark.skipif(IS_WINDOWS, reason="llama.cpp follows XDG_CONFIG_HOME only on other systems")
def test_llama_cpps_own_settings_are_kept_from_it_or_else_named(tmp_path, monkeypatch):
    (config := tmp_path / "llama.cpp" / "config.ini").parent.mkdir()
    config.write_text("api-prefix = /elsewhere\n")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("AIP_MODE", "PREDICTION")
    flags = " ".join([*NEEDED, "draft-simple"])
    (server := tmp_path / "llama-server").write_text(
        f"#!/bin/sh\nprintf '%s\\n' {flags}\necho mode=$AIP_MODE. dirs=$XDG_CONFIG_DIRS\n"
        "echo using config file: /etc/llama.cpp/config.ini\n"
        'own=$XDG_CONFIG_HOME/llama.cpp/config.ini; if [ -e "$own" ]; then echo using config file: $own; fi\n'
    )
    server.chmod(0o755)
    assert f"mode=. dirs={tmp_path}:" in run_to_end(server, [], Job()).output
    (note,) = chosen_engine(str(server), Job()).notes
    assert "settings from /etc/llama.cpp/config.ini" in note
