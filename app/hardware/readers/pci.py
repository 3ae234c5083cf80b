"""Reads a card's place on the PCI bus, its name and whether it sleeps, from Linux's files."""

import re
from functools import cache
from pathlib import Path

from elbowroom.app.common.units import MIB
from elbowroom.app.hardware.machine import Pcie
from elbowroom.app.hardware.readers.base import file_number, file_text

AMD, INTEL = 0x1002, 0x8086
IN_USE = 256 * MIB  # below this, a card that can sleep is left alone so that it does
_MAKERS = {AMD: "AMD", INTEL: "Intel"}
_ADDRESS = re.compile(r"([0-9a-f]{4,8}):([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])")
_GENERATIONS = {2.5: 1, 5: 2, 8: 3, 16: 4, 32: 5, 64: 6}  # The keys are gigatransfers a second.
_PCI_LISTS = ("usr/share/misc/pci.ids", "usr/share/hwdata/pci.ids", "usr/share/pci.ids")


def pci_address(text: str) -> str | None:
    """Normalise a PCI address to sysfs's form. NVML writes eight digits of domain, in upper case."""
    found = _ADDRESS.fullmatch(text.lower())
    return f"{int(found[1], 16):04x}:{found[2]}" if found else None


def is_asleep(device: Path) -> bool:
    """Tell whether a card sleeps.

    This does not wake it, as reading its sensors, its link or its clients' files does.
    """
    return file_text(device / "power/runtime_status") in ("suspended", "suspending")


def may_sleep(device: Path) -> bool:
    return file_text(device / "power/control") == "auto"


def does_sleep(device: Path) -> bool:
    """Tell whether a card has ever slept. Many desktop cards are allowed to, and never have."""
    return may_sleep(device) and bool(file_number(device / "power/runtime_suspended_time"))


def best_link(device: Path) -> Pcie | None:
    """Return the link at its narrowest and slowest hop, since many cards sit behind a bridge of their own and report
    only that link.
    """
    speeds = [re.match(r"\d+(\.\d+)?", file_text(hop / "max_link_speed")) for hop in _hops(device)]
    generations = [_GENERATIONS[float(speed[0])] for speed in speeds if speed and float(speed[0]) in _GENERATIONS]
    width = _narrowest(device, "max_link_width")
    return Pcie(min(generations), width) if generations and width else None


def lanes_now(device: Path) -> int | None:
    return _narrowest(device, "current_link_width")


def _narrowest(device: Path, name: str) -> int | None:
    return min((width for hop in _hops(device) if 0 < (width := file_number(hop / name) or 0) <= 32), default=None)


def _hops(device: Path) -> list[Path]:
    hops = [hop for hop in (device, *device.parents) if pci_address(hop.name)]
    # An Arc card and the bridge's port above it always claim one lane of the first generation.
    return hops[2:] if file_number(device / "vendor", 16) == INTEL else hops


@cache
def card_name(root: Path, vendor: int, device: int, revision: int) -> str:
    """Look a card's name up in the lists that the system's own drivers use.

    The engine's name for it later replaces a vague one.
    """
    maker = _MAKERS.get(vendor, "")
    name = amd_name(file_text(root / "usr/share/libdrm/amdgpu.ids"), device, revision) if vendor == AMD else None
    name = name or next(filter(None, (pci_name(file_text(root / path), vendor, device) for path in _PCI_LISTS)), None)
    name = name or f"GPU {vendor:04x}:{device:04x}"
    return name if name.startswith(maker) else f"{maker} {name}"


def amd_name(ids: str, device: int, revision: int) -> str | None:
    found = re.search(rf"^{device:04X},\s*{revision:02X},\s*(.+)", ids, re.MULTILINE | re.IGNORECASE)
    return found[1].strip() if found else None


def pci_name(ids: str, vendor: int, device: int) -> str | None:
    """Look a card up in pci.ids. The name that it is sold under is in square brackets, after its chip's."""
    section = re.search(rf"^{vendor:04x}  .*\n((?:[\t#].*\n?)*)", ids, re.MULTILINE)
    found = section and re.search(rf"^\t{device:04x}  (?:.*\[(.+)\]|(.+))", section[1], re.MULTILINE)
    return (found[1] or found[2]) if found else None
