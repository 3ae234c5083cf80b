"""Says why our own engine ended, from all that it printed.

The exit status counts least, since a crash often follows from an earlier cause.
"""

import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from elbowroom.app.common.errors import EngineTooOld, Problem
from elbowroom.app.common.text import one_line
from elbowroom.app.diagnosis.finding import Cause, Severity
from elbowroom.app.diagnosis.logs.shortage import Buffer, Shortage
from elbowroom.app.engine.child import BLOCKED, KILLED, BlockedBySystem

if TYPE_CHECKING:
    from elbowroom.app.diagnosis.logs.diagnose import Diagnosis

_REMOTE_FAILED = re.compile(
    r"(?:Remote RPC server crashed|RPC server version mismatch|RPC hello|Failed to connect to).*"
)
_PINNING_FAILED = re.compile(r"(?im)^.*(?:failed|unable) to allocate .{0,30}(?:pinned memory|\w_Host buffer).*")
# ggml prints where it aborts at once. The reason goes through the log, which an abort on Windows does not flush.
# See https://github.com/ggml-org/llama.cpp/issues/23210.
_ABORT_REASON = re.compile(r"(?:CUDA|ROCm) error: \w.*|GGML_ASSERT\(.*")
_GPU_ABORT = re.compile(r"\.cu:\d+: (?:CUDA|ROCm) error")
_LOG_PREFIX = re.compile(r"^\d+(?:\.\d+){3} [A-Z] ")  # the time since its start, and the level
_ILLEGAL_INSTRUCTION = (-4, 0xC000001D)
_SEGMENTATION_FAULT = (-11, 0xC0000005)
# These mean that a mapped file can no longer be read: SIGBUS on Linux and macOS, and STATUS_IN_PAGE_ERROR on Windows.
_FILE_UNREADABLE = (-10 if sys.platform == "darwin" else -7, 0xC0000006)
_ABORTED_ON_WINDOWS = 0xC0000409
_NEWER_PROCESSOR = ("This llama.cpp was built for a newer processor.", "Choose another build.")
_FREE_RAM = "Close other programs, or choose a smaller model."
# A log's own advice is in llama.cpp's flags. Here the flags are ours, so the user needs other advice.
_MODEL_CAUSES = {
    Cause.UNSUPPORTED_MODEL: (
        "This llama.cpp does not know this kind of model.",
        "Update llama.cpp, or choose another model. In a terminal, `elbowroom engines --install` updates it.",
    ),
    Cause.DAMAGED_FILE: (
        "The model's file is damaged or incomplete, or was made for another program.",
        "Download it again, or choose another.",
    ),
}
_CAUSES = _MODEL_CAUSES | {
    Cause.GPU_OUT_OF_MEMORY: ("The GPU ran out of memory.", "Close programs that use it, or choose a smaller model."),
    Cause.HOST_OUT_OF_MEMORY: ("System memory ran out.", _FREE_RAM),
    Cause.DRIVER_PROBLEM: (
        "The GPU's driver failed.",
        f"Start again. If it comes back, update {'macOS' if sys.platform == 'darwin' else 'the driver'}.",
    ),
    Cause.UNSUPPORTED_CPU: _NEWER_PROCESSOR,
    Cause.PORT_IN_USE: ("Another program took the engine's port.", "Start again."),
    Cause.ACCESS_DENIED: ("llama.cpp was denied access to something that it needs.", "Check the file's permissions."),
    Cause.BAD_SETTING: (
        "This llama.cpp refused one of the settings.",
        "Leave the setting to Elbowroom, or choose another build.",
    ),
}
# The log's own advice for these names no flag, and the usual advice for their cause would mislead.
_OF_THE_SYSTEM = ("blocked_by_system", "system_too_old", "metal_shaders")
_NO_CODE = "Close programs that use the GPU, and start again. If it comes back, update the driver or change the build."


@dataclass(frozen=True)
class EngineExit:
    problem: Problem
    shortage: Shortage | None = None  # This is set only on evidence that memory was the cause.
    remote_said: str | None = None  # These are the engine's words, where another computer failed it.
    silent_crash: bool = False  # it crashed, and its log does not say why
    pinning_failed: bool = False
    killed: bool = False  # Someone killed it, and not for lack of memory.
    cause: Cause = Cause.UNKNOWN
    may_be_memory: bool = False  # it ended as CUDA does both on a full card and for other reasons


def _diagnose(output: str) -> "Diagnosis":
    """The rules for logs are slow to import, and a start that goes well needs none of them."""
    from elbowroom.app.diagnosis.logs.diagnose import diagnose

    return diagnose(output)


