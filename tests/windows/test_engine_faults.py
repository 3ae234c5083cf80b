"""Smart App Control, CUDA's aborts, a config.ini, and a card that no counter describes."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import GIB
from elbowroom.app.diagnosis.engine_exit import judge_exit
from elbowroom.app.engine import child, discovery
from elbowroom.app.engine.build import probe
from elbowroom.app.engine.child import BLOCKED, BlockedBySystem, Child, Outcome, run_to_end
from elbowroom.app.engine.engines import Engines
from elbowroom.app.engine.executable import Executable
from elbowroom.app.hardware.readers.windows import gpu_from
from elbowroom.app.hardware.summary import gpu_headline
from elbowroom.app.session.loading.recovery import EngineFailure, recover
from tests.support.machines import card, machine, plan

ABORTED = 0xC0000409
PYTHON = Executable(Path(sys.executable), Path.cwd())


@pytest.fixture(params=["the program", "a library"])
def blocked(request, monkeypatch):
    start, close = subprocess.Popen, Child.close

    def popen(command, **options):
        if "llama-server" not in command[0]:
            return start(command, **options)
        if request.param == "a library":
            return start([sys.executable, "-c", ""], **options)
        error = OSError(22, "An Application Control policy has blocked this file")
        error.winerror = 4551
        raise error

    monkeypatch.setattr(subprocess, "Popen", popen)
    monkeypatch.setattr(Child, "close", lambda self, grace=0: Outcome(BLOCKED, close(self, grace).output))


def test_smart_app_control_is_named_and_nothing_more_is_downloaded(blocked, home, monkeypatch):
    (server := home.root / "llama-server").touch()
    with pytest.raises(BlockedBySystem, match="Smart App Control off in Windows Security"):
        probe(server, "official", Job())
    monkeypatch.setattr(discovery, "known_engines", lambda home: [discovery.EngineLocation(str(server), "official")])
    with pytest.raises(BlockedBySystem):
        Engines(home).require(Job())
    assert not home.engines.exists()


def test_an_engine_that_is_blocked_at_a_load_is_named(tmp_path):
    assert isinstance(judge_exit(BLOCKED, "", tmp_path).problem, BlockedBySystem)


def test_the_users_config_ini_is_out_of_the_engines_sight_on_windows(tmp_path, monkeypatch):
    monkeypatch.setattr(child, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setenv("APPDATA", str(roaming := tmp_path / "Roaming"))
    monkeypatch.setenv("LOCALAPPDATA", str(tmp_path / "Local"))
    monkeypatch.delenv("CUDA_CACHE_PATH", raising=False)

    def seen():
        code = "import os; print(os.environ['APPDATA']); print(os.environ.get('CUDA_CACHE_PATH'))"
        return run_to_end(PYTHON, ["-X", "utf8", "-c", code], Job()).output.splitlines()

    assert seen() == [str(roaming), "None"]
    (roaming / "llama.cpp").mkdir(parents=True)
    (roaming / "llama.cpp" / "config.ini").touch()
    assert seen() == [str(tmp_path / "Local"), str(roaming / "NVIDIA" / "ComputeCache")]


def test_a_card_without_counters_is_not_called_unused():
    adapter = SimpleNamespace(
        name="AMD Radeon RX 6600", luid=1, dedicated=8 * GIB, kind=None, address=None, driver=None
    )
    gpu = gpu_from(adapter, 0, {})
    assert "unknown" in gpu_headline(gpu)
    assert "Nothing is using it" in gpu_headline(replace(gpu, uuid="PCI-0000:01:00.0"))


ABORTS = {
    "no word": "",
    "no reason": "D:\\a\\llama.cpp\\ggml\\src\\ggml-cuda\\ggml-cuda.cu:97: CUDA error\n",
    "shared object": "CUDA error: shared object initialization failed\nggml-cuda.cu:97: CUDA error\n",
}


def recovered(output, taken_by_a_game, tmp_path):
    failed = plan("llama-3.1-8b", machine(card(8192, backend="CUDA")))
    (gpu,) = (then := failed.situation.machine).gpus
    now = replace(then, gpus=(replace(gpu, free=gpu.free - taken_by_a_game),))
    planner = SimpleNamespace(
        machine=lambda: now,
        refresh_devices=lambda job, at_once: None,
        situation=lambda goal: replace(failed.situation, machine=now),
        confirm=lambda plan, rivals, job: plan,
        on=lambda engine: planner,
    )
    failure = EngineFailure(failed, judge_exit(ABORTED, output, tmp_path), loaded=True)
    return failed, *recover(failure, 0, False, planner, Job())


@pytest.mark.parametrize("output", ABORTS.values(), ids=ABORTS)
def test_a_cuda_abort_is_recovered_from_only_when_the_plan_was_short(output, tmp_path):
    failed, plan, recovery = recovered(output, 4 * GIB, tmp_path)
    assert recovery.cause == "gpu_out_of_memory"
    assert plan.fits and plan.memory.gpus[0].taken < failed.memory.gpus[0].taken
    with pytest.raises(Problem, match="CUDA error"):
        recovered(output, 0, tmp_path)


def test_an_abort_with_another_reason_is_not_taken_for_memory(tmp_path):
    output = "CUDA error: an illegal memory access was encountered\nggml-cuda.cu:97: CUDA error\n"
    with pytest.raises(Problem, match="illegal memory access"):
        recovered(output, 4 * GIB, tmp_path)
