"""Puts speeds and downloads as people would say them."""

from elbowroom.app.common.units import duration_text, rate_text, size_text
from elbowroom.app.models.model import Import
from elbowroom.app.planning.plan import SLOW_WRITING, Plan

WORDS_PER_TOKEN = 0.75
_TEN_PAGES = 6500  # tokens: about 5,000 words
_FAR_BEYOND_READING = 40.0  # tokens a second


def writing_feel(rate: float) -> str:
    """Complete "It writes …"."""
    words = rate * WORDS_PER_TOKEN
    if rate >= _FAR_BEYOND_READING:
        return "far faster than you read"
    if rate >= 1.4 * SLOW_WRITING:
        return "faster than you read"
    if rate >= SLOW_WRITING:
        return "about as fast as you read"
    if words >= 0.75:
        return f"about {'a word' if words < 1.5 else f'{words:.0f} words'} a second"
    return (
        "about half a word a second"
        if words >= 0.4
        else f"about a word every {duration_text(max(round(1 / words), 3))}"
    )


def writing_text(rate: float) -> str:
    return f"{writing_feel(rate)} ({rate_text(rate)} tokens/s)"


def reading_feel(plan: Plan, slowdown: float = 1) -> str:
    """Say how reading feels. `slowdown` is the measured time over the predicted one."""
    return f"a ten-page document takes about {duration_text(slowdown * plan.prompt_time_at(_TEN_PAGES, 0).total)}"


def download_text(plan: Plan) -> str:
    """Say how much must be fetched before a plan can start."""
    variant, size = plan.variant, plan.download_size
    fetching = f"{size_text(size)} download" if size else "Already on this computer"
    return f"{fetching}, to be converted" if isinstance(variant.origin, Import) and not variant.path else fetching


def with_download(action: str, plan: Plan) -> str:
    """Word a button that leads to a plan, with all that the plan would download."""
    return f"{action}, {size_text(size)} download" if (size := plan.download_size) else action
