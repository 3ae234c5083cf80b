"""Defines a finding: what was noticed, why, and what to do about it. Both live readings and logs produce them."""

from dataclasses import dataclass
from enum import StrEnum
from functools import partial

from elbowroom.app.planning.plan import Plan


class Cause(StrEnum):
    GPU_OUT_OF_MEMORY = "gpu_out_of_memory"
    HOST_OUT_OF_MEMORY = "host_out_of_memory"
    UNSUPPORTED_MODEL = "unsupported_model"
    DAMAGED_FILE = "damaged_file"
    GPU_NOT_USED = "gpu_not_used"
    DRIVER_PROBLEM = "driver_problem"
    UNSUPPORTED_CPU = "unsupported_cpu"
    BAD_SETTING = "bad_setting"
    PORT_IN_USE = "port_in_use"
    CONTEXT_OVERFLOW = "context_overflow"
    ACCESS_DENIED = "access_denied"
    PARTIAL_OFFLOAD = "partial_offload"
    HEALTHY = "healthy"
    UNKNOWN = "unknown"


class Severity(StrEnum):
    FAILURE = "failure"
    WARNING = "warning"  # it costs speed, or may soon fail
    NOTE = "note"  # an explanation, or a harmless alarm


@dataclass(frozen=True)
class Finding:
    id: str
    summary: str
    detail: str
    evidence: tuple[str, ...] = ()
    fix: str = ""  # The text includes the predicted gain, where there is one.
    severity: Severity = Severity.NOTE
    remedy: Plan | None = None  # what to start, where the app can apply the fix
    gain: float | None = None  # The fix would make a turn this many times as quick, where that is known.
    needs_engine: bool = False  # its fix is the official build of llama.cpp


warning = partial(Finding, severity=Severity.WARNING)
