"""Predicts how long attached documents take to read, and describes them and that cost."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from elbowroom.app.chat.answering import content_of
from elbowroom.app.chat.store import Attachment, Turn
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.text import one_line
from elbowroom.app.common.units import count_text, duration_text
from elbowroom.app.engine.http_client import EngineGone, ask_json
from elbowroom.app.engine.loopback import Endpoint
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.search.replanning import context_sizes
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.app.planning.wording.changes import describe_gain

BYTES_PER_TOKEN = 3.6  # This lies between the figures for English prose and for source code.
_TEMPLATE_TOKENS = 12  # The chat template adds about this many around each message.
_ANSWER_TOKENS = 512
_COUNTING_SECONDS = 30


@dataclass(frozen=True)
class ReadingForecast:
    tokens: int  # These are the new message's tokens.
    counted: bool  # The engine counted them, so they are no estimate.
    needed: int  # This adds the conversation so far, and tokens for an answer.
    plan: Plan | None = None  # None where no model could be planned
    seconds: float | None = None  # This is the time to read it with `plan`, or with `longer` where it does not fit.
    longer: Plan | None = None

    @property
    def fits(self) -> bool:
        return not self.plan or self.needed <= self.plan.context_per_request

    def room_for(self, attachment: Attachment, among: Sequence[Attachment]) -> int:
        """Return about how many bytes of one attachment fit beside the others, or else its equal share of the room."""
        assert self.plan
        own, *sizes = (len(each.text.encode(errors="replace")) for each in (attachment, *among))
        per_token = sum(sizes) / max(self.tokens, 1)
        context = self.plan.context_per_request
        free = context - self.needed + self.tokens + _ANSWER_TOKENS - min(_ANSWER_TOKENS, context // 4)
        # Some pages are denser than the rest, and an estimate may be too low.
        room = free * per_token * (0.9 if self.counted else 0.8)
        return int(max(room - (sum(sizes) - own), room / len(among)))


def forecast_reading(
    turns: Sequence[Turn], plan: Plan | None, engine: Endpoint | None, situation: Callable[[Plan], Situation], job: Job
) -> ReadingForecast:
    """Predict the cost of reading the last turn, which is the new message.

    `engine` is given where it runs `plan`, and so already holds the earlier turns.
    """
    texts = ["\n".join(map(content_of, turns[:-1])), content_of(turns[-1])]
    sizes = [round(len(text.encode(errors="replace")) / BYTES_PER_TOKEN) for text in texts]
    # Counting a text that cannot fit would be a long wait for nothing.
    might_fit = plan and sum(sizes) < 2 * plan.variant.shape.trained_context
    counts = _count(engine, texts, job) if engine and might_fit else None
    earlier, tokens = counts or sizes
    earlier += _TEMPLATE_TOKENS * len(turns)
    if not plan:
        return ReadingForecast(tokens, False, earlier + tokens)
    needed = earlier + tokens + min(_ANSWER_TOKENS, plan.context_per_request // 4)
    if needed <= plan.context_per_request:
        time = plan.prompt_time_at(tokens, earlier) if engine else plan.prompt_time_at(earlier + tokens, 0)
        return ReadingForecast(tokens, bool(counts), needed, plan, time.total)
    needed = earlier + tokens + _ANSWER_TOKENS
    # An estimate may be too low, and a second restart would cost more than some spare context.
    longer = plan_holding(plan, needed, needed if counts else needed * 5 // 4, situation)
    seconds = longer.prompt_time_at(earlier + tokens, 0).total if longer else None
    return ReadingForecast(tokens, bool(counts), needed, plan, seconds, longer)


def _count(engine: Endpoint, texts: Sequence[str], job: Job) -> list[int] | None:
    counts = []
    for text in texts:
        content = {"content": text.encode(errors="replace").decode()}
        try:
            _, reply = job.run(ask_json(engine, "/tokenize", content, seconds=_COUNTING_SECONDS))
        except EngineGone:
            return None
        if not isinstance(reply, dict) or not isinstance(reply.get("tokens"), list):
            return None
        counts.append(len(reply["tokens"]))
    return counts


def plan_holding(plan: Plan, needed: int, wanted: int, situation: Callable[[Plan], Situation]) -> Plan | None:
    """Plan the same model with a context of at least `needed` tokens, and of `wanted` if it was trained for that."""
    trained = plan.variant.shape.trained_context
    if needed > trained:
        return None
    size = next(size for size in context_sizes(plan) if size >= min(wanted, trained))
    with suppress(Problem):
        pinned = situation(plan).with_pins(ctx_size=size * plan.settings.context.slots)
        if (longer := plan_variant(plan.model, plan.variant, pinned)).fits:
            return longer
    return None


def attachment_label(attachment: Attachment) -> str:
    pages, blank = attachment.pages, attachment.blank_pages
    length = count_text(pages, attachment.unit) if pages else count_text(attachment.text.count("\n") + 1, "line")
    label = f"{one_line(attachment.name, 160)} · {length}" + (f", {blank:,} without text" if blank else "")
    return f"{label} · read as {attachment.encoding}" if attachment.encoding else label


def encoding_advice(attachment: Attachment) -> str:
    """Show a line of a text whose encoding was guessed, so that the user can see whether the guess was right."""
    if not attachment.encoding:
        return ""
    line = next((line for line in attachment.text.split("\n") if not line.isascii()), "")
    return (
        f"This file is not Unicode, so it was read as {attachment.encoding}: “{one_line(line, 80)}” "
        "If that looks wrong, save the file as UTF-8 and attach it again."
    )


def forecast_text(forecast: ReadingForecast) -> str:
    plan, longer = forecast.plan, forecast.longer
    if forecast.counted:
        size = f"{count_text(forecast.tokens, 'token')} (counted)."
    else:
        size = f"About {float(f'{forecast.tokens:.2g}'):,.0f} tokens (estimated)."
    time = f"about {duration_text(max(forecast.seconds, 1))} (predicted)" if forecast.seconds else ""
    if not plan or forecast.fits:
        return f"{size} Reading takes {time}." if time else size
    size += f" Too long for this chat's context of {plan.context_per_request:,} tokens."
    if longer:
        return f"{size}\nWith a longer context, reading takes {time}. {describe_gain(plan, longer)}"
    trained = plan.variant.shape.trained_context
    cause = (
        f"This model reads at most {trained:,} tokens"
        if forecast.needed > trained
        else "A longer one does not fit in memory"
    )
    return f"{size}\n{cause}."
