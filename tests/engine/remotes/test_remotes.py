"""Other computers, played by llama.cpp's own RPC server on loopback."""

import json
import socket
import threading
import time
from contextlib import closing, suppress
from dataclasses import replace

import httpx2
import psutil
import pytest

from elbowroom.app.cli.main import main
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.diagnosis.engine_exit import EngineExit, judge_exit
from elbowroom.app.engine.child import Outcome
from elbowroom.app.engine.loopback import free_port
from elbowroom.app.engine.remotes import guard, registry, rpc_client
from elbowroom.app.engine.remotes.registry import RemoteStore
from elbowroom.app.engine.server import Server
from elbowroom.app.hardware.machine import Source
from elbowroom.app.planning.speed.network import links_of
from elbowroom.app.session.loading.recovery import EngineFailure, recover
from elbowroom.app.session.status import State
from tests.support import rpc
from tests.support.bench import Bench
from tests.support.commands import eventually

FUTURE = rpc.replies(version=99)


@pytest.fixture
def programs(monkeypatch):
    if not (found := rpc.wheel_programs()):
        pytest.skip("needs a llama-cpp-python wheel that was built with the RPC server")
    monkeypatch.setenv("LD_LIBRARY_PATH", found[1])
    monkeypatch.setenv("ELBOWROOM_ENGINE", str(found[0] / "llama-server"))
    return found[0]


@pytest.fixture
def server(programs):
    with rpc.rpc_server(programs) as process:
        yield process


@pytest.fixture
def joined(home, server):
    bench = Bench(home)
    bench.client.remotes.add(server.address, Job())
    with closing(bench.supervisor):
        yield bench


def complete(endpoint, tokens):
    question = {"prompt": "The capital of France is", "n_predict": tokens, "temperature": 0, "ignore_eos": True}
    url = f"{endpoint.url.removesuffix('/v1')}/v1/completions"
    with suppress(httpx2.TransportError):
        return httpx2.post(url, json=question, headers=endpoint.headers, timeout=60, trust_env=False).text


def test_adding_warns_and_joins_the_machine_until_it_is_removed(server, capsys):
    def printed(*arguments):
        assert main([*arguments, "--json"]) == 0
        output = capsys.readouterr()
        return json.loads(output.out), output.err

    added, said = printed("remotes", "--add", server.address)
    assert "no authentication" in said
    assert added["remotes"][0]["problem"] is None
    network = printed("hardware")[0]["gpus"][-1]["network"]
    assert (network["address"], network["bandwidth_source"]) == (server.address, Source.MEASURED)
    assert printed("remotes", "--remove", server.address)[0]["remotes"] == []
    assert not any("network" in gpu for gpu in printed("hardware")[0]["gpus"])


def test_a_server_that_is_not_running_is_not_saved(home, capsys):
    assert main(["remotes", "--add", f"127.0.0.1:{free_port()}"]) == 1
    assert "No RPC server is running" in capsys.readouterr().err
    assert RemoteStore(home).load() == []


@pytest.mark.parametrize("replies", [(), (b"HTTP/1.1 400 Bad Request\r\n\r\n",), FUTURE[:2], (rpc.message(b"\1"),)])
def test_another_kind_of_server_is_named_as_such(replies):
    with rpc.answering(*replies) as address, pytest.raises(Problem, match="is not llama"):
        rpc_client.ask(address)


def test_a_busy_server_is_said_to_be(server, monkeypatch):
    rpc_client.ask(server.address)
    monkeypatch.setattr(rpc_client, "PATIENCE", 0.2)
    with (
        socket.create_connection(("127.0.0.1", int(server.address.split(":")[1]))),
        pytest.raises(Problem, match="one client at a time"),
    ):
        rpc_client.ask(server.address)


def test_unusable_servers_are_only_listed(home, programs):
    with rpc.answering(*FUTURE) as future:
        for address in (future, f"127.0.0.1:{free_port()}", "not an address"):
            RemoteStore(home).add(address)
        client = Bench(home).client
        engine = client.engines.find(Job())
    machine = client.planner.machine()
    assert not any(gpu.link for gpu in machine.gpus)
    notes = [each.note for each in machine.accelerators[-3:]]
    assert all(words in note for words, note in zip(("version 99", "No RPC server", "HOST:PORT"), notes, strict=True))
    without = replace(engine, traits=replace(engine.traits, flags=engine.traits.flags - {"--rpc"}))
    client.engines.use(without)
    assert "built without RPC" in client.remotes.listed()[0].facts


