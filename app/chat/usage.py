"""Says how fast a chat's answer goes, and how much of the context the chat takes."""

from dataclasses import dataclass

from elbowroom.app.chat.answering import content_of
from elbowroom.app.chat.forecast import BYTES_PER_TOKEN
from elbowroom.app.chat.store import Chat
from elbowroom.app.common.units import rate_text
from elbowroom.app.engine.reading import Reading

_NEARLY_FULL = 0.85


@dataclass(frozen=True)
class ContextUse:
    tokens: int = 0
    is_counted: bool = False  # The engine counted them, so they are no estimate.
    size: int | None = None  # This is unknown until the chat's model has been planned.

    @property
    def share(self) -> float | None:
        return min(self.tokens / self.size, 1) if self.size else None

    @property
    def is_nearly_full(self) -> bool:
        return (self.share or 0) >= _NEARLY_FULL

    @property
    def text(self) -> str:
        if not self.tokens and not self.size:
            return ""
        is_exact = self.is_counted or not self.tokens
        used = f"{self.tokens:,}" if is_exact else f"about {float(f'{self.tokens:.2g}'):,.0f}"
        return f"Context {used} of {self.size:,}" if self.size else f"Context {used} tokens"


def estimated_tokens(chat: Chat) -> int:
    texts = (chat.options.system_prompt, *map(content_of, chat.turns[chat.left_out :]))
    return round(sum(len(text.encode(errors="replace")) for text in texts) / BYTES_PER_TOKEN)


def counted_tokens(reading: Reading | None) -> int:
    """Return the tokens of a request's whole prompt and its answer so far, or 0 before the engine has said."""
    return reading.prompt_tokens + reading.written_tokens if reading else 0


def live_speeds(reading: Reading | None) -> str:
    """Name the speeds that are known so far. A finished answer carries its own."""
    if not reading:
        return ""
    rates = (("Reading", None if reading.cached else reading.prefill_tps), ("Writing", reading.decode_tps))
    known = [f"{verb} {rate_text(rate)} tokens/s" for verb, rate in rates if rate]
    return " · ".join(["Prompt cached", *known] if reading.cached else known)
