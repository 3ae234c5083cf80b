"""Writes sparse files, which are long without taking the disk space."""

import sys
from pathlib import Path
from typing import BinaryIO

from elbowroom.app.common.units import MIB

_TRIAL_SIZE = 16 * MIB


def write_sparse(path: Path, start: bytes, size: int) -> bool:
    """Write `start` and then zeros up to `size`.

    Return False, with nothing large written, where the disk has no sparse files.
    """
    with path.open("wb") as file:
        if not _allows_holes(file):
            return False
        file.write(start)
        if size > len(start):  # truncate() would write every zero on Windows
            file.seek(size - 1)
            file.write(b"\0")
    return True


if sys.platform == "win32":

    def _allows_holes(file: BinaryIO) -> bool:
        import ctypes
        import msvcrt
        from ctypes import wintypes

        handle, set_sparse = wintypes.HANDLE(msvcrt.get_osfhandle(file.fileno())), 0x900C4
        returned = ctypes.byref(wintypes.DWORD())
        return bool(ctypes.windll.kernel32.DeviceIoControl(handle, set_sparse, None, 0, None, 0, returned, None))

else:

    def _allows_holes(file: BinaryIO) -> bool:
        import os

        file.truncate(_TRIAL_SIZE)
        taken = os.fstat(file.fileno()).st_blocks * 512
        file.truncate(0)
        return taken < _TRIAL_SIZE // 2
