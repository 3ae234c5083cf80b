"""Counts the space that files really take: sparse and compressed ones by their blocks, and linked ones once."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

DiskUse = frozenset[tuple[object, int]]  # each file's identity and bytes, so that a union counts shared data once


def disk_use(files: Iterable[Path]) -> DiskUse:
    found = set()
    for file in files:
        with suppress(OSError):  # another instance may have removed it
            found.add((identity_of(file, facts := file.stat()), space_taken(file, facts)))
    return frozenset(found)


def total_of(use: DiskUse) -> int:
    return sum(size for _, size in use)


def identity_of(path: Path, facts: os.stat_result) -> object:
    """Identify a file by its number, or by its path on a network disk that numbers no files."""
    return (facts.st_dev, facts.st_ino) if facts.st_ino else os.path.realpath(path)


if sys.platform == "win32":

    def space_taken(path: Path, facts: os.stat_result) -> int:
        import ctypes
        from ctypes import wintypes

        ask, high = ctypes.windll.kernel32.GetCompressedFileSizeW, wintypes.DWORD()
        low = ask(os.path.realpath(path), ctypes.byref(high)) & 0xFFFFFFFF
        # A failure gives all ones. So does one size in four billion, which then counts at its length.
        return facts.st_size if low == 0xFFFFFFFF else min(high.value << 32 | low, facts.st_size)

else:

    def space_taken(path: Path, facts: os.stat_result) -> int:
        """Some network disks report no blocks at all."""
        return min(facts.st_blocks * 512, facts.st_size) or facts.st_size
