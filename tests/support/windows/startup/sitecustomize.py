"""Every Python under Wine runs this as it starts."""

import errno
import os
import sys
from importlib.machinery import ExtensionFileLoader
from pathlib import Path


def refuse_symlink(*_, **__):
    """Wine only pretends to make a link. Windows refuses, unless it is in developer mode."""
    raise OSError(22, "A required privilege is not held by the client", None, 1314)


def program_of(pid):
    """psutil asks for a process's program with a call that Wine 8 lacks. This one gives the same answer."""
    import _winapi
    import ctypes

    query_limited_information = 0x1000
    try:
        process = _winapi.OpenProcess(query_limited_information, False, pid)
    except OSError as error:
        raise ProcessLookupError(errno.ESRCH, "No such process") from error
    path, length = ctypes.create_unicode_buffer(32768), ctypes.c_uint32(32768)
    found = ctypes.windll.kernel32.QueryFullProcessImageNameW(ctypes.c_void_p(process), 0, path, ctypes.byref(length))
    _winapi.CloseHandle(process)
    if not found:
        raise ProcessLookupError(errno.ESRCH, "No such process")
    return path.value


def mend_psutil(loader, module, execute=ExtensionFileLoader.exec_module):
    execute(loader, module)
    if loader.name == "psutil._psutil_windows":
        module.proc_exe = program_of


def load_stand_ins(folder):
    """Only ctypes gets the stand-ins, because psutil and Qt are linked against the system's pdh.dll and dxgi.dll."""
    import ctypes

    load = ctypes.CDLL.__init__

    def load_stand_in(library, name, *arguments, **options):
        stand_in = folder / f"stand-in-{Path(name or '').stem.lower()}.dll"
        load(library, str(stand_in) if stand_in.exists() else name, *arguments, **options)

    ctypes.CDLL.__init__ = load_stand_in


os.symlink = refuse_symlink
ExtensionFileLoader.exec_module = mend_psutil
if "SIMULATED_WINDOWS_CARD" in os.environ:
    load_stand_ins(Path(os.environ["ELBOWROOM_TEST_STAND_INS"]))
if sys.prefix == sys.base_prefix:  # A virtual environment installs Elbowroom for itself.
    sys.path.append(str(Path(__file__).parents[4] / "build" / "source"))
