"""Reads the RAM's slots from the firmware's SMBIOS table, as far as a user without privileges may."""

import re
import struct
import sys
from dataclasses import dataclass
from pathlib import Path

from elbowroom.app.hardware.readers.base import file_text

_UDEV_RECORD = Path("/run/udev/data/+dmi:id")  # The table itself is for root alone, so systemd keeps this copy.
_MEMORY_DEVICE, _SIZE, _SPEED, _CONFIGURED_SPEED = 17, 0x0C, 0x15, 0x20
_WINDOWS_HEADER = 8


@dataclass(frozen=True)
class RamSlots:
    filled: int
    empty: int
    speed: int  # millions of transfers a second, or 0 where the firmware does not say, as in a virtual machine

    @property
    def one_channel(self) -> float:
        """Return the most bytes a second that one stick can give."""
        return self.speed * 8e6


def read_ram_slots() -> RamSlots | None:
    if sys.platform == "win32":
        import ctypes

        ask, provider = ctypes.windll.kernel32.GetSystemFirmwareTable, int.from_bytes(b"RSMB")
        table = ctypes.create_string_buffer(ask(provider, 0, None, 0))
        ask(provider, 0, table, len(table))
        return from_smbios(table.raw[_WINDOWS_HEADER:])
    return from_udev(file_text(_UDEV_RECORD))


def from_smbios(table: bytes) -> RamSlots | None:
    slots, start = [], 0
    while start + 4 <= len(table) and (length := table[start + 1]) >= 4:
        if table[start] == _MEMORY_DEVICE:
            fields = table[start : start + length].ljust(_CONFIGURED_SPEED + 2, b"\0")  # Older tables are shorter.
            size, rated, set_to = (struct.unpack_from("<H", fields, at)[0] for at in (_SIZE, _SPEED, _CONFIGURED_SPEED))
            slots.append((size, set_to or rated))
        if (end := table.find(b"\0\0", start + length)) < 0:  # Each structure's strings end with two zeros.
            break
        start = end + 2
    return _summed(slots)


def from_udev(record: str) -> RamSlots | None:
    devices: dict[str, dict[str, int]] = {}
    for number, key, value in re.findall(r"^E:MEMORY_DEVICE_(\d+)_(\w+)=(\d+)$", record, re.MULTILINE):
        devices.setdefault(number, {})[key] = int(value)
    return _summed(
        [
            (each.get("SIZE", 0), each.get("CONFIGURED_SPEED_MTS") or each.get("SPEED_MTS", 0))
            for each in devices.values()
        ]
    )


def _summed(slots: list[tuple[int, int]]) -> RamSlots | None:
    speeds = [speed for size, speed in slots if size]
    return RamSlots(len(speeds), len(slots) - len(speeds), min(speeds)) if speeds else None
