"""Runs every live rule, and keeps their findings from flickering."""

import math
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from elbowroom.app.common.errors import Problem
from elbowroom.app.diagnosis.finding import Finding, Severity
from elbowroom.app.diagnosis.live import card, limits, memory, processor, requests
from elbowroom.app.diagnosis.live.observation import Observation
from elbowroom.app.diagnosis.speeds import Comparison, compare_prefill
from elbowroom.app.planning.pace import FELT, felt_gain

_RULES: tuple[Callable[[Observation], Finding | None], ...] = (
    requests.context_filling,
    memory.vram_spilling,
    memory.weights_paging,
    memory.desktop_growing,
    card.gpu_not_used,
    card.throttling,
    card.gpu_taken,
    processor.cpu_taken,
    processor.too_many_threads,
    processor.no_avx2,
    processor.blas_prefill,
    requests.speculation_loses,
    requests.expert_cache_loses,
    memory.vram_came_free,
    requests.context_reread,
    requests.tools_dropped,
    card.narrow_link,
)
# A speed that was measured beside one of these says nothing about the machine.
HINDRANCES = frozenset(
    {"vram_spilling", "weights_paging", "gpu_lost", "gpu_not_used", "throttling", "cpu_taken", "gpu_taken"}
)
_EXPLAIN_A_SHORTFALL = HINDRANCES | {"too_many_threads", "speculation_loses", "expert_cache_loses"}
_BLOCKING = ("gpu_lost", "context_full")
_AMPLE = 60.0  # Beyond this many tokens a second, the fixed costs of each token make any prediction rough.
_HELD_BACK = 2.0  # Being this many times slower than predicted is well beyond the prediction's own error.
_FEWEST_WRITTEN, _FEWEST_READ = 4, 200  # tokens
# A finding must hold for this many seconds before it shows, since programs often take memory for a moment.
_PATIENCE = {"gpu_lost": 2.0, "desktop_growing": 2.0, "room_came_free": 5.0}
_LINGER = 8.0
_COMPILING = "The first request of a kind can be slow while the driver compiles kernels, so this one is not judged"


@dataclass(frozen=True)
class Findings:
    prefill: Finding  # This and `decode` say what limits reading and writing.
    decode: Finding
    others: tuple[Finding, ...] = ()  # the largest gain first
    writing: Comparison | None = None  # This is from the newest request that wrote enough to judge by.
    reading: Comparison | None = None  # This is from the newest request that read enough.
    held_back: bool = False  # writing is far slower than predicted

    @property
    def all(self) -> tuple[Finding, ...]:
        return self.prefill, self.decode, *self.others


def examine(seen: Observation) -> Findings:
    """Return the findings that hold at this instant. FindingDebouncer steadies them over time."""
    # The other rules would give advice about a card that is not there.
    found = [lost] if (lost := card.gpu_lost(seen)) else list(_findings(seen))
    others = by_gain([_with_gain(finding, seen) for finding in found])
    if not (cause := next((each for each in others if each.id in _EXPLAIN_A_SHORTFALL), None)):
        seen = seen.without_compiling()
    decode, written = limits.decode_limit(seen), seen.written
    writing = seen.decode if written and written.written_tokens >= _FEWEST_WRITTEN else None
    # What was measured outranks what was predicted.
    held_back = bool(writing and seen.shortfall >= _HELD_BACK and (cause or (writing.measured or 0) < _AMPLE))
    if held_back:
        why = f"{cause.summary} {cause.detail}" if cause else limits.UNEXPLAINED
        summary = f"Writing is {seen.shortfall:.1f} times slower than it should be."
        decode = replace(decode, summary=summary, detail=f"{why} Apart from that: {decode.summary}")
    long = next((each for each in reversed(seen.readings) if each.read_tokens >= _FEWEST_READ), None)
    prefill = limits.prefill_limit(seen)
    if seen.reading and seen.reading.number in seen.compiling and not cause:
        prefill = replace(prefill, evidence=(*prefill.evidence, _COMPILING))
    return Findings(prefill, decode, others, writing, compare_prefill(seen.plan, long), held_back)


def _findings(seen: Observation) -> Iterator[Finding]:
    for rule in _RULES:
        with suppress(Problem):  # a remedy that cannot be planned must not end a healthy engine
            if finding := rule(seen):
                yield finding


def _with_gain(finding: Finding, seen: Observation) -> Finding:
    """Give a finding the gain of its fix. A warning whose fix nobody would feel becomes a note."""
    if finding.id in _BLOCKING:
        return replace(finding, gain=math.inf)
    if finding.gain is not None:
        return finding if finding.gain >= FELT else replace(finding, severity=Severity.NOTE)
    predicted = felt_gain(seen.plan, finding.remedy) if finding.remedy else 1
    gain = max(predicted, seen.shortfall if finding.id in _EXPLAIN_A_SHORTFALL else 1)
    return replace(finding, gain=gain) if gain > 1 else finding


class FindingDebouncer:
    """Shows a finding once it has held for a while, and until it has been gone for a while."""

    def __init__(self, dismissed: Container[str] = ()) -> None:
        """`dismissed` holds the ids that are never shown. It may grow meanwhile."""
        self._since: dict[str, float] = {}
        self._shown: dict[str, tuple[Finding, float]] = {}
        self._dismissed = dismissed

    def steady(self, found: Sequence[Finding], now: float) -> tuple[Finding, ...]:
        self._since = {finding.id: self._since.get(finding.id, now) for finding in found}
        for finding in found:
            if finding.id in self._shown or now - self._since[finding.id] >= _PATIENCE.get(finding.id, 0):
                self._shown[finding.id] = (finding, now)
        # Findings about the context follow from a request, so they do not waver, and need not linger.
        self._shown = {
            key: (finding, seen)
            for key, (finding, seen) in self._shown.items()
            if key in self._since or (now - seen < _LINGER and not key.startswith("context_"))
        }
        return by_gain([finding for key, (finding, _) in self._shown.items() if key not in self._dismissed])


def by_gain(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """Sort the largest gain first. A warning without a figure counts as the smallest gain that can be felt."""
    return tuple(sorted(findings, key=lambda each: -max(each.gain or 1, 1 if each.severity is Severity.NOTE else FELT)))
