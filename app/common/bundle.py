"""Keeps a frozen bundle's libraries to itself."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_SEARCH_PATHS = ("PATH", "DYLD_LIBRARY_PATH", "DYLD_FALLBACK_LIBRARY_PATH", "DYLD_FRAMEWORK_PATH")
_spawning = threading.Lock()


def restore_library_path() -> None:
    """Restore LD_LIBRARY_PATH for children that Qt starts, such as a file manager.

    Our own loader has read it already.
    """
    if bundle_folder() and sys.platform == "linux":
        os.environ.pop("LD_LIBRARY_PATH", None)
        if original := os.environ.get("LD_LIBRARY_PATH_ORIG"):
            os.environ["LD_LIBRARY_PATH"] = original


def outside_environment() -> dict[str, str]:
    """Return our environment without a bundle's library path, whose libraries may be older than a child needs."""
    variables = dict(os.environ)
    if not (bundle := bundle_folder()):
        return variables
    variables.pop("LD_LIBRARY_PATH", None)
    if original := variables.pop("LD_LIBRARY_PATH_ORIG", None):
        variables["LD_LIBRARY_PATH"] = original
    for name in _SEARCH_PATHS:
        folders = variables.pop(name, "").split(os.pathsep)
        if kept := [folder for folder in folders if folder and not Path(folder).is_relative_to(bundle)]:
            variables[name] = os.pathsep.join(kept)
    return variables


@contextmanager
def outside_dll_path() -> Iterator[None]:
    """Clear the bundle's DLL directory while a child starts, since Windows hands it on apart from the environment.

    Start every child process inside this.
    """
    with _spawning:
        _set_dll_directory(None)
        try:
            yield
        finally:
            _set_dll_directory(bundle_folder())


def _set_dll_directory(folder: str | None) -> None:
    if sys.platform == "win32" and bundle_folder():
        import ctypes

        ctypes.windll.kernel32.SetDllDirectoryW(folder)


def bundle_folder() -> str | None:
    """Return the folder of a frozen bundle's libraries, or None outside a bundle."""
    return getattr(sys, "_MEIPASS", None)
