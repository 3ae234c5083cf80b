"""Goes through all that a model needs, and says what to do about each."""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from elbowroom.app.common.errors import Problem, using_file
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import size_text
from elbowroom.app.engine.build import Engine
from elbowroom.app.engine.listing import unusable_gpu
from elbowroom.app.engine.remotes.registry import Remote
from elbowroom.app.hardware import summary
from elbowroom.app.hardware.machine import Machine
from elbowroom.app.models.library.download_folders import ANOTHER_DRIVE, SPACE_FOR_A_MODEL, DownloadFolders
from elbowroom.app.session.loading.planner import Planner
from elbowroom.app.store.settings import SettingsStore

_INSTALL = "Install or update it in Settings, or with `elbowroom engines --install`."


class CheckStatus(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"


@dataclass(frozen=True)
class Check:
    name: str
    status: CheckStatus
    detail: str
    next_step: str = ""


def check_system(planner: Planner, job: Job) -> list[Check]:
    """Check each thing that a model needs, without installing or changing anything."""
    try:
        engine = planner.engines.find(job)
        engine_check = _engine(engine)
    except Problem as problem:
        engine, engine_check = None, _of_problem("Engine", CheckStatus.FAILED, problem)
    job.report("Reading the hardware")
    machine = planner.engines.reader.read()
    remotes = [_remote(each) for each in planner.remotes.check(job)]
    job.report("Asking Hugging Face")
    settings = (
        [_of_problem("Settings", CheckStatus.WARNING, fault)] if (fault := SettingsStore(planner.home).fault()) else []
    )
    return [_driver(machine), engine_check, _devices(machine, engine), *remotes, *settings, *_disks(planner), _hub()]


def _of_problem(name: str, status: CheckStatus, problem: Problem) -> Check:
    return Check(name, status, problem.what, problem.next_step)


def _driver(machine: Machine) -> Check:
    if machine.notes:  # each says what to do
        return Check("Driver", CheckStatus.WARNING, " ".join(machine.notes))
    if names := [gpu.name for gpu in machine.gpus]:
        return Check("Driver", CheckStatus.OK, f"It answers for {', '.join(names)}.")
    return Check(
        "Driver", CheckStatus.OK, "No graphics driver reports a GPU.", "If this computer has one, install its driver."
    )


def _engine(engine: Engine | None) -> Check:
    if not engine:
        return Check(
            "Engine", CheckStatus.WARNING, "llama.cpp is not installed yet; the first model installs it.", _INSTALL
        )
    if engine.notes:
        needs_a_step = engine.speed_notes and not engine.traits.faster_build  # That note has its own remedy.
        return Check("Engine", CheckStatus.WARNING, " ".join(engine.notes), _INSTALL if needs_a_step else "")
    return Check("Engine", CheckStatus.OK, f"llama.cpp ({engine.origin}) runs.")


def _devices(machine: Machine, engine: Engine | None) -> Check:
    if unusable := unusable_gpu(machine, engine):
        return Check("Devices", CheckStatus.WARNING, unusable, f"{_INSTALL} If that does not help, update the driver.")
    cards = [f"{gpu.name}: {summary.gpu_headline(gpu)}" for gpu in machine.gpus]
    return Check(
        "Devices",
        CheckStatus.OK,
        " ".join((*(cards or ["Models run on the processor."]), summary.ram_headline(machine))),
    )


def _remote(remote: Remote) -> Check:
    if remote.problem:  # models still run on this computer
        return _of_problem("Other computer", CheckStatus.WARNING, remote.problem)
    return Check("Other computer", CheckStatus.OK, f"{remote.address}: {remote.facts}.")


def _disks(planner: Planner) -> Iterator[Check]:
    downloads = DownloadFolders(planner.home)
    for name, folder, elsewhere in (
        ("Disk for settings", planner.home.root, "or set ELBOWROOM_HOME to another folder."),
        ("Disk for models", downloads.current, f"or {ANOTHER_DRIVE}."),
    ):
        if folder == downloads.chosen and (fault := downloads.fault):
            yield _of_problem(name, CheckStatus.FAILED, fault)
            continue
        try:
            with using_file(folder):
                nearest = next(each for each in (folder, *folder.parents) if each.exists())
                tempfile.TemporaryFile(dir=nearest).close()
                free = shutil.disk_usage(nearest).free
        except Problem as problem:
            yield Check(name, CheckStatus.FAILED, problem.what, f"Make it writable, {elsewhere}")
            continue
        tight = free < SPACE_FOR_A_MODEL
        next_step = f"Free some space, {elsewhere}" if tight else ""
        yield Check(
            name,
            CheckStatus.WARNING if tight else CheckStatus.OK,
            f"{size_text(free)} is free for {folder}.",
            next_step,
        )


def _hub() -> Check:
    from elbowroom.app.models.catalog import first_try
    from elbowroom.app.models.hub.client import get_json
    from elbowroom.app.models.hub.refusals import hub_name

    try:
        get_json(f"/api/models/{first_try().reference}", first_try().reference, seconds=5)
    except Problem as problem:  # models on this computer still run
        return _of_problem("Hub", CheckStatus.WARNING, problem)
    return Check("Hub", CheckStatus.OK, f"{hub_name()} answers.")
