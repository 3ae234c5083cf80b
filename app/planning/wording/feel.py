"""Puts speeds, and the sizes of model that fit, as people would say them."""

from elbowroom.app.common.units import duration_text, rate_text
from elbowroom.app.hardware.machine import Machine
from elbowroom.app.planning.inputs.goal import Goal
from elbowroom.app.planning.memory import budget
from elbowroom.app.planning.plan import SLOW_WRITING, Plan

WORDS_PER_TOKEN = 0.75
_TEN_PAGES = 6500  # tokens: about 5,000 words
_FAR_BEYOND_READING = 40.0  # tokens a second

_BYTES_A_WEIGHT = 0.61  # at Q4_K_M
_FOR_THE_CONTEXT = 0.22  # of the memory, for a chat's cache and scratch space
_SIZES = (0.5, 1, 2, 3, 4, 8, 12, 14, 20, 24, 27, 32, 35, 50, 70, 120, 235, 400, 700)  # billions, as models come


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


def machine_outlook(machine: Machine) -> str:
    cards = [gpu for gpu in machine.gpus if not gpu.link and not gpu.unified]
    on_cards = sum(max(budget.gpu_budget(gpu, Goal(), False) - budget.usual_overhead(gpu), 0) for gpu in cards)
    fast, at_all = _largest(on_cards), _largest(on_cards + budget.ram_budget(machine.ram))
    if not at_all:
        return "Too little memory is free for any useful model. Close some programs."
    if not fast:
        return f"Models up to about {at_all:g}B fit in your system memory. The smaller they are, the faster they write."
    more = f" Up to about {at_all:g}B run with help from system memory, more slowly." if at_all > fast else ""
    return f"Models up to about {fast:g}B fit on your card{'s' * (len(cards) > 1)}.{more}"


def _largest(free_bytes: int) -> float:
    billions = free_bytes * (1 - _FOR_THE_CONTEXT) / _BYTES_A_WEIGHT / 1e9
    return max((size for size in _SIZES if size <= billions), default=0)
