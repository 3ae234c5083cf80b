"""A build of llama.cpp, and what it says that it can do."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from elbowroom.app.common.errors import Problem, using_file
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.text import one_line
from elbowroom.app.common.units import MIB
from elbowroom.app.engine.behaviour import load_probe_model, with_behaviour
from elbowroom.app.engine.child import Outcome, run_to_end
from elbowroom.app.engine.executable import Executable
from elbowroom.app.hardware.inventory import Device
from elbowroom.app.hardware.machine import Backend
from elbowroom.app.planning.inputs.traits import EngineTraits

# Features come from --help because versions cannot be trusted: conda-forge's build 9222 calls itself 1.
REQUIRED_FLAGS = frozenset(
    {"--fit", "--cache-ram", "--ctx-checkpoints", "--api-key-file", "--override-tensor", "--metrics"}
    | {"--slot-save-path", "--threads-batch", "--model-draft", "--spec-type", "--spec-draft-n-max"}
)
_REQUIRED_SPEC_TYPE = "draft-simple"  # Of all that is required, this came last before build 9222.
WHEEL_ORIGIN = "built in"
_FLAG = re.compile(r"(?:^|,\s+)(--?[a-zA-Z][\w.-]*)", re.MULTILINE)
_SPEC_TYPES = re.compile(r"^--spec-type +(none,[\w,-]+)", re.MULTILINE)
_OLDEST_BUILD = 9222
_BUILD_IN_LOG = re.compile(r"\bbuild(?:_info)?:? b?(\d{4,6})\b")
_BUILD_IN_ORIGIN = re.compile(r"\bb?(\d{4,6})\b")
_DEVICE = re.compile(r"^\s+([A-Za-z]+)(\d*): (.*) \((\d+) MiB, (\d+) MiB free\)\s*$", re.MULTILINE)
_BACKENDS = {backend.lower(): backend for backend in Backend if backend is not Backend.RPC}
_BACKENDS |= {"mtl": Backend.METAL, "hip": Backend.ROCM}
_CONFIG_FILE = re.compile(r"using config file: (.+)")
_MISSING_LIBRARY = re.compile(r"error while loading shared libraries: ([^:]+)|Library not loaded: (\S+)")
# STATUS_DLL_NOT_FOUND and STATUS_ENTRYPOINT_NOT_FOUND, and the access violation that an outdated msvcp140.dll causes.
_NO_VISUAL_CPP_RUNTIME = (0xC0000135, 0xC0000139, 0xC0000005)
_NOT_ASKED = "llama.cpp has not been asked which GPUs it can use, because Elbowroom is leaving the card alone."


class MissingRuntime(Problem):
    """A system library is missing that every official build needs, so there is no use in trying another."""


@dataclass(frozen=True)
class Engine:
    server: Path
    origin: str  # where it came from, in words
    traits: EngineTraits
    devices: tuple[Device, ...]
    config_files: tuple[str, ...] = ()  # of llama.cpp's own, which it reads before our flags
    is_remembered: bool = False  # It was not shown the GPUs, so `devices` are those of an earlier day, if any.
    knows_devices: bool = True  # This is false where there was no earlier day.
    stamp: str = ""  # It changes whenever the engine may have. It is empty where that cannot be told.
    hides_gpus: bool = False  # Its programs are started with no GPU visible.

    def tool(self, name: str) -> Path | None:
        """Return another of llama.cpp's programs, if this engine has it."""
        return _beside(self.server, name)

    def executable(self, program: Path) -> Executable:
        return Executable.of(program).without_gpus() if self.hides_gpus else Executable.of(program)

    @property
    def server_program(self) -> Executable:
        return self.executable(self.server)

    @property
    def notes(self) -> tuple[str, ...]:
        advice = "which plans do not count. If a model misbehaves, move that file away."
        configured = (f"llama.cpp takes settings from {each}, {advice}" for each in self.config_files)
        return (*self.speed_notes, *configured, *(() if self.knows_devices else (_NOT_ASKED,)))

    @property
    def speed_notes(self) -> tuple[str, ...]:
        drawbacks = []
        if not self.traits.fast_cpu_kernels:
            drawbacks.append("it lacks AVX2, so work on the processor is up to several times slower")
        if self.traits.slow_blas and self.devices:
            drawbacks.append("it does not use the GPU to read prompts for layers in RAM")
        if not (faster := self.traits.faster_build) and not drawbacks:
            return ()
        why = f": {', and '.join(drawbacks)}" if drawbacks else ""
        note = f"This llama.cpp ({self.origin}) is slower than {faster.name if faster else 'the official build'}{why}."
        return (f"{note} {faster.obstacle} {faster.remedy}" if faster else note,)


Probe = Callable[[Path, str, Job], Engine]


@dataclass(frozen=True)
class Printout:
    """What an engine printed when it was probed."""

    usage: str
    log: str  # of a load of the probe model
    listing: str  # of its devices


