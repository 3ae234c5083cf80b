"""Sums up each model's speeds by day, and finds what changed between the days."""

from array import array
from dataclasses import dataclass
from datetime import date
from statistics import median

from elbowroom.app.common.units import MIB, size_text
from elbowroom.app.history.record import EngineSetup, Programs, RequestRecord, SettingValue

_NOTICEABLE = 400 * MIB  # a browser's share of the card wanders by less
_LABELS = {
    "ctx_size": "context",
    "n_gpu_layers": "layers on the GPU",
    "batch_size": "batch",
    "ubatch_size": "micro-batch",
    "flash_attn": "flash attention",
    "cache_type_k": "key cache",
    "cache_type_v": "value cache",
    "parallel": "requests at once",
    "n_cpu_moe": "layers with experts in RAM",
    "parts_in_ram": "parts in RAM",
    "spec_type": "speculation",
    "gpus": "GPU",
    "flags": "extra flags",
}

_MOST_CHANGES = 8  # A day lists at most this many changes.


@dataclass(frozen=True)
class ConditionChange:
    kind: str  # engine, settings or program
    subject: str  # This is the program's name, for a change of that kind.
    text: str  # a phrase that can stand in a list


def setup_changes(old: EngineSetup, new: EngineSetup) -> list[ConditionChange]:
    changes = []
    if old.engine_id != new.engine_id:
        was = "" if old.engine == new.engine else f", was {old.engine}"
        changes.append(ConditionChange("engine", "", f"a new engine ({new.engine}{was})"))
    before, after = dict(old.settings), dict(new.settings)
    if differences := [
        f"{_LABELS.get(name, name.replace('_', ' '))} from {_shown(before.get(name))} to {_shown(after.get(name))}"
        for name in sorted(before | after)
        if before.get(name) != after.get(name)
    ]:
        changes.append(ConditionChange("settings", "", f"other settings ({', '.join(differences)})"))
    return changes


def program_changes(old: Programs | None, new: Programs | None) -> list[ConditionChange]:
    if old is None or new is None:
        return []
    before, after, changes = dict(old), dict(new), []
    for name in after | before:
        then, now = before.get(name, 0), after.get(name, 0)
        if abs(now - then) >= _NOTICEABLE:
            was = f", was {size_text(then)}" if then else ""
            text = f"{name} on the card ({size_text(now)}{was})" if now else f"{name} off the card"
            changes.append(ConditionChange("program", name, text))
    return changes


def _shown(value: SettingValue | None) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return "none" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


@dataclass(frozen=True)
class HistoryDay:
    day: date
    requests: int
    decode_tps: float | None  # This and `prefill_tps` are the day's medians.
    prefill_tps: float | None
    free_vram: int | None  # This is the least of the day.
    changes: tuple[ConditionChange, ...]
    setup: EngineSetup  # This is the day's last.


@dataclass(frozen=True)
class ModelHistory:
    setup: EngineSetup  # This is the setup that was used last.
    days: tuple[HistoryDay, ...]  # oldest first


class DayTotals:
    def __init__(self) -> None:
        self._models: dict[tuple[str, int], _Model] = {}

    def add(self, record: RequestRecord) -> None:
        key = (record.setup.file, record.setup.file_size)
        if not (model := self._models.get(key)):
            model = self._models[key] = _Model(record.setup)
        model.add(record)

    def models(self) -> list[ModelHistory]:
        """Return each model's days, with the model that was used last first."""
        return [
            ModelHistory(model.setup, tuple(totals.summary(day) for day, totals in sorted(model.days.items())))
            for model in sorted(self._models.values(), key=lambda model: -model.last_used)
        ]


class _Speeds:
    """Collects a day's speeds. Short or overlapping requests count only on a day that has no others."""

    def __init__(self) -> None:
        self._comparable, self._others = array("d"), array("d")

    def add(self, comparable: float | None, measured: float | None) -> None:
        if measured:
            (self._comparable if comparable else self._others).append(measured)

    def median(self) -> float | None:
        return median(speeds) if (speeds := self._comparable or self._others) else None


class _Day:
    def __init__(self, setup: EngineSetup) -> None:
        self.setup, self.requests = setup, 0
        self.writing, self.reading = _Speeds(), _Speeds()
        self.free_vram: int | None = None
        self.changes: dict[tuple[str, str], ConditionChange] = {}

    def note(self, changes: list[ConditionChange]) -> None:
        for change in changes:  # a program that comes and goes all day is named once
            if len(self.changes) < _MOST_CHANGES or change.kind == "engine":
                self.changes.setdefault((change.kind, change.subject or change.text), change)

    def summary(self, day: date) -> HistoryDay:
        speeds, changes = (self.writing.median(), self.reading.median()), tuple(self.changes.values())
        return HistoryDay(day, self.requests, *speeds, self.free_vram, changes, self.setup)


class _Model:
    def __init__(self, setup: EngineSetup) -> None:
        self.setup, self.last_used = setup, 0.0
        self.days: dict[date, _Day] = {}
        # These are as of the last noted change, so that slow growth adds up to a change.
        self._programs: Programs | None = None

    def add(self, record: RequestRecord) -> None:
        if not (day := self.days.get(when := date.fromtimestamp(record.time))):
            day = self.days[when] = _Day(record.setup)
        day.setup = record.setup
        day.requests += record.requests
        day.writing.add(record.writing, record.decode_tps)
        day.reading.add(record.reading, record.prefill_tps)
        if (free := record.free_vram) is not None and (day.free_vram is None or free < day.free_vram):
            day.free_vram = free
        if record.setup is not self.setup:
            day.note(setup_changes(self.setup, record.setup))
        if self._programs is None:
            self._programs = record.programs
        elif record.programs != self._programs and (changes := program_changes(self._programs, record.programs)):
            day.note(changes)
            self._programs = record.programs
        self.setup, self.last_used = record.setup, max(self.last_used, record.time)
