"""What is remembered of an engine, and that no engine is shown a GPU during a pause."""

import os
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import pytest

from elbowroom.app.client import Client
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.engine import dry_run, probes
from elbowroom.app.engine.build import Printout
from elbowroom.app.engine.probes import Probes
from elbowroom.app.store.home import Home
from tests.support.commands import ROOT, elbowroom, elbowroom_json, eventually
from tests.support.systems import wrapper


@pytest.fixture
def shown_a_gpu(engine, tmp_path, monkeypatch):
    """Wrap the engine, and return a function that lists its starts that could see a GPU."""
    (log := tmp_path / "shown").touch()
    first = f"if os.environ.get('CUDA_VISIBLE_DEVICES') != '-1': print(*args, file=open({str(log)!r}, 'a'), flush=True)"
    monkeypatch.setenv("ELBOWROOM_ENGINE", str(wrapper(tmp_path / "llama-server", engine.server, first)))
    return lambda: log.read_text().splitlines()


@pytest.mark.parametrize("was_probed", [False, True])
def test_nothing_shows_an_engine_the_card_until_the_pause_ends(home, hub, shown_a_gpu, real_model, was_probed):
    if was_probed:
        Client(home).engines.find(Job())
    before, client = shown_a_gpu(), Client(home)
    client.pauses.pause()
    assert client.engines.require(Job()).knows_devices == was_probed
    assert client.engines.listed(Job())[0].in_use
    client.check_system(Job())
    client.planner.refresh_devices(Job(), at_once=True)
    with pytest.raises(Problem, match="paused"):
        client.engines.install_newest(Job())
    for command in (["hardware"], ["plan", real_model]):
        assert elbowroom(*command).returncode == 0
    assert shown_a_gpu() == before
    client.pauses.resume()
    client.planner.refresh_devices(Job())
    assert shown_a_gpu()[-1] == "--list-devices"
    assert not client.engines.current.is_remembered


def test_a_pause_hides_the_simulated_card_or_remembers_it(home, desktop):
    env, pauses = desktop("4096").env, Client(home).pauses
    (home.root / "cache" / "probes.json").unlink(missing_ok=True)
    pauses.pause()
    assert elbowroom_json("engines", env=env)["engines"][0]["backend"] == "Back end unknown"
    pauses.resume()
    seen = elbowroom_json("engines", env=env)["engines"][0]["devices"]
    pauses.pause()
    assert elbowroom_json("engines", env=env)["engines"][0]["devices"] == seen != []


def test_the_trial_of_a_new_build_waits_for_the_end_of_a_pause(home, shown_a_gpu):
    resumed, stages = threading.Event(), []
    arguments = (Path(os.environ["ELBOWROOM_ENGINE"]), "new", Job(stages.append))
    (trial := threading.Thread(target=Probes(home, lambda: not resumed.is_set()).trial, args=arguments)).start()
    try:
        eventually(lambda: stages)
        assert not shown_a_gpu()
    finally:
        resumed.set()
        trial.join()
    assert "--list-devices" in shown_a_gpu()


def test_only_an_unchanged_engine_is_spared_its_probe(home, engine, tmp_path, monkeypatch):
    printout, asked = probes.ask_engine(engine.server_program, Job()), []
    listing = [printout.listing]
    monkeypatch.setattr(probes, "ask_for_devices", lambda *_: listing[0])
    monkeypatch.setattr(
        probes, "ask_engine", lambda *_: asked.append(1) or Printout(printout.usage, printout.log, listing[0])
    )
    server, library = Path(shutil.copy(engine.server, tmp_path)), tmp_path / "libggml.so"

    def is_probed():
        asked.clear()
        found = Probes(home, lambda: False).probe(server, "", Job())
        assert (found.traits.flags, found.traits.dry_run) == (engine.traits.flags, engine.traits.dry_run)
        return bool(asked)

    library.write_text("one")
    assert (is_probed(), is_probed()) == (True, False)
    library.write_text("rebuilt")
    assert (is_probed(), is_probed()) == (True, False)
    listing[0] = "Available devices:\n  CUDA0: New (8000 MiB, 7000 MiB free)"
    assert (is_probed(), is_probed()) == (True, False)
    listing[0] = listing[0].replace("7000", "2000")
    assert Probes(home, lambda: False).probe(server, "", Job()).devices[0].free == 2000 << 20
    server.write_text("#!/bin/sh\nexec another-engine")
    assert (is_probed(), is_probed()) == (True, True)


def test_a_dry_run_on_the_processor_is_repeated_only_when_its_question_changes(bench, hollow, tmp_path, monkeypatch):
    run_to_end, runs = dry_run.run_to_end, []
    monkeypatch.setattr(dry_run, "run_to_end", lambda *a, **k: runs.append(1) or run_to_end(*a, **k))
    engines, path = bench.client.engines, Path(shutil.copy(hollow("tiny", "Q8_0"), tmp_path))
    engines.use(replace(engines.require(Job()), stamp="one"))

    def checked(ctx_size=512):
        runs.clear()
        plan = bench.client.planner.confirm(bench.plan(path, n_gpu_layers=0, ctx_size=ctx_size), (), Job())
        assert plan.memory.confirmed
        return bool(runs), dry_run.dry_run(engines.current, plan, path, Job(), bench.client.home)

    ran, buffers = checked()
    assert ran
    assert checked() == (False, buffers)
    assert buffers == dry_run.dry_run(engines.current, bench.plan(path, n_gpu_layers=0, ctx_size=512), path, Job())
    assert checked(1024)[0]
    os.utime(path, (1, 1))
    assert checked()[0]
    engines.use(replace(engines.current, stamp="rebuilt"))
    assert checked()[0]


def test_the_stored_samples_open_whole():
    home = Home(ROOT / "tests/store/samples")
    known = Probes(home, lambda: False)._records.load()["/engines/llama-server"]
    assert (known.time, known.printout) == (1700000000.5, Printout("--port PORT", "model loaded", "Available devices:"))
    assert dry_run.kept_outputs(home).load() == {"0a1b": "memory breakdown"}
