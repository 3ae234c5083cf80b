"""Nobody is left on a slower build without being told why. The archives hold no programs, so the probe is made up."""

import random
import time
from dataclasses import replace

import pytest

from elbowroom.app.client import Client
from elbowroom.app.common.errors import Cancelled, Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import GIB
from elbowroom.app.doctor import check_system
from elbowroom.app.engine.build import Engine
from elbowroom.app.engine.child import BlockedBySystem
from elbowroom.app.engine.discovery import SERVER
from elbowroom.app.engine.engines import Engines
from elbowroom.app.engine.install.setback import BUILD_PAGE, DRIVER_PAGE, Setback, Setbacks
from elbowroom.app.hardware.inventory import Device
from elbowroom.app.hardware.machine import Backend
from elbowroom.app.hardware.readers.nvidia import CudaSupport
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.inputs.traits import EngineTraits
from elbowroom.app.planning.recommendation import recommend
from elbowroom.app.planning.wording.verdict import ALL_IT_CAN_DO, is_at_ceiling, verdict_on
from elbowroom.app.store.document import Document
from tests.engine.test_installer import NVIDIA, write_tar
from tests.support.commands import ROOT
from tests.support.machines import card, machine, model
from tests.support.web import Releases

CARD = "NVIDIA GeForce RTX 3060"
DOWN = [(503, {})] * 500


def probed(server, origin, job=None):
    backend = Backend.CUDA if "CUDA" in origin else None if "CPU" in origin else Backend.VULKAN
    devices = (Device(f"{backend}0", backend, CARD, 12 * GIB, 11 * GIB),) if backend else ()
    return Engine(server, origin, EngineTraits(frozenset()), devices)


@pytest.fixture
def github(monkeypatch, tmp_path):
    """Set `target` on it to change the computer."""

    def conda_forge(prefix, *_):
        (prefix / SERVER).touch()
        return "9222", None

    monkeypatch.setattr(Job, "sleep", lambda *_: None)
    monkeypatch.setattr("elbowroom.app.engine.discovery.shutil.which", lambda *_, **__: None)
    monkeypatch.setattr("elbowroom.app.engine.install.conda_forge.install_from_conda_forge", conda_forge)
    monkeypatch.setattr("elbowroom.app.engine.engines.list_devices", lambda engine, _: engine.devices)
    monkeypatch.setattr("elbowroom.app.engine.discovery._wheel_folder", lambda: None)
    monkeypatch.setattr("elbowroom.app.engine.probes.Probes.probe", staticmethod(probed))
    names = [f"llama-b1-bin-ubuntu-{each}" for each in ("cuda-12.8-x64", "vulkan-x64", "x64")]
    archives = [write_tar(tmp_path / f"{name}.tar.gz", {SERVER: name.encode()}) for name in names]
    runtime = {"libcudart.so": random.Random(0).randbytes(100_000)}
    archives.append(write_tar(tmp_path / "cudart-llama-b1-bin-ubuntu-cuda-12.8-x64.tar.gz", runtime))
    with Releases() as server:
        server.publish("b1", archives)
        server.target = NVIDIA
        monkeypatch.setenv("ELBOWROOM_RELEASE_URL", f"{server.url}/releases")
        monkeypatch.setattr(Engines, "install_target", lambda _: server.target)
        yield server


def start(home):
    return Engines(home).require(Job())


def archives_asked(github):
    return [path for path, _ in github.requests if path.endswith(".tar.gz")]


@pytest.mark.parametrize(
    "faults",
    [
        {"cudart": [(503, {})] * 70},
        {"cudart": ["reset", (429, {"Retry-After": 90})]},
        {"latest": [(502, {})]},
        {"latest": ["reset"]},
    ],
)
def test_a_passing_fault_still_ends_on_cuda(github, home, faults):
    github.faults = faults
    engine = start(home)
    assert (engine.origin, engine.notes) == ("official b1 for CUDA", ())
    assert not list((home.root / "cache").rglob("*.tar.gz"))


def test_an_archive_resumes_after_a_drop_and_after_a_cancel(github, home):
    class CancelsHalfway(Job):
        def report(self, stage, done=0, total=None):
            if done > 50_000:
                raise Cancelled

    github.drops_after = 30_000
    with pytest.raises(Cancelled):
        Engines(home).require(CancelsHalfway())
    assert start(home).origin == "official b1 for CUDA"
    asked = [part for path, part in github.requests if "cudart" in path]
    assert asked == [None, "bytes=30000-", "bytes=60000-", "bytes=90000-"]