def probe(server: Path, origin: str, job: Job) -> Engine:
    """Try an engine. Raise a Problem unless it runs here and is recent enough."""
    return engine_from(server, origin, ask_engine(Executable.of(server), job))


def ask_engine(program: Executable, job: Job) -> Printout:
    _check_usage(program.path, usage := run_to_end(program, ["--help"], job))
    log = load_probe_model(program, job)
    # The devices are listed last, so that no other probe of ours holds VRAM while it is read.
    return Printout(usage.output, log, ask_for_devices(program, job))


def ask_for_devices(program: Executable, job: Job) -> str:
    if (listing := run_to_end(program, ["--list-devices"], job)).status:
        raise _cannot_run(program.path, listing)
    return listing.output


def engine_from(server: Path, origin: str, printout: Printout) -> Engine:
    flags, log = frozenset(_FLAG.findall(printout.usage)), printout.log
    traits = with_behaviour(listed_traits(flags, printout.listing, log, identity_of(server)), log)
    if listed := _SPEC_TYPES.search(printout.usage):
        traits = replace(traits, spec_types=frozenset(listed[1].split(",")))
    numbers = map(int, (*_BUILD_IN_ORIGIN.findall(origin), *_BUILD_IN_LOG.findall(log)))
    traits = replace(traits, build=next((each for each in numbers if each >= _OLDEST_BUILD), None))
    return Engine(server, origin, traits, parse_devices(printout.listing), config_files_in(log))


def config_files_in(output: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(one_line, _CONFIG_FILE.findall(output))))


def list_devices(engine: Engine, job: Job) -> tuple[Device, ...]:
    return parse_devices(run_to_end(engine.server_program, ["--list-devices"], job).output)


def listed_traits(flags: frozenset[str], devices: str, log: str, identity: str) -> EngineTraits:
    """Return what an engine says of itself in its list of devices and in its log."""
    blas = re.search(r"^\s+BLAS: (\w*)", devices, re.MULTILINE)
    accelerate = blas is not None and blas[1] == "Accelerate"
    return EngineTraits(flags, blas is not None, parse_cpu_features(log), accelerate=accelerate, identity=identity)


def parse_cpu_features(output: str) -> frozenset[str] | None:
    found = re.search(r"system_info:.*CPU :(.*)", output)
    return frozenset(re.findall(r"(\w+) = 1", found[1])) if found else None


def parse_devices(output: str) -> tuple[Device, ...]:
    return tuple(
        Device(
            kind + number, _BACKENDS[kind.lower()], one_line(name), int(total) * MIB, min(int(free), int(total)) * MIB
        )
        for kind, number, name, total, free in _DEVICE.findall(output.rpartition("Available devices:")[2])
        if kind.lower() in _BACKENDS and int(total)
    )


def _check_usage(server: Path, usage: Outcome) -> None:
    if usage.status:
        raise _cannot_run(server, usage)
    flags = frozenset(_FLAG.findall(usage.output))
    if not {"--port", "--ctx-size"} <= flags:
        raise Problem(f"{server} is not llama.cpp's llama-server.", "Choose the program of that name.")
    lacking = sorted(REQUIRED_FLAGS - flags)
    if lacking or _REQUIRED_SPEC_TYPE not in usage.output:
        what = f"{server} is too old: it lacks {', '.join(lacking) or f'--spec-type {_REQUIRED_SPEC_TYPE}'}."
        raise Problem(what, "Use llama.cpp build 9222 or later, or let Elbowroom install one.")


def _cannot_run(server: Path, outcome: Outcome) -> Problem:
    if missing := _MISSING_LIBRARY.search(outcome.output):
        return Problem(
            f"{server} needs the library {missing[1] or missing[2]}.", "Install it, or choose another build."
        )
    if outcome.status in _NO_VISUAL_CPP_RUNTIME and not outcome.output.strip():
        return MissingRuntime(
            f"llama.cpp needs a recent Microsoft Visual C++ runtime, and did not start (status 0x{outcome.status:X}).",
            "Install the latest Visual C++ Redistributable from https://learn.microsoft.com/cpp/windows/"
            "latest-supported-vc-redist, and try again.",
        )
    said = one_line(outcome.output.strip().rpartition("\n")[2], 160) or f"exit status {outcome.status}"
    return Problem(f"{server} does not run on this computer ({said}).", "Choose another build of llama-server.")


def identity_of(program: Path) -> str:
    with using_file(program):
        status = program.stat()
    return f"{program.resolve()}, {status.st_size} bytes, changed at {status.st_mtime:.0f}"


def _beside(server: Path, name: str) -> Path | None:
    """Package managers link some programs into a shared folder, and keep the rest where they built them."""
    suffix = ".exe" if server.suffix.lower() == ".exe" else ""
    return next(
        (path for each in (server, server.resolve()) if (path := each.with_name(name + suffix)).is_file()), None
    )
