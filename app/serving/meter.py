"""Follows one request through the gateway, and reports it as Readings. No prompt is kept.

Completions carry the engine's own timings. Other replies are followed from their token counts, from /slots and by our
own clock, and their last reading is taken from the engine's totals.
"""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import astuple, dataclass, replace
from itertools import count
from typing import Any

from elbowroom.app.engine.http_client import EngineGone, EngineResponse, ask_engine, ask_json, parse_event
from elbowroom.app.engine.loopback import Endpoint
from elbowroom.app.engine.reading import Phase, Reading
from elbowroom.app.history.request_log import client_name
from elbowroom.app.serving.client_request import ClientRequest

_POLL_INTERVAL = 0.5
_PATIENCE = 1.0  # seconds. A busy engine answers only between batches
_TOTALS = ("prompt_seconds_total", "tokens_predicted_total", "tokens_predicted_seconds_total")
_NUMBERS = count(1)
_REPORT_INTERVAL = 0.25
_PROMPT_TOKENS = re.compile(rb'"prompt_tokens":(\d{1,12})')
_ONLY_A_TOKEN = (b'"finish_reason":null', b'"stop":false', b"event: content_block_delta", b'.delta"')


@dataclass(frozen=True)
class SlotProgress:
    cached: int
    read: int
    written: int


@dataclass(frozen=True)
class EngineTotals:
    """Holds the engine's counters, which add up from when it started."""

    read_seconds: float
    written_tokens: float
    write_seconds: float

    def since(self, earlier: "EngineTotals") -> "EngineTotals":
        return EngineTotals(*(now - then for now, then in zip(astuple(self), astuple(earlier), strict=True)))


async def read_totals(engine: Endpoint) -> EngineTotals | None:
    with suppress(EngineGone, TimeoutError, KeyError, ValueError):
        async with asyncio.timeout(_PATIENCE), ask_engine(engine, "GET", b"/metrics") as reply:
            metrics = dict(re.findall(r"^llamacpp:(\w+) (\S+)", (await reply.read()).decode(), re.MULTILINE))
            return EngineTotals(*(float(metrics[name]) for name in _TOTALS))
    return None


async def follow_slot(
    engine: Endpoint, is_ours: Callable[[], bool], on_progress: Callable[[SlotProgress], None]
) -> None:
    """Poll the engine's /slots for a request's progress, until this is cancelled."""
    await asyncio.sleep(_POLL_INTERVAL / 2)
    stale = None  # until the prompt is read, older engines give the count of the previous request
    while True:
        with suppress(EngineGone):
            if is_ours() and (slot := only_busy_slot((await ask_json(engine, "/slots"))[1])):
                stale = slot.written if stale is None else stale if stale == slot.written else 0
                on_progress(replace(slot, written=0) if slot.written == stale else slot)
        await asyncio.sleep(_POLL_INTERVAL)


def only_busy_slot(slots: Any) -> SlotProgress | None:
    """Return the progress of the only busy slot. With several at work, none can be told to be ours."""
    try:
        (slot,) = (slot for slot in slots if slot["is_processing"])
        state = slot["next_token"]
        written = (state[0] if isinstance(state, list) else state)["n_decoded"]
        counts = slot.get("n_prompt_tokens_cache", 0), slot.get("n_prompt_tokens_processed", 0), written
        return SlotProgress(*map(int, counts))
    except (LookupError, TypeError, ValueError):
        return None


