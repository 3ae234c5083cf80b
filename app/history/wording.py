"""Puts the history into words for the window and the command line: by model and day, with what changed."""

import threading
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from elbowroom.app.common.jobs import Job
from elbowroom.app.common.text import one_line
from elbowroom.app.common.units import count_text, memory_text, rate_text, size_text
from elbowroom.app.history.days import DayTotals, HistoryDay, ModelHistory
from elbowroom.app.history.record import RequestRecord, setup_of
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.planning.plan import Plan
from elbowroom.app.store.home import Home

NO_HISTORY = "No requests yet. Once a model has answered, its speeds are kept here, and never the words."
DAY_HEADINGS = ("Day", "Requests", "Writes/s", "Reads/s", "Least free VRAM")
_WRITES = DAY_HEADINGS.index("Writes/s")
_DAYS_SHOWN, _CHANGES_LISTED = 30, 5


@dataclass(frozen=True)
class DayView:
    label: str
    writing: float | None
    reading: float | None
    cells: tuple[str, ...]  # These follow the order of the model's headings.
    changes: str  # a sentence, or nothing
    mark: int | None  # its number among the days with changes
    summary: str


@dataclass(frozen=True)
class ModelHistoryView:
    key: str
    name: str
    headline: str
    days: tuple[DayView, ...]  # These are the last days on which it was used, oldest first.
    writes: bool

    @property
    def headings(self) -> tuple[str, ...]:
        return _for_role(DAY_HEADINGS, self.writes)

    @property
    def changes(self) -> str:
        """Say what the chart's marks stand for, newest first."""
        marked = [f"({day.mark}) {day.label}: {day.changes}" for day in reversed(self.days) if day.changes]
        more = ["Point at a day to see an earlier change."] if len(marked) > _CHANGES_LISTED else []
        return "\n".join([*marked[:_CHANGES_LISTED], *more]) or "Nothing that affects speed is known to have changed."


class HistoryReader:
    """Reads the history for display.

    Its calls wait for the disk, and after the first, `models` reads only new requests.
    """

    def __init__(self, home: Home) -> None:
        self._home, self._lock = home, threading.Lock()
        self._totals, self._row = DayTotals(), 0
        self._oldest: tuple[int, RequestRecord] | None = None

    def models(self, job: Job) -> list[ModelHistoryView]:
        from elbowroom.app.history.store import HistoryStore

        store = HistoryStore(self._home)
        with self._lock:
            if (oldest := store.oldest()) != self._oldest:  # it was cleared or trimmed, perhaps by another instance
                self._totals, self._row, self._oldest = DayTotals(), 0, oldest
            for row, record in store.after(self._row):
                job.check()
                self._totals.add(record)
                self._row = row
            return history_views(self._totals.models(), date.today())

    def clear(self) -> int:
        """Delete the history, and return how many requests it had."""
        from elbowroom.app.history.store import HistoryStore

        return HistoryStore(self._home).clear()


def model_to_show(models: Sequence[ModelHistoryView], chosen: str | None, running: Plan | None) -> ModelHistoryView:
    """Return the model that the user chose, or else the one that runs, or else the one that was used last."""
    by_key = {each.key: each for each in models}
    return by_key.get(chosen or "") or by_key.get(setup_of(running, "").model_key if running else "") or models[0]


def history_views(models: Sequence[ModelHistory], today: date) -> list[ModelHistoryView]:
    names = [_name(each) for each in models]
    uses = Counter(names)
    return [
        ModelHistoryView(
            model.setup.model_key,
            name if uses[name] == 1 else f"{name} ({one_line(model.setup.file)}, {size_text(model.setup.file_size)})",
            _headline(model, today) + _memory_sentence(model),
            _day_views(model.days[-_DAYS_SHOWN:], today, model.setup.role.writes),
            model.setup.role.writes,
        )
        for model, name in zip(models, names, strict=True)
    ]


def _name(model: ModelHistory) -> str:
    setup = model.setup
    name = one_line(setup.model if setup.quant in setup.model else f"{setup.model} {setup.quant}")
    return name if setup.role is ModelRole.CHAT else f"{name} ({setup.role})"


def _for_role(cells: tuple[str, ...], writes: bool) -> tuple[str, ...]:
    return cells if writes else cells[:_WRITES] + cells[_WRITES + 1 :]


def _memory_sentence(model: ModelHistory) -> str:
    memory = memory_text(model.setup.vram or 0, model.setup.ram or 0)
    return f" It was last loaded with {memory}, as planned." if memory else ""


def _headline(model: ModelHistory, today: date) -> str:
    """State the last two speeds without comparing them.

    Days differ in the length of their requests, so only the slowdown finding may say "slower".
    """
    writes = model.setup.role.writes
    measured = ((day.decode_tps if writes else day.prefill_tps, day.day) for day in model.days)
    if not (speeds := [(rate_text(speed), _when(day, today)) for speed, day in measured if speed]):
        return "No answer has been long enough to measure." if writes else "No request has been measured."
    before = f", and {speeds[-2][0]} {speeds[-2][1]}" if len(speeds) > 1 else ""
    return f"It {'wrote' if writes else 'read'} {speeds[-1][0]} tokens/s {speeds[-1][1]}{before}."


def _day_views(days: Sequence[HistoryDay], today: date, writes: bool) -> tuple[DayView, ...]:
    marks = {day.day: number for number, day in enumerate((day for day in reversed(days) if day.changes), 1)}
    return tuple(_day_view(day, marks.get(day.day), today, writes) for day in days)


def _day_view(day: HistoryDay, mark: int | None, today: date, writes: bool) -> DayView:
    label, changes = _label(day.day, today), one_line("; ".join(each.text for each in day.changes), 600)
    writing, reading = (rate_text(speed) if speed else "—" for speed in (day.decode_tps, day.prefill_tps))
    free = "—" if day.free_vram is None else size_text(day.free_vram)
    speeds = f"{writing} written, {reading} read" if writes else f"{reading} read"
    return DayView(
        label,
        day.decode_tps,
        day.prefill_tps,
        _for_role((day.day.isoformat(), f"{day.requests:,}", writing, reading, free), writes),
        f"{changes}." if changes else "",
        mark,
        f"{label}: {count_text(day.requests, 'request')}. Tokens/s: {speeds}.",
    )


def _label(day: date, today: date) -> str:
    year = "" if day.year == today.year else f" {day.year}"
    return {0: "Today", 1: "Yesterday"}.get((today - day).days, f"{day.day} {day:%b}{year}")


def _when(day: date, today: date) -> str:
    return _label(day, today).lower() if (today - day).days in (0, 1) else f"on {_label(day, today)}"
