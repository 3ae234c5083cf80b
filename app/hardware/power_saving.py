"""Tells whether the system has been set to save power at the cost of speed."""

import re
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from elbowroom.app.hardware.readers.base import file_text, tool_output

_SCHEMES = r"SYSTEM\CurrentControlSet\Control\Power\User\PowerSchemes"
_POWER_SAVER, _BEST_EFFICIENCY = "a1841308-3541-4fab-bc81-f71556f20b4a", "961cc777-2547-4f9d-8174-7d86181b8a7a"


def saving_mode(on_battery: bool) -> str | None:
    """Return the system's own name for the mode that saves power, if that is on."""
    with suppress(OSError, subprocess.TimeoutExpired):
        if sys.platform == "win32":
            import winreg

            with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, _SCHEMES) as key:
                return on_windows(lambda name: str(winreg.QueryValueEx(key, name)[0]), on_battery)
        return on_macos(tool_output("/usr/bin/pmset", "-g")) if sys.platform == "darwin" else on_linux(Path("/sys"))
    return None


def on_windows(value_of: Callable[[str], str], on_battery: bool) -> str | None:
    if value_of("ActivePowerScheme").lower() == _POWER_SAVER:
        return "Power saver"
    overlay = value_of(f"ActiveOverlay{'Dc' if on_battery else 'Ac'}PowerScheme")
    return "Best power efficiency" if overlay.lower() == _BEST_EFFICIENCY else None


def on_macos(settings: str) -> str | None:
    return "Low Power Mode" if re.search(r"^\s*(low)?powermode\s+1\b", settings, re.MULTILINE) else None


def on_linux(root: Path) -> str | None:
    """The governor is no sign, since Intel's and AMD's drivers call their usual one "powersave"."""
    profile = file_text(root / "firmware/acpi/platform_profile")
    preference = file_text(root / "devices/system/cpu/cpu0/cpufreq/energy_performance_preference")
    return "Power Saver" if profile in ("low-power", "quiet", "cool") or preference == "power" else None
