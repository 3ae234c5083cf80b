"""What tests must do differently on each system, and marks for what a system lacks."""

import io
import os
import platform
import re
import sys
import sysconfig
import tempfile
import zipfile
from functools import cache
from pathlib import Path

import pytest

IS_WINDOWS = sys.platform == "win32"


def _is_wine():
    import ctypes

    return IS_WINDOWS and hasattr(ctypes.CDLL("ntdll"), "wine_get_version")


IS_WINE = _is_wine()


@cache
def has_symlinks():
    with tempfile.TemporaryDirectory() as folder:
        try:
            Path(folder, "link").symlink_to("target")
        except OSError:
            return False
    return True


needs_symlinks = pytest.mark.skipif(not has_symlinks(), reason="Windows makes symbolic links only in developer mode")
needs_signals = pytest.mark.skipif(IS_WINDOWS, reason="Windows cannot send this signal to a process")
needs_file_limit = pytest.mark.skipif(IS_WINDOWS, reason="Windows cannot limit the size of a process's files")
needs_memory_limit = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a limit on address space")
changes_a_loaded_model = pytest.mark.skipif(IS_WINDOWS, reason="Windows lets nobody delete or cut a mapped file")
# Windows does not tell a kill from any other end.
AFTER_A_KILL = "llama.cpp stopped" if IS_WINDOWS else "llama.cpp was killed"


def allowed_name(name):
    """Return a file's name without the characters that this system forbids in one."""
    return re.sub(r'[\x00-\x1f<>:"|?*]', "", name) if IS_WINDOWS else name


def limiting(name, size):
    """Return a `preexec_fn` that sets a limit, such as RLIMIT_FSIZE, on the new process."""
    import resource

    return lambda: resource.setrlimit(getattr(resource, name), (size, size))


def set_user_folder(monkeypatch, folder):
    monkeypatch.setenv("HOME", str(folder))
    if IS_WINDOWS:
        monkeypatch.setenv("USERPROFILE", str(folder))
        monkeypatch.setenv("APPDATA", str(folder / "AppData" / "Roaming"))
        monkeypatch.setenv("LOCALAPPDATA", str(folder / "AppData" / "Local"))


def python_program(path, code):
    """Write a program that runs this Python, and return its path, which ends in .exe on Windows."""
    if not IS_WINDOWS:
        path.write_text(f"#!{sys.executable}\n{code}", encoding="utf-8")
        path.chmod(0o755)
        return path
    # This is how pip makes a command: its launcher, the interpreter's path, and then the code as an archive.
    name = "t64-arm.exe" if platform.machine() == "ARM64" else "t64.exe"
    launcher = Path(sysconfig.get_path("purelib"), "pip", "_vendor", "distlib", name).read_bytes()
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("__main__.py", code)
    (path := path.with_suffix(".exe")).write_bytes(
        launcher + os.fsencode(f'#!"{sys.executable}"\n') + packed.getvalue()
    )
    return path


def wrapper(path, program, first=""):
    """Write a program that runs the Python in `first`, with its arguments in `args`, and then becomes `program`."""
    command = f"[{str(program)!r}, *args]"
    become = f"sys.exit(subprocess.call({command}))" if IS_WINDOWS else f"os.execv({str(program)!r}, {command})"
    return python_program(path, f"import os, subprocess, sys\nargs = sys.argv[1:]\n{first}\n{become}\n")
