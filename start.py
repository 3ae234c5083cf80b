#!/usr/bin/env python3
"""Sets Elbowroom up in .venv, and starts it. Needs only the standard library.

python3 start.py             open the window
python3 start.py COMMAND     run the command line: hardware, plan, run, or --help
python3 start.py --test      run the quick tests and the main job; --all or pytest's own arguments may follow
python3 start.py --dev       only set up, with the tools for tests, linting and benchmarks
"""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple, NoReturn

ROOT = Path(__file__).resolve().parent
# WSL and Wine share a clone with Linux, whose environment Windows can neither use nor replace.
VENV = ROOT / ("build/windows/venv" if os.name == "nt" and (ROOT / ".venv" / "bin").exists() else ".venv")
SCRIPTS = VENV / ("Scripts" if os.name == "nt" else "bin")
FOLDERS = ("app", "widgets", "resources")  # installed inside the one package, elbowroom
OLDEST_PYTHON = (3, 11)
DEVELOPER_EXTRAS = {"test", "lint", "benchmarks"}
SIDE_BY_SIDE = ["-n", "2", "--dist", "worksteal"]  # more at once would need more RAM for the simulated cards


class Need(NamedTuple):
    probe: str  # a library to load, a program on PATH, or a pattern of files under /
    apt: str
    pacman: str
    rpm: str = ""  # a library is asked for by its own name


ENGINE = [Need("libgomp.so.1", "libgomp1", "gcc-libs")]
VULKAN = [Need("libvulkan.so.1", "libvulkan1", "vulkan-icd-loader")]
QT = [
    Need("libEGL.so.1", "libegl1", "libglvnd"),
    Need("libGL.so.1", "libgl1", "libglvnd"),
    Need("libfontconfig.so.1", "libfontconfig1", "fontconfig"),
    Need("libdbus-1.so.3", "libdbus-1-3", "dbus"),
    Need("libglib-2.0.so.0", "libglib2.0-0", "glib2"),
    Need("libxkbcommon.so.0", "libxkbcommon0", "libxkbcommon"),
]
X11 = [
    Need("libX11-xcb.so.1", "libx11-xcb1", "libx11"),
    Need("libxkbcommon-x11.so.0", "libxkbcommon-x11-0", "libxkbcommon-x11"),
    Need("libxcb-cursor.so.0", "libxcb-cursor0", "xcb-util-cursor"),
    Need("libxcb-icccm.so.4", "libxcb-icccm4", "xcb-util-wm"),
    Need("libxcb-keysyms.so.1", "libxcb-keysyms1", "xcb-util-keysyms"),
    *(Need(f"libxcb-{part}.so.0", f"libxcb-{part}0", "libxcb") for part in ("shape", "randr", "xfixes")),
]
SIMULATED_CARD = [
    Need("cc", "gcc", "gcc", "gcc"),
    Need("usr/include/stdio.h", "libc6-dev", "glibc", "glibc-devel"),
    Need("usr/include/vulkan/vulkan.h", "libvulkan-dev", "vulkan-headers", "vulkan-headers"),
    Need("usr/share/vulkan/icd.d/lvp_icd*.json", "mesa-vulkan-drivers", "vulkan-swrast", "mesa-vulkan-drivers"),
]
GIT = [Need("git", "git", "git", "git")]
COMPILER = [Need("c++", "g++", "gcc", "gcc-c++"), Need("make", "make", "make", "make")]
PATCHELF = [Need("patchelf", "patchelf", "patchelf", "patchelf")]


def main(arguments: list[str]) -> NoReturn:
    use_recent_python(arguments)
    mode = arguments[0] if arguments else ""
    if mode in ("--test", "--dev"):
        install_system_packages(required=QT, helpful=ENGINE + VULKAN + SIMULATED_CARD + GIT)
        install_python_packages(DEVELOPER_EXTRAS if mode == "--dev" else {"test"})
        if mode == "--dev":
            link_source()
            sys.exit(0)
        os.chdir(ROOT)
        become([program("python"), "-m", "pytest", *SIDE_BY_SIDE, *arguments[1:]])
    has_gpu = any(Path("/dev").glob("dri/renderD*")) or Path("/dev/nvidiactl").exists()
    install_system_packages(required=[] if mode else QT + X11, helpful=ENGINE + (VULKAN if has_gpu else []))
    install_python_packages(set())
    become([program("elbowroom" if mode else "elbowroom-gui"), *arguments])


def use_recent_python(arguments: list[str]) -> None:
    if sys.version_info[:2] >= OLDEST_PYTHON:
        return
    for minor in range(15, OLDEST_PYTHON[1] - 1, -1):
        newer = shutil.which(f"python3.{minor}")
        if newer and succeeds([newer, "-c", ""], quietly=True):
            become([newer, str(ROOT / "start.py"), *arguments])
    fail(f"Elbowroom needs Python 3.11 or later, and this is {sys.version.split()[0]}.", "Install a newer Python.")