class Meter:
    def __init__(self, asked: ClientRequest, agent: str, on_reading: Callable[[Reading], None]) -> None:
        self._hides_progress = asked.has_live_timings and not asked.wants_progress
        self._on_reading = on_reading
        self._next_report, self._unread = 0.0, b""
        self._first_token: tuple[int, float] | None = None  # the first count that we saw, and when
        self.has_timings = asked.has_live_timings  # The reply carries the engine's own timings.
        self._reading = Reading(
            next(_NUMBERS),
            time.monotonic(),
            client=client_name(agent),
            conversation=asked.conversation,
            dropped_tools=asked.dropped_tools,
            writes=not asked.only_reads,
        )
        on_reading(self._reading)

    @property
    def failed(self) -> bool:
        return self._reading.error is not None

    async def watch(self, reply: EngineResponse) -> AsyncIterator[bytes]:
        """Yield what the client should see, in whole events."""
        if not reply.is_stream:
            body = await reply.read()
            self.take(body) if self._reading.writes else self._take_read_tokens(body)
            yield body
            return
        pending = b""
        async for chunk in reply.pieces():
            *events, pending = (pending + chunk).split(b"\n\n")
            yield b"".join(event + b"\n\n" for event in events if self.take(event))
        yield pending

    def take(self, raw: bytes) -> bool:
        """Meter one event, and return whether the client should see it. The client may not have asked for progress."""
        now = time.monotonic()
        if self._reading.written_tokens > 1 and now < self._next_report and any(mark in raw for mark in _ONLY_A_TOKEN):
            # Parsing is put off, since the engine may need every core and nobody reads figures that fast.
            self._unread = raw
            return True
        event, reading = parse_event(raw), self._reading.after(parse_event(self._unread), now)
        self._next_report, self._unread = now + _REPORT_INTERVAL, b""
        if not isinstance(event, dict):
            self._report(reading)
            return True
        if raw.startswith(b"event: error") and "error" not in event:
            event = {"error": event}  # in Anthropic's format, llama.cpp sends it bare
        if not self.has_timings and ("timings" in event or "prompt_progress" in event):
            self.has_timings, reading = True, replace(reading, first_token_seconds=None)
        self._report(reading.after(event, now))
        if not self.has_timings:
            self._take_usage(event)
        return not (self._hides_progress and "prompt_progress" in event)

    def take_slot(self, slot: SlotProgress) -> None:
        if self.has_timings or self.failed:
            return
        if slot.written:
            self._count_written(slot.written)
        elif slot.read and self._reading.phase is Phase.PREFILL:
            seconds = time.monotonic() - self._reading.started
            self._report(replace(self._reading, cached_tokens=slot.cached, read_tokens=slot.read, read_seconds=seconds))

    def take_totals(self, spent: EngineTotals) -> None:
        """Take the timings from `spent`, which is what the engine's totals grew by, if that was this request alone."""
        reading = self._reading
        if not self.has_timings and spent.written_tokens and abs(spent.written_tokens - reading.written_tokens) <= 1:
            self._report(
                replace(
                    reading,
                    read_seconds=spent.read_seconds,
                    write_seconds=spent.write_seconds,
                    first_token_seconds=max(time.monotonic() - reading.started - spent.write_seconds, 0),
                    by_our_clock=False,
                )
            )

    def fail(self, code: int | str) -> None:
        self._report(self._reading.after({"error": {"code": code}}, time.monotonic()))

    def finish(self) -> Reading:
        last = replace(self._reading.after(parse_event(self._unread), time.monotonic()), phase=Phase.IDLE)
        self._on_reading(last)
        return last

    def _take_read_tokens(self, reply: bytes) -> None:
        """Find the count in a reply without parsing it, since its vectors can be megabytes."""
        tokens = int(found[1]) if (found := _PROMPT_TOKENS.search(reply)) else 0
        seconds = time.monotonic() - self._reading.started
        counted = replace(self._reading, prompt_tokens=tokens, read_tokens=tokens, read_seconds=seconds)
        self._reading = replace(counted, by_our_clock=True)

    def _take_usage(self, event: dict[str, Any]) -> None:
        holders = (event, event.get("message"), event.get("response"))
        usage = next((each["usage"] for each in holders if isinstance(each, dict) and each.get("usage")), None)
        with suppress(AttributeError, KeyError, TypeError, ValueError):
            if usage and "input_tokens" in usage:
                # Anthropic counts the cached tokens apart from the input, and OpenAI as a part of it.
                among = int((usage.get("input_tokens_details") or {}).get("cached_tokens", 0))
                cached, read = among + int(usage.get("cache_read_input_tokens", 0)), int(usage["input_tokens"]) - among
                self._reading = replace(
                    self._reading, prompt_tokens=cached + read, cached_tokens=cached, read_tokens=read
                )
            if usage:
                self._count_written(max(int(usage["output_tokens"]), 1))  # a stream begins with its first token

    def _count_written(self, written: int) -> None:
        reading, now = self._reading, time.monotonic()
        if written >= reading.written_tokens:
            first, then = self._first_token = self._first_token or (written, now)
            seconds = (written - 1) * (now - then) / (written - first) if written > first else 0.0
            waited = max(now - seconds - reading.started, 0)
            self._report(
                replace(
                    reading,
                    phase=Phase.DECODE,
                    read_seconds=waited if seconds or written == 1 else 0.0,
                    written_tokens=written,
                    write_seconds=seconds,
                    first_token_seconds=waited,
                    by_our_clock=True,
                )
            )

    def _report(self, reading: Reading) -> None:
        if reading is not self._reading:
            self._reading = reading
            self._on_reading(reading)
