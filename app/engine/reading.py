"""One request, as the engine's own timings describe it."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

_STOPS: dict[object, str] = {
    "recalled": "it was stopped to give the GPU away",
    "stopped": "the model was stopped before it had answered",
    "outgrown": "it needed a longer context, and was sent again",
}
_FAILURES: dict[object, str] = {
    500: "the engine could not answer, and told the client why",
    502: "the engine stopped before it had answered",
    "too long": "an input was longer than the model's limit",
    **_STOPS,
}


class Phase(StrEnum):
    IDLE = "idle"
    PREFILL = "prefill"
    DECODE = "decode"


@dataclass(frozen=True)
class Reading:
    number: int
    started: float  # on time.monotonic()'s clock
    phase: Phase = Phase.PREFILL  # IDLE once it has ended
    prompt_tokens: int = 0
    cached_tokens: int = 0
    read_tokens: int = 0  # of the prompt so far, not counting the cached ones
    read_seconds: float = 0.0
    written_tokens: int = 0
    write_seconds: float = 0.0
    first_token_seconds: float | None = None
    error: str | None = None  # in our words: the engine's may quote the request
    client: str = ""  # the program that asked
    conversation: int = 0  # the same for requests that begin alike; 0 where unknown
    guessed: int = 0  # tokens, by speculation
    accepted: int = 0  # of those
    dropped_tools: int = 0  # built-in ones that the client offered, such as web search
    by_our_clock: bool = False  # the engine gave no times
    writes: bool = True  # This is false for an embedding or a ranking.

    @property
    def is_answered(self) -> bool:
        has_answer = self.written_tokens > 0 if self.writes else self.read_seconds > 0
        return self.phase is Phase.IDLE and has_answer and not self.error

    @property
    def was_stopped(self) -> bool:
        """Return whether we stopped the request, in which case its error is no fault of the engine or the client."""
        return self.error in _STOPS.values()

    @property
    def steps(self) -> int:
        """Count the model's passes after the prompt. Each writes one token, and the guesses that were right."""
        return max(self.written_tokens - 1 - self.accepted, 1)

    @property
    def tokens_per_step(self) -> float:
        return 1 + self.accepted / self.steps

    @property
    def cached(self) -> bool:
        """The engine reads the last token again even when it has them all, and reports a meaningless rate."""
        return self.cached_tokens > 0 and self.prompt_tokens - self.cached_tokens <= 1

    @property
    def prefill_tps(self) -> float | None:
        return (
            self.read_tokens / self.read_seconds if self.read_tokens and self.read_seconds and not self.cached else None
        )

    @property
    def decode_tps(self) -> float | None:
        """The first token comes with the prompt, and the clock starts after it."""
        return (
            (self.written_tokens - 1) / self.write_seconds if self.written_tokens > 1 and self.write_seconds else None
        )

    @property
    def depth(self) -> int:
        """Return how many tokens are in the context."""
        return self.cached_tokens + self.read_tokens + self.written_tokens

    def after(self, event: Any, now: float) -> "Reading":
        """Take in one event of a streamed reply, or a whole reply."""
        try:
            if error := event.get("error"):
                return self._failed(error if isinstance(error, dict) else {})
            timings, progress = event.get("timings"), event.get("prompt_progress")
            if progress:  # its timings may still be those of the previous request
                return self._reading(progress)
            return self._writing(timings, now) if timings and timings["predicted_n"] > 0 else self
        except (AttributeError, KeyError, TypeError):
            return self

    def _failed(self, error: dict[str, Any]) -> "Reading":
        tokens = error.get("n_prompt_tokens")
        if isinstance(tokens, int):
            return replace(self, error=f"its {tokens:,} tokens exceed the context", prompt_tokens=tokens)
        return replace(self, error=_FAILURES.get(error.get("code"), "the engine refused it, and told the client why"))

    def _reading(self, progress: dict[str, Any]) -> "Reading":
        return replace(
            self,
            prompt_tokens=progress["total"],
            cached_tokens=progress["cache"],
            read_tokens=max(progress["processed"] - progress["cache"], 0),
            read_seconds=progress["time_ms"] / 1000,
        )

    def _writing(self, timings: dict[str, Any], now: float) -> "Reading":
        cached, write_seconds = max(timings.get("cache_n", 0), 0), timings["predicted_ms"] / 1000
        return replace(
            self,
            phase=Phase.DECODE,
            prompt_tokens=cached + timings["prompt_n"],
            cached_tokens=cached,
            read_tokens=timings["prompt_n"],
            read_seconds=timings["prompt_ms"] / 1000,
            written_tokens=timings["predicted_n"],
            write_seconds=write_seconds,
            by_our_clock=False,
            guessed=timings.get("draft_n", 0),
            accepted=timings.get("draft_n_accepted", 0),
            first_token_seconds=self.first_token_seconds or max(now - self.started - write_seconds, 0),
        )
