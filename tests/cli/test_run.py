import os
import signal
import socket
import sys
import time

import httpx2
import psutil
import pytest

from tests.support import real
from tests.support.commands import (
    REFERENCE_DESKTOP,
    elbowroom,
    elbowroom_json,
    engine_of,
    eventually,
    has_ended,
    read_json,
    started,
)
from tests.support.simulated_gpu import REFERENCE_CARD
from tests.support.systems import AFTER_A_KILL, limiting, needs_file_limit, needs_signals

pytestmark = pytest.mark.usefixtures("with_engine")


@pytest.mark.main_job
def test_the_readmes_command_converts_the_model_and_answers(home):
    done = elbowroom("run", real.REPO, "--prompt", "What is the capital of France?", "-n", 60)
    assert done.returncode == 0, done.stderr
    assert "Paris" in done.stdout
    assert "Writing (decode):" in done.stderr
    assert "Writing is limited by" in done.stderr
    assert len(list(home.imported_models.rglob("*.gguf"))) == 1


@pytest.mark.each_engine
def test_a_small_model_starts_with_every_layer_on_the_reference_card(desktop, hollow):
    result = elbowroom_json("run", hollow("qwen3-1.7b"), "--prompt", "Hi", "-n", 2, env=desktop(REFERENCE_CARD).env)
    assert result["plan"]["settings"]["n_gpu_layers"] == 29
    assert "-ot" not in result["plan"]["llama_args"]
    assert result["measured"]["prefill_tps"] > 0
    assert result["recoveries"] == []


@pytest.mark.each_engine
def test_a_larger_model_starts_with_some_and_takes_what_was_planned(desktop, hollow):
    card = desktop(REFERENCE_CARD)
    with started("run", hollow("llama-3.1-8b"), "--json", env=card.env) as process:
        plan = read_json(process.stdout)["plan"]
        held = card.held_mib()[engine_of(process.pid).pid]
    use = plan["memory"]["gpus"][0]
    assert min(use["weights_mib"], plan["memory"]["host"]["weights_mib"]) > 1000
    assert use["weights_mib"] + use["context_mib"] <= held <= 2250 - use["reserve_mib"]


@pytest.mark.parametrize(
    "ending", [None, *(pytest.param(each, marks=needs_signals) for each in (signal.SIGINT, signal.SIGTERM))]
)
def test_it_serves_until_stopped_and_the_engine_never_outlives_it(hollow, ending):
    with started("run", hollow("tiny"), "--api-key", "secret", "--json") as process:
        url = read_json(process.stdout)["url"]
        assert httpx2.get(f"{url}/v1/models", headers={"Authorization": "Bearer secret"}, trust_env=False).is_success
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(ending) if ending else process.kill()
        assert (process.wait() == 0) == bool(ending)
    assert children
    eventually(lambda: all(map(has_ended, children)), 10)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux hands a signal to the thread that kill() names")
@pytest.mark.parametrize("command", ["run", "serve"])
def test_a_signal_that_does_not_wake_the_main_thread_still_stops_it(hollow, command):
    with started(command, *[hollow("tiny")] * (command == "run"), "--port", 0, "--json") as process:
        read_json(process.stdout)
        time.sleep(1)  # so that the main thread is asleep
        oldest = min(each.id for each in psutil.Process(process.pid).threads() if each.id != process.pid)
        os.kill(oldest, signal.SIGTERM)
        assert process.wait(30) == 0


def test_an_engine_that_dies_is_a_sentence(hollow):
    with started("run", hollow("tiny"), "--json") as process:
        read_json(process.stdout)
        engine_of(process.pid).kill()
        assert process.wait() == 1
        assert AFTER_A_KILL in process.stderr.read()


def test_a_taken_port_is_a_sentence(hollow):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = elbowroom("run", hollow("tiny"), "--port", taken.getsockname()[1])
    assert done.returncode == 1
    assert "is in use by another program" in done.stderr


@needs_file_limit
def test_a_disk_that_fills_is_a_sentence_and_leaves_nothing(home, real_model):
    done = elbowroom("run", real.REPO, "--prompt", "Hi", preexec_fn=limiting("RLIMIT_FSIZE", 20 << 20))
    assert done.returncode == 1
    assert "The disk is full" in done.stderr
    assert not list(home.imported_models.rglob("*.partial"))


def test_a_described_machines_plan_runs_here_as_it_is(hollow):
    arguments = (hollow("tiny"), "--machine", REFERENCE_DESKTOP)
    ran = elbowroom_json("run", *arguments, "--prompt", "Hi", "-n", 2)
    assert ran["plan"]["settings"] == elbowroom_json("plan", *arguments)["settings"]