def test_the_reason_outlasts_a_restart_and_a_later_start_mends_it(github, home, hub):
    github.faults["cudart"] = list(DOWN)
    assert start(home).origin == "official b1 for Vulkan"
    client = Client(home)
    checks = {check.name: check for check in check_system(client.planner, Job())}
    for said in (checks["Engine"].detail, *client.planner.machine().notes[-1:]):
        assert "slower than the CUDA build" in said
        assert "error 503" in said
    github.faults.clear()
    engine = start(home)
    assert (engine.origin, engine.notes) == ("official b1 for CUDA", ())


def test_a_retry_that_fails_gives_up_soon_and_is_not_repeated_at_once(github, home):
    github.faults["cudart"] = list(DOWN)
    start(home)
    github.requests.clear()
    start(home)
    assert 1 <= (asked := len(archives_asked(github))) <= 4
    assert (start(home).origin, len(archives_asked(github))) == ("official b1 for Vulkan", asked)
    with pytest.raises(Problem, match="error 503"):  # and not "already the newest"
        Engines(home).install_newest(Job())


def test_githubs_hourly_limit_gives_another_build_until_it_is_over(github, home, monkeypatch):
    reset = int(time.time()) + 3000
    github.faults["latest"] = [(403, {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": reset})]
    assert "conda-forge" in start(home).origin
    assert "rate limit" in start(home).notes[0]
    monkeypatch.setattr(time, "time", lambda: reset + 60)
    assert start(home).origin == "official b1 for CUDA"


def test_an_old_driver_is_named_and_a_new_one_brings_cuda(github, home):
    github.target = replace(NVIDIA, cuda=CudaSupport((11, 4), ((8, 6),)))
    faster = start(home).traits.faster_build
    assert ("driver is too old" in faster.obstacle, faster.page) == (True, DRIVER_PAGE)
    github.target = NVIDIA
    assert start(home).origin == "official b1 for CUDA"


def test_an_old_glibc_is_named(github, home):
    github.target = replace(NVIDIA, glibc=(2, 35))
    faster = start(home).traits.faster_build
    assert ("glibc 2.39, and this system has 2.35" in faster.obstacle, faster.page) == (True, BUILD_PAGE)


@pytest.mark.parametrize("cuda", [None, CudaSupport((11, 4), ((3, 5),))])
def test_a_card_that_no_cuda_build_suits_is_told_nothing(github, home, cuda):
    github.target = replace(NVIDIA, cuda=cuda)
    assert start(home).notes == ()


def test_the_bundles_vulkan_engine_offers_cuda_and_the_verdict_claims_no_limit(home):
    (engine,) = Setbacks(home, NVIDIA).explain([probed(home.root, "included with Elbowroom")])
    situation = Situation(machine(card(12288, name=CARD)), traits=replace(engine.traits, flags=None))
    plan = recommend(model("llama-3.2-1b"), situation).best
    verdict = verdict_on(plan)
    assert (verdict.ceiling == ALL_IT_CAN_DO, is_at_ceiling(plan)) == (False, False)
    assert (verdict.fix.button, verdict.fix.plan) == ("Get the CUDA build", None)


def test_smart_app_control_ends_the_walk_and_costs_one_download(github, home, monkeypatch):
    def blocked(*_):
        raise BlockedBySystem

    monkeypatch.setattr("elbowroom.app.engine.probes.Probes.probe", blocked)
    for attempt in (start, start, lambda home: Engines(home).install_newest(Job())):
        with pytest.raises(BlockedBySystem):
            attempt(home)
    assert ["cuda" in path for path in archives_asked(github)] == [True, True]
    assert not (home.engines / "conda-forge").exists()
    monkeypatch.setattr("elbowroom.app.engine.probes.Probes.probe", staticmethod(probed))
    assert start(home).origin == "official b1 for CUDA"


def test_the_stored_sample_opens_whole():
    stored = Document(ROOT / "tests/store/samples/engine_setback.json").load(Setback)
    assert stored == Setback("It broke off.", "Try again.", "CUDA", 1700000000.5, 2, True, "12.8", ("12.4", "13.5"))
