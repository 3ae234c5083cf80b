"""Starts the window when the user logs in, in each system's own way. The entry itself is the only record of that."""

import os
import plistlib
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from elbowroom.app.common.bundle import bundle_folder
from elbowroom.app.common.errors import using_file
from elbowroom.app.store.files import write_atomically
from elbowroom.app.store.home import Home

TRAY_FLAG = "--tray"
_RUN_KEY, _NAME = r"Software\Microsoft\Windows\CurrentVersion\Run", "Elbowroom"


def starts_at_login() -> bool:
    if sys.platform == "win32":
        import winreg

        with suppress(OSError), winreg.OpenKey(winreg.HKEY_CURRENT_USER, _RUN_KEY) as key:
            return bool(winreg.QueryValueEx(key, _NAME))
        return False
    return _entry_file().exists()


def start_at_login(wanted: bool) -> None:
    if sys.platform == "win32":
        import winreg

        with using_file("the registry"), winreg.CreateKey(winreg.HKEY_CURRENT_USER, _RUN_KEY) as key:
            if wanted:
                winreg.SetValueEx(key, _NAME, 0, winreg.REG_SZ, subprocess.list2cmdline(_command()))
            elif starts_at_login():
                winreg.DeleteValue(key, _NAME)
    elif wanted:
        write_atomically(_entry_file(), (launch_agent if sys.platform == "darwin" else desktop_entry)(_command()))
    else:
        with using_file(_entry_file()):
            _entry_file().unlink(missing_ok=True)


def launch_agent(command: list[str]) -> bytes:
    return plistlib.dumps({"Label": "app.elbowroom", "ProgramArguments": command, "RunAtLoad": True})


def desktop_entry(command: list[str]) -> bytes:
    """Write a .desktop file.

    The Desktop Entry Specification escapes twice: once inside the quotes, and once for the whole value.
    """
    quoted = " ".join('"{}"'.format(re.sub(r'["`$\\]', r"\\\g<0>", word)) for word in command)
    line = quoted.replace("\\", "\\\\").replace("\n", "\\n").replace("%", "%%")
    return os.fsencode(f"[Desktop Entry]\nType=Application\nName={_NAME}\nIcon=elbowroom\nExec={line}\n")


def _command() -> list[str]:
    if bundle_folder():
        return [os.environ.get("APPIMAGE") or sys.executable, TRAY_FLAG]
    python = Path(sys.executable)
    windowless = python.with_name("pythonw.exe")
    home = ["env", f"ELBOWROOM_HOME={Home.default().root}"] * ("ELBOWROOM_HOME" in os.environ and os.name == "posix")
    return [*home, str(windowless if windowless.exists() else python), "-m", "elbowroom.widgets", TRAY_FLAG]


def _entry_file() -> Path:
    if sys.platform == "darwin":
        return Path.home() / "Library/LaunchAgents/app.elbowroom.plist"
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "autostart/elbowroom.desktop"
