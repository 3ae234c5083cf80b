"""Prepares the requests and the charts of a running model, for the monitors of the window and the terminal."""

from collections import deque
from dataclasses import dataclass

from elbowroom.app.common.jobs import Progress
from elbowroom.app.common.units import count_text, duration_text, rate_text
from elbowroom.app.diagnosis.live.observation import Sample
from elbowroom.app.diagnosis.speeds import compare_decode, compare_prefill, guessing_text
from elbowroom.app.engine.reading import Phase, Reading
from elbowroom.app.planning.plan import Plan

REQUEST_HEADINGS = ("#", "From", "State", "Prompt", "Cached", "Reads/s", "First token", "Answer", "Writes/s")
_STATES = {Phase.PREFILL: "Reading", Phase.DECODE: "Writing", Phase.IDLE: "Done"}
_UNKNOWN = "—"

SPAN = 120.0  # seconds that are kept
_RATE_WINDOW = 0.4  # A window of fewer seconds would show the jitter of single tokens.
_REQUESTS_KEPT = 50


def request_row(reading: Reading) -> tuple[str, ...]:
    return (
        str(reading.number),
        reading.client,
        "Stopped" if reading.was_stopped else "Failed" if reading.error else _STATES[reading.phase],
        f"{reading.prompt_tokens:,}" if reading.prompt_tokens else _UNKNOWN,
        f"{reading.cached_tokens:,}" if reading.prompt_tokens else _UNKNOWN,
        "cached" if reading.cached else rate_text(reading.prefill_tps) if reading.prefill_tps else _UNKNOWN,
        _UNKNOWN if reading.first_token_seconds is None else duration_text(reading.first_token_seconds),
        f"{reading.written_tokens:,}",
        rate_text(reading.decode_tps) if reading.decode_tps else _UNKNOWN,
    )


def prefill_progress(plan: Plan, reading: Reading, now: float) -> Progress:
    """Estimate how much of a prompt has been read.

    The engine reports once for each batch, which can take a minute, so the time in between is predicted.
    """
    total, cached = reading.prompt_tokens - reading.cached_tokens, reading.cached_tokens
    if total <= 0:
        return Progress("Reading the prompt")
    expected = plan.prompt_time_at(total, cached).total
    if reading.read_tokens and reading.read_seconds:
        expected *= reading.read_seconds / plan.prompt_time_at(reading.read_tokens, cached).total
    elapsed = now - reading.started
    in_hand = min(reading.read_tokens + plan.settings.context.ubatch, total)
    done = int(min(max(total * elapsed / expected, reading.read_tokens), in_hand))
    left = expected - elapsed
    return Progress("Reading the prompt", done, total, "tokens", left if left > 0 else None)


def activity(reading: Reading | None) -> str:
    if reading is None:
        return "Waiting for a first request"
    if reading.error:
        return f"The last request {'was cut short' if reading.was_stopped else 'failed'}: {reading.error}"
    if reading.first_token_seconds is None:
        return "Reading the prompt" if reading.phase is Phase.PREFILL else "The last request was stopped"
    verb = "Writing" if reading.phase is Phase.DECODE else "Wrote"
    written = count_text(reading.written_tokens, "token")
    return f"{verb} {written}; the first came after {duration_text(reading.first_token_seconds)}"


def speed_lines(plan: Plan, reading: Reading) -> list[str]:
    lines = []
    for name, speed, tokens in (
        ("Reading the prompt (prefill)", compare_prefill(plan, reading), reading.read_tokens),
        ("Writing (decode)", compare_decode(plan, reading), reading.written_tokens),
    ):
        said = "too short to measure" if reading.phase is Phase.IDLE else "not measured yet"
        if speed.measured:
            said = f"{rate_text(speed.measured)} tokens/s over {tokens:,} tokens"
        lines.append(f"{name}: {said} (predicted {rate_text(speed.predicted)})")
    lines += [f"Guessing ahead: {text}"] if (text := guessing_text(plan, reading)) else []
    return ["Reading the prompt (prefill): cached", *lines[1:]] if reading.cached else lines


@dataclass(frozen=True)
class Point:
    time: float
    value: float
    run: int = 0  # points of one run are joined by a line


@dataclass(frozen=True)
class Span:
    start: float
    end: float
    phase: Phase


class Timeline:
    def __init__(self) -> None:
        self.samples: deque[Sample] = deque()
        self.prefill: deque[Point] = deque()
        self.decode: deque[Point] = deque()
        self.requests: dict[int, Reading] = {}  # oldest first
        self._plotted: dict[int, Reading] = {}
        self._seen: dict[int, float] = {}
        self._engine_started, self._last_before = 0.0, -1

    @property
    def latest(self) -> Reading | None:
        """Return the newest request, if it went to the engine that is running."""
        newest = next(reversed(self.requests.values()), None)
        return newest if newest and newest.number > self._last_before else None

    @property
    def sample(self) -> Sample | None:
        """Return the newest sample, if it is of the engine that is running."""
        return self.samples[-1] if self.samples and self.samples[-1].time >= self._engine_started else None

    def age(self, reading: Reading, now: float) -> float | None:
        """Return the seconds since a request ended, or None while it is at work."""
        return now - self._seen[reading.number] if reading.phase is Phase.IDLE else None

    def restart(self, now: float, keeps_charts: bool = True) -> None:
        """Note that a new engine has started. Charts that carry on show before and after side by side."""
        self._engine_started, self._last_before = now, max((self._last_before, *self.requests))
        if not keeps_charts:
            for kept in (self.samples, self.prefill, self.decode, self.requests, self._plotted, self._seen):
                kept.clear()

    def add_sample(self, sample: Sample) -> None:
        self.samples.append(sample)
        for series in (self.samples, self.prefill, self.decode):
            while series and series[0].time < sample.time - SPAN:
                series.popleft()

    def add_reading(self, reading: Reading, now: float) -> None:
        number, before = reading.number, self.requests.get(reading.number)
        self.requests[number], self._seen[number] = reading, now
        if reading.prefill_tps and (not before or reading.read_tokens != before.read_tokens):
            self.prefill.append(Point(now - reading.write_seconds, reading.prefill_tps, number))
        self._plot_decode(reading, now)
        while len(self.requests) > _REQUESTS_KEPT:
            oldest = next(iter(self.requests))
            for by_number in (self.requests, self._plotted, self._seen):
                by_number.pop(oldest, None)

    def phases(self, now: float) -> list[Span]:
        spans = []
        for number, reading in self.requests.items():
            end = self._seen[number] if reading.phase is Phase.IDLE else now
            turn = end if reading.first_token_seconds is None else reading.started + reading.first_token_seconds
            spans += [Span(reading.started, turn, Phase.PREFILL), Span(turn, end, Phase.DECODE)]
        return [span for span in spans if span.end > max(span.start, now - SPAN)]

    def _plot_decode(self, reading: Reading, now: float) -> None:
        last = self._plotted.get(reading.number)
        tokens = reading.written_tokens - (last.written_tokens if last else 1)
        seconds = reading.write_seconds - (last.write_seconds if last else 0)
        if tokens > 0 and seconds > 0 and (seconds >= _RATE_WINDOW or (reading.phase is Phase.IDLE and not last)):
            self.decode.append(Point(now, tokens / seconds, reading.number))
            self._plotted[reading.number] = reading
