"""Names the programs that hold a card's memory."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from elbowroom.app.common.text import one_line
from elbowroom.app.hardware.machine import GpuProcess

# Browsers name these child processes for their job. Linux cuts names to 15 letters.
_HELPER = re.compile(
    r"Isolated (Web|Serv).*|(Web|file://) Content|Privileged Cont.*|(RDD|GPU|Socket|Utility) Process|WebExtensions"
    r"|forkserver|plugin-container|WebKit(Web|GPU|Network)Pr.*|QtWebEngineProc.*|msedgewebview2|bwrap"
)
_SUFFIX = re.compile(r"(\.exe|-bin|\.bin| Helper( \(.*\))?)$", re.IGNORECASE)
# Windows's compositors hold a handle on every window's surface, which that window's program counts too.
_COMPOSITORS = ("dwm", "csrss")
# Closing one of these would end the desktop itself.
_DISPLAY_PROGRAMS = frozenset(
    {
        *("x", "xorg", "xwayland", "gnome-shell", "mutter", "kwin", "kwin_x11", "kwin_wayland", "plasmashell"),
        *("cinnamon", "muffin", "xfwm4", "picom", "sway", "hyprland", "niri", "weston", "cosmic-comp", "gamescope"),
        *("dwm", "csrss", "explorer", "system", "windowserver"),
    }
)
_BROWSER = re.compile(
    r"(google[ -]|microsoft[ -])?(firefox|chrom(e|ium)|(ms)?edge(webview2)?|brave|vivaldi|opera|safari|librewolf|zen"
    r"|epiphany)([ _-](bin|esr|browser|stable|beta|dev|nightly|gx|helper.*|crash.*))*",
    re.IGNORECASE,
)
# So many people run these that their names say nothing about one.
_GENERIC_PROGRAMS = _DISPLAY_PROGRAMS | {
    *("firefox", "chrome", "chromium", "msedge", "msedgewebview2", "safari", "steam", "steamwebhelper", "discord"),
    *("searchhost", "shellexperiencehost", "startmenuexperiencehost", "textinputhost", "llama-server", "ollama"),
}
_OURS = " (Elbowroom)"


def is_display(name: str) -> bool:
    return name.lower().removesuffix(".exe") in _DISPLAY_PROGRAMS


def generic_name(name: str) -> str | None:
    """Return a program's name if it may be shown to strangers."""
    return name if name.lower() in _GENERIC_PROGRAMS else None


def our_model_name(model: str) -> str:
    """Name the share of a card that another of Elbowroom's own models holds."""
    return f"{one_line(model, 48)}{_OURS}"


def is_our_model(name: str) -> bool:
    return name.endswith(_OURS)


def is_browser(name: str | None) -> bool:
    return bool(name and _BROWSER.fullmatch(_plain(name)))


def program_name(pid: int) -> str:
    """Name a process. A helper process goes by the name of the program that started it."""
    import psutil  # It is slow to import, and planning uses this module only to recognize names.

    with suppress(psutil.Error, OSError):
        process = psutil.Process(pid)
        name = _plain(process.name())
        with suppress(psutil.Error, OSError):
            if _HELPER.fullmatch(name) and not _HELPER.fullmatch(program := _plain(Path(process.exe()).name)):
                name = program or name
            while _HELPER.fullmatch(name) and (parent := process.parent()) and parent.pid > 1:
                process, name = parent, _plain(parent.name())
        if name:
            return name
    return f"process {pid}"


def largest_first(programs: Iterable[GpuProcess]) -> tuple[GpuProcess, ...]:
    return tuple(sorted(programs, key=lambda program: -(program.memory or 0)))


def fitted(programs: Iterable[GpuProcess], used: int) -> tuple[GpuProcess, ...]:
    """Scale the programs' shares to add up to no more than `used`, the card's own figure, which is the one to trust."""
    shares = [replace(each, memory=min(each.memory or 0, used)) for each in programs if each.memory or each.spilled]
    for index, each in enumerate(shares):
        if each.name.lower() in _COMPOSITORS and (excess := _sum(shares) - used) > 0:
            shares[index] = replace(each, memory=max((each.memory or 0) - excess, 0))
    if (claimed := _sum(shares)) > used:
        shares = [replace(each, memory=(each.memory or 0) * used // claimed) for each in shares]
    return largest_first(shares)


def _sum(programs: Iterable[GpuProcess]) -> int:
    return sum(program.memory or 0 for program in programs)


def _plain(name: str) -> str:
    return _SUFFIX.sub("", one_line(name, 60))
