"""Attached documents and their cost, in words."""

from elbowroom.app.chat.forecast import ReadingForecast
from elbowroom.app.planning.wording.changes import describe_gain
from elbowroom.app.store.chats import Attachment
from elbowroom.app.text import one_line
from elbowroom.app.units import count_text, duration_text


def attachment_label(attachment: Attachment) -> str:
    pages, blank = attachment.pages, attachment.blank_pages
    length = count_text(pages, "page") if pages else count_text(attachment.text.count("\n") + 1, "line")
    label = f"{one_line(attachment.name, 60)} · {length}" + (f", {blank:,} without text" if blank else "")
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
    return f"{size}\n{cause}. Attach less, or choose another model."
