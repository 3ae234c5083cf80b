from contextlib import nullcontext
from dataclasses import replace

import pytest

from elbowroom.app.client import Client
from elbowroom.app.common.errors import EngineTooOld
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import GIB
from elbowroom.app.doctor import CheckStatus, check_system
from elbowroom.app.engine.listing import unusable_gpu
from elbowroom.app.hardware.inventory import Device
from elbowroom.app.hardware.machine import Backend
from elbowroom.app.planning.inputs.goal import Goal
from elbowroom.app.planning.search.variant_plan import plan_variant
from tests.support.commands import elbowroom
from tests.support.machines import model, reference_desktop


@pytest.mark.parametrize(("shape", "fastest"), [("llama-3.2-1b", "slow processor"), ("llama-3.1-8b", "no GPU")])
def test_the_default_engine_is_the_fastest_for_the_plan(engine, home, monkeypatch, shape, fastest):
    card = (Device("Vulkan0", Backend.VULKAN, "AMD Radeon RX 6500 XT", 4 * GIB, 2 * GIB),)

    def build(origin, devices, *features):
        traits = replace(engine.traits, identity=origin, cpu_features=frozenset(features))
        return replace(engine, origin=origin, devices=devices, traits=traits)

    builds = [build("slow processor", card, "SSE3"), build("no GPU", (), "SSE3", "AVX2")]
    monkeypatch.setattr("elbowroom.app.engine.engines.working_engines", lambda *_: builds)
    client = Client(home)
    client.engines.find(Job())
    client.planner.use_fastest_engine(model(shape), model(shape).variants[0], Goal(), Job())
    assert client.engines.current.origin == fastest


@pytest.mark.parametrize("other_can_check", [True, False])
def test_a_model_that_is_too_new_goes_only_to_an_engine_that_can_check_it(engine, home, monkeypatch, other_can_check):
    def confirm(plan, used, *_):
        if used.origin == "old":
            raise EngineTooOld("Too new.", "Update.")
        return plan

    builds = [
        replace(engine, origin=name, traits=replace(engine.traits, identity=name, dry_run=can_check))
        for name, can_check in (("old", True), ("other", other_can_check))
    ]
    monkeypatch.setattr("elbowroom.app.engine.engines.working_engines", lambda *_: builds)
    monkeypatch.setattr("elbowroom.app.session.loading.planner.confirm", confirm)
    client, offered = Client(home), model("llama-3.2-1b")
    client.engines.find(Job())
    with nullcontext() if other_can_check else pytest.raises(EngineTooOld):
        client.planner.confirm(plan_variant(offered, offered.variants[0], client.planner.situation(Goal())), (), Job())
    assert client.engines.current.origin == ("other" if other_can_check else "old")


def test_a_gpu_that_the_engine_cannot_use_is_said(engine):
    machine = reference_desktop()
    assert "cannot use Entry-level 4 GB card" in unusable_gpu(machine, engine)
    assert unusable_gpu(replace(machine, gpus=(replace(machine.gpus[0], device="Vulkan0"),)), engine) is None


def test_the_doctor_says_what_to_do_about_each_fault(home, hub, with_engine):
    checks = {check.name: check for check in check_system(Client(home), Job())}
    assert list(checks) == ["Driver", "Engine", "Devices", "Disk for settings", "Disk for models", "Hub"]
    assert checks["Hub"].status is CheckStatus.WARNING
    assert checks["Hub"].next_step
    hub.pages["/api/models/HuggingFaceTB/SmolLM2-135M-Instruct"] = {"id": "there"}
    assert check_system(Client(home), Job())[-1].status is CheckStatus.OK


def test_a_broken_engine_fails_the_doctor_and_the_rest_is_still_checked(hub, tmp_path):
    done = elbowroom("doctor", "--engine", tmp_path / "nothing")
    assert done.returncode == 1
    assert "failed   Engine: There is no llama-server" in done.stdout
    assert "Disk for models" in done.stdout
