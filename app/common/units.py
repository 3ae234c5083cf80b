"""Puts sizes, speeds and times into words. Inside the app, sizes are bytes and times are seconds."""

import re
from collections.abc import Sequence

MIB = 1 << 20
GIB = 1 << 30
GB = 10**9


def mib(size: float) -> int:
    """Convert to whole MiB, rounding down as llama.cpp does."""
    return int(size // MIB)


def size_text(size: float) -> str:
    if size >= 100 * GIB:
        return f"{size / GIB:.0f} GiB"
    if size >= 1000 * MIB:
        return f"{size / GIB:.1f} GiB"
    return f"{size / MIB:.1f} MiB" if MIB / 20 < size < MIB else f"{size / MIB:.0f} MiB"


def memory_text(vram: float, ram: float) -> str:
    return " + ".join(f"{size_text(size)} {kind}" for size, kind in ((vram, "VRAM"), (ram, "RAM")) if size)


def rate_text(rate: float) -> str:
    """Format a speed without its unit, with decimals only where it is small."""
    if rate >= 10:
        return f"{rate:,.0f}"
    return f"{rate:.1f}" if rate >= 1 else f"{rate:.2f}"


def bandwidth_text(bytes_per_second: float) -> str:
    return f"{bytes_per_second / GB:.0f} GB/s" if bytes_per_second >= 3 * GB else f"{bytes_per_second / GB:.1f} GB/s"


def duration_text(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.01 else f"{seconds * 1000:.1f} ms"
    if seconds < 90:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def count_text(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def age_text(days: int) -> str:
    if days < 2:
        return "yesterday" if days else "today"
    length, unit = (1, "day") if days < 14 else (7, "week") if days < 61 else (30.44, "month")
    return f"{count_text(int(days / length), unit)} ago"


def with_units_joined(words: Sequence[str]) -> list[str]:
    """Join each unit to its number, since `--reserve 1.5 GiB` without quotes arrives as three words."""
    joined: list[str] = []
    for word in words:
        is_unit = re.fullmatch(r"[kmgt](i?b)?", word, re.IGNORECASE)
        if is_unit and re.fullmatch(r"(?:.* )?--?[A-Za-z][\w-]*[ =][0-9.,]+", " ".join(joined[-2:])):
            joined[-1] += word
        else:
            joined.append(word)
    return joined