def install_python_packages(extras: set[str]) -> None:
    stamp = VENV / "elbowroom-installed"
    version = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + os.fsencode(ROOT)).hexdigest()
    installed = set(stamp.read_text().split()) if stamp.exists() and Path(program("python")).exists() else set()
    if {version, *extras} <= installed:
        return
    say("Setting up Elbowroom's Python packages. This takes a minute, once.")
    if not succeeds([program("python"), "-m", "pip", "--version"], quietly=True):
        create_environment()
    extras |= installed & DEVELOPER_EXTRAS
    project = f"{ROOT}[{','.join(sorted(extras))}]" if extras else str(ROOT)
    if not succeeds(
        [program("python"), "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-e", project]
    ):
        fail("The packages could not be installed.", "Check the internet connection and the free disk space.")
    # pip compiles what it installs, but not a project that stays in its own folder.
    succeeds([program("python"), "-m", "compileall", "-q", str(ROOT / "app"), str(ROOT / "widgets")], quietly=True)
    stamp.write_text(" ".join((version, *extras)))


def link_source() -> None:
    """Lay the folders out as they are installed, for mypy and editors, which cannot follow pyproject.toml's mapping."""
    package = ROOT / "build" / "source" / "elbowroom"
    package.mkdir(parents=True, exist_ok=True)
    for name in FOLDERS:
        with contextlib.suppress(OSError):  # it exists, or Windows lets only developers make links
            (package / name).symlink_to(Path("..", "..", "..", name), target_is_directory=True)


def create_environment() -> None:
    if not succeeds([sys.executable, "-c", "import ensurepip"], quietly=True):  # Debian ships it apart
        package = "python{}.{}-venv".format(*sys.version_info)
        install_system_packages(required=[Need("ensurepip", package, "python", "python3-pip")], helpful=[])
    if not succeeds([sys.executable, "-m", "venv", "--clear", str(VENV)]):
        fail(f"{VENV} could not be created.", "Check that the folder is writable and the disk has room.")


def install_system_packages(required: list[Need], helpful: list[Need]) -> None:
    """Installs what is missing if that needs no password, and otherwise prints the command."""
    missing = [need for need in required + helpful if sys.platform == "linux" and not is_present(need.probe)]
    if not missing:
        return
    command = install_command(missing)
    is_root = sys.platform == "linux" and os.geteuid() == 0
    if command and (is_root or succeeds(["sudo", "-n", "true"], quietly=True)):
        prefix = [*([] if is_root else ["sudo", "-n"]), "env", "DEBIAN_FRONTEND=noninteractive"]
        say(f"Installing system packages: {shlex.join(command)}")
        if command[0] == "apt-get":
            succeeds([*prefix, "apt-get", "update"], quietly=True)
        if succeeds([*prefix, *command], quietly=True):
            return
    what = f"This system lacks {', '.join(Path(need.probe).name for need in missing)}."
    remedy = f"Run: {'' if is_root else 'sudo '}{shlex.join(command)}" if command else "Install what provides them."
    if any(need in required for need in missing):
        fail(what, remedy)
    say(f"{what} {remedy}")


def is_present(probe: str) -> bool:
    if "/" in probe:
        return any(Path("/").glob(probe))
    if ".so" not in probe:
        return shutil.which(probe) is not None
    try:
        ctypes.CDLL(probe)
    except OSError:
        return False
    return True


def install_command(needs: list[Need]) -> list[str] | None:
    rpms = [need.rpm or f"{need.probe}()(64bit)" for need in needs]
    for start, packages in (
        (["apt-get", "install", "-y", "--no-install-recommends"], [need.apt for need in needs]),
        (["dnf", "install", "-y"], rpms),
        (["zypper", "--non-interactive", "install"], rpms),
        (["pacman", "-S", "--needed", "--noconfirm"], [need.pacman for need in needs]),
    ):
        if shutil.which(start[0]):
            return start + list(dict.fromkeys(packages))
    return None


def program(name: str) -> str:
    return str(SCRIPTS / (f"{name}.exe" if os.name == "nt" else name))


def succeeds(command: list[str], quietly: bool = False) -> bool:
    """Standard output is kept for the app, whose --json must be all that is on it."""
    output = subprocess.DEVNULL if quietly else sys.stderr
    try:
        return subprocess.call(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output) == 0
    except OSError:
        return False


def become(command: list[str]) -> NoReturn:
    if sys.platform == "win32":
        # Ctrl+C reaches the command too. If it interrupted this wait, the command would be killed as it tidies up.
        for key in (signal.SIGINT, signal.SIGBREAK):
            signal.signal(key, lambda *_: None)
        sys.exit(subprocess.call(command))
    os.execv(command[0], command)


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def fail(what: str, next_step: str) -> NoReturn:
    sys.exit(f"{what}\n{next_step}")


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except KeyboardInterrupt:
        fail("Stopped.", "Run the same command to carry on.")
