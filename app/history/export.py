"""Exports the history as JSON, CSV and plain text. Requests are written as they are read, so that none is held."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import lru_cache
from itertools import chain, islice
from typing import Any, TextIO

from elbowroom.app.common.text import one_line
from elbowroom.app.common.units import mib
from elbowroom.app.history.days import DayTotals, ModelHistory
from elbowroom.app.history.record import EngineSetup, RequestRecord
from elbowroom.app.history.store import HistoryStore
from elbowroom.app.history.wording import NO_HISTORY, ModelHistoryView
from elbowroom.app.store.home import Home

# A spreadsheet may be set to split at semicolons, and then a cell also begins after one.
_FORMULA = re.compile(r"""(?:^|(?<=[;,]))(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")


def write_json(home: Home, out: TextIO) -> None:
    totals, records = DayTotals(), _records(home)
    out.write('{\n  "requests": [')
    for index, record in enumerate(records):
        out.write(f"{',' if index else ''}\n    {json.dumps(_request_json(record))}")
        totals.add(record)
    days = ",".join(f"\n    {json.dumps(day)}" for model in totals.models() for day in _days_json(model))
    out.write(f'\n  ],\n  "days": [{days}\n  ]\n}}\n')


def write_csv(home: Home, out: TextIO) -> None:
    records, writer = _records(home), csv.writer(out, lineterminator="\n")
    writer.writerow(_request_json(RequestRecord(EngineSetup("", "", "", 0, "", "", ()), 1e9)).keys())
    writer.writerows(map(_cell, _request_json(record).values()) for record in records)


def history_text(models: Sequence[ModelHistoryView]) -> str:
    legend = "Speeds are measured, in tokens a second: the median of each day."
    return "\n\n".join([*map(_model_text, models), legend]) if models else NO_HISTORY


def _model_text(model: ModelHistoryView) -> str:
    rows = [(model.headings, "What changed"), *((day.cells, day.changes) for day in model.days)]
    widths = [max(map(len, column)) for column in zip(*(cells for cells, _ in rows), strict=True)]
    lines = (
        "  ".join([cells[0].ljust(widths[0]), *map(str.rjust, cells[1:], widths[1:]), changes]).rstrip()
        for cells, changes in rows
    )
    return "\n".join([f"{model.name}: {model.headline}", *(f"  {line}" for line in lines)])


def _records(home: Home) -> Iterator[RequestRecord]:
    """Iterate over the records.

    The first is read at once, so that a history that cannot be opened fails before anything is printed.
    """
    records = (record for _, record in HistoryStore(home).after())
    return chain(list(islice(records, 1)), records)


def _request_json(record: RequestRecord) -> dict[str, Any]:
    setup = record.setup
    return {
        "time": datetime.fromtimestamp(record.time).astimezone().isoformat(timespec="seconds"),
        "client": record.client,
        "model": setup.model,
        "quant": setup.quant,
        "file": setup.file,
        "engine": setup.engine,
        "engine_id": setup.engine_id,
        "settings": dict(setup.settings),
        "outcome": record.outcome,
        "alone": bool(record.alone),
        "engine_timed": bool(record.engine_timed),
        "prompt_tokens": record.prompt_tokens,
        "cached_tokens": record.cached_tokens,
        "answer_tokens": record.answer_tokens,
        "draft_tokens_accepted": record.accepted_tokens,
        "prefill_tps": _rounded(record.prefill_tps),
        "decode_tps": _rounded(record.decode_tps),
        "first_token_s": _rounded(record.first_token_seconds),
        "free_vram_mib": None if record.free_vram is None else mib(record.free_vram),
        "programs_mib": None if record.programs is None else {name: mib(size) for name, size in record.programs},
        "busy_program": record.busy_program,
        **_load_json(setup),
        "requests": record.requests,
    }


def _load_json(setup: EngineSetup) -> dict[str, Any]:
    sizes = {"vram_mib": setup.vram, "ram_mib": setup.ram}
    return {"role": setup.role.value, **{name: None if size is None else mib(size) for name, size in sizes.items()}}


def _days_json(model: ModelHistory) -> Iterator[dict[str, Any]]:
    for day in model.days:
        yield {
            "day": day.day.isoformat(),
            "model": model.setup.model,
            "quant": model.setup.quant,
            "file": model.setup.file,
            "requests": day.requests,
            "prefill_tps": _rounded(day.prefill_tps),
            "decode_tps": _rounded(day.decode_tps),
            "free_vram_mib": None if day.free_vram is None else mib(day.free_vram),
            "changes": [{"kind": each.kind, "text": each.text} for each in day.changes],
            **_load_json(day.setup),
        }


def _rounded(figure: float | None) -> float | None:
    return None if figure is None else round(figure, 4)


def _cell(value: object) -> object:
    if isinstance(value, dict):
        value = "; ".join([f"{name}={each}" for name, each in value.items()])
    if isinstance(value, bool):
        return "true" if value else "false"
    return _as_text(value) if isinstance(value, str) else value


@lru_cache(maxsize=256)
def _as_text(text: str) -> str:
    """Put an apostrophe before what a spreadsheet would run as a formula, so that it is shown as text."""
    return _FORMULA.sub("'", one_line(text, 2000))