def refusal_of_model(output: str) -> Problem | None:
    """Return the problem if the model's file itself is at fault, so that no other plan would load either."""
    found = _diagnose(output)
    return _kind_of_problem(found)(*_quoting(found)) if found.cause in _MODEL_CAUSES else None


def cannot_go_on(output: str) -> bool:
    """Tell whether the engine has lost its GPU or run out of memory.

    If it stayed up, it would fail every later request too.
    """
    found = _diagnose(output)
    return found.shortage is not None or found.findings[0].id == "gpu_lost"


def pinning_failure(output: str) -> str | None:
    """Return the log's line about failing to pin memory, if any. llama.cpp may carry on, with RAM that is neither quick
    to copy nor able to be paged.
    """
    return found[0] if (found := _PINNING_FAILED.search(output)) else None


def judge_exit(status: int, output: str, log: Path, killed_for_memory: bool = False) -> EngineExit:
    """Say why the engine ended.

    `killed_for_memory` is whether the system has killed any process for lack of memory since the engine started.
    """
    found, shortage, silent_crash = _diagnose(output), None, False
    # Neither a mere warning nor a request that was refused or given up on explains why the engine ended.
    first = found.findings[0]
    explains = first.severity is Severity.FAILURE and not found.of_request and first.id != "client_gave_up"
    cause = found.cause if explains else Cause.UNKNOWN
    reason = _ABORT_REASON.search(output)
    if status == BLOCKED:
        return EngineExit(BlockedBySystem(), cause=Cause.ACCESS_DENIED)
    if cause in _CAUSES:
        (what, next_step), shortage = _quoting(found), found.shortage
    elif status == KILLED and killed_for_memory:
        what, next_step = "System memory ran out, and the system killed llama.cpp.", _FREE_RAM
        shortage = Shortage(False, Buffer.UNKNOWN, None, None)
    elif status == KILLED:
        what, next_step = "llama.cpp was killed, by someone or by the system.", "Start it again."
    elif status in _ILLEGAL_INSTRUCTION:
        what, next_step = _NEWER_PROCESSOR
    elif status in _FILE_UNREADABLE:
        what = "llama.cpp stopped with a bus error. The model's file was probably overwritten, or its disk is gone."
        next_step = "Check that the file is there and whole, and start again."
    elif status == _ABORTED_ON_WINDOWS and reason:
        what = f"llama.cpp stopped itself, and said: “{one_line(reason[0], 160)}”"
        next_step = "Start again. If it comes back, update llama.cpp and the GPU's driver."
    elif status == _ABORTED_ON_WINDOWS:
        what = "llama.cpp stopped itself (status 0xC0000409), and its reason was lost. That is often a CUDA error."
        next_step = "Close programs that use the GPU, and start again. If it comes back, update the driver."
    else:
        what, next_step = f"llama.cpp stopped (exit status {status}), and named no cause.", "Start it again."
        silent_crash = status in _SEGMENTATION_FAULT
    problem = _kind_of_problem(found)(what, f"{next_step} Its output is in {log}.")
    aborted = (
        status == _ABORTED_ON_WINDOWS and not reason and (cause is Cause.UNKNOWN or bool(_GPU_ABORT.search(output)))
    )
    remote = _REMOTE_FAILED.search(output)
    return EngineExit(
        problem,
        shortage,
        remote and one_line(remote[0], 160),
        silent_crash,
        bool(pinning_failure(output)),
        status == KILLED and not shortage,
        cause,
        aborted or found.findings[0].id == "no_code_for_gpu",
    )


def _kind_of_problem(found: "Diagnosis") -> type[Problem]:
    return EngineTooOld if found.cause is Cause.UNSUPPORTED_MODEL and found.newer_helps else Problem


def _quoting(found: "Diagnosis") -> tuple[str, str]:
    (what, next_step), evidence = _CAUSES[found.cause], found.findings[0].evidence
    if found.findings[0].id in _OF_THE_SYSTEM:
        what, next_step = found.findings[0].summary, found.findings[0].fix
    if found.findings[0].id == "no_code_for_gpu":
        what, next_step = f"{found.findings[0].summary} {found.findings[0].detail}", _NO_CODE
    if not found.newer_helps:
        what, next_step = found.findings[0].summary, "Choose a current file of this model that was made for llama.cpp."
    said = evidence and one_line(_LOG_PREFIX.sub("", evidence[0]), 160)
    return f"{what} llama.cpp said: “{said}”" if said else what, next_step