def test_an_engine_that_ends_without_its_reason_is_asked_again(engine, monkeypatch):
    outputs = ["RPC server version mismatch", "Available devices:\n  (none)"]
    monkeypatch.setattr(registry, "run_to_end", lambda *_: Outcome(0, outputs.pop()))
    assert "speaks version 99" in registry.refusal_of_server(engine, "127.0.0.1:1", "99", Job()).what


def test_a_server_that_closes_is_a_finding_and_a_new_plan(joined, server, real_model):
    joined.start(real_model, n_gpu_layers=31, ctx_size=512, threads=1)
    status = joined.supervisor.wait(State.READY, seconds=60)
    assert links_of(status.plan), status.problem
    assert "Paris" in complete(status.endpoint, 8)
    assert joined.client.remotes.check(Job())[0].problem is None  # our own use does not make it busy
    threading.Timer(0.3, server.kill).start()
    complete(status.endpoint, 400)
    eventually(lambda: joined.supervisor.status.recoveries or joined.supervisor.status.problem)
    status = joined.supervisor.wait(State.READY, seconds=60)
    (recovery,) = status.recoveries
    assert server.address in recovery.finding.summary
    assert not links_of(status.plan)
    assert "Paris" in complete(status.endpoint, 8)


def test_a_server_that_goes_silent_ends_the_engine(joined, server, real_model, home, monkeypatch):
    monkeypatch.setattr(guard, "_longest_step", lambda plan, writing: 1.5)
    monkeypatch.setattr(guard, "_INTERVAL", 0.1)
    plan = joined.plan(real_model, n_gpu_layers=31, ctx_size=512, threads=1)
    with closing(Server(joined.client.engines.current, plan, home.logs / "engine.log")) as engine:
        guard.guard_remotes(engine, plan)
        assert engine.wait_until_ready(Job())
        time.sleep(2.5)  # being idle is not being silent
        assert engine.running
        monkeypatch.setattr(rpc_client, "PATIENCE", 0.5)
        psutil.Process(server.pid).suspend()
        complete(engine.endpoint, 8)
        eventually(lambda: not engine.running)
        outcome = engine.close()
    ending = judge_exit(outcome.status, outcome.output, engine.log)
    after, recovery = recover(EngineFailure(plan, ending), 0, False, joined.client.planner, Job())
    assert (recovery.cause, links_of(after)) == ("remote_lost", {})


def test_only_a_count_that_rose_in_one_task_shows_writing():
    def slot(task, written):
        return {"id_task": task, "next_token": [{"n_decoded": written}]}

    assert guard._all_wrote([slot(1, 5)], [slot(1, 9)])
    assert not guard._all_wrote([slot(1, 5)], [slot(2, 9)])
    assert not guard._all_wrote([slot(1, 5), slot(2, 0)], [slot(1, 9), slot(2, 0)])


def test_a_server_lost_before_loading_leaves_the_pinned_split(joined, server, real_model, home):
    joined.client.engines.find(Job())
    split = tuple(float(bool(gpu.link)) for gpu in joined.client.planner.machine().gpus)
    plan = joined.plan(real_model, n_gpu_layers=31, tensor_split=split)
    other_cause = EngineExit(Problem("It crashed.", "Start it again."))
    with pytest.raises(Problem, match="It crashed"):
        recover(EngineFailure(plan, other_cause), 0, False, joined.client.planner, Job())
    server.kill()
    server.wait()
    with closing(Server(joined.client.engines.current, plan, home.logs / "engine.log")) as engine:
        assert not engine.wait_until_ready(Job())
        outcome = engine.close()
    ending = judge_exit(outcome.status, outcome.output, engine.log)
    assert not links_of(recover(EngineFailure(plan, ending), 0, False, joined.client.planner, Job())[0])
    with pytest.raises(Problem, match="after 3 other plans"):
        recover(EngineFailure(plan, ending), 3, False, joined.client.planner, Job())
