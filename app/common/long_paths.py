"""Allows paths of over 260 characters, which Windows refuses by default and the Hub's cache is full of."""

import sys

_LONG_PATHS_BYTE, _LONG_PATHS_BIT = 3, 0x80  # IsLongPathAwareProcess, in the process environment block


def allow_long_paths() -> None:
    """Lift Windows's limit of 260 characters for this process, whatever the system's own setting is.

    Go's runtime sets the same flag in every program (initLongPathSupport in runtime/os_windows.go). A prefix on each
    long path would instead give one file two names, in comparisons, in stored records and on screen.
    """
    if sys.platform == "win32":
        import ctypes

        environment_block = ctypes.WinDLL("ntdll").RtlGetCurrentPeb
        environment_block.restype = ctypes.c_void_p
        ctypes.c_ubyte.from_address(environment_block() + _LONG_PATHS_BYTE).value |= _LONG_PATHS_BIT
