"""Decides whether a model was faster before.

It compares like with like, so noise or a longer context is no slowdown.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from statistics import median

from elbowroom.app.common.units import age_text, rate_text
from elbowroom.app.diagnosis.finding import Finding, warning
from elbowroom.app.hardware.programs import is_our_model
from elbowroom.app.history.days import ConditionChange, program_changes, setup_changes
from elbowroom.app.history.record import EngineSetup, RequestRecord

_IN_A_ROW = 3  # This many slow requests make a slowdown, and this many earlier ones make a speed to compare with.
_SLOW = 0.75  # A request is slow below this share of the earlier speed.
_UNMISTAKABLE = 0.5  # one request this slow is enough, where something has changed too
_SAME_DEPTH, _SAME_DEPTH_SHARE = 256, 0.2  # Two depths are alike within this many tokens, or this share of them.
_FIXES = {
    "engine": "Choose the earlier engine in Settings, or with `elbowroom engines --use`.",
    "settings": "Load the model again when more memory is free, or with the earlier settings.",
}


@dataclass(frozen=True)
class _Work:
    name: str
    speed: Callable[[RequestRecord], float | None]
    alike: Callable[[RequestRecord, RequestRecord], bool]


@dataclass(frozen=True)
class _Faster:
    """Sums up the earlier requests, of one day and one setup, that were like a slow one but faster."""

    speed: float
    count: int
    typical: RequestRecord


def slower_than_before(records: Sequence[RequestRecord]) -> Finding | None:
    """Report a slowdown among `records`, which come oldest first.

    The newest says which model file, engine and settings are judged.
    """
    if not records:
        return None
    setup = records[-1].setup
    same_file = [each for each in records if (each.setup.file, each.setup.file_size) == (setup.file, setup.file_size)]
    return _slowdown(_WRITING, same_file, setup) or _slowdown(_READING, same_file, setup)


def _slowdown(work: _Work, records: Sequence[RequestRecord], setup: EngineSetup) -> Finding | None:
    measured = [(each, speed) for each in records if (speed := work.speed(each))]
    if not measured or measured[-1][0].setup != setup:
        return None
    newest, speed = measured[-1]
    earlier, latest = measured[:-_IN_A_ROW], measured[-_IN_A_ROW:]
    found = [_faster(work, earlier, each, slow / _SLOW) for each, slow in latest]
    if all(found) and found[-1]:
        return _finding(work, newest, speed, found[-1])
    faster = _faster(work, measured[:-1], newest, speed / _UNMISTAKABLE)
    return _finding(work, newest, speed, faster) if faster and _changes(faster.typical, newest) else None


def _faster(
    work: _Work, earlier: Sequence[tuple[RequestRecord, float]], slow: RequestRecord, least: float
) -> _Faster | None:
    """Find the latest day and setup whose requests of this kind were usually faster than `least`."""
    groups: defaultdict[tuple[date, EngineSetup], list[tuple[RequestRecord, float]]] = defaultdict(list)
    for each, speed in reversed(earlier):
        if work.alike(each, slow):
            groups[date.fromtimestamp(each.time), each.setup].append((each, speed))
    # Someone who asks one question a day has no day with enough of them, so a setup's days also count together.
    by_setup: defaultdict[EngineSetup, list[tuple[RequestRecord, float]]] = defaultdict(list)
    for (_, setup), group in groups.items():
        by_setup[setup] += group
    for group in (*groups.values(), *by_setup.values()):
        speeds = sorted(speed for _, speed in group)
        # Where many of the earlier ones were as slow, the speed merely varies.
        if len(group) >= _IN_A_ROW and median(speeds) >= least and speeds[len(speeds) // 4] >= 0.9 * least:
            return _Faster(median(speeds), len(group), next(each for each, speed in group if speed >= least))
    return None


def _changes(then: RequestRecord, now: RequestRecord) -> list[ConditionChange]:
    """List the changes that could have caused a slowdown. A program that gave memory back is left out."""
    before = dict(then.programs or ())
    grown = {name for name, size in now.programs or () if size > before.get(name, 0) and not is_our_model(name)}
    changes = [each for each in program_changes(then.programs, now.programs) if each.subject in grown]
    if (busy := now.busy_program) and busy != then.busy_program:
        changes.append(ConditionChange("program", busy, f"{busy} using the processor"))
    return changes + setup_changes(then.setup, now.setup)


def _finding(work: _Work, slow: RequestRecord, speed: float, faster: _Faster) -> Finding:
    days = (date.fromtimestamp(slow.time) - date.fromtimestamp(faster.typical.time)).days
    when = age_text(days) if days > 0 else "earlier today"
    if changes := _changes(faster.typical, slow):
        detail = f"What has changed since: {'; '.join(each.text for each in changes)}."
        fix = _FIXES.get(changes[0].kind) or f"Close {changes[0].subject}, then load the model again."
    else:
        detail = "The engine and the settings are the same, and no other program is known to have taken the card."
        fix = "Check for heat, a power-saving mode, a busy program or a new graphics driver."
    now, then = rate_text(speed), rate_text(faster.speed)
    return warning(
        "slower_than_before",
        f"{work.name} is {min(1 - speed / faster.speed, 0.99):.0%} slower than it was {when}.",
        detail,
        (
            f"Measured now: {now} tokens/s, with a prompt of {slow.prompt_tokens:,} tokens",
            f"Measured before: {then} tokens/s, the median of {faster.count} similar requests",
        ),
        f"{fix} {work.name} may then go from {now} back to about {then} tokens/s.",
        gain=faster.speed / speed,
    )


def _near(one: float, other: float) -> bool:
    return abs(one - other) <= max(_SAME_DEPTH, _SAME_DEPTH_SHARE * min(one, other))


def _wrote_alike(one: RequestRecord, other: RequestRecord) -> bool:
    if not _near(one.prompt_tokens + one.answer_tokens / 2, other.prompt_tokens + other.answer_tokens / 2):
        return False
    # Speculation is faster on text that is easy to guess, which says nothing about the machine.
    luck = abs(one.accepted_tokens / one.answer_tokens - other.accepted_tokens / other.answer_tokens)
    return luck <= 0.05 or dict(one.setup.settings).get("spec_type") != dict(other.setup.settings).get("spec_type")


def _read_alike(one: RequestRecord, other: RequestRecord) -> bool:
    """Tell whether two prompts are alike in length.

    A short one fills no batch, so it is read more slowly than a long one.
    """
    fewer, more = sorted((one.read_tokens, other.read_tokens))
    return more <= 1.2 * fewer and _near(one.prompt_tokens, other.prompt_tokens)


_WRITING = _Work("Writing", lambda record: record.writing, _wrote_alike)
_READING = _Work("Reading", lambda record: record.reading, _read_alike)
