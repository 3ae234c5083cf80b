"""Puts the loaded models and the recent requests into words, for the window and the terminal."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from elbowroom.app.common.text import one_line
from elbowroom.app.common.units import count_text, memory_text, rate_text, size_text
from elbowroom.app.engine.reading import Phase, Reading
from elbowroom.app.history.request_log import RequestRun, ServedRequest
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.session.status import State, Status

SERVED_HEADINGS = ("Time", "From", "Model", "Result", "Reads/s", "Writes/s")
_UNKNOWN = "—"


@dataclass(frozen=True)
class LoadedModel:
    runner: int
    name: str
    role: ModelRole
    summary: str  # This says where it runs.
    path: Path | None
    vram: int  # This and `ram` are planned.
    ram: int
    is_loading: bool

    @property
    def memory(self) -> str:
        return memory_text(self.vram, self.ram)

    @property
    def mark(self) -> str:
        """Say in a few words that it is loaded, and how much it takes in all."""
        return f"{'Loading' if self.is_loading else 'Loaded'} · {size_text(self.vram + self.ram)}"


def loaded_models(status: Status) -> list[LoadedModel]:
    """List the models that hold memory. Their order ignores which is current, so that rows do not jump."""
    models = (
        LoadedModel(
            each.runner,
            one_line(each.model_name),
            plan.role,
            plan.summary,
            plan.variant.path,
            plan.memory.vram,
            plan.memory.host.taken,
            each.state is State.LOADING,
        )
        for each in status.loaded
        if (plan := each.plan)
    )
    return sorted(models, key=lambda each: (list(ModelRole).index(each.role), each.runner))


def foremost(status: Status) -> Status:
    """Return the status that stands for all: the current model's, unless that rests while another is loaded."""
    if status.state in (State.STOPPED, State.ASLEEP):
        return next((each for each in status.others if each.wants_card), status)
    return status


def more_text(status: Status) -> str:
    """Count the models that are loaded beside the foremost one, or return an empty string if there are none."""
    first = foremost(status).runner
    count = sum(each.runner != first for each in status.loaded)
    return f"and {count_text(count, 'other model')}" if count else ""


def stop_text(status: Status) -> str:
    return "Stop all models" if sum(each.active for each in status.runners) > 1 else "Stop the model"


class CurrentModel:
    """Follows which model is the current one, so that no figures are shown under another's name."""

    def __init__(self) -> None:
        self._runner, self._name = 0, ""
        self._open: dict[int, int] = {}  # This has the runner of each open request.

    def changes_with(self, status: Status) -> bool:
        name = status.model_name if status.plan else self._name
        before, self._runner, self._name = (self._runner, self._name), status.runner, name
        return before != (status.runner, name)

    def owns(self, reading: Reading) -> bool:
        """Tell whether a reading is this model's. An answer that its predecessor began is reported to its end."""
        runner = self._open.setdefault(reading.number, self._runner)
        if reading.phase is Phase.IDLE:
            del self._open[reading.number]
        return runner == self._runner


def served_row(run: RequestRun) -> tuple[str, ...]:
    """Return the cells under SERVED_HEADINGS. The speeds are those of the run's last request."""
    request, reading = run.last, run.last.reading
    times = f" {run.count:,} times" if run.count > 1 else ""
    if request.failure:
        result = f"Failed{times}: {one_line(request.failure, 600)}"
    elif not reading or not reading.is_answered:
        result = f"Given up{times} by the program"
    elif times:
        result = f"Answered{times}"
    else:
        verb, tokens = ("Wrote", reading.written_tokens) if reading.writes else ("Read", reading.read_tokens)
        result = f"{verb} {count_text(tokens, 'token')}"
    speeds = (reading.prefill_tps, reading.decode_tps) if reading else (None, None)
    reads, writes = (rate_text(each) if each else _UNKNOWN for each in speeds)
    reads = "cached" if reading and reading.cached else reads
    return _clock(request), request.client, one_line(request.model, 80) or _UNKNOWN, result, reads, writes


def failure_text(request: ServedRequest) -> str:
    return f"At {_clock(request)}, a request from {request.client} failed. {one_line(request.failure, 600)}"


def served_title(request: ServedRequest) -> str:
    number = f" {request.reading.number}" if request.reading else ""
    return f"Request{number} from {request.client} to {one_line(request.model, 80) or request.route}"


def served_result(request: ServedRequest) -> str:
    if request.failure:
        return f"failed: {one_line(request.failure, 600)}"
    if not (reading := request.reading) or not reading.is_answered:
        return "given up by the program"
    work = [("read", reading.read_tokens, reading.prefill_tps), ("wrote", reading.written_tokens, reading.decode_tps)]
    return "; ".join(
        f"{verb} {count_text(tokens, 'token')}" + (f" at {rate_text(speed)} tokens/s" if speed else "")
        for verb, tokens, speed in work[: 1 + reading.writes]
    )


def _clock(request: ServedRequest) -> str:
    moment = datetime.fromtimestamp(request.time)
    return f"{moment:%H:%M:%S}" if moment.date() == datetime.now().date() else f"{moment.day} {moment:%b %H:%M}"
