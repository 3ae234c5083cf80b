"""Disks, files and cards that fail under the real engine."""

import os
import shutil
import socket
import threading
from contextlib import ExitStack
from pathlib import Path

import httpx2
import pytest

from elbowroom.app.common.jobs import Job
from elbowroom.app.diagnosis.engine_exit import cannot_go_on, judge_exit
from elbowroom.app.doctor import check_system
from elbowroom.app.engine.behaviour import load_probe_model
from elbowroom.app.engine.buffers import logged_loads
from elbowroom.app.engine.http_client import health
from elbowroom.app.engine.loopback import free_port
from elbowroom.app.engine.server_output import ServerOutput
from elbowroom.app.planning.request import LoadRequest
from elbowroom.app.session.address import Serving, ServingStore
from elbowroom.app.session.status import State
from tests.support.commands import elbowroom, eventually, read_json, started
from tests.support.systems import changes_a_loaded_model, limiting, needs_file_limit

ASK = ("--prompt", "Hi", "-n", 2)
pytestmark = pytest.mark.usefixtures("with_engine")


def ask(url, key):
    request, headers = {"prompt": "Hi", "n_predict": 2, "grammar": 'root ::= "a" root'}, {"X-Api-Key": key}
    return httpx2.post(f"{url}/completion", json=request, headers=headers, trust_env=False, timeout=60)


@pytest.fixture
def own_copy(hollow, tmp_path):
    return Path(shutil.copy(hollow("tiny"), tmp_path))


@changes_a_loaded_model
def test_a_deleted_model_runs_on_and_its_wake_says_what_is_missing(bench, own_copy, hollow):
    bench.start(own_copy)
    endpoint = bench.supervisor.wait(State.READY).endpoint
    own_copy.unlink()
    assert ask(endpoint.url, endpoint.key).is_success
    bench.supervisor.rebind(Serving(idle_seconds=1))
    bench.supervisor.wait(State.ASLEEP)
    assert ask(endpoint.url, endpoint.key).status_code == 503
    failed = bench.supervisor.wait()
    assert f"{own_copy} has been deleted or moved" in failed.problem.what
    shutil.copy(hollow("tiny"), own_copy)
    bench.supervisor.load(LoadRequest.of(failed.plan), failed.plan.model)
    assert bench.supervisor.wait(State.READY).state is State.READY


@changes_a_loaded_model
def test_a_model_that_is_overwritten_while_it_runs_is_named_as_the_cause(bench, own_copy):
    bench.start(own_copy)
    endpoint = bench.supervisor.wait(State.READY).endpoint
    os.truncate(own_copy, 0)
    assert ask(endpoint.url, endpoint.key).status_code == 502
    assert "probably overwritten" in bench.supervisor.wait().problem.what


def test_a_card_that_disappears_is_said(desktop, hollow):
    card = desktop("2048")
    with started("run", hollow("tiny"), "-ngl", 99, "--port", 0, "--json", env=card.env) as process:
        read_json(process.stdout)
        Path(card.env["SIMULATED_GPU_DIR"], "0", "total").write_text("0")
        os.set_blocking(process.stderr.fileno(), False)
        said = bytearray()
        eventually(lambda: said.extend(process.stderr.buffer.read() or b"") or b"model without it" in said)
    assert b"The driver no longer reports Simulated Card 2 GB" in said


def test_an_engine_that_stays_up_without_its_card_is_given_up(tmp_path):
    lost = "decode() failed: vk::Queue::submit: ErrorDeviceLost"
    assert cannot_go_on(lost)
    assert "The GPU's driver failed" in judge_exit(-15, lost, tmp_path).problem.what


def test_an_uncaught_exception_counts_by_its_type_and_not_by_what_it_quotes(tmp_path):
    def end_by(exception):
        (printed := ServerOutput()).is_open = True
        printed.add(f"terminate called after throwing an instance of '{exception}'")
        printed.add("  what():  Failed to parse input at pos 0:")
        printed.add("CUDA error: out of memory")
        return judge_exit(-6, printed.last_words, tmp_path)

    assert "named no cause" in end_by("std::runtime_error").problem.what
    assert end_by("vk::OutOfDeviceMemoryError").shortage.on_gpu


def test_a_home_that_cannot_be_written_does_not_stop_a_model(hollow, tmp_path):
    (tmp_path / "file").touch()  # nothing can be made beneath a file, even by root
    env = os.environ | {"ELBOWROOM_HOME": str(tmp_path / "file" / "home")}
    done = elbowroom("run", hollow("tiny"), *ASK, env=env)
    assert done.returncode == 0, done.stderr


@needs_file_limit
def test_a_disk_with_no_room_at_all_is_a_sentence_and_keeps_the_settings(home, hollow):
    (settings := home.root / "settings.json").write_text('{"theme": "dark"}')
    for arguments, said in (
        (("run", hollow("tiny"), *ASK), "set TMPDIR"),
        (("models", "--add-folder", home.root), "The disk is full"),
    ):
        done = elbowroom(*arguments, preexec_fn=limiting("RLIMIT_FSIZE", 0))
        assert done.returncode == 1
        assert said in done.stderr
    assert settings.read_text() == '{"theme": "dark"}'


def test_mistyped_settings_are_said_and_kept(bench, home, hollow, hub):
    (home.root / "settings.json").write_text(typed := '{"theme": "dark",}')
    assert "Settings" in [check.name for check in check_system(bench.client, Job())]
    assert "settings.json is damaged (line 1" in elbowroom("run", hollow("tiny"), *ASK).stderr
    assert (home.root / "settings.json").read_text() == typed


def test_two_instances_that_start_together_share_a_key_and_both_serve(home, hollow):
    ServingStore(home).save(Serving(free_port()))
    with ExitStack() as stack:
        both = [stack.enter_context(started("run", hollow("tiny"), "--json")) for _ in range(2)]
        first, second = (read_json(each.stdout) for each in both)
        assert first["url"] != second["url"]
        assert all(ask(each["url"], first["api_key"]).is_success for each in (first, second))


@pytest.mark.each_engine
def test_a_port_that_is_taken_before_the_engine_binds_it_is_changed(bench, hollow, monkeypatch):
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        ports = [taken.getsockname()[1]]
        monkeypatch.setattr("elbowroom.app.engine.server.free_port", lambda: ports.pop() if ports else free_port())
        bench.start(hollow("tiny"))
        status = bench.supervisor.wait(State.READY)
    assert (status.state, status.recoveries, ports) == (State.READY, (), [])


def test_a_load_is_learned_from_though_its_log_comes_late(bench, hollow, monkeypatch):
    add, is_healthy = ServerOutput.add, threading.Event()

    def note_health(endpoint):
        if (status := health(endpoint)) == 200:
            threading.Timer(0.2, is_healthy.set).start()
        return status

    def add_late(output, line):
        if "compute buffer size" in line:
            is_healthy.wait(60)
        add(output, line)

    monkeypatch.setattr("elbowroom.app.engine.server.health", note_health)
    monkeypatch.setattr("elbowroom.app.engine.server._LONGEST_LOG_LAG", 60)
    monkeypatch.setattr(ServerOutput, "add", add_late)
    bench.start(hollow("tiny"))
    bench.supervisor.wait(State.READY)
    assert bench.client.planner.calibration.footprints.load()


def test_a_taken_port_does_not_hide_how_an_engine_behaves(engine, monkeypatch):
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        ports = [taken.getsockname()[1]]
        monkeypatch.setattr("elbowroom.app.engine.behaviour.free_port", lambda: ports.pop() if ports else free_port())
        assert logged_loads(load_probe_model(engine.server_program, Job()))
